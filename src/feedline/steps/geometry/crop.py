"""Centred crops, and random ones of a fixed size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.ops.geometry import Crop
from feedline.ops.op import Op, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.options import BORDERS, NO_FILL, Fill, height_and_width, margins
from feedline.steps.step import Params, Refusal, Step, with_size
from feedline.util.arguments import number, one_of
from feedline.util.rng import Draws, Ints

_ROUNDINGS = {"even": np.rint, "down": np.floor, "up": np.ceil}
_REMEDY = "Set pad_if_needed=True, or put a Resize before it."


@dataclass(frozen=True)
class CenterCrop(Step):
    """Keep the middle. An image that is too small is padded with `fill`.

    `rounding` is for an offset that falls on a half: to "even" as in torchvision, "down" as in
    `tf.image.resize_with_crop_or_pad`, or "up".
    """

    size: Any
    fill: Any = NO_FILL
    rounding: str = "even"

    def __post_init__(self) -> None:
        self.settle(size=height_and_width("size", self.size), fill=Fill.of(self.fill))
        one_of("rounding", self.rounding, _ROUNDINGS)

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, *self.size)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        top, left = self._offset(sizes.height - height), self._offset(sizes.width - width)
        return [Crop(top, left, height, width, "constant", *self.fill)]

    def _offset(self, spare: Ints) -> Ints:
        # Both libraries round towards zero when they pad.
        half = spare / 2
        return np.where(spare < 0, half, _ROUNDINGS[self.rounding](half)).astype(np.int64)


@dataclass(frozen=True)
class CenterFraction(Step):
    """Keep the middle `fraction` of each side, as `tf.image.central_crop` does.

    With `square`, keep a centred square whose side is that fraction of the shorter one.
    """

    fraction: float
    square: bool = False

    def __post_init__(self) -> None:
        self.settle(
            fraction=number("fraction", self.fraction, 1e-6, 1),
            square=one_of("square", self.square, (False, True)),
        )

    def output(self, spec: Spec) -> Spec:
        if None in spec.shape[:2]:
            return with_size(spec, None, None)
        _, _, height, width = self._window(Sizes.of(*spec.shape[:2]))
        return with_size(spec, int(height[0]), int(width[0]))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Crop(*self._window(sizes))]

    def _window(self, sizes: Sizes) -> tuple[Ints, Ints, Ints, Ints]:
        if self.square:
            return centred_square(sizes, self.fraction)
        top, left = (((n - n * self.fraction) / 2).astype(np.int64) for n in sizes[:2])
        return top, left, sizes.height - 2 * top, sizes.width - 2 * left


def centred_square(sizes: Sizes, fraction: float) -> tuple[Ints, Ints, Ints, Ints]:
    """Top, left, height and width, rounded as TensorFlow's ImageNet pipelines round them."""
    shorter = np.minimum(sizes.height, sizes.width).astype(np.float32)
    side = np.maximum((np.float32(fraction) * shorter).astype(np.int64), 1)
    return (sizes.height - side + 1) // 2, (sizes.width - side + 1) // 2, side, side


@dataclass(frozen=True)
class RandomCrop(Step):
    """Pad, then keep a window at a uniformly drawn place.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    size: Any
    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = NO_FILL
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.settle(
            size=height_and_width("size", self.size),
            padding=None if self.padding is None else margins("padding", self.padding),
            fill=Fill.of(self.fill),
            padding_mode=one_of("padding_mode", self.padding_mode, BORDERS),
        )

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        if None not in spec.shape[:2] and self._too_small(Sizes.of(*spec.shape[:2])).any():
            raise Refusal("at least {}x{} pixels".format(*self.size), _REMEDY)
        return with_size(spec, *self.size)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        left, top, _, _ = self.padding or (0, 0, 0, 0)
        spare = np.array(self._spare(sizes))
        # An image that falls short by n gets n more on both sides, which leaves n to spare.
        corner = rng.below(abs(spare) + 1, count=2) + np.minimum(spare, 0)
        return {"top": corner[0] - top, "left": corner[1] - left}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        crop = Crop(params["top"], params["left"], height, width, self.padding_mode, *self.fill)
        if None not in spec.shape[:2]:
            return [crop]
        cause = f"its {{height}}x{{width}} pixels are too few for {self}. {_REMEDY}"
        return [Refuse(cause, when=self._too_small(sizes)), crop]

    def _spare(self, sizes: Sizes) -> tuple[Ints, Ints]:
        left, top, right, bottom = self.padding or (0, 0, 0, 0)
        down, across = top + bottom - self.size[0], left + right - self.size[1]
        return sizes.height + down, sizes.width + across

    def _too_small(self, sizes: Sizes) -> Any:
        return (np.minimum(*self._spare(sizes)) < 0) & (not self.pad_if_needed)
