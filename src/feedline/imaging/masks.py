"""The class numbers that a mask's file or Pillow image holds."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError
from feedline.imaging.picture import Picture

# In a JPEG 2000 file: the marker of the coding style, up to the choice of the lossy wavelet.
_LOSSY_WAVELET = re.compile(rb"\xff\x52\x00[\x0c-\x2d].{9}\x00", re.DOTALL)


def mask_of_file(picture: Picture) -> NDArray[Any]:
    """[H, W] as stored. A palette is not looked up, and nothing is scaled."""
    if picture.is_deep or (picture.tiff and not picture.tiff.pillow_reads_it):
        values = picture.raster().pixels
    else:
        with picture.pillow_image() as image:
            values = picture.stored_way(np.atleast_3d(np.asarray(image)))
    return _class_numbers(values, picture.has_alpha, _is_lossy(picture))


def mask_of_pillow_image(image: Any) -> NDArray[Any]:
    values = np.atleast_3d(np.asarray(image))
    return _class_numbers(values, image.has_transparency_data, image.format in ("JPEG", "MPO"))


def _is_lossy(picture: Picture) -> bool:
    if picture.tiff:
        return bool(picture.tiff.is_lossy)
    if picture.format == "WEBP":
        return b"VP8L" not in picture.data
    if picture.format == "JPEG2000":
        return _LOSSY_WAVELET.search(picture.data, 0, 4096) is not None
    return picture.format in ("JPEG", "MPO", "AVIF")


def _class_numbers(values: NDArray[Any], has_alpha: bool, is_lossy: bool) -> NDArray[Any]:
    if values.dtype == bool:
        return np.asarray(values[..., 0] != 0, np.uint8)
    if has_alpha and values.shape[2] > 1:
        values, alpha = values[..., :-1], values[..., -1]
        is_opaque = alpha.min() == np.iinfo(alpha.dtype).max if alpha.dtype.kind != "f" else True
        if not is_opaque and (values == values[0, 0]).all():
            return _shape_in(alpha)
    if is_lossy:
        return _black_and_white(values)
    if (values != values[..., :1]).any():
        raise ImageError("it is in colour, but must hold one class number a pixel")
    return values[..., 0]


def _shape_in(alpha: NDArray[Any]) -> NDArray[Any]:
    """An opacity gives 0 and 1, also where edges are soft. Values too low to see are classes."""
    if alpha.max() < np.iinfo(alpha.dtype).max // 4:
        return alpha
    return np.asarray(alpha > alpha.max() // 2, np.uint8)


def _black_and_white(values: NDArray[Any]) -> NDArray[np.uint8]:
    """0 and 1, if all that is neither black nor white is the noise that lies along edges."""
    grey = values.mean(axis=2, dtype=np.float32) * np.float32(255 / np.iinfo(values.dtype).max)
    white = grey >= 128
    error = np.where(white, 255 - grey, grey)
    # Noise is uneven, so a flat patch that is far from both ends is a class of its own.
    patches = _blocks(grey, 4)
    has_grey = ((np.ptp(patches, axis=2) <= 16) & (abs(patches.mean(axis=2) - 127.5) < 112)).any()
    # Noise stays within the codec's blocks, so away from edges even a small class number shows.
    shares = np.pad(_blocks(white, 8).mean(axis=2), 1, "edge")
    around = np.lib.stride_tricks.sliding_window_view(shares, (3, 3)).mean(axis=(2, 3))
    errors = _blocks(error, 8).mean(axis=2)
    calm = [own for side in (0, 1) if (own := errors[around == side]).size]
    uneven = any(own.max() > 8 or own.max() - own.min() > 2.5 for own in calm)
    # Without an edge there is no noise, except in WebP's first block.
    grey[:16, :16] = np.where(grey[:16, :16] <= 1, grey[-1, -1], grey[:16, :16])
    if has_grey or uneven or (not white.any() and grey.min() != grey.max()):
        raise ImageError(
            "it is saved with lossy compression and is not black and white, so its class numbers "
            "are mixed with noise. Export the masks again as PNG"
        )
    return np.asarray(white, np.uint8)


def _blocks(values: NDArray[Any], side: int) -> NDArray[Any]:
    """[rows, columns, side * side]"""
    padded = np.pad(values, [(0, -length % side) for length in values.shape], "symmetric")
    rows, columns = (length // side for length in padded.shape)
    return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)
