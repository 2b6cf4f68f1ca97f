"""Holds a disk cache to its limit, for all the processes that share it.

One file counts the bytes in use. Each dataset leaves a list of its objects' keys, which it keeps
locked while it is open. Room is made by dropping the unlocked list that was used longest ago, and
with it the files that no other list names: old versions and other datasets alike.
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
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.errors import DataWarning
from feedline.io.cache.access import make_folder, section
from feedline.io.remote.ranges import Ints

Keys = NDArray[np.uint64]
Sizes = TypeVar("Sizes", int, Ints)

CHECKSUM_BYTES = 4
_FORMAT = hashlib.sha256(b"feedline downloads 1").hexdigest()[:32]
_BLOCK = 4096
#: Left free, so that the cache never fills a disk.
_RESERVE = 256 << 20
# Another dataset may be closed, or the disk cleared, while a run goes on.
_FULL_SECONDS = 30.0


class DiskCache(NamedTuple):
    folder: Path
    #: None takes up to half of the room that the disk has for it.
    budget: int | None

    @classmethod
    def within(cls, cache_dir: Path, budget: int | None) -> "DiskCache":
        return cls(section(cache_dir.absolute(), "downloads") / _FORMAT, budget)


def file_name(key: int, start: int, length: int) -> str:
    return f"{(key + start) % 251:02x}/{key:016x}-{start}-{length}"


def size_on_disk(size: Sizes) -> Sizes:
    return -(-size // _BLOCK) * _BLOCK


class Space:
    """One dataset's dealings with the cache's limit."""

    def __init__(self, cache: DiskCache, keys: Keys) -> None:
        self.cache, self._keys = cache, keys
        self._list = cache.folder / "datasets" / hashlib.sha256(keys.data).hexdigest()[:32]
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
        if self.cache.budget is not None:
            return self.cache.budget
        return (shutil.disk_usage(self.cache.folder).free + self._used) // 2

    def _room(self) -> int:
        return min(self._limit() - self._used, shutil.disk_usage(self.cache.folder).free - _RESERVE)

    @contextlib.contextmanager
    def _books(self) -> Iterator[None]:
        """Gives one thread of one process `_used` to read and change."""
        if not self._list.parent.is_dir():
            make_folder(self.cache.folder)
            self._list.parent.mkdir(exist_ok=True)
        handle = os.open(self.cache.folder / "size", os.O_RDWR | os.O_CREAT, 0o666)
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
        for path in self.cache.folder.glob("??/*-*-*"):
            key, _, length = path.name.split("-", 2)
            with contextlib.suppress(ValueError, FileNotFoundError):
                size = size_on_disk(int(length) + CHECKSUM_BYTES)
                if int(key, 16) in listed and self._used + size <= limit:
                    self._used += size
                else:
                    path.unlink()
