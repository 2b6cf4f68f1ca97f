"""Centring by an image's own statistics, or by a mean in the units of its values."""

from dataclasses import dataclass
from typing import Any

from feedline.ops import tensorflow
from feedline.ops.op import Op, Sizes
from feedline.ops.values import Linear
from feedline.spec import Spec
from feedline.steps.colour.values import float_spec, rounding
from feedline.steps.step import Params, Step, require_channels
from feedline.util.arguments import numbers


@dataclass(frozen=True)
class Standardize(Step):
    """Give each image mean 0 and variance 1, over all its channels together.

    This is `tf.image.per_image_standardization`: `(x - mean) / max(std, 1 / sqrt(values))`.
    """

    def output(self, spec: Spec) -> Spec:
        return float_spec(spec, None, centred=True)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [tensorflow.Standardize(), *rounding(spec.dtype)]


@dataclass(frozen=True)
class SubtractMean(Step):
    """Subtract `mean`, given on the image's own scale (0..255 for uint8), and do not divide."""

    mean: Any

    def __post_init__(self) -> None:
        self.settle(mean=numbers("mean", self.mean))

    def output(self, spec: Spec) -> Spec:
        require_channels(spec, "mean", self.mean)
        return float_spec(spec, None, centred=max(self.mean) > 0)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Linear(self.mean), *rounding(spec.dtype)]
