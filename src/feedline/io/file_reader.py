"""Reading files or objects, whole or in ranges, into a worker's arena."""

import errno
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import StorageError
from feedline.io import fs
from feedline.io.arena import Arena, Encoded, Indices, Stamps
from feedline.io.cache.downloads import RangeCache
from feedline.io.cache.folder import cache_folder_for
from feedline.io.deferred import Contents, HeaderRead, Paths, read_headers
from feedline.io.mounts import Mounted
from feedline.io.remote.ranges import Access, Need, Ranges
from feedline.io.remote.read_ahead import read_into
from feedline.io.remote.storage import Entry, Remote, UnexpectedEncoding
from feedline.io.urls.site import Url
from feedline.util.sizes import shown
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
    #: Whether the names are those of files that the core can open.
    is_local: ClassVar[bool] = True

    @staticmethod
    def under(root: str, names: Texts) -> "FileTable":
        """The table for a folder, a URL or an archive."""
        if isinstance(root, Mounted):
            return root.mount.table(root, names)
        return ObjectTable.listed(root, names) if isinstance(root, Url) else FileTable(root, names)

    @staticmethod
    def of(paths: Iterable[str]) -> "FileTable":
        """A table of these paths, rooted at the deepest folder that holds them all."""
        full = fs.absolute_each(paths)
        root = fs.common_folder(full)
        skipped = len(root) + (root != os.sep)
        names = Texts.pack(path[skipped:] for path in full)
        mount = next((path.mount for path in full if isinstance(path, Mounted)), None)
        return mount.table(root, names) if mount else FileTable.under(root, names)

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

    def read_headers(
        self,
        contents: Contents,
        files: Indices,
        offsets: Indices = _WHOLE,
        lengths: Indices = _WHOLE,
    ) -> HeaderRead | None:
        """Of whole files or of ranges. None where the core cannot read them quickly later."""
        if not self.is_local:
            return None
        found = read_headers(self._paths, (files, offsets, lengths), contents)
        if found:
            self.require_unchanged(files[: found.count])
        return found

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
        _native.core.stamp_files(*self._paths, files, stamps)
        return stamps

    def require_unchanged(self, files: Indices | None = None) -> None:
        """After something was read from these files, or from all: see `PinnedFiles`."""

    @cached_property
    def _prefix(self) -> bytes:
        return os.fsencode(os.path.join(self.root, ""))

    @property
    def _paths(self) -> Paths:
        return self._prefix, self.names.blob, self.names.bounds

    def _read(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        results = np.empty((3, len(files)), np.int64)
        request = (*self._paths, files, offsets, lengths)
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


@dataclass(frozen=True, eq=False)
class ObjectTable(FileTable):
    """Objects below the URL `root`, each in the version that was listed."""

    is_local = False

    root: Url
    sizes: Indices
    versions: Texts
    #: Those that are read from a local copy. See `Entry.needs_copy`.
    copied: NDArray[np.bool_]

    @classmethod
    def listed(cls, root: Url, names: Texts) -> "ObjectTable":
        urls = [root.site.url(f"{root}/{name}") for name in names.tolist()]
        fs.expect_files(urls)
        entries = [url.required() for url in urls]
        sizes = np.array([entry.size for entry in entries], np.int64)
        copied = np.array([entry.needs_copy for entry in entries], bool)
        return cls(root, names, sizes, Texts.pack(entry.version for entry in entries), copied)

    def entry(self, file: int) -> Entry:
        address = self.root.site.address(f"{self.root}/{self.names[file]}")
        size, version = int(self.sizes[file]), self.versions[file]
        return Entry(address, size, version, needs_copy=bool(self.copied[file]))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "on_disk"}

    @property
    def remote(self) -> Remote:
        return self.root.site.remote

    @cached_property
    def on_disk(self) -> RangeCache | None:
        if not self.remote.keeps_downloads:
            return None
        return RangeCache(self.root, self.stamps(np.arange(len(self))))

    @property
    def accesses(self) -> tuple[Access, ...]:
        where, budget = cache_folder_for(self.root), self.remote.cache_budget
        if self.copied.all():
            return (Access(f"{self.root}: not served in parts, so copied to {where}", True),)
        kept = "with no disk cache"
        if self.remote.keeps_downloads:
            limit = "half of the free space" if budget is None else shown(budget)
            kept = f"and kept in {where / 'downloads'}, up to {limit}"
        how = f"read ahead of need, neighbours in one request, {kept}"
        return (Access(f"{self.root}: {how}", self.remote.keeps_downloads),)

    def read_whole(self, files: Indices, arena: Arena) -> Read:
        files = self._alike(files)
        if not self.copied[files].any():
            try:
                return self._request(files, np.zeros_like(files), self.sizes[files], arena)
            except UnexpectedEncoding:  # Opening read none of these files, so it could not tell.
                self.copied[files] = True
        copies, numbers = self._copies(files)
        return copies.read_whole(numbers, arena)

    def read_ranges(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        files = self._alike(files)
        offsets, lengths = offsets[: len(files)], lengths[: len(files)]
        if not self.copied[files].any():
            return self._request(files, offsets, lengths, arena)
        copies, numbers = self._copies(files)
        return copies.read_ranges(numbers, offsets, lengths, arena)

    def _request(self, files: Indices, offsets: Indices, lengths: Indices, arena: Arena) -> Read:
        ranges = Ranges(self, files, offsets, lengths)
        bad = self._unreadable(ranges)
        ends = np.where(bad, 0, lengths).cumsum()
        room = arena.room(int(ends[:1].sum()))
        count = int(ends.searchsorted(len(room), "right"))
        good = np.flatnonzero(~bad[:count])
        read_into(room, ranges.take(good[lengths[good] > 0]))
        errors = {
            row: size_fault(int(size), bool(size > MAX_SAMPLE_BYTES))
            for row, size in zip(np.flatnonzero(bad[:count]).tolist(), lengths[bad], strict=False)
        }
        return Read(count, Encoded(good, room, (ends - lengths)[good], lengths[good]), errors)

    def needs_whole(self, files: Indices) -> list[Need]:
        return self.needs_ranges(files, np.zeros_like(files), self.sizes[files])

    def needs_ranges(self, files: Indices, offsets: Indices, lengths: Indices) -> list[Need]:
        ranges = Ranges(self, files, offsets, lengths)
        return [ranges.take(~self._unreadable(ranges) & (lengths > 0) & ~self.copied[files])]

    def stamps(self, files: Indices) -> Stamps:
        """A hash of each object's place, size and version when it was listed. Never zero."""
        stamps = self._stamps
        for file in np.unique(files[stamps[files] == 0]).tolist():
            url, size, version, *_ = self.entry(file)
            facts = ascii((self.remote.endpoint, url, size, version)).encode()
            stamps[file] = int.from_bytes(hashlib.blake2b(facts, digest_size=8).digest()) | 1
        return stamps[files]

    @cached_property
    def _stamps(self) -> Stamps:
        return np.zeros(len(self), np.uint64)

    def _alike(self, files: Indices) -> Indices:
        """The first files, as far as all or none of them are read from a copy."""
        changes = np.flatnonzero(np.diff(self.copied[files]))
        return files[: changes[0] + 1] if len(changes) else files

    def _copies(self, files: Indices) -> tuple[FileTable, Indices]:
        """A table of these files' copies, and each one's number in it."""
        distinct, numbers = np.unique(files, return_inverse=True)
        urls = (
            Url(self.path(file), self.root.site, self.entry(file)._replace(needs_copy=True))
            for file in distinct.tolist()
        )
        return FileTable.of(str(url.local_copy()) for url in urls), numbers

    def _unreadable(self, ranges: Ranges) -> NDArray[np.bool_]:
        most = np.minimum(self.sizes[ranges.files] - ranges.starts, MAX_SAMPLE_BYTES)
        bad: NDArray[np.bool_] = (
            (ranges.starts < 0) | (ranges.lengths < 0) | (ranges.lengths > most)
        )
        return bad


def scan_records(framing: int, blocks_ahead: int, path: str) -> tuple[Indices, Any, bytes, str]:
    """Finds the records of a TFRecord or tar file in one pass over it."""
    if not fs.is_local(path):
        with fs.open_file(path, blocks_ahead) as file:
            return _native.core.scan_stream(partial(fs.read_at, file), fs.size(path), framing)
    try:
        return _native.core.scan_records(os.fsencode(path), framing)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def size_fault(size: int, too_large: bool) -> str:
    if too_large:
        return f"it has {size:,} bytes, and the limit for one sample is {MAX_SAMPLE_BYTES:,}"
    return f"the file ends within the sample's {size:,} bytes"
