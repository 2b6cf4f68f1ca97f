from dataclasses import dataclass

import numpy as np

from feedline.ops.op import Op, Sizes
from feedline.ops.spline import SplineWarp
from feedline.spec import Spec
from feedline.steps.options import MAX_SIDE
from feedline.steps.step import Params, Step
from feedline.util.arguments import number
from feedline.util.rng import Draws

_THIRDS = np.array([(1, 1), (1, 2), (2, 1), (2, 2)]) / 3


@dataclass(frozen=True)
class RandomSplineWarp(Step):
    """Move the four points at thirds of the image, and the rest smoothly with them.

    Each coordinate moves by a normal draw, whose deviation is drawn once an image from 0 to
    `max_shift` pixels. The edge repeats.
    """

    max_shift: float = 23.0

    def __post_init__(self) -> None:
        self.settle(max_shift=number("max_shift", self.max_shift, 0, MAX_SIDE))

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        shifts = rng.uniform(None, self.max_shift) * rng.normal(count=8)
        return {"shifts": shifts.T.reshape(-1, 4, 2)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        starts = _THIRDS * np.stack(sizes[:2], -1)[:, None]
        return [SplineWarp.moving(starts, params["shifts"], sizes)]
