"""Pixels as they are stored, with all that is needed to show them, and how many there may be."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError
from feedline.spec import ValueRange
from feedline.util.digest import Digestible

ORIENTATION_TAG = 0x0112

#: The EXIF orientations that need each turn. An image is made upright by them in this order.
TRANSPOSED, FLIPPED, MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


@dataclass(frozen=True)
class Raster(Digestible):
    #: [H, W, C] of any integer or float dtype.
    pixels: NDArray[Any]
    #: Whether the last channel is opacity. Otherwise it is a band like the others.
    has_alpha: bool = False
    #: The EXIF tag, 1 to 8.
    orientation: int = 1
    #: The lowest and highest value, where the file or the user states them.
    range: ValueRange | None = None
    #: Whether the lowest value is white.
    inverted: bool = False
    #: Whether a store or a cache kept these floats after their conversion to 0..255.
    converted: bool = False
    #: Whether it is from a TIFF. Pillow shows those only upright, so they are turned whatever
    #: `exif` says, and masks and boxes are taken as drawn on the upright image.
    always_upright: bool = False

    def digested(self) -> Any:
        return self.pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def is_deep(self) -> bool:
        return bool(self.pixels.dtype != np.uint8)

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes


def orientation_from(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else 1


def upright(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of an image or a mask as a viewer shows it."""
    pixels = stored.swapaxes(0, 1) if orientation in TRANSPOSED else stored
    return pixels[:: -1 if orientation in FLIPPED else 1, :: -1 if orientation in MIRRORED else 1]


def as_stored(shown: NDArray[Any], orientation: int) -> NDArray[Any]:
    """The reverse of `upright`. Only the two quarter turns do not undo themselves."""
    return upright(shown, {6: 8, 8: 6}.get(orientation, orientation))


#: The largest camera files, stitched from several exposures, have 400 million.
DEFAULT_MAX_PIXELS = 1 << 29


def require_within(height: int, width: int, max_pixels: int, bands: int = 1) -> None:
    """A pixel counts once for every four bands."""
    if height * width * -(-bands // 4) > max_pixels:
        depth = f" of {bands:,} bands" * (bands > 4)
        raise ImageError(
            f"its header states {width:,} x {height:,} pixels{depth}, over the limit of "
            f"{max_pixels:,}. Decode(max_pixels=) sets the limit"
        )
