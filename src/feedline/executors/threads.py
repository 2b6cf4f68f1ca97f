"""Making batches on this machine's threads."""

import dataclasses
import functools
import weakref
from collections.abc import Iterator

from feedline.cache.caching import Caching
from feedline.engine.builder import BatchBuilder, FinishedBatch
from feedline.engine.scheduled_job import ScheduledJob
from feedline.engine.scheduler import Scheduler
from feedline.executors.base import Executor, RunConfig
from feedline.executors.schedule import JobLimits, Jobs, Pending, awaited, in_order
from feedline.handover.base import Batches, Handover
from feedline.order.cores import local_ranks
from feedline.order.epochs import IndexBatch
from feedline.util.forks import Process, gate


class ThreadExecutor(Executor):
    units, shares_gil = "threads", True

    def __init__(self, config: RunConfig, handover: Handover, caching: Caching) -> None:
        super().__init__(config, handover, caching)
        self._passes: weakref.WeakSet[ThreadWorkers] = weakref.WeakSet()
        self._local_ranks = local_ranks()

    def batches(self, index_batches: Iterator[IndexBatch], mixing: bool, ahead: bool) -> Batches:
        config = self.config
        limits = self._local_limits if ahead else JobLimits(1, config.threads, 1)
        builder = config.builder(self.pool, mixing)
        builder = dataclasses.replace(builder, reader=self._caching.reader(builder))
        workers = ThreadWorkers(builder, config.threads, limits.slices_per_job, config.block_window)
        self._passes.add(workers)
        return in_order(workers, index_batches, limits, config.batch_size)

    def explain(self) -> list[str]:
        work = f"{self.threads} {self.units}, up to {self._local_limits.batches_ahead} ahead"
        cache = self._caching.explain(self.config.builder(self.pool))
        return [work, *self._handover.notes(), *cache]

    def cache_bytes(self) -> int:
        return self._caching.blobs.size() if self._caching.blobs else 0

    def share_machine(self, threads: int) -> None:
        if (ranks := local_ranks()) > self._local_ranks:
            self._local_ranks = ranks
            self._caching.close()  # It opens again within this rank's part of the memory.
        super().share_machine(threads)

    def close(self) -> None:
        for workers in list(self._passes):
            workers.interrupt()  # Another thread may be waiting on them.
        super().close()


class ThreadWorkers:
    """A fork leaves the threads behind, so a child goes on with a scheduler of its own."""

    def __init__(self, builder: BatchBuilder, threads: int, slices: int, block_window: int) -> None:
        self._arguments = builder, threads, slices, block_window
        self._start()

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return self._scheduler.read_ahead(jobs)

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        if not self._scheduler.pool.process.is_current:
            self._start()
        job = self._scheduler.submit(index_batches)
        return functools.partial(self._wait, self._scheduler.pool.process, job)

    def interrupt(self) -> None:
        self._scheduler.interrupt()

    def close(self) -> None:
        self._stop()

    def _wait(self, process: Process, job: ScheduledJob) -> list[FinishedBatch] | None:
        if process.is_current:
            return self._scheduler.wait(job)
        return awaited(self.submit(job.index_batches))

    def _start(self) -> None:
        gate.require_clean_fork()
        self._scheduler = Scheduler(*self._arguments)
        self._stop = weakref.finalize(self, self._scheduler.stop)  # This also runs at exit.
