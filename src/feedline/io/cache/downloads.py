"""Keeps the ranges that were read from object storage on a local disk, a file for each.

A file is named after its object's version and ends in a checksum, so one that is stale is never
asked for and one that is half-written is never served. A full cache keeps what it has: in a
shuffled epoch, making room would only throw out a sample that is as likely to come next.

One file counts the bytes in use, for all processes. Each dataset leaves a list of its objects'
keys, which it keeps locked while it is open. Room is made by dropping the unlocked list that was
used longest ago, and with it the files that no other list names: old versions and other datasets.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import DataWarning
from feedline.io.cache.folder import RESERVE, cache_folder_for, label, make_folder, section
from feedline.io.remote.ranges import Ints, Ranges
from feedline.io.urls.site import Url

Keys = NDArray[np.uint64]
Sizes = TypeVar("Sizes", int, Ints)

CHECKSUM_BYTES = 4
_FORMAT = hashlib.sha256(b"feedline downloads 1").hexdigest()[:32]
_BLOCK = 4096
_MISSING_STAMP = 1
# Another dataset may be closed, or the disk cleared, while a run goes on.
_FULL_SECONDS = 30.0


def file_name(key: int, start: int, length: int) -> str:
    return f"{(key + start) % 251:02x}/{key:016x}-{start}-{length}"


def size_on_disk(size: Sizes) -> Sizes:
    return -(-size // _BLOCK) * _BLOCK


class Space:
    """One dataset's dealings with the cache's limit."""

    def __init__(self, root: Url, keys: Keys) -> None:
        self.folder = section(cache_folder_for(root).absolute(), "downloads") / _FORMAT
        self._root, self._keys, self._budget = root, keys, root.site.remote.cache_budget
        self._list = self.folder / "datasets" / hashlib.sha256(keys.data).hexdigest()[:32]
        self._full_until, self._used = 0.0, 0
        self._lock: int | None = None
        try:
            with self._books():
                if self._used > self._limit():  # An earlier run had a higher one.
                    self._make_room(0)
                    self._sweep(self._limit())
        except OSError as error:
            warnings.warn(f"samples are not cached on disk: {error}", DataWarning, stacklevel=2)
            self.give_up()

    @property
    def full(self) -> bool:
        return time.monotonic() < self._full_until

    def give_up(self) -> None:
        self._full_until = time.monotonic() + _FULL_SECONDS

    def reserve(self, sizes: Ints) -> NDArray[np.bool_]:
        """Which of these files may be written."""
        granted = np.zeros(len(sizes), bool)
        if not self.full:
            with contextlib.suppress(OSError), self._books():
                self._make_room(int(sizes.sum()))
                granted = sizes.cumsum() <= self._room()
                self._used += int(sizes[granted].sum())
            if not granted.all():
                self.give_up()
        return granted

    def refund(self, size: int) -> None:
        if size:
            with contextlib.suppress(OSError), self._books():
                self._used = max(self._used - size, 0)

    def _limit(self) -> int:
        if self._budget is not None:
            return self._budget
        return (shutil.disk_usage(self.folder).free + self._used) // 2

    def _room(self) -> int:
        return min(self._limit() - self._used, shutil.disk_usage(self.folder).free - RESERVE)

    @contextlib.contextmanager
    def _books(self) -> Iterator[None]:
        """Gives one thread of one process `_used` to read and change."""
        if not self._list.parent.is_dir():
            make_folder(self.folder)
            self._list.parent.mkdir(exist_ok=True)
        handle = os.open(self.folder / "size", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            self._enrol()
            if (count := os.pread(handle, 32, 0).strip()).isdigit():
                self._used = int(count)
            else:
                self._sweep()
            yield
            os.pwrite(handle, b"%-32d" % self._used, 0)
        finally:
            with contextlib.suppress(OSError):  # A forked child may have a copy of the handle.
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)

    def _enrol(self) -> None:
        """Also after the cache has been cleared during a run."""
        if self._lock is None or not os.fstat(self._lock).st_nlink:
            if not self._list.exists() or self._list.stat().st_size != self._keys.nbytes:
                self._list.write_bytes(self._keys.data)
            self._lock = os.open(self._list, os.O_RDONLY)
            weakref.finalize(self, os.close, self._lock)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            os.utime(self._list)
            label(self.folder, self._root)

    def _make_room(self, size: int) -> None:
        if self._room() >= size:
            return
        for path in sorted(self._list.parent.iterdir(), key=os.path.getmtime):
            with contextlib.suppress(BlockingIOError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                self._sweep()
                if self._room() >= size:
                    return

    def _sweep(self, limit: float = np.inf) -> None:
        """Removes the files that no list names or that pass the limit, and counts the rest."""
        lists = [np.fromfile(path, np.uint64) for path in self._list.parent.iterdir()]
        listed, self._used = set(np.concatenate(lists).tolist()), 0
        for path in self.folder.glob("??/*-*-*"):
            key, _, length = path.name.split("-", 2)
            with contextlib.suppress(ValueError, FileNotFoundError):
                size = size_on_disk(int(length) + CHECKSUM_BYTES)
                if int(key, 16) in listed and self._used + size <= limit:
                    self._used += size
                else:
                    path.unlink()


class RangeCache:
    """One table's part of a disk cache, in one process."""

    def __init__(self, root: Url, keys: Keys) -> None:
        """`keys` has a hash of each object's URL and version."""
        self._space, self._keys = Space(root, keys), keys
        self._prefix = os.fsencode(os.path.join(self._space.folder, ""))

    @property
    def full(self) -> bool:
        return self._space.full

    def holds(self, ranges: Ranges) -> NDArray[np.bool_]:
        stamps = np.empty(len(ranges.files), np.uint64)
        _native.core.stamp_files(*self._table(ranges), stamps)
        held: NDArray[np.bool_] = stamps != _MISSING_STAMP
        return held

    def read_into(self, room: NDArray[np.uint8], starts: Ints, ranges: Ranges) -> NDArray[np.bool_]:
        """Puts each range at its start in `room`, and tells which of them were there and sound."""
        prefix, names, bounds, everything = self._table(ranges)

        def read(rows: Ints, offsets: Ints, lengths: Ints, into: NDArray[np.uint8]) -> Ints:
            """Puts these parts of files end to end, and gives the rows that could be read."""
            results = np.empty((3, len(rows)), np.int64)
            spans = rows, offsets, lengths, len(room) + CHECKSUM_BYTES, into, results
            count, _ = _native.core.read_files(prefix, names, bounds, *spans)
            return rows[np.flatnonzero(results[2, :count] == 0)]

        checksums = np.empty(len(everything), "<u4")
        sizes = np.full(len(everything), CHECKSUM_BYTES)
        there = read(everything, ranges.lengths.copy(), sizes, checksums.view(np.uint8))
        starts, found = starts[there], ranges.take(there)
        # Each run of neighbours in `room` takes one call.
        breaks = np.flatnonzero(starts[1:] != (starts + found.lengths)[:-1]) + 1
        for run in np.split(np.arange(len(there)), breaks) if len(there) else ():
            read(there[run], np.zeros_like(run), found.lengths[run], room[starts[run[0]] :])
        sound = np.zeros(len(everything), bool)
        sound[there] = checksums[there] == self._checksums(found, room, starts)
        return sound

    def add(self, room: NDArray[np.uint8], starts: Ints, ranges: Ranges) -> None:
        """Keeps as many as fit. No failure of the disk is an error."""
        names, sizes = self._names(ranges), size_on_disk(ranges.lengths + CHECKSUM_BYTES)
        there = self.holds(ranges)  # Damaged, or being written by another rank: paid for.
        granted = self._space.reserve(np.where(there, 0, sizes))
        rows = np.flatnonzero(granted | there)
        sums = self._checksums(ranges.take(rows), room, starts[rows]).astype("<u4")
        unused = int(sizes[granted & ~there].sum())
        try:
            for place, row in enumerate(rows.tolist()):
                parts = [room[starts[row] :][: ranges.lengths[row]], sums[place : place + 1]]
                is_new = _write(self._space.folder / names[row], parts)
                unused -= int(sizes[row]) * (is_new and not there[row])
        except OSError:
            self._space.give_up()
        self._space.refund(unused)

    def _checksums(
        self, ranges: Ranges, room: NDArray[np.uint8], starts: Ints
    ) -> NDArray[np.uint64]:
        """Mixed with the key, so that neither zeros nor another object's bytes pass."""
        sums = np.array(_native.core.checksums(room, starts, ranges.lengths), np.uint64)
        return (sums ^ self._keys[ranges.files]) & np.uint64(0xFFFFFFFF)

    def _names(self, ranges: Ranges) -> list[str]:
        keys = self._keys[ranges.files].tolist()
        return list(map(file_name, keys, ranges.starts.tolist(), ranges.lengths.tolist()))

    def _table(self, ranges: Ranges) -> tuple[bytes, NDArray[np.uint8], Ints, Ints]:
        """The files, as the native reader takes them."""
        names = self._names(ranges)
        blob = np.frombuffer(bytearray("".join(names), "ascii"), np.uint8)
        return self._prefix, blob, np.cumsum([0, *map(len, names)]), np.arange(len(names))


def _write(path: Path, parts: list[NDArray[np.generic]]) -> bool:
    """Whether the file is new. Two writers of one file write the same bytes."""
    try:
        handle, is_new = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), True
    except FileExistsError:
        handle, is_new = os.open(path, os.O_WRONLY), False
    except FileNotFoundError:
        path.parent.mkdir(exist_ok=True)
        return _write(path, parts)
    try:
        if os.writev(handle, [part.data for part in parts]) < sum(part.nbytes for part in parts):
            raise OSError("the disk is full")
    except OSError:
        with contextlib.suppress(OSError):
            path.unlink()
        raise
    finally:
        os.close(handle)
    return is_new
