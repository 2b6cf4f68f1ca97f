"""Labels in a table beside an array of images, as Labels.csv lies beside images.npy."""

import contextlib
import os
import re
from functools import partial

import numpy as np

from feedline.data.classes import read_names
from feedline.errors import FormatError
from feedline.formats.arrays.named import Named, split_of, stem_of, words
from feedline.formats.arrays.pixel_tables import typed_cells
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.splits import split_kind
from feedline.formats.tables.text import Table, has_image_name, plain, read_table
from feedline.io import fs

_TABLE = re.compile(r"\.(csv|tsv|txt|json)$", re.IGNORECASE)
_TITLES = ("label", "labels", "class", "classes", "category", "target", "targets", "y")
_ID_TITLE = re.compile(r"id$|^id|index|key|^row|file|path|name|^im(age|g)|^sample|^unnamed|^1?$")


def labels_in_table(images: Named, is_alone: bool) -> Named | None:
    """The labels in the table that is named for these images, or None if there is no such table.

    It is refused unless its rows are plainly those of the images, in their order. `is_alone` says
    that no other array has images of this split.
    """
    folder = fs.parent(images.file)
    names = [name for name in children(folder).other_files if _is_named_for(images, name)]
    if not names:
        return None
    cells, path = None, fs.join(folder, names[0])
    if is_alone and len(names) == 1:
        with contextlib.suppress(FormatError):
            cells = _plain_list(path) or _label_cells(read_table(path, _TITLES, {}))
    if cells and any(cells) and len(cells) == images.shape[0]:
        values = typed_cells(cells)
        return Named(path, "label", values.shape, values.dtype, partial(np.asarray, values))
    if split_kind(images.split or "") == "test":  # Its table often has only ids.
        return None
    raise FormatError(
        f"{images.place} has no labels, and {names[0]} beside it is not simply one label for each "
        f"of its {images.shape[0]:,} images, in order. Read the labels yourself, and pass them to "
        'from_arrays with np.load(..., mmap_mode="r"). Or pass label=False.'
    )


def _is_named_for(images: Named, name: str) -> bool:
    if not _TABLE.search(name) or name == os.path.basename(images.file):
        return False
    # Labels that name no split are for the training images.
    is_training = split_kind(images.split or "") == "train"
    if split_of(name) != images.split and (split_of(name) or not is_training):
        return False
    own = set(words(stem_of(name)))
    return bool(own & {"y", "label", "labels", "targets"}) or own == {images.split}


def _plain_list(path: str) -> list[str] | None:
    """Names without a title above them, which shows in the first one coming again."""
    names = [name for line in read_names(path) if (name := line.rstrip(",;\t"))]
    is_name = names and names[0][0].isalpha() and not re.search(r"[,;\t]", names[0])
    return names if is_name and plain(names[0]) not in _TITLES and names[0] in names[1:] else None


def _label_cells(table: Table) -> list[str] | None:
    """The column with a label's title, or else the only one besides the ids."""
    others: dict[str, list[str]] = {}
    for title, cells in zip(table.header, table.columns, strict=True):
        if plain(title) not in _TITLES and _are_ids(title, cells):
            if not _are_in_order(cells):
                return None
        elif any(cells) or plain(title) in _TITLES:
            others[plain(title)] = cells
    # Beside "x", "y" is a coordinate.
    titles = [
        title for title in _TITLES if title in others and not (title == "y" and "x" in others)
    ]
    if titles or len(others) != 1:
        return others[titles[0]] if titles else None
    # Without a title, cells that all differ are ids, or a list of the classes.
    (cells,) = others.values()
    return cells if len(set(cells)) < len(cells) else None


def _are_ids(title: str, cells: list[str]) -> bool:
    """By their title, or because they are the rows' numbers in some order."""
    if len(set(cells)) < len(cells):
        return False
    values = np.sort(typed_cells(cells))
    if values.dtype.kind == "f" and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return True
    return bool(_ID_TITLE.search(plain(title))) or has_image_name(cells[:20])


def _are_in_order(ids: list[str]) -> bool:
    """Others may give another order than that of the images."""
    if (values := typed_cells(ids)).dtype.kind == "f":
        return bool((np.diff(values) > 0).all())
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), own) for own in ids]
    return padded == sorted(padded)
