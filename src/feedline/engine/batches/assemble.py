"""From a job's filled arrays to the dict that the caller gets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.data.source import take
from feedline.engine.batches.arrays import BatchArrays, SliceResult
from feedline.engine.batches.columns import blank_out, joined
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


def assemble(batch_arrays: BatchArrays, chain: Chain, channels_first: bool) -> Batch:
    slots = len(batch_arrays.indices)
    slice_results = [
        slice_result
        for slice_result in batch_arrays.slice_results
        if len(slice_result.errors) < len(slice_result.slots)
    ]
    views = [
        _targets(batch_arrays, slice_results, view, channels_first)
        for view in range(len(chain.views) or 1)
    ]
    if any(view.keys() != views[0].keys() for view in views):
        raise SpecError("a function adds a field to some views only. Add it to all of them.")
    batch: Batch = {}
    stacked = _stacked(slice_results[0], chain)
    for name, first in views[0].items():
        single = not chain.views or name in stacked
        batch[name] = first if single else PerView(view[name] for view in views)
    batch.update(
        _fields(
            [(slice_result.slots, slice_result.fields) for slice_result in slice_results], slots
        )
    )
    batch["index"] = batch_arrays.indices
    return batch


def _stacked(slice_result: SliceResult, chain: Chain) -> list[str]:
    return (
        [own.name for own in (MAIN, *slice_result.dense[0]) if own.is_image] if chain.stack else []
    )


def _targets(
    batch_arrays: BatchArrays, slice_results: list[SliceResult], view: int, channels_first: bool
) -> Batch:
    slots = len(batch_arrays.indices)
    if (
        len(
            {
                (slice_result.dense[view], view in slice_result.objects)
                for slice_result in slice_results
            }
        )
        > 1
    ):
        raise SpecError(_UNEQUAL_FIELDS)
    found: Batch = {MAIN.name: batch_arrays.image(view)}
    for field in slice_results[0].dense[view]:
        array: Any = batch_arrays.arrays.get(
            (field.name, view)
        )  # Stacked images are all in view 0.
        found[field.name] = array if field.is_image else array.squeeze(1 if channels_first else 3)
    if view in slice_results[0].objects:
        found.update(_objects(slice_results, view, slots))
    return found | _fields([(p.slots, p.view_fields.get(view, {})) for p in slice_results], slots)


def _fields(parts: list[tuple[Ints, dict[str, Column]]], slots: int) -> Batch:
    names = parts[0][1].keys()
    if any(fields.keys() != names for _, fields in parts):
        raise SpecError(_UNEQUAL_FIELDS)
    return {name: joined([(where, own[name]) for where, own in parts], slots) for name in names}


def _objects(slice_results: list[SliceResult], view: int, slots: int) -> Batch:
    """Padded to the most that a good sample has, until `fit_boxes` cuts them to each batch."""
    parts = []
    for slice_result in slice_results:
        where, own = slice_result.slots, slice_result.objects[view]
        if slice_result.errors:
            rows = np.delete(np.arange(len(where)), list(slice_result.errors))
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
        for name in counts[0].names:
            batch[name] = PerView(
                map(_fitted, batch[name], (own.counts.max(initial=0) for own in counts))
            )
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
            blank_out(part.counts if isinstance(part, _Counts) else part, rows)
