"""Puts ranges into a worker's memory, from the read-ahead, the disk cache or the storage."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.io.remote.ranges import Ints, Need, Ranges
from feedline.io.remote.read_ahead import ReadAhead, current
from feedline.io.remote.traffic import count, waiting
from feedline.io.remote.transfers import arrived

T = TypeVar("T")

_MOST_AT_ONCE = 256


def read_into(room: NDArray[np.uint8], ranges: Ranges) -> None:
    """End to end, in their order."""
    if ahead := current():
        return _read(ahead, room, ranges)
    with closing(ReadAhead()) as ahead:
        _read(ahead, room, ranges)


def in_turn(
    length: int, needs: Callable[[Ints], list[Need]], read: Callable[[int], T]
) -> Iterator[T]:
    """Reads each sample, and requests ever more at once: a loop that is soon left wastes little."""
    start = 0
    while start < length:
        end = min(2 * start + 1, start + _MOST_AT_ONCE, length)
        with closing(ReadAhead()) as ahead:
            ahead.begin(ahead.expect(needs(np.arange(start, end))))
            context = ahead.context()
            yield from (context.run(read, index) for index in range(start, end))
        start = end


def _read(ahead: ReadAhead, room: NDArray[np.uint8], ranges: Ranges) -> None:
    disk, pieces = ranges.objects.on_disk, ahead.claim(ranges)
    starts = ranges.lengths.cumsum() - ranges.lengths
    unexpected = np.array([piece is None for piece in pieces], bool)
    wanted = np.ones(len(pieces), bool)
    if disk and unexpected.any():
        wanted[unexpected] = ~disk.read_into(room, starts[unexpected], ranges.take(unexpected))
        count(disk_hits=int((~wanted).sum()))
    if not wanted.any():
        return

    rows = np.flatnonzero(unexpected & wanted)
    for row, piece in zip(rows.tolist(), ahead.request(ranges.take(rows)), strict=True):
        pieces[row] = piece
    with waiting():
        memory, found = room.data, arrived([piece for piece in pieces if piece])
    for start, data in zip(starts[wanted].tolist(), found, strict=True):
        memory[start : start + len(data)] = data
    if disk:
        disk.add(room, starts[wanted], ranges.take(wanted))
