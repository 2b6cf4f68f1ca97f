"""What every primitive has, and the geometry that it passes on to the next."""

from dataclasses import dataclass, field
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

    @classmethod
    def of(cls, height: Any, width: Any) -> "Sizes":
        """Images of 8 bits without boxes."""
        heights = np.atleast_1d(height)
        return cls(heights, np.atleast_1d(width), np.zeros(len(heights), bool))

    def resized(self, height: Param, width: Param, boxes: Floats | None) -> "Sizes":
        both = np.empty((2, len(self.height)), np.int64)
        both[0], both[1] = height, width
        return Sizes(both[0], both[1], self.deep, boxes)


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

    def move(self, sizes: Sizes) -> Sizes:
        """A geometric op says here what it does to sizes and boxes."""
        return sizes

    def for_mask(self) -> "Op | None":
        """A geometric op gives its twin for masks, which must not blend indices."""
        return None

    def at_scale(self, scale: Ints) -> "Op":
        """An op with places or sizes in pixels gives its twin for images `scale` times as large."""
        return self

    def fusable_into(self, dtype: str) -> bool:
        return self.fusable

    def after(self, sizes: Sizes) -> Sizes:
        moved = self.move(sizes)
        if moved.boxes is not None and moved.boxes is not sizes.boxes:
            # A box that is cropped down to a line would get an area again from a rotation.
            moved = moved._replace(
                boxes=np.where(visible(moved.boxes)[..., None], moved.boxes, np.nan)
            )
        if moved is sizes or self.when is True:
            return moved
        boxes = sizes.boxes
        if boxes is not None and moved.boxes is not None:
            boxes = np.where(np.reshape(self.when, (-1, 1, 1)), moved.boxes, boxes)
        height = np.where(self.when, moved.height, sizes.height)
        return Sizes(height, np.where(self.when, moved.width, sizes.width), sizes.deep, boxes)


@dataclass(frozen=True, eq=False)
class Refuse(Op):
    """Makes the samples in `when` bad ones. `cause` may name their {height} and {width}."""

    cause: str
