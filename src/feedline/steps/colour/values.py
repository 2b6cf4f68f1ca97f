"""Steps that change the scale or the dtype of values."""

from dataclasses import dataclass
from typing import Annotated, Any

from feedline.errors import ArgumentError
from feedline.ops import values
from feedline.ops.op import Op, Sizes
from feedline.ops.values import Linear, Round, ToBytes
from feedline.spec import FLOAT_DTYPES, Spec, ValueRange, dtype_name
from feedline.steps.step import Check, Params, Refusal, Step, require_channels
from feedline.util.arguments import number, numbers, one_of

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def float_spec(spec: Spec, value_range: ValueRange | None, centred: bool = False) -> Spec:
    """The spec after arithmetic: floats keep their dtype, and uint8 becomes float32."""
    dtype = "float32" if spec.dtype == "uint8" else spec.dtype
    return Spec(spec.shape, dtype, value_range, centred=centred)


def rounding(dtype: str) -> list[Op]:
    """Arithmetic is done in float32, so 16-bit floats are rounded after it."""
    return [Round(dtype)] if dtype in ("float16", "bfloat16") else []


def known_range(spec: Spec) -> ValueRange:
    if spec.range is None:
        raise Refusal(
            "values of a known range",
            "Move it before the step that normalises, or state the range: "
            "from_arrays(value_range=) or Map(value_range=).",
        )
    return spec.range


@dataclass(frozen=True)
class Normalize(Step):
    """Subtract `mean` and divide by `std`, both given on the scale of 0 for black to 1 for white.

    On uint8 this is `(x / 255 - mean) / std`. Floats of unknown range are taken as they are,
    unless `mean` and `std` are for 0..1 and the values clearly are not.
    `inplace` is accepted for torchvision's sake; it has no effect.
    """

    mean: Annotated[Any, Check(numbers)]
    std: Annotated[Any, Check(numbers, 0)]
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 in self.std:
            raise ArgumentError(f"std must be above zero, not {self.std}")

    @property
    def has_unit_constants(self) -> bool:
        """Whether `mean` and `std` can only be those of images on 0..1."""
        return bool(0 < min(self.mean) <= max(self.mean) <= 1 and max(self.std) <= 1)

    def output(self, spec: Spec) -> Spec:
        require_channels(spec, "mean", self.mean)
        require_channels(spec, "std", self.std)
        if spec.range is not None and max(self.mean) > 1:
            raise Refusal(
                "floats of unknown range when its mean is above 1",
                "Normalize takes mean and std on the 0..1 scale: divide both by 255.",
            )
        if spec.centred and self.has_unit_constants:
            raise Refusal(
                "values from black to white",
                "Those are normalised already. Leave one of the two normalisations out, or say "
                "what black and white are now with Map(..., value_range=).",
            )
        # A negative mean undoes an earlier Normalize.
        return float_spec(spec, None, max(self.mean) > 0 or (spec.centred and min(self.mean) == 0))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        black, white = spec.range or (0, 1)
        centre = tuple(black + mean * (white - black) for mean in self.mean)
        gain = tuple(1 / (std * (white - black)) for std in self.std)
        return [Linear(centre, gain), *rounding(spec.dtype)]


@dataclass(frozen=True)
class Rescale(Step):
    """Map black to `low` and white to `high`, as floats."""

    low: Annotated[float, Check(number)] = 0.0
    high: Annotated[float, Check(number)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise ArgumentError(f"low must be below high, not {self.low} and {self.high}")

    def output(self, spec: Spec) -> Spec:
        known_range(spec)
        return float_spec(spec, (self.low, self.high))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [_between(known_range(spec), (self.low, self.high)), *rounding(spec.dtype)]


@dataclass(frozen=True)
class ToDtype(Step):
    """Convert to uint8 or a float dtype. With `scale`, uint8's 0..255 is the floats' 0..1.

    Going to uint8 clamps and truncates.
    """

    dtype: Any
    scale: bool = False

    def __post_init__(self) -> None:
        self.settle(dtype=one_of("dtype", dtype_name(self.dtype), ("uint8", *FLOAT_DTYPES)))

    @property
    def needs_uint8(self) -> bool:
        return bool(self.dtype == "uint8")

    def output(self, spec: Spec) -> Spec:
        if self.dtype == "uint8":
            return Spec(spec.shape, "uint8")
        value_range = (0.0, 1.0) if self.scale and spec.range else spec.range
        return Spec(spec.shape, self.dtype, value_range, centred=spec.centred)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        rescale = self.scale and spec.range not in (None, (0, 1))
        to_unit: list[Op] = [_between(known_range(spec), (0, 1))] if rescale else []
        if self.dtype != "uint8":
            return (to_unit or [Linear()] * (spec.dtype == "uint8")) + rounding(self.dtype)
        if spec.dtype == "uint8":
            return []
        # Just under 256, as in torchvision, so that every level gets an equal share of 0..1.
        return [*to_unit, ToBytes(255.999 if self.scale else 1.0)]


def _between(source: ValueRange, target: ValueRange) -> Linear:
    return Linear(source[0], (target[1] - target[0]) / (source[1] - source[0]), target[0])


@dataclass(frozen=True)
class Standardize(Step):
    """Give each image mean 0 and variance 1, over all its channels together.

    This is `tf.image.per_image_standardization`: `(x - mean) / max(std, 1 / sqrt(values))`.
    """

    def output(self, spec: Spec) -> Spec:
        return float_spec(spec, None, centred=True)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [values.Standardize(), *rounding(spec.dtype)]


@dataclass(frozen=True)
class SubtractMean(Step):
    """Subtract `mean`, given on the image's own scale (0..255 for uint8), and do not divide."""

    mean: Annotated[Any, Check(numbers)]

    def output(self, spec: Spec) -> Spec:
        require_channels(spec, "mean", self.mean)
        return float_spec(spec, None, centred=max(self.mean) > 0)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Linear(self.mean), *rounding(spec.dtype)]
