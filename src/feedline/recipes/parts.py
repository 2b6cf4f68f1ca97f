"""What several recipes share."""

from typing import Any

from feedline.spec import FLOAT_DTYPES, dtype_name
from feedline.steps.colour.values import ToDtype
from feedline.steps.options import side
from feedline.steps.step import Step
from feedline.util.arguments import one_of


def shorter_side(size: int, resize_size: int | None) -> int:
    """Before a centre crop: unless it is given, 256 for a `size` of 224, and in that proportion."""
    return round(side("size", size) * 256 / 224) if resize_size is None else resize_size


def to_dtype(dtype: Any) -> list[Step]:
    """What turns a recipe's float32 into `dtype`."""
    name = one_of("dtype", dtype_name(dtype), FLOAT_DTYPES)
    return [] if name == "float32" else [ToDtype(name)]
