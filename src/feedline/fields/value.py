"""Values: anything that goes into the batch as it is."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.fields.field import Field

_GEOMETRY = re.compile(
    r"(?<![a-z])((b|bnd)?box(es)?|masks|keypoints|landmarks|polygons?|segmentation)$", re.IGNORECASE
)


class ValueField(Field):
    kind = "value"

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        """Geometry that no other kind moves, such as polygons, or boxes inside a dict."""
        if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            value = value[0]
        if isinstance(value, Mapping):
            return any(
                _GEOMETRY.search(str(key)) or cls.resembles("", inner, image)
                for key, inner in value.items()
            )
        return isinstance(value, np.ndarray | list | tuple) and bool(_GEOMETRY.search(name))
