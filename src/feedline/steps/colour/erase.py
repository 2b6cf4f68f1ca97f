import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.ops.filters import Erase
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.options import Fill
from feedline.steps.sometimes import Sometimes
from feedline.steps.step import Params
from feedline.util.arguments import interval, numbers, one_of
from feedline.util.rng import Draws

_ATTEMPTS = 10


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

    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Any = (0.0,)
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(
            scale=interval("scale", self.scale, 0, 1),
            ratio=interval("ratio", self.ratio, 1e-6, 1e6),
            value=one_of("value, if it is text,", self.value, ["random"])
            if isinstance(self.value, str)
            else numbers("value", self.value),
        )

    def output(self, spec: Spec) -> Spec:
        if self.value != "random":
            Fill(self.value).check(spec, "value")
        return spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        apply, whole = super().draw(rng, sizes)["apply"], np.array([sizes.height, sizes.width])
        area = rng.uniform(*self.scale, count=_ATTEMPTS) * (whole[0] * whole[1])
        ratio = np.exp(rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), _ATTEMPTS))
        tries = np.rint(np.sqrt([area * ratio, area / ratio])).astype(np.int64)
        fits = (tries < whole[:, None]).all(0)
        height, width = size = tries[:, fits.argmax(0), np.arange(len(rng))]
        top, left = rng.below(whole - size + 1, count=2)
        return {
            "when": apply & fits.any(0),
            "top": top,
            "left": left,
            "height": height,
            "width": width,
            "noise": rng.below(2**52) + 1 if self.value == "random" else 0,
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        fill = 0 if self.value == "random" else self.value
        return [Erase(**params, fill=fill, uniform=spec.dtype == "uint8")]
