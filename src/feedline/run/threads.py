"""Making batches on this machine's threads."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

from feedline.run.forks import gate
from feedline.run.maker import Made, Maker
from feedline.run.order import Ticket
from feedline.run.running_job import RunningJob
from feedline.run.scheduler import Scheduler

Jobs = Iterator[list[Ticket]]
#: Waits for a job's batches. It may give None while the job is held up and workers are idle.
Pending = Callable[[], list[Made] | None]


def awaited(pending: Pending) -> list[Made]:
    """For a caller that has no more work to give to idle workers."""
    while (made := pending()) is None:
        pass
    return made


class Executor(Protocol):
    def read_ahead(self, jobs: Jobs) -> Jobs:
        """The same jobs, which must then be submitted in this order. It may start to read them."""

    def submit(self, tickets: list[Ticket]) -> Pending:
        """Starts on some batches, and gives a function that waits for them."""

    def close(self) -> None:
        """Drops the work that has not started, and waits for the rest."""


class Threads:
    """A fork leaves the threads behind, so a child goes on with a scheduler of its own."""

    def __init__(self, maker: Maker, threads: int, slices: int) -> None:
        self._arguments = maker, threads, slices
        self._start()

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return self._scheduler.read_ahead(jobs)

    def submit(self, tickets: list[Ticket]) -> Pending:
        if self._scheduler.pool.process != gate.process:
            self._start()
        return functools.partial(self._wait, gate.process, self._scheduler.submit(tickets))

    def close(self) -> None:
        self._stop()

    def _wait(self, process: int, job: RunningJob) -> list[Made] | None:
        return job.wait() if process == gate.process else awaited(self.submit(job.tickets))

    def _start(self) -> None:
        gate.require_clean_fork()
        self._scheduler = Scheduler(*self._arguments)
        self._stop = weakref.finalize(self, self._scheduler.pool.stop)  # This also runs at exit.
