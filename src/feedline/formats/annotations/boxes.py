"""From the four numbers that a file has for a box to (ymin, xmin, ymax, xmax) in 0..1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.errors import FormatError
from feedline.util.arguments import one_of
from feedline.util.rng import Floats, Ints

BOX_FORMATS = ("xywh", "xyxy", "cxcywh", "yxyx")

# These are shares of the image's side. A box may be inverted by a rounding error, and may lie just
# outside the image. The box of a half-hidden person may also reach far beyond the edge.
_ROUNDING, _MOST_GAP, _LONGEST_REACH = 1e-6, 0.1, 10
# Boxes whose numbers are all below this are fractions, and not pixels.
_LARGEST_FRACTION = 1.5
# A format is ruled out where this share of the boxes would be inverted or cross the image's edge.
_MISFIT_SHARE = 0.2


class BoxLayout(NamedTuple):
    format: str
    #: False if the numbers are fractions of the image's sides.
    in_pixels: bool

    def boxes(
        self, numbers: Floats, sizes: Ints | None
    ) -> tuple[NDArray[np.float32], dict[int, str]]:
        """The boxes, clipped to the image, and by row what is wrong with the bad ones.

        `numbers` is [n, 4]. `sizes` has the height and width of each box's image.
        """
        corners = self.corners(numbers, sizes)
        start, end = corners[:, :2], corners[:, 2:]
        is_far = (start > 1 + _MOST_GAP) | (end < -_MOST_GAP)
        faults = {
            "lies far outside the image": is_far.any(1) | (abs(corners) > _LONGEST_REACH).any(1),
            "is inverted": (end < start - _ROUNDING).any(1),
            "is not four finite numbers": ~np.isfinite(numbers).all(1),
        }
        causes = {
            row: f"the box {_shown(numbers[row])} {cause}"
            for cause, rows in faults.items()
            for row in np.flatnonzero(rows).tolist()
        }
        corners[:, 2:] = np.maximum(start, end)
        return np.nan_to_num(corners).clip(0, 1).astype(np.float32), causes

    def corners(self, numbers: Floats, sizes: Ints | None) -> Floats:
        """(ymin, xmin, ymax, xmax) as fractions, neither checked nor clipped."""
        first, second = numbers[:, :2], numbers[:, 2:]
        if self.format != "yxyx":
            first, second = first[:, ::-1], second[:, ::-1]
        with np.errstate(invalid="ignore", over="ignore"):
            if self.format == "cxcywh":
                first = first - second / 2
            corners = np.hstack([first, first + second if self.format.endswith("wh") else second])
        if not self.in_pixels:
            return corners
        assert sizes is not None
        fractions: Floats = corners / np.tile(np.maximum(sizes, 1), 2)
        return fractions


def box_layout(
    where: str, numbers: Floats, sizes: Ints | None, format: Any, usual: str | None = None
) -> BoxLayout:
    """For a file that does not say what its numbers mean. `format` is the user's `box_format=`.

    `usual` is the format that such files have by convention, which holds for pixels unless the
    values rule it out. Otherwise the values must rule out every format but one.
    """
    is_finite = np.isfinite(numbers).all(1)
    numbers, sizes = numbers[is_finite], None if sizes is None else sizes[is_finite]
    in_pixels = not are_fractions(numbers)
    if format is not None or not len(numbers):
        return BoxLayout(one_of("box_format", format or "xywh", BOX_FORMATS), in_pixels)
    # Centres are YOLO's convention, and so come as fractions.
    layouts = [BoxLayout(name, in_pixels) for name in BOX_FORMATS[: 2 if in_pixels else 3]]
    fitting = [one for one in layouts if _misfits(one, numbers, sizes) < _MISFIT_SHARE]
    if chosen := [one for one in fitting if one == (usual, True) or len(fitting) == 1]:
        return chosen[0]
    if usual and not fitting:  # Its boxes will be named as bad ones.
        return BoxLayout(usual, in_pixels)
    raise FormatError(
        f"{where} does not say what the numbers of a box such as {_shown(numbers[0])} mean. Pass "
        'box_format="xywh" (left, top, width, height), box_format="xyxy" (left, top, right, '
        'bottom) or box_format="cxcywh" (centre, width, height).'
    )


def as_number(value: Any) -> float:
    """NaN for whatever is no number, so that the checks of boxes and sizes will name it."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def are_fractions(numbers: Floats) -> bool:
    """Whether boxes are in 0..1, and not in pixels. A few bad ones do not count."""
    largest = numbers.max(1)
    return bool((largest <= _LARGEST_FRACTION).sum() > (largest > _LARGEST_FRACTION).sum())


def _misfits(layout: BoxLayout, numbers: Floats, sizes: Ints | None) -> float:
    if sizes is None:  # Any box is then taken to end within its image.
        sizes = np.full((len(numbers), 2), 2 * max(numbers.max(), 1))
    corners = layout.corners(numbers, sizes)
    is_inverted = (corners[:, 2:] < corners[:, :2]).any(1)
    return float((is_inverted | (abs(corners - 0.5) > 0.52).any(1)).mean())


def _shown(numbers: Floats) -> str:
    return f"[{', '.join(f'{number:g}' for number in numbers)}]"
