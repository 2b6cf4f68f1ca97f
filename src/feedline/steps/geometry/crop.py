"""Steps that keep a window of the image, or add a border around it."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.ops.geometry import Crop
from feedline.ops.op import Op, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.options import (
    MAX_SIDE,
    NO_FILL,
    Border,
    Filling,
    Size,
    margins,
)
from feedline.steps.step import Check, Params, Refusal, Step, with_size
from feedline.util.arguments import number, one_of, whole
from feedline.util.rng import Draws, Ints

_ROUNDINGS = {"even": np.rint, "down": np.floor, "up": np.ceil}
_RESIZE_IT = "Resize or crop it first."
_REMEDY = "Set pad_if_needed=True, or put a Resize before it."


@dataclass(frozen=True)
class CenterCrop(Step):
    """Keep the middle. An image that is too small is padded with `fill`.

    `rounding` is for an offset that falls on a half: to "even" as in torchvision, "down" as in
    `tf.image.resize_with_crop_or_pad`, or "up".
    """

    size: Size
    fill: Filling = NO_FILL
    rounding: Annotated[str, Check(one_of, _ROUNDINGS)] = "even"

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

    fraction: Annotated[float, Check(number, 1e-6, 1)]
    square: Annotated[bool, Check(one_of, (False, True))] = False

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

    size: Size
    padding: Annotated[Any, Check(margins)] = None
    pad_if_needed: bool = False
    fill: Filling = NO_FILL
    padding_mode: Border = "constant"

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


@dataclass(frozen=True)
class Pad(Step):
    """Add a border. Negative padding crops.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    padding: Annotated[Any, Check(margins, -MAX_SIDE)]
    fill: Filling = NO_FILL
    padding_mode: Border = "constant"

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        if None in spec.shape[:2]:
            return with_size(spec, None, None)
        height, width = _padded(self.padding, *spec.shape[:2])
        if min(height, width) < 1:
            raise Refusal("more pixels than it crops")
        return with_size(spec, height, width)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        parts = [self.padding]
        if min(self.padding) < 0 < max(self.padding) and self.padding_mode != "constant":
            # What is cropped away must not come back in the border.
            parts = [tuple(end(0, side) for side in self.padding) for end in (min, max)]
        cause = f"{self} leaves nothing of its {{height}}x{{width}} pixels."
        ops: list[Op] = []
        height, width = sizes.height, sizes.width
        for part in parts:
            height, width = _padded(part, height, width)
            ops.append(Refuse(cause, when=(height < 1) | (width < 1)))
            height, width = height.clip(1), width.clip(1)
            ops.append(Crop(-part[1], -part[0], height, width, self.padding_mode, *self.fill))
        return ops


def _padded(padding: tuple[int, ...], height: Any, width: Any) -> tuple[Any, Any]:
    left, top, right, bottom = padding
    return height + top + bottom, width + left + right


@dataclass(frozen=True)
class RequireSize(Step):
    """Change nothing, and treat an image of any other size as a bad sample."""

    size: Size

    def output(self, spec: Spec) -> Spec:
        if None not in spec.shape[:2] and spec.shape[:2] != self.size:
            raise Refusal("{}x{} pixels".format(*self.size), _RESIZE_IT)
        return with_size(spec, *self.size)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        cause = f"it has {{height}}x{{width}} pixels, not {height}x{width}. {_RESIZE_IT}"
        return [Refuse(cause, when=(sizes.height != height) | (sizes.width != width))]


@dataclass(frozen=True)
class RequireScale(Step):
    """Change nothing. A sample is bad unless its large image is `scale` times its small one."""

    scale: Annotated[int, Check(whole, 1)]

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if sizes.scale is None:
            cause = (
                f"{self} needs a large and a small image, and it has only one. Open both, as in "
                'fl.open(root, image={{"hr": "HR", "lr": "LR"}}).'
            )
            return [Refuse(cause, when=np.ones(len(sizes.height), bool))]
        cause = (
            f"its large image is not exactly {self.scale} times as high and wide as its small one. "
            "Pass the scale that the files have, or crop the large ones to fit."
        )
        return [Refuse(cause, when=sizes.scale != self.scale)]
