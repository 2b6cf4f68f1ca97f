"""A file with at most one blob for each sample, which any process may add to, in any order.

Format 1: a header, a table of four uint64 for each sample, and then the blobs. An entry
holds the blob's offset, its shape, its length and CRC-32C, and a seal: a hash of these three and
the stamp of the sample's file. So one comparison rejects an entry that is empty, half-written or
stale. Each process also checks a blob's CRC before it first uses it.
"""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import StorageError
from feedline.io.arena import Stamps
from feedline.io.cache.folder import locked, written_atomically
from feedline.io.mapped import MappedFile, memory_file
from feedline.util.forks import this_process
from feedline.util.rng import Ints

FORMAT_VERSION = 1
ENTRY_BYTES = 32
HEADER_BYTES = 2048
_MAGIC = b"feedline cache %d\n" % FORMAT_VERSION
_SEAL = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
_SHAPE_SHIFTS = np.array([40, 16, 0])
_SHAPE_LIMITS = np.array([1 << 23, 1 << 24, 1 << 16])
_MAX_BLOB_BYTES = (1 << 31) - 1


class Found(NamedTuple):
    """The blobs of some of the samples asked for; a row is a position among those."""

    rows: Ints
    buffer: NDArray[np.uint8]
    starts: Ints
    lengths: Ints
    shapes: Ints


class Blobs:
    """`budget` bounds the whole file. Once a blob does not fit, `full` is set."""

    def __init__(self, file: IO[bytes], samples: int, budget: int, path: Path | None) -> None:
        self.path, self.full = path, False
        self._file, self._budget = file, budget
        self._was_cut = False
        self._lock, self._process = threading.Lock(), this_process()
        self._mapped = MappedFile(file)
        self._memory = self._mapped.map()
        self._table = np.ndarray((samples, 4), np.uint64, self._memory, HEADER_BYTES)
        self._checked = np.zeros(samples, np.uint64)

    @classmethod
    def in_memory(cls, samples: int, budget: int) -> "Blobs":
        file = memory_file()
        file.truncate(empty_size(samples))
        return cls(file, samples, budget, None)

    @classmethod
    def at(cls, path: Path, samples: int, budget: int) -> "Blobs":
        """Opens the file, or makes it where it is missing or unusable."""
        with locked(path):
            if not _is_usable(path, samples):
                with written_atomically(path) as draft:
                    # Written out: on a full disk, even reading a hole through a map can fail.
                    draft.write(_MAGIC.ljust(empty_size(samples), b"\0"))
            return cls(path.open("r+b", buffering=0), samples, budget, path)

    def __del__(self) -> None:
        self._file.close()

    def fileno(self) -> int:
        return self._file.fileno()

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def filled(self) -> Ints:
        """The samples that have an entry, which may be stale."""
        return np.flatnonzero(self._table[:, 3])

    def current(self, indices: Ints, stamps: Stamps) -> NDArray[np.bool_]:
        """Which of these samples have a whole entry for their file as it is now."""
        entries = self._table[indices]
        sealed: NDArray[np.bool_] = entries[:, 3] == _seals(entries, stamps)
        return sealed

    def stamps(self, indices: Ints) -> Stamps:
        """What these samples' entries were made from. Meaningless where there is no entry."""
        entries = self._table[indices]
        stamps: Stamps = entries[:, 3] - _seals(entries, np.zeros(len(indices), np.uint64))
        return stamps

    def find(self, indices: Ints, stamps: Stamps) -> Found:
        entries = self._table[indices]
        rows = np.flatnonzero(entries[:, 3] == _seals(entries, stamps))
        seals, facts = entries[rows, 3], entries[rows].view(np.int64)
        starts, lengths = facts[:, 0].copy(), facts[:, 2] >> 32
        memory = self._memory
        if len(rows) and (starts + lengths).max() > len(memory):
            memory = self._memory = self._mapped.map()
        found = Found(
            rows, memory, starts, lengths, facts[:, 1:2] >> _SHAPE_SHIFTS & _SHAPE_LIMITS - 1
        )
        sound = self._checked[indices[rows]] == seals
        if sound.all():
            return found
        new = np.flatnonzero(
            ~sound & (starts >= 0) & (lengths >= 0) & (starts <= len(memory) - lengths)
        )
        sound[new] = (
            _native.core.checksums(memory, starts[new], lengths[new]) == facts[new, 2] & 0xFFFFFFFF
        )
        self._checked[indices[rows[sound]]] = seals[sound]
        return Found(rows[sound], memory, starts[sound], lengths[sound], found.shapes[sound])

    def require_intact(self) -> None:
        """To be called after blobs were read, and before the result is used."""
        if self.path:
            with self._lock:  # A write that is under way may be hiding that the file was cut.
                self._require_whole()

    def _require_whole(self) -> None:
        if self.path and (self._was_cut or self._mapped.is_lost()):
            raise StorageError(
                f"the cache {self.path} shrank or became unreadable while it was in use. "
                "A new loader fills it again."
            )

    def add(self, index: int, stamp: int, blob: bytes | NDArray[Any]) -> None:
        """Keeps bytes or an HWC array if there is room. `stamp` must be from before the read."""
        if not self._process.is_current:  # A forked child shares its parent's lock on the file.
            self.full = True
            return
        if isinstance(blob, bytes):
            shape, data = np.zeros(3, np.int64), np.frombuffer(blob, np.uint8)
        else:
            shape, data = (
                np.array(blob.shape),
                np.ascontiguousarray(blob).reshape(-1).view(np.uint8),
            )
        if len(data) > _MAX_BLOB_BYTES or (shape >= _SHAPE_LIMITS).any():
            return
        (crc,) = _native.core.checksums(data, np.zeros(1, np.int64), np.array([len(data)]))
        entry = np.array([[0, (shape << _SHAPE_SHIFTS).sum(), len(data) << 32 | crc, 0]], np.uint64)
        try:
            with self._alone() as handle:
                if self._holds(index, stamp):  # Another thread or rank made it meanwhile.
                    return
                offset = entry[0, 0] = self.size()
                self._require_whole()  # Writing would hide the loss.
                if offset + len(data) > self._budget or not self._append(data, offset):
                    self.full = True
                    return
                self._mapped.has_reached(offset + len(data))
                entry[:, 3] = _seals(entry, np.array([stamp], np.uint64))
                os.pwrite(handle, entry.tobytes(), HEADER_BYTES + index * ENTRY_BYTES)
                self._checked[index] = entry[0, 3]
        except OSError:
            self.full = True

    def _append(self, data: NDArray[np.uint8], offset: int) -> bool:
        """Whether all of it was written at `offset`, where the file ended a moment ago.

        A write at that offset would fill a file that was cut meanwhile with zeros, unnoticed. And a
        write through a map would kill the process on a full disk.
        """
        handle = self._file.fileno()
        flags = fcntl.fcntl(handle, fcntl.F_GETFL)
        fcntl.fcntl(handle, fcntl.F_SETFL, flags | os.O_APPEND)
        try:
            written = os.write(handle, data.data)
        finally:
            fcntl.fcntl(handle, fcntl.F_SETFL, flags)
        self._was_cut |= self.size() != offset + written
        return written == len(data) and not self._was_cut

    def _holds(self, index: int, stamp: int) -> bool:
        if not self._table[index, 3]:
            return False
        return len(self.find(np.array([index]), np.array([stamp], np.uint64)).rows) > 0

    @contextlib.contextmanager
    def _alone(self) -> Iterator[int]:
        with self._lock:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                yield self._file.fileno()
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)


def empty_size(samples: int) -> int:
    return HEADER_BYTES + samples * ENTRY_BYTES


def _is_usable(path: Path, samples: int) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC and path.stat().st_size >= empty_size(samples)
    return False


def _seals(entries: NDArray[np.uint64], stamps: Stamps) -> NDArray[np.uint64]:
    seals: NDArray[np.uint64] = entries[:, :3] @ _SEAL + stamps + np.uint64(1)
    return seals
