"""Resizes to a size that is drawn, which keep the aspect ratio."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.geometry import Resample
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.geometry.resize import keeping_aspect, refuse_huge
from feedline.steps.options import Filter, Flag, Ratios, Side, Size, side
from feedline.steps.step import Check, Params, Step, with_size
from feedline.util.arguments import one_of, several
from feedline.util.rng import Draws, Ints


class _RandomSize(Step):
    interpolation: Any
    antialias: bool

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def resize(self, height: Ints, width: Ints, remedy: str) -> list[Op]:
        resample = Resample(height, width, self.interpolation, self.antialias)
        return [refuse_huge(height, width, remedy), resample]


def _sides(name: str, value: Any) -> tuple[int, ...]:
    return tuple(side(name, size) for size in several(value) or (value,))


@dataclass(frozen=True)
class RandomShortestSize(_RandomSize):
    """Resize the shorter side to one of `min_size`, or less if the longer passes `max_size`.

    With `convention="transformers"`, sizes are rounded as DETR's processor rounds them.
    """

    min_size: Annotated[Any, Check(_sides)]
    max_size: Annotated[int | None, Check(side)] = None
    interpolation: Filter = "bilinear"
    antialias: Flag = True
    convention: Annotated[str, Check(one_of, ("torchvision", "transformers"))] = "torchvision"

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"shorter": np.array(self.min_size)[rng.below(len(self.min_size))]}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if self.convention == "transformers":
            height, width = keeping_aspect(sizes, params["shorter"], self.max_size, self.convention)
        else:
            both, longest = np.array([sizes.height, sizes.width]), self.max_size or np.inf
            ratio = np.minimum(params["shorter"] / both.min(0), longest / both.max(0))
            height, width = np.maximum(both * ratio, 1).astype(np.int64)
        return self.resize(height, width, "Give max_size.")


@dataclass(frozen=True)
class RandomResize(_RandomSize):
    """Resize the shorter side to a size from `min_size` up to, but not including, `max_size`."""

    min_size: Side
    max_size: Side
    interpolation: Filter = "bilinear"
    antialias: Flag = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_size >= self.max_size:
            raise ArgumentError(
                f"min_size must be below max_size, not {self.min_size} and {self.max_size}"
            )

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"shorter": self.min_size + rng.below(self.max_size - self.min_size)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return self.resize(*keeping_aspect(sizes, params["shorter"]), "Crop it first.")


@dataclass(frozen=True)
class ScaleJitter(_RandomSize):
    """Resize by the scale that fits the image into `target_size`, times a drawn factor.

    As in torchvision's code, `target_size` is (width, height).
    """

    target_size: Size
    scale_range: Ratios = (0.1, 2.0)
    interpolation: Filter = "bilinear"
    antialias: Flag = True

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        fit = np.minimum(self.target_size[0] / sizes.width, self.target_size[1] / sizes.height)
        scale = fit * rng.uniform(*self.scale_range)
        height, width = np.maximum(np.array(sizes[:2]) * scale, 1).astype(np.int64)
        return {"height": height, "width": width}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return self.resize(params["height"], params["width"], "Lower scale_range.")
