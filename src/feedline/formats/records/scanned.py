"""TFRecord and tar files, which have no index of their own: ours is built once and shared."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.errors import FormatError
from feedline.formats.records.index.places import index_of
from feedline.formats.records.index.scanning import ranges_in
from feedline.formats.records.index.shard_index import RecordNames
from feedline.formats.records.record_ends import take_from_ends
from feedline.formats.records.shards import Shards
from feedline.formats.records.values import Framing, Key, Kind, Taken, Wanted, keys_of
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.cache.copies import local_copy, require_space_for_streams, unpack_stream
from feedline.io.deferred import Contents, HeaderRead
from feedline.io.file_reader import FileTable, Read
from feedline.io.pinned_files import pinned_as
from feedline.io.remote.ranges import Access, Need
from feedline.util.digest import digest

# Of one shard. Each is a sample, though the file holds nothing of it.
_MOST_LOST_RECORDS = 1_000_000
#: Beyond this, the fingerprint is made from a hash for each shard, and not from every record.
MOST_RECORDS_HASHED = 1 << 22


class ScannedShards(Shards):
    def __init__(
        self,
        paths: Sequence[str],
        framing: Framing,
        declared: Sequence[int] | None = None,
        check: Callable[[list[str]], None] = lambda paths: None,
    ) -> None:
        """`declared` gives each file's number of records, where the dataset states it.

        `check` may refuse the files that have no index yet, before they are scanned.
        """
        files = FileTable.of(paths)
        self._index = index_of(paths, files, framing, check)
        found = self._index.columns
        counts = found.records if declared is None else _checked(paths, found.records, declared)
        super().__init__(paths, pinned_as(files, found.stamp, np.stack(found[:3], 1)), counts)
        self.framing, self._packed = framing, found.is_packed.astype(bool)
        self._has_packed, self._has_lost = self._packed.any(), len(self) > found.records.sum()
        #: In a tar, each sample's key.
        self.names = RecordNames(self._index) if framing.is_tar else None
        #: Whether some sample of a tar has members that are not neighbours.
        self.scattered = bool(found.is_scattered.any())

    def __getstate__(self) -> dict[str, Any]:
        """Another machine makes copies of its own."""
        return {key: value for key, value in vars(self).items() if key != "_readable"}

    @cached_property
    def _readable(self) -> FileTable:
        """The copies may have been cleared since the index was made."""
        if not self._has_packed:
            return self.files
        self.require_unchanged()  # Before and after, so that the copies are of what was opened.
        streams = [self.paths[file] for file in np.flatnonzero(self._packed).tolist()]
        require_space_for_streams(streams)
        copies = dict(
            zip(streams, fs.in_parallel("Unpacking", unpack_stream, streams), strict=True)
        )
        # One table reads either from a server or from the disk.
        readable = FileTable.of([copies.get(path) or local_copy(path) for path in self.paths])
        self.require_unchanged()
        return readable

    def read(self, indices: Indices, arena: Arena) -> Read:
        owners, offsets, lengths = self._ranges(indices)
        read = self._readable.read_ranges(owners, offsets, lengths, arena)
        if self._has_packed:  # Plain files may lie among the copies.
            self.files.require_unchanged(owners[~self._packed[owners]])
        return read

    def read_headers(self, indices: Indices, contents: Contents) -> HeaderRead | None:
        if self._has_packed:
            return None
        return self.files.read_headers(contents, *self._ranges(indices))

    def for_column(self, wanted: Sequence[Wanted]) -> Callable[[Indices, Arena], Taken]:
        if self.framing is Framing.TFRECORD:  # Its checksum covers the image too.
            return super().for_column(wanted)
        names = {name for key, _ in wanted for name in key.split(";")}
        others = [n for n, key in self._survey.items() if key.kind is Kind.BYTES and n not in names]

        def take(indices: Indices, arena: Arena) -> Taken:
            ranges, files = self._ranges(indices), self._readable
            taken = take_from_ends(files, ranges, indices, self.framing, wanted, others, arena)
            return taken or self.take(indices, arena, wanted)

        return take

    @property
    def accesses(self) -> tuple[Access, ...]:
        return () if self._has_packed else self.files.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.files.needs_ranges(*self._ranges(indices)) if self.accesses else []

    def survey(self) -> dict[str, Key]:
        return dict(self._survey)

    def locate(self, index: int) -> str:
        key = f" {name!r}" if self.names and (name := self.names[index]) else ""
        (file,), (offset,), _ = self._ranges(np.array([index]))
        unpacked = " after unpacking" if self._packed[file] else ""
        return f"{super().locate(index)}{key}, offset {offset}{unpacked}"

    def fingerprint(self) -> str:
        if len(self) <= MOST_RECORDS_HASHED:
            return self.first_fingerprint()
        return digest(self.files.names, self.bounds, self._index.columns.digest)

    def first_fingerprint(self) -> str:
        lengths = np.zeros(len(self), np.int64)
        for file, count in enumerate(self._index.columns.records.tolist()):
            lengths[self.bounds[file] :][:count] = ranges_in(self._index.rows_of(file)[:count])[1]
        return digest(self.files.names, self.bounds, lengths, self.names)

    @cached_property
    def _survey(self) -> dict[str, Key]:
        return keys_of(self._index.survey())

    def _ranges(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        owners = self.owners(indices)
        numbers = indices - self.bounds[owners]
        if not self._has_lost:
            return owners, *self._index.ranges(owners, numbers)
        # A lost record is empty, and lies where the file's last one ends.
        last = self._index.columns.records[owners] - 1
        offsets, lengths = self._index.ranges(owners, np.minimum(numbers, last))
        is_lost, ends = numbers > last, np.where(last < 0, 0, offsets + lengths)
        return owners, np.where(is_lost, ends, offsets), np.where(is_lost, 0, lengths)


def _checked(paths: Sequence[str], found: Indices, declared: Sequence[int]) -> Sequence[int]:
    """Lost records become bad samples, so that every later sample keeps its index."""
    for path, held, count in zip(paths, found.tolist(), declared, strict=True):
        if not 0 <= count - held <= _MOST_LOST_RECORDS:
            raise FormatError(
                f"{path} holds {held:,} records, but its dataset lists {count:,}. "
                "Copy or prepare the dataset again."
            )
    return declared
