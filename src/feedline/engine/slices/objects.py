"""The objects of a slice: boxes, keypoints, instance masks and whatever else has a row for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.data.ragged import RaggedArray
from feedline.errors import ArgumentError
from feedline.fields.boxes import BoxesField
from feedline.fields.field import ObjectField
from feedline.fields.schema import Schema
from feedline.ops.objects import BoxFormat, Move, packed, visible_shares
from feedline.util.rng import Floats, Ints


class Objects(NamedTuple):
    """The objects of some samples, padded to a common count k."""

    #: The field that says how many there are: the boxes, if there are any.
    first: ObjectField
    #: [samples, k, 4], with NaN where there is no box, or no longer one. In data without boxes,
    #: each object has the whole image.
    corners: Floats
    #: How many places each sample uses.
    counts: Ints
    #: Every field but the boxes, as [samples, k, ...].
    values: dict[ObjectField, NDArray[Any]]
    #: [samples, 2]: the height and width of their images, once those are known.
    sizes: Ints | None = None
    box_format: BoxFormat | None = None
    #: Each run of moves so far, and which objects were kept after it. Only `shares` reads it.
    history: tuple[tuple[Sequence[Move], NDArray[np.bool_] | None], ...] = ()
    #: [samples, k]: the `shares` that were left before the first of those moves.
    first_shares: Any = 1.0

    @classmethod
    def of(cls, schema: Schema, columns: dict[str, Column], errors: dict[int, str]) -> "Objects":
        """Takes them out of `columns`. Samples whose rows make no sense are added to `errors`."""
        runs = {field: _runs(field, columns.pop(field.name), errors) for field in schema.objects}
        first, values = schema.objects[0], {}
        counts = runs[first].counts
        used = np.arange(counts.max(initial=0)) < counts[:, None]
        for field, own in runs.items():
            fits = own.counts == counts
            for row in np.flatnonzero(~fits).tolist():
                cause = f"it has {counts[row]} {first.name} and {own.counts[row]} {field.name}"
                errors.setdefault(row, cause)
            padded = np.zeros(used.shape + own.flat.shape[1:], own.flat.dtype)
            padded[used & fits[:, None]] = own.flat[fits.repeat(own.counts)]
            values[field] = field.checked(padded, errors)
        if first is schema.boxes:
            return cls(first, values.pop(first), counts, values)
        return cls(first, np.where(used[..., None], [0.0, 0, 1, 1], np.nan), counts, values)

    @property
    def boxes(self) -> BoxesField | None:
        return self.first if isinstance(self.first, BoxesField) else None

    def take(self, rows: Ints) -> "Objects":
        values = {field: own[rows] for field, own in self.values.items()}
        sizes = None if self.sizes is None else self.sizes[rows]
        return Objects(
            self.first, self.corners[rows], self.counts[rows], values, sizes, self.box_format
        )

    def stated_sizes(self) -> Ints | None:
        """[samples, 2]: the size of the image that their own fields were drawn on, or zeros."""
        each = (field.stated_sizes(rows) for field, rows in self.values.items())
        return next((sizes for sizes in each if sizes is not None), None)

    def shares(self) -> Any:
        """[samples, k]: how much of each box's area the moves so far have left."""
        shares: Any = np.atleast_1d(self.first_shares)
        for moves, kept in self.history:
            shares = shares * visible_shares(moves)
            if kept is not None and shares.ndim == 2:
                shares = packed(shares, kept)
        return shares

    def moved(
        self, moves: Sequence[Move], boxes: Floats | None, kept: Any, errors: dict[int, str]
    ) -> "Objects":
        """After `moves`, which leave these `boxes`. Those not `kept` give up their places."""
        corners, counts, values = self.corners if boxes is None else boxes, self.counts, self.values
        if kept is not None:
            kept = kept & (np.arange(kept.shape[1]) < counts[:, None])
            corners, counts = packed(corners, kept, np.nan), kept.sum(1)
            values = {field: packed(own, kept) for field, own in values.items()}
        values = {field: field.moved(own, moves, errors) for field, own in values.items()}
        sizes, history = np.column_stack(moves[-1].after[:2]), (*self.history, (moves, kept))
        return Objects(
            self.first, corners, counts, values, sizes, self.box_format, history, self.first_shares
        )


def _runs(field: ObjectField, column: Column, errors: dict[int, str]) -> RaggedArray:
    try:
        runs = RaggedArray.of(column)
        if (width := field.row_width) and runs.flat.ndim == 1 and not (runs.counts % width).any():
            runs = RaggedArray(runs.counts // width, runs.flat.reshape(-1, width))  # A TFRecord's.
        if field.takes(runs.flat):
            return runs
    except (TypeError, ValueError):
        pass
    # Some sample is bad, or is not in the form that a slice holds.
    good: dict[int, NDArray[Any]] = {}
    none = field.rows([])
    for row, value in enumerate(column):
        try:
            if row not in errors and len(own := field.rows(value)):
                none = none if good else own[:0]
                if own.shape[1:] != none.shape[1:]:
                    shapes = list(own.shape[1:]), list(none.shape[1:])
                    raise ArgumentError("an object has {}, and another sample's {}".format(*shapes))
                good[row] = own
        except (TypeError, ValueError) as error:
            errors[row] = f"its {field.name} cannot be read: {error}"
    return RaggedArray.of([good.get(row, none) for row in range(len(column))])
