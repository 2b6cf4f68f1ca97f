"""Masks and boxes, in the forms in which they follow an image through its geometric ops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError
from feedline.imaging import Picture
from feedline.rng import Floats
from feedline.sources.fetched import Column

# Larger indices would not survive float32, which is what the kernels move.
_LARGEST_INDEX = 1 << 24


def as_mask(stored: Any) -> NDArray[Any]:
    """[H, W, 1] of uint8 or float32, from a file's bytes or an array of whole numbers."""
    try:
        mask = Picture(stored).indices() if isinstance(stored, bytes) else np.asarray(stored)
    except ImageError as error:
        raise ImageError(f"its mask cannot be read: {error}") from None
    if not mask.size or mask.ndim < 2 or mask.shape[2:] not in ((), (1,)):
        raise ImageError(f"its mask must be [H, W], not {list(mask.shape)}")
    if mask.dtype != np.uint8:
        if (mask % 1).any() or mask.max() > _LARGEST_INDEX or mask.min() < -_LARGEST_INDEX:
            raise ImageError(f"its mask must hold whole numbers of at most {_LARGEST_INDEX:,}")
        mask = mask.astype(np.float32)
    return np.atleast_3d(mask)


def pad_boxes(boxes: Column) -> Floats:
    """[samples, k, 4], with NaN where a sample has fewer than k."""
    padded = np.full((len(boxes), max(map(len, boxes), default=0), 4), np.nan)
    for row, own in enumerate(boxes):
        padded[row, : len(own)] = np.reshape(own, (-1, 4))
    return padded


def visible(boxes: Floats) -> NDArray[np.bool_]:
    """Which boxes exist, and have not been cropped away."""
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
