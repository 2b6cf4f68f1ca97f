"""Tells image files from raw pixels, by content: tutorials store both as "image_raw"."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from feedline.errors import ArgumentError
from feedline.formats.discovery.listing import is_image_start
from feedline.formats.discovery.request import Request
from feedline.formats.records.fields import EncodedImage, Field, RawPixels, Side, Size, Strings
from feedline.formats.records.shards import Shards
from feedline.formats.records.survey import Key
from feedline.formats.records.values import Kind
from feedline.spec import ENCODED, Spec
from feedline.util.wording import warn

_DTYPES = ("uint8", "uint16", "float32")
# Channels, bytes a pixel and dtype.
_UNSTATED: list[tuple[Side, int, str]] = [
    (1, 1, "uint8"),
    (3, 3, "uint8"),
    (3, 12, "float32"),
    (1, 2, "uint16"),
    (3, 6, "uint16"),
]


def stored_image(
    request: Request,
    shards: Shards,
    keys: Mapping[str, Key],
    key: str,
    sides: Sequence[Side | None],
) -> tuple[EncodedImage | RawPixels, Spec]:
    shape = request.options.get("shape")
    height, width, channels = sides if shape is None else _shape_argument(shape)
    values, areas = _first_values(shards, key, Size((height or 0, width or 0, channels or 1)))
    if shape is None and (not values or any(map(is_image_start, values))):
        return EncodedImage(key), ENCODED

    # Four bytes a pixel could be RGBA or one float, so without a channel count it is neither.
    stated = [(channels or 1, np.dtype(dtype).itemsize, dtype) for dtype in _DTYPES]
    readings = stated if channels else _UNSTATED
    for depth, factor, dtype in readings:
        fitting = [v for v, area in zip(values, areas, strict=True) if len(v) == area * factor]
        if fitting and (dtype != "float32" or all(map(_look_like_floats, fitting))):
            size = Size((height or 0, width or 0, depth))
            known = [s if isinstance(s, int) else _constant(keys, s) for s in size.sides]
            return RawPixels(key, size, dtype), Spec(
                known, dtype, request.options.get("value_range")
            )
    found = f"{len(values[0]):,}" if values else "no"
    if shape is not None:
        raise ArgumentError(f"shape={shape!r} does not fit {key!r}, which has {found} bytes")
    warn(
        f"{request.where}: {key!r} ({found} bytes) is not a common image file, nor pixels of a "
        "size that the record states. For raw pixels, pass shape=(height, width, channels). For "
        "any other coding, such as base64, convert it with a Map before Decode."
    )
    return EncodedImage(key), ENCODED


def stored_mask(shards: Shards, key: str, sides: Sequence[Side | None]) -> Field:
    size = Size((sides[0] or 0, sides[1] or 0, 1))
    values, areas = _first_values(shards, key, size)
    if not any(map(is_image_start, values)):
        for value, area in zip(values, areas, strict=True):
            for dtype in ("uint8", "uint16", "int32", "int64"):
                if len(value) == area * np.dtype(dtype).itemsize:
                    return RawPixels(key, size, dtype)
    return Strings(key, as_text=False, required=True)


def _first_values(shards: Shards, key: str, size: Size) -> tuple[list[bytes], list[float]]:
    """Some values that are not empty, and how many numbers their records' sizes call for."""
    taken = shards.peek([(key, Kind.BYTES), *size.wanted])
    spans = taken[key, Kind.BYTES].fixed(1, 0)[:, 0]
    filled = spans[:, 1] > 0
    return taken.strings(spans[filled]), size.build(taken)[filled].prod(1, dtype=float).tolist()


def _look_like_floats(value: bytes) -> bool:
    """Small int32s read as floats next to zero, which no picture is made of."""
    sizes = np.abs(np.frombuffer(value, np.float32))
    return bool(sizes.max() == 0 or sizes.max() > 1e-30)


def _constant(keys: Mapping[str, Key], side: tuple[str, int]) -> int | None:
    constant = keys[side[0]].constant
    return constant if side[1] == 0 and constant and constant > 0 else None


def _shape_argument(shape: object) -> tuple[int, ...]:
    sides = list(shape) if isinstance(shape, Sequence) else []
    if len(sides) in (2, 3) and all(isinstance(s, Integral) and int(s) > 0 for s in sides):
        return (*map(int, sides), 1)[:3]
    raise ArgumentError(f"shape= is (height, width) or (height, width, channels), not {shape!r}")
