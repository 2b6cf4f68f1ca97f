"""Telling which files belong to one sample, from their names without the extension."""

import os
import re
from collections.abc import Iterator
from itertools import product

_MASK_ENDING = re.compile(
    r"(?<=.)[-_. ](masks?|seg|segmentation|gt|labels?|lab|labelids|anno|annotation|trimap)$", re.I
)
# JPEG files are left out, since mask_7.jpg is more often a photo of someone who wears one.
_MASK_START = re.compile(
    r"((?:mask|seg|gt|label)(?:[-_ ]|(?=[\d.])))(.*)\.(png|tiff?|gif|bmp)", re.I
)
_IMAGE_START = re.compile(r"^(image|img)[-_ ]?", re.I)
_WORD_START = re.compile(r"[\W_]+|(?<=\d)[A-Za-z]|(?<=[a-z])[A-Z]")


def stem(name: str) -> str:
    return os.path.splitext(name)[0]


def matching_keys(ours: list[str], theirs: list[str]) -> tuple[list[str], list[str]] | None:
    """Both lists of stems, shortened as little as it takes for most of one to be in the other.

    "0001x4" goes with "0001", "7_sat" with "7_mask", and "image_7" with "label_7".
    """
    enough = max(min(len(ours), len(theirs)) / 2, 1)
    if len(set(ours) & set(theirs)) >= enough:
        return ours, theirs
    forms = product(*(enumerate(_shortened(stems)) for stems in (ours, theirs)))
    for (_, one), (_, other) in sorted(forms, key=lambda pair: pair[0][0] + pair[1][0]):
        if len(one.keys() & other.keys()) >= enough:
            return list(one), list(other)
    return None


def _shortened(stems: list[str]) -> Iterator[dict[str, None]]:
    """The stems without some of what they all share, as long as they stay distinct."""
    parts = [stem.rpartition("/") for stem in stems]
    names = [name for _, _, name in parts]
    first = names[0] if names else ""
    shared_end = len(_shared_start([name[::-1] for name in names]))
    endings = [first[word.start() :] for word in _WORD_START.finditer(first)]
    endings = [end for end in endings if len(end) <= shared_end and re.search("[A-Za-z]", end)]
    start = re.split(r"\d", _shared_start(names))[0]
    starts = ["", start] if start and re.match(r"\d", first[len(start) :]) else [""]
    for keeps_folder, cut, ending in product((True, False), starts, ["", *endings[::-1][:4]]):
        keys = dict.fromkeys(
            f"{folder * keeps_folder}/{name.removeprefix(cut).removesuffix(ending)}"
            for folder, _, name in parts
        )
        if len(keys) == len(stems) and "/" not in keys:
            yield keys


def _shared_start(names: list[str]) -> str:
    low, high = min(names, default=""), max(names, default="")
    return next((low[:n] for n, letter in enumerate(low) if letter != high[n]), low)


def endings_after(ours: list[str], theirs: list[str]) -> list[str]:
    """Where an image has several partners: what follows the shared part in each one's name."""
    for keys in _shortened(ours):
        key = next(iter(keys), "/").rpartition("/")[2]
        names = (os.path.basename(stem) for stem in theirs)
        found = {name[len(key) :] for name in names if re.match(rf"{re.escape(key)}[\W_]", name)}
        if len(found) > 1:
            return sorted(found)
    return []


def is_mask_ending(ending: str) -> bool:
    return ending == "_L" or _MASK_ENDING.fullmatch(f"x{ending}", 1) is not None  # As in CamVid.


def mask_patterns(names: list[str]) -> Iterator[tuple[str, str]]:
    """The patterns of images and masks, where mask_7.png lies beside 7.jpg or image_7.jpg."""
    masks = [found for found in map(_MASK_START.fullmatch, names) if found]
    images = [stem(name) for name in names if not _MASK_START.fullmatch(name)]
    if not masks or not images:
        return
    if not masks[0][2]:  # A folder for each sample, with image.jpg and mask.png.
        if len(names) == 2:
            yield images[0], masks[0][1]
        return
    keys = {key for own in images for key in (own, _IMAGE_START.sub("", own))}
    if 2 * sum(found[2] in keys for found in masks) >= max(len(masks), len(images)):
        yield "*", f"{masks[0][1]}*"


def mask_ending(names: list[str]) -> str | None:
    """The "_mask" of "7_mask.png", where such files lie among their images."""
    stems = list(map(stem, names))
    ending = next((found[0] for found in map(_MASK_ENDING.search, stems) if found), None)
    if ending is None:
        return None
    masks = [own.removesuffix(ending) for own in stems if own.endswith(ending)]
    images = [own for own in stems if not own.endswith(ending)]
    return ending if 4 * len(masks) >= len(stems) and matching_keys(images, masks) else None
