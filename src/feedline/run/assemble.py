"""From a filled canvas to the dict that the caller gets."""

from typing import Any

import numpy as np

from feedline.plan.chain import Chain
from feedline.rng import Ints
from feedline.run.canvas import Canvas, Piece
from feedline.run.columns import blank_out, joined
from feedline.run.targets import visible
from feedline.sources.fetched import Column

Batch = dict[str, Any]


class PerView(list[Any]):
    """A field with a batch for each view, told apart from a list with an item for each sample."""


def assemble(canvas: Canvas, chain: Chain, channels_first: bool) -> Batch:
    slots = len(canvas.indices)
    pieces = [piece for piece in canvas.pieces if len(piece.errors) < len(piece.slots)]
    views = [
        _targets(canvas, pieces, view, channels_first) for view in range(len(chain.views) or 1)
    ]
    batch: Batch = {}
    for name, first in views[0].items():
        single = not chain.views or (name == "image" and chain.stack)
        batch[name] = first if single else PerView(view[name] for view in views)
    for name in pieces[0].fields:
        parts = [(piece.slots, piece.fields[name]) for piece in pieces]
        batch[name] = _padded(parts, slots, 0) if name == "box_labels" else joined(parts, slots)
    batch["index"] = canvas.indices
    return batch


def _targets(canvas: Canvas, pieces: list[Piece], view: int, channels_first: bool) -> Batch:
    found: Batch = {"image": canvas.arrays.get(("image", view))}
    if ("mask", view) in canvas.arrays:
        found["mask"] = canvas.arrays["mask", view].squeeze(1 if channels_first else 3)
    if view in pieces[0].boxes:
        boxes = _padded(
            [(piece.slots, piece.boxes[view]) for piece in pieces], len(canvas.indices), np.nan
        )
        valid = visible(boxes)
        found.update(
            boxes=np.where(valid[..., None], boxes, 0).astype(np.float32), boxes_valid=valid
        )
    return found


def _padded(parts: list[tuple[Ints, Column]], slots: int, filler: float) -> Any:
    """Rows of any length in one array, as long as the longest."""
    rows = {
        slot: np.asarray(row)
        for where, part in parts
        for slot, row in zip(where, part, strict=True)
    }
    longest = max(rows.values(), key=len)
    padded = np.full((slots, *longest.shape), filler, longest.dtype)
    for slot, row in rows.items():
        padded[slot, : len(row)] = row
    return padded


def rows_of(batch: Batch, rows: slice | Ints) -> Batch:
    def cut(column: Any) -> Any:
        if isinstance(column, PerView):
            return PerView(view[rows] for view in column)
        if isinstance(column, list) and not isinstance(rows, slice):
            return [column[row] for row in rows]
        return column[rows]

    return {name: cut(column) for name, column in batch.items()}


def zero_rows(batch: Batch, rows: Ints) -> None:
    for column in batch.values():
        for part in column if isinstance(column, PerView) else [column]:
            blank_out(part, rows)
