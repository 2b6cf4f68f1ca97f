"""Labels in a small file for each image: 7.cls or 7.txt, beside 7.jpg or in labels/."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedline.data.classes import in_label_order, labels_of
from feedline.data.image_files import ImageFiles, cached_files
from feedline.errors import FormatError
from feedline.formats.discovery.listing import list_tree
from feedline.formats.images.layout import is_generic_name
from feedline.io import fs
from feedline.io.cache.indexes import Watch
from feedline.io.file_reader import FileTable

# A number, or a name of up to three words. Sentences, tags and boxes are not.
_LABEL = re.compile(r"(?!(an?|the) )-?\w[\w'./-]*( [^\W\d][\w'./-]*){0,2}", re.IGNORECASE)
_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_LONGEST, _SNIFFED = 256, 8


class _Place(NamedTuple):
    """The label file of `images`/7.jpg is `labels`/7`suffix`."""

    images: str
    labels: str
    suffix: str

    def file_of(self, image: str) -> str:
        name = image.removeprefix(f"{self.images}/")
        return fs.join(self.labels, os.path.splitext(name)[0] + self.suffix)


def with_label_files(
    files: FileTable, where: str, splits: list[str], classes: tuple[str, ...] | None
) -> ImageFiles | None:
    """The images with their labels, or None if they have no such files."""
    if not (place := _place(files)):
        return None

    def build(watch: Watch, warn: object) -> ImageFiles:
        if not (own := _labels(files, place, watch)):
            return ImageFiles(files, {})
        stated = list(filter(None, own))
        for split in (split for split in splits if split != files.root):
            others = FileTable.under(split, list_tree(split, watch).names)
            if len(others) and others.path(0) != files.path(0) and (theirs := _place(others)):
                stated += filter(None, _labels(others, theirs, watch))
        are_numbers = all(map(_NUMBER.fullmatch, stated))
        # Beside the images, a text file is a caption, unless a few names come again and again.
        is_sure = are_numbers or place.suffix == ".cls" or place.labels != place.images
        if not (is_sure or 1 < len(set(stated)) <= len(stated) / 2):
            return ImageFiles(files, {})
        if "" in own:
            raise FormatError(
                f"{where} has a file with the label of most images, but "
                f"{place.file_of(files.path(own.index('')))} is missing or holds no single label. "
                "Correct it, or pass label=False for the images alone."
            )
        if are_numbers and not set(own) <= set(classes or ()):
            dtype = np.int64 if all(float(label).is_integer() for label in stated) else np.float32
            source = ImageFiles(files, {"label": np.array(own, float).astype(dtype)}, classes)
        else:
            names = classes or in_label_order(set(stated))
            labels = np.array(labels_of(where, own, names), np.int64)
            source = ImageFiles(files, {"label": labels}, names)
        source.label_origin = f"a {place.suffix} file for each image"
        return source

    key = [[files.root], files.names, list(place), splits, classes]
    source = cached_files("label-files-1", key, build)
    return source if "label" in source.fields else None


def _place(files: FileTable) -> _Place | None:
    for image in map(files.path, sorted({0, len(files) // 2})):
        for place in _places(files.root, image):
            with contextlib.suppress(PermissionError):
                if fs.is_file(place.file_of(image)):
                    return place
    return None


def _places(root: str, image: str) -> Iterator[_Place]:
    """labels/ lies beside images/, which may hold the splits, or else among the images."""
    folder = fs.parent(image)
    tops = [top for top in (folder, fs.parent(folder)) if is_generic_name(os.path.basename(top))]
    folders = [(top, fs.join(fs.parent(top), "labels")) for top in tops[:1]]
    folders += [(root, fs.join(root, "labels")), (root, root)]
    return (_Place(*own, suffix) for suffix in (".cls", ".txt") for own in folders)


def _labels(files: FileTable, place: _Place, watch: Watch) -> list[str]:
    """For each image its label, or "". Empty if the files are about something else."""

    def read(path: str) -> str:
        start = fs.read_start(path, _LONGEST) if fs.is_file(path) else b""
        text = start.decode("utf-8-sig", "replace").strip()
        is_line = len(start) < _LONGEST and text.isprintable() and "\ufffd" not in text
        return text if is_line and (place.suffix == ".cls" or _LABEL.fullmatch(text)) else ""

    labels: list[str] = []
    for step in (max(len(files) // _SNIFFED, 1), 1):  # A few files first, as most are captions.
        paths = [place.file_of(files.path(row)) for row in range(0, len(files), step)]
        for path in paths:
            watch(path)
        labels = list(fs.each(read, paths))
        if 4 * labels.count("") > len(labels):
            return []
    return labels
