"""The boxes, masks and keypoints of a batch of COCO annotations, as arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.data.ragged import RaggedArray
from feedline.fields import instances
from feedline.formats.annotations.coco_schema import Annotation, Number, as_python, has_numbers
from feedline.util.rng import Floats, Ints

_LARGEST_COORDINATE = 1e8
_NO_BOX = [np.nan] * 4


def box_numbers(annotations: list[Annotation]) -> Floats:
    """Four for each annotation, which are NaN where it has no usable box."""
    boxes = [one.bbox or _box_around_polygons(one) for one in annotations]
    each = chain.from_iterable([box if len(box) == 4 else _NO_BOX for box in boxes])
    return np.fromiter(each, np.float64, 4 * len(boxes)).reshape(-1, 4)


def _box_around_polygons(one: Annotation) -> Sequence[Number]:
    _, _, numbers = _polygons([one.segmentation])
    if not len(numbers) or len(numbers) % 2:
        return _NO_BOX
    points = numbers.reshape(-1, 2)
    return [*points.min(0), *np.ptp(points, 0)]


def _polygons(texts: list[msgspec.Raw]) -> tuple[Ints, Ints, Floats]:
    """The arrays of `Polygons` in native/records/polygons.h."""
    counts, lengths, numbers = _native.core.polygons_of_texts(texts)
    return np.frombuffer(counts, np.int64), np.frombuffer(lengths, np.int64), np.frombuffer(numbers)


def masks_of(
    annotations: list[Annotation], sizes: Ints, needed: Any, causes: dict[int, str]
) -> RaggedArray:
    """`needed` marks the objects that are bad if they have no mask."""
    counts, lengths, numbers = _polygons([one.segmentation for one in annotations])
    runs = {}
    for row in np.flatnonzero(counts < 0).tolist():  # RLE, or in an unusual form, or broken.
        if has_numbers(text := annotations[row].segmentation) or b"counts" in bytes(text):
            try:
                runs[row] = _other_mask(text, *sizes[row].tolist())
            except ValueError as error:
                causes.setdefault(row, f"its segmentation is broken: {error}")
    counts = counts.clip(0)
    owners, has_mask = np.repeat(np.arange(len(counts)), counts), np.zeros(len(counts), bool)
    has_mask[owners[lengths > 0]] = has_mask[list(runs)] = True
    is_far = ~(abs(numbers) < _LARGEST_COORDINATE)
    faults = {
        "its polygon has an odd number of coordinates": owners[lengths % 2 == 1],
        "its polygon lies far outside the image": owners[
            lengths.cumsum().searchsorted(np.flatnonzero(is_far), "right")
        ],
        "it has no segmentation": np.flatnonzero(needed & ~has_mask),
    }
    for cause, rows in faults.items():
        for row in rows.tolist():
            causes.setdefault(row, cause)
    masks = RaggedArray(*instances.of_polygons(numbers, lengths, counts, sizes))
    if not runs:
        return masks
    return RaggedArray.of([runs.get(row, words) for row, words in enumerate(masks)])


def _other_mask(text: msgspec.Raw, height: int, width: int) -> instances.Words:
    value = as_python(text)
    if isinstance(value, dict) and value.get("size", [height, width]) != [height, width]:
        raise ValueError(f"its size is {value['size']}, and the image's is {[height, width]}")
    return instances.of_coco(value, height, width)


def keypoints_of(
    annotations: list[Annotation], sizes: Ints, count: int, causes: dict[int, str]
) -> NDArray[np.float32]:
    """A category with fewer points than `count` has unlabelled ones at the end."""
    points = np.zeros((len(annotations), count, 3))
    for row, one in enumerate(annotations):
        try:
            own = np.array(as_python(one.keypoints) or [], np.float64).reshape(-1, 3)
            points[row, : len(own)] = own
        except (ValueError, TypeError, OverflowError):
            causes.setdefault(row, f"its keypoints are not x, y and visibility for {count} points")
    points[points[..., 2] == 0] = 0
    for row in np.flatnonzero(~(abs(points) < _LARGEST_COORDINATE).all((1, 2))).tolist():
        causes.setdefault(row, "its keypoints are not all finite numbers")
        points[row] = 0
    points[..., :2] /= np.maximum(sizes[:, None, ::-1], 1)
    return points.astype(np.float32)
