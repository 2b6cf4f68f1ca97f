"""Arrow files, in which each value lies as it is: Hugging Face's caches and saved datasets."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from feedline.errors import FeedlineError, FormatError, MissingExtraError
from feedline.formats.columnar.row_groups import NO_BYTES, leaf_values
from feedline.formats.columnar.table import Table
from feedline.formats.records.shards import Shards, index_of_files
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.cache.copies import local_copy, require_budget_for
from feedline.io.cache.indexes import Index
from feedline.io.file_reader import Read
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
            each = list(fs.in_parallel("Indexing", lambda path: _ranges(path, column), paths))
            return Index({"ranges": np.concatenate(each), "counts": np.array([*map(len, each)])})

        files, index = pinned(paths), index_of_files("arrow-cells-1", paths, column, build)
        super().__init__(paths, files, index.arrays["counts"])
        self._column, self._ranges = column, index.arrays["ranges"]

    def read(self, indices: Indices, arena: Arena) -> Read:
        offsets, lengths = self._ranges[indices].T.copy()
        read = self.files.read_ranges(self.owners(indices), offsets, lengths, arena)
        causes = {row: NO_BYTES if lengths[row] < 0 else own for row, own in read.errors.items()}
        return Read(read.count, read.data, causes)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.files.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.files.needs_ranges(self.owners(indices), *self._ranges[indices].T.copy())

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


def _ranges(path: str, column: str) -> Indices:
    """Each value's offset in the file, and its length, which is -1 for a null."""
    found = [np.zeros((0, 2), np.int64)]
    with _arrow_file(path) as (_, batches, whole):
        for batch in filter(len, batches):
            batch.validate()
            values = leaf_values(batch, column)
            buffers: list[Any] = [*values.buffers(), None, None]
            offsets, data = buffers[1:3]
            start = data.address - whole.address if data else 0
            if str(values.type) not in _OFFSETS or not 0 <= start < whole.size:
                raise FormatError(
                    f"{path} is compressed, or holds {column!r} as views, so no image can be read "
                    'by itself. Write it with compression="uncompressed", or as Parquet.'
                )
            ends = np.frombuffer(
                offsets, _OFFSETS[str(values.type)], values.offset + len(values) + 1
            )
            ends = ends[values.offset :].astype(np.int64)
            if (np.diff(ends) < 0).any():
                raise FormatError(f"{path} is damaged: the values of {column!r} overlap")
            is_null = values.is_null().to_numpy(zero_copy_only=False)
            found.append(np.stack([start + ends[:-1], np.where(is_null, -1, np.diff(ends))], 1))
    return np.concatenate(found)
