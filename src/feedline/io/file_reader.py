"""Reading whole files, or ranges of them, into a worker's arena."""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline import _native
from feedline.errors import StorageError
from feedline.io import fs
from feedline.io.arena import Arena, Encoded, Indices, Stamps
from feedline.io.remote.ranges import Access, Need
from feedline.io.urls.site import Url
from feedline.util.texts import Texts

MAX_SAMPLE_BYTES = 1 << 30

# The values of ReadFault in native/records/file_reader.h.
_TOO_LARGE, _CUT_SHORT, _NOT_A_FILE = -1, -2, -3
# These say something about one file. Any other errno says that the storage is failing.
_ERRNOS_OF_ONE_FILE = {errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_WHOLE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Read:
    """The first `count` reads. `data` has the rows that worked and `errors` the others' causes."""

    count: int
    data: Encoded
    errors: dict[int, str]

    def as_bytes(self) -> list[bytes]:
        """A copy of each row, empty where the read failed."""
        data, copies = self.data, [b""] * self.count
        for row, start, length in zip(data.rows, data.starts, data.lengths, strict=True):
            copies[row] = data.buffer[start : start + length].tobytes()
        return copies


@dataclass(frozen=True, eq=False)
class FileTable:
    """Files named relative to an absolute `root`. No handle outlives a call."""

    root: str
    names: Texts

    @staticmethod
    def under(root: str, names: Texts) -> "FileTable":
        """The table for a folder or a URL."""
        from feedline.io.object_reader import ObjectTable

        return ObjectTable.listed(root, names) if isinstance(root, Url) else FileTable(root, names)

    @staticmethod
    def of(paths: Iterable[str]) -> "FileTable":
        """A table of these paths, rooted at the deepest folder that holds them all."""
        full = [fs.absolute(path) for path in paths]
        root = fs.common_folder(full)
        skipped = len(root) + (root != os.sep)
        return FileTable.under(root, Texts.pack(path[skipped:] for path in full))

    def __len__(self) -> int:
        return len(self.names)

    def path(self, file: int) -> str:
        return fs.join(self.root, self.names[file])

    def read_whole(self, files: Indices, arena: Arena) -> Read:
        """Read files that each hold one sample, so a missing one is a bad sample."""
        return self._read(files, _WHOLE, _WHOLE, arena)

    def read_ranges(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        """Read parts of files that hold many samples, so a missing one is a storage failure."""
        return self._read(files, offsets, lengths, arena)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return ()

    def needs_whole(self, files: Indices) -> list[Need]:
        """What `read_whole` would ask of object storage."""
        return []

    def needs_ranges(self, files: Indices, offsets: Indices, lengths: Indices) -> list[Need]:
        """What `read_ranges` would ask of object storage."""
        return []

    def stamps(self, files: Indices) -> Stamps:
        """A hash of each file's size, times and inode, which is never zero."""
        stamps = np.empty(len(files), np.uint64)
        _native.core.stamp_files(self._prefix, self.names.blob, self.names.bounds, files, stamps)
        return stamps

    def require_unchanged(self, files: Indices | None = None) -> None:
        """After something was read from these files, or from all: see `PinnedFiles`."""

    @cached_property
    def _prefix(self) -> bytes:
        return os.fsencode(os.path.join(self.root, ""))

    def _read(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        results = np.empty((3, len(files)), np.int64)
        request = (self._prefix, self.names.blob, self.names.bounds, files, offsets, lengths)
        room = arena.room()
        while True:
            count, failed = _native.core.read_files(*request, MAX_SAMPLE_BYTES, room, results)
            if count or not len(files):
                break
            room = arena.room(int(results[1, 0]))

        starts, sizes = results[0, :count], results[1, :count]
        if not failed:
            return Read(count, Encoded(np.arange(count), room, starts, sizes), {})
        faults = results[2, :count]
        errors = {
            row: self._cause(int(faults[row]), int(files[row]), int(sizes[row]), offsets is _WHOLE)
            for row in np.flatnonzero(faults).tolist()
        }
        good = np.flatnonzero(faults == 0)
        return Read(count, Encoded(good, room, starts[good], sizes[good]), errors)

    def _cause(self, fault: int, file: int, size: int, whole: bool) -> str:
        if fault in (_TOO_LARGE, _CUT_SHORT):
            return size_fault(size, fault == _TOO_LARGE)
        if fault == _NOT_A_FILE:
            return "it is not a regular file"
        if not os.path.isdir(self.root):
            raise StorageError(f"the dataset's folder {self.root} is gone. Is it still mounted?")
        if whole and fault in _ERRNOS_OF_ONE_FILE:
            return f"the file cannot be opened ({os.strerror(fault)})"
        raise StorageError(fault, os.strerror(fault), self.path(file))


def size_fault(size: int, too_large: bool) -> str:
    if too_large:
        return f"it has {size:,} bytes, and the limit for one sample is {MAX_SAMPLE_BYTES:,}"
    return f"the file ends within the sample's {size:,} bytes"
