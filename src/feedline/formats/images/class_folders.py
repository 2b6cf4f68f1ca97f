"""Folders of images: one for each class, with or without split folders, or a flat one."""

import re
from collections.abc import Iterator

import numpy as np

from feedline.data.classes import labels_of
from feedline.data.image_files import ImageFiles
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import (
    Tree,
    children,
    holds_images,
    list_tree,
    starts_like_an_image,
)
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, refuse_split
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.formats.images.layout import (
    classes_of_all_splits,
    is_plain_image_folder,
    looks_like_masks,
    mask_pair,
    split_folders,
    splits_beside,
    unwrapped,
    wrapper_folder,
)
from feedline.io import fs
from feedline.io.file_reader import FileTable
from feedline.util.texts import Texts
from feedline.util.wording import some, warn

OPTIONS = frozenset({"label"})

_TABLE = re.compile(r"\.[ct]sv$|(label|annotation).*\.txt$", re.IGNORECASE)


def propose(survey: Survey) -> Iterator[Proposal]:
    if (root := survey.folder) is None:
        return
    if any(holds_images(fs.join(root, name)) for name in survey.children.folders):
        names_a_column = not isinstance(survey.options.get("label", True), bool)
        yield Proposal("folders of images", [IMAGES], weak=names_a_column)
    elif survey.children.image_count or any(map(starts_like_an_image, survey.files[:8])):
        # A picture beside record files is a preview, not the dataset.
        yield Proposal("a folder of images", [IMAGES], weak=True)


def open_source(request: Request) -> Source:
    if request.folder is None:
        raise FormatError(f"{request.where} is not a folder")
    if not isinstance(label := request.options.get("label"), bool | None):
        raise ArgumentError(
            f"a folder's labels are its subfolders' names, so label={label!r} names nothing. "
            "label=False opens it without labels."
        )
    root, where, splits = _chosen_folder(request.folder, request)
    tree = list_tree(root)
    if not len(tree.names):
        raise FormatError(f"{where} holds no image files")
    used = [name for name, count in zip(tree.folders, tree.counts, strict=True) if count]
    classes = request.classes
    if label is None and classes is None:
        _refuse_masks(where, root, tree)
    labelled = label is not False and used and (label or not is_plain_image_folder(used))
    if labelled and classes is None:
        classes = classes_of_all_splits(root, splits, where, tree.folders)
    if not labelled or classes is None:
        if label:
            raise FormatError(f"{where} has no class folders to take labels from")
        if label is None:
            _mention_tables(where, {request.folder, root})
        return ImageFiles(FileTable.under(root, tree.names), {}, classes)
    labels = np.repeat(labels_of(where, used, classes), tree.counts[tree.counts > 0])
    return ImageFiles(
        FileTable.under(root, _without_loose(where, tree)), {"label": labels}, classes
    )


def _chosen_folder(root: str, request: Request) -> tuple[str, str, list[str]]:
    """The folder of classes or images, its name for messages, and the folders of all splits."""
    where, split = request.where, request.split
    while True:
        if split is None and set(children(root).folders) & set(request.classes or ()):
            return root, where, []  # The user's names settle what the folders are.
        if splits := split_folders(root, split):
            chosen = choose_split(where, splits, split)
            folders = [unwrapped(fs.join(root, name)) for name in splits]
            return folders[splits.index(chosen)], fs.join(where, chosen), folders
        if (wrapper := wrapper_folder(root)) is None:
            if split and looks_like_masks(children(root).folders):
                _refuse_masks(where, root, list_tree(root))
            refuse_split(where, split)
            return root, where, splits_beside(root)
        root, where = fs.join(root, wrapper), fs.join(where, wrapper)


def _refuse_masks(where: str, root: str, tree: Tree) -> None:
    if pair := mask_pair(root, tree):
        raise FormatError(
            f"{where} seems to hold images and their masks, not classes. Open it with "
            f"image={pair[0]!r}, mask={pair[1]!r}; or with label=True if they are classes."
        )


def _mention_tables(where: str, folders: set[str]) -> None:
    tables = [name for folder in folders for name in children(folder).other_files]
    if tables := sorted(filter(_TABLE.search, tables)):
        warn(f"{where} opens without labels. If {some(tables, 3)} has them, open that.")


def _without_loose(where: str, tree: Tree) -> Texts:
    """Leaves out images that lie beside the class folders, as long as they are the fewer."""
    loose = tree.loose_count
    if loose > len(tree.names) - loose:
        raise FormatError(
            f"{where} has {loose:,} images of its own and {len(tree.names) - loose:,} in the "
            f"folders {some(tree.folders)}, so it is neither flat nor sorted by class. "
            "Pass label=False for all of them without labels, or a glob for some."
        )
    if loose:
        names = some(tree.names.take(np.arange(loose)), 3)
        warn(f"{where}: leaving out {names}, which no class folder holds")
    return Texts(tree.names.blob, tree.names.bounds[loose:])
