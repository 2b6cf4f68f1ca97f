"""Reads the rows of packs that lie beside the data, a page at a time as they are needed."""

import threading

import numpy as np

from feedline.errors import StorageError
from feedline.formats.records.index.scanning import ROW_BYTES
from feedline.io.arena import Arena, Indices
from feedline.io.file_reader import FileTable
from feedline.util.forks import PerProcess

PAGE_ROWS = 256
#: 64 MB, which holds the rows of four million records.
MOST_PAGES = 1 << 14


class _Held:
    """Page n can lie only in slot n modulo their number, so that a look-up needs no search."""

    def __init__(self, slots: int) -> None:
        self.lock = threading.Lock()
        self.numbers = np.full(slots, -1)
        self.pages = np.empty((slots, PAGE_ROWS, 2), np.int64)


class PagedRows:
    """Indexed like one array of all the packs' rows, in which each pack starts a page."""

    def __init__(self, packs: FileTable, rows: Indices) -> None:
        self._packs, self._rows = packs, rows
        #: Where each pack starts, and where the last ends.
        self.bounds: Indices = np.cumsum([0, *(-(-rows // PAGE_ROWS) * PAGE_ROWS)])
        self._held = PerProcess[_Held]()

    def __getitem__(self, wanted: Indices | slice) -> Indices:
        if isinstance(wanted, slice):  # Within one pack.
            return self._read(np.array([wanted.start]), wanted.stop - wanted.start).reshape(-1, 2)
        held = self._held.get(lambda: _Held(min(int(self.bounds[-1]) // PAGE_ROWS, MOST_PAGES)))
        numbers, within = np.divmod(wanted, PAGE_ROWS)
        slots = numbers % len(held.numbers)
        with held.lock:
            found: Indices = held.pages[slots, within]
            lacking = held.numbers[slots] != numbers
        if lacking.any():
            new, places = np.unique(numbers[lacking], return_inverse=True)
            pages = self._read(new * PAGE_ROWS, PAGE_ROWS)
            found[lacking] = pages[places, within[lacking]]
            slots, kept = np.unique(new % len(held.numbers), return_index=True)
            with held.lock:
                held.pages[slots], held.numbers[slots] = pages[kept], new[kept]
        return found

    def _read(self, starts: Indices, count: int) -> Indices:
        """So many rows from each start. Those past the end of a pack are arbitrary."""
        packs = self.bounds[:-1].searchsorted(starts, "right") - 1
        starts = starts - self.bounds[packs]
        lengths = np.minimum(self._rows[packs] - starts, count) * ROW_BYTES
        size = count * ROW_BYTES
        arena = Arena((len(starts) + 1) * size + 1)
        read = self._packs.read_ranges(packs, starts * ROW_BYTES, lengths, arena)
        for row, cause in read.errors.items():
            raise StorageError(
                f"cannot read the index {self._packs.path(packs[row])}: {cause}. Delete its "
                "folder, and build the index again."
            )
        runs = np.lib.stride_tricks.sliding_window_view(read.data.buffer, size)
        return runs[read.data.starts].view(np.int64).reshape(len(starts), count, 2)
