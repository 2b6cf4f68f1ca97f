"""Images in arrays: npy, npz, mat and HDF5 files, and tables of pixels."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from feedline.data.fetched import Column
from feedline.data.source import Source, chain, select
from feedline.data.views import Concatenation, Selection
from feedline.errors import ArgumentError, FeedlineError, FormatError
from feedline.formats.arrays import labels as array_labels
from feedline.formats.arrays import pixels
from feedline.formats.arrays.files import (
    array_files,
    array_files_in,
    arrays_in,
    dataset_words,
    relatives,
)
from feedline.formats.arrays.layout import Found, Part
from feedline.formats.arrays.named import split_of, stem_of, words
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.images.layout import splits_beside
from feedline.formats.records.columns import numbered
from feedline.io import fs
from feedline.util.wording import some

OPTIONS = frozenset({"image", "label", "mask", "extra", "shape", "layout", "value_range"})

_MOST_PREVIEWS = 4
_OTHER_DATA = re.compile(
    r"\.(tar|tgz|zip|parquet|arrow|tfrec\w*)\b|-of-\d|-ubyte|\.bin$", re.IGNORECASE
)


def propose(survey: Survey) -> Iterator[Proposal]:
    if not (files := array_files(survey.files)):
        return
    # Beside image files or shards, arrays are more likely to be labels or embeddings.
    has_images = survey.has_images and not _are_previews(survey, files)
    has_others = has_images or any(
        _OTHER_DATA.search(os.path.basename(f)) for f in survey.few_files
    )
    names = some([os.path.basename(file) for file in files], 3)
    yield Proposal(f"arrays in {names}", files if has_others else survey.paths, weak=has_others)


def _are_previews(survey: Survey, files: list[str]) -> bool:
    """Whether a few image files lie beside arrays that are named and shaped as images."""
    if sum(folder.image_count for folder in survey.outline.values()) > _MOST_PREVIEWS:
        return False
    with contextlib.suppress(FeedlineError):
        plain = ([file] for file in files[:8] if not file.endswith(".gz"))
        arrays = (one for (own,) in map(arrays_in, plain) for one in own)
        return any(one.role == "image" and len(one.shape) > 2 for one in arrays)
    return False


def open_source(request: Request) -> Source:
    pixels.layout_argument(request.options.get("layout"))
    files = array_files(request.files) or ([] if request.folder else request.files)
    if not files:
        raise FormatError(
            f"{request.where} holds no npy, npz, mat or HDF5 file, nor a table of pixels"
        )
    found = Found(request, _files_of_split(request, files))
    parts = [Part(found, images) for images in found.images_of_split()]
    labels, classes, origin = _labels(request, found, parts, files)
    sources: list[Source] = []
    for part, own in zip(parts, labels, strict=True):
        source, rows = part.source(own, classes), part.rows_of_split()
        sources.append(source if rows is None else Selection(source, rows))
    joined = sources[0] if len(sources) == 1 else Concatenation(sources)
    joined.label_origin = origin
    return joined


def _files_of_split(request: Request, files: list[str]) -> list[str]:
    """So that the files of other splits are not even unpacked."""
    splits = {file: split_of(stem_of(file)) for file in files}
    named = sorted(set(filter(None, splits.values())))
    if len(named) < 2 or not (request.folder or request.split):
        return files
    chosen = choose_split(request.where, named, request.split)
    return [file for file, split in splits.items() if split in (chosen, None)]


def _labels(
    request: Request, found: Found, parts: list[Part], files: list[str]
) -> tuple[Sequence[Column | None], tuple[str, ...] | None, str]:
    """Each part's labels, the classes, and where the labels came from."""
    stored = [part.labels() for part in parts]
    origin = (
        f"the array {first.title!r} in {os.path.basename(first.file)}"
        if (first := parts[0].label)
        else ""
    )
    several = len({dataset_words(part.images.context) for part in parts}) > 1
    # Shards differ only in their numbers, and "x_64" beside "x" is the same data at another size.
    forms = {(len(words(stem_of(p.images.file))), p.row_shape) for p in parts}
    if not several and len(forms) > 1 and request.folder:
        raise _several_datasets(request, parts)
    if unlabelled := [part.images.place for part in parts if part.label is None]:
        if len(unlabelled) < len(parts):
            raise FormatError(f"{unlabelled[0]} has no labels, and the arrays beside it have")
        if not several or "label" in request.options:
            return stored, request.classes, origin
        # As Quick, Draw! has a file for each class.
        stored = [[stem_of(part.images.file)] * part.count for part in parts]
        origin = "the names of the files"
    elif several and request.folder:
        raise _several_datasets(request, parts)
    labels = chain([own for own in stored if own is not None])
    others = partial(_labels_of_other_splits, request, found, parts, files)
    if array_labels.is_one_hot(labels) and all(map(array_labels.is_one_hot, others())):
        labels = np.asarray(labels).argmax(axis=1)
    classes = request.classes or _class_names(found, labels)
    labels, classes = numbered(request.where, labels, classes, others())
    bounds = np.cumsum([0, *(part.count for part in parts)])
    return (
        [select(labels, np.arange(*bounds[n : n + 2])) for n in range(len(parts))],
        classes,
        origin,
    )


def _several_datasets(request: Request, parts: list[Part]) -> FormatError:
    names = [os.path.basename(part.images.file) for part in parts]
    return FormatError(f"{request.where} holds several datasets: {some(names)}. Name one file.")


def _labels_of_other_splits(
    request: Request, found: Found, parts: list[Part], files: list[str]
) -> Iterator[Column]:
    home = request.folder or fs.parent(files[0])
    in_splits = not request.folder and split_of(stem_of(files[0]))
    beside = (
        [other for other in relatives(files[0]) if split_of(stem_of(other))] if in_splits else []
    )
    groups = [list(dict.fromkeys([*files, *beside]))]
    groups += filter(
        None, (array_files_in(folder) for folder in splits_beside(home) if folder != home)
    )
    own = {(part.images.file, part.images.key) for part in parts}
    for group in groups:
        other = Found(
            Request(request.where, (fs.parent(group[0]),), options=request.options), group
        )
        for images in other.images:
            if (images.file, images.key) not in own:
                with contextlib.suppress(ArgumentError):  # A test split may have no labels.
                    if (labels := Part(other, images).labels()) is not None:
                        yield labels


def _class_names(found: Found, labels: Column) -> tuple[str, ...] | None:
    """From an array such as "classes" or "label_names", for labels that are numbers."""
    if not isinstance(labels, np.ndarray):
        return None
    for array in (array for pool in found.pools() for array in pool):
        is_about_classes = {"class", "classes", "label", "categories"} & set(words(array.title))
        if (
            array.role == "names"
            and is_about_classes
            and array.dtype.kind in "SUO"
            and not array.is_pickled
        ):
            return tuple(array_labels.texts_of(array.load()))
    return None
