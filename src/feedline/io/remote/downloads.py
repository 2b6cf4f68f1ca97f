"""Makes local copies on a few threads, in the order in which they will be needed."""

import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Hashable

from feedline.io.remote.ranges import Download

_THREADS = 8


class Downloads:
    def __init__(self) -> None:
        self._asked: set[Hashable] = set()
        self._queue: deque[Download] = deque()
        self._free = threading.Semaphore(_THREADS)

    @property
    def is_running_low(self) -> bool:
        return bool(self._asked) and len(self._queue) < _THREADS

    def add(self, download: Download) -> None:
        if download.name not in self._asked:
            self._asked.add(download.name)
            self._queue.append(download)
            if self._free.acquire(blocking=False):
                run = contextvars.copy_context().run
                threading.Thread(None, run, "feedline-storage", (self._serve,), daemon=True).start()

    def close(self) -> None:
        self._queue.clear()

    def _serve(self) -> None:
        with contextlib.suppress(IndexError):
            while download := self._queue.popleft():
                # The worker that needs the copy makes it after all, and reports what goes wrong.
                with contextlib.suppress(Exception):
                    download.run()
        self._free.release()
