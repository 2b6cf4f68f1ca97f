"""What is known about the samples of tars: from their JSON, or from Parquet files beside them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.errors import FormatError
from feedline.formats.records.columns import Checked, plain_column, whole_column
from feedline.formats.records.shards import Shards
from feedline.formats.tars.beside import ParquetBeside
from feedline.formats.tars.fields import Member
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
        return tuple(dict.fromkeys([*self.beside.names, *self._in_json]))

    def quick_names(self) -> Sequence[str]:
        return self.beside.names

    def column(self, name: str) -> Checked:
        if name in self.beside.names:
            try:
                return self.beside.column(name), np.zeros(len(self.shards), bool)
            except FormatError:
                if name not in self._in_json:
                    raise
        return whole_column(self.shards, _Entry("json", tuple(name.split("."))), plain_column)

    @cached_property
    def _in_json(self) -> list[str]:
        return list(json_entries(self.shards))

    @cached_property
    def beside(self) -> ParquetBeside:
        return ParquetBeside(self.shards.paths, self.shards.bounds, self.keys)


class _Entry(Member):
    """A value of the metadata. The class keeps its cached column apart from that of an extra."""
