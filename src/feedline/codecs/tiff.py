"""The TIFFs that Pillow refuses or misreads: those of more than 8 bits, or of several bands."""

import io
import json
import math
from typing import Any

import numpy as np

from feedline.codecs.raster import ORIENTATION_TAG, Raster, orientation_from, require_within
from feedline.errors import ArgumentError, ImageError
from feedline.util.arguments import several

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_BITS_TAG, _COMPRESSION_TAG, _PHOTOMETRIC_TAG = 258, 259, 262
_SAMPLES_TAG, _PLANAR_TAG, _EXTRA_TAG = 277, 284, 338
# Values of the tags PhotometricInterpretation, ExtraSamples and SampleFormat.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_UNSIGNED = 1
#: These mark a file of `as_tiff`, whose description is the range of its values.
_SOFTWARE, _SOFTWARE_FROM_TIFF = "feedline", "feedline, from a TIFF"
_LOSSY_COMPRESSIONS = (6, 7, 33003, 33005, 34712, 34892, 50001)  # JPEG, JPEG 2000 and WebP.


class Tiff:
    """The header of a file's first image. tifffile's exceptions are left to the caller."""

    def __init__(self, data: bytes) -> None:
        import tifffile

        self._size = len(data)
        file = tifffile.TiffFile(io.BytesIO(data))
        page: Any = file.pages.first
        self._page, self._series = page, _pages_of_bands(file)
        self.orientation = orientation_from(page.tags.valueof(ORIENTATION_TAG))
        self.dtype = page.dtype
        self._is_own = page.software in (_SOFTWARE, _SOFTWARE_FROM_TIFF)
        #: See `Raster.always_upright`. Not so where `as_tiff` packed an image of another format.
        self.always_upright = page.software != _SOFTWARE
        self.is_lossy = page.compression in _LOSSY_COMPRESSIONS
        colours = 3 if page.photometric == _RGB else 1
        self.has_alpha = page.samplesperpixel == colours + 1 and any(
            kind in (_PREMULTIPLIED_ALPHA, _ALPHA) for kind in page.extrasamples
        )
        self.shape: tuple[int, ...] = (page.imagelength, page.imagewidth, page.samplesperpixel)
        if self._series is not None:
            first, second, third = self._series.shape
            self._bands_last = self._series.axes[0] == "Q" and third < min(first, second)
            self.shape = (first, second, third) if self._bands_last else (second, third, first)
        # Other kinds of colour, such as a palette or CMYK, are for Pillow to convert.
        plain = (
            page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and page.dtype is not None
        )
        self.is_deep = plain and page.dtype.name not in ("uint8", "bool")
        has_bands = self.shape[2] != colours + self.has_alpha
        self.pillow_reads_it = not (plain and (self.is_deep or has_bands))

    def raster(self, max_pixels: int) -> Raster:
        page = self._page
        if page.dtype.kind == "c":
            raise ImageError("its values are complex numbers. Read it in a Map step")
        require_within(math.prod(page.chunks), 1, 4 * max_pixels)
        # tifffile would fill in what is missing with zeros.
        for own in [page] if self._series is None else self._series.pages:
            if own is None or len(own.dataoffsets) < math.prod(page.chunked):
                raise ValueError("some of its strips or tiles are missing")
            if max(map(sum, zip(own.dataoffsets, own.databytecounts, strict=True))) > self._size:
                raise ValueError("truncated")
        if self._series is None:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # Planes, H, W, samples.
            pixels = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        else:
            pixels = self._series.asarray(maxworkers=1)
            pixels = pixels if self._bands_last else np.moveaxis(pixels, 0, -1)
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        stated: Any = None
        if page.sampleformat == _UNSIGNED and 8 < page.bitspersample < 16:
            stated = (0, 2**page.bitspersample - 1)
        if self._is_own:
            stated = tuple(json.loads(page.description)) or None
        if self.has_alpha and _PREMULTIPLIED_ALPHA in page.extrasamples:
            pixels = _without_premultiplication(pixels)
        inverted = page.photometric == _WHITE_IS_ZERO
        return Raster(pixels, self.has_alpha, self.orientation, stated, inverted)


def of_loaded_image(pixels: Any, has_alpha: bool, tags: Any) -> Raster:
    """Pillow's pixels of a TIFF that it has loaded, corrected by the tags that it ignores."""
    bits = max(several(tags.get(_BITS_TAG, 1)))
    has_alpha = has_alpha and (
        pixels.shape[2] != 4 or tags.get(_SAMPLES_TAG) != 4 or _EXTRA_TAG in tags
    )
    if bits <= 8:
        return Raster(pixels, has_alpha)
    if pixels.shape[2] > 1 and (tags.get(_PLANAR_TAG), tags.get(_COMPRESSION_TAG)) == (2, 1):
        raise ArgumentError(
            "Pillow misreads a TIFF with planes of 16 bits. Pass its path or bytes, or the Pillow "
            "image before it is loaded."
        )
    if pixels.shape[2] == 4:  # Pillow has cut it to 8 bits, but its alpha may be a band.
        pixels = pixels * np.uint16(257)
    if bits == 16 and pixels.dtype == np.int32:
        pixels = pixels.astype(np.int16)
    stated = (0, 2**bits - 1) if bits < 16 else None
    return Raster(pixels, has_alpha, 1, stated, tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO)


def _pages_of_bands(file: Any) -> Any:
    """The series of pages that make up one image, if the first page is only a part of it.

    tifffile, and so scikit-image, saves an array of many bands that way; its axis is called Q.
    ImageJ and OME files name an axis of channels. Any other pages are frames.
    """
    if not (file.is_shaped or file.is_imagej or file.is_ome):
        return None
    series = file.series[0]
    return series if series.axes in ("QYX", "CYX") and series.shape[0] > 1 else None


def _without_premultiplication(pixels: Any) -> Any:
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:]
    colours = (pixels[..., :-1] * (opaque / np.where(alpha > 0, alpha, opaque))).clip(0, opaque)
    return np.concatenate([colours.astype(pixels.dtype), alpha], axis=2)


def as_tiff(raster: Raster) -> bytes:
    """An uncompressed file that reads back as this raster."""
    import tifffile

    colours = raster.shape[2] - raster.has_alpha
    grey = "miniswhite" if raster.inverted else "minisblack"
    tifffile.imwrite(
        file := io.BytesIO(),
        raster.pixels if raster.shape[2] > 1 else raster.pixels[..., 0],
        photometric="rgb" if colours == 3 else grey,
        planarconfig="contig" if raster.shape[2] > 1 else None,
        extrasamples=[_ALPHA] if raster.has_alpha else None,
        extratags=[(ORIENTATION_TAG, "H", 1, raster.orientation, True)],
        software=_SOFTWARE_FROM_TIFF if raster.always_upright else _SOFTWARE,
        description=json.dumps(raster.range or []),
        metadata=None,
    )
    return file.getvalue()
