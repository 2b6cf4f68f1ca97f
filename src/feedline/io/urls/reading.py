"""An object as a file that many small reads do not turn into many requests."""

import io
import os
from abc import abstractmethod
from concurrent.futures import Future
from typing import IO, Any, cast

from feedline.io.remote.storage import Entry, Remote
from feedline.io.remote.traffic import outcome
from feedline.io.urls.site import Url

BLOCK_BYTES = 4 << 20
_LEAST_AHEAD = 256 << 10
# Passing over this much takes about as long as another request.
_CHEAP_GAP = 1 << 20


def open_url(url: Url, blocks_ahead: int) -> IO[bytes]:
    remote, entry = url.site.remote, url.required()
    if entry.needs_copy:
        return url.local_copy().open("rb")
    file = _Streamed(remote, entry, blocks_ahead) if blocks_ahead else _SparseFile(remote, entry)
    return cast(IO[bytes], file)


class RangedFile(io.RawIOBase):
    """A file of a known size, whose subclass says how a range of it is read."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self._size, self._position = name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, count: int) -> bytes:
        end = min(self._position + count, self._size)
        data = self._range(self._position, end) if self._position < end else b""
        self._position += len(data)
        return data

    @abstractmethod
    def _range(self, start: int, end: int) -> bytes:
        """Of at least one byte, within the file."""


class _SparseFile(RangedFile):
    """Reads only what is asked for, until the reads follow one another."""

    def __init__(self, remote: Remote, entry: Entry) -> None:
        super().__init__(entry.url, entry.size)
        self._remote, self._entry = remote, entry
        self._start, self._held, self._ahead = 0, b"", 0

    def _range(self, start: int, end: int) -> bytes:
        held_end = self._start + len(self._held)
        if start < self._start or end > held_end:
            follows = self._held and self._start <= start <= held_end + _CHEAP_GAP
            self._ahead = min(max(2 * self._ahead, _LEAST_AHEAD), BLOCK_BYTES) if follows else 0
            self._held = self._remote.read(self._entry, start, max(end, start + self._ahead))
            self._start = start
        return self._held[start - self._start : end - self._start]

    def close(self) -> None:
        self._held = b""
        super().close()


class _Streamed(RangedFile):
    """Holds the block being read, the one before it, and those on their way."""

    def __init__(self, remote: Remote, entry: Entry, ahead: int) -> None:
        super().__init__(entry.url, entry.size)
        self._remote, self._entry = remote, entry
        self._ahead, self._current = ahead, -1
        self._blocks: dict[int, Future[bytes]] = {}

    def _range(self, start: int, end: int) -> bytes:
        pieces = []
        while start < end:
            number, offset = divmod(start, BLOCK_BYTES)
            if number != self._current:
                self._move_to(number)
            pieces.append(outcome(self._blocks[number])[offset : offset + end - start])
            start += len(pieces[-1])
        return b"".join(pieces)

    def _move_to(self, number: int) -> None:
        # After a leap, as over one of the tars within a tar, the next may be a leap too.
        ahead = self._ahead if number <= self._current + self._ahead + 1 else 0
        self._current, entry = number, self._entry
        # A step back, to check a record, keeps what is on its way.
        self._keep(range(number - 1, number + self._ahead + 2))
        for wanted in range(number, number + ahead + 1):
            if wanted not in self._blocks and (start := wanted * BLOCK_BYTES) < entry.size:
                read = self._remote.fetch(entry, start, start + BLOCK_BYTES)
                self._blocks[wanted] = self._remote.start(read)

    def _keep(self, numbers: range) -> None:
        for number in [number for number in self._blocks if number not in numbers]:
            self._blocks.pop(number).cancel()

    def close(self) -> None:
        self._keep(range(0))
        super().close()
