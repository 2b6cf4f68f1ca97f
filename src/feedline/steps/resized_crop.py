import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arguments import interval
from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import Op, Sizes
from feedline.rng import Draws
from feedline.spec import Spec
from feedline.steps.options import filter_name, height_and_width
from feedline.steps.step import Params, Step, with_size

_ATTEMPTS = 10


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    """Crop a window of random area and aspect ratio, and resize it to `size`.

    `scale` is the range of its share of the area; `ratio` that of its width over its height.
    """

    size: Any
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self.settle(
            size=height_and_width("size", self.size),
            scale=interval("scale", self.scale, 0),
            ratio=interval("ratio", self.ratio, 1e-6),
            interpolation=filter_name(self.interpolation),
            antialias=bool(self.antialias),
        )

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, *self.size)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        whole = np.array([sizes.height, sizes.width], np.float64)
        area = rng.uniform(*self.scale, count=_ATTEMPTS) * (whole[0] * whole[1])
        ratio = np.exp(
            rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), count=_ATTEMPTS)
        )
        tries = np.rint(np.sqrt([area / ratio, area * ratio]))
        fits = (tries >= 1) & (tries <= whole[:, None])
        fits = fits[0] & fits[1]
        first, samples = fits.argmax(0), np.arange(len(rng))
        found = fits[first, samples]

        # Failing that, the largest centred window whose ratio is in range.
        largest = np.rint([whole[1] / self.ratio[0], whole[0] * self.ratio[1]])
        size = np.where(found, tries[:, first, samples], np.minimum(np.maximum(largest, 1), whole))
        spare = whole - size
        top, left = np.where(found, rng.uniform(None, spare + 1, count=2), spare / 2).astype(
            np.int64
        )
        height, width = size.astype(np.int64)
        return {"top": top, "left": left, "height": height, "width": width}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        return [Crop(**params), Resample(height, width, self.interpolation, self.antialias)]
