"""Joining, cutting and padding the small fields of a batch, which are arrays or lists."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.data.source import own_copy
from feedline.util.rng import Ints


def joined(parts: list[tuple[Ints, Column]], slots: int) -> Column:
    """One column from the parts that fill given slots. Other slots are blank."""
    if len(parts) == 1 and len(parts[0][0]) == slots and not isinstance(parts[0][1], list):
        return parts[0][1].copy()
    arrays = [part for _, part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        column = np.zeros((slots, *arrays[0].shape[1:]), np.result_type(*arrays))
        for where, part in parts:
            column[where] = part
        return column
    items = np.empty(slots, object)
    items.fill(_blank(parts[0][1][0]))
    for where, part in parts:
        items[where] = np.fromiter(_copies(part), object, len(part))
    listed: list[Any] = items.tolist()
    return listed


def _copies(part: Column) -> Iterable[Any]:
    """The values may be the dataset's own. Text and arrays cost no Python call each."""
    types = set(map(type, part))
    if types <= {str, bytes}:
        return part
    return map(np.ndarray.copy if types == {np.ndarray} else own_copy, part)


def blank_out(column: NDArray[Any] | list[Any], rows: Ints) -> None:
    if isinstance(column, np.ndarray):
        column[rows] = np.zeros((), column.dtype)
    else:
        for row in rows.tolist():
            column[row] = _blank(column[row])


def _blank(like: Any) -> Any:
    return like[:0] if isinstance(like, str | bytes | list) or np.ndim(like) else None
