"""The workers start with the first batch, and outlive passes."""

import functools
import math
import threading
import weakref
from collections.abc import Iterator

from feedline.cache.caching import Caching
from feedline.engine.builder import FinishedBatch
from feedline.errors import WorkerError
from feedline.executors.base import RunConfig
from feedline.executors.jobs import Failure
from feedline.executors.processes.pool import ProcessPool, Result
from feedline.executors.processes.setup import Setup
from feedline.executors.schedule import JobLimits, Jobs, Pending, in_order
from feedline.executors.threads import ThreadExecutor
from feedline.handover.base import Batches, Handover
from feedline.handover.pinned import PinnedPool
from feedline.order.epochs import IndexBatch


class ProcessExecutor(ThreadExecutor):
    """It has a process for each thread. The cache is still chosen and opened here."""

    units, shares_gil = "processes", False

    def __init__(self, config: RunConfig, handover: Handover, caching: Caching) -> None:
        super().__init__(config, handover, caching)
        self._processes: ProcessPool | None = None
        #: Also those that only an unfinished pass still uses.
        self._all_processes: weakref.WeakSet[ProcessPool] = weakref.WeakSet()
        self._started_with: object = None
        self._lock = threading.Lock()

    def batches(self, index_batches: Iterator[IndexBatch], mixing: bool, ahead: bool) -> Batches:
        limits = self._local_limits if ahead else JobLimits(1, 1, 1)
        workers = ProcessWorkers(self._started(), mixing)
        return in_order(workers, index_batches, limits, self.config.batch_size)

    def release(self) -> None:
        self._processes = self._started_with = None

    def close(self) -> None:
        super().close()
        for processes in list(self._all_processes):
            processes.close()
        self.release()

    @property
    def _local_limits(self) -> JobLimits:
        """A worker makes a batch at a time. Half as many again may wait for their turn."""
        ahead = self.config.prefetch
        return JobLimits(1, 1, 1 + (math.ceil(1.5 * self.threads) if ahead is None else ahead))

    def _started(self) -> ProcessPool:
        with self._lock:
            cache = self._caching.opened(self.config.builder(pool := self.pool))
            needs = self.threads, self._caching.blobs
            if not (self._processes and self._processes.usable and needs == self._started_with):
                held = self._local_limits.jobs_ahead + self._handover.holds
                setup = Setup(self.config, cache, math.ceil(held / self.threads) + 3)
                # The copy to pinned memory would otherwise fall to the training loop's thread.
                self._processes = ProcessPool(setup, pool if isinstance(pool, PinnedPool) else None)
                self._all_processes.add(self._processes)
                self._started_with = needs
            return self._processes


class ProcessWorkers:
    """One pass's jobs."""

    def __init__(self, processes: ProcessPool, mixing: bool) -> None:
        self._processes, self._mixing = processes, mixing
        self._results: weakref.WeakSet[Result] = weakref.WeakSet()

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return jobs

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        self._results.add(result := self._processes.submit(index_batches, self._mixing))
        return functools.partial(self._wait, result)

    def close(self) -> None:
        if self._processes.owner.is_current:
            for result in list(self._results):
                result.cancel()

    def _wait(self, result: Result) -> list[FinishedBatch]:
        self._processes.require_open()
        try:
            made = result.result()
        except (KeyboardInterrupt, WorkerError):
            self._processes.close()  # A step may be stuck, or the others about to die too.
            raise
        if isinstance(made, Failure):
            raise made.error()
        return made
