"""The name and the specs that a user states for a step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.codecs import Raster
from feedline.codecs.in_memory import spec_of
from feedline.spec import ENCODED, FLOAT_DTYPES, Spec

#: A spec for "image", and perhaps for other fields.
Schema = Mapping[str, Spec]


class Declared(NamedTuple):
    number: int
    name: str
    #: Empty between the steps that one entry stands for.
    input: Schema
    output: Schema

    @property
    def label(self) -> str:
        return f'step {self.number} "{self.name}"'

    @property
    def gives_floats(self) -> bool:
        return "image" in self.output and self.output["image"].dtype in FLOAT_DTYPES

    def breach(self, sample: Mapping[str, Any]) -> str | None:
        """How a function's result departs from the declared output, if it does."""
        for field, declared in self.output.items():
            found = _spec_of(sample[field]) if field in sample else None
            if found is None or not allows(declared, found):
                which = "output" if len(self.output) == 1 else f"output {field!r}"
                return f"declares {declared} as its {which}, but that is {found or 'missing'}"
        return None


def shapes_agree(first: Spec, second: Spec) -> bool:
    return len(first.shape) == len(second.shape) and all(
        a is None or b is None or a == b for a, b in zip(first.shape, second.shape, strict=True)
    )


def allows(declared: Spec, found: Spec) -> bool:
    """A function's floats are all taken as float32, so that stands for any of them."""
    floats = found.dtype == "float32" and declared.dtype in FLOAT_DTYPES
    return shapes_agree(declared, found) and (floats or declared.dtype == found.dtype)


def _spec_of(value: Any) -> Spec:
    if isinstance(value, bytes | str):
        return ENCODED
    if isinstance(value, Raster):
        return spec_of(value)
    array = np.asarray(value)
    return Spec(array.shape, "float32" if array.dtype == np.float64 else array.dtype)
