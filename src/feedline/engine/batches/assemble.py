"""From a job's filled arrays to the dict that the caller gets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.data.source import own_copy, take
from feedline.engine.batches.arrays import BatchArrays, SliceResult
from feedline.errors import SpecError
from feedline.fields.schema import MAIN
from feedline.ops.op import visible
from feedline.plan.chain import Chain
from feedline.util.rng import Ints

Batch = dict[str, Any]

_COUNTS = "box counts"
_UNEQUAL_FIELDS = 'a Map with input="sample" must give every sample the same fields'


@dataclass
class _Counts:
    """How many boxes each row has, and the fields that are padded to the most of them."""

    counts: Ints
    names: list[str]

    def __getitem__(self, rows: slice | Ints) -> "_Counts":
        return _Counts(self.counts[rows], self.names)


class PerView(list[Any]):
    """A field with a batch for each view, told apart from a list with an item for each sample."""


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
        raise SpecError(_UNEQUAL_FIELDS)
    slots, found = len(arrays.indices), {MAIN.name: arrays.image(view)}
    for field in results[0].dense[view]:
        array: Any = arrays.arrays.get((field.name, view))  # Stacked images are all in view 0.
        channel_axis = 1 if arrays.channels_first else 3
        found[field.name] = array if field.is_image else array.squeeze(channel_axis)
    if view in results[0].objects:
        found |= _objects(results, view, slots)
    return found | _fields([(own.slots, own.view_fields.get(view, {})) for own in results], slots)


def _fields(parts: list[tuple[Ints, dict[str, Column]]], slots: int) -> Batch:
    names = parts[0][1].keys()
    if any(fields.keys() != names for _, fields in parts):
        raise SpecError(_UNEQUAL_FIELDS)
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


def _objects(results: list[SliceResult], view: int, slots: int) -> Batch:
    """Padded to the most that a good sample has, until `fit_boxes` cuts them to each batch."""
    parts = []
    for result in results:
        where, own = result.slots, result.objects[view]
        if result.errors:
            rows = np.delete(np.arange(len(where)), list(result.errors))
            where, own = where[rows], own.take(rows)
        parts.append((where, own))
    counts, first = np.zeros(slots, np.int64), parts[0][1]
    for where, own in parts:
        counts[where] = own.counts
        if own.values.keys() != first.values.keys():
            raise SpecError(_UNEQUAL_FIELDS)
    shape, boxes = (slots, int(counts.max())), first.boxes
    corners = _padded(boxes.name, [(where, own.corners) for where, own in parts], shape)
    valid = visible(corners)
    found = {
        boxes.name: np.where(valid[..., None], corners, 0).astype(np.float32),
        boxes.valid_name: valid,
    }
    for field in first.values:
        columns = [(where, own.values[field]) for where, own in parts]
        found[field.name] = _padded(field.name, columns, shape)
    return {**found, _COUNTS: _Counts(counts, list(found))}


def _padded(name: str, parts: list[tuple[Ints, Any]], shape: tuple[int, int]) -> NDArray[Any]:
    # A slice without objects has no dtype or shape to go by.
    filled = [part for part in parts if part[1].size] or parts[:1]
    if len(each := {own.shape[2:] for _, own in filled}) > 1:
        raise SpecError(f"{name!r} must have one shape for every box, not {sorted(each)}")
    column = np.zeros((*shape, *each.pop()), np.result_type(*(own for _, own in filled)))
    for where, own in filled:
        column[where, : own.shape[1]] = own[:, : shape[1]]
    return column


def fit_boxes(batch: Batch) -> Batch:
    """Pads objects only to the most that a sample of this batch has, however it was made."""
    if isinstance(counts := batch.pop(_COUNTS, None), PerView):
        most = [own.counts.max(initial=0) for own in counts]
        for name in counts[0].names:
            batch[name] = PerView(map(_fitted, batch[name], most))
    elif counts:
        most = counts.counts.max(initial=0)
        batch.update({name: _fitted(batch[name], most) for name in counts.names})
    return batch


def _fitted(column: NDArray[Any], most: int) -> NDArray[Any]:
    return np.ascontiguousarray(column[:, :most])


def rows_of(batch: Batch, rows: slice | Ints) -> Batch:
    return {
        name: column[rows] if type(column) is np.ndarray else _cut(column, rows)
        for name, column in batch.items()
    }


def _cut(column: Any, rows: slice | Ints) -> Any:
    if isinstance(column, PerView):
        return PerView(_cut(view, rows) for view in column)
    if isinstance(column, list) and not isinstance(rows, slice):
        return take(column, rows)
    return column[rows]


def zero_rows(batch: Batch, rows: Ints) -> None:
    for column in batch.values():
        for part in column if isinstance(column, PerView) else [column]:
            if isinstance(part := part.counts if isinstance(part, _Counts) else part, np.ndarray):
                part[rows] = np.zeros((), part.dtype)
            else:
                for row in rows.tolist():
                    part[row] = _blank(part[row])
