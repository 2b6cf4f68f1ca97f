"""Telling what the subfolders of an image dataset stand for."""

import os

from feedline.sources.index_cache import Index, Watch, cached_index
from feedline.sources.listing import children, holds_images
from feedline.sources.splits import is_plain_split_name, split_kind, without_split_word


def split_folders(root: str, wanted: str | None = None) -> list[str]:
    """The subfolders that are splits, or none where they are classes.

    A class may well be called "train" or "test tube", so one name of that sort is not enough.
    """
    folders = children(root).folders
    named = [name for name in folders if split_kind(name)]
    if not named and wanted not in folders:
        return []
    filled = [name for name in folders if holds_images(os.path.join(root, name))]
    named = [name for name in named if name in filled]
    if len({split_kind(name) for name in named}) > 1 and 2 * len(named) >= len(filled):
        return filled
    if len(filled) == 1 and (is_plain_split_name(filled[0]) or filled == [wanted]):
        return filled
    # Any folder can be a split if it is sorted into classes itself.
    likely = [name for name in filled if is_plain_split_name(name) or name == wanted]
    return filled if any(_holds_only_folders(os.path.join(root, name)) for name in likely) else []


def splits_beside(folder: str) -> list[str]:
    """The splits of the dataset that a folder is one split of, itself included."""
    parent, name = os.path.split(folder)
    if not split_kind(name):
        return []
    try:
        named = [other for other in children(parent).folders if split_kind(other)]
    except PermissionError:
        return []
    # "cats_train" goes with "cats_val", but not with "dogs_val".
    return [other for other in named if without_split_word(other) == without_split_word(name)]


def wrapper_folder(root: str) -> str | None:
    """The only folder, if it is a level that an archive added above the splits or classes."""
    inside = children(root)
    if len(inside.folders) != 1 or inside.image_count:
        return None
    path = os.path.join(root, inside.folders[0])
    return inside.folders[0] if _holds_only_folders(path) and holds_images(path) else None


def class_folders(root: str) -> list[str]:
    """The class folders of a split, found without listing its images."""

    def build(watch: Watch) -> Index:
        watch(root)
        paths = {name: os.path.join(root, name) for name in children(root).folders}
        kept = [name for name, path in paths.items() if _may_be_class(path, watch)]
        return Index(facts={"folders": kept})

    return list(cached_index("classes-1", [root], build).facts["folders"])


def _may_be_class(folder: str, watch: Watch) -> bool:
    if holds_images(folder, watch):
        return True
    inside = children(folder)
    return not inside.other_files and not inside.folders


def _holds_only_folders(folder: str) -> bool:
    inside = children(folder)
    return bool(inside.folders) and not inside.image_count
