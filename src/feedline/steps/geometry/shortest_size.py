from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.ops.geometry import Resample
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.geometry.resize import refuse_huge
from feedline.steps.options import filter_name, side
from feedline.steps.step import Params, Step, with_size
from feedline.util.arguments import several
from feedline.util.rng import Draws


@dataclass(frozen=True)
class RandomShortestSize(Step):
    """Resize the shorter side to one of `min_size`, or less if the longer passes `max_size`."""

    min_size: Any
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        choices = several(self.min_size) or (self.min_size,)
        self.settle(
            min_size=tuple(side("min_size", size) for size in choices),
            max_size=None if self.max_size is None else side("max_size", self.max_size),
            interpolation=filter_name(self.interpolation),
            antialias=bool(self.antialias),
        )

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"shorter": np.array(self.min_size)[rng.below(len(self.min_size))]}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        both = np.array([sizes.height, sizes.width])
        ratio = np.minimum(params["shorter"] / both.min(0), (self.max_size or np.inf) / both.max(0))
        height, width = np.maximum(both * ratio, 1).astype(np.int64)
        return [
            refuse_huge(height, width),
            Resample(height, width, self.interpolation, self.antialias),
        ]
