"""Primitives that change the channels, scale or dtype of pixels."""

from dataclasses import dataclass

from feedline.ops.op import Op, Param


class Draft(Op):
    """Changes nothing, but lets the core decode a JPEG at a reduced size for a later resize."""

    local = True


@dataclass(frozen=True, eq=False)
class Channels(Op):
    """To grey (1), RGB (3) or RGBA (4) from grey, RGB, or either with alpha."""

    local = True

    count: int
    #: The alpha of an image that has none.
    opaque: float = 255.0


@dataclass(frozen=True, eq=False)
class Linear(Op):
    """(x - centre) * gain + bias as float32, each with one value or one for each channel."""

    local = fusable = True

    centre: Param = 0.0
    gain: Param = 1.0
    bias: Param = -0.0


@dataclass(frozen=True, eq=False)
class Round(Op):
    """Floats to the nearest float16 or bfloat16."""

    local = True

    dtype: str

    def fusable_into(self, dtype: str) -> bool:
        return dtype == self.dtype


@dataclass(frozen=True, eq=False)
class ToBytes(Op):
    """Floats times `gain`, clamped and truncated to uint8."""

    local = True

    gain: float = 1.0


@dataclass(frozen=True, eq=False)
class Standardize(Op):
    """To float32 with mean 0 and variance 1 over the whole image."""

    fusable = True
