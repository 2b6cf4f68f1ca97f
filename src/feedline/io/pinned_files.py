"""Files whose index or labels are read when the data is opened, and whose samples are read later.

Such a file must stay the one that was opened, or new images would be paired with old labels.
"""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import StorageError
from feedline.io import fs
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import FileTable, Read
from feedline.io.urls.site import Url
from feedline.util.digest import digest

_PROBED_BYTES = 16 << 10
_MISSING_STAMP = 1


def pinned(paths: Sequence[str]) -> FileTable:
    """These files as they are now. To be called before anything is read from them."""
    table = FileTable.of(paths)
    if fs.is_versioned(table.root):
        return table

    def build(watch: Watch) -> Index:
        for path in paths:
            watch(path)
        stamps = table.stamps(np.arange(len(table)))
        facts = np.array(list(fs.in_parallel("Opening", facts_of, paths)), np.int64)
        return Index({"stamps": stamps, "facts": facts})

    found = cached_index("versions-1", [list(paths)], build).arrays
    return pinned_as(table, found["stamps"], found["facts"])


def pinned_as(table: FileTable, stamps: NDArray[Any], facts: Indices) -> FileTable:
    """For a caller whose own index has each file's stamp and `facts_of`."""
    if fs.is_versioned(table.root):
        return table
    return PinnedFiles(table.root, table.names, stamps.astype(np.uint64), facts.copy())


@dataclass(frozen=True, eq=False)
class PinnedFiles(FileTable):
    """A stamp also changes with a file's permissions, its links, or the inode numbers of a FUSE
    mount, none of which should end a run. So where one has changed, the file's facts decide.
    """

    known_stamps: Stamps
    #: For each file: its size, a hash of its start, middle and end, and when it was written.
    facts: Indices

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"host": socket.gethostname()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another machine may have its own copy of the files, which was written at another time."""
        elsewhere = state.pop("host") != socket.gethostname()
        vars(self).update(state | {name: state[name].copy() for name in ("known_stamps", "facts")})
        if elsewhere:
            self._changed(np.arange(len(self)), any_time=True)

    def read_ranges(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        read = super().read_ranges(files, offsets, lengths, arena)
        self.require_unchanged(files[: read.count])
        return read

    def stamps(self, files: Indices) -> Stamps:
        """Of the files that were opened, which is all that a cache can be filled from."""
        return self.known_stamps[files]

    def require_unchanged(self, files: Indices | None = None) -> None:
        if changed := self._changed(np.arange(len(self)) if files is None else files):
            raise StorageError(
                f"{self.path(changed[0])} has changed since the dataset was opened. "
                "Open the dataset again."
            )

    def _changed(self, files: Indices, any_time: bool = False) -> list[int]:
        files, changed = np.unique(files), []
        now = super().stamps(files)
        # Reading a missing file fails by itself, and a copy or an open handle outlives it.
        doubtful = (now != self.known_stamps[files]) & (now != _MISSING_STAMP)
        for file, stamp in zip(files[doubtful].tolist(), now[doubtful], strict=True):
            facts, compared = facts_of(self.path(file)), slice(-1 if any_time else None)
            if facts[compared] == self.facts[file, compared].tolist():
                self.facts[file], self.known_stamps[file] = facts, stamp
            else:
                changed.append(file)
        return changed


def size_and_version(path: str) -> tuple[int, int]:
    """Unlike a stamp, these are the same on every machine that sees the file."""
    if isinstance(path := fs.real(path), Url):
        return fs.size(path), int(digest(path.required().version)[:15], 16)
    return fs.size(path), os.stat(path).st_mtime_ns if fs.is_local(path) else 0


def facts_of(path: str) -> list[int]:
    """See `PinnedFiles.facts`. Other storage needs no hash, as its reads check the version."""
    if not fs.is_local(path):
        size, version = size_and_version(path)
        return [size, 0, version]
    if not os.path.isfile(path):
        return [0, 0, 0]
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            last = max(status.st_size - _PROBED_BYTES, 0)
            pieces = [fs.read_at(file, start, _PROBED_BYTES) for start in (0, last // 2, last)]
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    return [status.st_size, int(digest(pieces)[:15], 16), status.st_mtime_ns]
