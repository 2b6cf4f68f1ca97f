"""From a job's filled arrays to the dict that the caller gets."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from feedline.data.fetched import Column
from feedline.data.source import own_copy, take
from feedline.engine.batches.arrays import UNEQUAL_FIELDS, BatchArrays, SliceResult
from feedline.engine.batches.objects import Unfinished, joined_objects
from feedline.errors import SpecError
from feedline.fields.schema import MAIN
from feedline.plan.chain import Chain
from feedline.steps.batch.collate import SIZES
from feedline.steps.batch.step import PerView
from feedline.util.rng import Ints

Batch = dict[str, Any]


def assemble(arrays: BatchArrays, chain: Chain) -> Batch:
    results = [result for result in arrays.results if len(result.errors) < len(result.slots)]
    views = [_targets(arrays, results, view) for view in range(len(chain.views) or 1)]
    batch = views[0]
    if any(view.keys() != batch.keys() for view in views):
        raise SpecError("a function adds a field to some views only. Add it to all of them.")
    if chain.views:
        stacked = {own.name for own in (MAIN, *results[0].dense[0]) if own.is_image and chain.stack}
        batch = {
            name: first if name in stacked else PerView(view[name] for view in views)
            for name, first in batch.items()
        }
    batch |= _fields([(result.slots, result.fields) for result in results], len(arrays.indices))
    batch["index"] = arrays.indices
    return batch


def _targets(arrays: BatchArrays, results: list[SliceResult], view: int) -> Batch:
    if len({(result.dense[view], view in result.objects) for result in results}) > 1:
        raise SpecError(UNEQUAL_FIELDS)
    slots = len(arrays.indices)
    found = {field.name: arrays.column(field, view) for field in (MAIN, *results[0].dense[view])}
    if arrays.unequal:
        found[SIZES] = arrays.unequal[MAIN.name, view].shapes[:, :2].copy()
    if view in results[0].objects:
        found |= joined_objects(results, view, slots)
    return found | _fields([(own.slots, own.view_fields.get(view, {})) for own in results], slots)


def _fields(parts: list[tuple[Ints, dict[str, Column]]], slots: int) -> Batch:
    names = parts[0][1].keys()
    if any(fields.keys() != names for _, fields in parts):
        raise SpecError(UNEQUAL_FIELDS)
    return {name: _joined([(where, own[name]) for where, own in parts], slots) for name in names}


def _joined(parts: list[tuple[Ints, Column]], slots: int) -> Column:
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


def _blank(like: Any) -> Any:
    return like[:0] if isinstance(like, str | bytes | list) or np.ndim(like) else None


def rows_of(batch: Batch, rows: slice | Ints) -> Batch:
    return {
        name: column[rows] if type(column) is np.ndarray else _cut(column, rows)
        for name, column in batch.items()
    }


def _cut(column: Any, rows: slice | Ints) -> Any:
    if isinstance(column, PerView):
        return PerView(_cut(view, rows) for view in column)
    if isinstance(column, list):
        return type(column)(column[rows] if isinstance(rows, slice) else take(column, rows))
    return column[rows]


def zero_rows(batch: Batch, rows: Ints, but: Collection[str]) -> None:
    for column in (batch[name] for name in batch if name not in but):
        for part in column if isinstance(column, PerView) else [column]:
            if isinstance(
                part := part.counts if isinstance(part, Unfinished) else part, np.ndarray
            ):
                part[rows] = np.zeros((), part.dtype)
            else:
                for row in rows.tolist():
                    part[row] = _blank(part[row])
