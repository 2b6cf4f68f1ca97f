"""Images. A sample has "image", and may have more, such as the other half of a stereo pair."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.codecs import DEFAULT_MAX_PIXELS, ImageFile, Raster
from feedline.codecs.in_memory import Image, as_image
from feedline.codecs.tiff import as_tiff
from feedline.errors import ArgumentError, ImageError
from feedline.fields.field import DenseField, tv_type
from feedline.spec import ValueRange

_FILE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"GIF8")
# A smaller array is more likely a matrix, even if its sides happen to divide the image's.
_SMALLEST_SIDE = 8


class ImageField(DenseField):
    kind = "image"
    usual_names = ("image",)
    is_listed = is_image = True
    moves_like = "Image"

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        return tv_type(value) == "Image"

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        if isinstance(value, bytes):
            return value.startswith(_FILE_STARTS) or value[8:12] == b"WEBP"
        return hasattr(value, "getbands") or covers(value, image, 3)

    def pixels_of(self, value: Any, layout: str | None, span: ValueRange | None) -> Any:
        return as_image(value, "CHW" if tv_type(value) else layout, span)

    def read(self, stored: Any, max_pixels: int = DEFAULT_MAX_PIXELS) -> tuple[Image, int]:
        try:
            return as_image(stored, "HWC"), 1
        except ArgumentError as error:
            raise ImageError(f"its {self.name} cannot be read: {error}") from None

    def to_store(self, value: Any, after_steps: bool) -> Any:
        if not isinstance(value, Raster):
            return value
        return as_tiff(replace(value, range=(0, 255)) if value.converted else value)


def covers(value: Any, image: Any, axes: int) -> bool:
    """Whether it is an array with the image's size, or a whole multiple or fraction of it."""
    if not isinstance(value, np.ndarray) or value.ndim != axes or image is None:
        return False
    try:
        size = sorted((ImageFile(image) if isinstance(image, bytes) else image).shape[:2])
    except ImageError:
        return False
    for own in map(sorted, (value.shape[:2], value.shape[-2:])):
        small, large = sorted((own, size))
        is_multiple = large == [side * (large[0] // max(small[0], 1)) for side in small]
        if is_multiple and small[0] >= (2 if own == size else _SMALLEST_SIDE):
            return True
    return False
