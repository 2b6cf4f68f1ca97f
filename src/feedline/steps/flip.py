from dataclasses import dataclass

from feedline.arguments import probability
from feedline.ops.geometry import Flip, Mirror
from feedline.ops.op import Op, Sizes
from feedline.rng import Draws
from feedline.spec import Spec
from feedline.steps.step import Params, Step


@dataclass(frozen=True)
class Sometimes(Step):
    """A step that applies to each sample with probability `p`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        self.settle(p=probability("p", self.p))

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"apply": rng.uniform() < self.p}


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
