"""The objects of a batch: joined from its slices, and at last put in the form that users get."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.engine.batches.arrays import UNEQUAL_FIELDS, SliceResult
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.slices.instances import draw
from feedline.errors import SpecError
from feedline.fields.field import ObjectField
from feedline.ops.objects import BoxFormat
from feedline.ops.op import visible
from feedline.steps.batch.step import UNFINISHED, PerSample, PerView
from feedline.util.rng import Ints


@dataclass
class Unfinished:
    """What `finish_objects` needs. A batch holds it until its boxes and masks are converted."""

    counts: Ints
    #: The height and width of each sample's image.
    sizes: Ints
    #: The one that says how many objects there are comes first.
    fields: list[ObjectField]
    box_format: BoxFormat | None
    #: The height and width of a padded batch, at which masks are then drawn.
    padded: tuple[int, int] | None = None

    def __getitem__(self, rows: slice | Ints) -> "Unfinished":
        return replace(self, counts=self.counts[rows], sizes=self.sizes[rows])


def joined_objects(results: list[SliceResult], view: int, slots: int) -> dict[str, Any]:
    """The objects of a whole job, padded alike. `fit_boxes` later trims each batch's padding."""
    parts = []
    for result in results:
        where, own = result.slots, result.objects[view]
        if result.errors:
            rows = np.delete(np.arange(len(where)), list(result.errors))
            where, own = where[rows], own.take(rows)
        parts.append((where, own))
    counts, sizes = np.zeros(slots, np.int64), np.zeros((slots, 2), np.int64)
    first, others = parts[0][1].first, parts[0][1].values.keys()
    for where, own in parts:
        assert own.sizes is not None
        counts[where], sizes[where] = own.counts, own.sizes
        if own.values.keys() != others:
            raise SpecError(UNEQUAL_FIELDS)
    sizes[sizes[:, 0] == 0] = sizes.max(0)  # For the empty masks of slots without a sample.
    shape = slots, int(counts.max())
    corners = _padded(first.name, [(where, own.corners) for where, own in parts], shape)
    valid = visible(corners)
    found = {
        first.name: np.where(valid[..., None], corners, 0).astype(np.float32),
        first.valid_name: valid,
    }
    for field in others:
        columns = [(where, own.values[field]) for where, own in parts]
        found[field.name] = _padded(field.name, columns, shape)
    fields = list(dict.fromkeys([first, *others]))
    return {**found, UNFINISHED: Unfinished(counts, sizes, fields, parts[0][1].box_format)}


def _padded(name: str, parts: list[tuple[Ints, Any]], shape: tuple[int, int]) -> NDArray[Any]:
    # A slice without objects has no dtype or shape to go by.
    filled = [part for part in parts if part[1].size] or parts[:1]
    if len(each := {own.shape[2:] for _, own in filled}) > 1:
        raise SpecError(f"{name!r} must have one shape for every object, not {sorted(each)}")
    column = np.zeros((*shape, *each.pop()), np.result_type(*(own for _, own in filled)))
    for where, own in filled:
        column[where, : own.shape[1]] = own[:, : shape[1]]
    return column


def fit_boxes(batch: dict[str, Any]) -> dict[str, Any]:
    """Pads objects only to the most that a sample of this batch has, however it was made."""
    for view, objects in _views(batch):
        most = objects.counts.max(initial=0)
        for name in objects.fields[0].valid_name, *(field.name for field in objects.fields):
            _put(batch, name, view, np.ascontiguousarray(_get(batch, name, view)[:, :most]))
    return batch


def finish_objects(batch: dict[str, Any], pool: BufferPool) -> bool:
    """Gives boxes and keypoints their format, and draws masks. Says whether either was needed."""
    views = _views(batch)
    for view, objects in views:
        for field in objects.fields:
            rows = _get(batch, field.name, view)
            if field.is_drawn:
                sizes = np.full_like(objects.sizes, objects.padded or objects.sizes)
                _put(batch, field.name, view, _drawn(rows, sizes, pool))
            else:
                _put(
                    batch,
                    field.name,
                    view,
                    field.for_users(rows, objects.box_format, objects.sizes),
                )
    batch.pop(UNFINISHED, None)
    return any(own.box_format or any(f.is_drawn for f in own.fields) for _, own in views)


def _drawn(rows: NDArray[Any], sizes: Ints, pool: BufferPool) -> PerSample:
    counts = (rows.astype(bool) * np.arange(1, rows.shape[1] + 1)).max(1, initial=0)
    shapes = np.column_stack([counts, sizes]).tolist()
    # Each starts at a multiple of 64 bytes, as frameworks need to share memory.
    starts = np.cumsum([0, *(-(-math.prod(shape) // 64) * 64 for shape in shapes)]).tolist()
    # With few different lengths, a block fits again. Pages that are never touched cost nothing.
    memory = pool.array((1 << starts[-1].bit_length(),), np.dtype(bool))
    return PerSample(
        draw(own[: shape[0]], memory[start:][: math.prod(shape)].reshape(shape))
        for own, shape, start in zip(rows, shapes, starts, strict=False)
    )


def _views(batch: dict[str, Any]) -> list[tuple[int | None, Unfinished]]:
    objects = batch.get(UNFINISHED, [])
    return list(enumerate(objects)) if isinstance(objects, list) else [(None, objects)]


def _get(batch: dict[str, Any], name: str, view: int | None) -> Any:
    return batch[name] if view is None else batch[name][view]


def _put(batch: dict[str, Any], name: str, view: int | None, value: Any) -> None:
    if view is not None:
        value = PerView([*batch[name][:view], value, *batch[name][view + 1 :]])
    batch[name] = value
