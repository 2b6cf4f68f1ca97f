"""From a filled canvas to the dict that the caller gets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import SpecError
from feedline.ops.op import visible
from feedline.plan.chain import Chain
from feedline.rng import Ints
from feedline.run.canvas import Canvas, Piece
from feedline.run.columns import blank_out, joined
from feedline.sources.fetched import Column

Batch = dict[str, Any]

_BOX_FIELDS, _BOX_COUNTS = ("boxes", "boxes_valid", "box_labels"), "box counts"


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
    for name, first in views[0].items():
        single = not chain.views or (name == "image" and chain.stack)
        batch[name] = first if single else PerView(view[name] for view in views)
    batch.update(_fields([(piece.slots, piece.fields) for piece in pieces], slots))
    batch["index"] = canvas.indices
    return batch


def _targets(canvas: Canvas, pieces: list[Piece], view: int, channels_first: bool) -> Batch:
    slots = len(canvas.indices)
    found: Batch = {"image": canvas.image(view)}
    if ("mask", view) in canvas.arrays:
        found["mask"] = canvas.arrays["mask", view].squeeze(1 if channels_first else 3)
    if view in pieces[0].boxes:
        found.update(_boxes(pieces, view, slots))
    return found | _fields([(p.slots, p.view_fields.get(view, {})) for p in pieces], slots)


def _fields(parts: list[tuple[Ints, dict[str, Column]]], slots: int) -> Batch:
    names = parts[0][1].keys()
    if any(fields.keys() != names for _, fields in parts):
        raise SpecError('a Map with input="sample" must give every sample the same fields')
    return {name: joined([(where, own[name]) for where, own in parts], slots) for name in names}


def _boxes(pieces: list[Piece], view: int, slots: int) -> Batch:
    """Padded to the most that a good sample has, until `fit_boxes` cuts them to each batch."""
    parts = []
    for piece in pieces:
        where, own = piece.slots, piece.boxes[view]
        if piece.errors:
            rows = np.delete(np.arange(len(where)), list(piece.errors))
            where, own = where[rows], own.take(rows)
        parts.append((where, own))
    most = max(int(own.counts.max()) for _, own in parts)
    corners, labels = np.full((slots, most, 4), np.nan), np.zeros((slots, most), np.int64)
    counts = np.zeros(slots, np.int64)
    for where, own in parts:
        places = where, slice(own.corners.shape[1])
        corners[places], counts[where] = own.corners[:, :most], own.counts
        if own.labels is not None:
            labels[places] = own.labels[:, :most]
    valid = visible(corners)
    found = {
        "boxes": np.where(valid[..., None], corners, 0).astype(np.float32),
        "boxes_valid": valid,
        _BOX_COUNTS: counts,
    }
    return found if parts[0][1].labels is None else {**found, "box_labels": labels}


def fit_boxes(batch: Batch) -> Batch:
    """Pads boxes only to the most that a sample of this batch has, however it was made."""
    if (counts := batch.pop(_BOX_COUNTS, None)) is None:
        return batch
    names = [name for name in _BOX_FIELDS if name in batch]
    if isinstance(counts, PerView):
        views = [_fitted([batch[name][k] for name in names], own) for k, own in enumerate(counts)]
        batch.update(zip(names, map(PerView, zip(*views, strict=True)), strict=True))
    else:
        batch.update(zip(names, _fitted([batch[name] for name in names], counts), strict=True))
    return batch


def _fitted(columns: list[NDArray[Any]], counts: Ints) -> list[NDArray[Any]]:
    most = counts.max(initial=0)
    return [np.ascontiguousarray(column[:, :most]) for column in columns]


def rows_of(batch: Batch, rows: slice | Ints) -> Batch:
    return {
        name: column[rows] if type(column) is np.ndarray else _cut(column, rows)
        for name, column in batch.items()
    }


def _cut(column: Any, rows: slice | Ints) -> Any:
    if isinstance(column, PerView):
        return PerView(_cut(view, rows) for view in column)
    if isinstance(column, list) and not isinstance(rows, slice):
        return [column[row] for row in rows]
    return column[rows]


def zero_rows(batch: Batch, rows: Ints) -> None:
    for column in batch.values():
        for part in column if isinstance(column, PerView) else [column]:
            blank_out(part, rows)
