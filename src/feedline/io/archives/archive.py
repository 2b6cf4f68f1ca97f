"""One zip or tar archive, seen as the folder of its members."""

import contextlib
import errno
import io
from collections.abc import Iterator
from typing import IO

import numpy as np

from feedline.errors import FormatError, StorageError
from feedline.io import fs
from feedline.io.archives import members
from feedline.io.archives.listing import member_index
from feedline.io.archives.members import NO_MEMBER, Damage, Member
from feedline.io.arena import Indices
from feedline.io.cache import copies
from feedline.io.cache.indexes import Index
from feedline.io.file_reader import FileTable
from feedline.io.mounts import Mount, Mounted, MountedEntry
from feedline.util.texts import Texts
from feedline.util.wording import warn

#: An archive can hold itself. ImageNet needs two levels.
MOST_NESTING = 3

# A larger compressed member is unpacked to the cache folder when it is opened as a file.
_MOST_IN_MEMORY = 64 << 20


class _Listing:
    def __init__(self, index: Index) -> None:
        self.members, self.is_packed = index.arrays["members"], bool(index.facts["is_packed"])
        self._names, self._bounds = index.texts["names"], index.arrays["bounds"]
        self.folders = {path: number for number, path in enumerate(index.texts["folders"].tolist())}
        self.subfolders: dict[str, list[str]] = {}
        for folder, _, name in (path.rpartition("/") for path in self.folders if path):
            self.subfolders.setdefault(folder, []).append(name)

    def rows(self, folder: str) -> dict[str, int]:
        """For each file in the folder, its row of `members`."""
        if (number := self.folders.get(folder)) is None:
            return {}
        rows = np.arange(*self._bounds[number : number + 2])
        return dict(zip(self._names.take(rows), rows.tolist(), strict=True))


class Archive(Mount):
    """The archive `root` as a folder. It must not change once it has been listed."""

    def __init__(self, root: str) -> None:
        super().__init__(root)
        #: For the folders that were asked about, each file's row in the index.
        self._rows: dict[str, dict[str, int]] = {}
        self._stamp: list[int] = []
        self._listed: _Listing | None = None

    def real(self, path: Mounted) -> str:
        return path

    def is_dir(self, path: Mounted) -> bool:
        return not path.inner or path.inner in self._listing().folders

    def is_file(self, path: Mounted) -> bool:
        return bool(path.inner) and self._member(path).method != members.MISSING

    def size(self, path: Mounted) -> int:
        return int(self._required(path).size)

    def stamp(self, path: Mounted) -> list[int]:
        self._stamp = self._stamp or fs.stamp(self.root)
        return self._stamp

    def entries(self, folder: Mounted) -> Iterator[MountedEntry]:
        if not self.is_dir(folder):
            raise _not_found(folder)
        for name in self._listing().subfolders.get(folder.inner, ()):
            yield MountedEntry(name, folder, True)
        for name in self._listing().rows(folder.inner):
            yield MountedEntry(name, folder, False)

    def open_file(self, path: Mounted, blocks_ahead: int) -> IO[bytes]:
        member = self._required(path)
        if member.method > members.STORED and member.size <= _MOST_IN_MEMORY:
            return io.BytesIO(b"".join(self._unpacked(path)))
        file, start = self.extent(path)
        if member.method > members.STORED:
            return fs.open_file(file)
        return members.stored_file(path, fs.open_file(file, blocks_ahead), start, member)

    def read_start(self, path: Mounted, count: int) -> bytes:
        """Nothing of a damaged member, which must stay one bad sample among many."""
        start = bytearray()
        with contextlib.suppress(FormatError):
            if self._required(path).method <= members.STORED:
                with self.open_file(path, 0) as file:
                    return file.read(count)
            for piece in self._unpacked(path):
                if len(start := start + piece) >= count:
                    break
        return bytes(start[:count])

    def extent(self, path: Mounted) -> tuple[str, int]:
        if (member := self._required(path)).method <= members.STORED:
            with _naming(path):
                return self._data_of(member)
        return copies.unpack_member(path, member.size, lambda: self._unpacked(path)), 0

    def table(self, folder: str, names: Texts) -> FileTable:
        # A table's files may lie in several archives. That module imports this one.
        from feedline.io.archives.folders import ArchivesAsFolders

        return ArchivesAsFolders(folder).table(folder, names)

    @property
    def is_packed(self) -> bool:
        return self._listing().is_packed

    def places(self, folder: str, names: list[str]) -> Indices:
        """A `Member` for each of these names in one folder."""
        known = self._rows.pop(folder, None) or self._listing().rows(folder)
        rows = np.array([known.get(name, -1) for name in names], np.int64)
        places = np.tile(NO_MEMBER, (len(rows), 1))
        places[rows >= 0] = self._listing().members[rows[rows >= 0]]
        return places

    def top_folders(self) -> list[str]:
        """The folders that all its files lie in, from the top down."""
        listing, found = self._listing(), list[str]()
        while True:
            path = "/".join(found)
            inner = [name for name in listing.subfolders.get(path, ()) if name[0] != "."]
            if len(inner) != 1 or any(name[0] != "." for name in listing.rows(path)):
                return found
            found += inner

    def _listing(self) -> _Listing:
        if self._listed is None:
            if len(archives_around(self.root)) >= MOST_NESTING:
                raise FormatError(f"{self.root} lies within {MOST_NESTING} archives. Unpack one.")
            before, index = self.stamp(Mounted(self.root, self)), member_index(fs.real(self.root))
            if before != fs.stamp(self.root):
                raise StorageError(f"{self.root} has changed since it was opened. Open it again.")
            if warning := index.facts["warning"]:
                warn(warning)
            self._listed = _Listing(index)
        return self._listed

    def _member(self, path: Mounted) -> Member:
        folder, _, name = path.inner.rpartition("/")
        if (rows := self._rows.get(folder)) is None:
            rows = self._rows[folder] = self._listing().rows(folder)
        if name not in rows:
            return NO_MEMBER
        return Member(*self._listing().members[rows[name]].tolist())

    def _required(self, path: Mounted) -> Member:
        if (member := self._member(path)).method == members.MISSING:
            raise _not_found(path)
        return member

    def _data_of(self, member: Member) -> tuple[str, int]:
        """The file of a disk or server in which the member's data lies, and its offset."""
        own = fs.real(self.root)
        file, start = fs.extent(copies.unpack_archive(own) if self.is_packed else own)
        start += member.start
        if member.method == members.IN_TAR:
            return file, start
        with fs.open_file(file) as whole:
            header = fs.read_at(whole, start, members.HEADER_BYTES)
        return file, start + members.header_length(header, member)

    def _unpacked(self, path: Mounted) -> Iterator[bytes]:
        with _naming(path):
            file, start = self._data_of(member := self._required(path))
            with fs.open_file(file) as whole:
                whole.seek(start)
                yield from members.unpacked(whole, member)


def archives_around(path: str) -> list[str]:
    """The archives that a path lies in, from the inside out."""
    found: list[str] = []
    path = fs.real(path)
    while isinstance(path, Mounted):
        found.append(path := fs.real(path.mount.root))
    return found


def _not_found(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, "the archive holds nothing of this name", str(path))


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except Damage as error:
        raise FormatError(f"cannot read {path}: {error}.") from None
