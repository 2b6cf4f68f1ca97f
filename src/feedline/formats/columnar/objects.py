"""Hugging Face's `objects` column: for each image a dict of lists, or a list of dicts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import BOX_FRAME, Column, Group
from feedline.data.ragged import RaggedArray, run_indices
from feedline.errors import ArgumentError
from feedline.formats.annotations.boxes import BoxLayout, box_layout
from feedline.formats.annotations.images import header_sizes
from feedline.formats.annotations.metadata import BOX_KEYS, CLASS_KEYS
from feedline.formats.columnar.table import Table, class_names_of, column_of
from feedline.formats.discovery.request import Request
from feedline.formats.records.columns import numbered
from feedline.formats.records.shards import Shards
from feedline.io.arena import Arena, Indices
from feedline.util.digest import Digestible

#: The images whose headers are read to tell the format of the boxes, if no column has their sizes.
_MEASURED_IMAGES = 200
_COUNTS = "/counts"


@dataclass(frozen=True, eq=False)
class Objects(Digestible):
    """Boxes become fractions when they are fetched, since only the image may have its size."""

    #: Each box's four numbers as they are stored, and the values that go with it.
    columns: Mapping[str, RaggedArray]
    layout: BoxLayout
    #: Each image's height and width, or zeros where the table does not state them.
    sizes: Indices

    def digested(self) -> Any:
        return [self.layout, *([own.counts, own.flat] for own in self.columns.values())]

    def fields(self, indices: Indices, images: Group, errors: dict[int, str]) -> dict[str, Column]:
        """`errors` gains the rows that have a bad object."""
        rows = {name: column.take(indices) for name, column in self.columns.items()}
        stored, frames = rows["boxes"], self.sizes[indices]
        owners, sizes = stored.owners, frames
        if self.layout.in_pixels and not frames.all():
            sizes = np.where(
                frames.all(axis=1, keepdims=True), frames, _measured(images, len(indices))
            )
        boxes, causes = self.layout.boxes(stored.flat, sizes[owners])
        if "box_labels" in rows:
            lacking = np.flatnonzero(rows["box_labels"].flat < 0).tolist()
            causes = dict.fromkeys(lacking, "one of its boxes has no class") | causes
        for number, cause in causes.items():
            # An image that has no size is damaged, which its decoding will say.
            if sizes[owners[number]].all() or not self.layout.in_pixels:
                errors.setdefault(int(owners[number]), cause)
        return {**rows, "boxes": RaggedArray(stored.counts, boxes), BOX_FRAME: frames}


def members_of(type: Any) -> dict[str, Any]:
    """The keys that each object has in a column of this type, with the types of their values."""
    is_list = hasattr(type, "value_type")
    struct = type.value_type if is_list else type
    fields = (
        [struct.field(n) for n in range(struct.num_fields)] if "struct" in str(struct)[:6] else []
    )
    if is_list:
        return {field.name: field.type for field in fields}
    return {own.name: own.type.value_type for own in fields if hasattr(own.type, "value_type")}


def box_key(type: Any) -> str | None:
    members = members_of(type)
    return next((key for key in BOX_KEYS if hasattr(members.get(key), "value_type")), None)


def read_objects(
    request: Request, table: Table, name: str, images: Shards, other_splits: Iterable[Table]
) -> tuple[Objects, tuple[str, ...] | None]:
    """The objects, and the names of their classes."""
    options, stored = request.options, _Stored(table, name)
    counts, members = np.asarray(stored[_COUNTS]), stored.members
    columns = {"boxes": np.asarray(stored[stored.box_key])}
    classes = request.classes
    if key := next((key for key in CLASS_KEYS if key in members), None):
        classes = classes or class_names_of(_feature(table.features.get(name), key))
        others = (_Stored(split, name)[key] for split in other_splits)
        labels, classes = numbered(request.where, stored[key], classes, others)
        columns["box_labels"] = np.nan_to_num(_numbers(key, labels), nan=-1).astype(np.int64)
    wanted = [
        key for key in options.get("extra", ()) if key in members and key not in table.schema.names
    ]
    crowd_key = next((key for key in ("iscrowd", "is_crowd") if key in members), None)
    is_crowd = (
        _numbers("iscrowd", stored[crowd_key]) > 0 if crowd_key else np.zeros(counts.sum(), bool)
    )
    columns |= {key: _numbers(key, stored[key]) for key in wanted}
    if options.get("crowd"):
        columns["iscrowd"] = is_crowd.astype(np.int64)

    sizes = np.zeros((len(counts), 2), np.int64)
    if {"height", "width"} <= set(table.schema.names):
        sides = [_numbers(side, table.column(side)) for side in ("height", "width")]
        sizes = np.nan_to_num(np.stack(sides, 1)).clip(0, 1 << 31).astype(np.int64)
    boxes = RaggedArray(counts, columns["boxes"])
    areas = _numbers("area", stored["area"]) if "area" in members else None
    layout = _layout(f"{request.where}, column {name!r},", boxes, areas, sizes, images, options)
    if not options.get("crowd") and is_crowd.any():
        counts = np.bincount(boxes.owners[~is_crowd], minlength=len(counts))
        columns = {key: own[~is_crowd] for key, own in columns.items()}
    return Objects(
        {key: RaggedArray(counts, own) for key, own in columns.items()}, layout, sizes
    ), classes


class _Stored:
    """Each key's values for all objects, end to end. The column is read at most once for them."""

    def __init__(self, table: Table, name: str) -> None:
        type = table.schema.field(name).type
        self._table, self._name, self.members = table, name, members_of(type)
        self.box_key = box_key(type) or ""
        self._pieces = cache(lambda: [self._lists(piece) for piece in table.pieces(name)])

    def __getitem__(self, key: str) -> Column:
        return self._table.cached(["objects", self._name, key], lambda: self._read(key))

    def _lists(self, piece: Any) -> dict[str, tuple[Indices, Any]]:
        """For each key of boxes, numbers or text: each image's count, and the values."""
        piece = piece.combine_chunks() if hasattr(piece, "chunks") else piece
        keys = [k for k, type in self.members.items() if k == self.box_key or not type.num_fields]
        if hasattr(piece.type, "value_type"):
            counts, struct = _unnested(piece)
            values = dict(zip((field.name for field in struct.type), struct.flatten(), strict=True))
            return {key: (counts, values[key]) for key in keys}
        lists = dict(zip((field.name for field in piece.type), piece.flatten(), strict=True))
        return {key: _unnested(lists[key]) for key in keys}

    def _read(self, key: str) -> Column:
        import pyarrow as pa

        pieces = self._pieces()
        if key == _COUNTS:
            return np.concatenate([own[self.box_key][0] for own in pieces])
        if key == self.box_key:
            return np.concatenate([_four_numbers(own[key][1]) for own in pieces])
        aligned = []
        for own in pieces:
            if key not in own:
                raise ArgumentError(f"{key!r} in {self._name!r} is not a number for each object")
            (counts, values), wanted = own[key], own[self.box_key][0]
            # Where an image has not one value for each box, all its boxes get a null.
            starts = np.where(counts == wanted, counts.cumsum() - counts, 0)
            misfits = np.repeat(counts != wanted, wanted)
            aligned.append(values.take(pa.array(run_indices(starts, wanted), mask=misfits)))
        return column_of(aligned)


def _unnested(lists: Any) -> tuple[Indices, Any]:
    import pyarrow.compute as pc

    counts = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    return counts, pc.list_flatten(lists)


def _four_numbers(boxes: Any) -> NDArray[np.float64]:
    """NaN for a box that has more or fewer."""
    counts, numbers = _unnested(boxes)
    flat = numbers.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    return RaggedArray(counts, flat).fixed(4, np.nan)


def _numbers(key: str, column: Column) -> NDArray[Any]:
    if isinstance(column, np.ndarray):
        return column
    if len(column):
        raise ArgumentError(f"{key!r} must hold numbers, and not {column[0]!r}")
    return np.zeros(0, np.int64)


def _feature(described: Any, key: str) -> Any:
    """One key's description, whichever of Hugging Face's spellings the lists have."""
    described = described[0] if isinstance(described, list) and described else described
    return described.get("feature", described).get(key) if isinstance(described, dict) else None


def _measured(images: Group, count: int) -> Indices:
    sizes = np.zeros((count, 2), np.int64)
    sizes[images.rows] = header_sizes(images)[0]
    return sizes


def _layout(
    where: str,
    boxes: RaggedArray,
    areas: NDArray[Any] | None,
    sizes: Indices,
    images: Shards,
    options: Mapping[str, Any],
) -> BoxLayout:
    """The column has no usual format, so the numbers must tell."""
    if (format := options.get("box_format")) is not None or not len(boxes.flat):
        return box_layout(where, boxes.flat, None, format)
    known = sizes.copy()
    if not sizes[boxes.counts > 0].all(axis=1).any():
        rows, arena = np.flatnonzero(boxes.counts)[:_MEASURED_IMAGES], Arena()
        while len(rows):
            read = images.read(rows, arena)
            known[rows[: read.count]], rows = _measured(read.data, read.count), rows[read.count :]
    each = known[boxes.owners]
    usable = each.all(axis=1)
    usual = None if areas is None else _format_by_area(boxes.flat, areas)
    if not usable.any():
        return box_layout(where, boxes.flat, None, None, usual)
    return box_layout(where, boxes.flat[usable], each[usable], None, usual)


def _format_by_area(numbers: NDArray[Any], areas: NDArray[Any]) -> str | None:
    """Where the stated areas are those of the boxes under one reading, and not under the other."""
    sides = {"xywh": numbers[:, 2:], "xyxy": numbers[:, 2:] - numbers[:, :2]}
    fits = [
        name for name, own in sides.items() if np.isclose(own.prod(1), areas, 0.02).mean() > 0.8
    ]
    return fits[0] if len(fits) == 1 else None
