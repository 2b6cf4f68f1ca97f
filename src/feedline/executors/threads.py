"""Making batches on this machine's threads."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

from feedline.engine.builder import BatchBuilder, FinishedBatch
from feedline.engine.scheduled_job import ScheduledJob
from feedline.engine.scheduler import Scheduler
from feedline.order.epochs import IndexBatch
from feedline.util.forks import gate

Jobs = Iterator[list[IndexBatch]]
#: Waits for a job's batches. It may give None while the job is held up and workers are idle.
Pending = Callable[[], list[FinishedBatch] | None]


def awaited(pending: Pending) -> list[FinishedBatch]:
    """For a caller that has no more work to give to idle workers."""
    while (finished := pending()) is None:
        pass
    return finished


class Executor(Protocol):
    def read_ahead(self, jobs: Jobs) -> Jobs:
        """The same jobs, which must then be submitted in this order. It may start to read them."""

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        """Starts on some batches, and gives a function that waits for them."""

    def close(self) -> None:
        """Drops the work that has not started, and waits for the rest."""


class ThreadExecutor:
    """A fork leaves the threads behind, so a child goes on with a scheduler of its own."""

    def __init__(self, builder: BatchBuilder, threads: int, slices: int, block_window: int) -> None:
        self._arguments = builder, threads, slices, block_window
        self._start()

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return self._scheduler.read_ahead(jobs)

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        if self._scheduler.pool.process != gate.process:
            self._start()
        return functools.partial(self._wait, gate.process, self._scheduler.submit(index_batches))

    def interrupt(self) -> None:
        self._scheduler.interrupt()

    def close(self) -> None:
        self._stop()

    def _wait(self, process: int, job: ScheduledJob) -> list[FinishedBatch] | None:
        if process == gate.process:
            return self._scheduler.wait(job)
        return awaited(self.submit(job.index_batches))

    def _start(self) -> None:
        gate.require_clean_fork()
        self._scheduler = Scheduler(*self._arguments)
        self._stop = weakref.finalize(self, self._scheduler.stop)  # This also runs at exit.
