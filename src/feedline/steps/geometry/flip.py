from dataclasses import dataclass

from feedline.ops.geometry import Flip, Mirror
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.step import Params, Sometimes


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
