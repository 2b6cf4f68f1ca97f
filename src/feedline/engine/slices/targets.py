"""The fields that move with an image, in the forms in which a slice holds them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import BOX_FRAME, Column
from feedline.data.ragged import RaggedArray
from feedline.errors import ImageError
from feedline.fields.boxes import BoxesField
from feedline.fields.field import ObjectField
from feedline.fields.schema import Schema
from feedline.ops.op import Op, Sizes
from feedline.util.rng import Floats, Ints


class Objects(NamedTuple):
    """The boxes of some samples and what belongs to each box, padded to a common count k."""

    boxes: BoxesField
    #: [samples, k, 4], with NaN where there is no box, or no longer one.
    corners: Floats
    #: How many places each sample uses.
    counts: Ints
    #: [samples, k, ...]
    values: dict[ObjectField, NDArray[Any]]

    @classmethod
    def of(cls, schema: Schema, columns: dict[str, Column], errors: dict[int, str]) -> "Objects":
        """Takes them out of `columns`. Samples whose rows make no sense are added to `errors`."""
        boxes = schema.boxes
        assert boxes
        runs = _runs(boxes, columns.pop(boxes.name), errors, (4,))
        counts = runs.counts
        used = np.arange(counts.max(initial=0)) < counts[:, None]
        padded = np.zeros((*used.shape, 4))
        padded[used] = runs.flat
        corners, values = boxes.corners(padded, errors), {}
        for field in schema.per_object:
            own = _runs(field, columns.pop(field.name), errors)
            fits = own.counts == counts
            for row in np.flatnonzero(~fits).tolist():
                cause = f"it has {counts[row]} {boxes.name} and {own.counts[row]} {field.name}"
                errors.setdefault(row, cause)
            values[field] = np.zeros(used.shape + own.flat.shape[1:], own.flat.dtype)
            values[field][used & fits[:, None]] = own.flat[fits.repeat(own.counts)]
        return cls(boxes, corners, counts, values)

    def take(self, rows: Ints) -> "Objects":
        values = {field: own[rows] for field, own in self.values.items()}
        return Objects(self.boxes, self.corners[rows], self.counts[rows], values)

    def moved(self, ops: list[Op], before: Sizes, after: Sizes) -> "Objects":
        assert after.boxes is not None
        values = {field: field.moved(own, ops, before) for field, own in self.values.items()}
        return Objects(self.boxes, after.boxes, self.counts, values)


def _runs(
    field: ObjectField, column: Column, errors: dict[int, str], shape: tuple[int, ...] | None = None
) -> RaggedArray:
    """`shape` is that of each object's value, where the kind fixes it."""
    try:
        runs = RaggedArray.of(column)
        if shape and runs.flat.ndim == 1 and not (runs.counts % shape[0]).any():
            runs = RaggedArray(
                runs.counts // shape[0], runs.flat.reshape(-1, *shape)
            )  # As in a TFRecord.
        if runs.flat.dtype.kind in "biufU" and shape in (None, runs.flat.shape[1:]):
            return runs
    except (TypeError, ValueError):
        pass
    # Some sample is bad, or is not in the form that datasets usually hold.
    good: dict[int, NDArray[Any]] = {}
    for row, value in enumerate(column):
        try:
            if len(own := field.convert(value)):
                shape = own.shape[1:] if shape is None else shape
                good[row] = own.reshape(len(own), *shape)
        except (TypeError, ValueError) as error:
            errors.setdefault(row, f"its {field.name} cannot be read: {error}")
    none = np.zeros((0, *(shape or ())), np.int64)
    return RaggedArray.of([good.get(row, none) for row in range(len(column))])


class Targets(NamedTuple):
    """What goes along with the images of a slice, and forks with them into views."""

    schema: Schema
    #: The masks, maps and further images, by name and row.
    dense: dict[str, dict[int, Any]]
    objects: Objects | None
    #: Inside Views, the fields that a function has added for this view. None before the fork.
    own_fields: dict[str, Column] | None = None
    #: Until the images are turned upright: the EXIF tags that masks and maps have of their own,
    #: and the column BOX_FRAME.
    orientations: Mapping[str, Ints] = MappingProxyType({})
    box_frames: Ints | None = None


def read_targets(schema: Schema, columns: dict[str, Column], errors: dict[int, str]) -> Targets:
    """Takes them out of `columns`. Rows that are in `errors` are not read."""
    dense: dict[str, dict[int, Any]] = {}
    orientations = {}
    for field in schema.dense:
        column, own = columns.pop(field.name), dense.setdefault(field.name, {})
        tags = orientations[field.name] = np.ones(len(column), np.int64)
        for row in sorted(set(range(len(column))) - errors.keys()):
            try:
                own[row], tags[row] = field.read(column[row])
            except ImageError as error:
                errors[row] = str(error)
    frames = columns.pop(BOX_FRAME, None)
    objects = Objects.of(schema, columns, errors) if schema.boxes else None
    frames = None if frames is None else np.array(frames)
    return Targets(schema, dense, objects, None, orientations, frames)
