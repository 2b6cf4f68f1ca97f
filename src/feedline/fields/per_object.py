"""Values with a row for each box, such as its class."""

from collections.abc import Collection
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.fields.boxes import BoxesField
from feedline.fields.field import ObjectField
from feedline.spec import ValueRange

#: The names of the one that holds each box's class: ours, and torchvision's.
CLASS_NAMES = ("box_labels", "labels")


class PerObjectField(ObjectField):
    kind = "per_object"
    usual_names = ("box_labels", "iscrowd")

    @classmethod
    def is_named(cls, name: str, kinds: Collection[str]) -> bool:
        return name in cls.usual_names and BoxesField.kind in kinds

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        rows = np.asarray(value)
        if not rows.ndim or rows.dtype.kind not in "biufU":
            raise ArgumentError(
                f"an image's {self.name} must be numbers or text with a row for each box. "
                f'For anything else, pass kinds={{"{self.name}": "value"}}'
            )
        is_untyped = isinstance(value, list | tuple) and not value
        return rows.astype(np.int64) if is_untyped or self.name == CLASS_NAMES[0] else rows

    def to_store(self, value: Any, after_steps: bool) -> Any:
        is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
        return value.tolist() if is_text else value
