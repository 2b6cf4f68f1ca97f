"""The one conversion from stored pixels to those that steps work on.

It serves files, Pillow images, arrays and what a Map returns. Its result lies on 0..255: as uint8,
or as float32 where an image has more than 8 bits and the pipeline keeps them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs.image_file import ImageFile
from feedline.codecs.raster import DEFAULT_MAX_PIXELS, Raster
from feedline.errors import ImageError
from feedline.spec import ValueRange

#: Both tell their stored `shape`, `has_alpha` and `is_deep` without decoding.
Header = ImageFile | Raster

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114])
_NEARLY_OPAQUE = 0.9 * 255


@dataclass(frozen=True)
class Conversion:
    """`Decode`'s arguments, and what the pipeline as a whole decides about depth."""

    #: 3 for grey or RGB, 4 for RGBA, "all", or None where there is no Decode and bands pass.
    channels: int | str | None = None
    exif: bool | str = "auto"
    max_pixels: int = DEFAULT_MAX_PIXELS
    background: tuple[float, ...] | None = (255.0,)
    white: float | None = None
    keeps_depth: bool = False
    #: Whether only grey is needed. The native op's float weights are torchvision's, and sum to
    #: 0.9999, so images of more than 8 bits are made grey here to keep white exact.
    to_grey: bool = False

    @property
    def blends_on_white(self) -> bool:
        """Whether alpha is treated in the one way that the core's programs know."""
        return self.background == (255,) and not self._keeps_alpha

    def gives_floats(self, image: Header) -> bool:
        return self.keeps_depth and image.is_deep

    def channels_of(self, image: Header) -> int:
        """How many channels `apply` gives. Raises ImageError rather than drop a band."""
        colours = image.shape[2] - image.has_alpha
        self.require_room(colours)
        if self._makes_grey(image):
            return 1
        if not image.has_alpha or self._keeps_alpha:
            return image.shape[2]
        return max(colours, len(self.background or ()))

    def require_room(self, bands: int) -> None:
        if isinstance(self.channels, int) and bands not in (1, 3, self.channels):
            raise ImageError(f"it has {bands} bands, which are not grey or RGB. {KEEP_THE_BANDS}")

    def apply(self, raster: Raster) -> NDArray[Any]:
        """[H, W, C] as stored: the turn for EXIF is an op, so that masks and boxes follow it."""
        levels = self._in_colour(raster)
        if self._makes_grey(raster) and levels.shape[2] == 3:
            levels = (levels * _GREY_WEIGHTS).sum(axis=2, keepdims=True).astype(np.float32)
        return levels

    def _makes_grey(self, image: Header) -> bool:
        return self.to_grey and self.gives_floats(image) and not getattr(image, "converted", False)

    def _in_colour(self, raster: Raster) -> NDArray[Any]:
        colours = raster.pixels[..., :-1] if raster.has_alpha else raster.pixels
        levels = self._levels(raster, colours)
        if not raster.has_alpha or (self.background is None and not self._keeps_alpha):
            return levels
        alpha = raster.pixels[..., -1:]
        if raster.is_deep:
            alpha = _scaled(alpha, self._alpha_range(raster), self.keeps_depth)
        if self._keeps_alpha:
            return np.concatenate([levels, alpha], axis=2)
        assert self.background is not None
        if raster.is_deep and 0 < alpha.max() < _NEARLY_OPAQUE:
            raise ImageError(
                f"its band {raster.shape[2]} is marked as alpha, but is at most "
                f"{alpha.max() / 255:.0%} opaque, so it may be data such as near infrared. "
                'Decode(channels="all") keeps it as a band, and Decode(background=None) drops it'
            )
        return _blended(levels, alpha, self.background)

    def _alpha_range(self, raster: Raster) -> ValueRange:
        """A band that is only marked as alpha has the scale of the other bands."""
        alpha = raster.pixels[..., -1]
        is_short = alpha.dtype.kind in "iu" and alpha.itemsize <= 2
        own = raster.range or (0, np.iinfo(alpha.dtype).max if is_short else 1)
        if self.white and (self._keeps_alpha or not is_short):
            is_opacity = _NEARLY_OPAQUE / 255 <= alpha.max() / own[1] <= 1
            return own if is_opacity else (0, self.white)
        return raster.range or _usual_range(alpha)

    @property
    def _keeps_alpha(self) -> bool:
        return self.channels in (4, "all")

    def _levels(self, raster: Raster, colours: NDArray[Any]) -> NDArray[Any]:
        levels = colours
        if raster.converted:  # Steps may have overshot the range a little.
            return levels if self.keeps_depth else rounded(levels)
        if raster.is_deep:
            black, white = raster.range or (0, self.white or _usual_range(colours)[1])
            levels = _scaled(colours, (black, self.white or white), self.keeps_depth)
        return 255 - levels if raster.inverted else levels


KEEP_THE_BANDS = (
    'Decode(channels="all") keeps them all, and a Map after it can pick some: '
    "Map(lambda image: image[..., :3])"
)


def rounded(levels: NDArray[Any]) -> NDArray[np.uint8]:
    result: NDArray[np.uint8] = np.rint(levels).clip(0, 255).astype(np.uint8)
    return result


def _usual_range(values: NDArray[Any]) -> ValueRange:
    """By the dtype alone, so that the files of a dataset share one scale.

    Types of over 16 bits have no white of their own, so values beyond the usual one are refused.
    """
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        return 0, np.iinfo(values.dtype).max
    white = 1 if values.dtype.kind == "f" else 255
    low, high = _extremes(values)
    if not 0 <= low <= high <= white:
        raise ImageError(
            f"its {values.dtype} values run from {low:g} to {high:g}, and nothing says which is "
            "white. Name it with Decode(white=)"
        )
    return 0, white


def _extremes(values: NDArray[Any]) -> ValueRange:
    low, high = values.min(), values.max()
    if np.isnan(low):
        raise ImageError(
            "some of its values are NaN. To keep them, name white with Decode(white=) and end the "
            "pipeline in floats. A Map with np.nan_to_num can then replace them"
        )
    return low, high


def _scaled(values: NDArray[Any], value_range: ValueRange, as_floats: bool) -> NDArray[Any]:
    black, white = value_range
    exact: NDArray[Any] = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
    exact -= black
    if as_floats:
        exact *= 255
        exact /= white - black
        return exact.astype(np.float32, copy=False)
    low, high = _extremes(values)
    if not black <= low <= high <= white:
        other_white = ", or name another white with Decode(white=)" * bool(low >= black)
        raise ImageError(
            f"its values run from {low:g} to {high:g}, but uint8 holds only black ({black:g}) to "
            f"white ({white:g}). End the pipeline in floats, with Rescale() for example"
            + other_white
        )
    if values.dtype.kind == "f" or white - black < 255:
        return rounded(exact * (255 / (white - black)))
    # Every level gets an equal share. Of 16 bits that is the high byte, as Pillow takes it.
    return np.asarray(exact * (256 / (white - black + 1)), np.uint8)


def _blended(
    levels: NDArray[Any], alpha: NDArray[Any], background: tuple[float, ...]
) -> NDArray[Any]:
    """On uint8 this equals Pillow's alpha_composite over an opaque background."""
    if alpha.min() == 255 and len(background) <= levels.shape[2]:
        return levels
    if levels.dtype != np.uint8:
        share = alpha / np.float32(255)
        blend: NDArray[Any] = levels * share + np.array(background, np.float32) * (1 - share)
        return blend
    # Plane by plane, since NumPy is slow where the last axis has three items.
    weight = alpha[..., 0].astype(np.uint16)
    planes = np.empty((max(levels.shape[2], len(background)), *weight.shape), np.uint8)
    for channel, plane in enumerate(planes):
        colour = levels[..., channel % levels.shape[2]]
        behind = round(background[channel % len(background)])
        plane[:] = (colour * weight + behind * (255 - weight) + 127) // 255
    return planes.transpose(1, 2, 0)
