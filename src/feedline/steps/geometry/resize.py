"""Steps that resize the whole image."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.errors import ArgumentError
from feedline.ops.geometry import Interpolate, Resample
from feedline.ops.op import Op, Param, Refuse, Sizes
from feedline.ops.values import Linear, ToBytes
from feedline.spec import Spec, dtype_name
from feedline.steps.options import (
    WARP_FILTERS,
    filter_name,
    height_and_width,
    side,
)
from feedline.steps.step import Params, Refusal, Step, with_size
from feedline.util.arguments import one_of, several
from feedline.util.rng import Ints


@dataclass(frozen=True)
class Resize(Step):
    """Resize to (height, width), or the shorter side to one number, keeping the aspect ratio.

    Args:
        max_size: Caps the longer side; with `size=None` it is the longer side.
        antialias: By default as the convention has it: on for torchvision, off for TensorFlow.
        convention: Whose pixels and sizes to give: "torchvision", "tf" (`tf.image.resize`) or
            "tf1" (`tf.compat.v1.image.resize`, with its legacy coordinates). The last two also
            take `interpolation="area"`. "transformers" is for its image processors, which resize
            tensors, and round sizes in their own way where `max_size` applies.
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
            most = self.max_size if self.convention == "transformers" else self.max_size - 1
            if isinstance(self.size, tuple) or (self.size or 0) > most:
                raise ArgumentError("max_size needs size to be None, or one smaller number")

    def _settle_convention(self) -> None:
        one_of("convention", self.convention, ("torchvision", "transformers", "tf", "tf1"))
        choices = (*WARP_FILTERS, "area") if self._tensorflow else ()
        self.settle(interpolation=filter_name("interpolation", self.interpolation, choices))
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
        return self.convention in ("tf", "tf1")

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
        height, width = self._new_size(Sizes.of(*spec.shape[:2]))
        return with_size(spec, int(height[0]), int(width[0]))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if isinstance(self.size, tuple):
            return self._resize(self.size[0], self.size[1], spec)
        height, width = self._new_size(sizes)
        return [refuse_huge(height, width), *self._resize(height, width, spec)]

    def _resize(self, height: Param, width: Param, spec: Spec) -> list[Op]:
        method, legacy = self.interpolation, self.convention == "tf1"
        if not self._tensorflow:
            as_torch = self.convention == "transformers"
            return [Resample(height, width, method, self.antialias is None, as_torch)]
        from_bytes, to_bytes = spec.dtype == "uint8", self._output_dtype(spec) == "uint8"
        if method == "nearest":
            cast = [] if from_bytes == to_bytes else [ToBytes() if to_bytes else Linear()]
            return [Interpolate(height, width, method, legacy), *cast]
        if method == "area" or self.antialias:
            # On floats, TensorFlow's antialiasing is Pillow's rule.
            resample = Resample(height, width, method, True)
            return [*[Linear()] * from_bytes, resample, *[ToBytes()] * to_bytes]
        return [Interpolate(height, width, method, legacy, to_bytes)]

    def _new_size(self, sizes: Sizes) -> tuple[Ints, Ints]:
        return keeping_aspect(sizes, self.size, self.max_size, self.convention)


def keeping_aspect(
    sizes: Sizes, size: Param, max_size: int | None = None, convention: str = "torchvision"
) -> tuple[Ints, Ints]:
    """The height and width for a shorter side of `size`, by each library's rounding."""
    short, long = np.minimum(sizes.height, sizes.width), np.maximum(sizes.height, sizes.width)
    new_long: Any
    if convention in ("tf", "tf1"):
        # In float32, which leaves some shorter sides one pixel less than asked.
        sides = np.array([short, long], np.float32)
        limits = np.array([[size or np.inf], [max_size or np.inf]], np.float32)
        new_short, new_long = (sides * (limits / sides).min(0)).astype(np.int64).clip(1)
    elif size is None:
        new_short, new_long = short * (max_size or 0) // long, max_size
    elif max_size is None:
        new_short, new_long = size, size * long // short
    elif convention == "transformers":
        exact = np.where(long / short * size > max_size, max_size * short / long, size)
        new_short = np.rint(exact).astype(np.int64)
        new_long = np.where(new_short == short, long, (exact * long / short).astype(np.int64))
    else:
        new_long = size * long // short
        new_short = np.minimum(size, max_size * size // new_long)
        new_long = np.minimum(new_long, max_size)
    new_short, wide = np.maximum(new_short, 1), sizes.width > sizes.height
    return np.where(wide, new_short, new_long), np.where(wide, new_long, new_short)


def refuse_huge(height: Ints, width: Ints, remedy: str = "Give max_size.") -> Refuse:
    """Keeping an extreme aspect ratio can ask for any number of pixels."""
    return Refuse(
        f"resizing its {{height}}x{{width}} pixels makes too large an image. {remedy}",
        when=np.multiply(height, width, dtype=float) > DEFAULT_MAX_PIXELS,
    )
