"""Making batches on this machine's threads."""

import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Protocol

from feedline.errors import ClosedError
from feedline.run.forks import gate
from feedline.run.maker import Job, Made, Maker
from feedline.run.order import Ticket

Pending = Callable[[], list[Made]]

# A thread that is stuck in storage or in a user's function must not hold up the program's end.
_STOP_SECONDS = 10.0
_THREAD_NAME = "feedline"


class Executor(Protocol):
    def submit(self, tickets: list[Ticket]) -> Pending:
        """Starts on some batches, and gives a function that waits for them."""

    def close(self) -> None:
        """Drops the work that has not started, and waits for the rest."""


class Threads:
    """Cuts each job into `slices`. Whichever thread ends the last of them finishes the job."""

    def __init__(self, maker: Maker, threads: int, slices: int) -> None:
        self._maker, self._threads, self._slices = maker, threads, slices
        self._hire()

    def submit(self, tickets: list[Ticket]) -> Pending:
        if self._crew.process != os.getpid():
            self._hire()
        crew, job = self._crew, self._maker.start(tickets, self._crew.stopping)
        count = len(job.draws)
        # The consumer can only wait for the first job, so every thread takes a part of it.
        slices = max(min(max(self._slices, crew.vacancies()), count), 1)
        countdown = itertools.count(slices - 1, -1)
        work = functools.partial(_work, self._maker, job, countdown)
        futures = [
            crew.run(functools.partial(work, count * k // slices, count * (k + 1) // slices))
            for k in range(slices)
        ]

        def wait() -> list[Made]:
            if crew.process != os.getpid():  # A fork left the threads behind.
                return self.submit(tickets)()
            return [made for future in futures for made in future.result()]

        return wait

    def close(self) -> None:
        self._stop()

    def _hire(self) -> None:
        gate.require_clean_fork()
        self._crew = _Crew(self._threads)
        self._stop = weakref.finalize(self, self._crew.stop)  # This also runs at exit.


class _Crew:
    """A thread pool. The standard one works off its whole queue at exit, and refuses work once
    the main thread has ended, though another may still be training."""

    def __init__(self, size: int) -> None:
        self.process = os.getpid()
        self.stopping = threading.Event()
        self._size = size
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Pending, Future[list[Made]]] | None] = SimpleQueue()

    def vacancies(self) -> int:
        return self._size - len(self._threads)

    def run(self, task: Pending) -> Future[list[Made]]:
        future: Future[list[Made]] = Future()
        self._tasks.put((task, future))
        if len(self._threads) < self._size:
            self._threads.append(threading.Thread(None, self._serve, _THREAD_NAME, daemon=True))
            self._threads[-1].start()
        return future

    def stop(self) -> None:
        if self.process != os.getpid():
            return
        self.stopping.set()
        self._tasks.put(None)
        # The garbage collector may close a pass from a worker, which may hold a lock.
        if threading.current_thread().name != _THREAD_NAME:
            deadline = time.monotonic() + _STOP_SECONDS
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join(deadline - time.monotonic())

    def _serve(self) -> None:
        while self._serve_one():
            pass
        self._tasks.put(None)

    def _serve_one(self) -> bool:
        """A call of its own, so that an idle thread refers to no batch."""
        if (item := self._tasks.get()) is None:
            return False
        task, future = item
        try:
            with gate.working():
                made = task()
            future.set_result(made)
        except BaseException as error:
            future.set_exception(error)
        return True


def _work(
    maker: Maker, job: Job, countdown: "itertools.count[int]", start: int, end: int
) -> list[Made]:
    if not job.canvas.abandoned.is_set():
        maker.fill(job, start, end)
    if job.canvas.abandoned.is_set():
        raise ClosedError("the pass was stopped")
    return maker.finish(job) if next(countdown) == 0 else []
