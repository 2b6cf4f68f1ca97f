"""Bounding boxes, as (ymin, xmin, ymax, xmax) in 0..1. The ops move them: see `Sizes.boxes`."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ArgumentError
from feedline.fields.field import LARGEST_FRACTION, ObjectField, tv_type
from feedline.ops.objects import BoxFormat
from feedline.ops.op import visible
from feedline.spec import ValueRange
from feedline.util.rng import Floats, Ints

#: Between ours and (xmin, ymin, xmax, ymax), in either direction.
SWAPPED = [1, 0, 3, 2]
_NAMES = re.compile(r"(?<![a-z])(b|bnd|bounding)?box(es)?$", re.IGNORECASE)


class BoxesField(ObjectField):
    kind = "boxes"
    usual_names = ("boxes",)
    row_width = 4

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        return tv_type(value) == "BoundingBoxes"

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        return isinstance(value, np.ndarray | list | tuple) and bool(_NAMES.search(name))

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        boxes = np.asarray(_of_tv_tensor(value) if tv_type(value) else value, np.float32)
        if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
            raise ArgumentError(f"an image's {self.name} are [k, 4], not of shape {boxes.shape}")
        return boxes.reshape(-1, 4)

    def takes(self, rows: NDArray[Any]) -> bool:
        return rows.dtype.kind in "biuf" and rows.shape[1:] == (4,)

    def checked(self, padded: NDArray[Any], errors: dict[int, str]) -> Floats:
        """Clipped, with NaN for padding and for boxes without an area. Notes bad samples."""
        for row in np.flatnonzero((abs(padded) > LARGEST_FRACTION).any((1, 2))).tolist():
            cause = f"its {self.name} must be (ymin, xmin, ymax, xmax) in 0..1, and not in pixels"
            errors.setdefault(row, cause)
        corners = padded.astype(np.float64).clip(0, 1)
        corners[~visible(corners)] = np.nan
        return corners

    def for_users(self, rows: NDArray[Any], format: BoxFormat | None, sizes: Ints) -> NDArray[Any]:
        return (format.of_corners(rows, sizes) if format else rows).astype(np.float32, copy=False)

    def from_users(self, rows: NDArray[Any], format: BoxFormat, sizes: Ints) -> NDArray[Any]:
        return format.to_corners(rows, sizes)


def _of_tv_tensor(boxes: Any) -> Floats:
    format, values = boxes.format.name, np.asarray(boxes, np.float64)
    values = values if values.size else np.zeros((0, 4))  # torchvision makes [1, 0] of [].
    if format not in ("XYXY", "XYWH", "CXCYWH"):
        raise ArgumentError(f"boxes are upright, which those in the format {format} are not")
    start, other = values[:, :2], values[:, 2:]
    if format == "CXCYWH":
        start = start - other / 2
    corners = np.concatenate([start, other if format == "XYXY" else start + other], 1)
    shares: Floats = corners[:, SWAPPED] / (tuple(boxes.canvas_size) * 2)
    return shares
