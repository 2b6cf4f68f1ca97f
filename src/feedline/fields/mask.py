"""Masks: a class number for each pixel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import DEFAULT_MAX_PIXELS, ImageFile
from feedline.codecs.masks import mask_of_file, mask_of_pillow_image
from feedline.codecs.raster import upright
from feedline.errors import ImageError
from feedline.fields.field import DenseField, tv_type
from feedline.fields.image import covers
from feedline.ops.op import Op
from feedline.ops.values import Linear
from feedline.spec import ValueRange

# Larger indices would not survive float32, which is what the kernels move.
_LARGEST_INDEX = 1 << 24


class MaskField(DenseField):
    kind = "mask"
    usual_names = ("mask",)
    is_overlay = True
    dtype = "int64"

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        is_mask = tv_type(value) == "Mask" and not value.is_floating_point()
        return is_mask and value.shape[:-2] in ((), (1,))

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        if hasattr(value, "getbands"):
            return value.mode in ("1", "P", "L", "I")
        return covers(value, image, axes=2) and value.dtype.kind in "biu"

    def pixels_of(self, value: Any, layout: str | None, span: ValueRange | None) -> Any:
        if hasattr(value, "getbands"):
            return mask_of_pillow_image(value)
        return super().pixels_of(value, layout, span)

    def read(self, stored: Any, max_pixels: int = DEFAULT_MAX_PIXELS) -> tuple[NDArray[Any], int]:
        """[H, W, 1] of uint8 or float32."""
        its, orientation = f"its {self.name}", 1
        try:
            if isinstance(stored, bytes):
                picture = ImageFile(stored, max_pixels)
                orientation, mask = picture.orientation(), mask_of_file(picture)
                if picture.tiff:  # As for images, whatever `exif` says.
                    orientation, mask = 1, upright(mask, orientation)
            else:
                mask = np.asarray(stored)
        except ValueError as error:
            raise ImageError(f"{its} cannot be read: {error}") from None
        if not mask.size or mask.ndim < 2 or mask.shape[2:] not in ((), (1,)):
            raise ImageError(f"{its} must be [H, W], not {list(mask.shape)}")
        fractions = mask.dtype.kind not in "biu" and (mask.dtype.kind != "f" or (mask % 1).any())
        low, high = (0, 0) if fractions or mask.dtype == np.uint8 else (mask.min(), mask.max())
        if fractions or max(-int(low), int(high)) > _LARGEST_INDEX:
            raise ImageError(
                f"{its} must hold whole numbers of at most {_LARGEST_INDEX:,}. For other values, "
                f'pass kinds={{"{self.name}": "map"}}'
            )
        dtype = np.uint8 if low >= 0 and high <= 255 else np.float32
        return np.atleast_3d(mask.astype(dtype, copy=False)), orientation

    def ops(self, ops: list[Op]) -> list[Op]:
        twins = [twin for op in ops if (twin := op.for_mask())]
        fills_fit_bytes = all(0 <= getattr(op, "mask_fill", 0) <= 255 for op in twins)
        return twins if fills_fit_bytes else [Linear(), *twins]

    def to_opencv(self, value: NDArray[Any]) -> NDArray[Any]:
        return value.astype(np.uint8 if _fits_bytes(value) else np.float32)

    def to_store(self, value: Any, after_steps: bool) -> Any:
        if not after_steps or not isinstance(value, np.ndarray):
            return value
        return value.astype(np.uint8 if _fits_bytes(value) else np.int32)


def _fits_bytes(mask: NDArray[Any]) -> bool:
    return bool(mask.min() >= 0 and mask.max() <= 255)
