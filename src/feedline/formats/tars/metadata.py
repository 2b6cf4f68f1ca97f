"""What is known about the samples of tars: from their JSON, or from Parquet files beside them."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.errors import FormatError, MissingExtraError
from feedline.formats.columnar.table import ParquetTable, column_of
from feedline.formats.records.columns import Checked, cached_column, plain_column, whole_column
from feedline.formats.records.shards import Shards
from feedline.formats.tars.fields import Member
from feedline.io import fs
from feedline.util.texts import Texts


def json_entries(shards: Shards) -> dict[str, Any]:
    """Each value in the first samples' JSON, by its keys joined with dots."""

    def leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict) and len(path) < 8:
            for key, child in node.items():
                yield from leaves(child, (*path, key)) if "." not in key else ()
        elif path:
            yield ".".join(path), node

    member = Member("json")
    found = [leaf for own in member.values(shards.peek(member.wanted)) for leaf in leaves(own, ())]
    return dict(found) | {name: value for name, value in reversed(found) if value is not None}


@dataclass(frozen=True)
class TarMetadata:
    shards: Shards
    #: Each sample's key.
    keys: Texts

    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._in_parquet, *self._in_json]))

    def column(self, name: str) -> Checked:
        if name in self._in_parquet:
            try:
                files = [*self.shards.paths, *self._parquet_files]
                return cached_column(files, ["beside", name], lambda: self._joined(name))
            except FormatError:
                if name not in self._in_json:
                    raise
        return whole_column(self.shards, _Entry("json", tuple(name.split("."))), plain_column)

    @cached_property
    def _in_json(self) -> list[str]:
        return list(json_entries(self.shards))

    @cached_property
    def _parquet_files(self) -> list[str]:
        """As img2dataset writes 00000.parquet beside 00000.tar."""
        return [
            fs.join(
                fs.parent(path), re.sub(r"(\.tar)?\.\w+$", "", os.path.basename(path)) + ".parquet"
            )
            for path in self.shards.paths
        ]

    @cached_property
    def _in_parquet(self) -> Sequence[str]:
        files = self._parquet_files
        with contextlib.suppress(FormatError, MissingExtraError):
            if fs.is_file(files[0]) and all(fs.each(fs.is_file, files)):
                names: list[str] = ParquetTable(files[:1]).schema.names
                return names if "key" in names else ()
        return ()

    def _joined(self, name: str) -> Checked:
        """By key, since downloads that failed have a row and no sample."""
        import pyarrow as pa
        import pyarrow.compute as pc

        table, pieces = ParquetTable(self._parquet_files), []
        bounds = pairwise(self.shards.bounds.tolist())
        for path, (first, end), (keys, values) in zip(
            table.paths, bounds, table.of_each_file(["key", name]), strict=True
        ):
            own = [key.rpartition("/")[2] for key in self.keys.take(np.arange(first, end))]
            rows = pc.index_in(pa.array(own, pa.string()), keys.cast(pa.string()))
            if rows.null_count:
                lost = own[rows.to_pylist().index(None)]
                raise FormatError(f"{path} has no row for the sample {lost!r} of the tar beside it")
            pieces.append(values.take(rows))
        return column_of(pieces), np.zeros(len(self.shards), bool)


class _Entry(Member):
    """A value of the metadata. The class keeps its cached column apart from that of an extra."""
