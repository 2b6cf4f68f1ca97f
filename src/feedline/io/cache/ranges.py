"""Keeps the ranges that were read on a local disk, a file for each.

A file is named after its object's version and ends in a checksum, so one that is stale is never
asked for and one that is half-written is never served. A full cache keeps what it has: in a
shuffled epoch, making room would only throw out a sample that is as likely to come next.
"""

import contextlib
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.io.cache.space import CHECKSUM_BYTES, DiskCache, Keys, Space, file_name, size_on_disk
from feedline.io.remote.ranges import Ints, Ranges

_MISSING_STAMP = 1


class RangeCache:
    """One table's part of a disk cache, in one process."""

    def __init__(self, cache: DiskCache, keys: Keys) -> None:
        """`keys` has a hash of each object's URL and version."""
        self._space, self._keys = Space(cache, keys), keys
        self._prefix = os.fsencode(os.path.join(cache.folder, ""))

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
        prefix, names, bounds, rows = self._table(ranges)

        def read(rows: Ints, offsets: Ints, lengths: Ints, into: NDArray[np.uint8]) -> Ints:
            results = np.empty((3, len(rows)), np.int64)
            spans = rows, offsets, lengths, len(room) + CHECKSUM_BYTES, into, results
            _native.core.read_files(prefix, names, bounds, *spans)
            return np.flatnonzero(results[2] == 0)

        stored = np.empty(len(rows), "<u4")
        sizes = np.full(len(rows), CHECKSUM_BYTES)
        rows = read(rows, ranges.lengths.copy(), sizes, stored.view(np.uint8))
        starts, found = starts[rows], ranges.take(rows)
        # The reader fills its room without gaps, so each unbroken run of hits takes one call.
        breaks = np.flatnonzero(starts[1:] != (starts + found.lengths)[:-1]) + 1
        for run in np.split(np.arange(len(rows)), breaks) if len(rows) else ():
            read(rows[run], np.zeros_like(run), found.lengths[run], room[starts[run[0]] :])
        sound = np.zeros(len(stored), bool)
        sound[rows] = stored[: len(rows)] == self._checksums(found, room, starts)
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
                is_new = _write(self._space.cache.folder / names[row], parts)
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
