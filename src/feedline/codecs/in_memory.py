"""Images that users hand over: arrays, tensors and Pillow images."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs.image_file import ImageFile, shown_pixels
from feedline.codecs.raster import ORIENTATION_TAG, TRANSPOSED, Raster, orientation_from
from feedline.codecs.tiff import of_loaded_image
from feedline.errors import ArgumentError, ImageError
from feedline.spec import DEEP_DTYPES, DeepSpec, Spec, ValueRange
from feedline.util.arguments import is_from, one_of

#: A file; uint8 or float32 [H, W, C] that steps take as it is; or pixels that need converting.
Image = bytes | NDArray[Any] | Raster

_MOST_COLOUR_CHANNELS = 4
_EXIF_FOLDER = 0x8769
#: The EXIF tags that may state an image's width and height.
_SIZE_TAGS = ((0xA002, 0xA003), (0x0100, 0x0101))
_MISREAD_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")


def as_image(
    value: Any,
    layout: str | None = None,
    value_range: ValueRange | None = None,
    file: bytes | None = None,
) -> Image:
    """One image, which may share its memory with `value`. `file` is what it was made from."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Raster):
        return value
    is_float_file = False
    if hasattr(value, "getbands"):
        raster = _of_pillow_image(value, file)
        is_float_file = value.mode == "F" and value.format is not None
    elif not hasattr(value, "__array__") and not isinstance(value, list | tuple):
        raise ArgumentError(
            f"an image is an array, a tensor or a Pillow image, not {type(value).__name__}"
        )
    else:
        array = _as_array(value)
        if not array.ndim and isinstance(array.item(), bytes):  # A TensorFlow string.
            return bytes(array.item())
        if layout is None and is_from(value, "torch") and array.ndim == 3:
            layout = _layout_of_tensor(array.shape)
        raster = Raster(as_pixels(array, False, layout, value_range))
    if raster.is_deep and value_range:
        raster = replace(raster, range=value_range)
    needs_converting = raster.pixels.dtype.name not in ("uint8", "float32") or raster.inverted
    is_plain = not (needs_converting or raster.has_alpha or raster.orientation != 1)
    return raster.pixels if is_plain and not is_float_file else raster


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
    if layout is None and _may_be_channels_first(*pixels.shape[-3:]):
        raise _layout_in_doubt(shape)
    if layout and layout.endswith("CHW"):
        pixels = np.moveaxis(pixels, -3, -1)
    if "float" in pixels.dtype.name:
        # The view drops a byte order that is spelled out, as h5py's is. The core takes none.
        return pixels.astype(np.float32, copy=False).view(np.float32)
    if pixels.dtype.name in ("uint8", "uint16", "int16") or (
        value_range and pixels.dtype.name in DEEP_DTYPES
    ):
        return pixels.astype(pixels.dtype.name, copy=False).view(pixels.dtype.name)
    raise ArgumentError(
        f"pixels are uint8, 16-bit or float, not {pixels.dtype}. Convert them to uint8, or "
        "say what black and white are with value_range=."
    )


def _may_be_channels_first(first: int, second: int, last: int) -> bool:
    if last <= _MOST_COLOUR_CHANNELS:
        return last == second == 4 < first  # Such as latents of [16, 4, 4].
    # Images and feature maps are nearer to a square than to a strip.
    is_squarer = max(second / last, last / second) < max(first / second, second / first)
    return last >= min(first, second) or is_squarer


def _layout_of_tensor(shape: tuple[int, ...]) -> str:
    """Channels first, as is torch's habit, unless the shape speaks against it."""
    first, second, last = shape
    if first <= _MOST_COLOUR_CHANNELS:
        return "CHW"
    if last <= _MOST_COLOUR_CHANNELS:
        if not _may_be_channels_first(*shape):
            return "HWC"
    elif second == last or first < min(second, last):
        return "CHW"
    raise _layout_in_doubt(shape)


def _layout_in_doubt(shape: tuple[int, ...]) -> ArgumentError:
    n = "N" * (len(shape) - 3)
    return ArgumentError(
        f"pixels of shape {shape} may have their channels first or last. "
        f'Pass layout="{n}CHW" or layout="{n}HWC".'
    )


def layout_name(layout: Any) -> str | None:
    return one_of("layout", layout, (None, "HWC", "CHW", "NHWC", "NCHW"))


def spec_of(image: NDArray[Any] | Raster, value_range: ValueRange | None = None) -> Spec:
    """Its stored type. The channel count leaves alpha out, which is usually blended away."""
    if isinstance(image, np.ndarray):
        return Spec(image.shape, image.dtype, value_range)
    if image.converted:
        return DeepSpec(image.shape)
    # Whether it is turned, or keeps its alpha, is up to the pipeline.
    size = (None, None) if image.has_alpha or image.orientation != 1 else image.shape[:2]
    shape = [*size, image.shape[2] - image.has_alpha]
    if image.pixels.dtype.kind == "f":
        return DeepSpec(shape)
    return Spec(shape, image.pixels.dtype, value_range)


def copy_of(image: Image) -> Image:
    if isinstance(image, Raster):
        return replace(image, pixels=image.pixels.copy())
    return image if isinstance(image, bytes) else image.copy()


def _as_array(values: Any) -> NDArray[Any]:
    if is_from(values, "torch"):
        values = (values.detach().float() if values.is_floating_point() else values).cpu()
    return np.asarray(values)


def _of_pillow_image(image: Any, made_from: bytes | None) -> Raster:
    if file := _unread_file(image):
        picture = ImageFile(file)
        tiff = picture.tiff
        if picture.is_deep or (tiff and (tiff.orientation != 1 or not tiff.pillow_reads_it)):
            orientation = picture.orientation()
            return replace(picture.raster(), orientation=orientation, always_upright=bool(tiff))
    pixels = shown_pixels(image)  # First, as loading a TIFF turns it and removes its tag.
    if image.format == "TIFF":
        return of_loaded_image(pixels, image.has_transparency_data, image.tag_v2)
    if image.format == "PPM" and image.mode == "I":  # Pillow scales it to 16 bits.
        pixels = pixels.astype(np.uint16)
    orientation = orientation_from(image.mode != "F" and image.getexif().get(ORIENTATION_TAG))
    if orientation in TRANSPOSED and image.format is None and _is_turned(image, made_from):
        orientation = 1
    return Raster(pixels, image.has_transparency_data, orientation)


def _is_turned(image: Any, made_from: bytes | None) -> bool:
    """Whether its sides are those of the stored image, swapped and perhaps scaled.

    Pillow copies the EXIF data to every derived image, also to one that the user has turned.
    """
    exif = image.getexif()
    tags = {**exif, **exif.get_ifd(_EXIF_FOLDER)}
    sizes = [(tags.get(width), tags.get(height)) for width, height in _SIZE_TAGS]
    with contextlib.suppress(ImageError):
        sizes = [ImageFile(made_from).shape[1::-1]] if made_from else sizes  # type: ignore[list-item]
    for width, height in sizes:
        if isinstance(width, int) and isinstance(height, int) and min(width, height) > 0:
            is_swapped = (image.width - image.height) * (width - height) < 0
            # A crop may swap the longer side too, but hardly to within a pixel of this ratio.
            error = abs(image.width * width - image.height * height)
            return bool(is_swapped and error <= max(width, height))
    return False


def _unread_file(image: Any) -> bytes | None:
    """The file behind an image that is not loaded yet, in a format that Pillow may misread."""
    if image.format not in _MISREAD_FORMATS or not (image.tile and image.fp) or image.tell():
        return None
    if not callable(image.reduce):  # A JPEG 2000 image that is to be loaded smaller.
        return None
    image.fp.seek(0)
    return bytes(image.fp.read())
