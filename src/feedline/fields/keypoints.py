"""Keypoints: for each object, P points as x and y in 0..1, and a visibility that is 0 for none."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ArgumentError
from feedline.fields.field import LARGEST_FRACTION, ObjectField, Window, tv_type
from feedline.ops.objects import BoxFormat, Move, mirrored, moved_points
from feedline.spec import ValueRange
from feedline.util.rng import Floats, Ints

Pairs = tuple[tuple[int, int], ...]

#: Eyes, ears, shoulders, elbows, wrists, hips, knees and ankles. Point 0 is the nose.
COCO_PAIRS = tuple((left, left + 1) for left in range(1, 17, 2))
# Rounding must not push a point on the image's edge outside.
_MARGIN = 1e-6
_NAMES = re.compile(r"(?<![a-z])(key_?points|landmarks|kpts|joints)$", re.IGNORECASE)
_LEFT = re.compile(r"left|(?<![a-z])l(?![a-z])")


@dataclass(frozen=True)
class KeypointsField(ObjectField):
    kind = "keypoints"
    usual_names = ("keypoints",)

    #: The points that swap under a mirror, such as the two eyes. None where that is not known.
    pairs: Pairs | None = None

    @classmethod
    def with_details(cls, name: str, details: str) -> Self:
        if details.strip().lower() == "coco":
            return cls(name, COCO_PAIRS)
        each = [re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", one) for one in details.split(",") if one]
        pairs = tuple((int(pair[1]), int(pair[2])) for pair in each if pair)
        if len({point for pair in pairs for point in pair}) != 2 * len(each):
            raise ArgumentError(
                f'the kind of {name!r} must name each point once at most, as in "keypoints(1-2, '
                f'3-4)", or be "keypoints(coco)" or "keypoints()"; not "keypoints({details})"'
            )
        return cls(name, pairs)

    @property
    def stated_kind(self) -> str:
        return kind_with(self.pairs and sorted(map(sorted, self.pairs)))

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        return tv_type(value) == "KeyPoints"

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        return isinstance(value, np.ndarray | list | tuple) and bool(_NAMES.search(name))

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        """Points without a visibility get 2, as COCO's visible ones have."""
        points: Any = np.asarray(value, np.float32)
        if tv_type(value):
            points = points / np.array(value.canvas_size[::-1], np.float32)
        if not points.size:
            return np.zeros((0, points.shape[1] if points.ndim == 3 else 0, 3), np.float32)
        if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
            raise ArgumentError(
                f"an image's {self.name} are [objects, points, 3], or [points, 3] for one object, "
                f"with or without the visibility; not of shape {points.shape}. {self.way_out}"
            )
        if points.shape[-1] == 2:
            points = np.concatenate([points, np.full_like(points[..., :1], 2)], -1)
        return points.reshape(-1, *points.shape[-2:])

    def takes(self, rows: NDArray[Any]) -> bool:
        return rows.dtype.kind == "f" and rows.shape[2:] == (3,)

    def checked(self, padded: NDArray[Any], errors: dict[int, str]) -> NDArray[Any]:
        points = padded.astype(np.float64)
        in_pixels = (abs(points[..., :2]) > LARGEST_FRACTION).any(-1) & (points[..., 2] > 0)
        # A single one may be far outside, as the foot of a person at the edge is.
        in_pixels = 2 * in_pixels.sum((1, 2)) > (points[..., 2] > 0).sum((1, 2))
        for row in np.flatnonzero(in_pixels).tolist():
            cause = f"its {self.name} must be x and y in 0..1, and not in pixels. {self.way_out}"
            errors.setdefault(row, cause)
        highest, count = max(map(max, self.pairs or [(-1, -1)])), points.shape[2]
        if points.size and highest >= count:
            raise ArgumentError(
                f"the pairs of {self.name!r} name point {highest}, but an object has {count} "
                "points, which count from 0"
            )
        return _without_those_outside(points)

    def moved(self, padded: NDArray[Any], moves: Sequence[Move], errors: dict[int, str]) -> Floats:
        if not padded.size:
            return padded
        points: Floats = padded.reshape(len(padded), -1, 3).copy()
        for move in moves[1:]:
            points[..., 1::-1] = moved_points(points[..., 1::-1], move)
            points = _without_those_outside(points)
        points = points.reshape(padded.shape)
        swaps = mirrored([move.op for move in moves], len(points))
        for row in np.flatnonzero(swaps & points.any((1, 2, 3))) if self.pairs is None else ():
            errors.setdefault(int(row), f"it is mirrored, {self.why_not_mirrored}")
        points[swaps] = self.swapped(points[swaps])
        return points

    def swapped(self, points: Floats) -> Floats:
        """With left and right exchanged."""
        if not points.size:
            return points
        order = np.arange(points.shape[-2])
        for left, right in self.pairs or ():
            order[[left, right]] = right, left
        return points[..., order, :]

    @property
    def why_not_mirrored(self) -> str | None:
        if self.pairs is not None:
            return None
        return (
            f"but it is not known which of the points in {self.name!r} swap sides. Name the pairs, "
            f'as in kinds={{"{self.name}": "keypoints(1-2, 3-4)"}}. "keypoints(coco)" has '
            'COCO\'s, and "keypoints()" is for points that have no sides'
        )

    def masked(self, padded: NDArray[Any], window: Window, inside: bool) -> NDArray[Any]:
        points = padded[..., 1::-1]
        is_inside = ((points >= window[:2]) & (points <= window[2:])).all(-1, keepdims=True)
        return np.where(is_inside == inside, padded, 0)

    def for_users(self, rows: NDArray[Any], format: BoxFormat | None, sizes: Ints) -> NDArray[Any]:
        return (rows * _units(format, sizes) if format else rows).astype(np.float32)

    def from_users(self, rows: NDArray[Any], format: BoxFormat, sizes: Ints) -> NDArray[Any]:
        return np.asarray(rows / _units(format, sizes))


def _units(format: BoxFormat, sizes: Ints) -> Floats:
    """What x, y and the visibility are multiplied by."""
    return np.insert(format.units(sizes)[..., None, None, ::-1], 2, 1, -1)


def _without_those_outside(points: Floats) -> Floats:
    x, y, visibility = np.moveaxis(points, -1, 0)
    shows = (np.maximum(abs(x - 0.5), abs(y - 0.5)) <= 0.5 + _MARGIN) & (visibility > 0)
    return np.where(shows[..., None], points, 0)


def kind_with(pairs: Iterable[Sequence[int]] | None) -> str:
    """What a source states as the kind of its keypoints."""
    if pairs is None:
        return KeypointsField.kind
    return f"{KeypointsField.kind}({', '.join(f'{left}-{right}' for left, right in pairs)})"


def pairs_of_names(names: Sequence[str]) -> Pairs | None:
    """From names such as "left_eye" and "R_Hip". None unless they show every side's partner."""
    words = [re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", " ", name).lower() for name in names]
    opposites = [_LEFT.sub(lambda side: "r" if side[0] == "l" else "right", w) for w in words]
    sided = [(place, other) for place, other in enumerate(opposites) if other != words[place]]
    if not sided or len(set(words)) < len(words) or any(other not in words for _, other in sided):
        return () if len(names) == 1 else None
    return tuple((place, words.index(other)) for place, other in sided)


def pairs_of_order(order: Sequence[int]) -> Pairs:
    """From the point that each becomes under a mirror, as YOLO's `flip_idx` lists them."""
    places = list(range(len(order)))
    if sorted(order) != places or [order[other] for other in order] != places:
        raise ValueError(f"it must swap the points 0 to {len(order) - 1} in pairs")
    return tuple((place, other) for place, other in enumerate(order) if place < other)
