"""Image files that the user lists, or matches with a pattern."""

import os
from collections.abc import Iterable, Iterator

import numpy as np

from feedline.data.arrays import as_labels
from feedline.data.fetched import Column
from feedline.data.image_files import ImageFiles
from feedline.data.source import Source, gather
from feedline.data.views import Selection
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import (
    children,
    has_image_suffix,
    holds_images,
    images_among,
    list_tree,
    starts_like_an_image,
)
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import files_of_split, is_plain_split_name
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.formats.images.captions import with_captions_beside
from feedline.formats.images.layout import (
    class_folders,
    classes_of_all_splits,
    looks_like_masks,
    splits_beside,
)
from feedline.io import fs
from feedline.io.file_reader import FileTable
from feedline.util.wording import some, warn

OPTIONS = frozenset({"label", "text"})


def propose(survey: Survey) -> Iterator[Proposal]:
    spaced = [] if survey.folder else survey.paths[:: max(len(survey.paths) // 16, 1)]
    if images := sum(holds_images(p) if fs.is_dir(p) else _is_image(p) for p in spaced):
        yield Proposal("a list of image files", [IMAGES], weak=2 * images <= len(spaced))


def open_source(request: Request) -> Source:
    paths = list(_image_paths(request))
    if not paths:
        raise FormatError(f"{request.where} holds no image files")
    label = request.options.get("label")
    if isinstance(label, str) or not isinstance(label, bool | Iterable | None):
        raise ArgumentError("for a list of files, label= is True, False or a label for each file")
    labels: Column | None = None
    if label is not None and not isinstance(label, bool):
        labels = gather(list(label))
        if len(labels) != len(paths):
            raise ArgumentError(f"there are {len(paths):,} images, but {len(labels):,} labels")

    classes = request.classes
    everything = FileTable.of(paths)
    if labels is None and label is not False:
        labels, classes = _folder_labels(request, everything, required=label is True)
    columns = {}
    if labels is not None:
        columns["label"], classes = as_labels(labels, classes, request.where)
    source = ImageFiles(everything, columns, classes)
    source = with_captions_beside(source, request.where, request.options.get("text"))
    if request.split is None:
        return source
    chosen = set(files_of_split(request.where, paths, request.split))
    picks = np.flatnonzero([path in chosen for path in paths])
    return Selection(source, picks)


def _is_image(path: str) -> bool:
    return has_image_suffix(path) or starts_like_an_image(path)


def _image_paths(request: Request) -> Iterator[str]:
    files = set(request.files)
    unnamed = [path for path in request.files if not has_image_suffix(path)]
    no_images = set(unnamed) - set(images_among(unnamed))
    # "**" matches folders as well as what is in them.
    covered = {path.rpartition("/")[0] for path in request.paths}
    strays = []
    for path in request.paths:
        if path not in files:
            if path not in covered:
                yield from (fs.join(path, name) for name in list_tree(path).names.tolist())
        elif path not in no_images:
            yield path
        else:
            strays.append(os.path.basename(path))
    if strays:
        warn(f"{request.where}: leaving out {some(strays, 3)}, which are not images")


def _folder_labels(
    request: Request, files: FileTable, required: bool
) -> tuple[list[str] | None, tuple[str, ...] | None]:
    """Each file's class is the first folder, splits aside, in which the paths differ."""
    folders = [name.split(os.sep)[:-1] for name in files.names.tolist()]
    if not any(folders):
        own = os.path.basename(files.root)
        known = required or own in (request.classes or ())
        return ([own] * len(files) if known else None), request.classes
    in_splits = all(parts and is_plain_split_name(parts[0]) for parts in folders)
    labels = [parts[in_splits] for parts in folders if len(parts) > in_splits]
    names = sorted(set(labels))
    if len(labels) < len(files):
        if required:
            raise FormatError(f"{request.where}: some of the images lie in no class folder")
        return None, request.classes
    if request.classes is not None:
        return labels, request.classes
    if not required and looks_like_masks(names):
        return None, None
    whole_split = not in_splits and names == children(files.root).folders
    splits = splits_beside(files.root) if whole_split else []
    return labels, classes_of_all_splits(files.root, splits, request.where, names, class_folders)
