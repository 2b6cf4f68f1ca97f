"""Primitives that follow TensorFlow's arithmetic."""

from dataclasses import dataclass, replace

from feedline.ops.op import Op, Param, Sizes
from feedline.spec import ValueRange
from feedline.util.rng import Ints


@dataclass(frozen=True, eq=False)
class Interpolate(Op):
    """A resize without antialiasing, to float32 or truncated to uint8. Nearest keeps the type."""

    local = resizes = True

    height: Param
    width: Param
    filter: str
    #: Output i lies at i * scale, not (i + 0.5) * scale - 0.5.
    legacy: bool
    truncate: bool = False

    def move(self, sizes: Sizes) -> Sizes:
        return sizes.resized(self.height, self.width, sizes.boxes)

    def for_mask(self) -> Op:
        return replace(self, filter="nearest")

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, height=self.height * scale, width=self.width * scale)


@dataclass(frozen=True, eq=False)
class Standardize(Op):
    """To float32 with mean 0 and variance 1 over the whole image."""

    fusable = True


@dataclass(frozen=True, eq=False)
class Saturate(Op):
    """Scale the HSV saturation of floats, up to 1 at most, and clamp them to `range`."""

    local = True

    factor: Param
    black: float
    range: ValueRange
