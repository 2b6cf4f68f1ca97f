"""Reads what a pass will need before it does, in as few requests as the memory allows.

Ranges are laid end to end in the order of their use. The window holds those within `memory` of the
last one used. A range is requested when it comes within `lead` of what the workers have been given,
together with its neighbours in the object that lie in the window. So memory fills only where that
saves requests.
"""

import contextvars
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.io.remote.ranges import Download, Ints, Need, Objects, Ranges, merged
from feedline.io.remote.traffic import Traffic, count, traffic, waiting
from feedline.io.remote.transfers import Downloads, Piece, Transfers, arrived
from feedline.util.forks import this_process

T = TypeVar("T")

MEMORY = 256 << 20
#: A smaller range counts as this large, which bounds the number in the window.
LEAST_WEIGHT = 16 << 10
# A request is planned from: round, table, file, start, end and position in the order of use.
_COLUMNS = 6
_MOST_AT_ONCE = 256

# Weak, since idle connections and timers keep the context in which they were made.
_current: contextvars.ContextVar["weakref.ref[ReadAhead]"] = contextvars.ContextVar("ahead")


@dataclass
class Claim:
    """What has been expected for one batch."""

    pieces: list[Piece] = field(default_factory=list)
    #: The position after its last piece.
    end: int = 0


class ReadAhead:
    """For one pass in one process. Workers reach it through `context`."""

    def __init__(self) -> None:
        self.memory, self.process = MEMORY, this_process()
        self.traffic = Traffic()
        self._transfers, self._downloads = Transfers(), Downloads()
        self._lock = threading.Lock()
        self._untaken: dict[tuple[Objects, int, int, int], list[Piece]] = {}
        #: Expected for a batch that is not finished, and so perhaps not yet in the disk cache.
        self._on_the_way: set[tuple[Objects, int, int, int]] = set()
        self._tables: dict[Objects, int] = {}
        #: Not yet requested, in the order of use: the pieces, and blocks of their columns.
        self._pending: list[Piece] = []
        self._columns = [np.empty((_COLUMNS, 0), np.int64)]
        self._expected = self._given = self._used = self._requested = 0

    @property
    def has_room(self) -> bool:
        """Workers move the window, so what follows must be known as far as they can move it."""
        return self._expected - self._given < self.memory

    @property
    def gains_by_looking_further(self) -> bool:
        return bool(self._pending) or self._downloads.is_running_low

    def context(self) -> contextvars.Context:
        context = contextvars.copy_context()
        context.run(_current.set, weakref.ref(self))
        context.run(traffic.set, self.traffic)
        return context

    def expect(self, needs: Iterable[Need], round: int = 0) -> Claim:
        """Notes what comes next. No request serves two rounds, so each sees a changed object."""
        claim = Claim()
        for need in needs:
            if isinstance(need, Download):
                self.context().run(self._downloads.add, need)
            else:
                claim.pieces += self._expect(need, round)
        claim.end = self._expected
        return claim

    def begin(self, claim: Claim) -> None:
        """Says that the workers are being given this batch, and starts what is due."""
        with self._lock:
            self._given = max(self._given, claim.end)
            self.context().run(self._request_what_is_due)

    def release(self, claim: Claim) -> None:
        """Lets go of whatever a finished batch has left unread."""
        with self._lock:
            for piece in claim.pieces:
                self._on_the_way.discard(piece.key)
                if not piece.taken:
                    self._take(piece)
        claim.pieces.clear()

    def claim(self, ranges: Ranges) -> list[Piece | None]:
        """For each range, its piece if it was expected. That has then been requested."""
        with self._lock:
            found = [
                self._take(self._untaken[key][0]) if key in self._untaken else None
                for key in _keys(ranges)
            ]
            self._request_what_is_due({piece for piece in found if piece and not piece.arrival})
        return found

    def request(self, ranges: Ranges) -> list[Piece]:
        """Starts on ranges that were not expected."""
        pieces = [Piece(*key) for key in _keys(ranges)]
        order, bounds = merged(ranges.files, ranges.starts, ranges.starts + ranges.lengths)
        runs = np.split(order, bounds[1:-1]) if pieces else []
        self._transfers.start([[pieces[row] for row in run.tolist()] for run in runs])
        return pieces

    def close(self) -> None:
        self.traffic.end()
        self._downloads.close()
        self._transfers.close()

    def _expect(self, ranges: Ranges, round: int) -> list[Piece]:
        if disk := ranges.objects.on_disk:
            if not disk.full:  # What is on its way will be there in time.
                coming = np.array([key in self._on_the_way for key in _keys(ranges)], bool)
                ranges = ranges.take(~coming)
            ranges = ranges.take(~disk.holds(ranges))
        if not len(ranges.files):
            return []
        keys = _keys(ranges)
        pieces, weights = [Piece(*key) for key in keys], np.maximum(ranges.lengths, LEAST_WEIGHT)
        with self._lock:
            self._on_the_way.update(keys if disk else ())
            for key, piece in zip(keys, pieces, strict=True):
                self._untaken.setdefault(key, []).append(piece)
            table = self._tables.setdefault(ranges.objects, len(self._tables))
            places = ranges.files, ranges.starts, ranges.starts + ranges.lengths
            positions = self._expected + weights.cumsum() - weights
            self._columns.append(np.stack(np.broadcast_arrays(round, table, *places, positions)))
            if not self._pending:
                self._requested = self._expected
            self._pending += pieces
            self._expected += int(weights.sum())
        return pieces

    def _take(self, piece: Piece) -> Piece:
        alike = self._untaken[piece.key]
        alike.remove(piece)
        if not alike:
            del self._untaken[piece.key]
        piece.taken = True
        self._used += max(piece.end - piece.start, LEAST_WEIGHT)
        return piece

    def _request_what_is_due(self, late: Collection[Piece] = ()) -> None:
        """A worker already waits for the `late` pieces, wherever they lie."""
        lead, window_end = self.memory // 4, self._used + self.memory
        # It goes a step further than it must, so that it need not plan for every batch.
        step = lead // 4
        # Jobs pile up behind a slow one. Requests for those would end at the window's edge.
        due = min(self._given, self._used + lead) + lead
        if not self._pending or (self._requested > due - step and not late):
            return
        self._requested = due
        pending, columns = self._pending, np.concatenate(self._columns, axis=1)
        stays = np.array([not piece.taken for piece in pending])
        if late:
            urgent = np.array([piece in late for piece in pending])
            stays[urgent], columns[-1, urgent] = True, -1
        rows = np.flatnonzero(stays & (columns[-1] < window_end))
        requests = []
        for run in _due_runs(columns[:, rows], self._requested):
            requests.append([pending[row] for row in rows[run].tolist()])
            stays[rows[run]] = False
        self._pending = [pending[row] for row in np.flatnonzero(stays).tolist()]
        self._columns = [columns[:, stays]]
        self._transfers.start(requests)


def _of_this_pass() -> ReadAhead | None:
    """That of the pass for which this thread is at work."""
    found = (reference := _current.get(None)) and reference()
    return found if found and found.process.is_current else None


def _keys(ranges: Ranges) -> list[tuple[Objects, int, int, int]]:
    columns = (ranges.files.tolist(), ranges.starts.tolist(), ranges.lengths.tolist())
    return [(ranges.objects, *each) for each in zip(*columns, strict=True)]


def _due_runs(columns: np.ndarray, due: int) -> list[np.ndarray]:
    """The rows of each request that holds a position before `due`, the most urgent first."""
    rounds, tables, files, starts, ends, positions = columns
    if not len(files):
        return []
    groups = ((rounds - rounds.min()) * (tables.max() + 1) + tables) * (files.max() + 1) + files
    order, bounds = merged(groups, starts, ends)
    firsts = np.minimum.reduceat(positions[order], bounds[:-1])
    urgent = firsts.argsort()[: np.count_nonzero(firsts < due)]
    return [order[bounds[run] : bounds[run + 1]] for run in urgent.tolist()]


def read_into(room: NDArray[np.uint8], ranges: Ranges) -> None:
    """Puts the ranges end to end, from the read-ahead, the disk cache or the storage."""
    if ahead := _of_this_pass():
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
        count("disk_hits", int((~wanted).sum()))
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
