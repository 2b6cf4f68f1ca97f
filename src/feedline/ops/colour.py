"""Primitives that change colours and tones. Their `range` is the values of black and white."""

from dataclasses import dataclass
from enum import IntEnum

from feedline.ops.op import Op, Param
from feedline.spec import ValueRange


class Base(IntEnum):
    """What a Blend starts from. native/ops/blend.cpp has the same values."""

    CONSTANT = 0
    #: Each pixel's grey value.
    GREY = 1
    #: The image's mean grey value.
    MEAN = 2
    #: A 3x3 mean in which the centre counts five times, with the outer pixels unchanged.
    SMOOTH = 3
    #: Each channel's own mean.
    CHANNEL_MEAN = 4


@dataclass(frozen=True, eq=False)
class Blend(Op):
    """base + factor * (x - base), clamped to the range. uint8 is truncated."""

    base: Param
    factor: Param
    constant: Param
    range: ValueRange


@dataclass(frozen=True, eq=False)
class Hue(Op):
    """Turn the hue by `shift` full circles. Grey images pass through."""

    local = True

    shift: Param


@dataclass(frozen=True, eq=False)
class Solarize(Op):
    """Invert the values from `threshold` up."""

    local = True

    threshold: Param
    range: ValueRange


@dataclass(frozen=True, eq=False)
class Lift(Op):
    """Add `amount` to the values under `below`, clamped to the range."""

    local = True

    amount: Param
    below: Param
    range: ValueRange


@dataclass(frozen=True, eq=False)
class Posterize(Op):
    """Keep the top `bits` bits."""

    local = True

    bits: Param
    range: ValueRange


@dataclass(frozen=True, eq=False)
class AutoContrast(Op):
    """Stretch each channel over the whole range. A flat one is unchanged."""

    range: ValueRange


@dataclass(frozen=True, eq=False)
class Equalize(Op):
    """Flatten each channel's histogram of 256 levels."""

    range: ValueRange


@dataclass(frozen=True, eq=False)
class Saturate(Op):
    """Scale the HSV saturation of floats, up to 1 at most, and clamp them to `range`."""

    local = True

    factor: Param
    black: float
    range: ValueRange


@dataclass(frozen=True, eq=False)
class ScaleHsv(Op):
    """Multiply HSV's saturation and value, each up to its highest. uint8 is rounded."""

    local = True

    saturation: Param
    value: Param
    range: ValueRange


@dataclass(frozen=True, eq=False)
class Permute(Op):
    """Channel c of an RGB image becomes what its channel `order[c]` was. Grey passes through."""

    local = True

    order: Param
