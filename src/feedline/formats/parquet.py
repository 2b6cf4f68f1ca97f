"""Parquet as Hugging Face writes it, and any other with a column of image files."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data.arrays import as_labels
from feedline.data.fetched import Column, Fetched, without
from feedline.data.source import Source, gather, take
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records import examples
from feedline.formats.records.columns import cached_column, numbered
from feedline.formats.records.finding import ShardFinder
from feedline.formats.records.naming import LABELS, MASKS, NAMES, Layout
from feedline.formats.records.row_groups import ParquetCells, leaf_values, parquet_file
from feedline.formats.records.source import ShardSource
from feedline.io import fs
from feedline.io.arena import Arena, Indices
from feedline.io.file_starts import first_bytes
from feedline.io.remote.ranges import Need
from feedline.util.digest import digest

OPTIONS = frozenset({"image", "label", "mask", "extra"})
#: The only column of TFDS's Parquet, which holds serialised tf.train.Examples.
EXAMPLES = "data"

_FINDER = ShardFinder(
    "Parquet",
    re.compile(r"\.parquet(-\d+-of-\d+)?$", re.IGNORECASE),
    lambda path: first_bytes(path, 4) == b"PAR1",
)
_IMAGES = ("image", "img", "pixel_values", "jpg", "png")


def propose(survey: Survey) -> Iterator[Proposal]:
    request = _in_data_folder(survey)
    # Beside folders of images, Parquet is more likely to be notes about them.
    return _FINDER.propose(request, weak=bool(request.children.folders))


def open_source(request: Request) -> Source:
    request = _in_data_folder(request)
    files = _FINDER.of_split(request)
    others = _FINDER.other_splits(request, files)
    layout = _Layout(request, files[0])
    if list(layout.types) == [EXAMPLES] and layout.bytes_of(EXAMPLES) == EXAMPLES:
        cells = ParquetCells(files, EXAMPLES)
        if cells.survey():
            return examples.open_examples(
                request, cells, (ParquetCells(f, EXAMPLES) for f in others)
            )

    binary = [name for name in layout.types if layout.bytes_of(name)]
    mask = layout.choose("mask", [name for name in (*MASKS, "label") if name in binary])
    pictures = [name for name in binary if name != mask]
    only = pictures if len(pictures) == 1 else []
    image = layout.choose("image", [name for name in _IMAGES if name in pictures] + only)
    if image is None:
        raise FormatError(
            f"{request.where}: which column holds the images is not clear. {layout.listing} "
            "Name it with image=."
        )
    images = layout.cells(files, "image", image)
    if not len(images):
        raise FormatError(f"{request.where} holds no rows")

    columns: dict[str, Column | ParquetCells] = {}
    classes = request.classes
    with_names = [name for name in layout.types if layout.class_names(name)]
    usual = [*LABELS, *(with_names if len(with_names) == 1 else [])]
    if label := layout.choose("label", [name for name in usual if name not in binary]):
        classes = classes or layout.class_names(label)
        labels, elsewhere = _labels(files, label), (_labels(split, label) for split in others)
        columns["label"], classes = numbered(request.where, labels, classes, elsewhere)
    if mask:
        columns["mask"] = layout.cells(files, "mask", mask)
    for name in layout.extras(columns):
        columns[name] = (
            layout.cells(files, "extra", name) if name in binary else _column(_values(files, name))
        )
    images.require_unchanged()
    return ParquetSource(images, columns, layout.name_columns(image), classes)


class ParquetSource(ShardSource):
    def __init__(
        self,
        images: ParquetCells,
        columns: dict[str, Column | ParquetCells],
        name_columns: list[str],
        classes: tuple[str, ...] | None,
    ) -> None:
        self.shards, self.columns, self.name_columns = images, columns, name_columns
        self.fields, self.classes = tuple(columns), classes
        self._cells = [images, *(own for own in columns.values() if isinstance(own, ParquetCells))]

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        read = self.shards.read(indices, arena)
        indices, errors, data = indices[: read.count], dict(read.errors), read.data
        fields: dict[str, Column] = {}
        for name, column in self.columns.items():
            if isinstance(column, ParquetCells):
                fields[name], causes = _all_cells(column, indices, arena.parts(1)[0])
                errors = {
                    row: f"column {name!r}: {cause}" for row, cause in causes.items()
                } | errors
            else:
                fields[name] = take(column, indices)
        errors |= dict.fromkeys(data.rows[data.lengths == 0].tolist(), "its image is empty")
        return Fetched(read.count, [without(data, errors)], fields, errors)

    def column(self, name: str) -> Column:
        column = self.columns.get(name)
        if isinstance(column, ParquetCells):
            return _all_cells(column, np.arange(len(self)), Arena())[0]
        if column is not None:
            return column
        names = self.shards.numbered_names()
        for better in reversed(self.name_columns):
            pairs = zip(names, _values(self.shards.paths, better), strict=True)
            names = [old if new in (None, "") else str(new) for old, new in pairs]
        self.shards.require_unchanged()
        return names

    def needs(self, indices: Indices) -> list[Need]:
        return [need for cells in self._cells for need in cells.needs(indices)]

    def fingerprint(self) -> str:
        sources = [cells.fingerprint() for cells in self._cells]
        return digest(sources, self.fields, self.columns.get("label"), self.classes)


class _Layout(Layout):
    def __init__(self, request: Request, path: str) -> None:
        with parquet_file(path) as file:
            schema = file.schema_arrow
        self.types = dict(zip(schema.names, schema.types, strict=True))
        super().__init__(request, "column", self.types)
        try:
            described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        except ValueError:
            raise FormatError(f"{path}: its Hugging Face description is not JSON") from None
        self._features = described.get("info", {}).get("features", {})

    def bytes_of(self, name: str) -> str | None:
        """The leaf that holds a column's bytes, if it has any."""
        if "bytes" in self._members(name):
            return f"{name}.bytes"
        return name if str(self.types[name]) in ("binary", "large_binary", "binary_view") else None

    def cells(self, files: Sequence[str], argument: str, name: str) -> ParquetCells:
        if leaf := self.bytes_of(name):
            return ParquetCells(files, leaf)
        raise ArgumentError(f"{argument}={name!r} does not hold image files. {self.listing}")

    def class_names(self, name: str) -> tuple[str, ...] | None:
        feature = self._features.get(name, {})
        # Several labels a sample are written as a list around the ClassLabel, in two ways.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        return tuple(map(str, feature.get("names") or ())) or None if is_label else None

    def name_columns(self, image: str) -> list[str]:
        """Where a sample's name may be, best first."""
        paths = [f"{image}.path"] if "path" in self._members(image) else []
        return paths + [name for name in NAMES if name in self.types][:1]

    def _members(self, name: str) -> list[str]:
        type = self.types[name]
        return [type.field(i).name for i in range(type.num_fields)]


def _in_data_folder(request: Request) -> Request:
    """A repository keeps its files in data/, beside a README and perhaps pictures for it."""
    if "data" not in request.children.folders or any(_FINDER.propose(request)):
        return request
    where, folder = (fs.join(parent, "data") for parent in (request.where, request.paths[0]))
    return replace(request, where=where, paths=(folder,))


def _all_cells(
    cells: ParquetCells, indices: Indices, arena: Arena
) -> tuple[list[bytes], dict[int, str]]:
    values: list[bytes] = []
    errors: dict[int, str] = {}
    while len(values) < len(indices):
        read = cells.read(indices[len(values) :], arena)
        errors |= {len(values) + row: cause for row, cause in read.errors.items()}
        values += read.as_bytes()
    return values, errors


def _values(files: Sequence[str], name: str) -> list[Any]:
    """A small column of all files, with None where a row or a whole file has no value."""

    def of_file(path: str) -> list[Any]:
        with parquet_file(path) as file:
            table = file.read([name], use_threads=False)
            rows = file.metadata.num_rows
        return list(leaf_values(table, name).to_pylist() if table.num_columns else [None] * rows)

    return [value for values in fs.each(of_file, files) for value in values]


def _column(values: list[Any]) -> Column:
    if any(isinstance(value, list) and _are_numbers(value) for value in values):
        lists = [np.asarray(value or [], None if value else np.int64) for value in values]
        return gather(lists)
    return gather(values)


def _are_numbers(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, int | float) for value in values)


def _labels(files: Sequence[str], name: str) -> Column:
    def read() -> Column:
        values = _values(files, name)
        if any(isinstance(value, str) for value in values):
            return [value or "" for value in values]
        # -1 is how Hugging Face marks a sample without a label.
        if _are_numbers(numbers := [-1 if value is None else value for value in values]):
            return as_labels(np.array(numbers), None)[0]
        if all(isinstance(value, list) and _are_numbers(value) for value in values if value):
            return _column(values)
        raise FormatError(
            f"{files[0]}: the label {name!r} is neither numbers nor one class name. "
            f"Pass label=False and extra={name!r} to get it as it is."
        )

    return cached_column(files, ["labels", name], lambda: (read(), np.zeros(0, bool)))[0]
