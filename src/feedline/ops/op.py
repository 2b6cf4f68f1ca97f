"""What every primitive has, and the geometry that it passes on to the next."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.util.rng import Floats, Ints

#: A number or a tuple of numbers for all samples, or an array with a row for each.
Param = Any
WINDOW = ("top", "left", "height", "width")


# Less than a pixel of the largest image, and more than float32's error in a stored box.
_THINNEST_BOX = 1e-5


def visible(boxes: Floats) -> NDArray[np.bool_]:
    """Which boxes exist, and have not been cropped away."""
    sides = boxes[..., 2:] - boxes[..., :2]
    return (sides[..., 0] > _THINNEST_BOX) & (sides[..., 1] > _THINNEST_BOX)


class Sizes(NamedTuple):
    """Where each sample of a slice stands between two ops."""

    height: Ints
    width: Ints
    #: Which images travel as float32 where the spec says uint8. See plan/depth.py.
    deep: NDArray[np.bool_]
    #: [samples, k, 4] as (ymin, xmin, ymax, xmax) in 0..1, with NaN where there is no box.
    boxes: Floats | None = None
    #: Where samples have several images: how many times as large as the smallest their largest is,
    #: or 0 if some image is no whole multiple.
    scale: Ints | None = None

    @classmethod
    def of(cls, height: Any, width: Any) -> "Sizes":
        """Images of 8 bits without boxes."""
        heights = np.atleast_1d(height)
        return cls(heights, np.atleast_1d(width), np.zeros(len(heights), bool))


@dataclass(frozen=True, eq=False)
class Op:
    """A primitive with finished parameters for a slice of samples. The planner reads its traits."""

    #: A part of the output needs only a part of the input, so a later crop can be passed up.
    local: ClassVar[bool] = False
    #: Keeps only a window of its input.
    crops: ClassVar[bool] = False
    #: Takes the whole image to a given size.
    resizes: ClassVar[bool] = False
    #: Can run inside the pass that writes the batch.
    fusable: ClassVar[bool] = False
    #: Reads finished pixels, so it can only be the first op of that pass.
    starts_pass: ClassVar[bool] = False

    #: Which samples the op applies to.
    when: Param = field(default=True, kw_only=True)

    def after(self, sizes: Sizes) -> Sizes:
        """The sizes and boxes that the next op starts from."""
        return sizes

    def for_mask(self) -> "Op | None":
        """A geometric op gives its twin for masks, which must not blend indices."""
        return None

    def at_scale(self, scale: Ints) -> "Op":
        """An op with places or sizes in pixels gives its twin for images `scale` times as large."""
        return self

    def fusable_into(self, dtype: str) -> bool:
        return self.fusable


@dataclass(frozen=True, eq=False)
class Geometric(Op):
    """An op that moves pixels. Where it takes a point decides what becomes of every target."""

    #: Whether it gives a mirror image, in which left and right swap.
    reflects: ClassVar[bool] = False
    #: Whether straight lines stay straight, so that a 3x3 matrix describes it.
    keeps_lines: ClassVar[bool] = True
    #: A box becomes the upright box around these points of it. A row picks (y, x) from its
    #: (ymin, xmin, ymax, xmax), and two corners are enough while lines stay upright.
    corners: ClassVar[tuple[tuple[int, int], ...]] = ((0, 1), (2, 3))

    def size(self, sizes: Sizes) -> tuple[Param, Param]:
        """The height and width of its output."""
        return sizes.height, sizes.width

    def move_points(self, points: Floats, sizes: Sizes) -> Floats:
        """Where `points` go: [samples, k, 2] as (y, x) in 0..1. They may leave the image."""
        return points

    def for_mask(self) -> Op:
        return self

    def outline(self, boxes: Floats) -> Floats:
        """[samples, k, points, 2]"""
        return boxes[..., self.corners]

    def after(self, sizes: Sizes) -> Sizes:
        both = np.empty((2, len(sizes.height)), np.int64)
        both[0], both[1] = self.size(sizes)
        boxes = sizes.boxes
        if boxes is not None and boxes.size and not self.resizes:
            boxes = np.where(np.reshape(self.when, (-1, 1, 1)), self._moved(boxes, sizes), boxes)
        if self.when is not True:
            both = np.where(self.when, both, sizes[:2])
        return sizes._replace(height=both[0], width=both[1], boxes=boxes)

    def _moved(self, boxes: Floats, sizes: Sizes) -> Floats:
        outline = self.outline(boxes)
        points = self.move_points(outline.reshape(len(boxes), -1, 2), sizes).reshape(outline.shape)
        # One point at a time, since NumPy is slow to reduce a short axis.
        each = np.moveaxis(points, 2, 0)
        moved = np.concatenate([reduce(np.minimum, each), reduce(np.maximum, each)], -1).clip(0, 1)
        # A box that is cropped down to a line would get an area again from a rotation.
        return np.where(visible(moved)[..., None], moved, np.nan)


def pairs(y: Param, x: Param) -> Floats:
    """A (y, x) for each sample, in the shape that broadcasts against points."""
    return np.stack(np.broadcast_arrays(y, x), -1).reshape(-1, 1, 2)


@dataclass(frozen=True, eq=False)
class Refuse(Op):
    """Makes the samples in `when` bad ones. `cause` may name their {height} and {width}."""

    cause: str
