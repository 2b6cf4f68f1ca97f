"""Finding the image files in folders."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from feedline.io import fs
from feedline.io.arena import Indices
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_starts import files_that, first_bytes
from feedline.io.paths import is_clutter, is_new_store
from feedline.util.digest import digest
from feedline.util.progress import progress
from feedline.util.texts import Texts
from feedline.util.wording import counted, some, warn

# HEIC needs a Pillow plug-in. Listing it gives an error where leaving it out would lose samples
# in silence.
_IMAGE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "dib", "gif", "tif", "tiff"}
_IMAGE_SUFFIXES |= {"webp", "ppm", "pgm", "pbm", "pnm", "tga", "jp2", "j2k", "avif", "heic", "heif"}
_UNREAD_SUFFIXES = {"jxl", "jxr", "jpx", "jpf", "j2c", "mpo", "dcm", "dicom", "nii", "nrrd", "svs"}
_UNREAD_SUFFIXES |= {"ndpi", "fits", "exr", "hdr", "pfm", "psd", "svg", "ico", "pcx", "qoi", "dds"}
_UNREAD_SUFFIXES |= {"dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2"}
_SNIFFED_SUFFIXES = 8
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL
)
_LARGE_FOLDER = 5_000
CAPTION_SUFFIXES = (".txt", ".caption")

#: The subfolders and the files with an image's suffix, both sorted, and the other files.
Entries = tuple[list[str], list[str], list[fs.Entry]]


@dataclass
class _Kept:
    #: By folder: what it was like when it was listed, and its entries.
    entries: dict[str, tuple[object, Entries]] = field(default_factory=dict)
    #: The same for `children`, which many layouts ask for.
    children: dict[str, tuple[object, "Children"]] = field(default_factory=dict)


_kept: ContextVar[_Kept | None] = ContextVar("kept", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Within this, a folder that the survey has listed is not listed again for its images."""
    token = _kept.set(_Kept())
    try:
        yield
    finally:
        _kept.reset(token)


def read_folder(folder: str, keep: bool = False) -> Entries:
    """For the builder of an index, after it has watched the folder."""
    kept = (_kept.get() or _Kept()).entries
    if folder in kept and kept[folder][0] == _state(folder):
        return kept[folder][1]
    state = _state(folder) if keep else None
    with fs.scan(folder) as entries:
        found = _sort(entries)
    if keep:
        kept[folder] = state, found
    return found


def _state(folder: str) -> object:
    # The digest tells apart two views of one archive, whose paths are equal as text.
    return digest(folder), fs.stamp(folder)


def has_image_suffix(name: str) -> bool:
    if "?" in name and name.startswith(("http://", "https://")):  # A signed URL in a table.
        name = name.partition("?")[0]
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in _IMAGE_SUFFIXES


def is_image_start(data: bytes) -> bool:
    return _IMAGE_START.match(data) is not None


def starts_like_an_image(path: str) -> bool:
    try:
        return is_image_start(first_bytes(path, 16))
    except PermissionError:
        return False


def images_among(paths: list[str]) -> list[str]:
    return files_that(starts_like_an_image, paths)


@dataclass(frozen=True)
class Children:
    """The names directly in a folder, sorted. Files with an image's suffix are only counted."""

    folders: list[str]
    other_files: list[str]
    image_count: int


def children(folder: str) -> Children:
    kept, state = (_kept.get() or _Kept()).children, _state(folder)
    if folder not in kept or kept[folder][0] != state:
        kept[folder] = state, _list_children(folder)
    return kept[folder][1]


def _list_children(folder: str) -> Children:
    def summary(folders: list[str], images: list[str], others: list[fs.Entry]) -> Children:
        return Children(folders, sorted(entry.name for entry in others), len(images))

    def build(watch: Watch) -> Index:
        watch(folder)
        return Index(facts=vars(summary(*read_folder(folder, keep=True))))

    with fs.scan(folder) as entries:
        start = list(islice(entries, _LARGE_FOLDER))
    if len(start) < _LARGE_FOLDER:
        return summary(*_sort(start))
    return Children(**cached_index("children-1", [folder], build).facts)


def holds_images(folder: str, watch: Watch = lambda path: None) -> bool:
    """Whether there is an image at any depth. It stops at the first."""
    pending, seen = [folder], fs.identities_above(fs.parent(folder))
    while pending:
        if not _enter(current := pending.pop(), seen, watch):
            continue
        with fs.scan(current) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if _is_folder(entry):
                    pending.append(entry.path)
                elif has_image_suffix(entry.name) or (
                    "." not in entry.name and starts_like_an_image(entry.path)
                ):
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
    #: Every folder at any depth, from the top one (""), and how many of `names` lie directly in it.
    all_folders: Texts
    all_counts: Indices
    #: The files that may be captions.
    text_files: Texts


def list_tree(root: str, watch: Watch | None = None) -> Tree:
    """The order is that of torchvision's ImageFolder. The listing is cached.

    An index that is built from the listing passes its `watch`, and then gets no warning.
    """
    index = _tree_index(root)
    facts, arrays, texts = index.facts, index.arrays, index.texts
    if watch:
        for folder in texts["all folders"].tolist():
            watch(fs.join(root, folder) if folder else root)
    elif unread := facts["unread"]:
        warn(f"{root}: leaving out {unread}")
    top = facts["loose"], facts["folders"], arrays["counts"]
    return Tree(texts["names"], *top, texts["all folders"], arrays["all"], texts["text files"])


def unread_images(root: str) -> str:
    """Words about the images under a folder that their suffix rules out, if there are any."""
    return str(_tree_index(root).facts.get("unread", ""))


def _tree_index(root: str) -> Index:
    fs.expect_tree(root)
    return cached_index("tree-2", [root], lambda watch: _scan_tree(root, watch))


def _scan_tree(root: str, watch: Watch) -> Index:
    watch(root)
    loose, subfolders, others = _scan(root, watch)
    above = fs.identities_above(root)
    counts: dict[str, int] = {}
    all_counts = {"": len(loose)}

    def names() -> Iterator[str]:
        yield from loose
        with progress(f"Listing {root}", len(subfolders)) as advance:
            for top in subfolders:
                found, other_files = _scan_branch(root, top, set(above), watch)
                others.extend(other_files)
                if any(found.values()) or (
                    list(found) == [top]
                    and not other_files
                    and not is_new_store(fs.join(root, top))
                ):
                    counts[top] = sum(map(len, found.values()))
                for folder in sorted(found):
                    all_counts[folder] = len(found[folder])
                    yield from (f"{folder}/{name}" for name in found[folder])
                advance(1)

    texts = Texts.pack(names())
    start = len(os.path.join(root, ""))
    text_files = (path[start:] for path in others if path.lower().endswith(CAPTION_SUFFIXES))
    return Index(
        {
            "counts": np.array(list(counts.values()), np.int64),
            "all": np.array(list(all_counts.values()), np.int64),
        },
        {
            "names": texts,
            "all folders": Texts.pack(all_counts),
            "text files": Texts.pack(sorted(text_files)),
        },
        {"loose": len(loose), "folders": list(counts), "unread": _unread(others)},
    )


def _unread(others: list[str]) -> str:
    """Words about the other files that are images, by their suffix or by one file's content."""
    examples = {os.path.splitext(path)[1].lower(): path for path in sorted(others, reverse=True)}
    counts = Counter(filter(None, (os.path.splitext(path)[1].lower() for path in others)))
    suffixes = [
        suffix
        for rank, (suffix, _) in enumerate(counts.most_common())
        if suffix[1:] in _UNREAD_SUFFIXES
        or (rank < _SNIFFED_SUFFIXES and starts_like_an_image(examples[suffix]))
    ]
    if not suffixes:
        return ""
    return (
        f"{counted(sum(counts[suffix] for suffix in suffixes), 'image')} with a suffix that "
        f"feedline does not read: {some(suffixes)}, as in {examples[suffixes[0]]}. Convert such "
        "files to PNG or JPEG, or rename those that are."
    )


def _scan_branch(
    root: str, top: str, seen: set[object], watch: Watch
) -> tuple[dict[str, list[str]], list[str]]:
    """The images in each folder from `top` down, and the paths of the other files."""
    found, other_files, pending = {}, [], [top]
    while pending:
        folder = pending.pop()
        if _enter(path := fs.join(root, folder), seen, watch):
            found[folder], subfolders, others = _scan(path, watch)
            other_files += others
            below = [f"{folder}/{name}" for name in reversed(subfolders)]
            # Links wait until the end, so that a folder is listed under its real name.
            pending[:0] = [name for name in below if fs.is_link(fs.join(root, name))]
            pending += [name for name in below if not fs.is_link(fs.join(root, name))]
    return found, other_files


def _scan(folder: str, watch: Watch) -> tuple[list[str], list[str], list[str]]:
    """The names of the images and of the subfolders, and the paths of the other files."""
    folders, images, others = read_folder(folder)
    unnamed = set(images_among([entry.path for entry in others if "." not in entry.name]))
    if unnamed:
        images = sorted([*images, *map(os.path.basename, unnamed)])
    others = [entry for entry in others if entry.path not in unnamed]
    for entry in others:
        if entry.is_symlink():  # Its target may yet appear, which the folder won't show.
            watch(entry.path)
    return images, folders, [entry.path for entry in others]


def _sort(entries: Iterable[fs.Entry]) -> Entries:
    folders, images, others = [], [], []
    for entry in entries:
        if is_clutter(entry.name):
            continue
        if _is_folder(entry):
            folders.append(entry.name)
        elif has_image_suffix(entry.name):
            images.append(entry.name)
        else:
            others.append(entry)
    return sorted(folders), sorted(images), others


def _is_folder(entry: fs.Entry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _enter(folder: str, seen: set[object], watch: Watch) -> bool:
    if (identity := fs.identity(folder)) in seen:
        return False
    seen.add(identity)
    watch(folder)
    return True
