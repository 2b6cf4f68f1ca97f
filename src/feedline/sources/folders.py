"""Folders of images: one for each class, with or without split folders, or a flat one."""

import os

import numpy as np

from feedline.errors import ArgumentError, FormatError
from feedline.sources.classes import labels_of, warn_of_numbers_sorted_as_text
from feedline.sources.file_reader import FileTable
from feedline.sources.folder_layout import (
    class_folders,
    split_folders,
    splits_beside,
    wrapper_folder,
)
from feedline.sources.image_files import ImageFiles
from feedline.sources.listing import Tree, holds_images, list_tree, starts_like_an_image
from feedline.sources.request import Match, Request
from feedline.sources.source import Source
from feedline.sources.splits import choose_split, refuse_split, split_kind
from feedline.sources.texts import Texts
from feedline.sources.wording import some, warn

OPTIONS = frozenset({"label"})


def recognises(request: Request) -> Match:
    root = request.folder
    if root is None:
        return Match.NO
    if any(holds_images(os.path.join(root, name)) for name in request.children.folders):
        return Match.YES
    # A picture beside record files is a preview, not the dataset.
    loose = request.children.image_count or any(map(starts_like_an_image, request.files[:8]))
    return Match.MAYBE if loose else Match.NO


def open_source(request: Request) -> Source:
    if request.folder is None:
        raise FormatError(f"{request.where} is not a folder")
    if (label := request.options.get("label", True)) not in (True, False):
        raise ArgumentError(
            f"a folder's labels are its subfolders' names, so label={label!r} names nothing. "
            "label=False opens it without labels."
        )
    root, where = _chosen_folder(request.folder, request.where, request.split)
    tree = list_tree(root)
    if not len(tree.names):
        raise FormatError(f"{where} holds no image files")
    if not label or tree.loose_count == len(tree.names):
        return ImageFiles(FileTable(root, tree.names), {}, request.classes)

    used = [name for name, count in zip(tree.folders, tree.counts, strict=True) if count]
    classes = request.classes or _classes_of_all_splits(root, where, tree.folders)
    if classes is None:
        return ImageFiles(FileTable(root, tree.names), {})
    labels = np.repeat(labels_of(where, used, classes), tree.counts[tree.counts > 0])
    return ImageFiles(FileTable(root, _without_loose(where, tree)), {"label": labels}, classes)


def _chosen_folder(root: str, where: str, split: str | None) -> tuple[str, str]:
    """The folder that holds the classes or the images, and its name for messages."""
    while True:
        if splits := split_folders(root, split):
            chosen = choose_split(where, splits, split)
            return os.path.join(root, chosen), os.path.join(where, chosen)
        wrapper = wrapper_folder(root)
        if wrapper is None:
            refuse_split(where, split)
            return root, where
        root, where = os.path.join(root, wrapper), os.path.join(where, wrapper)


def _classes_of_all_splits(root: str, where: str, own: list[str]) -> tuple[str, ...] | None:
    """One list for this split and those beside it. None for an unlabelled split."""
    parent, name = os.path.split(root)
    classes = set(own)
    if name in (splits := splits_beside(root)):
        found = {s: set(own if s == name else class_folders(f"{parent}/{s}")) for s in splits}
        labelled = [split for split in splits if found[split]]
        main = max(labelled, key=lambda split: (split_kind(split) == "train", len(found[split])))
        # A split that shares no class with the main one has folders of another meaning, such as
        # test/unknown, or is a split by class, as in few-shot learning.
        if classes & found[main]:
            classes = classes.union(*(names for names in found.values() if names & found[main]))
            if strays := sorted(classes - found[main]):
                warn(f"{parent}: {main!r} has no folder for the classes {some(strays)}")
        elif len(own) == 1:
            return None
        else:
            warn(f"{where} shares no class with {main!r}, so their labels mean different things")
    ordered = tuple(sorted(classes))
    warn_of_numbers_sorted_as_text(where, ordered)
    return ordered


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
