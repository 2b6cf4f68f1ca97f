"""Maps: a number for each pixel that is no colour and no class, such as depth or a loss weight."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import DEFAULT_MAX_PIXELS, ImageFile
from feedline.codecs.raster import upright
from feedline.errors import ImageError
from feedline.fields.field import DenseField, moving_zeros_in, same_aspect, tv_type
from feedline.fields.image import covers
from feedline.ops.op import Op


class MapField(DenseField):
    kind = "map"

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        is_map = tv_type(value) == "Mask" and value.is_floating_point()
        return is_map and value.shape[:-2] in ((), (1,))

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        if hasattr(value, "getbands"):
            return value.mode in ("F", "I;16")
        return covers(value, image, axes=2)

    def read(self, stored: Any, max_pixels: int = DEFAULT_MAX_PIXELS) -> tuple[NDArray[Any], int]:
        """[H, W, 1] of float32, with the stored numbers. Nothing is scaled."""
        try:
            stored, tag = _of_file(stored, max_pixels) if isinstance(stored, bytes) else (stored, 1)
            values = np.asarray(stored, np.float32)
        except (ValueError, TypeError, EOFError) as error:
            raise ImageError(f"its {self.name} cannot be read: {error}") from None
        if not values.size or values.ndim < 2 or values.shape[2:] not in ((), (1,)):
            raise ImageError(f"its {self.name} must be [H, W], not {list(values.shape)}")
        return np.atleast_3d(values), tag

    def is_scaled_to(self, own: Any, image: Any) -> Any:
        """A depth sensor has fewer pixels than its camera. If one side agrees, it was cropped."""
        return same_aspect(own, image) & (own[0] != image[0]) & (own[1] != image[1])

    def ops(self, ops: list[Op]) -> list[Op]:
        """New pixels are 0, which is no depth and no weight. A mask's fill is a class number."""
        return moving_zeros_in(ops)


def _of_file(file: bytes, max_pixels: int) -> tuple[NDArray[Any], int]:
    if file.startswith(b"\x93NUMPY"):
        return np.load(io.BytesIO(file), allow_pickle=False), 1
    picture = ImageFile(file, max_pixels)
    values, tag = picture.raster().pixels, picture.orientation()
    if (values[..., 1:] == values[..., :1]).all():  # Grey that was saved as RGB.
        values = values[..., :1]
    return (upright(values, tag), 1) if picture.tiff else (values, tag)
