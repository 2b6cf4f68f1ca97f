"""Mirror images and quarter turns."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.ops.geometry import Flip, Mirror, Transpose
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.step import Check, Params, Probability, Sometimes, Step, with_size
from feedline.util.arguments import several, whole
from feedline.util.rng import Draws


@dataclass(frozen=True)
class RandomHorizontalFlip(Sometimes):
    """Mirror the image, with its boxes and mask, left to right."""

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Mirror(when=params["apply"])]


@dataclass(frozen=True)
class RandomVerticalFlip(Sometimes):
    """Turn the image, with its boxes and mask, top to bottom."""

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Flip(when=params["apply"])]


def _turns(name: str, value: Any) -> tuple[int, ...]:
    return tuple(whole(name, turn, 0, 3) for turn in several(value) or (value,))


@dataclass(frozen=True)
class RandomRotate90(Step):
    """With probability `p`, turn anticlockwise by a number of quarters drawn from `turns`."""

    p: Probability = 1.0
    turns: Annotated[Any, Check(_turns)] = (0, 1, 2, 3)

    def output(self, spec: Spec) -> Spec:
        height, width = spec.shape[:2]
        swaps = {turn % 2 for turn in self.turns} | ({0} if self.p < 1 else set())
        if height == width or swaps == {0}:
            return spec
        return with_size(spec, width, height) if swaps == {1} else with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {
            "turns": (rng.uniform() < self.p) * np.array(self.turns)[rng.below(len(self.turns))]
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        turns = params["turns"]
        upside_down = (turns == 1) | (turns == 2)
        return [Transpose(when=turns % 2 == 1), Flip(when=upside_down), Mirror(when=turns >= 2)]
