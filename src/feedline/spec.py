"""The type of a value as it moves through a pipeline."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.util.arguments import plain

ValueRange = tuple[float, float]
FLOAT_DTYPES = ("float32", "float16", "bfloat16", "float64")
#: Whole numbers that steps get converted to 0..255.
DEEP_DTYPES = ("int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")


def dtype_name(dtype: Any) -> str:
    """The plain name of a dtype given as text or as NumPy's, torch's, JAX's or TensorFlow's."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    name = name.removeprefix("torch.")
    return {"string": "bytes", "float": "float32", "half": "float16"}.get(name, name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


@dataclass(frozen=True, init=False)
class Spec:
    """A shape (None where a size varies), a dtype and the range that black to white spans.

    The range is never guessed from a float dtype: it is None unless a step or the user states it.
    """

    shape: tuple[int | None, ...]
    dtype: str
    range: ValueRange | None
    #: Whether a step has subtracted a mean. Not in the repr, of which fingerprints are made.
    centred: bool = field(default=False, repr=False, compare=False)

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: Any,
        range: ValueRange | None = None,
        *,
        centred: bool = False,
    ) -> None:
        if any(size is not None and size < 0 for size in shape):
            raise ArgumentError(f"a Spec's sizes are whole numbers or None, not {list(shape)}")
        name = dtype_name(dtype)
        if range is None and name == "uint8":
            range = (0.0, 255.0)
        object.__setattr__(self, "shape", tuple(None if n is None else int(n) for n in shape))
        object.__setattr__(self, "dtype", name)
        object.__setattr__(self, "range", plain(range))
        object.__setattr__(self, "centred", centred and range is None)

    @property
    def is_encoded(self) -> bool:
        return self.dtype == "bytes"

    @property
    def is_deep(self) -> bool:
        """Whether these are pixels of more than 8 bits that steps take in the place of uint8."""
        return self.dtype in DEEP_DTYPES

    def as_levels(self) -> "Spec":
        """What the first step is given."""
        return Spec(self.shape, "uint8") if self.is_deep else self

    def of_any_size(self) -> "Spec":
        free = copy.copy(self)
        object.__setattr__(free, "shape", self.shape and (None, None, *self.shape[2:]))
        return free

    def __str__(self) -> str:
        if not self.shape:
            return self.dtype
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"


class DeepSpec(Spec):
    """Images of more than 8 bits as they travel, and as a store keeps them: float32 on 0..255.

    Images of 8 bits may stand among them as uint8.
    """

    def __init__(self, shape: Sequence[int | None]) -> None:
        super().__init__(shape, "float32", (0.0, 255.0))

    @property
    def is_deep(self) -> bool:
        return True


ENCODED = Spec([], "bytes")


def common_spec(specs: Sequence[Spec]) -> Spec:
    """One for all these pixels, whose `as_levels()` must agree in dtype and range."""
    sides = zip(*(spec.shape for spec in specs), strict=True)
    shape = [side[0] if len(set(side)) == 1 else None for side in sides]
    first = specs[0]
    differ = len({(spec.dtype, spec.range) for spec in specs}) > 1
    if isinstance(first, DeepSpec) or (differ and any(spec.is_deep for spec in specs)):
        return DeepSpec(shape)
    return Spec(shape, first.dtype, first.range, centred=any(spec.centred for spec in specs))
