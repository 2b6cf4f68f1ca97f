"""The records of a finished store, found by its index."""

import contextlib
import os
from collections.abc import Sequence

import numpy as np

from feedline.errors import FormatError, StorageError
from feedline.formats.records.shards import Shards
from feedline.formats.records.values import Framing, Kind, Taken, Wanted
from feedline.formats.store.compression import compression_name, decompress
from feedline.formats.store.features import is_compressed
from feedline.formats.store.manifest import MOVING, Arrays, Manifest, read_manifest, store_files
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.deferred import FOOTER, Contents, HeaderRead
from feedline.io.file_reader import FileTable, Read
from feedline.io.remote.ranges import Access, Need

_FOOTER = np.arange(-4, 0)


class StoreShards(Shards):
    """The store's records that have one layout, which is usually all of them."""

    def __init__(
        self, folder: str, manifest: Manifest, index: Arrays, layout: int, framing: Framing
    ) -> None:
        self.records = np.flatnonzero(index["layout"] == layout)
        self._index, self._folder, self.framing = index, folder, framing
        self._compression = compression_name(manifest["job"]["compression"])
        self._firsts = np.cumsum([0, *manifest["shard_samples"]])
        self._manifest = manifest
        paths = store_files(folder, manifest)[:-1]
        # The index has each record's checksum, so the files need not be pinned.
        counts = np.diff(self.records.searchsorted(self._firsts))
        super().__init__(paths, FileTable.of(paths), counts)

    def read(self, indices: Indices, arena: Arena) -> Read:
        files = self.files
        try:
            return files.read_ranges(*self._ranges(indices), arena)
        except StorageError:
            self.require_unchanged()
            # It may have been opened before its shards had been moved to their places.
            paths = store_files(self._folder, self._manifest)[:-1]
            if MOVING not in self._manifest or paths == list(map(files.path, range(len(files)))):
                raise
        self.paths, self.files = paths, FileTable.of(paths)
        return self.read(indices, arena)

    def read_headers(self, indices: Indices, contents: Contents) -> HeaderRead | None:
        if self._compression != "none":
            return None
        if found := self.files.read_headers(contents, *self._ranges(indices)):
            records = self.records[indices[: found.count]]
            found.data.places[:, FOOTER] = self._index["checksum"][records]
        return found

    def require_unchanged(self) -> None:
        if fs.is_versioned(self._folder):
            return
        with contextlib.suppress(FileNotFoundError, FormatError):
            if read_manifest(self._folder).get("index") != self._manifest["index"]:
                raise StorageError(
                    f"the store {self._folder} was prepared again since it was opened. "
                    "Open it again."
                )

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.files.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.files.needs_ranges(*self._ranges(indices))

    def take(self, indices: Indices, arena: Arena, wanted: Sequence[Wanted]) -> Taken:
        read = self.read(indices, arena)
        taken = Taken(indices, read, self.framing, wanted)
        if taken.errors:  # Another store's records must not pass for bad samples.
            self.require_unchanged()
        self._require_same_records(read, taken)
        if self._compression != "none":
            self._decompress(taken, read, [key for key, _ in wanted if is_compressed(key)])
        return taken

    def locate(self, index: int) -> str:
        file, record = self.place(index)[0], int(self.records[index])
        name = self._index["name"][slice(*self._index["name_bounds"][record : record + 2])]
        return (
            f"{self.paths[file]}, record {record - self._firsts[file]}, "
            f"offset {self._index['offset'][record]:,}, made from {os.fsdecode(name.tobytes())}"
        )

    def _ranges(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        records = self.records[indices]
        return self.owners(indices), self._index["offset"][records], self._index["length"][records]

    def _require_same_records(self, read: Read, taken: Taken) -> None:
        """Records of one size lie at the same offsets in any store, and pass their own checks."""
        data = read.data
        footers = data.buffer[(data.starts + data.lengths)[:, None] + _FOOTER].view("<u4")[:, 0]
        other = footers != self._index["checksum"][self.records[taken.indices[data.rows]]]
        if other.any() and (rows := set(data.rows[other].tolist()) - taken.errors.keys()):
            raise StorageError(
                f"{self.locate(int(taken.indices[min(rows)]))} is not the record that the index "
                f"lists. Was {self._folder} prepared again since it was opened?"
            )

    def _decompress(self, taken: Taken, read: Read, keys: list[str]) -> None:
        """Puts the plain bytes behind the records, and points the values at them."""
        end = int((read.data.starts + read.data.lengths).max(initial=0))
        parts: list[bytes | memoryview] = [taken.buffer.data[:end]]
        for key in keys:
            values = taken[key, Kind.BYTES]
            rows = np.repeat(np.arange(taken.count), values.counts).tolist()
            for row, span in zip(rows, values.flat, strict=True):
                try:
                    plain = decompress(taken.buffer.data[span[0] : span.sum()], self._compression)
                except ValueError as error:
                    taken.errors.setdefault(row, str(error))
                    plain = b""
                span[:] = end, len(plain)
                parts.append(plain)
                end += len(plain)
        taken.buffer = np.frombuffer(b"".join(parts), np.uint8)
