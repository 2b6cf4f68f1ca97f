"""Random access to a binary column of Parquet files.

Parquet is read a row group at a time, which a shuffle would do again for every sample. So a row
group is read once, when it is first needed, to note where in the file each value lies. Values that
do not lie there as they are, because they are compressed, are copied to the cache folder.
"""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from feedline.errors import FeedlineError, FormatError, MissingExtraError, StorageError
from feedline.formats.records.shards import Shards, index_of_files
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.cache.copies import copy_folder, in_place, made_once, require_budget, require_space
from feedline.io.cache.folder import cache_folder_for
from feedline.io.cache.indexes import Index
from feedline.io.deferred import Contents, HeaderRead
from feedline.io.file_reader import FileTable, Read
from feedline.io.pinned_files import pinned
from feedline.io.remote.ranges import Access, Download, Need
from feedline.io.remote.traffic import waiting
from feedline.util.digest import digest

_ROWS_AT_ONCE = 64
_LENGTH_PREFIX = 4
# Between two values there may be a page's header, statistics and null flags.
_LONGEST_GAP = 1 << 16
_IN_FILE, _IN_COPY = 0, 1
NO_BYTES = "the row has no bytes. If it names a file instead, embed the images."


@contextlib.contextmanager
def parquet_file(path: str) -> Iterator[Any]:
    """An open ParquetFile that reads page by page. Its errors become ours."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise MissingExtraError(
            f"{path} is a Parquet file. To read it: pip install 'feedline[parquet]'"
        ) from error
    try:
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        with (
            fs.open_file(path, opener=pa.OSFile) as source,
            pq.ParquetFile(source, **options) as file,
        ):
            yield file
    except (FeedlineError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise StorageError(f"cannot read {path}: {error}") from error
        raise FormatError(f"{path} is damaged or cut short: {str(error).strip()}") from None


def leaf_values(table: Any, column: str) -> Any:
    """The array of a column, or of "column.member" within a struct."""
    if column in table.schema.names:
        return table.column(column)
    name, _, member = column.rpartition(".")
    struct = table.column(name)
    return struct.flatten()[struct.type.get_field_index(member)]


class ParquetCells(Shards):
    def __init__(self, paths: Sequence[str], column: str) -> None:
        table = pinned(paths)
        index = index_of_files("row-groups-1", paths, column, lambda: _list_groups(paths, column))
        #: For each row group: file, number in it, rows, the column's offset, and bytes to copy.
        self._groups = index.arrays["groups"]
        files, _, rows = self._groups.T[:3]
        super().__init__(paths, table, np.bincount(files, rows, len(paths)))
        require_budget(int(self._groups[:, 4].sum()), paths[0])
        self._column = column
        self._group_bounds = np.concatenate([[0], rows.cumsum()])
        self._start_afresh()

    def __getstate__(self) -> dict[str, Any]:
        """Another machine makes copies of its own."""
        local = ("_readable", "_places", "_known")
        return {key: value for key, value in vars(self).items() if key not in local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def _start_afresh(self) -> None:
        folders = [copy_folder(path) for path in self.paths]
        name, (files, numbers) = digest(self._column), self._groups.T[:2]
        copies = (f"{folders[f]}/{name}-{n}" for f, n in zip(files, numbers, strict=True))
        # Where every value is copied, the file's place in the table is only kept free.
        originals = self.paths if in_place(self.paths[0]) else folders
        self._readable = FileTable.of([*map(str, originals), *copies])
        # Filled as row groups are met. Two threads that race write the same numbers.
        self._places = np.zeros((3, len(self)), np.int64)
        self._known = np.zeros(len(self._groups), bool)
        self._damage: dict[int, str] = {}
        self._space_checked = False

    def read(self, indices: Indices, arena: Arena) -> Read:
        groups = self._met_groups(indices)
        files, offsets, lengths = self._places.take(indices, axis=1)
        read = self._readable.read_ranges(files, offsets, lengths, arena)
        self.files.require_unchanged(files[files < len(self.paths)])
        if not read.errors:
            return read
        # A missing value has a length of -1, which no read serves.
        causes = {
            row: self._damage.get(groups[row], NO_BYTES) if lengths[row] < 0 else cause
            for row, cause in read.errors.items()
        }
        return Read(read.count, read.data, causes)

    def read_headers(self, indices: Indices, contents: Contents) -> HeaderRead | None:
        self._met_groups(indices)
        files, offsets, lengths = self._places.take(indices, axis=1)
        found = self._readable.read_headers(contents, files, offsets, lengths)
        self.files.require_unchanged(files[files < len(self.paths)])
        return found

    @property
    def accesses(self) -> tuple[Access, ...]:
        folder = cache_folder_for(self.paths[0]) / "unpacked"
        how = f"its row groups are copied to {folder} ahead of need, and kept"
        return (Access(f"{self.files.root}: {how}", True),) if self.files.accesses else ()

    def needs(self, indices: Indices) -> list[Need]:
        groups = self._unmet(self._group_bounds.searchsorted(indices, "right") - 1)
        wanted = groups if self.files.accesses else []
        return [Download((self, group), partial(self._meet, group)) for group in wanted]

    def locate(self, index: int) -> str:
        group = self._group_bounds.searchsorted(index, "right") - 1
        _, number, _, offset, _ = self._groups[group]
        return f"{super().locate(index)}, in row group {number} at offset {offset}"

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._column)

    def _met_groups(self, indices: Indices) -> Indices:
        """Each sample's row group, once the places of its values are known."""
        groups: Indices = self._group_bounds.searchsorted(indices, "right") - 1
        for group in self._unmet(groups):
            with waiting():
                self._meet(group)
        return groups

    def _unmet(self, groups: Indices) -> list[int]:
        return list(dict.fromkeys(groups[~self._known[groups]].tolist()))

    def _copy(self, group: int) -> Path:
        return Path(self._readable.path(len(self.paths) + group))

    def _meet(self, group: int) -> None:
        file, _, rows, _, _ = self._groups[group].tolist()
        places = self._places[:, self._group_bounds[group] : self._group_bounds[group + 1]]
        # Before, since a new copy removes those of the file's other versions.
        self.files.require_unchanged(np.array([file]))
        try:
            where, offsets, lengths = self._table(group).T
        except FormatError as error:
            self._damage[group] = str(error)
            where, offsets, lengths = np.tile([_IN_FILE, 0, -1], (rows, 1)).T
        except FileNotFoundError as error:
            raise StorageError(f"cannot read {self.paths[file]}: {error}") from error
        self.files.require_unchanged(np.array([file]))
        places[:] = np.where(where == _IN_COPY, len(self.paths) + group, file), offsets, lengths
        self._known[group] = True

    def _table(self, group: int) -> Indices:
        """For each row, where its value lies, its offset and its length."""
        file, _, rows, _, compressed = self._groups[group].tolist()
        copy = self._copy(group)

        def write(out: IO[bytes]) -> None:
            self._require_space()
            out.write(self._find_values(group, out).tobytes())
            self.files.require_unchanged(np.array([file]))

        try:
            made_once(self.paths[file], copy, write)
        except StorageError:
            # Values that lie in the file as they are need no cache folder.
            if compressed or (table := self._find_values(group, io.BytesIO()))[:, 0].any():
                raise
            return table
        return _places_in(copy, rows)

    def _require_space(self) -> None:
        """For all that is left, so that an epoch does not fail hours in."""
        if not self._space_checked:
            sizes = self._groups[:, 4].tolist()
            missing = (s for g, s in enumerate(sizes) if s and not os.path.exists(self._copy(g)))
            if left := sum(missing):
                require_space(left, self.paths[0], f"column {self._column!r} of {self.paths[0]}")
            self._space_checked = True

    def _find_values(self, group: int, copy: IO[bytes]) -> Indices:
        file, number, rows, position, compressed = self._groups[group].tolist()
        places = []
        with fs.open_file(self.paths[file]) as raw:
            for value in _values_of(self.paths[file], number, self._column):
                if value is None:
                    places.append((_IN_FILE, 0, -1))
                elif not compressed and (found := _find(raw, position, value)) is not None:
                    places.append((_IN_FILE, found, len(value)))
                    position = found + len(value)
                else:
                    places.append((_IN_COPY, copy.tell(), len(value)))
                    copy.write(value)
        if len(places) != rows:
            raise FormatError(f"{self.paths[file]} is damaged: it has lost rows")
        return np.array(places, np.int64)


def _places_in(copy: Path, rows: int) -> Indices:
    """The table that ends a copy."""
    with contextlib.suppress(OSError, ValueError):
        table = np.fromfile(copy, np.int64, offset=copy.stat().st_size - 24 * rows).reshape(rows, 3)
        if np.isin(table[:, 0], (_IN_FILE, _IN_COPY)).all():
            return table
    raise StorageError(f"the unpacked copy {copy} is cut or gone. Run `feedline cache clear`.")


def _values_of(path: str, group: int, column: str) -> Iterator[bytes | None]:
    """A few at a time, since one row group may be larger than memory."""
    with parquet_file(path) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, [group], [column], False):
            yield from leaf_values(batch, column).cast("large_binary").to_pylist()


def _find(file: IO[bytes], start: int, value: bytes) -> int | None:
    """Where these very bytes next lie in the file, if they do so soon."""
    for gap in (_LENGTH_PREFIX, _LONGEST_GAP):
        if (found := fs.read_at(file, start, gap + len(value)).find(value)) >= 0:
            return start + found
    return None


def _list_groups(paths: Sequence[str], column: str) -> Index:
    def groups_of(path: str) -> list[tuple[int, ...]]:
        with parquet_file(path) as parquet:
            metadata = parquet.metadata
            leaves = [metadata.schema.column(i).path for i in range(metadata.num_columns)]
            if column not in leaves:
                raise FormatError(f"{path} lacks the column {column!r}, which {paths[0]} has")
            groups: list[tuple[int, ...]] = []
            for number in range(metadata.num_row_groups):
                group = metadata.row_group(number)
                chunk = group.column(leaves.index(column))
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                copied = chunk.compression != "UNCOMPRESSED" or not in_place(path)
                groups.append(
                    (number, group.num_rows, start, copied * chunk.total_uncompressed_size)
                )
            return groups

    listed = enumerate(fs.in_parallel("Indexing", groups_of, paths))
    groups = [(file, *group) for file, own in listed for group in own]
    return Index({"groups": np.array(groups, np.int64).reshape(-1, 5)})
