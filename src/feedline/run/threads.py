"""Making batches on this machine's threads."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from feedline.run.maker import Job, Made, Maker
from feedline.run.order import Ticket

Pending = Callable[[], list[Made]]


class Executor(Protocol):
    def submit(self, tickets: list[Ticket]) -> Pending:
        """Starts on some batches, and gives a function that waits for them."""

    def close(self) -> None:
        """Drops the work that has not started, and waits for the rest."""


class Threads:
    """Cuts each job into `slices`. Whichever thread ends the last of them finishes the job."""

    def __init__(self, maker: Maker, threads: int, slices: int) -> None:
        self._maker, self._slices = maker, slices
        self._own_threads: set[int] = set()
        self._pool = ThreadPoolExecutor(threads, "feedline", _enrol, (self._own_threads,))

    def submit(self, tickets: list[Ticket]) -> Pending:
        job = self._maker.start(tickets)
        count = len(job.draws)
        slices = max(min(self._slices, count), 1)
        countdown = itertools.count(slices - 1, -1)
        futures = [
            self._pool.submit(
                _work, self._maker, job, count * k // slices, count * (k + 1) // slices, countdown
            )
            for k in range(slices)
        ]
        return lambda: [made for future in futures for made in future.result()]

    def close(self) -> None:
        # The garbage collector may close a pass from one of its own threads.
        self._pool.shutdown(
            wait=threading.get_ident() not in self._own_threads, cancel_futures=True
        )


def _enrol(threads: set[int]) -> None:
    threads.add(threading.get_ident())


def _work(
    maker: Maker, job: Job, start: int, end: int, countdown: "itertools.count[int]"
) -> list[Made]:
    maker.fill(job, start, end)
    return maker.finish(job) if next(countdown) == 0 else []
