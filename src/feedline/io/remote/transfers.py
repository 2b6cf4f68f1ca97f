"""What is under way: requests, each of which fills one or more pieces, and whole downloads."""

import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING

from feedline.io.remote.ranges import Download, Objects
from feedline.io.remote.traffic import outcome

if TYPE_CHECKING:
    import asyncio

_THREADS = 8


class Piece:
    """One range for one reader."""

    __slots__ = ("arrival", "data", "end", "file", "objects", "start", "taken")

    def __init__(self, objects: Objects, file: int, start: int, length: int) -> None:
        self.objects, self.file, self.start, self.end = objects, file, start, start + length
        self.arrival: Future[None] | None = None
        self.data = b""
        #: A reader has claimed it, or nobody will.
        self.taken = False

    @property
    def key(self) -> tuple[Objects, int, int, int]:
        return self.objects, self.file, self.start, self.end - self.start


class Transfers:
    """Takes no lock, since the garbage collector may call `close` from any thread."""

    def __init__(self) -> None:
        self._closed = False
        self._arrivals: set[Future[None]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start(self, requests: Sequence[list[Piece]]) -> None:
        """Each request's pieces lie close together in one object, in order."""
        if not requests:
            return
        for remote in {pieces[0].objects.remote for pieces in requests}:
            self._loop = loop = remote.connect()[1]
        arrivals: list[Future[None]] = [Future() for _ in requests]
        for pieces, arrival in zip(requests, arrivals, strict=True):
            for piece in pieces:
                piece.arrival = arrival
        self._arrivals.update(arrivals)
        loop.call_soon_threadsafe(self._launch, requests, arrivals)
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        for arrival in list(self._arrivals):
            arrival.cancel()
        if self._loop and self._arrivals:
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in self._tasks])

    def _launch(self, requests: Sequence[list[Piece]], arrivals: list[Future[None]]) -> None:
        import asyncio

        for pieces, arrival in zip(requests, arrivals, strict=True) if not self._closed else ():
            task = asyncio.ensure_future(self._transfer(pieces, arrival))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _transfer(self, pieces: list[Piece], arrival: Future[None]) -> None:
        first, objects = pieces[0], pieces[0].objects
        with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
            try:
                end = max(piece.end for piece in pieces)
                data = await objects.remote.fetch(objects.entry(first.file), first.start, end)
            except Exception as error:
                arrival.set_exception(error)
            else:
                # Copies, so that a sample which is needed late does not keep its neighbours.
                for piece in pieces:
                    piece.data = data[piece.start - first.start : piece.end - first.start]
                arrival.set_result(None)
        self._arrivals.discard(arrival)


def arrived(pieces: Sequence[Piece]) -> list[bytes]:
    """Waits for the pieces, and takes their bytes from them."""
    # The last is likely to come last, so this thread is woken seldom.
    for arrival in dict.fromkeys(piece.arrival for piece in reversed(pieces)):
        assert arrival is not None
        outcome(arrival)
    found = [piece.data for piece in pieces]
    for piece in pieces:
        piece.data = b""
    return found


class Downloads:
    """Makes local copies on a few threads, in the order in which they will be needed."""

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
