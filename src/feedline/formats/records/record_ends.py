"""Reads some values of long records without the image that lies in their middle."""

from collections.abc import Sequence

import numpy as np

from feedline.formats.records.values import Framing, Kind, Taken, Wanted
from feedline.io.arena import Arena, Encoded, Indices
from feedline.io.file_reader import FileTable, Read

#: Up to this length, reading a record whole is as quick.
LONGEST_WHOLE = 64 << 10
_END = 8 << 10


def take_from_ends(
    files: FileTable,
    ranges: tuple[Indices, Indices, Indices],
    indices: Indices,
    framing: Framing,
    wanted: Sequence[Wanted],
    others: Sequence[str],
    arena: Arena,
) -> Taken | None:
    """The first few of the records in `ranges`, or None if they must be read as usual.

    Both ends of each record are put where they belong, with a gap between them. If the gap lies
    within one value of the keys `others`, the parser steps over it. Any other gap is then filled.
    """
    room = arena.room()
    count = int(ranges[2].cumsum().searchsorted(len(room), "right"))
    owners, offsets, lengths = (own[:count] for own in ranges)
    if not (long := np.flatnonzero(lengths > LONGEST_WHOLE)).size:
        return None
    starts, rows, scratch = lengths.cumsum() - lengths, np.arange(count), Arena()

    def fill(rows: Indices, first: Indices, last: Indices) -> bool:
        """Reads these bytes of these records. False if some cannot be read."""
        while len(rows):
            read = files.read_ranges(owners[rows], offsets[rows] + first, last - first, scratch)
            if read.errors:
                return False
            for at, content in zip((starts[rows] + first).tolist(), read.as_bytes(), strict=False):
                room.data[at : at + len(content)] = content
            rows, first, last = rows[read.count :], first[read.count :], last[read.count :]
        return True

    heads, tails = np.where(lengths > LONGEST_WHOLE, _END, lengths), lengths - _END
    first, last = np.r_[0 * rows, tails[long]], np.r_[heads, lengths[long]]
    if not fill(np.r_[rows, long], first, last):
        return None
    read = Read(count, Encoded(rows, room, starts, lengths), {})
    probe = Taken(indices, read, framing, [(key, Kind.BYTES) for key in others])
    for values in (probe[key, Kind.BYTES] for key in others):
        begin, size = (values.flat - starts[values.owners, None] * [1, 0]).T
        covers = (begin <= _END) & (begin + size >= tails[values.owners])
        long = np.setdiff1d(long, values.owners[covers])
    return Taken(indices, read, framing, wanted) if fill(long, heads[long], tails[long]) else None
