"""Images that users hand over: arrays, tensors and Pillow images."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.arguments import is_from, one_of
from feedline.errors import ArgumentError
from feedline.imaging.picture import Picture, shown_pixels
from feedline.imaging.raster import ORIENTATION_TAG, Raster, orientation_from
from feedline.spec import DEEP_DTYPES, DeepSpec, Spec, ValueRange

#: A file; uint8 or float32 [H, W, C] that steps take as it is; or pixels that need converting.
Image = bytes | NDArray[Any] | Raster

_MOST_COLOUR_CHANNELS = 4


def as_image(value: Any, layout: str | None = None, value_range: ValueRange | None = None) -> Image:
    """One image, which may share its memory with `value`."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Raster):
        return value
    if hasattr(value, "getbands"):
        raster = _of_pillow_image(value)
    elif not hasattr(value, "__array__") and not isinstance(value, list | tuple):
        raise ArgumentError(
            f"an image is an array, a tensor or a Pillow image, not {type(value).__name__}"
        )
    else:
        array = _as_array(value)
        if not array.ndim and isinstance(array.item(), bytes):  # A TensorFlow string.
            return bytes(array.item())
        if layout is None and is_from(value, "torch") and array.ndim == 3:
            has_channels_last = array.shape[2] <= _MOST_COLOUR_CHANNELS < array.shape[0]
            layout = "HWC" if has_channels_last else "CHW"
        raster = Raster(as_pixels(array, False, layout, value_range))
    if raster.is_deep and value_range:
        raster = replace(raster, range=value_range)
    needs_converting = raster.pixels.dtype.name not in ("uint8", "float32") or raster.inverted
    is_plain = not (needs_converting or raster.has_alpha or raster.orientation != 1)
    return raster.pixels if is_plain else raster


def as_pixels(
    values: Any, batched: bool, layout: str | None = None, value_range: ValueRange | None = None
) -> NDArray[Any]:
    """An array with its channels last and its floats as float32, sharing memory where it can."""
    pixels = _as_array(values)
    shape, axes = pixels.shape, "N, " if batched else ""
    if pixels.ndim == 2 + batched:
        pixels, layout = pixels[..., None], "HWC"
    if pixels.ndim != 3 + batched or 0 in pixels.shape[-3:]:
        raise ArgumentError(f"pixels are [{axes}H, W] or [{axes}H, W, C], not of shape {shape}")
    first, second, last = pixels.shape[-3:]
    if layout is None and last > _MOST_COLOUR_CHANNELS and last >= min(first, second):
        n = "N" * batched
        raise ArgumentError(
            f"pixels of shape {shape} may have their channels first or last. "
            f'Pass layout="{n}CHW" or layout="{n}HWC".'
        )
    if layout and layout.endswith("CHW"):
        pixels = np.moveaxis(pixels, -3, -1)
    if "float" in pixels.dtype.name:
        return pixels.astype(np.float32, copy=False)
    if pixels.dtype.name in ("uint8", "uint16", "int16") or (
        value_range and pixels.dtype.name in DEEP_DTYPES
    ):
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    raise ArgumentError(
        f"pixels are uint8, 16-bit or float, not {pixels.dtype}. Convert them to uint8, or "
        "say what black and white are with value_range=."
    )


def layout_name(layout: Any) -> str | None:
    return one_of("layout", layout, (None, "HWC", "CHW", "NHWC", "NCHW"))


def spec_of(image: NDArray[Any] | Raster, value_range: ValueRange | None = None) -> Spec:
    """Its stored type. Alpha is no channel, as it is blended away unless Decode asks for it."""
    if isinstance(image, np.ndarray):
        return Spec(image.shape, image.dtype, value_range)
    if image.converted:
        return DeepSpec(image.shape)
    # Whether it is turned, or keeps its alpha, is up to the pipeline.
    size = (None, None) if image.has_alpha or image.orientation != 1 else image.shape[:2]
    return Spec([*size, image.shape[2] - image.has_alpha], image.pixels.dtype, value_range)


def copy_of(image: Image) -> Image:
    if isinstance(image, Raster):
        return replace(image, pixels=image.pixels.copy())
    return image if isinstance(image, bytes) else image.copy()


def _as_array(values: Any) -> NDArray[Any]:
    if is_from(values, "torch"):
        values = (values.detach().float() if values.is_floating_point() else values).cpu()
    return np.asarray(values)


def _of_pillow_image(image: Any) -> Raster:
    if file := _unread_file(image):
        picture = Picture(file)
        misread = picture.is_deep or (picture.tiff and not picture.tiff.pillow_reads_it)
        if misread and image.mode != "F":
            return replace(picture.raster(), orientation=picture.orientation())
    pixels = shown_pixels(image)  # First, as loading a TIFF turns it and removes its tag.
    tag = 1 if image.mode == "F" else image.getexif().get(ORIENTATION_TAG)
    return Raster(pixels, image.has_transparency_data, orientation_from(tag))


def _unread_file(image: Any) -> bytes | None:
    """The file behind an image that is not loaded yet, in a format that Pillow may misread."""
    if image.format not in ("PNG", "TIFF") or not (image.tile and image.fp) or image.tell():
        return None
    image.fp.seek(0)
    return bytes(image.fp.read())
