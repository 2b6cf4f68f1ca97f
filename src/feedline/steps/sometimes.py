from dataclasses import dataclass

from feedline.ops.op import Sizes
from feedline.steps.step import Params, Step
from feedline.util.arguments import probability
from feedline.util.rng import Draws


@dataclass(frozen=True)
class Sometimes(Step):
    """A step that applies to each sample with probability `p`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        self.settle(p=probability("p", self.p))

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"apply": rng.uniform() < self.p}
