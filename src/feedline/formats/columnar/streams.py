"""Arrow files: Hugging Face's caches and saved datasets, and Feather.

Images are read where they lie. Those of a compressed file are first copied to the cache folder.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

import numpy as np

from feedline.errors import FeedlineError, FormatError, MissingExtraError
from feedline.formats.columnar.row_groups import NO_BYTES, leaf_values
from feedline.formats.columnar.table import Table
from feedline.formats.records.shards import Shards, index_of_files
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.cache.copies import (
    LEAST_REFUSED_BYTES,
    MOST_EXPANSION,
    copy_folder,
    local_copy,
    made_once,
    require_budget_for,
    require_space,
)
from feedline.io.cache.indexes import Index
from feedline.io.file_reader import FileTable, Read
from feedline.io.mapped import index_bytes
from feedline.io.pinned_files import pinned
from feedline.io.remote.ranges import Access, Need
from feedline.util.digest import digest

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
_OFFSETS = {"binary": "<i4", "string": "<i4", "large_binary": "<i8", "large_string": "<i8"}


class ArrowTable(Table):
    @cached_property
    def schema(self) -> Any:
        require_budget_for(self.paths)
        with _arrow_file(self.paths[0]) as (schema, _, _):
            return schema

    def pieces(self, column: str) -> Iterable[Any]:
        for path in self.paths:
            with _arrow_file(path) as (_, batches, _):
                for batch in batches:
                    values = leaf_values(batch, column)
                    values.validate(full=True)  # Arrow trusts the offsets in a file otherwise.
                    yield values

    def cells(self, column: str) -> Shards:
        return _ArrowCells(self.paths, column)


class _ArrowCells(Shards):
    def __init__(self, paths: Sequence[str], column: str) -> None:
        def build() -> Index:
            found = fs.in_parallel("Indexing", lambda path: _ranges(path, column), paths)
            each, is_copied = zip(*found, strict=True)
            arrays = {"ranges": np.concatenate(each), "counts": np.array([*map(len, each)])}
            return Index(arrays | {"is_copied": np.array(is_copied)})

        files, index = pinned(paths), index_of_files("arrow-cells-2", paths, column, build)
        super().__init__(paths, files, index.arrays["counts"])
        self._column, self._ranges = column, index.arrays["ranges"]
        self._is_copied = index.arrays["is_copied"]

    def __getstate__(self) -> dict[str, Any]:
        """Another machine makes copies of its own."""
        return {key: value for key, value in vars(self).items() if key != "_readable"}

    @cached_property
    def _readable(self) -> FileTable:
        """The files that the ranges refer to."""
        if not self._is_copied.any():
            return self.files
        self.files.require_unchanged()
        sizes = np.bincount(self.owners(np.arange(len(self))), self._ranges[:, 1], len(self.paths))
        return FileTable.of(
            _copy(path, self._column, int(size)) if is_copied else local_copy(path)
            for path, size, is_copied in zip(self.paths, sizes, self._is_copied, strict=True)
        )

    def read(self, indices: Indices, arena: Arena) -> Read:
        offsets, lengths = self._ranges[indices].T.copy()
        read = self._readable.read_ranges(self.owners(indices), offsets, lengths, arena)
        if self._readable is not self.files:
            self.files.require_unchanged(self.owners(indices))
        causes = {row: NO_BYTES if lengths[row] < 0 else own for row, own in read.errors.items()}
        return Read(read.count, read.data, causes)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self._readable.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self._readable.needs_ranges(self.owners(indices), *self._ranges[indices].T.copy())

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._column)


@contextmanager
def _arrow_file(path: str) -> Iterator[tuple[Any, Iterable[Any], Any]]:
    """The schema, the record batches, and the buffer that they point into. Errors become ours."""
    try:
        import pyarrow as pa
    except ImportError as error:
        raise MissingExtraError(
            f"{path} is an Arrow file. To read it: pip install 'feedline[parquet]'"
        ) from error
    content = index_bytes(local_copy(path))
    whole = pa.py_buffer(content)
    try:
        if content[: len(FILE_MAGIC)].tobytes() == FILE_MAGIC:
            file = pa.ipc.open_file(whole)
            yield file.schema, map(file.get_batch, range(file.num_record_batches)), whole
        else:
            stream = pa.ipc.open_stream(whole)
            yield stream.schema, stream, whole
    except FeedlineError:
        raise
    except KeyError as error:
        raise FormatError(f"{path} lacks a column that the other files have: {error}") from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FormatError(f"{path} is damaged or cut short: {str(error).strip()}") from None


def _ranges(path: str, column: str) -> tuple[Indices, bool]:
    """Each value's offset and length (-1 for a null), and whether they are those in `_copy`."""
    found, is_copied = [np.zeros((0, 2), np.int64)], False
    with _arrow_file(path) as (_, batches, whole):
        for batch in filter(len, batches):
            batch.validate()
            values = leaf_values(batch, column)
            buffers: list[Any] = [*values.buffers(), None, None]
            start = buffers[2].address - whole.address if buffers[2] else 0
            # Arrow has unpacked the values of a compressed file to another place in memory.
            is_copied |= str(values.type) not in _OFFSETS or not 0 <= start < whole.size
            ends = _ends(path, column, values)
            is_null = values.is_null().to_numpy(zero_copy_only=False)
            found.append(np.stack([start + ends[:-1], np.where(is_null, -1, np.diff(ends))], 1))
    ranges = np.concatenate(found)
    if is_copied:
        lengths = ranges[:, 1].clip(0)
        ranges[:, 0] = lengths.cumsum() - lengths
        if lengths.sum() > max(LEAST_REFUSED_BYTES, MOST_EXPANSION * fs.size(path)):
            raise FormatError(
                f"{path} unpacks to more than {MOST_EXPANSION} times its size. If you trust it, "
                'write it again with compression="uncompressed".'
            )
    return ranges, is_copied


def _ends(path: str, column: str, values: Any) -> Indices:
    """Where the first value starts in the array's data, and where each value ends."""
    if str(values.type) not in _OFFSETS:
        values.validate(full=True)
        values = values.cast("large_binary")
    count = values.offset + len(values) + 1
    stored = np.frombuffer(values.buffers()[1], _OFFSETS[str(values.type)], count)
    ends = stored[values.offset :].astype(np.int64)
    if (np.diff(ends) < 0).any():
        raise FormatError(f"{path} is damaged: the values of {column!r} overlap")
    return ends


def _copy(path: str, column: str, size: int) -> str:
    """A file in the cache folder with the column's values end to end, which take `size` bytes."""

    def write(copy: IO[bytes]) -> None:
        require_space(size, path)
        for values in ArrowTable([path]).pieces(column):
            copy.writelines(value.as_buffer() for value in values.cast("large_binary").drop_null())

    return made_once(path, copy_folder(path) / digest(column), write)
