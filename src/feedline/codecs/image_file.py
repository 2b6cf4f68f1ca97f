"""One image file, opened as far as its header."""

import contextlib
import io
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs import tiff
from feedline.codecs.high_depth import deep_pixels, stated_white
from feedline.codecs.private_pillow import image_module, load_in_place, with_size_check
from feedline.codecs.raster import (
    DEFAULT_MAX_PIXELS,
    ORIENTATION_TAG,
    Raster,
    as_stored,
    orientation_from,
    require_within,
)
from feedline.errors import ImageError

# Pillow knows more, but some of those run other programs or decode while they open.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
# TGA has no signature, so it is tried only where the palette flag and the image type fit.
_TGA_START = re.compile(rb".(\0[\x02\x03\x0a\x0b]|\x01[\x01\x09])", re.DOTALL)
_HEIF_START = re.compile(rb"....ftyp(hei[cxms]|hev[cx])", re.DOTALL)
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_COLOUR_TYPE, _PNG_GREY_WITH_ALPHA = 25, 4
# Encoders write about ten. Each costs a pass over the whole image, however short it is.
_MAX_JPEG_SCANS = 1000
_current = threading.local()


def _check_size(size: tuple[int, int], *_: object, **__: object) -> None:
    require_within(size[1], size[0], _current.max_pixels)


class ImageFile:
    """Every method raises ImageError, with the cause, for a file that cannot be read."""

    def __init__(self, data: bytes, max_pixels: int = DEFAULT_MAX_PIXELS) -> None:
        if not data:
            raise ImageError("the file is empty")
        self.data, self._max_pixels = data, max_pixels
        self._unread: Any = None
        self.shape: tuple[int, ...]
        self.tiff: tiff.Tiff | None = None
        if data.startswith(tiff.SIGNATURES):
            with _as_image_error():
                self.tiff = tiff.Tiff(data)
        #: Of a PNG or a WebP that the core decodes.
        self.png = png = _native.core.probe_png(data)
        self._webp = webp = _native.core.probe_webp(data)
        # Pillow takes longer to open a small file than the core takes to decode it.
        if plain := webp or (png if png and png.is_plain else None):
            self.format, bands = "WEBP" if webp else "PNG", plain.shown_channels
            self.mode = "P" if png and png.channels != bands else _MODES[bands]
            self.shape, self._white = (plain.height, plain.width, bands), 255
            self.has_alpha, self.is_deep = bands % 2 == 0, False
        elif self.tiff and not self.tiff.pillow_reads_it:
            self.format, self.mode = "TIFF", f"{self.tiff.shape[2]} x {self.tiff.dtype}"
            self.shape, self.has_alpha = self.tiff.shape, self.tiff.has_alpha
            self.is_deep = self.tiff.is_deep
        else:
            with self.pillow_image() as image:
                self.format, self.mode = image.format, image.mode
                if image.info.get("progressive") and data.count(b"\xff\xda") > _MAX_JPEG_SCANS:
                    raise ImageError(f"it is a progressive JPEG of over {_MAX_JPEG_SCANS:,} scans")
                self._white = stated_white(image, data)
                self.is_deep = self._white > 255 or image.mode == "F"
                self.has_alpha = image.has_transparency_data
                height, width = self.tiff.shape[:2] if self.tiff else image.size[::-1]
                self.shape = (height, width, len(shown_mode(image)))
                if self.format == "PNG" and data[_PNG_COLOUR_TYPE] == _PNG_GREY_WITH_ALPHA:
                    self.shape = (height, width, 2)  # Pillow widens one of 16 bits to RGBA.
                self._unread = image
        self.height, self.width, bands = self.shape
        require_within(self.height, self.width, max_pixels, bands)

    def orientation(self) -> int:
        """The EXIF turn that the pixels of `raster()` need."""
        if self.tiff:
            return self.tiff.orientation
        if self._webp:
            return self._webp.orientation
        if self.png and not self.png.may_be_turned:  # To find a tag, Pillow decodes the pixels.
            return 1
        with self.pillow_image() as image:
            tag = image.getexif().get(ORIENTATION_TAG)
            self._unread = image
        return orientation_from(tag)

    def raster(self) -> Raster:
        """The first frame as stored."""
        if self.tiff and not self.tiff.pillow_reads_it:
            with _as_image_error():
                return self.tiff.raster(self._max_pixels)
        if self._webp and (pixels := _native.core.decode_webp(self.data)) is not None:
            return Raster(pixels, self.has_alpha)
        # A transparent colour adds a channel, which is left to Pillow.
        is_as_stored = self.png and self.png.shown_channels == self.shape[2]
        if is_as_stored and (pixels := _native.core.decode_png(self.data, True)) is not None:
            if self.is_deep:
                return Raster(
                    pixels.view(">u2").astype(np.uint16), self.has_alpha, range=(0, 65535)
                )
            return Raster(pixels, self.has_alpha)
        with self.pillow_image() as image:
            if self._white > 255:
                pixels = deep_pixels(image, self.data)
                return Raster(pixels, self.has_alpha, range=(0, self._white))
            return Raster(self.stored_way(self._pixels(image)), self.has_alpha)

    def stored_way(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Pillow turns a TIFF upright by itself, and this turns its pixels back."""
        return as_stored(pixels, self.tiff.orientation) if self.tiff else pixels

    @contextlib.contextmanager
    def pillow_image(self) -> Iterator[Any]:
        """An image that is not kept, so that its memory goes with the call."""
        pillow = with_size_check(_check_size)
        _current.max_pixels = self._max_pixels
        image, self._unread = self._unread, None
        formats = (*_FORMATS, "TGA") if _TGA_START.match(self.data) else _FORMATS
        with _as_image_error():
            try:
                image = image or pillow.open(io.BytesIO(self.data), formats=formats)
            except pillow.UnidentifiedImageError:
                raise ImageError(_unidentified(self.data)) from None
            yield image

    def _pixels(self, image: Any) -> NDArray[Any]:
        # Without a tile Pillow found no scan, and would take the empty array for the pixels.
        if (self.format, self.mode) == ("JPEG", "RGB") and image.tile:
            return load_in_place(image)
        return shown_pixels(image)


def shown_mode(image: Any) -> str:
    """The mode with a letter for each channel of a Pillow image's `shown_pixels`."""
    grey = image.mode[0] in "1LIF" and image.mode != "LAB"
    return ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")


def shown_pixels(image: Any) -> NDArray[Any]:
    """A Pillow image as [H, W, C]: grey or RGB at its own depth, and then any alpha."""
    mode = shown_mode(image)
    if image.mode[0] not in "IF":
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    values = np.asarray(image)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)[..., None]
    if mode == "L":
        return values
    alpha = np.where(values == image.info["transparency"], 0, 65535).astype(values.dtype)
    return np.concatenate([values, alpha], axis=2)


@contextlib.contextmanager
def _as_image_error() -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Parsers fail in many ways on bad bytes.
        state = "cut off" if "truncated" in str(error).lower() else "damaged"
        raise ImageError(f"the file is {state} ({error})") from None


def _unidentified(data: bytes) -> str:
    if _HEIF_START.match(data):
        return (
            "it is a HEIC file, which Pillow cannot read. Convert it, or read it with pillow-heif "
            "in a Map before Decode"
        )
    for name in _FORMATS:
        if image_module().OPEN[name][1](data[:16]):
            return f"it starts as a {name} file, but its header is cut off, damaged or unsupported"
    return f"it is not an image in a known format: it starts with {data[:16]!r}"
