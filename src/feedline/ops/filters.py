"""Primitives that smooth or cover pixels, and move none."""

from dataclasses import dataclass, replace

import numpy as np

from feedline.ops.op import WINDOW, Op, Param
from feedline.util.rng import Floats, Ints


@dataclass(frozen=True, eq=False)
class Blur(Op):
    """A separable, symmetric blur. uint8 is rounded.

    Each axis has falling weights from the centre outwards, and both sides together add up to 1.
    """

    local = True

    down: Param
    across: Param
    border: str = "reflect"
    fill: Param = 0


def gaussian_taps(sigma: Floats, radius: int) -> Floats:
    """A Blur's weights along one axis, with a row for each sigma."""
    taps = np.exp(-0.5 * np.square(np.arange(radius + 1) / sigma[:, None]))
    taps /= 2 * taps.sum(1, keepdims=True) - 1
    return taps


@dataclass(frozen=True, eq=False)
class Erase(Op):
    """Cover a rectangle, which may reach outside the image, with `fill`.

    Where `noise` is not 0 it seeds random values instead: standard normal ones, or with `uniform`
    whole numbers from 0 to 255.
    """

    # Samples that are left alone keep their fused write.
    local = fusable = True

    top: Param
    left: Param
    height: Param
    width: Param
    fill: Param = 0
    noise: Param = 0
    uniform: bool = False

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, **{name: getattr(self, name) * scale for name in WINDOW})
