"""Crops of a fixed size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arguments import one_of
from feedline.ops.geometry import Crop
from feedline.ops.op import Op, Refuse, Sizes
from feedline.rng import Draws, Ints
from feedline.spec import Spec
from feedline.steps.options import BORDERS, NO_FILL, Fill, height_and_width, margins
from feedline.steps.step import Params, Refusal, Step, with_size


@dataclass(frozen=True)
class CenterCrop(Step):
    """Keep the middle. An image that is too small is padded with `fill`."""

    size: Any
    fill: Any = NO_FILL

    def __post_init__(self) -> None:
        self.settle(size=height_and_width("size", self.size), fill=Fill.of(self.fill))

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, *self.size)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        top, left = _centred(sizes.height - height), _centred(sizes.width - width)
        return [Crop(top, left, height, width, "constant", *self.fill)]


def _centred(spare: Ints) -> Ints:
    # torchvision rounds a half to even when it crops, and towards zero when it pads.
    half = spare / 2
    return np.where(spare < 0, half, np.rint(half)).astype(np.int64)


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
        return sizes.height + (top + bottom - self.size[0]), sizes.width + (
            left + right - self.size[1]
        )

    def _too_small(self, sizes: Sizes) -> Any:
        return (np.minimum(*self._spare(sizes)) < 0) & (not self.pad_if_needed)


_REMEDY = "Set pad_if_needed=True, or put a Resize before it."
