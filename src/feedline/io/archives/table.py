"""Reading many members of archives at once, as `FileTable` reads files."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.io import fs
from feedline.io.archives import members
from feedline.io.archives.members import HEADER_BYTES, Damage, Member
from feedline.io.arena import Arena, Encoded, Indices, Stamps
from feedline.io.cache.copies import local_copy, unpack_archive
from feedline.io.file_reader import MAX_SAMPLE_BYTES, FileTable, Read, size_fault
from feedline.io.remote.ranges import Access, Need

_Ranges = tuple[Indices, Indices, Indices]


class Extents(NamedTuple):
    """Numbered runs of bytes, each at some offset in one of the `files`."""

    files: FileTable
    numbers: Indices
    offsets: Indices

    def ranges(self, runs: Indices, offsets: Indices, lengths: Indices) -> _Ranges:
        return self.numbers[runs], self.offsets[runs] + offsets, lengths


@dataclass(frozen=True, eq=False)
class MemberTable(FileTable):
    is_local = False

    #: For each file, a `Member`.
    places: Indices
    #: For each file, which of `archives` holds it. A file outside any is its own archive.
    owners: Indices
    archives: list[str]
    #: For each archive, whether it is compressed as a whole.
    is_packed: list[bool]
    #: The files of a disk or server that the archives lie in, and each archive's number there.
    origins: FileTable
    origin_numbers: Indices

    def __getstate__(self) -> dict[str, Any]:
        """Another machine makes copies of its own."""
        return {k: v for k, v in vars(self).items() if k not in ("_archives", "_contents")}

    def path(self, file: int) -> str:
        return fs.real(super().path(file))

    def read_whole(self, files: Indices, arena: Arena) -> Read:
        wanted, errors = self._wanted(files)
        packed_arena = arena
        if self._has_compressed:
            packed_arena, arena = arena.parts(2, 2)
            files = files[: max(wanted.size.cumsum().searchsorted(arena.budget, "right"), 1)]
        ranges = self._archives.ranges(self.owners[files], *(c[: len(files)] for c in wanted[:2]))
        read = self._archives.files.read_ranges(*ranges, packed_arena)
        self._require_origins(self._archives, files[: read.count])
        errors = read.errors | {row: cause for row, cause in errors.items() if row < read.count}
        rows, buffer = read.data.rows, read.data.buffer
        found = Member(*(column[rows] for column in wanted))
        starts = read.data.starts + _header_lengths(read.data, found, errors)
        if self._has_compressed:
            starts, buffer = _unpacked(
                Encoded(rows, buffer, starts, found.packed), found, arena, errors
            )
        good = ~np.isin(rows, list(errors))
        checked = np.flatnonzero(good & (found.method >= members.STORED))
        sums = _native.core.zip_checksums(buffer, starts[checked], found.size[checked])
        for place in checked[found.crc[checked] != sums].tolist():
            errors[int(rows[place])], good[place] = members.BAD_CHECKSUM, False
        return Read(read.count, Encoded(rows[good], buffer, starts[good], found.size[good]), errors)

    def read_ranges(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        ranges = self._content_ranges(files, offsets, lengths)
        read = self._contents.files.read_ranges(*ranges, arena)
        self._require_origins(self._contents, files[: read.count])
        cut = np.flatnonzero(ranges[1][: read.count] < 0).tolist()
        errors = read.errors | {row: size_fault(int(lengths[row]), False) for row in cut}
        return Read(read.count, read.data, errors)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.origins.accesses and self._archives.files.accesses

    def needs_whole(self, files: Indices) -> list[Need]:
        ranges = self._archives.ranges(self.owners[files], *self._wanted(files)[0][:2])
        return self._archives.files.needs_ranges(*ranges)

    def needs_ranges(self, files: Indices, offsets: Indices, lengths: Indices) -> list[Need]:
        return self._contents.files.needs_ranges(*self._content_ranges(files, offsets, lengths))

    def stamps(self, files: Indices) -> Stamps:
        """Those of the archives, each mixed with the place of the member."""
        own: Stamps = self.places[files, 0].astype(np.uint64) * np.uint64(2)
        own ^= self.origins.stamps(self.origin_numbers[self.owners[files]])
        return own | np.uint64(1)

    def require_unchanged(self, files: Indices | None = None) -> None:
        numbers = None if files is None else self.origin_numbers[self.owners[files]]
        self.origins.require_unchanged(numbers)

    @cached_property
    def _has_compressed(self) -> bool:
        return bool((Member(*self.places.T).method > members.STORED).any())

    @cached_property
    def _archives(self) -> Extents:
        """Made on first use, since the copies may have been cleared."""
        files = zip(self.archives, self.is_packed, strict=True)
        self.require_unchanged()
        return self._extents([unpack_archive(file) if packed else file for file, packed in files])

    @cached_property
    def _contents(self) -> Extents:
        """Of the members themselves, for files that hold many samples."""
        self.require_unchanged()
        return self._extents([self.path(file) for file in range(len(self))])

    def _extents(self, paths: list[str]) -> Extents:
        files, offsets = zip(*fs.each(fs.extent, paths), strict=True)
        numbers = {self.origins.path(number): number for number in range(len(self.origins))}
        table = self.origins
        if not numbers.keys() >= set(files):
            # One table reads either from a server or from the disk.
            copies = {file: local_copy(file) for file in files}
            table, numbers = FileTable.of(copies.values()), {f: n for n, f in enumerate(copies)}
            self.require_unchanged()
        return Extents(table, np.array([numbers[file] for file in files]), np.array(offsets))

    def _require_origins(self, extents: Extents, files: Indices) -> None:
        """`origins` checks its own reads. But a table of copies may hold some of its files too."""
        if extents.files is not self.origins:
            self.require_unchanged(files)

    def _content_ranges(self, files: Indices, offsets: Indices, lengths: Indices) -> _Ranges:
        """A range that leaves its member gets an offset which no read serves."""
        numbers, starts, lengths = self._contents.ranges(files, offsets, lengths)
        leaves = (offsets < 0) | (lengths > Member(*self.places[files].T).size - offsets)
        return numbers, np.where(leaves, -1, starts), lengths

    def _wanted(self, files: Indices) -> tuple[Member, dict[int, str]]:
        """The members as columns, with nothing to read for those that are refused."""
        places = self.places[files]
        wanted, errors = Member(*places.T), {}
        refused = members.inflates_too_far(wanted) | (wanted.size > MAX_SAMPLE_BYTES)
        for row in np.flatnonzero(refused | (wanted.method == members.MISSING)).tolist():
            if (member := Member(*places[row].tolist())).method == members.MISSING:
                errors[row] = "there is no such file"
            elif members.inflates_too_far(member):
                errors[row] = members.too_far(member)
            else:
                errors[row] = size_fault(member.size, too_large=True)
            places[row] = members.NO_MEMBER
        return Member(*places.T.copy()), errors


def _header_lengths(data: Encoded, found: Member, errors: dict[int, str]) -> Indices:
    """As `members.header_length`, for all rows at once. Adds the damaged ones to `errors`."""
    lengths = np.zeros(len(data.rows), np.int64)
    zipped = np.flatnonzero(found.method >= members.STORED)
    headers = data.buffer[data.starts[zipped, None] + np.arange(HEADER_BYTES)]
    lengths[zipped] = HEADER_BYTES + headers.view("<u2")[:, -2:].sum(1, np.int64)
    bad = (headers[:, :4] != np.frombuffer(members.HEADER_START, np.uint8)).any(1)
    bad |= (lengths + found.packed > found.length)[zipped]
    errors.update(dict.fromkeys(data.rows[zipped[bad]].tolist(), members.BAD_HEADER))
    return lengths


def _unpacked(
    data: Encoded, found: Member, arena: Arena, errors: dict[int, str]
) -> tuple[Indices, NDArray[np.uint8]]:
    """Puts the contents end to end in the arena, and gives where each starts."""
    from imagecodecs import DeflateError, deflate_decode

    starts, room = found.size.cumsum() - found.size, arena.room(int(found.size.sum()))
    places = (data.rows, data.starts, data.lengths, starts, found.size, found.method)
    for place, (row, at, length, start, size, method) in enumerate(np.stack(places, 1).tolist()):
        if row in errors or not size:
            continue
        packed, content = data.buffer[at : at + length], room[start : start + size]
        try:
            if method == members.DEFLATED:  # Without the GIL, and twice as fast as zlib.
                deflate_decode(cast(bytes, packed), raw=True, out=content.data)
            elif method <= members.STORED:
                content[:] = packed
            else:
                member = Member(*(int(column[place]) for column in found))
                content.data[:] = b"".join(members.unpacked(io.BytesIO(packed.data), member))
        except DeflateError:
            errors[row] = "its compressed data is damaged, or unpacks to more than it claims"
        except Damage as error:
            errors[row] = str(error)
    return starts, room
