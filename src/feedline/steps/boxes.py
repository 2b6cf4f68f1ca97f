"""Steps that change only a sample's objects, or tell how its pixels were moved."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.objects import BoxFormat, Record, Sanitize
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.step import Check, Params, Probability, Step
from feedline.util.arguments import is_from, number, one_of


class TargetStep(Step):
    """Changes no pixel. A cache or a store cannot keep its result."""

    @property
    def looks_back(self) -> bool:
        """Whether it must see every crop and resize, so that none can be stored beforehand."""
        return False


class OutputStep(TargetStep):
    """Says what a batch holds, and so may stand anywhere in a pipeline."""


@dataclass(frozen=True)
class SanitizeBoundingBoxes(TargetStep):
    """Remove the objects whose boxes are cropped away or too small, with all their fields.

    Args:
        min_size, min_area: The least side and the least area of a box, in pixels.
        min_visibility: The least share of a box's area that earlier steps have not cut off.
        max_aspect: The most that a box's longer side may be, as a multiple of its shorter one.
    """

    min_size: Annotated[float, Check(number, 0)] = 1.0
    min_area: Annotated[float, Check(number, 0)] = 1.0
    _: KW_ONLY
    min_visibility: Probability = 0.0
    max_aspect: Annotated[float | None, Check(number, 1)] = None

    @property
    def looks_back(self) -> bool:
        return self.min_visibility > 0

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        aspect = self.max_aspect or math.inf
        return [Sanitize(self.min_size, self.min_area, self.min_visibility, aspect)]


@dataclass(frozen=True)
class ConvertBoundingBoxFormat(OutputStep):
    """Give boxes as "xyxy", "xywh" or "cxcywh", and keypoints in the same units.

    Those are pixels, or with `normalized` fractions of the image's width and height.
    """

    format: str
    normalized: Annotated[bool, Check(one_of, (False, True))] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        name = str(getattr(self.format, "name", self.format)).lower()  # torchvision has an enum.
        self.settle(format=one_of("format", name, ("xyxy", "xywh", "cxcywh")))

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [BoxFormat(self.format, self.normalized)]


@dataclass(frozen=True)
class RecordGeometry(OutputStep):
    """Add `original_size` and `transform`, the 3x3 matrix from original to output pixels.

    With `crop`, also add `crop_top_left` and `target_size`, by which SDXL is conditioned.
    """

    crop: Annotated[bool, Check(one_of, (False, True))] = False

    @property
    def looks_back(self) -> bool:
        return True

    @property
    def adds(self) -> list[str]:
        return Record(self.crop).names

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Record(self.crop)]


def to_original(boxes: Any, batch: Mapping[str, Any]) -> Any:
    """Take xyxy boxes in a batch's pixels back to those of the original images.

    Args:
        boxes: [B, N, 4] as an array or a torch tensor, or a list with an [N, 4] for each image.
            The result has the same form. It is not clipped to the image.
        batch: From a pipeline with `RecordGeometry()`. One sample with its [N, 4] will do too.
    """
    if not isinstance(batch, Mapping) or "transform" not in batch:
        raise ArgumentError(
            'to_original needs a batch with the field "transform". Add RecordGeometry() to the '
            "pipeline."
        )
    transform = batch["transform"]
    if isinstance(transform, list):
        raise ArgumentError(
            'each view has its own transform. Pass {"transform": batch["transform"][view]}.'
        )
    if is_from(transform, "torch"):
        transform = transform.cpu()
    transform = np.asarray(transform, np.float64)
    is_padding = ~transform.any((-2, -1), keepdims=True)  # The rows of last="pad".
    inverse = np.linalg.inv(np.where(is_padding, np.eye(3), transform))
    if isinstance(boxes, list | tuple) and inverse.shape[:-2] == (len(boxes),):
        return list(map(_through, boxes, inverse))
    return _through(boxes, inverse)


def _through(boxes: Any, matrix: Any) -> Any:
    """The upright box around each box's corners, computed where the boxes lie."""
    library: Any = np
    if is_from(boxes, "torch"):
        import torch

        library = torch
        boxes = boxes.to(library.promote_types(boxes.dtype, library.float32))
        matrix = boxes.new_tensor(matrix)
    else:
        boxes = np.asarray(boxes)
        boxes = boxes.astype(np.float64 if boxes.dtype == np.float64 else np.float32)
        matrix = matrix.astype(boxes.dtype)
    boxes = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
    if boxes.ndim != matrix.ndim or (*boxes.shape[:-2], boxes.shape[-1]) != (*matrix.shape[:-2], 4):
        wanted = ", ".join(map(str, [*matrix.shape[:-2], "N", 4]))
        raise ArgumentError(f"the boxes must be [{wanted}] for this batch, not {list(boxes.shape)}")
    # Without a matrix product, which torch's autocast would round to half precision.
    x, y = boxes[..., [0, 2, 0, 2], None], boxes[..., [1, 1, 3, 3], None]
    matrix = matrix[..., None, None, :, :]
    moved = x * matrix[..., 0] + y * matrix[..., 1] + matrix[..., 2]
    points = moved[..., :2] / moved[..., 2:]
    return library.concatenate([library.amin(points, -2), library.amax(points, -2)], -1)
