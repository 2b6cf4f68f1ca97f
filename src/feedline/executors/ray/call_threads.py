"""A thread for each call in flight, so that results are fetched and losses mended side by side."""

import atexit
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import ray  # noqa: F401  Its exit hook must be older than ours, to run after it.

from feedline.engine.thread_pool import await_end
from feedline.errors import ClosedError

T = TypeVar("T")

POLL_SECONDS = 0.1
_THREAD_NAME = "feedline-ray"
_under_way: "weakref.WeakSet[CallThreads]" = weakref.WeakSet()


class CallThreads:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        _under_way.add(self)

    def start(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                # A traceback would tie the actors to the future until the next garbage collection.
                stopped = self.stopping.is_set()
                future.set_exception(ClosedError("the pass was stopped") if stopped else error)

        thread = threading.Thread(None, run, _THREAD_NAME, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return future

    def stop(self) -> None:
        self.stopping.set()
        await_end(self._threads)


@atexit.register
def _stop_all() -> None:
    for call_threads in list(_under_way):
        call_threads.stop()
