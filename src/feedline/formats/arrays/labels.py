"""Labels as arrays hold them: in a column or a row, one-hot, as doubles or as text."""

import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.errors import FormatError
from feedline.formats.arrays.named import Named

_SVHN = re.compile(r"(train|test|extra)_32x32\.mat$|svhn", re.IGNORECASE)


def values_of(array: Named, images: Named, count: int) -> Column:
    """An array's value for each of `count` images."""
    if count not in (array.shape[:1] + array.shape[-1:]):
        raise FormatError(f"{images.place} has {count:,} images, but {array.place} is {array}")
    values = array.load()
    values = values if len(values) == count else np.moveaxis(values, -1, 0)
    values = values.reshape(count, *(side for side in values.shape[1:] if side != 1))
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="))
    if values.ndim == 1 and all(isinstance(value, str | bytes) for value in values):
        return texts_of(values)
    raise FormatError(f"{array.place} holds neither numbers nor one text for each image")


def texts_of(values: NDArray[Any]) -> list[str]:
    items = values.ravel().tolist()
    return [
        (one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip()
        for one in items
    ]


def is_one_hot(labels: Column) -> bool:
    return _is_multi_hot(labels) and bool((np.asarray(labels).sum(axis=1) == 1).all())


def as_class_numbers(array: Named, labels: Column, classes: object) -> Column:
    """Whole numbers as int64, and rows of 0 and 1 as float32. Other labels stay as they are."""
    if not isinstance(labels, np.ndarray):
        strays = [label for label in map(str, labels) if label and not label.isdigit()]
        if strays and 4 * len(strays) <= len(labels) - list(labels).count("") and not classes:
            raise FormatError(
                f"{array.place}: the labels are numbers, but row {list(labels).index(strays[0]):,} "
                f"has {strays[0]!r}. Correct it, or if it is a class, list them all with classes=."
            )
        return labels
    if _is_multi_hot(labels):
        return labels.astype(np.float32)
    if labels.dtype.kind == "f":
        known = np.where(np.isnan(labels), -1, labels)
        if labels.ndim > 1 or (known != known.clip(-(2**31), 2**31).round()).any():
            return labels
        labels = known
    labels = labels.astype(np.int64)
    # SVHN calls the digit 0 its tenth class.
    is_svhn = array.is_matlab and array.key == "y" and _SVHN.search(os.path.basename(array.file))
    return np.where(labels == 10, 0, labels) if is_svhn else labels


def _is_multi_hot(labels: Column) -> bool:
    return (
        isinstance(labels, np.ndarray) and labels.ndim == 2 and bool(np.isin(labels, (0, 1)).all())
    )
