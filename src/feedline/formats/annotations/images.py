"""Finding the images that annotations name, and telling their sizes."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from feedline.data.classes import composed
from feedline.data.fetched import Group
from feedline.data.headers import headers_of
from feedline.errors import NotFoundError
from feedline.formats.annotations.splits import split_of
from feedline.formats.discovery.listing import children, has_image_suffix
from feedline.formats.discovery.outline import has_role
from feedline.io import fs
from feedline.io.cache.indexes import Watch
from feedline.util.rng import Ints

_TRIED_NAMES, _TRIED_FOLDERS, _LEVELS_UP = 16, 64, 3
_MASK_FOLDER = re.compile(r"mask|segment|label|annot|visual|depth", re.IGNORECASE)


def header_sizes(files: Group) -> tuple[Ints, NDArray[np.bool_]]:
    """Each file's stored height and width or zeros, and whether EXIF swaps them."""
    headers = headers_of([files], int(files.rows.max(initial=0)) + 1)[files.rows]
    return headers[:, :2].astype(np.int64), headers[:, 2] == 1


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def ids_of(paths: Sequence[str]) -> list[int] | list[str]:
    """For formats without ids: the files' stems, as numbers if all are, as COCO's are."""
    stems = list(map(stem, paths))
    is_numbered = all(own.isascii() and own.isdigit() and len(own) < 19 for own in stems)
    numbers = list(map(int, stems)) if is_numbered else []
    return numbers if len(set(numbers)) == len(set(stems)) else stems


class ImageFinder:
    """Lists each folder once, which on slow storage is far quicker than asking for each file."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._listings: dict[tuple[str, str], tuple[str, dict[str, str]]] = {}

    def find(self, folder: str, name: str) -> str | None:
        """`name` is relative to `folder`. It may lack its suffix."""
        inner, _, file = name.rpartition("/")
        if (folder, inner) not in self._listings:
            self._listings[folder, inner] = self._list(folder, inner)
        folder, files = self._listings[folder, inner]
        if found := files.get(composed(file)) or files.get(composed(file).lower()):
            return fs.join(folder, found)
        # A web server may list nothing.
        return path if file and fs.is_file(path := fs.join(folder, file)) else None

    def find_all(
        self, names: Sequence[str], near: str, given: str | None = None
    ) -> tuple[list[str], list[int]]:
        """The path of each name, and the rows of those that do not exist.

        `near` is the file or folder that names them, and `given` the user's `image=`.
        """
        names = [name.replace("\\", "/").replace("\0", "?") for name in names]
        try:
            folder, dropped = _place(names, near, given, by_listing=False)
        except NotFoundError:
            folder, dropped = _place(names, near, given, by_listing=True)
        names = [_tail(name, dropped) for name in names]
        if fs.is_unlisted(folder):
            fs.expect_names(folder, names)
        found = [self.find(folder, name) for name in names]
        paths = [path or fs.resolve(folder, name) for path, name in zip(found, names, strict=True)]
        return paths, [row for row, path in enumerate(found) if not path]

    def _list(self, start: str, inner: str) -> tuple[str, dict[str, str]]:
        """A folder, and its images by name, by stem, and in lower case, as Windows finds them."""
        self._watch(folder := fs.resolve(start, inner))
        names = fs.names_in(folder) if fs.is_dir(folder) else []
        names = list(filter(has_image_suffix, names))
        # Of "a.jpg" and "a.png", the second is more likely a mask.
        files = {composed(name.rpartition(".")[0]): name for name in reversed(names)}
        files |= {composed(name): name for name in names}
        return folder, {
            key.lower(): name for key, name in files.items() if key.lower() != key
        } | files


def _place(names: list[str], near: str, given: str | None, by_listing: bool) -> tuple[str, int]:
    """The folder that the names start from, and how many of their leading parts to drop.

    Labelling tools write paths as they were on the annotator's machine. `by_listing` also finds
    names in another letter case, but lists folders that may be large.
    """
    tried, finder = names[:: max(len(names) // _TRIED_NAMES, 1)], ImageFinder(lambda path: None)
    deepest = max(name.count("/") for name in tried)
    best, most = None, 0
    for folders in _folders_near(near, given):
        for dropped, folder in itertools.product(range(deepest + 1), folders):
            hits = sum(
                fs.is_file(fs.resolve(folder, name))
                if name.isascii() and has_image_suffix(name) and not by_listing
                else bool(finder.find(folder, name))
                for name in (_tail(whole, dropped) for whole in tried)
            )
            # Splits may number their images alike, so what val/ lacks is not taken from train/.
            if best and most and _is_rival(folder, best[0], near):
                continue
            if 2 * hits >= len(tried):
                return folder, dropped
            # A folder that the user has named may hold only a few of the images.
            if hits > most or (given is not None and not best):
                best, most = (folder, dropped), hits
    if not best:
        where = "are not near it" if given is None else f"are not in {given!r}, which is no folder"
        raise NotFoundError(
            f"the images of {near}, such as {names[0]!r}, {where}. "
            'Pass their folder as image="path/to/images".'
        )
    return best


def _is_rival(folder: str, best: str, near: str) -> bool:
    """Whether `best` is of the annotations' own split, and `folder` of another."""
    split = split_of(near)
    return bool(split) and split_of(best) == split and split_of(folder) not in (split, None)


def _tail(name: str, dropped: int) -> str:
    return name.split("/", dropped)[-1]


def _folders_near(near: str, given: str | None) -> Iterator[list[str]]:
    """Those in the annotations' own folder, then those in each folder above, likeliest first."""
    tops = [near if fs.is_dir(near) else fs.parent(near)]
    while len(tops) < _LEVELS_UP and (given is not None or _is_part_of_a_dataset(tops[-1])):
        tops.append(fs.parent(tops[-1]))
    if given is not None:
        paths = [*(fs.resolve(top, given) for top in tops), os.path.abspath(given)]
        yield list(filter(fs.is_dir, paths))[:1] or list(filter(fs.is_url, paths))
        return
    split = split_of(near)

    def unlikeliness(folder: str) -> tuple[bool, bool, bool]:
        """Splits may number their images alike, and masks are named as their images."""
        own, name = split_of(folder), os.path.basename(folder)
        is_of_masks = bool(_MASK_FOLDER.search(name)) and "image" not in name.lower()
        return is_of_masks, bool(split and own and own != split), own != split

    for top in tops:
        below = _subfolders(top)
        deeper = [
            inner for own in filter(_is_part_of_a_dataset, below) for inner in _subfolders(own)
        ]
        if not below and fs.is_url(top):  # A web server may list nothing, so try the usual names.
            own = re.sub("^.*_", "", stem(near))
            below = [fs.join(top, name) for name in (own, "images", f"images/{own}")]
        yield sorted([top, *below, *deeper], key=unlikeliness)


def _subfolders(folder: str) -> list[str]:
    try:
        paths = [fs.join(folder, name) for name in children(folder).folders]
    except OSError:  # The folder above a dataset may be closed to the user.
        return []
    return sorted(paths, key=lambda path: not _is_part_of_a_dataset(path))[:_TRIED_FOLDERS]


def _is_part_of_a_dataset(folder: str) -> bool:
    """LVIS lies beside COCO, whose images it uses."""
    name = os.path.basename(folder)
    return has_role(name) or bool(re.search("coco|lvis|json", name, re.IGNORECASE))
