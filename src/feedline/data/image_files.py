"""Samples that are one image file each: the source behind folders, lists and tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np

from feedline.data.fetched import Column, Fetched, without
from feedline.data.ragged import MultiHot
from feedline.data.source import Source, StoredColumn, select, take
from feedline.errors import SampleError, StorageError
from feedline.fields.text import caption_in
from feedline.io import fs
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.deferred import Contents
from feedline.io.file_reader import FileTable, Read
from feedline.io.remote.ranges import Access, Need
from feedline.util.digest import digest
from feedline.util.texts import TextLists, Texts
from feedline.util.wording import warn

#: The field of captions.
CAPTION = "text"


class MoreColumns(Protocol):
    """Values that are stored with the samples, and are read only when `column` asks for them."""

    @property
    def names(self) -> Sequence[str]: ...

    def column(self, name: str) -> Column: ...


class ImageFiles(Source):
    more: MoreColumns | None = None
    #: Those of all columns, where a table names the files.
    titles: Sequence[str] = ()

    def __init__(
        self,
        files: FileTable,
        columns: Mapping[str, StoredColumn],
        classes: tuple[str, ...] | None = None,
        others: Mapping[str, FileTable] | None = None,
    ) -> None:
        """`others` has the files of masks, maps, further images and captions, by field."""
        self.files, self.columns, self.classes = files, dict(columns), classes
        self.others = dict(others or {})
        self.fields = (*columns, *self.others)
        #: By field, the `MaskTable` that follows each of its files.
        self.trailers: dict[str, bytes] = {}
        #: For each sample, why it is known to be bad, or "".
        self.faults: Texts | None = None

    def add_column(self, name: str, column: StoredColumn) -> None:
        """Only while the dataset is being opened."""
        self.columns[name] = column
        self.fields = (*self.columns, *self.others)

    def add_files(self, name: str, files: FileTable) -> None:
        """Only while the dataset is being opened."""
        self.others[name] = files
        self.fields = (*self.columns, *self.others)

    def __len__(self) -> int:
        return len(self.files)

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        fields: dict[str, Column] = {}
        causes: dict[int, str] = {}
        for name in self.others:  # They are copied out before the images take the arena.
            fields[name], own_causes = self._read_others(name, indices, arena)
            indices, causes = indices[: len(fields[name])], own_causes | causes
        headers = self.files.read_headers(Contents(), indices) if arena.defers else None
        read = headers or self.files.read_whole(indices, arena)
        data, errors, served = read.data, read.errors, indices[: read.count]
        if self.faults is not None:
            bad = np.flatnonzero(self.faults.bounds[served + 1] - self.faults.bounds[served])
            causes |= dict(zip(bad.tolist(), self.faults.take(served[bad]), strict=True))
        if self.others or causes:
            fields = {name: column[: read.count] for name, column in fields.items()}
            errors = {row: cause for row, cause in causes.items() if row < read.count} | errors
        for name, column in self.columns.items():
            fields[name] = take(column, served)
        return Fetched(read.count, [without(data, errors)], fields, errors)

    def image_starts(self, indices: Indices, count: int, arena: Arena) -> Read | None:
        files = indices[:1024]
        try:
            return self.files.read_ranges(files, 0 * files, np.full_like(files, count), arena)
        except StorageError:  # If a file is only missing, `fetch` makes it a bad sample.
            return self.files.read_whole(files, arena)

    def metadata(self) -> tuple[str, ...]:
        return tuple(self.more.names) if self.more else ()

    def column(self, name: str) -> Column:
        if self.more and name not in ("name", *self.fields):
            return self.more.column(name)
        everything = np.arange(len(self))
        if name not in self.others:
            return select(self.columns.get(name, self.files.names), everything)
        found: list[Any] = []
        arena = Arena()
        while len(found) < len(self):
            more, errors = self._read_others(name, everything[len(found) :], arena)
            for row, cause in errors.items() if name != CAPTION else ():
                raise SampleError(f"{self.locate(len(found) + row)}: {cause}")
            found += more
        return found

    def locate(self, index: int) -> str:
        return self.files.path(index)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return sum((files.accesses for files in self.others.values()), self.files.accesses)

    def needs(self, indices: Indices) -> list[Need]:
        tables = (*self.others.values(), self.files)
        return [need for files in tables for need in files.needs_whole(indices)]

    def stamps(self, indices: Indices) -> Stamps | None:
        stamps = self.files.stamps(indices) + self._extras_stamp
        for place, files in enumerate(self.others.values()):
            stamps = stamps + files.stamps(indices) * np.uint64(2 * place + 3)
        return stamps

    @cached_property
    def _extras_stamp(self) -> np.uint64:
        """A table's other columns can change while its files and labels stay as they are."""
        extras = [column for name, column in self.columns.items() if name != "label"]
        parts = [*extras, *self.trailers.values(), *filter(None, [self.faults])]
        return np.uint64(int(digest(parts)[:16], 16) if parts else 0)

    def fingerprint(self) -> str:
        names = [files.names for name, files in self.others.items() if name != CAPTION]
        others: list[object] = [*names, *self.trailers.values()] or [None]
        return digest(self.files.names, self.classes, self.columns.get("label"), *others)

    def _read_others(
        self, name: str, indices: Indices, arena: Arena
    ) -> tuple[list[Any], dict[int, str]]:
        files = self.others[name]
        read = files.read_whole(indices, arena)
        errors = {r: f"its {name} {files.path(indices[r])}: {e}" for r, e in read.errors.items()}
        contents = read.as_bytes()
        if trailer := self.trailers.get(name):
            return [content + trailer for content in contents], errors
        if name != CAPTION:
            return contents, errors
        captions = [""] * len(contents)
        for row, content in enumerate(contents):
            try:
                if self.faults is None or not self.faults[indices[row]]:
                    captions[row] = caption_in(content)
            except UnicodeDecodeError:
                errors[row] = f"its caption {files.path(indices[row])} is not UTF-8 text"
        return captions, errors


def cached_files(
    kind: str, key: list[Any], build: Callable[[Watch, Callable[[str], None]], ImageFiles]
) -> ImageFiles:
    """Like `cached_index`. The warnings that `build` gives are repeated at every later open."""

    def to_index(watch: Watch) -> Index:
        warnings: list[str] = []
        source = build(watch, warnings.append)
        tables = {"image": source.files, **source.others}
        index = Index(texts={name: table.names for name, table in tables.items()})
        index.facts = {
            "roots": {name: table.root for name, table in tables.items()},
            "columns": list(source.columns),
            "classes": source.classes,
            "origin": source.label_origin,
            "titles": list(source.titles),
            "trailers": {name: trailer.hex() for name, trailer in source.trailers.items()},
            "warnings": warnings,
        }
        if source.faults is not None:
            index.texts["/faults"] = source.faults
        for name, column in source.columns.items():
            if isinstance(column, MultiHot):
                index.facts["width"], index.arrays["/counts"] = column.width, column.counts
                index.arrays[name] = column.flat
            elif isinstance(column, TextLists):
                index.texts[name], index.arrays["/starts"] = column.texts, column.starts
            elif isinstance(column, np.ndarray):
                index.arrays[name] = column
            else:
                index.texts[name] = Texts.pack(cast(list[str], column))
        return index

    index = cached_index(kind, key, to_index)
    facts, arrays, texts = index.facts, index.arrays, index.texts
    for message in facts["warnings"]:
        warn(message)
    stored: dict[str, StoredColumn] = {**arrays, **texts}
    if "width" in facts:
        stored["label"] = MultiHot(arrays["/counts"], arrays["label"], facts["width"])
    if "/starts" in arrays:
        stored[CAPTION] = TextLists(texts[CAPTION], arrays["/starts"])
    roots = {name: fs.restored(root, key[0][0]) for name, root in facts["roots"].items()}
    files = {name: FileTable.under(root, texts[name]) for name, root in roots.items()}
    columns = {name: stored[name] for name in facts["columns"]}
    classes = None if facts["classes"] is None else tuple(facts["classes"])
    source = ImageFiles(files.pop("image"), columns, classes, files)
    source.label_origin, source.faults = facts["origin"], texts.get("/faults")
    source.titles = facts["titles"]
    source.trailers = {name: bytes.fromhex(own) for name, own in facts["trailers"].items()}
    return source
