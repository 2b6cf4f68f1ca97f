from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arguments import several
from feedline.errors import ArgumentError
from feedline.imaging import DEFAULT_MAX_PIXELS
from feedline.ops.geometry import Resample
from feedline.ops.op import Op, Refuse, Sizes
from feedline.rng import Ints
from feedline.spec import Spec
from feedline.steps.options import filter_name, height_and_width, side
from feedline.steps.step import Params, Step, with_size


@dataclass(frozen=True)
class Resize(Step):
    """Resize to (height, width), or the shorter side to one number, keeping the aspect ratio.

    `max_size` caps the longer side; with `size=None` it is the longer side.
    """

    size: Any
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        self.settle(interpolation=filter_name(self.interpolation), antialias=bool(self.antialias))
        if self.size is not None or self.max_size is None:
            size = height_and_width("size", self.size)
            self.settle(size=size if len(several(self.size)) == 2 else size[0])
        if self.max_size is not None:
            self.settle(max_size=side("max_size", self.max_size))
            if isinstance(self.size, tuple) or self.max_size <= (self.size or 0):
                raise ArgumentError("max_size needs size to be None, or one smaller number")

    def output(self, spec: Spec) -> Spec:
        if isinstance(self.size, tuple):
            return with_size(spec, *self.size)
        if None in spec.shape[:2]:
            return with_size(spec, None, None)
        height, width = self._keeping_aspect(Sizes.of(*spec.shape[:2]))
        return with_size(spec, int(height[0]), int(width[0]))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if isinstance(self.size, tuple):
            return [Resample(self.size[0], self.size[1], self.interpolation, self.antialias)]
        height, width = self._keeping_aspect(sizes)
        return [
            Refuse(
                "resizing its {height}x{width} pixels makes too large an image. Give max_size.",
                when=height * width > DEFAULT_MAX_PIXELS,
            ),
            Resample(height, width, self.interpolation, self.antialias),
        ]

    def _keeping_aspect(self, sizes: Sizes) -> tuple[Ints, Ints]:
        short, long = np.minimum(sizes.height, sizes.width), np.maximum(sizes.height, sizes.width)
        new_long: Any
        if self.size is None:
            new_short, new_long = short * (self.max_size or 0) // long, self.max_size
        else:
            new_short, new_long = self.size, self.size * long // short
            if self.max_size is not None:
                new_short = np.minimum(self.size, self.max_size * self.size // new_long)
                new_long = np.minimum(new_long, self.max_size)
        new_short, wide = np.maximum(new_short, 1), sizes.width > sizes.height
        return np.where(wide, new_short, new_long), np.where(wide, new_long, new_short)
