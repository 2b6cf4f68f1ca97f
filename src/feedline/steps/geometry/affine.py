"""Rotation, translation, scaling and shear."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.errors import ArgumentError
from feedline.ops.affine import Warp, matrices
from feedline.ops.op import Op, Param, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.options import NO_FILL, Fill, filter_name
from feedline.steps.step import Params, Step, with_size
from feedline.util.arguments import interval, number, numbers, several
from feedline.util.rng import Draws, Floats, Ints


@dataclass(frozen=True)
class RandomRotation(Step):
    """Rotate anticlockwise by an angle from the range `degrees`; a number d means (-d, d).

    `expand` grows the image until it holds all of the rotated one. `center` is (x, y) in pixels.
    """

    degrees: Any
    interpolation: Any = "nearest"
    expand: bool = False
    center: Any = None
    fill: Any = NO_FILL

    def __post_init__(self) -> None:
        _settle_shared(self)
        self.settle(expand=bool(self.expand))

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, None, None) if self.expand else spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"angle": rng.uniform(*self.degrees)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        cos, sin = cos_and_sin(params["angle"])
        linear, centre = (cos, -sin, sin, cos), self.center or middle(sizes)
        matrix = matrices(linear, centre, (0, 0))
        if not self.expand:
            return [Warp(matrix, sizes.height, sizes.width, self.interpolation, *self.fill)]
        width, height = _extent(matrix[:, :3], sizes), _extent(matrix[:, 3:], sizes)
        if self.center is None:
            # A quarter turn swaps the sides exactly, even where they differ by an odd number.
            width = np.where(cos == 0, sizes.height, width)
            height = np.where(cos == 0, sizes.width, height)
        matrix = matrices(linear, centre, ((width - sizes.width) / 2, (height - sizes.height) / 2))
        return [
            Refuse(
                "rotating its {height}x{width} pixels with expand=True makes too large an image. "
                "Put a Resize before it.",
                when=height * width > DEFAULT_MAX_PIXELS,
            ),
            Warp(matrix, height, width, self.interpolation, *self.fill),
        ]


def _extent(row: Floats, sizes: Sizes) -> Ints:
    """How many pixels the image's corners touch along the axis of this half of a matrix."""
    x, y = row[:, 0] * sizes.width, row[:, 1] * sizes.height
    corners = np.array([0 * x, x, y, x + y]) + row[:, 2]
    extent: Ints = (np.ceil(corners.max(0)) - np.floor(corners.min(0))).astype(np.int64)
    return extent


@dataclass(frozen=True)
class RandomAffine(Step):
    """Rotate, shift, scale and shear about `center`, which is (x, y) in pixels, or the middle.

    Args:
        degrees: The range of the clockwise angle; a number d means (-d, d).
        translate: The largest shift (across, down), as shares of the width and the height.
        scale: The range of the scale.
        shear: In degrees: a number or a range along x, or the ranges along x and y as four numbers.
    """

    degrees: Any
    translate: Any = None
    scale: Any = None
    shear: Any = None
    interpolation: Any = "nearest"
    fill: Any = NO_FILL
    center: Any = None

    def __post_init__(self) -> None:
        _settle_shared(self)
        if self.translate is not None:
            shares = _point("translate", self.translate)
            self.settle(translate=tuple(number("translate", share, 0, 1) for share in shares))
        if self.scale is not None:
            self.settle(scale=interval("scale", self.scale, 1e-6, 1e6))
        if self.shear is not None:
            ends = several(self.shear)
            along_x, along_y = (ends[:2], ends[2:]) if len(ends) == 4 else (self.shear, 0)
            self.settle(shear=_angles("shear", along_x) + _angles("shear", along_y))
            if max(map(abs, self.shear)) >= 90:
                raise ArgumentError(f"shear must be under 90 degrees, not {ends}")

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        across, down = self.translate or (0, 0)
        shear = self.shear or (0, 0, 0, 0)
        return {
            "angle": rng.uniform(*self.degrees),
            "across": np.rint(rng.uniform(-across, across) * sizes.width),
            "down": np.rint(rng.uniform(-down, down) * sizes.height),
            "scale": rng.uniform(*self.scale or (1, 1)),
            "shear_x": rng.uniform(*shear[:2]),
            "shear_y": rng.uniform(*shear[2:]),
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        # The image is sheared along x, then along y, then turned. This undoes them in reverse.
        cos, sin = (part / params["scale"] for part in cos_and_sin(params["angle"]))
        slope_x, slope_y = np.tan(np.radians([params["shear_x"], params["shear_y"]]))
        d, e = slope_y * cos - sin, slope_y * sin + cos
        matrix = matrices(
            (cos + slope_x * d, sin + slope_x * e, d, e),
            self.center or middle(sizes),
            (params["across"], params["down"]),
        )
        return [Warp(matrix, sizes.height, sizes.width, self.interpolation, *self.fill)]


def cos_and_sin(degrees: Floats) -> tuple[Floats, Floats]:
    """Rounded, so that quarter turns are exact."""
    radians = np.radians(degrees % 360)
    return np.cos(radians).round(15), np.sin(radians).round(15)


def middle(sizes: Sizes) -> tuple[Param, Param]:
    return sizes.width / 2, sizes.height / 2


def _settle_shared(step: RandomRotation | RandomAffine) -> None:
    step.settle(
        degrees=_angles("degrees", step.degrees),
        interpolation=filter_name(step.interpolation),
        center=None if step.center is None else _point("center", step.center),
        fill=Fill.of(step.fill),
    )


def _angles(name: str, value: Any) -> tuple[float, float]:
    if len(several(value)) != 1:
        return interval(name, value)
    reach = number(name, several(value)[0], 0)
    return 0 - reach, reach


def _point(name: str, value: Any) -> tuple[float, ...]:
    if len(point := numbers(name, value)) != 2:
        raise ArgumentError(f"{name} must be a pair (x, y), not {value!r}")
    return point
