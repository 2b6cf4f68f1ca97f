"""Re-encoding a sample as a smaller JPEG."""

import io
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import Conversion, ImageFile
from feedline.codecs.raster import ORIENTATION_TAG, TRANSPOSED, as_stored, upright
from feedline.data.fetched import BOX_FRAME
from feedline.errors import ArgumentError, ImageError
from feedline.fields.field import DenseField
from feedline.fields.schema import Schema
from feedline.steps.foreign import Sample

_LONGEST_JPEG_SIDE = 65_500


@dataclass(frozen=True)
class Lossy:
    longest_side: int | None
    jpeg_quality: int

    def __call__(
        self, sample: Sample, schema: Schema, conversion: Conversion
    ) -> tuple[Sample, tuple[int, int]]:
        """The new sample, and the height and width that its image had.

        Raises ImageError for a bad sample. `conversion` is for an image that is still a file.
        """
        from PIL import Image

        pixels, exif, orientation = sample["image"], Image.Exif(), 1
        if isinstance(pixels, bytes):
            picture = ImageFile(pixels, conversion.max_pixels)
            orientation = picture.orientation()
            conversion = replace(conversion, channels=3)
            conversion.channels_of(picture)
            pixels = conversion.apply(picture.raster())
            if orientation != 1 and _has_upright_targets(picture, sample, schema):
                pixels, orientation = upright(pixels, orientation), 1
            if orientation != 1:
                exif[ORIENTATION_TAG] = orientation  # So that Decode still turns it.
        height, width, channels = pixels.shape
        require_jpeg_pixels(pixels.dtype.name, channels)
        image, changed = Image.fromarray(pixels[..., 0] if channels == 1 else pixels), {}
        if self.longest_side and (longest := max(height, width)) > self.longest_side:
            size = [max(round(side * self.longest_side / longest), 1) for side in image.size]
            if schema.targets and orientation in TRANSPOSED and height != width:
                # Only its longer side tells whether targets were drawn on the upright image.
                shorter = int(height < width)
                size[shorter] = max(min(size[shorter], self.longest_side - 1), 1)
            changed = {
                field.name: _resized(field, sample[field.name], image.size, size, orientation)
                for field in schema.dense
            }
            for own in schema.objects:
                changed[own.name] = own.before_resizing(sample[own.name], height, width)
            image = image.resize(size, Image.Resampling.BILINEAR)
        if max(image.size) > _LONGEST_JPEG_SIDE:
            raise ImageError(f"its {height}x{width} pixels do not fit a JPEG. Give longest_side")
        file = io.BytesIO()
        image.save(file, "JPEG", quality=self.jpeg_quality, exif=exif.tobytes() if exif else b"")
        return sample | changed | {"image": file.getvalue()}, (height, width)


def _has_upright_targets(picture: ImageFile, sample: Sample, schema: Schema) -> bool:
    """A TIFF's have, unless their size says otherwise. With a tagged JPEG they would be turned."""
    if not (picture.tiff and picture.tiff.always_upright):
        return False
    height, width = sample.get(BOX_FRAME, (0, 0))
    for field in schema.dense[:1] if height == width else ():
        height, width = cast(Any, field.read(sample[field.name])[0]).shape[:2]
    is_alike = (height - width) * (picture.height - picture.width) > 0
    return not (is_alike and picture.orientation() in TRANSPOSED)


def _resized(
    field: DenseField, stored: Any, before: tuple[int, int], after: list[int], orientation: int
) -> NDArray[Any]:
    """Sizes are (width, height). A mask that was drawn on the upright image stays that way."""
    from PIL import Image

    def fits(size: tuple[int, ...]) -> bool:
        return size == before or bool(field.is_scaled_to(size, before))

    values: Any
    values, tag = field.read(stored)
    # The result has no tag, so a tagged mask is laid as its image is stored.
    laid = as_stored(upright(values, tag), orientation)
    mask = Image.fromarray((laid if tag != 1 and fits(laid.shape[1::-1]) else values)[..., 0])
    if not fits(mask.size) and not fits(mask.size[::-1]):
        raise ImageError(
            f"its {field.name} is {mask.height}x{mask.width}, but its image is "
            f"{before[1]}x{before[0]}"
        )
    width, height = after if fits(mask.size) else after[::-1]
    return np.asarray(mask.resize((width, height), Image.Resampling.NEAREST), field.dtype)


def require_jpeg_pixels(dtype: str, channels: int | None) -> None:
    if dtype != "uint8" or channels not in (None, 1, 3):
        raise ArgumentError(
            f"a JPEG holds uint8 pixels of 1 or 3 channels, but the images to be stored are {dtype}"
            f" with {channels or 'any number of'} channels. Store them after an earlier step "
            "(after=), or leave jpeg_quality and longest_side out."
        )
