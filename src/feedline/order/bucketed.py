"""Cuts an epoch's order into steps whose samples are of one bucket.

The samples of each bucket are taken in the epoch's order, a global batch at a time. A position
counts the samples of the steps so far, so it means the same on any number of ranks.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.errors import ArgumentError
from feedline.order.buckets import BucketTable
from feedline.order.epochs import Bucket, Cursor, IndexBatch, Order
from feedline.order.sampling import Samples
from feedline.util.rng import Draws, Ints

# The order is sorted into buckets about this many positions at a time. What does not fill a step
# waits for the next section.
_SECTION = 1 << 20
_LEAST_STEPS_A_BUCKET = 4
_SPARES = 256
_MOST_EMPTY_CYCLES = 100


class _Section(NamedTuple):
    #: In the order of delivery.
    samples: Samples
    #: Where each step ends among them.
    ends: Ints
    #: Some samples of each bucket, to replace bad ones.
    spares: list[Ints]


@dataclass(frozen=True)
class BucketedOrder(Order):
    """A bucket's leftovers are a short step. Where buckets have no sizes, they share steps."""

    table: BucketTable = field(kw_only=True)

    def __post_init__(self) -> None:
        if self._has_sizes and self.drop_last and self.counts.max() < self.global_batch:
            raise self._no_full_step()
        super().__post_init__()

    def steps(self) -> int:
        if self.steps_per_epoch or not self._has_sizes:
            return super().steps()
        steps = int((self.counts // self.global_batch).sum()) + len(self.short_steps())
        return min(steps, -(-self.length // self.world))  # See `_with_no_rank_empty`.

    def short_steps(self) -> list[int]:
        if self.drop_last or not self._has_sizes:
            return super().short_steps()
        return [rest for rest in (self.counts % self.global_batch).tolist() if rest]

    def batching(self) -> str:
        return f"global batches of {self.global_batch:,}" + ' with last="drop"' * self.drop_last

    def after_steps(self, start: Cursor, steps: int) -> tuple[Cursor, int]:
        after, taken = Cursor(start.epoch + 1), 0
        for index_batch in itertools.islice(self._rest_of_epoch(*start), steps):
            after, taken = index_batch.after, taken + 1
        return after, taken

    @property
    def counts(self) -> Ints:
        """The samples in each bucket. With weights they vary, so these are the first epoch's."""
        return self.table.counts_in(self.sampling)

    @property
    def _has_sizes(self) -> bool:
        return bool(self.table.buckets.sizes)

    def _rest_of_epoch(self, epoch: int, position: int) -> Iterator[IndexBatch]:
        eligible, sizes = self.sampling.eligible(epoch), self.table.buckets.sizes
        start, steps_left = 0, self.steps()
        if position >= steps_left * self.global_batch:
            return
        for (indices, occurrences), ends, spares in self._sections(epoch):
            ends = ends[:steps_left]
            steps_left -= len(ends)
            begin = max(position - start, 0)
            for end in ends[ends > begin].tolist():
                own = slice(begin + self.rank, end, self.world)
                # A rank that has no sample still needs a size for its batch.
                member = indices[min(own.start, end - 1) if sizes else begin]
                bucket = int(self.table.of_sample[member])
                is_last = not steps_left and end == ends[-1]
                yield IndexBatch(
                    epoch,
                    indices[own].copy(),  # Or a waiting batch would keep its whole section.
                    None if occurrences is None else occurrences[own].copy(),
                    Cursor(epoch + 1) if is_last else Cursor(epoch, start + end),
                    eligible,
                    Bucket(sizes[bucket] if sizes else None, spares[bucket]),
                )
                begin = end
            if not steps_left:
                return
            start += len(indices)

    def _sections(self, epoch: int) -> Iterator[_Section]:
        """The epoch's sections. They never end: the data repeats if more steps are needed."""
        length = self.sampling.length
        if not self._has_sizes:
            length = min(self.length, self.steps() * self.global_batch)
        samples_at = self._samples_of(epoch)
        least = _LEAST_STEPS_A_BUCKET * self.global_batch * len(self.counts)
        count, steps = max(length // max(_SECTION, least), 1), 0
        for cycle in itertools.count():
            waiting = np.empty(0, np.int64)
            for number in range(1, count + 1):
                first, end = (cycle * length + length * n // count for n in (number - 1, number))
                positions = np.concatenate([waiting, np.arange(first, end)])
                draws = Draws.of_samples(self.sampling.seed, epoch, positions).child("steps")
                section, left = self._section(samples_at(positions), draws, number == count)
                waiting, steps = positions[np.sort(left)], steps + len(section.ends)
                yield section
            if not steps and cycle == _MOST_EMPTY_CYCLES:
                raise self._no_full_step()

    def _section(self, samples: Samples, draws: Draws, is_last: bool) -> tuple[_Section, Ints]:
        """Groups the samples into steps by bucket. Also gives the rows that fill no step."""
        full, buckets = self.global_batch, self.table.of_sample[samples.indices]
        counts = np.bincount(buckets, minlength=len(self.counts))
        members = np.split(np.argsort(buckets, kind="stable"), counts.cumsum()[:-1])
        taken = [own[: len(own) - len(own) % full] for own in members]
        left = np.concatenate([own[len(own) - len(own) % full :] for own in members])
        lengths = [full] * int((counts // full).sum())
        if is_last and not self._has_sizes:  # Neighbouring buckets have similar shapes.
            lengths += [min(full, len(left) - first) for first in range(0, len(left), full)]
        elif is_last and not self.drop_last:
            lengths += [rest for rest in (counts % full).tolist() if rest]
        rows, ends = self._ordered_steps(
            np.concatenate([*taken, left]), np.array(lengths, int), draws
        )
        spares = [samples.indices[own[:: len(own) // _SPARES + 1]] for own in members]
        return _Section(samples.take(rows), _with_no_rank_empty(ends, self.world), spares), left

    def _ordered_steps(self, rows: Ints, lengths: Ints, draws: Draws) -> tuple[Ints, Ints]:
        """Puts the steps in their order of delivery, and gives their rows and where each ends.

        A step is sorted by the position of one of its samples. That sample is chosen at random, so
        that any part of a shuffled epoch has its share of each bucket.
        """
        firsts = lengths.cumsum() - lengths
        drawn = draws.take(rows[firsts]).below(lengths) * self.sampling.is_shuffled
        places = rows[firsts + drawn]
        if not self._has_sizes:
            places[lengths < self.global_batch] = len(rows)  # The one short step comes last.
        turns = np.argsort(places)
        ends = lengths[turns].cumsum()
        shifts = np.repeat((firsts + lengths)[turns] - ends, lengths[turns])
        return rows[np.arange(len(shifts)) + shifts], ends

    def _no_full_step(self) -> ArgumentError:
        return ArgumentError(
            f'last="drop" leaves no batch: a step takes {self.global_batch:,} samples of one '
            f'bucket, and the largest has {self.counts.max():,}. Use last="keep", a smaller '
            "batch_size, or a larger step in AspectBuckets."
        )


def _with_no_rank_empty(ends: Ints, world: int) -> Ints:
    """Moves samples into each step that has fewer than there are ranks, from the steps near it.

    Such a step ends up with one sample for each rank, so they may be of different buckets. If
    there are too few samples to go round, the last steps are left out.
    """
    if not len(ends):
        return ends
    least = world * np.arange(1, len(ends) + 1)
    spare = np.minimum.accumulate((ends - least)[::-1])[::-1].clip(0)
    return np.unique(np.minimum(least + spare, ends[-1]))
