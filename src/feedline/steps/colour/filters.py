"""Steps that blur the image, or cover a part of it."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.filters import Blur, Erase, gaussian_taps
from feedline.ops.op import WINDOW, Op, Sizes
from feedline.spec import Spec
from feedline.steps.options import Border, Fill, Ratios
from feedline.steps.step import Check, Params, Sometimes, Step
from feedline.util.arguments import interval, numbers, one_of, several, whole
from feedline.util.rng import Draws

_LARGEST_KERNEL = 4095
_ATTEMPTS = 10


def _kernel(name: str, value: Any) -> tuple[int, int]:
    sides = [whole(name, side, 1, _LARGEST_KERNEL) for side in several(value)]
    if len(sides) not in (1, 2) or not all(side % 2 for side in sides):
        raise ArgumentError(f"{name} must be one or two odd numbers, not {value!r}")
    return sides[0], sides[-1]


def _sigmas(name: str, value: Any) -> tuple[float, float]:
    ends = several(value)
    return interval(name, ends * 2 if len(ends) == 1 else ends, 1e-9)


@dataclass(frozen=True)
class GaussianBlur(Step):
    """Blur with a standard deviation drawn from the range `sigma`.

    `kernel_size` is one odd number or, as in torchvision, (width, height). `padding_mode` says what
    lies beyond the edges; "constant" is zeros, as in a TensorFlow convolution.
    """

    kernel_size: Annotated[Any, Check(_kernel)]
    sigma: Annotated[Any, Check(_sigmas)] = (0.1, 2.0)
    padding_mode: Border = "reflect"

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"sigma": rng.uniform(*self.sigma)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        taps = {side: gaussian_taps(params["sigma"], side // 2) for side in set(self.kernel_size)}
        width, height = self.kernel_size
        return [Blur(taps[height], taps[width], self.padding_mode)]


def _cover(name: str, value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str):
        return one_of(f"{name}, if it is text,", value, ["random"])
    return numbers(name, value)


@dataclass(frozen=True)
class RandomErasing(Sometimes):
    """With probability `p`, cover a random rectangle. Boxes and masks stay as they are.

    Args:
        scale: The range of its share of the area.
        ratio: The range of its height over its width.
        value: One number, one for each channel, or "random": standard normal noise on floats,
            uniform noise on uint8.
        inplace: Accepted for torchvision's sake; it has no effect.
    """

    scale: Annotated[Any, Check(interval, 0, 1)] = (0.02, 0.33)
    ratio: Ratios = (0.3, 3.3)
    value: Annotated[Any, Check(_cover)] = (0.0,)
    inplace: bool = False

    def output(self, spec: Spec) -> Spec:
        if self.value != "random":
            Fill(self.value).check(spec, "value")
        return spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        apply, sides = super().draw(rng, sizes)["apply"], np.array([sizes.height, sizes.width])
        area = rng.uniform(self.scale[0], self.scale[1], _ATTEMPTS) * (sides[0] * sides[1])
        ratio = np.exp(rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), _ATTEMPTS))
        tries = np.rint(np.sqrt([area * ratio, area / ratio])).astype(np.int64)
        fits = (tries < sides[:, None]).all(0)
        size = tries[:, fits.argmax(0), np.arange(len(rng))]
        window = dict(zip(WINDOW, [*rng.below(sides - size + 1, count=2), *size], strict=True))
        noise = rng.below(2**52) + 1 if self.value == "random" else 0
        return {"when": apply & fits.any(0), **window, "noise": noise}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        fill = 0 if self.value == "random" else self.value
        return [Erase(**params, fill=fill, uniform=spec.dtype == "uint8")]
