"""Runs a job's samples once it is due, and finishes its batches."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.engine.builder import BatchBuilder, FinishedBatch, Job
from feedline.engine.chunks import NativeRows, PythonSlice, SpanWork
from feedline.engine.costs import Costs
from feedline.engine.thread_pool import ThreadPool
from feedline.errors import ClosedError
from feedline.steps.batch.step import PerView
from feedline.util.rng import Ints

# Threads take a job's native rows in about this many turns each, so that they end it together.
_TURNS_FOR_EACH_THREAD = 4


class ScheduledJob:
    def __init__(self, builder: BatchBuilder, job: Job, pool: ThreadPool) -> None:
        self.index_batches, self.slots = job.index_batches, len(job.arrays.indices)
        self._builder, self._job, self._pool = builder, job, pool
        #: What the core has been given: a chunk's program, some of its rows, and their slots here.
        self._native: list[tuple[NativeRows, Ints, Ints]] = []
        #: `SpanWork.without_images`, and the arrays that its images go to.
        self._planned: list[FinishedBatch] | None = None
        self._images: list[Any] = []
        self._costs: list[Costs] = []
        #: What was raised, by the slot at which it happened.
        self._failures: dict[int, BaseException] = {}
        self._finished_batches: list[FinishedBatch] = []
        #: How many of its samples the core gave back.
        self.declined = 0
        self._samples, self._id = len(job.draws), 0
        self._at_a_time = self._samples // (pool.size * _TURNS_FOR_EACH_THREAD) + 1
        #: Where the samples may differ in size, the batch gets its memory once all are planned.
        #: Until then, what would write to some slots waits here.
        self._unplanned = self._samples if builder.plans.chain.collate else 0
        self._held: list[tuple[Ints, Callable[[], None]]] = []
        self._lock = threading.Lock()
        #: What has been read of it before it was due. None from then on.
        self.waiting_work: list[SpanWork] | None = []

    def open(self) -> None:
        """It is due. A rank's share of a short step may be empty, and is then finished at once."""
        queue = self._pool.queue
        self._id = queue.open_job(self._samples or 1, bool(self._builder.plans.chain.batch_links))
        self._pool.finishers[self._id] = self._finish_on_worker
        if not self._samples:
            queue.complete(self._id, 1)

    def run(self, work: SpanWork) -> None:
        """Queues one of its spans. Any thread may call it."""
        if not work.without_images:
            self._costs.append(work.costs)
        if work.failure:
            self._fail_to_plan(np.arange(work.span.start, work.span.end), work.failure)
        for own in work.python:  # They take longest, so they go first.
            self._pool.run(functools.partial(self._run_slice, own))
        for native, rows, slots in work.native:
            self._native.append((native, rows, slots))
            for key, array in native.unequal.items():
                self._job.arrays.expect(key, array.form, slots, array.shapes[rows])
            self._once_planned(slots, functools.partial(self._run_native, native, work))

    def wait(self) -> list[FinishedBatch] | None:
        """None while the job is held up and threads are idle."""
        states = self._pool.core.JobState
        state = states.BUSY
        while state is states.BUSY:
            state, seconds = self._pool.queue.wait(self._id)
        if state is states.STALLED:
            return None
        if state is states.STOPPED:
            raise ClosedError("the pass was stopped")
        del self._pool.finishers[self._id]
        if self._failures:
            raise self._failures.pop(min(self._failures))
        finished = self._finished_batches or self._finished([])
        for costs in self._costs:
            finished[0].costs.add(**costs)
        finished[0].costs["execute"] += seconds
        # A worker may still refer to this object, and must not keep the batch from being reused.
        self._finished_batches, self._images, self._planned, self._native = [], [], None, []
        self._job.arrays.arrays.clear()
        self._job.arrays.unequal.clear()
        return finished

    def _once_planned(self, slots: Ints, start: Callable[[], None]) -> None:
        due = [(slots, start)]
        if self._unplanned:
            with self._lock:
                self._held.append((slots, start))
                self._unplanned -= len(slots)
                if self._unplanned:
                    return
            due, self._held = self._held, []
            try:
                if not self._failures:
                    self._job.arrays.make_room()
            except Exception as error:
                self._failures[0] = error
            if self._failures:
                return self._pool.queue.complete(self._id, self._samples)
        for slots, start in due:
            try:
                start()
            except Exception as error:
                self._fail(slots, error)

    def _run_native(self, native: NativeRows, work: SpanWork) -> None:
        arrays, self._planned = self._job.arrays, work.without_images
        self._images = [arrays.array(*layout) for layout in native.layouts]
        self._images += [arrays.unequal[key].places for key in native.unequal]
        begin, span = work.position, work.span
        rows = begin, begin + span.length, span.start - begin
        self._pool.queue.add_rows(self._id, native.program, *rows, self._at_a_time, self._images)

    def _run_slice(self, own: PythonSlice) -> None:
        if own.fetched is None:
            return self._write(functools.partial(self._builder.fill, self._job, own.slots), own)
        arrays, draws = self._job.arrays, self._job.draws.take(own.slots)
        try:
            work, result = self._builder.plan(own.plans, own.fetched, arrays, own.slots, draws)
        except BaseException as error:
            return self._fail_to_plan(own.slots, error)
        arrays.results.append(result)
        then = functools.partial(self._write, work.write, own)
        self._once_planned(
            own.slots, functools.partial(self._pool.run, then) if work.writes else then
        )

    def _write(self, write: Callable[[], object], own: PythonSlice) -> None:
        """`own` keeps the memory that the slice was read into."""
        try:
            write()
        except BaseException as error:
            return self._fail(own.slots, error)
        self._pool.queue.complete(self._id, len(own.slots))

    def _fail_to_plan(self, slots: Ints, error: BaseException) -> None:
        self._failures[int(slots[0])] = error
        self._once_planned(slots, functools.partial(self._fail, slots, error))

    def _fail(self, slots: Ints, error: BaseException) -> None:
        self._failures[int(slots[0])] = error
        self._pool.queue.complete(self._id, len(slots))

    def _finish_on_worker(self) -> None:
        """For jobs with more left to do than the consumer should spend time on."""
        try:
            if not self._failures:
                self._finished_batches = self._finished(self._pool.queue.declined_slots(self._id))
        except BaseException as error:
            self._failures[0] = error
        self._pool.queue.end_job(self._id)

    def _finished(self, declined: list[int]) -> list[FinishedBatch]:
        """`declined` are slots whose files turned out not to be for the core after all."""
        builder, job = self._builder, self._job
        if builder.active_reader.is_cache:
            builder.active_reader.require_intact()
        if self._planned and not declined:
            return self._with_images(self._planned)
        if self._planned:
            self._costs.append(self._planned[0].costs)
        lost_hits = 0
        for native, rows, slots in self._native:
            if declined:
                good = ~np.isin(slots, declined)
                lost_hits += 0 if native.hits is None else int(native.hits[rows[~good]].sum())
                rows, slots = rows[good], slots[good]
            if len(rows):
                job.arrays.results.append(native.result.part(rows, slots))
        if declined:
            self.declined = len(declined)
            self._costs.append(Costs(cache_hits=builder.fill(job, np.sort(declined)) - lost_hits))
        return builder.finish(job)

    def _with_images(self, planned: list[FinishedBatch]) -> list[FinishedBatch]:
        start, views = 0, self._images
        for finished in planned:
            if len(planned) > 1:
                views = [array[start : start + finished.samples] for array in self._images]
            batch, start = finished.batch, start + finished.samples
            batch["image"] = PerView(views) if type(batch["image"]) is PerView else views[0]
        return planned
