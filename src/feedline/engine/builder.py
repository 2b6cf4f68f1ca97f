"""Makes finished batches from their indices. It is a pure function of those, on any thread."""

import itertools
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.data.dataset import Dataset
from feedline.engine.bad_samples import sample_name
from feedline.engine.batches.arrays import BatchArrays, SliceResult
from feedline.engine.batches.assemble import Batch, PerView, assemble, fit_boxes, rows_of, zero_rows
from feedline.engine.batches.batch_steps import run_batch_steps
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.costs import Costs
from feedline.engine.reader import Reader, slice_limit
from feedline.engine.slices.slice import Slice
from feedline.errors import SampleError
from feedline.io.arena import ArenaPool, shared_arenas, thread_arena
from feedline.order.epochs import Cursor, IndexBatch
from feedline.plan.planner import Plans
from feedline.steps.batch.step import WholeBatch
from feedline.util.rng import Draws, Ints

_SUBSTITUTE_ATTEMPTS = 200
# Marks a substitute's draws, so that it is not a copy of the same sample in its own place.
_SUBSTITUTE_OCCURRENCE = np.array([1 << 20])


class FinishedBatch(NamedTuple):
    batch: Batch
    after: Cursor
    samples: int
    #: The cause for each bad sample's index, in the batch's order.
    errors: dict[int, str]
    costs: Costs


@dataclass
class Job:
    """Batches of one epoch that are made together. Only the last may be short."""

    index_batches: list[IndexBatch]
    batch_arrays: BatchArrays
    draws: Draws


@dataclass
class BatchBuilder:
    data: Dataset
    plans: Plans
    seed: int
    batch_size: int
    last: str
    channels_first: bool
    skip_errors: bool
    pool: BufferPool
    mixing: bool = True
    #: Instead of reading straight from the data.
    reader: Reader | None = None
    #: Keeps the memory that chunks are read into from one pass to the next.
    arenas: ArenaPool = field(default_factory=shared_arenas)

    def __post_init__(self) -> None:
        self.active_reader = self.reader or Reader(self.data, self.plans)
        self._classes = len(self.data.classes or ()) or None

    def name(self, index: int) -> str:
        return sample_name(self.data, index)

    def start(self, index_batches: list[IndexBatch]) -> Job:
        indices = np.concatenate([index_batch.indices for index_batch in index_batches])
        repeats = [
            index_batch.occurrences
            for index_batch in index_batches
            if index_batch.occurrences is not None
        ]
        draws = Draws.of_samples(
            self.seed, index_batches[0].epoch, indices, np.concatenate(repeats) if repeats else None
        )
        last = self.batch_size if self.last == "pad" else len(index_batches[-1].indices)
        if (slots := self.batch_size * (len(index_batches) - 1) + last or 1) > len(indices):
            indices = np.concatenate([indices, np.full(slots - len(indices), len(self.data))])
        return Job(index_batches, BatchArrays(indices, self.pool, self.channels_first), draws)

    def fill(self, job: Job, slots: Ints) -> None:
        """Reads and makes the samples in some of a job's slots, on this thread."""
        self._fill(job.batch_arrays, slots, job.draws.take(slots))

    def finish(self, job: Job) -> list[FinishedBatch]:
        """Applies the policies for bad samples and short batches, once every slot is filled."""
        batch_arrays = job.batch_arrays
        batch_arrays.slice_results.sort(key=lambda slice_result: slice_result.slots[0])
        causes = sorted(
            (int(p.slots[r]), c) for p in batch_arrays.slice_results for r, c in p.errors.items()
        )
        bad = {slot: (int(batch_arrays.indices[slot]), cause) for slot, cause in causes}
        if len(bad) == len(job.draws) > 0 and not self.skip_errors:
            return [FinishedBatch({}, job.index_batches[0].after, 0, dict([bad[0]]), Costs())]
        blank = self._mend(job, list(bad))

        whole = assemble(batch_arrays, self.plans.chain, self.channels_first)
        if self.last == "pad":
            if blank:
                zero_rows(whole, np.array(blank))
                whole["index"][blank] = len(self.data)
            whole["valid"] = whole["index"] < len(self.data)
        costs = Costs()
        for slice_result in batch_arrays.slice_results:
            costs.add(**slice_result.costs)

        finished = []
        for start, index_batch in zip(itertools.count(0, self.batch_size), job.index_batches):
            end = min(start + self.batch_size, len(batch_arrays.indices))
            rows, gaps = slice(start, end), [slot for slot in blank if start <= slot < end]
            shortened = gaps and self.last != "pad"
            batch = rows_of(whole, np.setdiff1d(np.arange(start, end), gaps) if shortened else rows)
            batch = fit_boxes(batch)
            errors = dict(error for slot, error in bad.items() if start <= slot < end)
            if self.plans.chain.batch_links and (self.skip_errors or not errors):
                batch = self._through_batch_steps(batch, job.draws.take(rows), costs)
            finished.append(
                FinishedBatch(batch, index_batch.after, end - start - len(gaps), errors, costs)
            )
            costs = Costs()
        return finished

    def _mend(self, job: Job, bad: list[int]) -> list[int]:
        """Substitutes where that is the policy, and gives the slots that hold no sample."""
        slots = len(job.batch_arrays.indices)
        if self.skip_errors and self.last == "drop":
            while bad:
                self._substitute(job, bad.pop(0))
        blank = [*bad, *range(len(job.draws), slots)]
        if len(blank) == slots:
            self._substitute(job, 0)  # Even a batch without samples needs its shapes.
        return blank

    def _through_batch_steps(self, batch: Batch, draws: Draws, costs: Costs) -> Batch:
        started = time.perf_counter()
        rows = np.flatnonzero(batch["index"] < len(self.data))
        whole = WholeBatch(
            batch,
            rows,
            batch["index"][rows],
            self.channels_first,
            self._classes,
            self.mixing,
            self.name,
            self.plans.batch_schema,
        )
        batch = run_batch_steps(self.plans.chain.batch_links, whole, draws)
        costs.add(batch_steps=time.perf_counter() - started)
        return batch

    def _fill(self, batch_arrays: BatchArrays, slots: Ints, draws: Draws) -> SliceResult:
        """Makes the samples in these slots, and gives the last result of them."""
        arena, limit, done = thread_arena(), slice_limit(self.data, self.plans), 0
        while done < len(slots):
            started = time.perf_counter()
            parts = self.active_reader.read(batch_arrays.indices[slots[done:][:limit]], arena)
            seconds = (time.perf_counter() - started) / len(parts)
            for part in parts:
                rows = part.rows + done
                work = Slice(part.plans, batch_arrays, slots[rows], draws.take(rows), self.name)
                batch_arrays.slice_results.append(slice_result := work.run(part.fetched))
                slice_result.costs.add(fetch=seconds)
            done += sum(len(part.rows) for part in parts)
        self.active_reader.require_intact()
        arena.trim()
        return slice_result

    def _substitute(self, job: Job, slot: int) -> None:
        """Puts a good sample in a slot, chosen by seed, epoch and the sample that it replaces."""
        epoch, bad = job.index_batches[0].epoch, job.batch_arrays.indices[slot : slot + 1]
        choice = Draws.of_samples(self.seed, epoch, bad).child("substitute")
        eligible = job.index_batches[0].eligible
        picks: Ints = choice.below(
            len(self.data if eligible is None else eligible), count=_SUBSTITUTE_ATTEMPTS
        )
        for index in picks if eligible is None else eligible[picks]:
            job.batch_arrays.indices[slot] = index[0]
            draws = Draws.of_samples(self.seed, epoch, index, _SUBSTITUTE_OCCURRENCE)
            if not (slice_result := self._fill(job.batch_arrays, np.array([slot]), draws)).errors:
                return
        raise SampleError(
            f"{_SUBSTITUTE_ATTEMPTS} samples drawn at random were all bad. "
            f"The last was {self.name(int(index[0]))}: {slice_result.errors[0]}"
        )


def make_one(data: Dataset, plans: Plans, seed: int, index: int, name: str) -> Batch:
    """A sample as a loader makes it in its first epoch, without the axis of the batch."""
    builder = BatchBuilder(data, plans, seed, 1, "keep", False, False, BufferPool(1))
    job = builder.start([IndexBatch(0, np.array([index]), None, Cursor(1))])
    builder.fill(job, np.arange(1))
    (finished,) = builder.finish(job)
    if finished.errors:
        raise SampleError(f"{name}: {finished.errors[index]}")
    return {
        key: [view[0] for view in column] if isinstance(column, PerView) else column[0]
        for key, column in finished.batch.items()
        if key != "index"
    }
