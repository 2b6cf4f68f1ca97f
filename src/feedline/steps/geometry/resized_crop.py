import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.options import filter_name, height_and_width
from feedline.steps.step import Params, Step, with_size
from feedline.util.arguments import interval
from feedline.util.rng import Draws, Ints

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
        area = rng.uniform(*self.scale, count=_ATTEMPTS) * (sizes.height * sizes.width)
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
        return {"top": box[0], "left": box[1], "height": box[2], "width": box[3]}

    def _largest_centred(self, sizes: Sizes) -> Ints:
        """The window for an image on which every attempt failed. Its ratio is in range."""
        whole = np.array([sizes.height, sizes.width])
        size = np.rint([sizes.width / self.ratio[0], sizes.height * self.ratio[1]]).clip(1, whole)
        return np.concatenate([(whole - size) // 2, size]).astype(np.int64)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        return [Crop(**params), Resample(height, width, self.interpolation, self.antialias)]
