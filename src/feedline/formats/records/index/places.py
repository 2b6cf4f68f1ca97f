"""The two places of an index: the cache folder, and a hidden folder beside the shards."""

import contextlib
import io
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from feedline.errors import ArgumentError, FeedlineError, StorageError
from feedline.formats.records.index.catalogue import Addition, Catalogue, Pack, new_pack_name
from feedline.formats.records.index.pages import PagedRows
from feedline.formats.records.index.scanning import ROW_BYTES, Scanned, Summary, scan_shards
from feedline.formats.records.index.shard_index import ShardIndex
from feedline.formats.records.values import Framing
from feedline.io import fs
from feedline.io.arena import Indices
from feedline.io.cache.folder import cache_folder, label, locked, section, written_atomically
from feedline.io.cache.indexes import MAGIC
from feedline.io.file_reader import FileTable
from feedline.io.file_starts import read_index_file
from feedline.io.mapped import index_bytes
from feedline.io.pinned_files import size_and_version
from feedline.io.urls.site import Url
from feedline.util.digest import digest
from feedline.util.texts import Texts
from feedline.util.wording import warn

FOLDER = ".feedline-index"
#: Beside the shards, a pack ends at this size, and a build that is stopped keeps the full ones.
PACK_BYTES = 64 << 20
#: In the cache folder, each pack takes a map. Beyond so many, the smaller half become one.
MOST_CACHED_PACKS = 16

Scanner = Callable[[Framing, Sequence[str]], Iterable[Scanned]]
#: While this is set, `index_of` puts what it makes beside the shards, and scans with it.
publishing: ContextVar[Scanner | None] = ContextVar("publishing", default=None)


def index_of(
    paths: Sequence[str], files: FileTable, framing: Framing, check: Callable[[list[str]], None]
) -> ShardIndex:
    """Scans the shards that neither place knows as they are now, once `check` has seen them."""
    stamps = files.stamps(np.arange(len(files))).view(np.int64)
    cached, published = _Cached(files, stamps, framing), _Published(files, stamps, framing)
    index, scanner = ShardIndex(len(files)), publishing.get()

    def scans(shards: Indices) -> Iterator[Addition]:
        check(unknown := [paths[shard] for shard in shards.tolist()])
        results = (scanner or scan_shards)(framing, unknown) if unknown else ()
        return zip(files.names.take(shards), stamps[shards].tolist(), results, strict=True)

    if scanner:
        published.fill(index, paths)
        if len(new := index.missing()):
            cached.fill(known := ShardIndex(len(files)), cached.load())
            unscanned = np.intersect1d(new, known.missing())
            copies = _copied(known, files.names, np.setdiff1d(new, unscanned))
            published.add(itertools.chain(copies, scans(unscanned)))
            published.fill(index, paths)
        return index
    cached.fill(index, cached.load())
    if len(index.missing()):
        published.fill(index, paths)
    if len(index.missing()):
        with locked(cached.path):  # One process scans while the others wait.
            cached.fill(index, catalogue := cached.load())
            if len(new := index.missing()):
                cached.fill(index, cached.add(catalogue, partial(scans, new)))
    return index


def _copied(index: ShardIndex, names: Texts, shards: Indices) -> Iterator[Addition]:
    for shard in shards.tolist():
        yield names[shard], int(index.columns.stamp[shard]), index.scanned(shard)


class _Cached:
    """One catalogue has all the shards of a folder that were ever opened, in any selection."""

    def __init__(self, files: FileTable, stamps: Indices, framing: Framing) -> None:
        self._files, self._stamps = files, stamps
        self._folder = section(cache_folder(), "indexes")
        self.path = self._folder / f"shards-1-{digest(files.root, int(framing))}"
        self._held: dict[Pack, Indices] = {}

    def load(self) -> Catalogue:
        with contextlib.suppress(OSError, ValueError):
            return Catalogue.parse(index_bytes(self.path))
        return Catalogue(self._files.root)

    def fill(self, index: ShardIndex, catalogue: Catalogue) -> None:
        shards, entries = _listed(index, catalogue, self._files)
        is_current = catalogue.columns.stamp[entries] == self._stamps[shards]
        self._fill(index, shards[is_current], catalogue, entries[is_current])

    def add(self, catalogue: Catalogue, scans: Callable[[], Iterator[Addition]]) -> Catalogue:
        """Where the cache folder cannot be written, the new pack stays in memory."""
        name, before = new_pack_name(), catalogue.packs
        catalogue = self._without_stale(catalogue)
        try:
            with written_atomically(self._folder / name) as file:
                additions = itertools.chain(self._from_small_packs(catalogue), scans())
                catalogue = catalogue.with_pack(name, file, additions)
            self._rows(catalogue.packs[-1])  # Before anyone can clear it.
            with written_atomically(self.path) as file:
                catalogue.write(file)
        except FeedlineError:
            raise
        except OSError:
            catalogue = Catalogue(catalogue.root).with_pack(name, memory := io.BytesIO(), scans())
            self._held[catalogue.packs[-1]] = _as_rows(memory.getbuffer())
            return catalogue
        for path in self.path, self._folder / name:
            label(path, self._files.root)
        for pack in set(before) - set(catalogue.packs):
            for leftover in pack.name, f"{pack.name}.about":
                (self._folder / leftover).unlink(missing_ok=True)
        return catalogue

    def _fill(
        self, index: ShardIndex, shards: Indices, catalogue: Catalogue, entries: Indices
    ) -> None:
        found = Summary(*catalogue.table[entries].T)
        for number in np.unique(found.pack).tolist():
            if (rows := self._rows(catalogue.packs[number])) is not None:
                own = found.pack == number
                summaries = Summary(*(column[own] for column in found))._replace(
                    pack=np.zeros(own.sum(), np.int64)
                )
                index.add(shards[own], summaries, [rows], catalogue.surveys)

    def _rows(self, pack: Pack) -> Indices | None:
        """None if it was cleared or cut."""
        if pack not in self._held:
            with contextlib.suppress(OSError):
                if len(content := index_bytes(self._folder / pack.name)) == pack.rows * ROW_BYTES:
                    self._held[pack] = _as_rows(content.data)
        return self._held.get(pack)

    def _without_stale(self, catalogue: Catalogue) -> Catalogue:
        """Of the shards that were not asked for, only local ones are quick to look at."""
        if not fs.is_local(self._files.root):
            return catalogue
        everything = np.arange(len(catalogue.names))
        now = FileTable(str(self._files.root), catalogue.names).stamps(everything).view(np.int64)
        return catalogue.only(everything[now == catalogue.columns.stamp])

    def _from_small_packs(self, catalogue: Catalogue) -> Iterator[Addition]:
        if len(catalogue.packs) >= MOST_CACHED_PACKS:
            small = np.argsort([pack.rows for pack in catalogue.packs])[: MOST_CACHED_PACKS // 2]
            entries = np.flatnonzero(np.isin(catalogue.columns.pack, small))
            self._fill(index := ShardIndex(len(catalogue.names)), entries, catalogue, entries)
            yield from _copied(index, catalogue.names, np.setdiff1d(entries, index.missing()))


class _Published:
    def __init__(self, files: FileTable, stamps: Indices, framing: Framing) -> None:
        self._files, self._stamps = files, stamps
        self._folder = fs.join(files.root, FOLDER)
        self._name = f"{framing.name.lower()}-1"
        self._catalogue: Catalogue | None = None

    def fill(self, index: ShardIndex, paths: Sequence[str]) -> None:
        catalogue = self._load()
        shards, entries = _listed(index, catalogue, self._files)
        found = Summary(*catalogue.table[entries].T)
        # In a copy of the folder all versions differ, so there the sizes must do.
        is_copy, is_current = catalogue.root != self._files.root, np.ones(len(shards), bool)
        for row in np.flatnonzero(found.stamp != self._stamps[shards]).tolist():
            size, version = size_and_version(paths[shards[row]])
            is_current[row] = size == found.size[row] and (is_copy or version == found.version[row])
            found.version[row] = version
        if is_current.any():
            names = Texts.pack(pack.name for pack in catalogue.packs)
            sizes = np.array([pack.rows for pack in catalogue.packs])
            rows = PagedRows(FileTable.under(self._folder, names), sizes)
            found = found._replace(
                start=found.start + rows.bounds[found.pack],
                pack=np.zeros_like(found.pack),
                stamp=self._stamps[shards],
            )
            current = Summary(*(column[is_current] for column in found))
            index.add(shards[is_current], current, [rows], catalogue.surveys)

    def add(self, additions: Iterator[Addition]) -> None:
        if not fs.is_local(self._folder) and not isinstance(self._folder, Url):
            raise ArgumentError(f"{self._files.root} lies in an archive, which takes no index")
        catalogue = self._load()
        with self._written(self._name) as file:  # Fails before any scan if it cannot be written.
            catalogue.write(file)
        for first in additions:
            with self._written(name := new_pack_name()) as file:
                some = itertools.chain([first], additions)
                catalogue = catalogue.with_pack(name, file, some, PACK_BYTES)
            with self._written(self._name) as file:
                catalogue.write(file)
        self._catalogue = catalogue
        if isinstance(self._folder, Url):
            self._folder.site.forget()

    def _load(self) -> Catalogue:
        if self._catalogue is None:
            self._catalogue = Catalogue(str(self._files.root))
            # Some web servers answer every path with a file.
            if fs.read_start(path := fs.join(self._folder, self._name), len(MAGIC)) == MAGIC:
                try:
                    self._catalogue = Catalogue.parse(read_index_file(path))
                except (OSError, ValueError) as error:
                    warn(f"not using the index {path}: {error}")
        return self._catalogue

    @contextlib.contextmanager
    def _written(self, name: str) -> Iterator[IO[bytes]]:
        """A file that appears whole, and that others may read as they may the shards."""
        path = fs.join(self._folder, name)
        if isinstance(path, Url):
            with tempfile.NamedTemporaryFile() as draft:
                yield draft
                draft.flush()
                path.site.remote.upload(draft.name, path.site.address(path))
            return
        try:
            os.makedirs(self._folder, exist_ok=True)
            with written_atomically(Path(path), 0o666) as file:
                yield file
        except OSError as error:
            if isinstance(error, FeedlineError) or FOLDER not in str(error.filename or FOLDER):
                raise
            raise StorageError(f"cannot write the index {path}: {error.strerror}") from error


def _listed(index: ShardIndex, catalogue: Catalogue, files: FileTable) -> tuple[Indices, Indices]:
    """Those of the missing shards that the catalogue names, and their entries in it."""
    shards = index.missing() if len(catalogue.names) else np.arange(0)
    entries = catalogue.entries_of(files.names)[shards] if len(shards) else shards
    return shards[entries >= 0], entries[entries >= 0]


def _as_rows(content: memoryview) -> Indices:
    return np.frombuffer(content, np.int64).reshape(-1, 2)
