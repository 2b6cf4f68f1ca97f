"""TFRecord and tar files, which have no index of their own: ours is built once and shared."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline import _native
from feedline.errors import FormatError
from feedline.formats.records.shards import Shards, index_of_files
from feedline.formats.records.values import Framing, Key, RawSurvey, keys_of, merged
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.cache.copies import (
    PACKED_HEAD,
    local_copy,
    require_space_for_streams,
    unpack_stream,
    unpacked_start,
)
from feedline.io.cache.indexes import Index
from feedline.io.file_reader import FileTable, Read, scan_records
from feedline.io.file_starts import first_bytes
from feedline.io.pinned_files import pinned
from feedline.io.remote.ranges import Access, Need
from feedline.util.digest import digest
from feedline.util.texts import Texts

_HEAD = 512
#: Large reads in flight while objects are scanned, shared out among the files being read.
_BLOCKS_AHEAD = 16
# Of one shard. Each takes a place in the index, though the file holds nothing of it.
_MOST_LOST_RECORDS = 1_000_000


def starts_as(framing: Framing, path: str) -> bool:
    """Whether the file, plain or compressed, begins with a sound header."""
    return _is_sound(framing, first_header(framing, path))


def first_header(framing: Framing, path: str) -> bytes:
    head = first_bytes(path, PACKED_HEAD)
    return head if _is_sound(framing, head) else unpacked_start(head, _HEAD) or b""


class ScannedShards(Shards):
    def __init__(
        self, paths: Sequence[str], framing: Framing, declared: Sequence[int] | None = None
    ) -> None:
        """`declared` gives each file's number of records, where the dataset states it."""
        files = pinned(paths)
        index = index_of_files(
            "records-1", paths, (int(framing), declared), lambda: _scan(paths, framing, declared)
        )
        super().__init__(paths, files, index.arrays["counts"])
        self.framing = framing
        self._offsets, self._lengths = index.arrays["offsets"], index.arrays["lengths"]
        self._packed = index.arrays["packed"]
        self._survey = index.facts["survey"]
        #: In a tar, each sample's key.
        self.names = index.texts.get("names")
        #: Whether some sample of a tar has members that are not neighbours.
        self.scattered: bool = index.facts.get("scattered", False)

    def __getstate__(self) -> dict[str, Any]:
        """Another machine makes copies of its own."""
        return {key: value for key, value in vars(self).items() if key != "_readable"}

    @cached_property
    def _readable(self) -> FileTable:
        """The copies may have been cleared since the index was made."""
        if not self._packed.any():
            return self.files
        self.require_unchanged()  # Before and after, so that the copies are of what was opened.
        readable = FileTable.of(_readable_paths(self.paths, self._packed.tolist()))
        self.require_unchanged()
        return readable

    def read(self, indices: Indices, arena: Arena) -> Read:
        owners, offsets = self.owners(indices), self._offsets[indices]
        read = self._readable.read_ranges(owners, offsets, self._lengths[indices], arena)
        if self._readable is not self.files:  # Plain files may lie among the copies.
            self.files.require_unchanged(owners[~self._packed[owners]])
        return read

    @property
    def accesses(self) -> tuple[Access, ...]:
        return () if self._packed.any() else self.files.accesses

    def needs(self, indices: Indices) -> list[Need]:
        ranges = self.owners(indices), self._offsets[indices], self._lengths[indices]
        return self.files.needs_ranges(*ranges) if self.accesses else []

    def survey(self) -> dict[str, Key]:
        return keys_of(self._survey)

    def locate(self, index: int) -> str:
        key = f" {self.names[index]!r}" if self.names and self.names[index] else ""
        unpacked = " after unpacking" if self._packed[self.place(index)[0]] else ""
        return f"{super().locate(index)}{key}, offset {self._offsets[index]}{unpacked}"

    def fingerprint(self) -> str:
        return digest(self.files.names, self.bounds, self._lengths, self.names)


def _is_sound(framing: Framing, head: bytes) -> bool:
    core = _native.core
    return core.starts_tar(head) if framing.is_tar else core.starts_tfrecord(head)


def _is_packed(framing: Framing, path: str) -> bool:
    head = fs.read_start(path, PACKED_HEAD)
    # A record's length can happen to look like a ZLIB header, so the plain reading comes first.
    return not _is_sound(framing, head) and unpacked_start(head, _HEAD) is not None


def _readable_paths(paths: Sequence[str], packed: Sequence[bool]) -> list[str]:
    streams = [path for path, is_packed in zip(paths, packed, strict=True) if is_packed]
    require_space_for_streams(streams)
    copies = dict(zip(streams, fs.in_parallel("Unpacking", unpack_stream, streams), strict=True))
    # One table reads either from a server or from the disk.
    return [copies.get(path) or (local_copy(path) if streams else path) for path in paths]


def _scan(paths: Sequence[str], framing: Framing, declared: Sequence[int] | None) -> Index:
    scan = partial(scan_records, int(framing), max(_BLOCKS_AHEAD // len(paths), 1))
    packed = list(fs.in_parallel("Opening", lambda path: _is_packed(framing, path), paths))
    scans = fs.in_parallel("Indexing", scan, _readable_paths(paths, packed))
    ranges, names, scattered = [], bytearray(), False
    survey: RawSurvey = 0, {}
    for file, (flat, file_survey, file_names, stray) in enumerate(scans):
        scattered |= bool(stray)
        found = flat.reshape(-1, 2)
        ranges.append(
            found if declared is None else _as_declared(paths[file], found, declared[file])
        )
        names += file_names
        survey = merged(survey, file_survey)
    offsets, lengths = np.concatenate(ranges).T
    counts = np.array([len(found) for found in ranges])
    return Index(
        {
            "offsets": offsets.copy(),
            "lengths": lengths.copy(),
            "counts": counts,
            "packed": np.array(packed),
        },
        {"names": _zero_ended(names)} if framing.is_tar else {},
        {"survey": survey, "scattered": scattered},
    )


def _as_declared(path: str, ranges: Indices, count: int) -> Indices:
    """Lost records become bad samples, so that every later sample keeps its index."""
    if not 0 <= count - len(ranges) <= _MOST_LOST_RECORDS:
        raise FormatError(
            f"{path} holds {len(ranges):,} records, but its dataset lists {count:,}. "
            "Copy or prepare the dataset again."
        )
    end = ranges[-1].sum() if len(ranges) else 0
    return np.concatenate([ranges, np.tile([end, 0], (count - len(ranges), 1))])


def _zero_ended(names: bytearray) -> Texts:
    blob = np.frombuffer(names, np.uint8)
    ends = np.flatnonzero(blob == 0)
    return Texts(blob[blob != 0], np.concatenate([[0], ends - np.arange(len(ends))]))
