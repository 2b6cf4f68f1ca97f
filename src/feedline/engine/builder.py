"""Makes finished batches from their indices. It is a pure function of those, on any thread."""

import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.fetched import Fetched
from feedline.engine.bad_samples import sample_name
from feedline.engine.batches.arrays import BatchArrays, SliceResult
from feedline.engine.batches.assemble import Batch, assemble, rows_of, zero_rows
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.batches.objects import finish_objects, fit_boxes
from feedline.engine.costs import Costs
from feedline.engine.reader import Mosaics, Part, Reader, Tiles, slice_limit
from feedline.engine.slices.mosaic import BadPartner, MosaicSlice
from feedline.engine.slices.slice import Slice
from feedline.errors import FeedlineError, SampleError, StepError
from feedline.fields.schema import MAIN
from feedline.io.arena import Arena, ArenaPool, shared_arenas, thread_arena
from feedline.order.epochs import Cursor, IndexBatch
from feedline.plan.buckets import Size
from feedline.plan.planner import Plans
from feedline.steps.batch.patches import packed_fields
from feedline.steps.batch.step import UNFINISHED, BatchStep, PerView, WholeBatch
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.step import Refusal
from feedline.util.rng import Draws, Ints

_SUBSTITUTE_ATTEMPTS = 200
# Marks a substitute's draws, so that it is not a copy of the same sample in its own place.
_SUBSTITUTE_OCCURRENCE = np.array([1 << 20])
#: A sample's index, and the cause.
_Error = tuple[int, str]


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
    arrays: BatchArrays
    draws: Draws
    #: What is read for each slot: `arrays.indices`, or for mosaics the indices as in `Tiles`.
    sources: Ints

    @property
    def size(self) -> tuple[int, int] | None:
        """That of its batches' bucket."""
        return self.index_batches[0].size


@dataclass(frozen=True)
class BatchSettings:
    """A loader's checked arguments, as far as they decide what a batch holds."""

    data: Dataset
    #: Without the steps that the hand-over runs on a device.
    plans: Plans
    seed: int
    batch_size: int
    last: str
    channels_first: bool
    skip_errors: bool

    def builder(self, pool: BufferPool, mixing: bool = True) -> "BatchBuilder":
        settings = {own.name: getattr(self, own.name) for own in fields(BatchSettings)}
        if (collate := self.plans.chain.collate) and collate.channels_first is not None:
            settings["channels_first"] = collate.channels_first
        return BatchBuilder(**settings, pool=pool, mixing=mixing)


@dataclass(frozen=True)
class BatchBuilder(BatchSettings):
    pool: BufferPool
    mixing: bool = True
    #: Instead of reading straight from the data.
    reader: Reader | None = None
    #: Keeps the memory that chunks are read into from one pass to the next.
    arenas: ArenaPool = field(default_factory=shared_arenas)

    @functools.cached_property
    def active_reader(self) -> Reader:
        return self.reader or Reader(self.data, self.plans)

    def name(self, index: int) -> str:
        return sample_name(self.data, index)

    @functools.cached_property
    def _classes(self) -> int | None:
        return len(self.data.classes or ()) or None

    def start(self, index_batches: list[IndexBatch]) -> Job:
        indices = np.concatenate([own.indices for own in index_batches])
        repeats = [own.occurrences for own in index_batches if own.occurrences is not None]
        occurrences = np.concatenate(repeats) if repeats else None
        draws = Draws.of_samples(self.seed, index_batches[0].epoch, indices, occurrences)
        last = self.batch_size if self.last == "pad" else len(index_batches[-1].indices)
        if (slots := self.batch_size * (len(index_batches) - 1) + last or 1) > len(indices):
            indices = np.concatenate([indices, np.full(slots - len(indices), len(self.data))])
        arrays = BatchArrays(indices, self.pool.array, self.channels_first)
        return Job(index_batches, arrays, draws, self._sources(index_batches[0], indices, draws))

    def read(self, sources: Ints, arena: Arena, size: Size | None) -> Sequence[Part | Mosaics]:
        """The first of these samples, at least one. `size` is that of their bucket."""

        def at_size(parts: list[Part]) -> list[Part]:
            return [part._replace(plans=part.plans.at_size(size)) for part in parts]

        if sources.ndim == 1:
            return at_size(self.active_reader.read(sources, arena))
        mosaics = self.active_reader.read_mosaics(sources, arena)
        tiles = mosaics.fetched._replace(parts=at_size(mosaics.fetched.parts))
        return [mosaics._replace(fetched=tiles, plans=mosaics.plans.at_size(size))]

    def plan(
        self,
        plans: Plans,
        fetched: Fetched | Tiles,
        arrays: BatchArrays,
        slots: Ints,
        draws: Draws,
        core_only: bool = False,
    ) -> tuple[Slice, SliceResult]:
        """Runs the steps on samples that were read. The caller runs the slice's `writes`."""
        origins = self.data.source.origins
        if isinstance(fetched, Tiles):
            mosaics = MosaicSlice(plans, arrays, slots, draws, self.name, origins, core_only)
            return mosaics, mosaics.run_tiles(fetched)
        work = Slice(plans, arrays, slots, draws, self.name, origins, core_only)
        return work, work.run(fetched)

    def fill(self, job: Job, slots: Ints) -> int:
        """Reads and makes the samples in some slots, on this thread. Gives how many were cached."""
        return self._fill(job, slots, job.draws.take(slots))[1]

    def finish(self, job: Job) -> list[FinishedBatch]:
        """Applies the policies for bad samples and short batches, once every slot is filled."""
        arrays = job.arrays
        arrays.results.sort(key=lambda result: result.slots[0])
        bad, bad_partners = self._bad_slots(job)
        if len(bad) == len(job.draws) > 0 and not self.skip_errors:
            return [FinishedBatch({}, job.index_batches[0].after, 0, dict([bad[0]]), Costs())]
        blank = self._mend(job, list(bad))
        arrays.make_room(blank)

        whole = assemble(arrays, self.plans.chain)
        if self.last == "pad":
            if blank:
                zero_rows(whole, np.array(blank), arrays.listed)
                whole["index"][blank] = len(self.data)
            whole["valid"] = whole["index"] < len(self.data)
        costs = Costs()
        for result in arrays.results:
            costs.add(**result.costs)

        finished = []
        for start, index_batch in zip(itertools.count(0, self.batch_size), job.index_batches):
            end = min(start + self.batch_size, len(arrays.indices))
            rows, gaps = slice(start, end), [slot for slot in blank if start <= slot < end]
            shortened = gaps and self.last != "pad"
            batch = rows_of(whole, np.setdiff1d(np.arange(start, end), gaps) if shortened else rows)
            batch = fit_boxes(batch)
            errors = dict(
                error for slot, error in (*bad.items(), *bad_partners) if start <= slot < end
            )
            if self.plans.chain.batch_links and (self.skip_errors or not errors):
                real = np.setdiff1d(np.arange(start, end), gaps) if gaps else rows
                draws = job.draws.take(rows), job.draws.take(real)
                batch = self._through_batch_steps(batch, *draws, whole[MAIN.name][0], costs)
            batch = self.with_finished_objects(batch, costs)
            finished.append(
                FinishedBatch(batch, index_batch.after, end - start - len(gaps), errors, costs)
            )
            costs = Costs()
        return finished

    def with_finished_objects(self, batch: Batch, costs: Costs) -> Batch:
        if UNFINISHED in batch:
            started = time.perf_counter()
            finish_objects(batch, self.pool.for_masks)
            costs.add(execute=time.perf_counter() - started)
        return batch

    def _sources(self, index_batch: IndexBatch, indices: Ints, draws: Draws) -> Ints:
        link = self.plans.chain.mosaic
        if link is None or not isinstance(link.step, Mosaic):
            return indices
        sources = np.full((len(indices), 4), -1)
        sources[:, 0] = indices
        if len(draws):
            applies = link.step.applies(draws.child(*link.key), index_batch.epoch)
            sources[np.flatnonzero(applies), 1:] = self._partners(index_batch, draws, 0)[applies]
        return sources

    def _partners(self, index_batch: IndexBatch, draws: Draws, attempt: int) -> Ints:
        """The three other images of each sample's mosaic, from those that the epoch may hold."""
        rng, eligible = draws.child("partners", attempt), index_batch.eligible
        picks = rng.below(len(self.data if eligible is None else eligible), count=3).T
        return picks if eligible is None else eligible[picks]

    def _bad_slots(self, job: Job) -> tuple[dict[int, _Error], list[tuple[int, _Error]]]:
        """What is wrong with each bad slot, and the bad partners that have been replaced."""
        results, bad, replaced = job.arrays.results, {}, []
        for slot, cause in sorted(
            (int(r.slots[n]), c) for r in results for n, c in r.errors.items()
        ):
            error, partners = self._replace_partners(
                job, slot, job.draws.take(np.array([slot])), cause
            )
            replaced += [(slot, partner) for partner in partners]
            if error:
                bad[slot] = error
        return bad, replaced

    def _replace_partners(
        self, job: Job, slot: int, draws: Draws, cause: str
    ) -> tuple[_Error | None, list[_Error]]:
        """Where errors are skipped, draws others for the bad partners in a slot's mosaic.

        Gives what is then still wrong with the slot, and the partners that were replaced.
        """
        replaced: list[_Error] = []
        while isinstance(cause, BadPartner):
            error = int(job.sources[slot, cause.corner]), str(cause)
            if not self.skip_errors or len(replaced) == _SUBSTITUTE_ATTEMPTS:
                return error, replaced
            replaced.append(error)
            others = self._partners(job.index_batches[0], draws, len(replaced))
            job.sources[slot, cause.corner] = others[0, cause.corner - 1]
            cause = self._fill(job, np.array([slot]), draws)[0].errors.get(0, "")
        return (int(job.arrays.indices[slot]), cause) if cause else None, replaced

    def _mend(self, job: Job, bad: list[int]) -> list[int]:
        """Substitutes where that is the policy, and gives the slots that hold no sample."""
        slots = len(job.arrays.indices)
        if self.skip_errors and self.last == "drop":
            while bad:
                self._substitute(job, bad.pop(0))
        blank = [*bad, *range(len(job.draws), slots)]
        if len(blank) == slots:
            self._substitute(job, 0)  # Even a batch without samples needs its shapes.
        return blank

    def _through_batch_steps(
        self, batch: Batch, draws: Draws, real: Draws, any_image: Any, costs: Costs
    ) -> Batch:
        """`draws` are those of all its slots, and `real` those of the slots with a sample."""
        started = time.perf_counter()
        per_view = [name for name, value in batch.items() if isinstance(value, PerView)]
        rows = np.flatnonzero(batch["index"] < len(self.data))
        facts = self.channels_first, self._classes, self.mixing, self.name, self.plans.batch_schema
        whole = WholeBatch(
            batch,
            rows,
            batch["index"][rows],
            *facts,
            draws=real,
            any_image=any_image,
            allocate=self.pool.array,
        )
        rng = draws.together()
        for link in self.plans.chain.batch_links:
            assert isinstance(link.step, BatchStep)
            if any(part.sees_finished_objects for part in link.step.parts()):
                whole.objects_can_move &= not finish_objects(whole.fields, self.pool.for_masks)
            try:
                link.step.apply(whole, rng.child(*link.key))
            except Refusal as refusal:
                raise link.refused(refusal) from None
            except FeedlineError:
                raise
            except Exception as error:
                which = "a batch without samples"
                if len(rows):
                    which = f"the batch that starts with {self.name(int(whole.indices[0]))}"
                cause = f"{type(error).__name__}: {error}"
                raise StepError(f"{link.label} failed on {which}: {cause}") from error
        costs.add(batch_steps=time.perf_counter() - started)
        return {
            name: PerView(value) if name in per_view and type(value) is list else value
            for name, value in whole.fields.items()
        }

    def _fill(self, job: Job, slots: Ints, draws: Draws) -> tuple[SliceResult, int]:
        """Makes the samples in these slots. Gives the last result of them, and the cache's hits."""
        limit, done, hits = slice_limit(self.data, self.plans), 0, 0
        with thread_arena() as arena:
            while done < len(slots):
                started = time.perf_counter()
                parts = self.read(job.sources[slots[done:][:limit]], arena, job.size)
                seconds = (time.perf_counter() - started) / len(parts)
                for part in parts:
                    rows = part.rows + done
                    own = slots[rows], draws.take(rows)
                    work, result = self.plan(part.plans, part.fetched, job.arrays, *own)
                    job.arrays.make_room()
                    work.write()
                    job.arrays.results.append(result)
                    result.costs.add(fetch=seconds)
                    hits += 0 if part.hits is None else int(part.hits.sum())
                done += sum(len(part.rows) for part in parts)
        self.active_reader.require_intact()
        return result, hits

    def _substitute(self, job: Job, slot: int) -> None:
        """Puts a good sample in a slot, chosen by seed, epoch and the sample that it replaces."""
        epoch, bad = job.index_batches[0].epoch, job.arrays.indices[slot : slot + 1]
        choice = Draws.of_samples(self.seed, epoch, bad).child("substitute")
        eligible = job.index_batches[0].eligible
        picks: Ints = choice.below(
            len(self.data if eligible is None else eligible), count=_SUBSTITUTE_ATTEMPTS
        )
        picks = picks if eligible is None else eligible[picks]
        if bucket := job.index_batches[slot // self.batch_size].bucket:
            # Others are tried only once the bucket seems to have no good sample.
            own = bucket.spares[choice.below(len(bucket.spares), count=_SUBSTITUTE_ATTEMPTS // 2)]
            picks[: len(own)] = own
        for index in picks:
            job.arrays.indices[slot] = index[0]
            draws = Draws.of_samples(self.seed, epoch, index, _SUBSTITUTE_OCCURRENCE)
            job.sources[slot] = self._sources(job.index_batches[0], index, draws)[0]
            cause = self._fill(job, np.array([slot]), draws)[0].errors.get(0, "")
            error, _ = self._replace_partners(job, slot, draws, cause)
            if error is None:
                return
            last = f"{self.name(error[0])}: {error[1]}"
        raise SampleError(
            f"{_SUBSTITUTE_ATTEMPTS} samples drawn at random were all bad. The last was {last}"
        )


def make_one(data: Dataset, plans: Plans, seed: int, index: int, name: str) -> Batch:
    """A sample as a loader makes it in its first epoch, without the axis of the batch."""
    builder = BatchSettings(data, plans, seed, 1, "keep", False, False).builder(BufferPool(1))
    job = builder.start([IndexBatch(0, np.array([index]), None, Cursor(1))])
    builder.fill(job, np.arange(1))
    (finished,) = builder.finish(job)
    if finished.errors:
        raise SampleError(f"{name}: {finished.errors.popitem()[1]}")
    sample = {
        key: [view[0] for view in column] if isinstance(column, PerView) else column[0]
        for key, column in finished.batch.items()
        if key != "index"
    }
    return sample | packed_fields(finished.batch)
