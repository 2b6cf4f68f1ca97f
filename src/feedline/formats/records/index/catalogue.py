"""The list of the shards that have an index, and the writing of their packs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.formats.records.index.scanning import ROW_BYTES, Scanned, Summary
from feedline.io.arena import Indices
from feedline.io.cache.indexes import MAGIC, Index, parse_index, write_index
from feedline.util.texts import Texts

#: A pack starts as other indexes do, by which `feedline cache` knows it.
_PACK_START = MAGIC.ljust(4 * ROW_BYTES, b"\0")
_PACK_NAME = re.compile(r"rows-1-[0-9a-f]{32}")

#: A shard's name, its stamp, and its index.
Addition = tuple[str, int, Scanned]


class Pack(NamedTuple):
    name: str
    rows: int


def new_pack_name() -> str:
    return f"rows-1-{os.urandom(16).hex()}"


@dataclass(frozen=True)
class Catalogue:
    #: The folder that the shards were in, and their names in it.
    root: str
    names: Texts = field(default_factory=lambda: Texts.pack([]))
    #: A `Summary` for each. Its `survey` and `pack` are positions in the two lists.
    table: Indices = field(default_factory=lambda: np.empty((0, len(Summary._fields)), np.int64))
    surveys: list[str] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)

    @classmethod
    def parse(cls, content: NDArray[np.uint8]) -> "Catalogue":
        """Raises ValueError unless it is sound, as one beside the data may come from anyone."""
        try:
            index = parse_index(content)
            facts, names, table = index.facts, index.texts["names"], index.arrays["table"]
            packs = [Pack(str(name), int(rows)) for name, rows in facts["packs"]]
            found = cls(facts["root"], names, table, list(map(str, facts["surveys"])), packs)
            own, sizes = found.columns, np.array([pack.rows for pack in packs], np.int64)
            is_sound = (
                table.dtype == np.int64
                and len(table) == len(names)
                and all(_PACK_NAME.fullmatch(pack.name) for pack in packs)
                and (np.minimum(own.survey, own.pack) >= 0).all()
                and (own.survey < len(found.surveys)).all()
                and ((own.records >= 0) & (own.records <= own.rows)).all()
                and ((own.start >= 0) & (own.start <= sizes[own.pack] - own.rows)).all()
            )
        except (LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            is_sound = False
        if not is_sound:
            raise ValueError("it is damaged, or from another version")
        return found

    def write(self, file: IO[bytes]) -> None:
        facts = {"root": self.root, "surveys": self.surveys, "packs": self.packs}
        write_index(file, Index({"table": self.table}, {"names": self.names}, facts))

    @property
    def columns(self) -> Summary:
        return Summary(*self.table.T)

    def entries_of(self, names: Texts) -> Indices:
        """Each name's position, or -1."""
        if all(map(np.array_equal, names.digested(), self.names.digested())):
            return np.arange(len(names))
        known = {name: entry for entry, name in enumerate(self.names.tolist())}
        return np.array([known.get(name, -1) for name in names.tolist()], np.int64)

    def only(self, entries: Indices) -> "Catalogue":
        """Without the other shards, and without the packs and surveys that only they need."""
        table = self.table[entries]
        own = Summary(*table.T)
        packs, own.pack[:] = np.unique(own.pack, return_inverse=True)
        surveys, own.survey[:] = np.unique(own.survey, return_inverse=True)
        return Catalogue(
            self.root,
            Texts.pack(self.names.take(entries)),
            table,
            [self.surveys[number] for number in surveys],
            [self.packs[number] for number in packs],
        )

    def with_pack(
        self, name: str, file: IO[bytes], additions: Iterator[Addition], most_bytes: float = np.inf
    ) -> "Catalogue":
        """Writes the shards' rows until the pack is full. They replace those of the same names."""
        file.write(_PACK_START)
        surveys = {survey: number for number, survey in enumerate(self.surveys)}
        names, numbers = [], bytearray()
        for shard, stamp, (summary, survey, rows) in additions:
            summary = summary._replace(
                stamp=stamp,
                survey=surveys.setdefault(survey, len(surveys)),
                pack=len(self.packs),
                start=file.tell() // ROW_BYTES,
            )
            names.append(shard)
            numbers += np.array(summary, np.int64).tobytes()
            file.write(rows)
            if file.tell() >= most_bytes:
                break
        names = [*self.names.tolist(), *names]
        added = np.frombuffer(numbers, np.int64).reshape(-1, len(Summary._fields))
        packs = [*self.packs, Pack(name, file.tell() // ROW_BYTES)]
        table = np.concatenate([self.table, added])
        latest = {shard: entry for entry, shard in enumerate(names)}
        entries = np.array([latest[shard] for shard in sorted(latest)], np.int64)
        return Catalogue(self.root, Texts.pack(names), table, list(surveys), packs).only(entries)
