"""The source over a table of annotations, whichever format it was read from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.fetched import BOX_FRAME, Column, Fetched, Group, kept
from feedline.data.image_files import ImageFiles
from feedline.data.ragged import RaggedArray
from feedline.data.source import StoredColumn, take
from feedline.formats.annotations.images import header_sizes
from feedline.formats.annotations.options import check_options
from feedline.formats.annotations.table import Annotations, stamp_of
from feedline.formats.discovery.request import Request
from feedline.io import fs
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import FileTable
from feedline.util.texts import TextLists, Texts
from feedline.util.wording import warn


def open_annotations(
    request: Request, paths: list[str], read: Callable[[Annotations], None], *shaped_by: Any
) -> "AnnotatedImages":
    """`read` runs once, and its result lasts until one of the files that it has read changes.

    `paths` are the files or folders that it starts from, and `shaped_by` is all else that it
    depends on besides the arguments.
    """
    check_options(request.options)

    def build(watch: Watch) -> Index:
        for path in paths:
            watch(path)
        read(annotations := Annotations(request, watch))
        return annotations.to_index()

    def is_current(index: Index) -> bool:
        for number, (root, stamp) in enumerate(index.facts["read"]):
            names = index.texts[f"read/{number}"]
            try:
                if stamp != stamp_of(FileTable.under(fs.restored(root, paths[0]), names)):
                    return False
            except FileNotFoundError:
                return False
        return True

    key = [paths, request.classes, sorted(request.options.items()), *shaped_by]
    index = cached_index("annotations-1", key, build, is_current=is_current)
    for message in index.facts["warnings"]:
        warn(message)
    source = AnnotatedImages(index, fs.restored(index.facts["root"], paths[0]))
    source.label_origin = f"the annotations in {paths[0]}"
    return source


class AnnotatedImages(ImageFiles):
    def __init__(self, index: Index, root: str) -> None:
        arrays, texts, facts = index.arrays, index.texts, index.facts
        self._names, self._sources = texts["name"], texts["sources"]
        self._frames, self._fingerprint = arrays[BOX_FRAME], facts["fingerprint"]
        files = FileTable.under(root, _existing(self._names, arrays["missing"]))
        columns = {name: _column(index, name) for name in facts["fields"]}
        super().__init__(files, columns, facts["classes"] and tuple(facts["classes"]))
        self.kinds, self.faults = facts["kinds"], texts["faults"]

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        fetched = super().fetch(indices, arena)
        if "boxes" in self.fields:
            (files,) = fetched.images
            fetched.fields[BOX_FRAME] = self._frames[indices[: fetched.count]]
            if errors := self._other_sizes(files, indices):
                fetched.images = [kept(files, ~np.isin(files.rows, list(errors)))]
                fetched.errors |= errors
        return fetched

    def column(self, name: str) -> Column:
        return self._names.tolist() if name == "name" else super().column(name)

    def locate(self, index: int) -> str:
        return fs.join(self.files.root, self._names[index])

    def sizes(self, indices: Indices) -> Indices:
        sizes: Indices = np.maximum(self._frames[indices], 0)
        if (unknown := sizes[:, 0] == 0).any():
            sizes[unknown] = super().sizes(indices[unknown])
        return sizes

    def stamps(self, indices: Indices) -> Stamps | None:
        return self.files.stamps(indices) + np.uint64(int(self._fingerprint[:16], 16))

    def fingerprint(self) -> str:
        return str(self._fingerprint)

    def _other_sizes(self, files: Group, indices: Indices) -> dict[int, str]:
        """By row, the images that do not have their stated size, stored or upright."""
        stated = self._frames[indices[files.rows]]
        if not (stated > 0).any():
            return {}
        found, is_swapped = header_sizes(files)
        is_turned = is_swapped & (stated == found[:, ::-1]).all(1)
        differs = (stated != found).any(1) & ~is_turned & (stated[:, 0] > 0) & (found[:, 0] > 0)
        causes = {}
        for place in np.flatnonzero(differs).tolist():
            index = int(indices[row := int(files.rows[place])])
            source = self._sources[index if len(self._sources) > 1 else 0]
            own, other = (f"{width}x{height}" for height, width in (found[place], stated[place]))
            image_id = take(self.columns["image_id"], np.array([index]))[0]
            causes[row] = f"it is {own}, but {source} states {other} for image {image_id}"
        return causes


def _column(index: Index, name: str) -> StoredColumn:
    key, counts = f"field/{name}", index.arrays.get(f"counts/{name}")
    if key in index.arrays:
        return index.arrays[key] if counts is None else RaggedArray(counts, index.arrays[key])
    texts = index.texts[key]
    return texts if counts is None else TextLists(texts, np.append(0, counts.cumsum()))


def _existing(names: Texts, missing: Indices) -> Texts:
    """Another name stands in for each missing one, as a table of objects holds no such names."""
    if not len(missing):
        return names
    rows = np.arange(len(names))
    rows[missing] = np.delete(rows, missing)[0]
    return Texts.pack(names.take(rows))
