"""The class numbers that a mask's file or Pillow image holds."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs.image_file import ImageFile
from feedline.codecs.mask_tables import MaskTable
from feedline.errors import ImageError

# In a JPEG 2000 file: the marker of the coding style, up to the choice of the lossy wavelet.
_LOSSY_WAVELET = re.compile(rb"\xff\x52\x00[\x0c-\x2d].{9}\x00", re.DOTALL)
_JPEG = ("JPEG", "MPO")

# What lossy coding does to black and white, in grey levels of 0..255.
_NOISE_NEAR_EDGES = 16
_MOST_OFFSET = 8  # Of a flat area from pure black or white.
_MOST_DRIFT = 2.5  # Between two flat areas of one colour.


def mask_of_file(picture: ImageFile) -> NDArray[Any]:
    """[H, W] as stored, unless a `MaskTable` follows the file."""
    if not (table := MaskTable.after(picture.data)):
        return _as_stored(picture)
    if not table.is_colour:
        return table.apply(_as_stored(picture))
    with picture.pillow_image() as image:
        return table.apply(picture.stored_way(np.asarray(image.convert("RGB"))))


def _as_stored(picture: ImageFile) -> NDArray[Any]:
    """A palette is not looked up, and nothing is scaled."""
    if picture.is_deep or (picture.tiff and not picture.tiff.pillow_reads_it):
        values = picture.raster().pixels
    elif picture.png and (stored := _native.core.decode_png(picture.data, False)) is not None:
        values = stored
    else:
        with picture.pillow_image() as image:
            values = picture.stored_way(np.atleast_3d(np.asarray(image)))
    return _class_numbers(values, picture.has_alpha, picture.format if _is_lossy(picture) else None)


def mask_of_pillow_image(image: Any) -> NDArray[Any]:
    values = np.atleast_3d(np.asarray(image))
    lossy_format = image.format if image.format in _JPEG else None
    return _class_numbers(values, image.has_transparency_data, lossy_format)


def _is_lossy(picture: ImageFile) -> bool:
    if picture.tiff:
        return bool(picture.tiff.is_lossy)
    if picture.format == "WEBP":
        return b"VP8L" not in picture.data
    if picture.format == "JPEG2000":
        return _LOSSY_WAVELET.search(picture.data, 0, 4096) is not None
    return picture.format in (*_JPEG, "AVIF")


def _class_numbers(values: NDArray[Any], has_alpha: bool, lossy_format: str | None) -> NDArray[Any]:
    if values.dtype == bool:
        return np.asarray(values[..., 0] != 0, np.uint8)
    if has_alpha and values.shape[2] > 1:
        values, alpha = values[..., :-1], values[..., -1]
        is_opaque = alpha.min() == np.iinfo(alpha.dtype).max if alpha.dtype.kind != "f" else True
        if not is_opaque and (values == values[0, 0]).all():
            return _shape_in(alpha)
    if lossy_format:
        return _black_and_white(values, lossy_format in _JPEG)
    if values.shape[2] > 1 and (values != values[..., :1]).any():
        raise ImageError(
            "it is in colour, but must hold one class number a pixel. For mask files, pass "
            "fl.open a palette= with the colour of each class"
        )
    return values[..., 0]


def _shape_in(alpha: NDArray[Any]) -> NDArray[Any]:
    """An opacity gives 0 and 1, also where edges are soft.

    An alpha channel that stays below a quarter is no opacity: it holds the class numbers.
    """
    if alpha.max() < np.iinfo(alpha.dtype).max // 4:
        return alpha
    return np.asarray(alpha > alpha.max() // 2, np.uint8)


def _black_and_white(values: NDArray[Any], is_jpeg: bool) -> NDArray[np.uint8]:
    """0 and 1, if all that is neither black nor white is the noise that lies along edges."""
    grey = values.mean(axis=2, dtype=np.float32) * np.float32(255 / np.iinfo(values.dtype).max)
    white = grey >= 128
    error = np.where(white, 255 - grey, grey)
    has_more_classes = _has_flat_grey(grey, error) or _has_other_levels(white, error, is_jpeg)
    # Without an edge there is no noise, except in WebP's first block.
    grey[:16, :16] = np.where(grey[:16, :16] <= 1, grey[-1, -1], grey[:16, :16])
    if has_more_classes or (not white.any() and grey.min() != grey.max()):
        raise ImageError(
            "it is saved with lossy compression and is not black and white, so its class numbers "
            "are mixed with noise. Export the masks again as PNG"
        )
    return np.asarray(white, np.uint8)


def _has_flat_grey(grey: NDArray[Any], error: NDArray[Any]) -> bool:
    """Noise is uneven and a soft edge is steep, so a flat patch or band of grey is a class."""
    patches = _blocks(grey, 4)
    is_flat = np.ptp(patches, axis=2) <= _NOISE_NEAR_EDGES
    if (is_flat & (abs(patches.mean(axis=2) - 127.5) < 128 - _NOISE_NEAR_EDGES)).any():
        return True
    rows, columns = np.nonzero(error[:-1, :-1] > 4 * _NOISE_NEAR_EDGES)
    squares = [grey[rows + down, columns + right] for down in (0, 1) for right in (0, 1)]
    flat_count = np.count_nonzero(np.ptp(squares, axis=0) <= 1.5 * _NOISE_NEAR_EDGES)
    return bool(flat_count > max(len(rows) / 5, 8))


def _has_other_levels(white: NDArray[Any], error: NDArray[Any], is_jpeg: bool) -> bool:
    """Noise stays within the codec's blocks, so away from edges even a small class number shows."""
    shares, blocks = _blocks(white, 8).mean(axis=2), _blocks(error, 8)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(shares, 1, "edge"), (3, 3))
    around, errors = windows.mean(axis=(2, 3)), blocks.mean(axis=2)
    for side in (0, 1):
        far = errors[around == side]
        if far.size and (far.max() > _MOST_OFFSET or np.ptp(far) > _MOST_DRIFT):
            return True
        if is_jpeg:  # It codes each block alone, so flat blocks of one colour come out equal.
            is_flat = (shares == side) & (np.ptp(blocks, axis=2) == 0)
            flat, far = errors[is_flat], errors[is_flat & (around == side)]
            if (far.size and np.ptp(far) > 0) or (flat.size and np.ptp(flat) > _MOST_DRIFT):
                return True
    return False


def _blocks(values: NDArray[Any], side: int) -> NDArray[Any]:
    """[rows, columns, side * side]"""
    padded = np.pad(values, [(0, -length % side) for length in values.shape], "symmetric")
    rows, columns = (length // side for length in padded.shape)
    return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)
