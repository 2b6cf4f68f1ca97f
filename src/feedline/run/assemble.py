"""From a filled canvas to the dict that the caller gets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import SpecError
from feedline.fields.schema import MAIN
from feedline.ops.op import visible
from feedline.plan.chain import Chain
from feedline.rng import Ints
from feedline.run.canvas import Canvas, Piece
from feedline.run.columns import blank_out, joined
from feedline.sources.fetched import Column
from feedline.sources.source import take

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


def assemble(canvas: Canvas, chain: Chain, channels_first: bool) -> Batch:
    slots = len(canvas.indices)
    pieces = [piece for piece in canvas.pieces if len(piece.errors) < len(piece.slots)]
    views = [
        _targets(canvas, pieces, view, channels_first) for view in range(len(chain.views) or 1)
    ]
    if any(view.keys() != views[0].keys() for view in views):
        raise SpecError("a function adds a field to some views only. Add it to all of them.")
    batch: Batch = {}
    stacked = _stacked(pieces[0], chain)
    for name, first in views[0].items():
        single = not chain.views or name in stacked
        batch[name] = first if single else PerView(view[name] for view in views)
    batch.update(_fields([(piece.slots, piece.fields) for piece in pieces], slots))
    batch["index"] = canvas.indices
    return batch


def _stacked(piece: Piece, chain: Chain) -> list[str]:
    return [own.name for own in (MAIN, *piece.dense[0]) if own.is_image] if chain.stack else []


def _targets(canvas: Canvas, pieces: list[Piece], view: int, channels_first: bool) -> Batch:
    slots = len(canvas.indices)
    if len({(piece.dense[view], view in piece.objects) for piece in pieces}) > 1:
        raise SpecError(_UNEQUAL_FIELDS)
    found: Batch = {MAIN.name: canvas.image(view)}
    for field in pieces[0].dense[view]:
        array: Any = canvas.arrays.get((field.name, view))  # Stacked images are all in view 0.
        found[field.name] = array if field.is_image else array.squeeze(1 if channels_first else 3)
    if view in pieces[0].objects:
        found.update(_objects(pieces, view, slots))
    return found | _fields([(p.slots, p.view_fields.get(view, {})) for p in pieces], slots)


def _fields(parts: list[tuple[Ints, dict[str, Column]]], slots: int) -> Batch:
    names = parts[0][1].keys()
    if any(fields.keys() != names for _, fields in parts):
        raise SpecError(_UNEQUAL_FIELDS)
    return {name: joined([(where, own[name]) for where, own in parts], slots) for name in names}


def _objects(pieces: list[Piece], view: int, slots: int) -> Batch:
    """Padded to the most that a good sample has, until `fit_boxes` cuts them to each batch."""
    parts = []
    for piece in pieces:
        where, own = piece.slots, piece.objects[view]
        if piece.errors:
            rows = np.delete(np.arange(len(where)), list(piece.errors))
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
