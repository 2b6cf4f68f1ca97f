"""A source over a table that has a column of image files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.data.fetched import Column, Fetched, joined, without
from feedline.data.source import chain, take
from feedline.fields.schema import is_usual
from feedline.formats.columnar.objects import Objects
from feedline.formats.columnar.row_groups import NO_BYTES
from feedline.formats.columnar.table import Table
from feedline.formats.records.fields import captions_at
from feedline.formats.records.shards import Shards
from feedline.formats.records.source import ShardSource
from feedline.io.arena import Arena, Encoded, Indices
from feedline.io.deferred import Contents
from feedline.io.remote.ranges import Need
from feedline.util.digest import digest

_MEASURED_AT_ONCE = 1024


class TableSource(ShardSource):
    def __init__(
        self,
        table: Table,
        images: Shards,
        columns: Mapping[str, Column | Shards],
        classes: tuple[str, ...] | None,
        name_columns: Sequence[str],
        metadata: Sequence[str],
        objects: Objects | None,
    ) -> None:
        """Small columns are held whole, and the others are read like the images."""
        self.table, self.shards, self.columns = table, images, dict(columns)
        self._objects, per_object = objects, list(objects.columns) if objects else []
        self.fields, self.classes = (*per_object, *columns), classes
        self.kinds = {name: "per_object" for name in per_object if not is_usual(name)}
        self._name_columns, self._metadata = name_columns, tuple(metadata)
        self._cells = {name: own for name, own in columns.items() if isinstance(own, Shards)}

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        headers = self.shards.read_headers(indices, Contents()) if arena.defers else None
        read = headers or self.shards.read(indices, arena)
        indices, data, errors = indices[: read.count], read.data, dict(read.errors)
        if isinstance(data, Encoded):
            errors |= dict.fromkeys(data.rows[data.lengths == 0].tolist(), "its image is empty")
        spare = arena.parts(1)[0]
        fields = {name: self._rows(name, indices, spare, errors) for name in self.columns}
        if self._objects:
            fields |= self._objects.fields(indices, data, errors)
        return Fetched(read.count, [without(data, errors)], fields, errors)

    def metadata(self) -> tuple[str, ...]:
        return self._metadata

    quick_metadata = metadata

    def column(self, name: str) -> Column:
        if self._objects and name in self._objects.columns:
            return self._boxes() if name == "boxes" else self._objects.columns[name]
        if name in self._cells:
            return self._rows(name, np.arange(len(self)), Arena(), {})
        if not isinstance(column := self.columns.get(name), Shards | None):
            return column
        column = self._names() if name == "name" else self.table.column(name)
        self.shards.require_unchanged()
        return column

    def needs(self, indices: Indices) -> list[Need]:
        return [need for own in (self.shards, *self._cells.values()) for need in own.needs(indices)]

    def fingerprint(self) -> str:
        fields = tuple(name for name in self.fields if name not in self._unasked)
        cells = [self.shards, *(self._cells[name] for name in fields if name in self._cells)]
        sources = [own.fingerprint() for own in cells]
        classes = None if self._objects and "label" not in fields else self.classes
        return digest(sources, fields, self.columns.get("label"), classes)

    def _rows(self, name: str, indices: Indices, arena: Arena, errors: dict[int, str]) -> Column:
        column, is_caption = self.columns[name], name == "text" and name in self._unasked
        if not isinstance(column, Shards):
            rows = take(column, indices)
            for row, captions in enumerate(rows if is_caption else ()):
                if not captions:
                    errors.setdefault(row, "it has no caption")
            return rows
        values: list[Any] = []
        while (done := len(values)) < len(indices):
            read, causes = column.read(indices[done:], arena), dict[int, str]()
            for row, cause in read.errors.items():
                is_null = is_caption and cause == NO_BYTES
                causes[row] = "it has no caption" if is_null else f"column {name!r}: {cause}"
            spans = np.zeros((read.count, 2), np.int64)
            spans[read.data.rows] = np.stack([read.data.starts, read.data.lengths], axis=1)
            values += (
                captions_at(read.data.buffer, spans, causes) if is_caption else read.as_bytes()
            )
            for row, cause in causes.items():
                errors.setdefault(done + row, cause)
        return values

    def _boxes(self) -> Column:
        assert self._objects
        pieces, indices, arena = [], np.arange(len(self)), Arena()
        if self._objects.sizes.all() or not self._objects.layout.in_pixels:
            return self._objects.fields(indices, joined({}), {})["boxes"]
        while len(indices):  # Only the images' headers have their sizes.
            read = self.shards.read(indices[:_MEASURED_AT_ONCE], arena)
            pieces.append(self._objects.fields(indices[: read.count], read.data, {})["boxes"])
            indices = indices[read.count :]
        return chain(pieces)

    def _names(self) -> list[str]:
        names = self.shards.numbered_names()
        for better in reversed(self._name_columns):
            pairs = zip(names, self.table.values(better), strict=True)
            names = [old if new in (None, "") else str(new) for old, new in pairs]
        return names
