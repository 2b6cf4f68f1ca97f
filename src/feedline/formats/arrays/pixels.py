"""Tells how an array holds its images: along which axes, in flat rows, or as files."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.arrays import stored_images
from feedline.data.fetched import Column
from feedline.data.raw_samples import spread
from feedline.data.stored_array import StoredArray
from feedline.errors import ArgumentError, FormatError
from feedline.formats.arrays.named import Named
from feedline.formats.discovery.listing import is_image_start
from feedline.io.file_reader import MAX_SAMPLE_BYTES, size_fault
from feedline.spec import ValueRange
from feedline.util.arguments import image_shape

_PROBED_ROWS, _PROBED_BYTES = 32, 1 << 24
#: How much smoother one reading of flat rows must be than the other, to be taken.
_CLEARLY = 1.25


def side_of(count: int) -> int | None:
    """Of a square picture, grey or in colour, that has this many numbers."""
    sides = (math.isqrt(count // channels) for channels in (1, 3))
    return next((side for side in sides if count in (side * side, 3 * side * side)), None)


def may_hold_images(array: Named) -> bool:
    if len(array.shape) == 1:
        is_bytes = array.dtype.kind in "SV" and not array.dtype.names
        return array.dtype.kind == "O" or (is_bytes and array.dtype.itemsize >= 64)
    sides = sorted(array.shape)
    is_flat = len(sides) == 2 and sides[1] >= 16
    return array.dtype.kind in "iuf" and (is_flat or (len(sides) in (3, 4) and sides[-2] > 1))


def sample_axis(array: Named, layout: str | None, counts: set[int]) -> int:
    """`counts` has the numbers of samples that the labels allow."""
    shape, last = array.shape, len(array.shape) - 1
    if layout and "N" in layout:
        return last if layout.endswith("N") else 0
    ends_in_samples = (last == 3 and shape[2] in (1, 3)) or (last == 2 and shape[0] == shape[1])
    # The labels may speak for the last axis, but a wrong number of them can equal a width too.
    axes = {0, last} if ends_in_samples or last == 1 or array.is_matlab else {0}
    if len(fitting := [axis for axis in axes if shape[axis] in counts]) == 1:
        return fitting[0]
    return last if array.is_matlab and ends_in_samples else 0


def rows_of(array: Named, axis: int) -> StoredArray:
    shape = (array.shape[axis], *array.shape[:axis], *array.shape[axis + 1 :])
    opener = partial(_with_first, array, axis) if axis else array.opener
    rows = StoredArray(opener, shape, array.dtype)
    if rows.row_bytes > MAX_SAMPLE_BYTES:
        raise FormatError(f"{array.place}, row 0: {size_fault(rows.row_bytes, too_large=True)}")
    return rows


def layout_argument(layout: Any) -> str | None:
    axes = layout.removeprefix("N") if isinstance(layout, str) and layout[:1] == "N" else layout
    axes = axes.removesuffix("N") if axes == layout and isinstance(axes, str) else axes
    if layout is None or (isinstance(axes, str) and "".join(sorted(axes)) in ("CHW", "HW")):
        return layout  # type: ignore[no-any-return]
    raise ArgumentError(
        f'layout= is the order of the stored axes, such as "NHWC", "NCHW" or "HWCN", not {layout!r}'
    )


def reader(
    array: Named, rows: StoredArray, options: Mapping[str, Any]
) -> Callable[[NDArray[Any], dict[int, str]], Column]:
    """What turns some of these rows into images."""
    span, layout = options.get("value_range"), (options.get("layout") or "").replace("N", "")
    count = min(_PROBED_ROWS, max(_PROBED_BYTES // rows.row_bytes, 1))
    probes = np.asarray(rows.take(spread(len(rows), count)))
    if probes.ndim == 1 or (
        probes.ndim == 2 and any(is_image_start(row[:16].tobytes()) for row in probes)
    ):
        if not any(map(is_image_start, _files(probes, {}))):
            raise FormatError(f"{array.place} holds neither pixels nor image files")
        return _files
    # Whole numbers are often int64 by NumPy's or pandas's default, and doubles by MATLAB's.
    is_wide = rows.dtype.kind in "iu" and rows.dtype.itemsize > 2
    is_wide |= rows.dtype.kind == "f" and probes.max(initial=0) > 1
    narrows = bool(is_wide and span is None and _are_bytes(probes).all())
    if probes.ndim == 2:
        shape, layout = _flat_shape(array, probes, options.get("shape"), layout)
    else:
        shape = (*probes.shape[1:], 1)[:3]
        if probes.ndim == 3:
            layout = (layout.replace("C", "") or "HW") + "C"
        elif not layout and shape[0] <= 4 < shape[2]:
            layout = "CHW"
    return _Pixels(shape, layout, narrows, span)


@dataclass(frozen=True)
class _Pixels:
    #: Of one image as it is stored, and the order of those axes. Empty if they are plain to see.
    shape: tuple[int, ...]
    layout: str
    #: Whether they are bytes in a wider type.
    narrows: bool
    value_range: ValueRange | None

    def __call__(self, rows: NDArray[Any], errors: dict[int, str]) -> Column:
        if self.narrows:
            fits = _are_bytes(rows)
            for row in np.flatnonzero(~fits).tolist():
                errors[row] = (
                    "its pixels are not whole numbers from 0 to 255, as those of other images are. "
                    "Say what black and white are with value_range=."
                )
            rows[~fits] = 0
            rows = rows.astype(np.uint8)
        pixels = rows.reshape(len(rows), *self.shape)
        if self.layout:
            pixels = pixels.transpose(0, *(1 + self.layout.index(axis) for axis in "HWC"))
        return stored_images(pixels, errors, "HWC" if self.layout else None, self.value_range)


def _files(rows: NDArray[Any], errors: dict[int, str]) -> list[Any]:
    """Rows of one length are padded with zeros, which decoders pass over."""
    return (
        [row.tobytes() for row in rows]
        if rows.ndim == 2
        else list(stored_images(rows, errors, None, None))
    )


def _are_bytes(rows: NDArray[Any]) -> NDArray[np.bool_]:
    fits: NDArray[np.bool_] = (rows == rows.clip(0, 255).round()).reshape(len(rows), -1).all(1)
    return fits


def _flat_shape(
    array: Named, probes: NDArray[Any], stated: Any, layout: str
) -> tuple[tuple[int, ...], str]:
    count, side = probes.shape[1], side_of(probes.shape[1])
    if stated is None and not side:
        raise FormatError(
            f"{array.place} has rows of {count:,} numbers, which make no square picture. If they "
            "are pixels, pass shape=(height, width) or shape=(height, width, channels)."
        )
    height, width, channels = image_shape(stated or (side, side, count // (side or 1) ** 2))
    if height * width * channels != count:
        raise ArgumentError(
            f"shape={stated!r} does not fit {array.place}, whose rows have {count:,} numbers"
        )
    if array.is_matlab and not layout:
        raise FormatError(
            f'{array.place} has flat rows. Pass layout="CWH" if MATLAB made them, column by '
            'column, and layout="HWC" or layout="CHW" if they go row by row.'
        )
    if not layout:
        layout = "HWC" if channels == 1 else _channel_order(array, probes, height, width)
    layout += "C" * ("C" not in layout)
    return tuple({"H": height, "W": width, "C": channels}[axis] for axis in layout), layout


def _channel_order(array: Named, probes: NDArray[Any], height: int, width: int) -> str:
    """Neighbouring pixels of a picture are alike, and those of a misread one less so."""

    def roughness(pixels: NDArray[Any], axes: tuple[int, int]) -> float:
        return sum(float(np.abs(np.diff(pixels, axis=axis)).mean()) for axis in axes)

    numbers = probes.astype(np.float32)
    planar = roughness(numbers.reshape(len(numbers), -1, height, width), (2, 3))
    interleaved = roughness(numbers.reshape(len(numbers), height, width, -1), (1, 2))
    if planar > _CLEARLY * interleaved:
        return "HWC"
    # CIFAR and downsampled ImageNet call theirs "data".
    is_one_grey = not numbers.var(axis=1).any()
    if interleaved > _CLEARLY * planar or array.key == "data" or is_one_grey:
        return "CHW"
    raise FormatError(
        f'{array.place} has flat rows in colour. Pass layout="CHW" if each has all the red first, '
        'and layout="HWC" if the colours take turns.'
    )


def _with_first(array: Named, axis: int) -> NDArray[Any]:
    stored = array.opener()
    return np.moveaxis(stored if isinstance(stored, np.ndarray) else array.load(), axis, 0)
