"""The global order of an epoch, and each rank's share of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.rng import Ints, permutation


class Cursor(NamedTuple):
    """A place in the global order. It is the same on every rank."""

    epoch: int
    position: int = 0


class Ticket(NamedTuple):
    """The samples of one batch on one rank, before any padding."""

    epoch: int
    indices: Ints
    #: How often each sample came earlier in the epoch; None where that is never.
    occurrences: Ints | None
    #: Where the order stands once this batch is delivered.
    after: Cursor


@dataclass(frozen=True)
class Order:
    samples: int
    batch_size: int
    shuffle: bool
    seed: int
    drop_last: bool
    rank: int = 0
    world: int = 1

    def steps(self) -> int:
        """Batches in a whole epoch, on every rank."""
        full, rest = divmod(self.samples, self.batch_size * self.world)
        return full + (rest > 0 and not self.drop_last)

    def tickets(self, start: Cursor) -> Iterator[Ticket]:
        """The rest of one epoch."""
        epoch, position = start
        order = (
            permutation(self.seed, epoch, self.samples) if self.shuffle else np.arange(self.samples)
        )
        while count := self._step_size(position):
            # Ranks take turns within a step, so a short one is spread evenly.
            indices = order[position + self.rank : position + count : self.world].copy()
            position += count
            after = Cursor(epoch, position) if self._step_size(position) else Cursor(epoch + 1)
            yield Ticket(epoch, indices, None, after)

    def _step_size(self, position: int) -> int:
        """How many samples all ranks together take at this position."""
        left, full = self.samples - position, self.batch_size * self.world
        if self.drop_last:
            return full if left >= full else 0
        if full < left < full + self.world and left >= 2 * self.world:
            return left - self.world  # Leaves the last step one sample for every rank.
        return min(left, full)
