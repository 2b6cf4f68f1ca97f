"""ArrayRecord files of tf.train.Example, read through the array-record library."""

import os
import re
import resource
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.errors import FormatError, MissingExtraError, StorageError
from feedline.sources.fetched import Arena, Encoded, Indices
from feedline.sources.file_reader import Read
from feedline.sources.index_cache import stamp
from feedline.sources.listing import first_bytes
from feedline.sources.records import examples
from feedline.sources.records.finding import ShardFinder
from feedline.sources.records.shards import Shards
from feedline.sources.request import Match, Request
from feedline.sources.source import Source
from feedline.sources.wording import warn

OPTIONS = examples.OPTIONS

# The first block header of every Riegeli file, of which ArrayRecord is a kind.
_SIGNATURE = bytes.fromhex("83af70d10d884a3f")
_FINDER = ShardFinder(
    "ArrayRecord",
    re.compile(r"\.array_?record(-\d+-of-\d+)?$"),
    lambda path: first_bytes(path, len(_SIGNATURE)) == _SIGNATURE,
)
_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_LARGEST_QUICK_GROUP = 16

# Readers that no thread is using, oldest first. A thread takes one out while it reads, so none
# needs a lock; all datasets share them, so that together they keep to a share of the handles.
_idle: OrderedDict[tuple[Any, ...], Any] = OrderedDict()


def recognises(request: Request) -> Match:
    return _FINDER.recognises(request)


def open_source(request: Request) -> Source:
    files = _FINDER.of_split(request)
    others = map(ArrayRecordShards, _FINDER.other_splits(request, files))
    return examples.open_examples(request, ArrayRecordShards(files), others)


class ArrayRecordShards(Shards):
    def __init__(self, paths: Sequence[str], declared: Sequence[int] | None = None) -> None:
        super().__init__(paths, [_count(path) for path in paths] if declared is None else declared)
        self._identities = [(path, *stamp(path)) for path in paths]

    def read(self, indices: Indices, arena: Arena) -> Read:
        owners = self.owners(indices)
        numbers = (indices - self.bounds[owners]).tolist()
        records: list[bytes] = []
        errors, size = {}, 0
        for row, (file, number) in enumerate(zip(owners.tolist(), numbers, strict=True)):
            try:
                records.append(self._record(file, number))
            except RuntimeError as error:
                errors[row] = _damage(self.paths[file], error)
                records.append(b"")
            size += len(records[-1])
            if size >= arena.budget:
                break
        lengths = np.array([len(record) for record in records], np.int64)
        starts, rows = lengths.cumsum() - lengths, np.delete(np.arange(len(records)), list(errors))
        room = arena.room(size)
        for start, record in zip(starts.tolist(), records, strict=True):
            room.data[start : start + len(record)] = record
        return Read(len(records), Encoded(rows, room, starts[rows], lengths[rows]), errors)

    def _record(self, file: int, number: int) -> bytes:
        identity = self._identities[file]
        reader = _idle.pop(identity, None) or _reader(self.paths[file])
        record: bytes = reader.read([number])[0]
        _idle[identity] = reader
        handles = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if len(_idle) > (handles // 4 if 0 < handles < 4096 else 1024):
            _idle.popitem(last=False)
        return record


def _reader(path: str) -> Any:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError as error:
        raise MissingExtraError(
            f"{path} is an ArrayRecord file. To read it: pip install 'feedline[array-record]'"
        ) from error
    return ArrayRecordReader(path, _RANDOM_ACCESS, file_reader_buffer_size=1 << 15)


def _count(path: str) -> int:
    reader = _reader(path)
    try:
        if not reader.ok():
            reader.read([0])  # Raises the cause.
        count = int(reader.num_records())
    except RuntimeError as error:
        raise FormatError(f"{path} cannot be opened: {_damage(path, error)}") from None
    group = re.search(r"group_size:(\d+)", reader.writer_options_string())
    if group and min(int(group[1]), count) > _LARGEST_QUICK_GROUP:
        warn(
            f"the ArrayRecord files in {os.path.dirname(path)} were written with {group[0]}, so "
            "reading one record unpacks a whole group. Write them with 'group_size:1'."
        )
    return count


def _damage(path: str, error: RuntimeError) -> str:
    """The library has one class of error, and names the system call where the storage failed."""
    if re.search(r"\w+\(\) failed", str(error)) or not os.path.exists(path):
        raise StorageError(f"cannot read {path}: {error}") from None
    return str(error)
