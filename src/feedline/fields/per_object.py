"""Values with a row for each box, such as its class."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ArgumentError
from feedline.fields.field import Field, ObjectField
from feedline.spec import ValueRange

#: The names of the one that holds each box's class: ours, and torchvision's.
CLASS_NAMES = ("box_labels", "labels")


class PerObjectField(ObjectField):
    kind = "per_object"
    usual_names = ("box_labels", "iscrowd")
    is_geometry = False

    @classmethod
    def is_named(cls, name: str, kinds: Collection[type[Field]]) -> bool:
        return name in cls.usual_names and any(
            getattr(kind, "is_geometry", False) for kind in kinds
        )

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        rows = np.asarray(value)
        if not rows.ndim or rows.dtype.kind not in "biufU":
            raise ArgumentError(
                f"an image's {self.name} must be numbers or text with a row for each box. "
                f'For anything else, pass kinds={{"{self.name}": "value"}}'
            )
        is_untyped = isinstance(value, list | tuple) and not value
        return rows.astype(np.int64) if is_untyped or self.name == CLASS_NAMES[0] else rows

    def takes(self, rows: NDArray[Any]) -> bool:
        return rows.dtype.kind in "biufU"

    def to_store(self, value: Any, after_steps: bool) -> Any:
        is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
        return value.tolist() if is_text else value
