"""Re-encoding a sample as a smaller JPEG."""

import io
from dataclasses import dataclass

import numpy as np

from feedline.errors import ArgumentError, ImageError
from feedline.imaging import Picture
from feedline.run.targets import as_mask
from feedline.steps.foreign import Sample

_ORIENTATION = 0x0112
_LONGEST_JPEG_SIDE = 65_500


@dataclass(frozen=True)
class Lossy:
    longest_side: int | None
    jpeg_quality: int

    def __call__(self, sample: Sample) -> Sample:
        """Raises ImageError for a bad sample."""
        from PIL import Image

        pixels, exif = sample["image"], Image.Exif()
        if isinstance(pixels, bytes):
            picture = Picture(pixels)
            if (orientation := picture.orientation()) != 1:
                exif[_ORIENTATION] = orientation  # So that Decode(exif=True) still turns it.
            pixels = picture.pixels()
        height, width, channels = pixels.shape
        require_jpeg_pixels(pixels.dtype.name, channels)
        image, changed = Image.fromarray(pixels[..., 0] if channels == 1 else pixels), {}
        if self.longest_side and (longest := max(height, width)) > self.longest_side:
            size = [max(round(side * self.longest_side / longest), 1) for side in image.size]
            if "mask" in sample:
                mask = Image.fromarray(as_mask(sample["mask"])[..., 0])
                if mask.size != image.size:
                    raise ImageError(
                        f"its mask is {mask.height}x{mask.width}, but its image is {height}x{width}"
                    )
                changed["mask"] = np.asarray(mask.resize(size, Image.Resampling.NEAREST), np.int64)
            image = image.resize(size, Image.Resampling.BILINEAR)
        if max(image.size) > _LONGEST_JPEG_SIDE:
            raise ImageError(f"its {height}x{width} pixels do not fit a JPEG. Give longest_side")
        file = io.BytesIO()
        image.save(file, "JPEG", quality=self.jpeg_quality, exif=exif.tobytes() if exif else b"")
        return sample | changed | {"image": file.getvalue()}


def require_jpeg_pixels(dtype: str, channels: int | None) -> None:
    if dtype != "uint8" or channels not in (None, 1, 3):
        raise ArgumentError(
            f"a JPEG holds uint8 pixels of 1 or 3 channels, but the images to be stored are {dtype}"
            f" with {channels or 'any number of'} channels. Store them after an earlier step "
            "(after=), or leave jpeg_quality and longest_side out."
        )
