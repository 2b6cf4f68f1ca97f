"""Ops for a sample's targets, which the core never sees, and how points follow the other ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.ops.op import Geometric, Op, Sizes, pairs
from feedline.util.rng import Floats, Ints

# Boxes are stored as float32 fractions, so a side of one pixel may come out a little shorter.
_ROUNDING = 1e-3


class Move(NamedTuple):
    """An op that moved the pixels of a slice."""

    op: Geometric
    before: Sizes
    after: Sizes

    def at_scale(self, scale: Ints) -> "Move":
        before, after = (
            sizes._replace(height=sizes.height * scale, width=sizes.width * scale)
            for sizes in (self.before, self.after)
        )
        op = self.op.at_scale(scale)
        assert isinstance(op, Geometric)
        return Move(op, before, after)


def moved_points(points: Floats, move: Move) -> Floats:
    """[samples, k, 2] as (y, x) in 0..1."""
    applies = np.reshape(move.op.when, (-1, 1, 1))
    return np.where(applies, move.op.move_points(points, move.before), points)


def mirrored(ops: Sequence[Op], count: int) -> NDArray[np.bool_]:
    """Which samples end as a mirror image. Two reflections make a rotation."""
    found = np.zeros(count, bool)
    for op in ops:
        if isinstance(op, Geometric) and op.reflects:
            found ^= op.when
    return found


def packed(rows: NDArray[Any], kept: NDArray[np.bool_], blank: Any = None) -> NDArray[Any]:
    """[samples, k, ...] with each sample's `kept` rows first, and after them zeros or `blank`."""
    counts = kept.sum(1)
    used = np.arange(counts.max(initial=0)) < counts[:, None]
    result = np.zeros(used.shape + rows.shape[2:], rows.dtype)
    result[used] = rows[kept]
    if blank is not None:
        result[~used] = blank
    return result


def visible_shares(moves: Sequence[Move]) -> Any:
    """[samples, k]: how much of each box's area was not cut off at the image's edge."""
    shares: Any = 1.0
    for move in moves:
        boxes, clipped = move.before.boxes, move.after.boxes
        if boxes is not None and clipped is not None and clipped is not boxes:
            outline = move.op.outline(boxes)
            points = moved_points(outline.reshape(len(boxes), -1, 2), move).reshape(outline.shape)
            whole = np.ptp(points, 2).prod(-1)
            shares = shares * (clipped[..., 2:] - clipped[..., :2]).prod(-1) / whole
    return shares


class TargetOp(Op):
    """Changes no pixel."""


@dataclass(frozen=True, eq=False)
class Sanitize(TargetOp):
    """Removes the objects whose boxes are gone, or fall short of these limits."""

    min_size: float
    min_area: float
    min_visibility: float
    max_aspect: float

    def after(self, sizes: Sizes, shares: Any = 1.0) -> Sizes:
        if (boxes := sizes.boxes) is None:
            return sizes
        sides = (boxes[..., 2:] - boxes[..., :2]) * pairs(sizes.height, sizes.width)
        short, long = sides.min(-1) + _ROUNDING, sides.max(-1)
        keep = (short >= self.min_size) & (short * (long + _ROUNDING) >= self.min_area)
        keep &= (long / short <= self.max_aspect) & (shares + 1e-6 >= self.min_visibility)
        keep |= ~np.reshape(self.when, (-1, 1))
        return sizes._replace(boxes=np.where(keep[..., None], boxes, np.nan))


@dataclass(frozen=True, eq=False)
class BoxFormat(TargetOp):
    """How users get boxes from here on. Inside the engine they stay corners in 0..1."""

    #: "xyxy", "xywh" or "cxcywh".
    name: str
    normalized: bool

    def units(self, sizes: NDArray[Any]) -> Floats:
        """What the height and the width of images of these sizes measure."""
        return np.ones(sizes.shape) if self.normalized else sizes.astype(np.float64)

    def of_corners(self, corners: NDArray[Any], sizes: NDArray[Any]) -> Floats:
        """From [..., k, 4] as (ymin, xmin, ymax, xmax). `sizes` is [..., 2]."""
        units = self.units(sizes)[..., None, ::-1]
        low, high = corners[..., [1, 0]] * units, corners[..., [3, 2]] * units
        first = (low + high) / 2 if self.name == "cxcywh" else low
        return np.concatenate([first, high if self.name == "xyxy" else high - low], -1)

    def to_corners(self, boxes: NDArray[Any], sizes: NDArray[Any]) -> Floats:
        units = self.units(sizes)[..., None, ::-1]
        first, second = boxes[..., :2] / units, boxes[..., 2:] / units
        low = first - second / 2 if self.name == "cxcywh" else first
        high = second if self.name == "xyxy" else low + second
        return np.concatenate([low[..., ::-1], high[..., ::-1]], -1)


@dataclass(frozen=True, eq=False)
class Record(TargetOp):
    """Asks for the fields that say how the whole pipeline has moved the pixels."""

    crop: bool

    @property
    def names(self) -> list[str]:
        return ["original_size", "transform", *["crop_top_left", "target_size"] * self.crop]

    def fields(self, original: Ints, corners: Floats, size: Ints) -> dict[str, Any]:
        """Images of the `original` sizes have their `corners`, in 0..1, in images of `size`."""
        corners = corners * size[:, None]
        matrix = _from_unit_square(corners[..., ::-1])
        matrix[..., :2] /= original[:, None, ::-1]
        top_left = np.rint(-corners.min(1)).astype(np.int64)
        values = original, matrix.round(12).astype(np.float32) + 0, top_left, size
        return dict(zip(self.names, values, strict=False))


def _from_unit_square(corners: Floats) -> Floats:
    """The 3x3 matrices that take (0, 0), (1, 0), (0, 1) and (1, 1) to these points (x, y)."""
    origin, across, down, far = np.moveaxis(np.insert(corners, 2, 1, -1), 1, 0)
    # In homogeneous coordinates, the fourth corner is a weighted sum of the other three.
    basis = np.stack([across, down, -origin], -1)
    weights = (np.linalg.pinv(np.nan_to_num(basis)) @ far[..., None])[..., 0]
    across, down = (own * weights[:, [n]] / weights[:, [2]] for n, own in enumerate((across, down)))
    return np.stack([across - origin, down - origin, origin], -1)
