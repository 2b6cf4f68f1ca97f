"""Paths that lead into archives: `as_folder` enters one, and `with_archives` all in a folder."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import IO, cast

import numpy as np

from feedline import _native
from feedline.io import fs
from feedline.io.archives import members
from feedline.io.archives.archive import Archive, archives_around
from feedline.io.archives.members import NO_MEMBER, Member
from feedline.io.archives.table import MemberTable
from feedline.io.cache import copies
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import FileTable
from feedline.io.file_starts import first_bytes
from feedline.io.mounts import Mount, Mounted, MountedEntry
from feedline.io.pinned_files import pinned
from feedline.util.texts import Texts

_SUFFIX = re.compile(r"(?<=[^/])\.(zip|tar|tar\.(gz|bz2|xz)|tgz|tbz2?|txz)$", re.IGNORECASE)
_OTHER_ZIPS = (".npz", ".xlsx", ".ods", ".docx", ".pptx", ".pt", ".pth", ".ckpt", ".keras")
_PART = re.compile(r"(.*?)(part[-_. ]?\d+|[-_.]\d{3})", re.IGNORECASE)


def has_archive_suffix(name: str) -> bool:
    return _SUFFIX.search(name) is not None


def as_folder(file: str) -> str | None:
    """The same path as the folder of the archive's members, or None if it is no archive.

    The members are listed when they are first asked about.
    """
    if not fs.is_file(file):
        return None
    if not has_archive_suffix(file):
        head = first_bytes(file, copies.PACKED_HEAD)
        is_zip = head.startswith(members.HEADER_START) and not file.lower().endswith(_OTHER_ZIPS)
        if not (is_zip or _native.core.starts_tar(copies.unpacked_start(head, 512) or head)):
            return None
    return Mounted(file := fs.absolute(file), Archive(file))


def with_archives(folder: str) -> str:
    """The same folder, in which each archive at any depth is a folder too: train.zip is train."""
    if isinstance(folder, Mounted) and isinstance(folder.mount, ArchivesAsFolders):
        return folder
    return Mounted(folder := fs.absolute(folder), ArchivesAsFolders(folder))


def parts_as_folder(files: Sequence[str]) -> str | None:
    """The one folder that these archives make, if they are all the parts of a download."""
    folder = fs.parent(files[0])
    beside = fs.join_each(folder, filter(has_archive_suffix, fs.names_in(folder)))
    for name, parts in _joined_parts(list(map(Archive, beside))).items():
        if {part.root for part in parts} == set(files):
            return fs.join(with_archives(folder), name)
    return None


def into_archives(path: str) -> str:
    """For a path that a user wrote, which may go on within an archive, as data.zip/train does."""
    for slash in re.finditer("/", path):
        file, rest = path[: slash.start()], path[slash.end() :]
        if has_archive_suffix(file) and (inside := as_folder(fs.restored(file, path))):
            return into_archives(fs.join(inside, rest)) if rest else inside
    return path


def beside_archives(file: str) -> str | None:
    """The same file as `with_archives` shows it, if archives lie in its folder or the one above."""
    if not fs.is_file(file := fs.absolute(file)) or has_archive_suffix(file):
        return None
    for folder in fs.parent(fs.parent(file)), fs.parent(file):
        if fs.may_scan(folder) and any(map(has_archive_suffix, fs.names_in(folder))):
            return fs.restored(file, with_archives(folder))
    return None


class ArchivesAsFolders(Mount):
    """The folder `root` as it would be with each archive unpacked into a folder of its name.

    A top folder that repeats the name is passed over, and the parts of a large download, such as
    a-001.zip and a-002.zip, make one folder. An archive stays a file where something has its name
    already. A path may also go through an archive's full name, as those that `real` gives do.
    """

    def __init__(self, root: str) -> None:
        super().__init__(root)
        #: By their paths below the root: where folders really are, and their archives by name.
        self._folders: dict[str, list[str]] = {}
        self._archives: dict[str, dict[str, list[Archive]]] = {}

    def real(self, path: Mounted) -> str:
        return self._real(path.inner)[0]

    def is_dir(self, path: Mounted) -> bool:
        found = self._found(path.inner)[0]
        if isinstance(found, Archive) or fs.is_dir(found):
            return True
        return has_archive_suffix(found) and fs.is_file(found)

    def is_file(self, path: Mounted) -> bool:
        found = self._found(path.inner)[0]
        return not isinstance(found, Archive) and fs.is_file(found)

    def size(self, path: Mounted) -> int:
        return fs.size(self.real(path))

    def stamp(self, path: Mounted) -> list[int]:
        """Opens no archive, since all that lies in one has the archive's stamp."""
        found, inner = self._found(""), ""
        for name in filter(None, path.inner.split("/")):
            if isinstance(first := found[0], Archive) or archives_around(first):
                break
            if has_archive_suffix(first) and fs.is_file(first):
                break
            found = self._found(inner := os.path.join(inner, name))
        paths = (Mounted(one.root, one) if isinstance(one, Archive) else one for one in found)
        return [number for one in paths for number in fs.stamp(one)]

    def entries(self, folder: Mounted) -> Iterator[MountedEntry]:
        seen, archives = set[str](), list[str]()
        for real in self._folder(folder.inner):
            with fs.scan(real) as entries:
                for entry in (entry for entry in entries if entry.name not in seen):
                    seen.add(entry.name)
                    is_folder = fs.is_folder_entry(entry)
                    if has_archive_suffix(entry.name) and not is_folder:
                        archives.append(entry.name)
                    else:
                        yield MountedEntry(entry.name, folder, is_folder, entry.is_symlink())
        entered = set[str]()
        for name, parts in self._archives_in(folder.inner).items() if archives else ():
            files = {os.path.basename(part.root) for part in parts}
            if name not in seen and not files & entered:
                entered |= files
                yield MountedEntry(name, folder, True)
        yield from (MountedEntry(name, folder, False) for name in archives if name not in entered)

    def open_file(self, path: Mounted, blocks_ahead: int) -> IO[bytes]:
        return fs.open_file(self.real(path), blocks_ahead)

    def read_start(self, path: Mounted, count: int) -> bytes:
        return fs.read_start(self.real(path), count)

    def extent(self, path: Mounted) -> tuple[str, int]:
        return fs.extent(self.real(path))

    def table(self, folder: str, names: Texts) -> FileTable:
        if not f"{folder}/".startswith(f"{self.root.rstrip('/')}/"):
            return ArchivesAsFolders(folder).table(folder, names)
        root = Mounted(folder, self)
        index = cached_index("members-1", [root, names], lambda w: self._locate(root, names, w))
        if "places" not in index.arrays:
            return FileTable.under(self.real(root), names)
        archives = [self._file(text) for text in index.texts["archives"].tolist()]
        origins = [(archives_around(file) or [file])[-1] for file in archives]
        numbers = {file: number for number, file in enumerate(dict.fromkeys(origins))}
        return MemberTable(
            root,
            names,
            index.arrays["places"],
            index.arrays["owners"],
            archives,
            index.arrays["is_packed"].tolist(),
            pinned(list(numbers)),
            np.array([numbers[file] for file in origins]),
        )

    def _locate(self, root: Mounted, names: Texts, watch: Watch) -> Index:
        """An empty index where no file lies in an archive."""
        by_folder: dict[str, tuple[list[int], list[str]]] = {}
        for row, path in enumerate(names.tolist()):
            folder, _, name = path.rpartition("/")
            rows, own = by_folder.setdefault(os.path.join(root.inner, folder), ([], []))
            rows.append(row)
            own.append(name)
        folders: list[tuple[str, str]] = []
        for inner in by_folder:
            watch(fs.join(Mounted(self.root, self), inner.rstrip("/")))
            reals = self._folder(os.path.normpath(f"/{inner}").strip("/"))
            folders += ((inner, fs.real(real)) for real in reversed(reals))
        if not any(isinstance(real, Mounted) for _, real in folders):
            return Index()
        places, owners = np.tile(NO_MEMBER, (len(names), 1)), np.zeros(len(names), np.int64)
        archives: dict[tuple[str, bool], int] = {}
        for inner, real in folders:
            rows, own = by_folder[inner]
            if isinstance(real, Mounted):
                archive = cast(Archive, real.mount)
                found = archive.places(real.inner, own)
                held = np.flatnonzero(Member(*found.T).method != members.MISSING)
                key, chosen = (fs.real(archive.root), archive.is_packed), np.array(rows)[held]
                places[chosen], owners[chosen] = (
                    found[held],
                    archives.setdefault(key, len(archives)),
                )
                continue
            for row, file in zip(rows, fs.join_each(real, own), strict=True):
                if fs.is_file(file):
                    watch(file)
                    size = fs.size(file)
                    places[row] = Member(0, size, size, size, members.LOOSE)
                    owners[row] = archives.setdefault((file, False), len(archives))
        is_packed = np.array([packed for _, packed in archives])
        arrays = {"places": places, "owners": owners, "is_packed": is_packed}
        return Index(arrays, {"archives": Texts.pack(file for file, _ in archives)})

    def _file(self, text: str) -> str:
        """The file that `real` spelled so, although the root shows it as a folder."""
        file = fs.real(fs.restored(text, Mounted(self.root, self)))
        while isinstance(file, Mounted) and not file.inner:
            file = fs.real(file.mount.root)
        return file

    def _found(self, inner: str) -> Sequence[str | Archive]:
        """Real paths, or archives that stand for a folder. Only parts give more than one."""
        if not inner:
            return [self.root]
        above, _, name = inner.rpartition("/")
        paths = [fs.join(folder, name) for folder in self._folder(above)]
        return list(filter(fs.exists, paths)) or self._archives_in(above).get(name) or paths[:1]

    def _real(self, inner: str) -> list[str]:
        def real(found: str | Archive) -> str:
            if not isinstance(found, Archive):
                return fs.real(found)
            tops, name = found.top_folders(), os.path.basename(inner).lower()
            count = next((n for n, top in enumerate(tops, 1) if top.lower() == name), 0)
            return fs.join(Mounted(found.root, found), *tops[:count])

        return list(map(real, self._found(inner)))

    def _folder(self, inner: str) -> list[str]:
        if inner not in self._folders:
            reals = self._real(inner)
            self._folders[inner] = [(has_archive_suffix(r) and as_folder(r)) or r for r in reals]
        return self._folders[inner]

    def _archives_in(self, inner: str) -> dict[str, list[Archive]]:
        """By the folder that they stand for. Those that parts make together come first."""
        if inner not in self._archives:
            single: dict[str, list[Archive]] = {}
            for folder in filter(fs.is_dir, self._folder(inner)):
                for name in filter(has_archive_suffix, fs.names_in(folder)):
                    if not fs.is_dir(file := fs.join(folder, name)):
                        # Of train.tar and train.tar.gz, the first counts.
                        single.setdefault(_SUFFIX.sub("", name), [Archive(file)])
            self._archives[inner] = _joined_parts([one for (one,) in single.values()])
            for name, one in single.items():
                self._archives[inner].setdefault(name, one)
        return self._archives[inner]


def _joined_parts(archives: list[Archive]) -> dict[str, list[Archive]]:
    """Those that are numbered as parts and all have one top folder, by that folder's name."""
    downloads: dict[str, list[Archive]] = {}
    for archive in archives:
        if numbered := _PART.fullmatch(_SUFFIX.sub("", os.path.basename(archive.root))):
            downloads.setdefault(numbered[1], []).append(archive)
    joined: dict[str, list[Archive]] = {}
    for parts in downloads.values():
        top = parts[0].top_folders()[:1] if len(parts) > 1 else []
        if top and all(part.top_folders()[:1] == top for part in parts):
            joined.setdefault(top[0], []).extend(parts)
    return joined
