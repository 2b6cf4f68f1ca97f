"""Cuts the global order of an epoch into steps, and takes one rank's share of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.errors import ArgumentError
from feedline.order.sampling import SamplesAt, Sampling
from feedline.util.rng import Ints

# Each look-up has a fixed cost, so a rank's samples are found up to about this many at a time.
_LOOKED_UP = 8192


class Cursor(NamedTuple):
    """A place in the global order. It is the same on every rank."""

    epoch: int
    position: int = 0


class Bucket(NamedTuple):
    #: The height and width that the steps must give, unless samples are only grouped.
    size: tuple[int, int] | None
    #: Some of its samples, to stand in for a bad one.
    spares: Ints


class IndexBatch(NamedTuple):
    """The samples of one batch on one rank, before any padding."""

    epoch: int
    indices: Ints
    #: Tells a sample from its earlier copies in the epoch; None where there are never any.
    occurrences: Ints | None
    #: Where the order stands once this batch is delivered.
    after: Cursor
    #: The samples that may stand in for a bad one; None for all.
    eligible: Ints | None = None
    bucket: Bucket | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        return self.bucket.size if self.bucket else None


@dataclass(frozen=True)
class Order:
    sampling: Sampling
    batch_size: int
    drop_last: bool
    steps_per_epoch: int | None = None
    rank: int = 0
    world: int = 1

    def __post_init__(self) -> None:
        if not self.steps():
            raise ArgumentError(
                f'last="drop" leaves no batch: there are {self.length:,} samples, and a step takes '
                f"{self.global_batch:,}"
            )

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world

    @property
    def length(self) -> int:
        """The positions in an epoch."""
        if self.steps_per_epoch is None:
            return self.sampling.length
        return self.steps_per_epoch * self.global_batch

    def steps(self) -> int:
        """Batches in a whole epoch, on every rank."""
        full, rest = divmod(self.length, self.global_batch)
        return full + (rest > 0 and not self.drop_last)

    def short_steps(self) -> list[int]:
        """The samples in each step of an epoch that is not full."""
        rest = self.length % self.global_batch
        return [rest] if rest and not self.drop_last else []

    def batching(self) -> str:
        """What a position depends on besides the sampling, in words."""
        return ""

    def index_batches(self, start: Cursor, end_epoch: int | None) -> Iterator[IndexBatch]:
        """From `start` to the beginning of `end_epoch`, or for ever."""
        while start.epoch != end_epoch:
            yield from self._rest_of_epoch(*start)
            start = Cursor(start.epoch + 1)

    def after_steps(self, start: Cursor, steps: int) -> tuple[Cursor, int]:
        """Where that many steps lead, as far as the epoch's end, and how many were taken."""
        # All steps but the last two of an epoch are full.
        taken = max(min(steps, (self.length - start.position) // self.global_batch - 1), 0)
        position = start.position + taken * self.global_batch
        while (count := self._step_size(position)) and taken < steps:
            position, taken = position + count, taken + 1
        return Cursor(start.epoch, position) if count else Cursor(start.epoch + 1), taken

    def _samples_of(self, epoch: int) -> SamplesAt:
        several_cycles = self.steps_per_epoch is not None or not self.sampling.takes_each_once
        return self.sampling.of_epoch(epoch, several_cycles)

    def _rest_of_epoch(self, epoch: int, position: int) -> Iterator[IndexBatch]:
        samples_at, eligible = self._samples_of(epoch), self.sampling.eligible(epoch)
        most_steps = 1
        while count := self._step_size(position):
            # The last two steps of an epoch may be short, and are looked up one at a time.
            steps = max(min(most_steps, (self.length - position) // self.global_batch - 1), 1)
            # Ranks take turns within a step, so a short one is spread evenly.
            own = samples_at(np.arange(position + self.rank, position + steps * count, self.world))
            for first in range(0, steps * self.batch_size, self.batch_size):
                position += count
                after = Cursor(epoch, position) if self._step_size(position) else Cursor(epoch + 1)
                share = own.take(slice(first, first + self.batch_size))
                yield IndexBatch(epoch, *share, after, eligible)
            most_steps = min(4 * most_steps, _LOOKED_UP // self.batch_size + 1)

    def _step_size(self, position: int) -> int:
        """How many samples all ranks together take at this position."""
        left, full = max(self.length - position, 0), self.global_batch
        if self.drop_last:
            return full if left >= full else 0
        if full < left < full + self.world and left >= 2 * self.world:
            return left - self.world  # Leaves the last step one sample for every rank.
        return min(left, full)
