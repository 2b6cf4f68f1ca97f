"""Crops whose size and shape are drawn."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import WINDOW, Op, Sizes
from feedline.spec import Spec
from feedline.steps.geometry.crop import centred_square
from feedline.steps.options import (
    Filter,
    Flag,
    Ratios,
    Size,
)
from feedline.steps.step import Check, Params, Probability, Step, with_size
from feedline.util.arguments import interval, one_of, whole
from feedline.util.rng import Draws, Floats, Ints

_ATTEMPTS = 10


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    """Crop a window of random area and aspect ratio, and resize it to `size`.

    `scale` is the range of its share of the area; `ratio` that of its width over its height.
    """

    size: Size
    scale: Annotated[Any, Check(interval, 0)] = (0.08, 1.0)
    ratio: Annotated[Any, Check(interval, 1e-6)] = (3 / 4, 4 / 3)
    interpolation: Filter = "bilinear"
    antialias: Flag = True

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, *self.size)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        area = rng.uniform(self.scale[0], self.scale[1], _ATTEMPTS) * (sizes.height * sizes.width)
        ratio = np.exp(rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), _ATTEMPTS))
        heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
        fits = (heights <= sizes.height) & (widths <= sizes.width) & (heights * widths > 0)
        first = fits.argmax(0) * len(rng) + np.arange(len(rng))
        height, width, found = heights.take(first), widths.take(first), fits.take(first)
        down, across = rng.uniform(count=2)
        top, left = down * (sizes.height + 1 - height), across * (sizes.width + 1 - width)
        box = np.array([top, left, height, width], np.int64)
        if not found.all():
            box = np.where(found, box, self._largest_centred(sizes))
        return dict(zip(WINDOW, box, strict=True))

    def _largest_centred(self, sizes: Sizes) -> Ints:
        """The window for an image on which every attempt failed. Its ratio is in range."""
        whole = np.array([sizes.height, sizes.width])
        size = np.rint([sizes.width / self.ratio[0], sizes.height * self.ratio[1]]).clip(1, whole)
        return np.concatenate([(whole - size) // 2, size]).astype(np.int64)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        return [Crop(**params), Resample(height, width, self.interpolation, self.antialias)]


# Nearly every sample succeeds within the first attempts, so only the others make the later ones.
_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 6, 48


@dataclass(frozen=True)
class RandomDistortedCrop(Step):
    """Crop a window drawn as by `tf.image.sample_distorted_bounding_box`. A Resize should follow.

    Args:
        scale: The range of the window's share of the area.
        ratio: The range of its width over its height.
        min_covered: It must hold this share of one of the sample's boxes, or of the image where
            there is none.
        use_boxes: False draws as if no sample had boxes.
        fallback: "image" keeps it all when every attempt fails. "square" keeps the largest
            centred square whenever the window would be the whole image.
    """

    scale: Annotated[Any, Check(interval, 0, 1)] = (0.05, 1.0)
    ratio: Ratios = (0.75, 1.33)
    min_covered: Probability = 0.1
    attempts: Annotated[int, Check(whole, 1, 10_000)] = 100
    use_boxes: Annotated[bool, Check(one_of, (False, True))] = True
    fallback: Annotated[str, Check(one_of, ("image", "square"))] = "image"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale[0] == 0:
            raise ArgumentError(f"scale must start above zero, not {self.scale}")

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        image = np.array([sizes.height, sizes.width], np.float64)
        boxes = _pixel_boxes(image, sizes.boxes if self.use_boxes else None)
        window = np.concatenate([np.zeros_like(image), image])
        rows, made = np.arange(len(rng)), 0
        while len(rows) and made < self.attempts:
            count = min(_LATER_ATTEMPTS if made else _FIRST_ATTEMPTS, self.attempts - made)
            units = rng.child(made).take(rows).uniform(count=4 * count).reshape(4, count, -1)
            tries, fits = self._attempt(units, image[:, rows])
            fits &= _covers(tries, boxes[..., rows], self.min_covered)
            found = fits.any(0)
            window[:, rows[found]] = tries[:, fits.argmax(0)[found], found]
            rows, made = rows[~found], made + count
        if self.fallback == "square" and (uncut := (window[2:] == image).all(0)).any():
            window = np.where(uncut, centred_square(sizes, 1.0), window)
        return dict(zip(WINDOW, window.astype(np.int64), strict=True))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Crop(**params)]

    def _attempt(self, units: Floats, image: Floats) -> tuple[Floats, Any]:
        """Windows as [top left height width, attempts, samples], and which are within bounds."""
        least, most = (np.float32(end) * image.prod(0).astype(np.float32) for end in self.scale)
        ratio = self.ratio[0] + units[0] * (self.ratio[1] - self.ratio[0])
        tallest = np.minimum(np.rint(np.sqrt(most / ratio)), image[0])
        tallest = np.minimum(tallest, np.floor((image[1] + (0.5 - 1e-7)) / ratio))
        shortest = np.minimum(np.rint(np.sqrt(least / ratio)), tallest)
        height = shortest + np.floor(units[1] * (tallest - shortest + 1))
        height += np.rint(height * ratio) * height < least
        height -= np.rint(height * ratio) * height > most
        size = np.array([height, np.rint(height * ratio)])
        spare, area = image[:, None] - size, size[0] * size[1]
        fits = (area >= least) & (area <= most) & (area >= 1) & (spare >= 0).all(0)
        # As in TensorFlow, the last offset that would fit is never drawn.
        return np.concatenate([np.floor(units[2:] * spare), size]), fits


def _pixel_boxes(image: Floats, boxes: Floats | None) -> Floats:
    """[corner, box, 1, sample], with the whole image for a sample that has no box."""
    if boxes is None or not boxes.size:
        return np.concatenate([np.zeros_like(image), image])[:, None, None]
    shares = boxes.T.clip(0, 1).astype(np.float32)
    shares[:, 0, np.isnan(shares[0]).all(0)] = [[0], [0], [1], [1]]
    corners: Floats = np.floor(shares * np.tile(image, (2, 1))[:, None].astype(np.float32))
    return corners[:, :, None]


def _covers(windows: Floats, boxes: Floats, share: float) -> Any:
    start = windows[:2, None]
    overlap = np.minimum(start + windows[2:, None], boxes[2:]) - np.maximum(start, boxes[:2])
    overlap, sides = np.maximum(overlap, 0), boxes[2:] - boxes[:2]
    # The small allowance lets an exact tie pass, as it does in float32.
    enough = overlap[0] * overlap[1] >= sides[0] * sides[1] * (share * (1 - 1e-9))
    return (enough & (sides >= 1).all(0)).any(0)
