"""A batch's objects as the `labels` of transformers' detectors, such as DETR."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from feedline.adapters.batches import plans_of
from feedline.fields.per_object import CLASS_NAMES
from feedline.fields.schema import Schema
from feedline.loader import Loader
from feedline.ops.objects import BoxFormat
from feedline.steps.boxes import ConvertBoundingBoxFormat

_THEIRS = BoxFormat("cxcywh", normalized=True)
_FOR_EACH_IMAGE = {"original_size": "orig_size", "image_size": "size", "image_id": "image_id"}
#: What the Trainer pads labels with.
_NO_OBJECT = -100


@dataclass(frozen=True)
class DetectionLabels:
    stated: Schema
    #: That of the batch's boxes. None for corners in 0..1.
    box_format: BoxFormat | None
    channels_last: bool

    @classmethod
    def of(cls, loader: Loader) -> "DetectionLabels":
        plans = plans_of(loader)
        steps = (
            s for s in reversed(plans.chain.every_step()) if isinstance(s, ConvertBoundingBoxFormat)
        )
        box_format = next((BoxFormat(step.format, step.normalized) for step in steps), None)
        return cls(plans.batch_schema, box_format, loader.arguments["layout"] == "NHWC")

    def __call__(self, batch: dict[str, Any]) -> list[dict[str, Any]] | None:
        """A dict for each image, or None unless the batch has boxes with classes."""
        schema = self.stated.for_names(batch)
        classes = next((own.name for own in schema.per_object if own.name in CLASS_NAMES), None)
        if not (schema.boxes and classes and torch.is_tensor(batch[classes])):
            return None
        columns = {own.name: batch[own.name] for own in schema.per_object if own.name != classes}
        columns = {
            "class_labels": batch[classes],
            "boxes": self._boxes(batch, schema.boxes.name),
        } | {name: own for name, own in columns.items() if not isinstance(own, np.ndarray)}
        whole = {
            new: batch[old]
            for old, new in _FOR_EACH_IMAGE.items()
            if torch.is_tensor(batch.get(old))
        }
        return [
            {name: own[row][valid[: len(own[row])]] for name, own in columns.items()}
            | {name: own[row].reshape(-1) for name, own in whole.items()}
            for row, valid in enumerate(batch[schema.boxes.valid_name])
        ]

    def _boxes(self, batch: dict[str, Any], name: str) -> Any:
        boxes, given = batch[name], self.box_format
        if given and (given.name, given.normalized) == (_THEIRS.name, True):
            return boxes
        shape = batch["image"].shape[1:3] if self.channels_last else batch["image"].shape[2:]
        sizes = np.array(batch["image_size"].tolist() if "image_size" in batch else [shape])
        corners = given.to_corners(boxes.cpu().numpy(), sizes) if given else boxes.cpu().numpy()
        return boxes.new_tensor(_THEIRS.of_corners(corners, sizes))


def as_rows(labels: list[dict[str, Any]]) -> dict[str, Any]:
    """For evaluation, which gathers a row for each sample. Masks are too large for that."""
    return {
        name: torch.nn.utils.rnn.pad_sequence([own[name] for own in labels], True, _NO_OBJECT)
        for name, first in labels[0].items()
        if first.dtype != torch.bool
    }
