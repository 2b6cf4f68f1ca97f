"""Turns images upright as their EXIF tags say, and keeps their targets on their objects."""

import numpy as np
from numpy.typing import NDArray

from feedline.codecs.raster import FLIPPED, MIRRORED, TRANSPOSED
from feedline.engine.slices.images import Images
from feedline.ops.geometry import Flip, Mirror, Transpose
from feedline.ops.op import Op
from feedline.util.rng import Ints

_TURNS = ((Transpose, TRANSPOSED), (Flip, FLIPPED), (Mirror, MIRRORED))


def turns(orientation: Ints) -> list[Op]:
    """None for the usual slice, in which every image is stored upright."""
    if orientation.max() == 1:
        return []
    return [turn(when=np.isin(orientation, tags)) for turn, tags in _TURNS]


class Orientation:
    """Decides which targets were drawn on the stored pixels, and so must turn with their image."""

    def __init__(self, images: Images, exif: bool | str) -> None:
        self._images, self._tags, self._by_size = images, images.orientation, exif == "auto"
        self._drawn_upright = np.full(len(self._tags), exif == "image")
        self._drawn_upright[images.always_upright] = True
        self._boxes_upright = self._drawn_upright

    def of_mask(self, masks: Images, own_tags: Ints) -> Ints:
        """The turn for each mask or map. Boxes are taken as drawn on the same view."""
        by_own_tag = (own_tags > 1) & self._by_size & ~self._crossed(masks, own_tags)
        by_size = self._by_size & self._crossed(masks, self._tags)
        on_stored = ~by_own_tag & self._has_stored_size(masks)
        upright = ~by_own_tag & ~on_stored & (self._drawn_upright | by_size)
        self._boxes_upright = (self._boxes_upright | upright) & ~on_stored
        return np.where(by_own_tag, own_tags, np.where(upright, 1, self._tags))

    def of_image(self, others: Images) -> Ints:
        """A further image follows its own tag, or else the main image if it has the same shape."""
        alike = others.height * self._images.width == others.width * self._images.height
        on_stored = ~self._drawn_upright | self._has_stored_size(others)
        follows = (others.orientation == 1) & alike & on_stored
        return np.where(follows, self._tags, others.orientation)

    def of_objects(self, frames: Ints | None) -> Ints:
        """The turn for boxes, keypoints and instances. `frames` is as the column BOX_FRAME."""
        images, upright = self._images, self._boxes_upright
        if self._by_size and frames is not None:
            # By the longer side, as an image may have been shrunk since its size was stated.
            height, width = frames.T
            alike = (height - width) * (images.height - images.width)
            upright = np.where((alike != 0) & np.isin(self._tags, TRANSPOSED), alike < 0, upright)
            upright |= height < 0
        return np.where(upright, 1, self._tags)

    def _has_stored_size(self, others: Images) -> NDArray[np.bool_]:
        """Where their size shows that they were not made for the upright image."""
        return self._by_size & self._crossed(others, np.ones_like(self._tags))

    def _crossed(self, masks: Images, tags: Ints) -> NDArray[np.bool_]:
        """Where these turns would leave a tall mask on a wide image, or the reverse."""
        return _tallness(masks, tags) * _tallness(self._images, self._tags) < 0


def _tallness(images: Images, tags: Ints) -> Ints:
    tallness = images.height - images.width
    return np.where(np.isin(tags, TRANSPOSED), -tallness, tallness)
