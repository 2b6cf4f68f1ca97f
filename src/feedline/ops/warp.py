"""Primitives that move pixels by a matrix or a spline."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from feedline.ops.op import Geometric, Op, Param, Sizes, pairs
from feedline.util.rng import Floats, Ints


@dataclass(frozen=True, eq=False)
class Warp(Geometric):
    """An affine or perspective warp to `height` by `width` pixels, by Pillow's rules.

    `matrix` has a row (a, b, c, d, e, f) for each sample: the output's point (x, y) comes from
    (a x + b y + c, d x + e y + f) of the input, where the first pixel's centre is (0.5, 0.5).
    With a `tilt` (g, h), both coordinates are divided by g x + h y + 1.
    """

    local = True
    corners = ((0, 1), (0, 3), (2, 1), (2, 3))

    matrix: Floats
    height: Param
    width: Param
    filter: str = "nearest"
    fill: Param = 0
    mask_fill: int = 0
    tilt: Param = (0.0, 0.0)

    def size(self, sizes: Sizes) -> tuple[Param, Param]:
        return self.height, self.width

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        a, b, c, d, e, f = self.matrix.T[..., None]
        g, h = np.reshape(self.tilt, (-1, 2)).T[..., None]
        y, x = points[..., 0] * sizes.height[:, None], points[..., 1] * sizes.width[:, None]
        # Two linear equations for the output's point.
        a, b, c, d, e, f = a - g * x, b - h * x, x - c, d - g * y, e - h * y, y - f
        pixels: Floats = np.stack([a * f - d * c, e * c - b * f], -1) / (a * e - b * d)[..., None]
        return pixels / pairs(self.height, self.width)

    def for_mask(self) -> Op:
        return replace(self, filter="nearest", fill=self.mask_fill)

    def at_scale(self, scale: Ints) -> Op:
        matrix = self.matrix * np.where([0, 0, 1] * 2, scale[:, None], 1)
        height, width, tilt = self.height * scale, self.width * scale, self.tilt / scale[:, None]
        return replace(self, matrix=matrix, height=height, width=width, tilt=tilt)


def matrices(
    linear: tuple[Param, Param, Param, Param],
    centre: tuple[Param, Param],
    shift: tuple[Param, Param],
) -> Floats:
    """A Warp's matrix from its (a, b, d, e), such that the input's `centre` moves by `shift`.

    Both are (x, y). One of the values must be an array.
    """
    a, b, d, e = linear
    x, y = centre[0] + shift[0], centre[1] + shift[1]
    entries = (a, b, centre[0] - a * x - b * y, d, e, centre[1] - d * x - e * y)
    matrix = np.empty((*np.broadcast(*entries).shape, 6))
    for place, entry in enumerate(entries):
        matrix[..., place] = entry
    return matrix


def homographies(sources: Floats, targets: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The eight numbers of a Warp that take four points (x, y) to four others, for each sample.

    Also says where both are convex and clockwise. Elsewhere the image would fold over itself, and
    the numbers change nothing.
    """
    sound = _is_convex(sources) & _is_convex(targets)
    system = np.zeros((sound.sum(), 4, 2, 8))
    start, end = sources[sound], targets[sound]
    system[:, :, 0, :2] = system[:, :, 1, 3:5] = start
    system[:, :, 0, 2] = system[:, :, 1, 5] = 1
    system[..., 6:] = -end[..., None] * start[:, :, None]
    # It has no solution where the horizon runs through the origin.
    system = system.reshape(-1, 8, 8)
    solvable = np.linalg.det(system) != 0
    sound[sound] = solvable
    numbers = np.tile(np.eye(3).ravel()[:8], (len(sound), 1))
    numbers[sound] = np.linalg.solve(system[solvable], end[solvable].reshape(-1, 8, 1))[..., 0]
    return numbers, sound


def _is_convex(corners: Floats) -> NDArray[np.bool_]:
    edge = np.roll(corners, -1, 1) - corners
    after = np.roll(edge, -1, 1)
    return np.asarray((edge[..., 0] * after[..., 1] > edge[..., 1] * after[..., 0]).all(1))


# Points on a box's outline, as shares of its height and width.
_OUTLINE = np.array([(y, x) for y in range(5) for x in range(5) if {y, x} & {0, 4}]) / 4
_INVERSE_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class SplineWarp(Geometric):
    """The output pixel at p comes from p - flow(p), where the flow is a spline in pixels.

    Each sample has four `points` (y, x), in units of its longer side, and `weights` (y, x) for
    each of the seven terms.
    """

    keeps_lines = False

    points: Floats
    weights: Floats
    nearest: bool = False

    @classmethod
    def moving(cls, starts: Floats, shifts: Floats, sizes: Sizes) -> "SplineWarp":
        """The warp that moves `starts` by `shifts`, both [samples, 4, 2] in pixels."""
        points = (starts + shifts) / _longer(sizes)
        system = np.zeros((len(points), 7, 7))
        system[:, :4] = _terms(points, points)
        system[:, 4:, :4] = system[:, :4, 4:].transpose(0, 2, 1)
        flows = np.concatenate([shifts, np.zeros((len(points), 3, 2))], 1)
        weights = np.linalg.solve(system, flows).astype(np.float64)
        return cls(points.reshape(-1, 8), weights.reshape(-1, 14))

    def outline(self, boxes: Floats) -> Floats:
        low, high = boxes[..., None, :2], boxes[..., None, 2:]
        return np.asarray(low + (high - low) * _OUTLINE)

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        sides = pairs(sizes.height, sizes.width)
        before: Floats = points * sides - 0.5
        after = before
        own, weights = self.points.reshape(-1, 4, 2), self.weights.reshape(-1, 7, 2)
        for _ in range(_INVERSE_ROUNDS):
            after = before + _terms(after / _longer(sizes), own) @ weights
        moved: Floats = (after + 0.5) / sides
        return moved

    def for_mask(self) -> Op:
        return replace(self, nearest=True)

    def at_scale(self, scale: Ints) -> Op:
        return replace(self, weights=self.weights * scale[:, None])


def _longer(sizes: Sizes) -> Floats:
    return np.maximum(sizes.height, sizes.width).astype(np.float64)[:, None, None]


def _terms(places: Floats, points: Floats) -> Floats:
    """[samples, places, 7]: r² log r² to each point, then y, x and 1."""
    squared = np.square(places[:, :, None] - points[:, None]).sum(-1)
    radial = squared * np.log(np.maximum(squared, 1e-20))
    return np.concatenate([radial, places, np.ones_like(places[..., :1])], -1)
