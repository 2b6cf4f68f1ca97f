"""Primitives that move pixels."""

from dataclasses import dataclass, replace

import numpy as np

from feedline.ops.op import WINDOW, Op, Param, Sizes
from feedline.util.rng import Ints


@dataclass(frozen=True, eq=False)
class Crop(Op):
    """A window, which pads where it reaches outside the image."""

    local = crops = fusable = True

    top: Param
    left: Param
    height: Param
    width: Param
    border: str = "constant"
    fill: Param = 0
    mask_fill: int = 0

    def move(self, sizes: Sizes) -> Sizes:
        boxes = sizes.boxes
        if boxes is not None:
            before = _corners(sizes.height, sizes.width)
            boxes = (boxes * before - _corners(self.top, self.left)) / _corners(
                self.height, self.width
            )
            boxes = boxes.clip(0, 1)
        return sizes.resized(self.height, self.width, boxes)

    def for_mask(self) -> Op:
        return replace(self, fill=self.mask_fill)

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, **{name: getattr(self, name) * scale for name in WINDOW})


@dataclass(frozen=True, eq=False)
class Resample(Op):
    """A separable resize of the whole image, by Pillow's rule or, without antialiasing, torch's."""

    local = resizes = fusable = starts_pass = True

    height: Param
    width: Param
    filter: str
    antialias: bool

    def move(self, sizes: Sizes) -> Sizes:
        return sizes.resized(self.height, self.width, sizes.boxes)

    def for_mask(self) -> Op:
        return replace(self, filter="nearest")

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, height=self.height * scale, width=self.width * scale)


@dataclass(frozen=True, eq=False)
class Mirror(Op):
    """Left to right."""

    local = fusable = True

    def move(self, sizes: Sizes) -> Sizes:
        return _reflected(sizes, axis=1)

    def for_mask(self) -> Op:
        return self


@dataclass(frozen=True, eq=False)
class Flip(Op):
    """Top to bottom."""

    local = True

    def move(self, sizes: Sizes) -> Sizes:
        return _reflected(sizes, axis=0)

    def for_mask(self) -> Op:
        return self


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    """Rows become columns."""

    local = True

    def move(self, sizes: Sizes) -> Sizes:
        boxes = None if sizes.boxes is None else sizes.boxes[..., [1, 0, 3, 2]]
        return sizes.resized(sizes.width, sizes.height, boxes)

    def for_mask(self) -> Op:
        return self


def _corners(y: Param, x: Param) -> Param:
    return np.stack(np.broadcast_arrays(y, x, y, x), -1).reshape(-1, 1, 4)


def _reflected(sizes: Sizes, axis: int) -> Sizes:
    if sizes.boxes is None:
        return sizes
    boxes = sizes.boxes.copy()
    boxes[..., [axis, axis + 2]] = 1 - boxes[..., [axis + 2, axis]]
    return sizes._replace(boxes=boxes)
