"""Masks and boxes, in the forms in which they follow an image through its geometric ops."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError
from feedline.imaging import DEFAULT_MAX_PIXELS, Picture
from feedline.imaging.masks import mask_of_file
from feedline.imaging.raster import upright
from feedline.ops.op import visible
from feedline.rng import Floats, Ints
from feedline.run.images import Program
from feedline.sources.arrays import as_mask_value
from feedline.sources.fetched import BOX_FRAME, Column, one_image
from feedline.sources.runs import Runs

Masks = dict[int, NDArray[Any]]

# Larger indices would not survive float32, which is what the kernels move.
_LARGEST_INDEX = 1 << 24
# Exporters leave boxes a little outside 0..1. Beyond this, they are in pixels.
_LARGEST_FRACTION = 2


class Boxes(NamedTuple):
    """The boxes of some samples, padded to a common count k."""

    #: [samples, k, 4], with NaN where there is no box, or no longer one.
    corners: Floats
    #: How many places each sample uses.
    counts: Ints
    #: [samples, k]
    labels: Ints | None

    @classmethod
    def of(cls, boxes: Column, labels: Column | None, errors: dict[int, str]) -> "Boxes":
        """From [k, 4] and [k] arrays. Samples whose boxes make no sense are added to `errors`."""
        runs = Runs.of(boxes)
        counts = runs.counts
        used = np.arange(counts.max(initial=0)) < counts[:, None]
        corners = np.full((*used.shape, 4), np.nan)
        corners[used] = runs.flat
        for row in np.flatnonzero((abs(corners) > _LARGEST_FRACTION).any((1, 2))).tolist():
            cause = "its boxes must be (ymin, xmin, ymax, xmax) in 0..1, and not in pixels"
            errors.setdefault(row, cause)
        corners = corners.clip(0, 1)
        corners[~visible(corners)] = np.nan
        if labels is None:
            return cls(corners, counts, None)
        named = Runs.of(labels)
        fits = named.counts == counts
        for row in np.flatnonzero(~fits).tolist():
            errors.setdefault(row, f"it has {counts[row]} boxes and {named.counts[row]} box_labels")
        padded = np.zeros(used.shape, np.int64)
        padded[used & fits[:, None]] = named.flat[fits.repeat(named.counts)]
        return cls(corners, counts, padded)

    def take(self, rows: Ints) -> "Boxes":
        labels = None if self.labels is None else self.labels[rows]
        return Boxes(self.corners[rows], self.counts[rows], labels)


class Targets(NamedTuple):
    """What goes along with the images of a slice, and forks with them into views."""

    masks: Masks | None
    boxes: Boxes | None
    #: Inside Views, the fields that a function has added for this view. None before the fork.
    own_fields: dict[str, Column] | None = None
    #: Until the images are turned upright: the EXIF tags of the masks that have one of their own,
    #: and the column BOX_FRAME.
    mask_orientations: Mapping[int, int] = MappingProxyType({})
    box_frames: Ints | None = None

    def with_corners(self, corners: Floats | None) -> "Targets":
        if self.boxes is None or corners is None:
            return self
        return self._replace(boxes=self.boxes._replace(corners=corners))


def read_targets(fields: dict[str, Column], rows: list[int], errors: dict[int, str]) -> Targets:
    """Takes them out of `fields`. `rows` are the samples that are good so far."""
    masks = boxes = None
    orientations: dict[int, int] = {}
    if (stored := fields.pop("mask", None)) is not None:
        masks = read_masks({row: stored[row] for row in rows}, errors, orientations)
    frames = fields.pop(BOX_FRAME, None)
    if "boxes" in fields:
        boxes = Boxes.of(fields.pop("boxes"), fields.pop("box_labels", None), errors)
    return Targets(masks, boxes, None, orientations, None if frames is None else np.array(frames))


def read_masks(
    stored: dict[int, Any], errors: dict[int, str], orientations: dict[int, int] | None = None
) -> Masks:
    masks = {}
    for row, mask in stored.items():
        try:
            masks[row], orientation = as_mask(mask)
        except ImageError as error:
            errors.setdefault(row, str(error))
        else:
            if orientation != 1 and orientations is not None:
                orientations[row] = orientation
    return masks


def as_mask(stored: Any, max_pixels: int = DEFAULT_MAX_PIXELS) -> tuple[NDArray[Any], int]:
    """[H, W, 1] of uint8 or float32 from a file, a Pillow image or an array, and its EXIF tag."""
    orientation = 1
    try:
        if isinstance(stored, bytes):
            picture = Picture(stored, max_pixels)
            orientation, mask = picture.orientation(), mask_of_file(picture)
            if picture.tiff:  # As for images, whatever `exif` says.
                orientation, mask = 1, upright(mask, orientation)
        else:
            mask = np.asarray(as_mask_value(stored))
    except ImageError as error:
        raise ImageError(f"its mask cannot be read: {error}") from None
    if not mask.size or mask.ndim < 2 or mask.shape[2:] not in ((), (1,)):
        raise ImageError(f"its mask must be [H, W], not {list(mask.shape)}")
    fractions = mask.dtype.kind not in "biu" and (mask.dtype.kind != "f" or (mask % 1).any())
    low, high = (0, 0) if fractions or mask.dtype == np.uint8 else (mask.min(), mask.max())
    if fractions or max(-int(low), int(high)) > _LARGEST_INDEX:
        raise ImageError(f"its mask must hold whole numbers of at most {_LARGEST_INDEX:,}")
    dtype = np.uint8 if low >= 0 and high <= 255 else np.float32
    return np.atleast_3d(mask.astype(dtype, copy=False)), orientation


def move_masks(program: Program, masks: Masks, count: int) -> None:
    if not all(0 <= fill <= 255 for fill in _mask_fills(program)):
        masks = {row: mask.astype(np.float32) for row, mask in masks.items()}
    program.run([one_image(row, mask) for row, mask in masks.items()], count)


def _mask_fills(program: Program) -> list[int]:
    own = [getattr(op, "mask_fill", 0) for op in program.ops]
    return own + [fill for view in program.views for fill in _mask_fills(view)]
