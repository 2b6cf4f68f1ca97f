"""The labels that the paths of image files state."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline.formats.discovery.archives import are_numbered
from feedline.formats.discovery.listing import Tree, children, list_tree
from feedline.formats.images.class_lists import class_lists
from feedline.formats.images.layout import class_folders, is_images_name
from feedline.io import fs
from feedline.io.archives.folders import has_archive_suffix
from feedline.io.arena import Indices

_PART = re.compile(r"(.*[-_ ])?(part|images?|imgs?|shard|chunk|batch)[-_ ]?[0-9]+", re.IGNORECASE)
_PARTITION = re.compile(r"(\w+)=(.*)")
_LABEL_KEYS = ("label", "class", "category", "target")
_DOTTED_NAME = re.compile(r"([^\W\d][^./]*)\.[0-9]+\.\w+")
_NUMBERED_NAME = re.compile(r"([^/]+?)[-_. ]*\(?[0-9]+\)?\.\w+")


class Rule(NamedTuple):
    #: For `inspect`.
    origin: str
    #: The class of the images in a folder, from the parts of its path.
    class_of: Callable[[list[str]], str | None]
    #: The classes in label order, where a file lists them.
    classes: tuple[str, ...] | None = None


TOP_FOLDERS = Rule("the names of the folders", lambda parts: parts[0])


def folder_rule(root: str, folders: list[str]) -> Rule:
    """How to tell the classes below `root`, whose subfolders are `folders`."""
    if folders and all(map(_PARTITION.fullmatch, folders)):
        return Rule("folders named like label=cat", _partition_class)
    if are_parts(root, folders):
        return Rule(f"the folders in {folders[0]!r} and its like", _class_in_part)
    if len(folders) > 1 and all(len(name) == 1 and name.isalpha() for name in folders):
        tree = list_tree(root)
        scenes = [folder.split("/") for folder in filled_folders(tree)[0]]
        if all(parts[1:] and parts[1].lower().startswith(parts[0].lower()) for parts in scenes):
            return _letter_rule(root, {"/".join(parts[1:]) for parts in scenes})
    return TOP_FOLDERS


def are_parts(root: str, folders: list[str]) -> bool:
    """Whether the folders only cut a large download into pieces, as part_1 and part_2 do."""
    if folders[1:] and has_archive_suffix(fs.real(fs.join(root, folders[0]))):
        return are_numbered(folders) and (len(folders[0]) > 1 or all(map(_PART.fullmatch, folders)))
    if folders and all(map(str.isdigit, folders)):  # As img2dataset writes them.
        return f"{folders[0]}_stats.json" in children(root).other_files
    return bool(folders) and all(map(_PART.fullmatch, folders))


def _partition_class(parts: list[str]) -> str | None:
    values = {m[1].lower(): m[2] for m in map(_PARTITION.fullmatch, parts) if m}
    keys = [key for key in _LABEL_KEYS if key in values] or list(values)
    return values[keys[0]] if keys[0] in _LABEL_KEYS or len(keys) == 1 else None


def _class_in_part(parts: list[str]) -> str | None:
    return next((name for name in parts[1:] if not is_images_name(name)), None)


def _letter_rule(root: str, scenes: set[str]) -> Rule:
    """Places and SUN sort their classes into a/, b/ and so on, and some have two levels."""
    lists = class_lists([root, fs.parent(root)], lambda path: None)
    listed = next((names for names in lists if scenes <= set(names)), None)
    return Rule("the folders below the letter folders", lambda parts: "/".join(parts[1:]), listed)


def filled_folders(tree: Tree) -> tuple[list[str], Indices]:
    """The folders at any depth that hold images directly, and how many, in the tree's order."""
    filled = np.flatnonzero(tree.all_counts[1:]) + 1
    return tree.all_folders.take(filled), tree.all_counts[filled]


def folder_classes(tree: Tree, rule: Rule) -> tuple[list[str], Indices] | None:
    """A class for each run of the images that lie in folders, and the runs' lengths."""
    if rule is TOP_FOLDERS:
        counted = zip(tree.folders, tree.counts.tolist(), strict=True)
        return [name for name, count in counted if count], tree.counts[tree.counts > 0]
    folders, counts = filled_folders(tree)
    names = [name for folder in folders if (name := rule.class_of(folder.split("/")))]
    return (names, counts) if len(names) == len(folders) else None


def classes_in_split(root: str, known: list[str]) -> list[str]:
    """The classes that the folders of a split name. Its images are listed only if need be."""
    if (rule := folder_rule(root, children(root).folders)) is TOP_FOLDERS:
        return class_folders(root, known)
    return sorted(set((folder_classes(list_tree(root), rule) or [[]])[0]))


def name_classes(tree: Tree, is_asked: bool) -> list[str] | None:
    """The start of each file's name. Only names like cat.7.jpg are sure to start with a class."""
    pattern = _NUMBERED_NAME if is_asked else _DOTTED_NAME
    if not len(tree.names) or not pattern.fullmatch(os.path.basename(tree.names[0])):
        return None
    found = map(pattern.fullmatch, map(os.path.basename, tree.names.tolist()))
    names = [match[1] for match in found if match]
    is_labelled = len(names) == len(tree.names) and (is_asked or len(set(names)) > 1)
    return names if is_labelled else None
