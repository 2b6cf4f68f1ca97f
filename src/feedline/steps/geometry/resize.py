"""Steps that resize the whole image."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.errors import ArgumentError
from feedline.ops.geometry import Interpolate, Resample
from feedline.ops.op import Op, Param, Refuse, Sizes
from feedline.ops.values import Linear, ToBytes
from feedline.spec import Spec, dtype_name
from feedline.steps.options import (
    Filter,
    Flag,
    filter_name,
    height_and_width,
    side,
)
from feedline.steps.step import Check, Params, Refusal, Step, with_size
from feedline.util.arguments import one_of, several
from feedline.util.rng import Draws, Ints


@dataclass(frozen=True)
class Resize(Step):
    """Resize to (height, width), or the shorter side to one number, keeping the aspect ratio.

    Args:
        max_size: Caps the longer side; with `size=None` it is the longer side.
        antialias: By default as the convention has it: on for torchvision, off for TensorFlow.
        convention: Whose pixels and sizes to give: "torchvision", "tf" (`tf.image.resize`) or
            "tf1" (`tf.compat.v1.image.resize`, with its legacy coordinates). The last two also
            take `interpolation="area"`.
        dtype: For TensorFlow's conventions: "float32" on the input's scale, as they give unless
            the interpolation is nearest, or "uint8", clamped and truncated.
    """

    size: Any
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool | None = None
    convention: str = field(default="torchvision", kw_only=True)
    dtype: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._settle_convention()
        if self.size is not None or self.max_size is None:
            size = height_and_width("size", self.size)
            self.settle(size=size if len(several(self.size)) == 2 else size[0])
        if self.max_size is not None:
            self.settle(max_size=side("max_size", self.max_size))
            if isinstance(self.size, tuple) or self.max_size <= (self.size or 0):
                raise ArgumentError("max_size needs size to be None, or one smaller number")

    def _settle_convention(self) -> None:
        one_of("convention", self.convention, ("torchvision", "tf", "tf1"))
        if not (self._tensorflow and self.interpolation == "area"):
            self.settle(interpolation=filter_name("interpolation", self.interpolation))
        usual = self.antialias is None or bool(self.antialias) != self._tensorflow
        self.settle(antialias=None if usual else bool(self.antialias))
        if self.convention == "tf1" and self.antialias:
            raise ArgumentError('convention="tf1" has no antialiasing; "tf" has')
        if self.dtype is not None:
            if not self._tensorflow:
                raise ArgumentError('dtype needs convention="tf" or "tf1"; otherwise add ToDtype')
            self.settle(dtype=one_of("dtype", dtype_name(self.dtype), ("float32", "uint8")))

    @property
    def _tensorflow(self) -> bool:
        return self.convention != "torchvision"

    @property
    def needs_uint8(self) -> bool:
        return bool(self.dtype == "uint8")

    def _output_dtype(self, spec: Spec) -> str:
        to_float = self._tensorflow and self.interpolation != "nearest"
        return str(self.dtype or ("float32" if to_float else spec.dtype))

    def output(self, spec: Spec) -> Spec:
        if self.dtype == "uint8" and spec.range != (0, 255):
            raise Refusal("values from 0 to 255", "Leave dtype out, or resize before rescaling.")
        spec = Spec(spec.shape, self._output_dtype(spec), spec.range, centred=spec.centred)
        if isinstance(self.size, tuple):
            return with_size(spec, *self.size)
        if None in spec.shape[:2]:
            return with_size(spec, None, None)
        height, width = self._keeping_aspect(Sizes.of(*spec.shape[:2]))
        return with_size(spec, int(height[0]), int(width[0]))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if isinstance(self.size, tuple):
            return self._resize(self.size[0], self.size[1], spec)
        height, width = self._keeping_aspect(sizes)
        return [_refuse_huge(height, width), *self._resize(height, width, spec)]

    def _resize(self, height: Param, width: Param, spec: Spec) -> list[Op]:
        method, legacy = self.interpolation, self.convention == "tf1"
        if not self._tensorflow:
            return [Resample(height, width, method, self.antialias is None)]
        from_bytes, to_bytes = spec.dtype == "uint8", self._output_dtype(spec) == "uint8"
        if method == "nearest":
            cast = [] if from_bytes == to_bytes else [ToBytes() if to_bytes else Linear()]
            return [Interpolate(height, width, method, legacy), *cast]
        if method == "area" or self.antialias:
            # On floats, TensorFlow's antialiasing is Pillow's rule.
            resample = Resample(height, width, method, True)
            return [*[Linear()] * from_bytes, resample, *[ToBytes()] * to_bytes]
        return [Interpolate(height, width, method, legacy, to_bytes)]

    def _keeping_aspect(self, sizes: Sizes) -> tuple[Ints, Ints]:
        short, long = np.minimum(sizes.height, sizes.width), np.maximum(sizes.height, sizes.width)
        new_long: Any
        if self._tensorflow:
            # In float32, which leaves some shorter sides one pixel less than asked.
            sides = np.array([short, long], np.float32)
            limits = np.array([[self.size or np.inf], [self.max_size or np.inf]], np.float32)
            new_short, new_long = (sides * (limits / sides).min(0)).astype(np.int64).clip(1)
        elif self.size is None:
            new_short, new_long = short * (self.max_size or 0) // long, self.max_size
        else:
            new_short, new_long = self.size, self.size * long // short
            if self.max_size is not None:
                new_short = np.minimum(self.size, self.max_size * self.size // new_long)
                new_long = np.minimum(new_long, self.max_size)
        new_short, wide = np.maximum(new_short, 1), sizes.width > sizes.height
        return np.where(wide, new_short, new_long), np.where(wide, new_long, new_short)


def _refuse_huge(height: Ints, width: Ints) -> Refuse:
    """Keeping an extreme aspect ratio can ask for any number of pixels."""
    return Refuse(
        "resizing its {height}x{width} pixels makes too large an image. Give max_size.",
        when=height * width > DEFAULT_MAX_PIXELS,
    )


def _sides(name: str, value: Any) -> tuple[int, ...]:
    return tuple(side(name, size) for size in several(value) or (value,))


@dataclass(frozen=True)
class RandomShortestSize(Step):
    """Resize the shorter side to one of `min_size`, or less if the longer passes `max_size`."""

    min_size: Annotated[Any, Check(_sides)]
    max_size: Annotated[int | None, Check(side)] = None
    interpolation: Filter = "bilinear"
    antialias: Flag = True

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"shorter": np.array(self.min_size)[rng.below(len(self.min_size))]}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        both = np.array([sizes.height, sizes.width])
        ratio = np.minimum(params["shorter"] / both.min(0), (self.max_size or np.inf) / both.max(0))
        height, width = np.maximum(both * ratio, 1).astype(np.int64)
        return [
            _refuse_huge(height, width),
            Resample(height, width, self.interpolation, self.antialias),
        ]
