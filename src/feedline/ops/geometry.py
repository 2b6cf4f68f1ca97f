"""Primitives that move pixels, and keep rows and columns upright."""

from dataclasses import dataclass, replace

import numpy as np

from feedline.ops.op import WINDOW, Geometric, Op, Param, Sizes, pairs
from feedline.util.rng import Floats, Ints


@dataclass(frozen=True, eq=False)
class Crop(Geometric):
    """A window, which pads where it reaches outside the image."""

    local = crops = fusable = True

    top: Param
    left: Param
    height: Param
    width: Param
    border: str = "constant"
    fill: Param = 0
    mask_fill: int = 0
    #: Drop the boxes whose centre is not inside, as well as those of which nothing is left.
    by_centre: bool = False

    def size(self, sizes: Sizes) -> tuple[Param, Param]:
        return self.height, self.width

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        pixels = points * pairs(sizes.height, sizes.width) - pairs(self.top, self.left)
        return pixels / pairs(self.height, self.width)

    def _moved(self, boxes: Floats, sizes: Sizes) -> Floats:
        if self.by_centre:
            centres = self.move_points((boxes[..., :2] + boxes[..., 2:]) / 2, sizes)
            boxes = np.where(((centres > 0) & (centres < 1)).all(-1, keepdims=True), boxes, np.nan)
        return super()._moved(boxes, sizes)

    def for_mask(self) -> Op:
        return replace(self, fill=self.mask_fill)

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, **{name: getattr(self, name) * scale for name in WINDOW})


@dataclass(frozen=True, eq=False)
class ToSize(Geometric):
    """An op that interpolates its input to `height` by `width` pixels."""

    height: Param
    width: Param
    filter: str

    def size(self, sizes: Sizes) -> tuple[Param, Param]:
        return self.height, self.width

    def for_mask(self) -> Op:
        return replace(self, filter="nearest")

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, height=self.height * scale, width=self.width * scale)


@dataclass(frozen=True, eq=False)
class Resample(ToSize):
    """A separable resize of the whole image, by Pillow's rule or, without antialiasing, torch's."""

    local = resizes = fusable = starts_pass = True

    antialias: bool
    #: Resize the rows first, as torch does. Pillow goes down first where that is less work. uint8
    #: is clamped between the two, so the order shows where a filter overshoots.
    across_first: bool = False


@dataclass(frozen=True, eq=False)
class Interpolate(ToSize):
    """TensorFlow's resize without antialiasing, to float32 or truncated to uint8.

    Nearest keeps the type.
    """

    local = resizes = True

    #: Output i lies at i * scale, not (i + 0.5) * scale - 0.5.
    legacy: bool
    truncate: bool = False


class Mirror(Geometric):
    """Left to right."""

    local = fusable = reflects = True

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        return points * pairs(1, -1) + pairs(0, 1)


class Flip(Geometric):
    """Top to bottom."""

    local = reflects = True

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        return points * pairs(-1, 1) + pairs(1, 0)


class Transpose(Geometric):
    """Rows become columns."""

    local = reflects = True

    def size(self, sizes: Sizes) -> tuple[Param, Param]:
        return sizes.width, sizes.height

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        return points[..., ::-1]
