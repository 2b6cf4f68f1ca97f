"""Resizes that keep the aspect ratio, and fit the image into a frame or around it."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.geometry.resize import refuse_huge
from feedline.steps.options import (
    MAX_SIDE,
    Fill,
    Filling,
    Filter,
    Flag,
    Size,
)
from feedline.steps.step import Check, Params, Step, with_size
from feedline.util.arguments import one_of
from feedline.util.rng import Floats, Ints

_ROUNDINGS = {"nearest": np.rint, "down": np.floor, "up": np.ceil}
YOLO_FILL = Fill((114.0,))


@dataclass(frozen=True)
class ResizeToFit(Step):
    """Resize to the largest size within `size`, keeping the aspect ratio.

    Args:
        cover: Resize to the smallest size that covers `size` instead, for a crop to follow.
        rounding: For the scaled sides: "nearest", "down" or "up".
        halving: First halve the image with the box filter while it is at least twice as large as
            it will be, as ADM and DiT do.
    """

    size: Size
    cover: Flag = False
    interpolation: Filter = "bilinear"
    antialias: Flag = True
    rounding: Annotated[str, Check(one_of, _ROUNDINGS)] = "nearest"
    halving: Flag = False

    def output(self, spec: Spec) -> Spec:
        if None in spec.shape[:2]:
            return with_size(spec, None, None)
        sizes = Sizes.of(*spec.shape[:2])
        for op in self.lower({}, sizes, spec):
            sizes = op.after(sizes)
        return with_size(spec, int(sizes.height[0]), int(sizes.width[0]))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        sides, ops = np.array(sizes[:2]), list[Op]()
        # As many as the longest side could need. Each sample skips those that it does not.
        for _ in range((MAX_SIDE // min(self.size)).bit_length() - 1 if self.halving else 0):
            halves = self._scale(sides) <= 0.5
            sides = np.where(halves, np.maximum(sides // 2, 1), sides)
            ops.append(Resample(sides[0], sides[1], "box", True, when=halves))
        # The division's last bit must not take a side past the frame.
        within = np.maximum if self.cover else np.minimum
        size = _rounded(sides * self._scale(sides), self.rounding)
        height, width = within(size, np.reshape(self.size, (2, 1)))
        resample = Resample(height, width, self.interpolation, self.antialias)
        return [*ops, refuse_huge(height, width, "Crop it first."), resample]

    def _scale(self, sides: Ints) -> Any:
        scales = np.reshape(self.size, (2, 1)) / sides
        return scales.max(0) if self.cover else scales.min(0)


@dataclass(frozen=True)
class Letterbox(Step):
    """Resize to fit into `size`, and pad the rest, as YOLO models take their input.

    Args:
        antialias: Off by default, as in OpenCV.
        scale_up: False only pads an image that is small enough.
        center: False puts the image in the top left corner. An odd pixel of padding goes to the
            right or below.
    """

    size: Size
    fill: Filling = YOLO_FILL
    interpolation: Filter = "bilinear"
    antialias: Flag = False
    scale_up: Flag = True
    center: Flag = True

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, *self.size)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        sides, frame = np.array(sizes[:2]), np.reshape(self.size, (2, 1))
        scale = np.minimum((frame / sides).min(0), np.inf if self.scale_up else 1)
        height, width = inner = _rounded(sides * scale, "nearest")
        top, left = (frame - inner) // 2 * self.center
        return [
            Resample(height, width, self.interpolation, self.antialias),
            Crop(-top, -left, self.size[0], self.size[1], "constant", *self.fill),
        ]


def _rounded(sides: Floats, rounding: str) -> Ints:
    return np.asarray(_ROUNDINGS[rounding](sides), np.int64).clip(1)
