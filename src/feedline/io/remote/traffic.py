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
    #: These three are written only on the event loop.
    requests: int = 0
    bytes: int = 0
    retries: int = 0
    disk_hits: int = 0
    waited: float = 0.0
    #: Once set, no further request is made.
    ended: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    awaited: list[Future[Any]] = field(default_factory=list)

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


def count(waited: float = 0.0, disk_hits: int = 0) -> None:
    if counts := traffic.get():
        with counts.lock:
            counts.waited += waited
            counts.disk_hits += disk_hits


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Counts the time within as a worker's wait for storage."""
    started = time.perf_counter()
    yield
    count(waited=time.perf_counter() - started)
