"""What Parquet files, Arrow files and Hugging Face's objects have in common."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np

from feedline.data.fetched import Column
from feedline.errors import FormatError
from feedline.formats.columnar.row_groups import ParquetCells, leaf_values, parquet_file
from feedline.formats.records.columns import cached_column, plain_column
from feedline.formats.records.shards import Shards
from feedline.io import fs

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Table(ABC):
    """A column is named as "name", or as "name.member" within a struct."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = list(paths)

    @property
    @abstractmethod
    def schema(self) -> Any:
        """A pyarrow.Schema."""

    @abstractmethod
    def pieces(self, column: str) -> Iterable[Any]:
        """The Arrow arrays of a column that is small enough to read whole."""

    @abstractmethod
    def cells(self, column: str) -> Shards:
        """Random access to a column of bytes or text."""

    def values(self, column: str) -> list[Any]:
        try:
            return [value for piece in self.pieces(column) for value in piece.to_pylist()]
        except UnicodeDecodeError:
            raise FormatError(f"{self.paths[0]}: the column {column!r} is not UTF-8") from None

    def column(self, name: str) -> Column:
        return self.cached(["column", name], lambda: column_of(self.pieces(name)))

    def cached(self, shaped_by: Any, read: Callable[[], Column]) -> Column:
        return cached_column(self.paths, shaped_by, lambda: (read(), np.zeros(0, bool)))[0]

    @cached_property
    def features(self) -> dict[str, Any]:
        """Hugging Face's description of the columns, if there is one."""
        try:
            described = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
            return dict(described.get("info", {}).get("features") or {})
        except (ValueError, AttributeError, TypeError):
            raise FormatError(
                f"{self.paths[0]}: its Hugging Face description is not JSON"
            ) from None


class ParquetTable(Table):
    """Hive's partitions, which are folders named like `label=cat`, count as columns."""

    @cached_property
    def schema(self) -> Any:
        with parquet_file(self.paths[0]) as file:
            schema = file.schema_arrow
        import pyarrow as pa

        for name, values in self._partitions.items():
            if name not in schema.names:
                schema = schema.append(pa.field(name, pa.array(values).type))
        return schema

    def pieces(self, column: str) -> Iterable[Any]:
        return (values for (values,) in self.of_each_file([column]))

    def of_each_file(self, columns: list[str]) -> Iterable[list[Any]]:
        """With nulls where a file lacks a column."""
        import pyarrow as pa

        numbers = {path: number for number, path in enumerate(self.paths)}

        def read(path: str) -> list[Any]:
            arrays = []
            with parquet_file(path) as file:
                for name in columns:
                    if (table := file.read([name], use_threads=False)).num_columns:
                        arrays.append(leaf_values(table, name).combine_chunks())
                    else:
                        value = self._partitions.get(name, {numbers[path]: None})[numbers[path]]
                        arrays.append(pa.repeat(value, file.metadata.num_rows))
            return arrays

        return fs.each(read, self.paths)

    def cells(self, column: str) -> Shards:
        return ParquetCells(self.paths, column)

    @cached_property
    def _partitions(self) -> dict[str, Any]:
        """Each file's value for each key: numbers where all are whole numbers, or else text."""
        found = [partition_of(fs.parent(path)) for path in self.paths]
        columns: dict[str, Any] = {name: [own.get(name) for own in found] for name in found[0]}
        for name, values in columns.items():
            if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in filter(None, values)):
                columns[name] = [int(value) if value else None for value in values]
        return columns


def class_names_of(feature: Any) -> tuple[str, ...] | None:
    """Of a ClassLabel in Hugging Face's description, or of a list of them."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature.get("feature", feature) if isinstance(feature, dict) else None
    is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return tuple(map(str, feature.get("names") or ())) or None if is_label else None


def partition_of(folder: str) -> dict[str, str | None]:
    """The keys and values in a folder's name and in those directly above it, innermost first."""
    if not (found := _PARTITION.fullmatch(os.path.basename(folder))):
        return {}
    value = None if found[2] == _NO_VALUE else unquote(found[2])
    return {unquote(found[1]): value} | partition_of(fs.parent(folder))


def column_of(pieces: Iterable[Any]) -> Column:
    """Arrow arrays end to end. Among numbers a missing one is NaN, and among text it is ""."""
    from pyarrow import types

    pieces = list(pieces)
    are_numbers = (types.is_integer, types.is_floating, types.is_boolean, types.is_null)
    if not pieces or not all(any(test(own.type) for test in are_numbers) for own in pieces):
        return plain_column([value for piece in pieces for value in piece.to_pylist()])
    filled = (own.cast("float64", safe=False) if own.null_count else own for own in pieces)
    column = np.concatenate(
        [own.to_numpy(zero_copy_only=False) for own in filled if len(own)] or [[]]
    )
    return (
        column
        if column.dtype == bool
        else column.astype(np.float64 if column.dtype.kind == "f" else np.int64)
    )
