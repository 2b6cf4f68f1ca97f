"""Makes the index of one shard."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.formats.records.values import Framing, RawSurvey
from feedline.io import fs
from feedline.io.arena import Indices
from feedline.io.cache.copies import (
    PACKED_HEAD,
    is_compressed,
    require_space_for_streams,
    unpack_archive,
    unpack_stream,
    unpacked_start,
)
from feedline.io.cache.indexes import settled_stamp
from feedline.io.file_reader import scan_records
from feedline.io.file_starts import first_bytes
from feedline.io.pinned_files import facts_of
from feedline.util.digest import digest
from feedline.util.texts import Texts

ROW_BYTES = 16
_HEAD = 512
# Large reads in flight while objects are scanned, shared out among the files being read.
_BLOCKS_AHEAD = 16
# A row holds a record's offset, and then its length and the end of its name in 32 bits each.
_HALF = 0xFFFFFFFF


class Summary(NamedTuple):
    """A catalogue's entry for a shard. Each field may also be a column, for many shards."""

    #: The three of `pinned_files.facts_of`.
    size: Any
    probe: Any
    version: Any
    records: Any
    #: Those of the records, and those that hold their names.
    rows: Any
    is_packed: Any
    #: Whether some sample of a tar has members that are not neighbours.
    is_scattered: Any
    #: A hash of the records' lengths and names.
    digest: Any
    #: These four are filled in by the catalogue.
    stamp: Any = 0
    survey: Any = 0
    pack: Any = 0
    start: Any = 0


class Scanned(NamedTuple):
    summary: Summary
    #: A `RawSurvey` as JSON.
    survey: str
    rows: bytes


def scan_shards(framing: Framing, paths: Sequence[str]) -> Iterator[Scanned]:
    verdicts = fs.in_parallel("Opening", partial(_is_packed, framing), paths)
    streams = [path for path, is_packed in zip(paths, verdicts, strict=True) if is_packed]
    require_space_for_streams(streams)
    packed, ahead = set(streams), max(_BLOCKS_AHEAD // max(len(paths), 1), 1)
    return fs.in_parallel("Indexing", lambda p: _scan(p, framing, p in packed, ahead), paths)


def _scan(path: str, framing: Framing, is_packed: bool, blocks_ahead: int) -> Scanned:
    settled_stamp(path)
    size, probe, version = facts_of(path)
    unpack = unpack_archive if framing.is_tar else unpack_stream
    readable = unpack(path) if is_packed else path
    flat, survey, zero_ended, stray = scan_records(int(framing), blocks_ahead, readable)
    rows = flat.reshape(-1, 2).copy()
    rows[:, 1] = np.minimum(rows[:, 1], _HALF)  # So long a record is refused when it is read.
    if zero_ended:
        ends = np.flatnonzero(np.frombuffer(zero_ended, np.uint8) == 0)
        rows[:, 1] |= (ends - np.arange(len(ends))) << 32
    names = zero_ended.replace(b"\0", b"")
    content = rows.tobytes() + names + bytes(-len(names) % ROW_BYTES)
    hashed = int(digest(rows[:, 1], names)[:15], 16)
    total = len(content) // ROW_BYTES
    summary = Summary(size, probe, version, len(rows), total, is_packed, bool(stray), hashed)
    return Scanned(summary, json.dumps(_without_counts(survey)), content)


def ranges_in(rows: Indices) -> tuple[Indices, Indices]:
    """The offsets and lengths that these rows hold."""
    return rows[:, 0].copy(), rows[:, 1] & _HALF


def names_in(rows: Indices, records: int) -> Texts:
    """From all the rows of a shard."""
    bounds = np.concatenate([[0], rows[:records, 1] >> 32 & _HALF])
    return Texts(rows[records:].reshape(-1).view(np.uint8)[: bounds[-1]], bounds)


def starts_as(framing: Framing, path: str) -> bool:
    """Whether the file, plain or compressed, begins with a sound header."""
    return _is_sound(framing, first_header(framing, path))


def first_header(framing: Framing, path: str) -> bytes:
    head = first_bytes(path, PACKED_HEAD)
    return head if _is_sound(framing, head) else unpacked_start(head, _HEAD) or b""


def _is_sound(framing: Framing, head: bytes) -> bool:
    core = _native.core
    return core.starts_tar(head) if framing.is_tar else core.starts_tfrecord(head)


def _is_packed(framing: Framing, path: str) -> bool:
    head = fs.read_start(path, PACKED_HEAD)
    # A record's length can happen to look like a ZLIB header, so the plain reading comes first.
    return not _is_sound(framing, head) and is_compressed(head)


def _without_counts(survey: RawSurvey) -> RawSurvey:
    """One that gives the same `keys_of`, alone and when merged, and that most shards share."""
    total, keys = survey[0], {}
    for name, (kind, records, fewest, most, first, varies) in survey[1].items():
        counts = (fewest, most) if fewest == most else (0, 1)
        keys[name] = kind, int(records >= total), *counts, 0 if varies else first, varies
    return min(total, 1), keys
