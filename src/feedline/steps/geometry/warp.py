"""Rotation, translation, scaling, shear, perspective and smooth warps."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.errors import ArgumentError
from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import Op, Param, Refuse, Sizes
from feedline.ops.warp import SplineWarp, Warp, homographies, matrices
from feedline.spec import Spec
from feedline.steps.geometry.resize import refuse_huge
from feedline.steps.options import (
    MAX_SIDE,
    NO_FILL,
    Filling,
    Flag,
    Ratios,
    Size,
    WarpFilter,
)
from feedline.steps.step import Check, Params, Probability, Step, with_size
from feedline.util.arguments import interval, number, numbers, several
from feedline.util.rng import Draws, Floats, Ints

_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def _angles(name: str, value: Any) -> tuple[float, float]:
    if len(several(value)) != 1:
        return interval(name, value)
    reach = number(name, several(value)[0], 0)
    return 0 - reach, reach


def _point(name: str, value: Any, *limits: float) -> tuple[float, ...]:
    if len(point := numbers(name, value)) != 2:
        raise ArgumentError(f"{name} must be a pair (x, y), not {value!r}")
    return tuple(number(name, part, *limits) for part in point)


def _shear(name: str, value: Any) -> tuple[float, ...]:
    ends = several(value)
    along_x, along_y = (ends[:2], ends[2:]) if len(ends) == 4 else (value, 0)
    angles = _angles(name, along_x) + _angles(name, along_y)
    if max(map(abs, angles)) >= 90:
        raise ArgumentError(f"{name} must be under 90 degrees, not {ends}")
    return angles


@dataclass(frozen=True)
class RandomRotation(Step):
    """Rotate anticlockwise by an angle from the range `degrees`; a number d means (-d, d).

    `expand` grows the image until it holds all of the rotated one. `center` is (x, y) in pixels.
    """

    degrees: Annotated[Any, Check(_angles)]
    interpolation: WarpFilter = "nearest"
    expand: Flag = False
    center: Annotated[Any, Check(_point)] = None
    fill: Filling = NO_FILL

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, None, None) if self.expand else spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"angle": rng.uniform(*self.degrees)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        cos, sin = cos_and_sin(params["angle"])
        linear, centre = (cos, -sin, sin, cos), self.center or _middle(sizes)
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
        size: That of the output, if it is not the input's. Their middles coincide before the shift,
            which is then a share of this size.
    """

    degrees: Annotated[Any, Check(_angles)]
    translate: Annotated[Any, Check(_point, 0, 1)] = None
    scale: Ratios = None
    shear: Annotated[Any, Check(_shear)] = None
    interpolation: WarpFilter = "nearest"
    fill: Filling = NO_FILL
    center: Annotated[Any, Check(_point)] = None
    size: Size = None

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return with_size(spec, *self.size) if self.size else spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        across, down = self.translate or (0, 0)
        shear, (height, width) = self.shear or (0, 0, 0, 0), self.size or sizes[:2]
        return {
            "angle": rng.uniform(*self.degrees),
            "across": np.rint(rng.uniform(-across, across) * width),
            "down": np.rint(rng.uniform(-down, down) * height),
            "scale": rng.uniform(*self.scale or (1, 1)),
            "shear_x": rng.uniform(*shear[:2]),
            "shear_y": rng.uniform(*shear[2:]),
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size or sizes[:2]
        stays_upright = not any(self.degrees) and not any(self.shear or ()) and not self.center
        if self.size and stays_upright and self.interpolation != "bicubic":
            return self._resize_and_crop(params, sizes)
        # The image is sheared along x, then along y, then turned. This undoes them in reverse.
        cos, sin = (part / params["scale"] for part in cos_and_sin(params["angle"]))
        slope_x, slope_y = np.tan(np.radians([params["shear_x"], params["shear_y"]]))
        d, e = slope_y * cos - sin, slope_y * sin + cos
        matrix = matrices(
            (cos + slope_x * d, sin + slope_x * e, d, e),
            self.center or _middle(sizes),
            (
                params["across"] + (width - sizes.width) / 2,
                params["down"] + (height - sizes.height) / 2,
            ),
        )
        return [Warp(matrix, height, width, self.interpolation, *self.fill)]

    def _resize_and_crop(self, params: Params, sizes: Sizes) -> list[Op]:
        """Several times faster than a warp. The scaled image gets a whole number of pixels."""
        scaled = np.rint(np.array(sizes[:2]) * params["scale"]).clip(1, 1 << 30).astype(np.int64)
        shift = np.array([params["down"], params["across"]], np.int64)
        top, left = (scaled - np.reshape(self.size, (2, 1))) // 2 - shift
        return [
            refuse_huge(scaled[0], scaled[1], "Lower scale."),
            Resample(scaled[0], scaled[1], self.interpolation, False),
            Crop(top, left, self.size[0], self.size[1], "constant", *self.fill),
        ]


@dataclass(frozen=True)
class RandomPerspective(Step):
    """With probability `p`, move each corner in by up to `distortion_scale` of half a side."""

    distortion_scale: Probability = 0.5
    p: Probability = 0.5
    interpolation: WarpFilter = "bilinear"
    fill: Filling = NO_FILL

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        return spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        """The corners as [samples, 4, 2] of (x, y), clockwise from the top left."""
        sides = np.stack([sizes.width, sizes.height], -1)[:, None]
        apply, units = rng.uniform() < self.p, rng.uniform(count=8).T.reshape(-1, 4, 2)
        inwards = np.floor(units * (np.floor(self.distortion_scale * (sides // 2)) + 1))
        starts = _CORNERS * (sides - 1.0)
        return {"apply": apply, "starts": starts, "ends": starts + (1 - 2 * _CORNERS) * inwards}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        matrix, sound = homographies(params["ends"], params["starts"])
        tilt, when = matrix[:, 6:], params["apply"] & sound
        size, (fill, mask_fill) = sizes[:2], self.fill
        return [Warp(matrix[:, :6], *size, self.interpolation, fill, mask_fill, tilt, when=when)]


def cos_and_sin(degrees: Floats) -> tuple[Floats, Floats]:
    """Rounded, so that quarter turns are exact."""
    radians = np.radians(degrees % 360)
    return np.cos(radians).round(15), np.sin(radians).round(15)


def _middle(sizes: Sizes) -> tuple[Param, Param]:
    return sizes.width / 2, sizes.height / 2


_THIRDS = np.array([(1, 1), (1, 2), (2, 1), (2, 2)]) / 3


@dataclass(frozen=True)
class RandomSplineWarp(Step):
    """Move the four points at thirds of the image, and the rest smoothly with them.

    Each coordinate moves by a normal draw, whose deviation is drawn once an image from 0 to
    `max_shift` pixels. The edge repeats.
    """

    max_shift: Annotated[float, Check(number, 0, MAX_SIDE)] = 23.0

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        shifts = rng.uniform(None, self.max_shift) * rng.normal(count=8)
        return {"shifts": shifts.T.reshape(-1, 4, 2)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        starts = _THIRDS * np.stack(sizes[:2], -1)[:, None]
        return [SplineWarp.moving(starts, params["shifts"], sizes)]
