"""Telling whether 7.png beside 7.jpg is its mask, or the same photo saved again."""

import os
from collections import Counter

import numpy as np

from feedline.codecs import ImageFile
from feedline.errors import ImageError
from feedline.formats.discovery.listing import read_folder
from feedline.formats.images.partners import stem
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index

_MASK_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff")
_DECODED_PAIRS = 5
# The share of a folder's files that have a twin, and of a mask's pixels that equal the next one.
_MOST = 0.8
# Saving as JPEG changes a thumbnail by fewer grey levels than this.
_THUMBNAIL, _JPEG_NOISE = (16, 16), 4


def twin_patterns(folder: str, some_images: list[str]) -> list[tuple[str, str]]:
    """The patterns of images and masks, if the folder's files pair up so."""
    if not _twins(some_images)[0]:
        return []

    def build(watch: Watch) -> Index:
        watch(folder)
        stems, (one, other) = _twins(read_folder(folder, keep=True)[1])
        few = stems[:: len(stems) // _DECODED_PAIRS + 1]
        for ours, theirs in (one, other), (other, one):
            pairs = [(fs.join(folder, own + ours), fs.join(folder, own + theirs)) for own in few]
            if theirs.lower() in _MASK_SUFFIXES and 2 * sum(_is_mask(*p) for p in pairs) > len(few):
                return Index(facts={"suffixes": [[ours, theirs]]})
        return Index(facts={"suffixes": []})

    found = cached_index("twins-1", [folder], build).facts["suffixes"]
    return [(f"*{ours}", f"*{theirs}") for ours, theirs in found]


def _twins(names: list[str]) -> tuple[list[str], list[str]]:
    """The stems that come with both of the two usual suffixes, if most do, and those suffixes."""
    counts = Counter(os.path.splitext(name)[1] for name in names)
    suffixes = [*sorted(suffix for suffix, _ in counts.most_common(2)), "", ""][:2]
    one, other = ({stem(n) for n in names if own and n.endswith(own)} for own in suffixes)
    stems = sorted(one & other)
    return stems if 2 * len(stems) >= _MOST * len(names) else [], suffixes


def _is_mask(image_path: str, mask_path: str) -> bool:
    """A mask has its image's size, is made of even areas, and is another picture."""
    try:
        with (
            ImageFile(fs.read_bytes(image_path)).pillow_image() as image,
            ImageFile(fs.read_bytes(mask_path)).pillow_image() as mask,
        ):
            if sorted(image.size) != sorted(mask.size):
                return False
            # A cut-out has an arbitrary background as a JPEG.
            if "A" in mask.mode and mask.getchannel("A").getextrema() != (255, 255):
                return False
            pixels = np.asarray(mask)
            small = [np.asarray(o.convert("L").resize(_THUMBNAIL), float) for o in (image, mask)]
    except ImageError:
        return False
    is_even = np.count_nonzero(pixels[:, 1:] == pixels[:, :-1]) > _MOST * pixels[:, 1:].size
    return bool(is_even and np.abs(small[0] - small[1]).mean() > _JPEG_NOISE)
