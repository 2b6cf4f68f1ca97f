from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ArgumentError, SpecError
from feedline.fields.schema import Schema
from feedline.spec import FLOAT_DTYPES, dtype_name, numpy_dtype
from feedline.steps.batch.step import BatchStep, WholeBatch
from feedline.steps.step import Refusal
from feedline.util.arguments import one_of, probability, whole
from feedline.util.rng import Draws

_MAX_CLASSES = 1 << 24


class LabelStep(BatchStep):
    """A step that turns each label into a row with an entry for each class."""

    num_classes: int | None
    label_smoothing: float

    def __post_init__(self) -> None:
        if self.num_classes is not None:
            self.settle(num_classes=whole("num_classes", self.num_classes, 1, _MAX_CLASSES))
        self.settle(label_smoothing=probability("label_smoothing", self.label_smoothing))

    def check_data(self, schema: Schema) -> None:
        if not schema.labels:
            raise Refusal("data with labels", "Name them with open(label=) or from_arrays(label=).")

    def label_rows(self, batch: WholeBatch, name: str) -> NDArray[np.float32]:
        """New smoothed rows, from class numbers or from rows. Padding stays zero."""
        labels = batch.fields[name]
        if not isinstance(labels, np.ndarray) or labels.ndim > 2 or labels.dtype.kind in "OSU":
            raise SpecError(f"{self} takes a class number, or a row of numbers, for each sample")
        if labels.ndim == 2 and labels.shape[1] > 1:
            if self.num_classes not in (None, labels.shape[1]):
                raise SpecError(f"{self} got labels that are rows of {labels.shape[1]} numbers")
            rows = labels.astype(np.float32)
        else:
            rows = self._from_numbers(labels.reshape(-1), batch)
        if self.label_smoothing:
            rows *= 1 - self.label_smoothing
            rows[batch.rows] += self.label_smoothing / rows.shape[1]
        return rows

    def _from_numbers(self, labels: NDArray[Any], batch: WholeBatch) -> NDArray[np.float32]:
        count = self.num_classes or batch.classes
        if count is None:
            raise SpecError(f"{self} needs num_classes, because the data does not name its classes")
        numbers = labels[batch.rows]
        for bad in np.flatnonzero((numbers < 0) | (numbers >= count) | (numbers % 1 != 0)):
            raise SpecError(
                f"{self} takes whole labels from 0 to {count - 1:,}, but "
                f"{batch.name(int(batch.indices[bad]))} has {numbers[bad]}. Set num_classes, or "
                "use data.with_label_offset(-1) if the labels start at 1."
            )
        rows = np.zeros((len(labels), count), np.float32)
        rows[batch.rows, numbers.astype(np.int64)] = 1
        return rows


@dataclass(frozen=True)
class OneHot(LabelStep):
    """Turn each label into a row with 1 for its class. It may stand anywhere in a pipeline.

    Args:
        num_classes: By default, as many as the data names.
        label_smoothing: The share of each row that is spread evenly over all classes.
    """

    reads_images = False

    num_classes: int | None = None
    label_smoothing: float = 0.0
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        choices = (*FLOAT_DTYPES, "uint8", "int32", "int64")
        self.settle(dtype=one_of("dtype", dtype_name(self.dtype), choices))
        if self.label_smoothing and self.dtype not in FLOAT_DTYPES:
            raise ArgumentError(f"label_smoothing needs a float dtype, not {self.dtype}")

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        self.skip(batch)

    def skip(self, batch: WholeBatch) -> None:
        for label in batch.schema.labels:
            rows = self.label_rows(batch, label.name)
            batch.fields[label.name] = rows.astype(numpy_dtype(self.dtype), copy=False)
