"""Finding the masks of a dataset that the user has not said has any."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from feedline.formats.discovery.outline import Outline, below, has_role, shows_images
from feedline.formats.discovery.splits import split_kind, split_word
from feedline.formats.discovery.survey import Survey
from feedline.formats.images.layout import is_generic_name, is_images_name, is_masks_name
from feedline.formats.images.partners import (
    endings_after,
    mask_ending,
    mask_patterns,
    matching_keys,
    stem,
)
from feedline.formats.images.twins import twin_patterns
from feedline.io import fs

_MASK_WORDS = re.compile(r"masks?|labels?|annot(ations?)?|ground.?truths?|gts?|segs?|[\W_]")
_USUAL_MASKS = re.compile(r"class|fine|semantic", re.IGNORECASE)
# With this many masks, the first few images that the survey saw need not be among theirs.
_MANY = 32


class Found(NamedTuple):
    """The arguments of `open` for one pair of folders."""

    image: str
    mask: str
    suffix: str | None = None

    @property
    def split(self) -> str | None:
        return split_word(self.image)


def mask_folders(survey: Survey) -> list[Found]:
    """Those of every split, with the usual kind of mask first."""
    found: dict[Found, None] = {}
    for path, folder in survey.outline.items():
        is_class = path != survey.folder and _is_one_of_many(survey.outline, path)
        top = survey.relative(fs.parent(path) if is_class else path)
        if ending := mask_ending(folder.images):
            found[Found(top, top, ending)] = None
        places = [*_siblings(survey.outline, path), *mask_patterns(folder.images)]
        places += twin_patterns(path, folder.images)
        if not is_class:
            places += _inside_the_images(survey.outline, path)
        for names in places:
            paths = (os.path.normpath(f"{top}/{'*/' * is_class}{name}") for name in names)
            found[Found(*paths)] = None
    return sorted(found, key=lambda own: not is_usual(own))


def is_usual(found: Found) -> bool:
    """VOC's SegmentationClass is, and its SegmentationObject is not."""
    return _USUAL_MASKS.search(os.path.basename(found.mask)) is not None


def _is_one_of_many(listed: Outline, path: str) -> bool:
    """Whether it is the folder of one class, patient or scene, beside others like it."""
    parent = fs.parent(path)
    others = (fs.join(parent, name) for name in listed[parent].folders if not has_role(name))
    alike = (own for own in others if own not in listed or shows_images(listed, own))
    is_alike = not has_role(os.path.basename(path)) and shows_images(listed, path)
    return is_alike and any(own != path for own in alike)


def _filled_folders(listed: Outline, path: str) -> list[str]:
    inside = [own for own in listed if own != path and fs.parent(own) == path]
    return [os.path.basename(own) for own in inside if shows_images(listed, own)]


def _inside_the_images(listed: Outline, path: str) -> Iterator[tuple[str, str]]:
    """As with 7.jpg and masks/7.png."""
    filled = _filled_folders(listed, path) if listed[path].images else []
    if len(filled) == 1 and is_masks_name(filled[0]):
        ours, theirs = (listed[own].images for own in (path, fs.join(path, filled[0])))
        if matching_keys(list(map(stem, ours)), list(map(stem, theirs))):
            yield ".", filled[0]


def _siblings(listed: Outline, path: str) -> Iterator[tuple[str, str]]:
    filled = _filled_folders(listed, path)
    for masks in filter(is_masks_name, filled):
        bare = _MASK_WORDS.sub("", masks.lower())
        partners = [
            name
            for name in filled
            if not is_masks_name(name)
            # "train" goes with "train_masks", but the class "face" not with "face_mask".
            if (is_images_name(name) and split_kind(name) == split_kind(masks))
            or (is_generic_name(name) and not bare and len(filled) == 2)
            or (split_kind(name) and re.sub(r"[\W_]", "", name.lower()) == bare)
        ]
        for images in partners:
            if _may_pair(listed, fs.join(path, images), fs.join(path, masks)):
                yield images, masks
                break


def _may_pair(listed: Outline, images: str, masks: str) -> bool:
    def stems(top: str) -> list[str]:
        folders = below(listed, top)
        return [f"{path[len(top) :]}/{stem(name)}" for path, own in folders for name in own.images]

    ours, theirs = stems(images), stems(masks)
    return len(theirs) >= _MANY or bool(matching_keys(ours, theirs) or endings_after(ours, theirs))
