"""ArrayRecord files of tf.train.Example, read through the array-record library."""

import re
import resource
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from feedline.data.fetched import joined
from feedline.data.source import Source
from feedline.errors import FormatError, MissingExtraError, StorageError
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records import examples
from feedline.formats.records.finding import ShardFinder
from feedline.formats.records.shards import Shards
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.cache.copies import local_copy, require_budget_for
from feedline.io.file_reader import MAX_SAMPLE_BYTES, Read, size_fault
from feedline.io.file_starts import first_bytes
from feedline.io.pinned_files import pinned
from feedline.util.wording import warn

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
_MOST_READERS = 2048


def propose(survey: Survey) -> Iterator[Proposal]:
    return _FINDER.propose(survey)


def open_source(request: Request) -> Source:
    files = _FINDER.of_split(request)
    others = map(ArrayRecordShards, _FINDER.other_splits(request, files))
    return examples.open_examples(request, ArrayRecordShards(files), others)


class ArrayRecordShards(Shards):
    def __init__(self, paths: Sequence[str], declared: Sequence[int] | None = None) -> None:
        require_budget_for(paths)
        files = pinned(paths)
        counts = list(fs.each(_count, paths)) if declared is None else declared
        super().__init__(paths, files, counts)
        self._identities = [(path, *fs.stamp(path)) for path in paths]

    def read(self, indices: Indices, arena: Arena) -> Read:
        owners = self.owners(indices)
        numbers = (indices - self.bounds[owners]).tolist()
        records: dict[int, bytes] = {}
        errors: dict[int, str] = {}
        held = 0
        for row, (file, number) in enumerate(zip(owners.tolist(), numbers, strict=True)):
            if row and held >= arena.budget:
                break
            try:
                record = _shared_readers()(*self._identities[file]).read([number])[0]
            except RuntimeError as error:
                errors[row] = _damage(self.paths[file], error)
                continue
            if not record:  # The library gives this for a file that has shrunk, too.
                errors[row] = "the record is empty, or the file ends before it"
            elif len(record) > MAX_SAMPLE_BYTES:
                errors[row] = size_fault(len(record), too_large=True)
            else:
                records[row], held = record, held + len(record)
        self.files.require_unchanged(owners)
        return Read(len(records) + len(errors), joined(records), errors)


@cache
def _shared_readers() -> Callable[..., Any]:
    """Opens a path with its stamp. Readers are thread-safe, and only so many stay open."""
    handles = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = min(handles // 4, _MOST_READERS) if handles > 0 else _MOST_READERS
    return lru_cache(most)(lambda path, *stamp: _reader(path))


def _reader(path: str) -> Any:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError as error:
        raise MissingExtraError(
            f"{path} is an ArrayRecord file. To read it: pip install 'feedline[array-record]'"
        ) from error
    # The library reads only files of this machine.
    reader = ArrayRecordReader(local_copy(path), _RANDOM_ACCESS, file_reader_buffer_size=1 << 15)
    if not reader.ok():
        reader.read([0])  # Raises the cause.
    return reader


def _count(path: str) -> int:
    try:
        reader = _reader(path)
    except RuntimeError as error:
        raise FormatError(f"{path} cannot be opened: {_damage(path, error)}") from None
    count = int(reader.num_records())
    group = re.search(r"group_size:(\d+)", reader.writer_options_string())
    if group and min(int(group[1]), count) > _LARGEST_QUICK_GROUP:
        warn(
            f"the ArrayRecord files in {fs.parent(path)} were written with {group[0]}, so "
            "reading one record unpacks a whole group. Write them with 'group_size:1'."
        )
    return count


def _damage(path: str, error: RuntimeError) -> str:
    """The library has one class of error, and names the system call where the storage failed."""
    if re.search(r"\w+\(\) failed", str(error)) or not fs.exists(path):
        raise StorageError(f"cannot read {path}: {error}") from None
    return str(error)
