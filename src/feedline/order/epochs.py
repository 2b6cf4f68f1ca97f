"""Cuts the global order of an epoch into steps, and takes one rank's share of each."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.errors import ArgumentError
from feedline.order.sampling import Cycle, Sampling
from feedline.util.rng import Ints


class Cursor(NamedTuple):
    """A place in the global order. It is the same on every rank."""

    epoch: int
    position: int = 0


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
                f"{self.batch_size * self.world:,}"
            )

    @property
    def length(self) -> int:
        """The positions in an epoch."""
        if self.steps_per_epoch is None:
            return self.sampling.length
        return self.steps_per_epoch * self.batch_size * self.world

    def steps(self) -> int:
        """Batches in a whole epoch, on every rank."""
        full, rest = divmod(self.length, self.batch_size * self.world)
        return full + (rest > 0 and not self.drop_last)

    def index_batches(self, start: Cursor, end_epoch: int | None) -> Iterator[IndexBatch]:
        """From `start` to the beginning of `end_epoch`, or for ever."""
        while start.epoch != end_epoch:
            yield from self._rest_of_epoch(*start)
            start = Cursor(start.epoch + 1)

    def _rest_of_epoch(self, epoch: int, position: int) -> Iterator[IndexBatch]:
        cycle = functools.lru_cache(1)(functools.partial(self.sampling.cycle, epoch))
        eligible = self.sampling.eligible(epoch)
        one_cycle = self.length <= self.sampling.length
        count = self._step_size(position)
        while count:
            # Ranks take turns within a step, so a short one is spread evenly.
            own = slice(position + self.rank, position + count, self.world)
            if one_cycle:
                # Copies, or waiting batches of short epochs would each keep a whole order.
                indices, counts = cycle(0)
                share = Cycle(indices[own].copy(), None if counts is None else counts[own].copy())
            else:
                share = self._across_cycles(cycle, np.arange(own.start, own.stop, own.step))
            position += count
            count = self._step_size(position)
            after = Cursor(epoch, position) if count else Cursor(epoch + 1)
            yield IndexBatch(epoch, *share, after, eligible)

    def _across_cycles(self, cycle: Callable[[int], Cycle], positions: Ints) -> Cycle:
        numbers, places = np.divmod(positions, self.sampling.length)
        # After the first cycle the position tells copies apart, so no earlier one is counted.
        indices, occurrences = np.empty_like(positions), positions.copy()
        for number in np.unique(numbers).tolist():
            rows, whole = numbers == number, cycle(number)
            indices[rows] = whole.indices[places[rows]]
            if number == 0:
                counted = whole.occurrences
                occurrences[rows] = 0 if counted is None else counted[places[rows]]
        return Cycle(indices, occurrences)

    def _step_size(self, position: int) -> int:
        """How many samples all ranks together take at this position."""
        left, full = max(self.length - position, 0), self.batch_size * self.world
        if self.drop_last:
            return full if left >= full else 0
        if full < left < full + self.world and left >= 2 * self.world:
            return left - self.world  # Leaves the last step one sample for every rank.
        return min(left, full)
