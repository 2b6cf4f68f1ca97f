"""Counts the reads of one pass, whichever thread or format makes them, and ends them with it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from feedline.errors import ClosedError

T = TypeVar("T")


@dataclass
class Traffic:
    #: By their names in `Costs`.
    totals: dict[str, float] = field(default_factory=dict)
    #: Once set, no further request is made.
    ended: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    awaited: list[Future[Any]] = field(default_factory=list)

    def take_totals(self) -> dict[str, float]:
        """What was counted since the last call."""
        with self.lock:
            totals, self.totals = self.totals, {}
        return totals

    def end(self) -> None:
        """Frees the threads that wait. Takes no lock, since the garbage collector may call it."""
        self.ended = True
        for future in self.awaited.copy():
            future.cancel()


#: asyncio hands a caller's context on to the coroutines that it starts.
traffic: ContextVar[Traffic | None] = ContextVar("traffic", default=None)


class StoragePool(ThreadPoolExecutor):
    """Threads whose requests end with the `with` block: Ctrl-C never waits for the storage."""

    def __init__(self, threads: int, name: str) -> None:
        self._traffic = Traffic()
        super().__init__(threads, name, traffic.set, (self._traffic,))

    def __exit__(self, *failure: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        self._traffic.end()
        self.shutdown()


def outcome(request: Future[T]) -> T:
    """Waits for it, or for the end of this thread's pass."""
    own = traffic.get() or Traffic()
    own.awaited.append(request)
    try:
        if own.ended:
            request.cancel()
        return request.result()
    except CancelledError:
        raise ClosedError("the pass was stopped") from None
    finally:
        own.awaited.remove(request)


def count(name: str, amount: float = 1) -> None:
    if own := traffic.get():
        with own.lock:
            own.totals[name] = own.totals.get(name, 0) + amount


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Counts the time within as a worker's wait for storage."""
    started = time.perf_counter()
    yield
    count("storage_wait", time.perf_counter() - started)
