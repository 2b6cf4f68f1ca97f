"""Folders of images: one for each class, with or without split folders, or a flat one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedline.data.classes import labels_of
from feedline.data.image_files import ImageFiles
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError, SplitError
from feedline.formats.discovery.listing import (
    Tree,
    children,
    holds_images,
    list_tree,
    starts_like_an_image,
)
from feedline.formats.discovery.outline import has_only_role
from feedline.formats.discovery.splits import choose_split, refuse_split, split_kind
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.formats.images import path_labels
from feedline.formats.images.captions import with_captions
from feedline.formats.images.label_files import with_label_files
from feedline.formats.images.layout import (
    aligned_pair,
    classes_of_all_splits,
    is_generic_name,
    is_images_name,
    looks_like_masks,
    mask_pair,
    split_folders,
    splits_beside,
    unwrapped,
    wrapper_folder,
)
from feedline.io import fs
from feedline.io.archives.folders import has_archive_suffix
from feedline.io.file_reader import FileTable
from feedline.util.texts import Texts
from feedline.util.wording import some, warn

OPTIONS = frozenset({"label", "text"})


class _Chosen(NamedTuple):
    #: The folder of classes or images.
    root: str
    #: Its name for messages.
    where: str
    #: The same folder of each split.
    splits: list[str]


def propose(survey: Survey) -> Iterator[Proposal]:
    if (root := survey.folder) is None:
        return
    if any(holds_images(fs.join(root, name)) for name in survey.children.folders):
        is_refused = is_lone = False
        try:
            chosen = survey.once(_chosen_folder).root
            is_refused = looks_like_masks(children(chosen).folders) and not survey.options
            has_classes = not is_refused and _has_class_folders(chosen)
            # A single folder may be a class, but a file of labels beside it is likelier.
            is_lone = chosen == root and len(survey.children.folders) == 1
            is_lone &= bool(survey.files) and not any(map(has_archive_suffix, survey.files))
        except (FormatError, SplitError):  # Unless another layout knows better, `open` says so.
            has_classes, is_refused = False, True
        names_a_column = not isinstance(survey.options.get("label", True), bool)
        evidence = "a folder for each class" if has_classes else "folders of images"
        weak = names_a_column or is_lone or not has_classes
        yield Proposal(evidence, [IMAGES] * (not is_refused), weak=weak, refuses=is_refused)
    elif survey.children.image_count or any(map(starts_like_an_image, survey.files[:8])):
        # A picture beside record files is a preview, not the dataset.
        yield Proposal("a folder of images", [IMAGES], weak=True)


def _has_class_folders(root: str) -> bool:
    folders = children(root).folders
    if path_labels.are_parts(root, folders):
        folders = children(root := fs.join(root, folders[0])).folders
    return any(not _is_no_class(name) and holds_images(fs.join(root, name)) for name in folders)


def _is_no_class(name: str) -> bool:
    """Whether a folder on its own only holds the images, as "images" and "train2017" do."""
    return is_images_name(name) or bool(split_kind(name) and has_only_role(name))


def open_source(survey: Survey) -> Source:
    if survey.folder is None:
        raise FormatError(f"{survey.where} is not a folder")
    if not isinstance(label := survey.options.get("label"), bool | None):
        raise ArgumentError(
            f"a folder's labels are its subfolders' names, so label={label!r} names nothing. "
            "label=False opens it without labels."
        )
    chosen = survey.once(_chosen_folder)
    tree = list_tree(chosen.root)
    if not len(tree.names):
        raise FormatError(f"{chosen.where} holds no image files")
    if label is None and survey.classes is None:
        _refuse_masks(chosen.where, chosen.root, tree)
    source = None
    if label is not False:
        source = _by_file(survey, chosen, tree) or _by_folder(survey, chosen, tree)
        source = source or _by_name(survey, chosen, tree)
    if source is None:
        if label:
            raise FormatError(f"{chosen.where} has no class folders to take labels from")
        source = ImageFiles(FileTable.under(chosen.root, tree.names), {}, survey.classes)
    return with_captions(source, chosen.where, survey.options.get("text"), tree)


def _by_file(survey: Survey, chosen: _Chosen, tree: Tree) -> ImageFiles | None:
    """Class folders go before a label file for each image, but a single folder does not."""
    used = [name for name, count in zip(tree.folders, tree.counts, strict=True) if count]
    if used[1:] or (used and _is_class(chosen.root, used[0])) or survey.options.get("text"):
        return None
    files = FileTable.under(chosen.root, tree.names)
    return with_label_files(files, chosen.where, chosen.splits, survey.classes)


def _by_folder(survey: Survey, chosen: _Chosen, tree: Tree) -> ImageFiles | None:
    root, where, splits = chosen
    used = [name for name, count in zip(tree.folders, tree.counts, strict=True) if count]
    is_asked, classes = survey.options.get("label"), survey.classes
    if not used or (len(used) == 1 and _is_no_class(used[0]) and not is_asked):
        return None
    rule = path_labels.folder_rule(root, used)
    if (classes and set(used) <= set(classes)) or (is_asked and path_labels.are_parts(root, used)):
        rule = path_labels.TOP_FOLDERS
    if not (runs := path_labels.folder_classes(tree, rule)):
        return None
    names, counts = runs
    own = tree.folders if rule is path_labels.TOP_FOLDERS else sorted(set(names))
    classes = classes or rule.classes
    if classes is None and "=" in used[0] and all(map(str.isdecimal, own)):
        labels = list(map(int, names))  # label=10 is the label 10.
    else:
        classes = classes or classes_of_all_splits(
            root, splits, where, own, path_labels.classes_in_split
        )
        if classes is None:
            return None
        labels = labels_of(where, names, classes)
    files = FileTable.under(root, _without_loose(where, tree))
    source = ImageFiles(files, {"label": np.repeat(labels, counts)}, classes)
    source.label_origin = rule.origin
    return source


def _by_name(survey: Survey, chosen: _Chosen, tree: Tree) -> ImageFiles | None:
    root, where, splits = chosen
    is_asked = bool(survey.options.get("label"))
    if not (names := path_labels.name_classes(tree, is_asked)):
        return None

    def in_split(folder: str, known: list[str]) -> list[str]:
        return path_labels.name_classes(list_tree(folder), is_asked) or []

    classes = survey.classes or classes_of_all_splits(root, splits, where, names, in_split)
    if classes is None:
        return None
    labels = np.array(labels_of(where, names, classes), np.int64)
    source = ImageFiles(FileTable.under(root, tree.names), {"label": labels}, classes)
    source.label_origin = "the start of each file's name"
    return source


def _chosen_folder(survey: Survey) -> _Chosen:
    root, where, split = survey.paths[0], survey.where, survey.split
    while True:
        if split is None and set(children(root).folders) & set(survey.classes or ()):
            return _Chosen(root, where, [])  # The user's names settle what the folders are.
        if splits := split_folders(root, split):
            chosen = choose_split(where, splits, split)
            folders = [unwrapped(fs.join(root, name)) for name in splits]
            return _Chosen(folders[splits.index(chosen)], fs.join(where, chosen), folders)
        if (wrapper := wrapper_folder(root)) is None or _is_class(root, wrapper):
            if split and looks_like_masks(children(root).folders):
                _refuse_masks(where, root, list_tree(root))
            refuse_split(where, split)
            return _Chosen(root, where, splits_beside(root))
        root, where = fs.join(root, wrapper), fs.join(where, wrapper)


def _is_class(split: str, name: str) -> bool:
    """Whether the only folder of a split is one of several classes in another split."""
    beside = (children(other).folders for other in splits_beside(split))
    return not is_generic_name(name) and any(name in own and len(own) > 1 for own in beside)


def _refuse_masks(where: str, root: str, tree: Tree) -> None:
    if pair := mask_pair(root, tree):
        raise FormatError(
            f"{where} seems to hold images and their masks, not classes. Open it with "
            f"image={pair[0]!r}, mask={pair[1]!r}; or with label=True if they are classes."
        )
    if folders := aligned_pair(tree):
        raise FormatError(
            f"{where} seems to hold several images of each scene, not classes. Open it with "
            f"image={ {name.lower(): name for name in folders} }; or with label=True if they are "
            "classes."
        )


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
