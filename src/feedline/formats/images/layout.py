"""Telling what the subfolders of an image dataset stand for."""

import os
import re
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import numpy as np

from feedline.data.classes import composed, in_label_order
from feedline.errors import FormatError
from feedline.formats.discovery.listing import (
    Tree,
    children,
    holds_images,
)
from feedline.formats.discovery.splits import is_plain_split_name, split_kind, without_split_word
from feedline.formats.images.partners import is_mask_ending, matching_keys, stem
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_starts import first_bytes
from feedline.io.paths import is_new_store
from feedline.util.wording import some, warn

_IMAGES = re.compile(
    r"(.+[-_ ])?(jpeg|png)?(images?|imgs?|inputs?)([-_ ]dir)?|(images?|imgs?)[-_ ].+"
    r"|(camera)?rgb|frames|leftimg8bit",
    re.I,
)
# These may be classes too, so they count only where they stand alone or beside masks.
_GENERIC = re.compile(r"data(set)?|photos?|pictures?|pics|originals?|raw|files|classes", re.I)
_MASKS = re.compile(
    r"mask|segment|trimap|annot|ground.?truth|gt(fine|coarse)|cameraseg|seg.?map|(1st|2nd).manual"
    r"|(^|[\W_])(labels?|segs?|gts?|ann)($|[\W_])",
    re.I,
)
_NO_CLASS = re.compile(r"unknown|unlabel|unsorted|image|img|test|none|dummy|^all$|^data$", re.I)
_ALIGNED = [{"hr", "lr"}, {"hq", "lq"}, {"left", "right"}, {"rgb", "depth"}, {"images", "depth"}]
_ALIGNED += [{"blur", "sharp"}, {"noisy", "clean"}, {"input", "target"}, {"high_res", "low_res"}]
_MAX_FOLDERS_OF_A_PAIR = 8
# So many images beside the only folder are previews of the dataset in it.
_MAX_PREVIEWS = 3


def split_folders(root: str, wanted: str | None = None) -> list[str]:
    """The subfolders that are splits, or none where they are classes.

    A class may well be called "train" or "test tube", so one name of that sort is not enough.
    """
    folders = children(root).folders
    named = [name for name in folders if split_kind(name)]
    if not named and wanted not in folders:
        return []
    filled = [name for name in folders if holds_images(fs.join(root, name))]
    named = [name for name in named if name in filled]
    if len({split_kind(name) for name in named}) > 1 and 2 * len(named) >= len(filled):
        return filled
    if len(filled) == 1 and (is_plain_split_name(filled[0]) or filled == [wanted]):
        return filled
    # Any folder can be a split if it is sorted into classes itself.
    likely = [name for name in filled if is_plain_split_name(name) or name == wanted]
    return filled if any(_holds_only_folders(fs.join(root, name)) for name in likely) else []


def splits_beside(folder: str) -> list[str]:
    """The paths of all splits of the dataset that a folder is one split of."""
    parent, name = fs.parent(folder), os.path.basename(folder)
    if os.path.basename(parent) == name or (is_generic_name(name) and not split_kind(name)):
        parent, name = fs.parent(parent), os.path.basename(parent)
    if not split_kind(name):
        return []
    try:
        named = [other for other in children(parent).folders if split_kind(other)]
        # "cats_train" goes with "cats_val", but not with "dogs_val".
        alike = [other for other in named if without_split_word(other) == without_split_word(name)]
        if len(alike) == 1:  # "val" also goes with "Training Data".
            alike = [other for other in named if _subject(other) == _subject(name)]
        if len(alike) == 1 and not is_plain_split_name(name) and parent != fs.parent(folder):
            # "test_project/photos" lies in no split.
            return []
        return [unwrapped(fs.join(parent, other)) for other in alike]
    except PermissionError:
        return []


def _subject(split: str) -> str:
    return re.sub(r"data|set|images?|imgs?|[\W_]", "", without_split_word(split))


def unwrapped(split: str) -> str:
    """Unpacking train.zip often gives train/train, and some keep the classes in train/images."""
    inside, name = children(split), os.path.basename(split)
    if inside.folders == [name]:
        return fs.join(split, name)
    wrapper = wrapper_folder(split) if any(map(is_generic_name, inside.folders)) else None
    return fs.join(split, wrapper) if wrapper and is_generic_name(wrapper) else split


def wrapper_folder(root: str) -> str | None:
    """The only folder with images, if it is a level above the splits or classes."""
    inside = children(root)
    if inside.image_count > _MAX_PREVIEWS:
        return None
    filled = (name for name in inside.folders if holds_images(fs.join(root, name)))
    first = next(filled, None)
    if first is None or not _holds_only_folders(fs.join(root, first)):
        return None
    if inside.image_count and len(children(fs.join(root, first)).folders) < 2:
        return None
    return first if next(filled, None) is None else None


def is_images_name(name: str) -> bool:
    """Whether a folder is just called something like "images", which is no class."""
    return _IMAGES.fullmatch(name) is not None


def is_generic_name(name: str) -> bool:
    """The same, but also true for names such as "data" and "photos"."""
    return is_images_name(name) or _GENERIC.fullmatch(name) is not None


def is_masks_name(name: str) -> bool:
    return _MASKS.search(name) is not None


def looks_like_masks(names: list[str]) -> bool:
    """Whether folders are named like images and their masks."""
    others = [name for name in names if not _MASKS.search(name)]
    return len(others) < len(names) and any(map(_IMAGES.fullmatch, others))


def mask_pair(root: str, tree: Tree) -> tuple[str, str] | None:
    """The folders of images and of masks, where that is what the subfolders seem to be.

    Equal file names do not show it, since classes often number their files from 0.
    """
    starts = tree.loose_count + np.cumsum(tree.counts) - tree.counts
    spans = zip(tree.folders, starts.tolist(), tree.counts.tolist(), strict=True)
    firsts = {name: (tree.names[start], count) for name, start, count in spans if count}
    if len(firsts) > _MAX_FOLDERS_OF_A_PAIR:
        return None
    for images, masks in permutations(firsts, 2):
        if looks_like_masks([images, masks]) and _MASKS.search(masks):
            return images, masks
        (image, count), (mask, mask_count) = firsts[images], firsts[masks]
        ending = Path(mask).stem.removeprefix(Path(image).stem)
        if len(firsts) == 2 and ending != Path(mask).stem and is_mask_ending(ending):
            return images, masks
        alike = count == mask_count and Path(mask).stem.startswith(Path(image).stem)
        if len(firsts) == 2 and alike and not _MASKS.search(images):
            only_masks_are_flat = _is_flat_png(root, mask) > _is_flat_png(root, image)
            if _MASKS.search(masks) or (only_masks_are_flat and count > 1):
                return images, masks
    return None


def aligned_pair(tree: Tree) -> list[str] | None:
    """Two folders that are named like the two images of a pair, and hold files of equal names."""
    if {name.lower() for name in tree.folders} not in _ALIGNED or tree.counts[0] != tree.counts[1]:
        return None
    stems = [stem(name.partition("/")[2]) for name in tree.names.tolist()[tree.loose_count :]]
    half = len(stems) // 2
    # The folder of the colour image comes first.
    ordered = sorted(tree.folders, key=lambda name: name.lower() == "depth")
    return ordered if half and matching_keys(stems[:half], stems[half:]) else None


def _is_flat_png(root: str, name: str) -> bool:
    """Whether a file is a PNG with one channel, grey or from a palette."""
    head = first_bytes(fs.join(root, name), 26)
    return head.startswith(b"\x89PNG") and head[25:] in (b"\x00", b"\x03")


def classes_of_all_splits(
    root: str,
    splits: list[str],
    where: str,
    own: list[str],
    classes_in: Callable[[str, list[str]], list[str]],
) -> tuple[str, ...] | None:
    """One class list for the split at `root` and the others. None for an unlabelled split."""
    classes = set(own)
    if root in splits:
        top = len(fs.common_folder(splits))
        name_of = {split: split[top:].strip("/").partition("/")[0] for split in splits}
        found = {name_of[s]: set(own if s == root else classes_in(s, own)) for s in splits}
        main = max(found, key=lambda s: (bool(found[s]), split_kind(s) == "train", len(found[s])))
        # Splits that went through different systems may spell one accent in two ways.
        spelling = {composed(n): n for s in [*sorted(found), main] for n in sorted(found[s])}
        found = {s: {spelling[composed(name)] for name in names} for s, names in found.items()}
        classes = found[name_of[root]]
        # A split that shares no class with the main one has folders of another meaning, such as
        # test/unknown, or is a split by class, as in few-shot learning.
        if classes & found[main]:
            classes = classes.union(*(names for names in found.values() if names & found[main]))
            if strays := sorted(classes - found[main]):
                warn(f"{where}: other splits have classes that {main!r} lacks: {some(strays)}")
        elif len(own) == 1 and _NO_CLASS.search(own[0]):
            return None
        else:
            raise FormatError(
                f"{where} has the folders {some(own)}, none of which is a class of {main!r}. "
                "Pass classes= to number them, or label=False to open it without labels."
            )
    return in_label_order(classes)


def class_folders(root: str, known: list[str]) -> list[str]:
    """The class folders of a split. Those that are `known` from another are not looked into."""

    def build(watch: Watch) -> Index:
        watch(root)
        paths = {name: fs.join(root, name) for name in children(root).folders}
        sure = set(known)
        kept = [name for name, path in paths.items() if name in sure or _may_be_class(path, watch)]
        return Index(facts={"folders": kept})

    return list(cached_index("classes-1", [root, *known], build).facts["folders"])


def _may_be_class(folder: str, watch: Watch) -> bool:
    if holds_images(folder, watch):
        return True
    inside = children(folder)
    return not (inside.other_files or inside.folders or is_new_store(folder))


def _holds_only_folders(folder: str) -> bool:
    inside = children(folder)
    return bool(inside.folders) and not inside.image_count
