"""Finding the image files in folders."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from feedline.progress import progress
from feedline.sources.fetched import Indices
from feedline.sources.index_cache import Index, Watch, cached_index
from feedline.sources.paths import is_clutter
from feedline.sources.texts import Texts

# HEIC needs a Pillow plug-in. Listing it gives an error where leaving it out would lose samples
# in silence.
_IMAGE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "dib", "gif", "tif", "tiff"}
_IMAGE_SUFFIXES |= {"webp", "ppm", "pgm", "pbm", "pnm", "tga", "jp2", "j2k", "avif", "heic", "heif"}
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL
)
_LARGE_FOLDER = 5_000


def has_image_suffix(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in _IMAGE_SUFFIXES


def first_bytes(path: str, count: int) -> bytes:
    """The start of a file, or nothing where it is no regular file."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(count)


def is_image_start(data: bytes) -> bool:
    return _IMAGE_START.match(data) is not None


def starts_like_an_image(path: str) -> bool:
    try:
        return is_image_start(first_bytes(path, 16))
    except PermissionError:
        return False


@dataclass(frozen=True)
class Children:
    """The names directly in a folder, sorted. Files with an image's suffix are only counted."""

    folders: list[str]
    other_files: list[str]
    image_count: int


def children(folder: str) -> Children:
    def sort(entries: Iterator[os.DirEntry[str]]) -> Children:
        folders, others, images = [], [], 0
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if _is_folder(entry):
                folders.append(entry.name)
            elif has_image_suffix(entry.name):
                images += 1
            else:
                others.append(entry.name)
        return Children(sorted(folders), sorted(others), images)

    def build(watch: Watch) -> Index:
        watch(folder)
        with os.scandir(folder) as entries:
            return Index(facts=vars(sort(entries)))

    with os.scandir(folder) as entries:
        start = list(islice(entries, _LARGE_FOLDER))
    if len(start) < _LARGE_FOLDER:
        return sort(iter(start))
    return Children(**cached_index("children-1", [folder], build).facts)


def holds_images(folder: str, watch: Watch = lambda path: None) -> bool:
    """Whether there is an image at any depth. It stops at the first."""
    pending, seen = [folder], _identities_above(os.path.dirname(folder))
    while pending:
        if not _enter(current := pending.pop(), seen, watch):
            continue
        with os.scandir(current) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if _is_folder(entry):
                    pending.append(entry.path)
                elif _is_image(entry):
                    return True
    return False


@dataclass(frozen=True)
class Tree:
    """The images under a folder: those directly in it, then each subfolder's in turn.

    `counts` has the number in each of `folders`. Subfolders that hold something but no image are
    left out, and empty ones are kept.
    """

    names: Texts
    loose_count: int
    folders: list[str]
    counts: Indices


def list_tree(root: str) -> Tree:
    """The order is that of torchvision's ImageFolder. The listing is cached."""
    index = cached_index("tree-1", [root], lambda watch: _scan_tree(root, watch))
    facts = index.facts
    return Tree(index.texts["names"], facts["loose"], facts["folders"], index.arrays["counts"])


def _scan_tree(root: str, watch: Watch) -> Index:
    watch(root)
    loose, subfolders, _ = _scan(root, watch)
    above = _identities_above(root)
    counts: dict[str, int] = {}

    def names() -> Iterator[str]:
        yield from loose
        with progress(f"Listing {root}", len(subfolders)) as advance:
            for top in subfolders:
                found, other_files = _scan_branch(root, top, set(above), watch)
                if any(found.values()) or (list(found) == [top] and not other_files):
                    counts[top] = sum(map(len, found.values()))
                for folder in sorted(found):
                    yield from (f"{folder}/{name}" for name in found[folder])
                advance(1)

    texts = Texts.pack(names())
    return Index(
        {"counts": np.array(list(counts.values()), np.int64)},
        {"names": texts},
        {"loose": len(loose), "folders": list(counts)},
    )


def _scan_branch(
    root: str, top: str, seen: set[tuple[int, int]], watch: Watch
) -> tuple[dict[str, list[str]], int]:
    """The images in each folder from `top` down, and the number of other files."""
    found, other_files, pending = {}, 0, [top]
    while pending:
        folder = pending.pop()
        if _enter(path := os.path.join(root, folder), seen, watch):
            found[folder], subfolders, others = _scan(path, watch)
            other_files += others
            below = [f"{folder}/{name}" for name in reversed(subfolders)]
            # Links wait until the end, so that a folder is listed under its real name.
            pending[:0] = [name for name in below if os.path.islink(os.path.join(root, name))]
            pending += [name for name in below if not os.path.islink(os.path.join(root, name))]
    return found, other_files


def _scan(folder: str, watch: Watch) -> tuple[list[str], list[str], int]:
    images, folders, others = [], [], 0
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if _is_folder(entry):
                folders.append(entry.name)
            elif _is_image(entry):
                images.append(entry.name)
            else:
                others += 1
                if entry.is_symlink():  # Its target may yet appear, which the folder won't show.
                    watch(entry.path)
    return sorted(images), sorted(folders), others


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _is_image(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    return has_image_suffix(name) or ("." not in name and starts_like_an_image(entry.path))


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _identities_above(folder: str) -> set[tuple[int, int]]:
    """A folder and all that contain it: a link to any of them is a loop."""
    paths = {Path(folder), Path(folder).resolve()}
    return {_identity(each) for path in paths for each in (path, *path.parents)}


def _enter(folder: str, seen: set[tuple[int, int]], watch: Watch) -> bool:
    if (identity := _identity(folder)) in seen:
        return False
    seen.add(identity)
    watch(folder)
    return True
