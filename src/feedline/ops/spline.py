"""The warp by a thin-plate spline."""

from dataclasses import dataclass, replace

import numpy as np

from feedline.ops.op import Op, Sizes
from feedline.util.rng import Floats, Ints

# Points on a box's outline, as shares of its height and width.
_OUTLINE = np.array([(y, x) for y in range(5) for x in range(5) if {y, x} & {0, 4}]) / 4
_INVERSE_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class SplineWarp(Op):
    """The output pixel at p comes from p - flow(p), where the flow is a spline in pixels.

    Each sample has four `points` (y, x), in units of its longer side, and `weights` (y, x) for
    each of the seven terms.
    """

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

    def move(self, sizes: Sizes) -> Sizes:
        if sizes.boxes is None or not sizes.boxes.size:
            return sizes
        # A box becomes the upright box around its moved outline.
        count, sides = len(sizes.boxes), np.stack(sizes[:2], -1)[:, None]
        low, high = sizes.boxes[..., None, :2], sizes.boxes[..., None, 2:]
        before = (low + (high - low) * _OUTLINE).reshape(count, -1, 2) * sides - 0.5
        after, points = before, self.points.reshape(-1, 4, 2)
        for _ in range(_INVERSE_ROUNDS):
            after = before + _terms(after / _longer(sizes), points) @ self.weights.reshape(-1, 7, 2)
        outline = ((after + 0.5) / sides).reshape(count, -1, len(_OUTLINE), 2)
        boxes = np.concatenate([outline.min(2), outline.max(2)], -1).clip(0, 1)
        return sizes._replace(boxes=np.where((high <= low).any(-1), 0, boxes))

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
