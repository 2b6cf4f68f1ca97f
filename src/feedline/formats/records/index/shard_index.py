"""The indexes of a dataset's shards, wherever each was found."""

import json
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from feedline.formats.records.index.pages import PagedRows
from feedline.formats.records.index.scanning import Scanned, Summary, names_in, ranges_in
from feedline.formats.records.values import RawSurvey, merged
from feedline.io.arena import Indices
from feedline.util.texts import Texts

#: A pack in the cache folder is mapped, so that processes share it and it may be cleared.
Rows = Indices | PagedRows


class ShardIndex:
    """It takes memory for each shard, and none for each record."""

    def __init__(self, shards: int) -> None:
        self._table = np.full((len(Summary._fields), shards), -1)
        self._packs: list[Rows] = []
        self._surveys: list[str] = []

    @property
    def columns(self) -> Summary:
        return Summary(*self._table)

    def missing(self) -> Indices:
        return np.flatnonzero(self.columns.records < 0)

    def add(
        self, shards: Indices, found: Summary, packs: Sequence[Rows], surveys: list[str]
    ) -> None:
        """`found` has a column for each field, and points into the two lists."""
        self._table[:, shards] = found._replace(
            pack=found.pack + len(self._packs), survey=found.survey + len(self._surveys)
        )
        self._packs += packs
        self._surveys += surveys

    def ranges(self, shards: Indices, numbers: Indices) -> tuple[Indices, Indices]:
        """The offsets and lengths of records, by their numbers in their shards."""
        own = self.columns
        wanted = own.start[shards] + numbers
        if len(self._packs) == 1:
            return ranges_in(self._packs[0][wanted])
        rows, packs = np.empty((len(shards), 2), np.int64), own.pack[shards]
        for pack in np.unique(packs).tolist():
            rows[packs == pack] = self._packs[pack][wanted[packs == pack]]
        return ranges_in(rows)

    def rows_of(self, shard: int) -> Indices:
        own = Summary(*self._table[:, shard].tolist())
        pack: Rows = self._packs[own.pack]
        return pack[own.start : own.start + own.rows]

    def scanned(self, shard: int) -> Scanned:
        own = Summary(*self._table[:, shard].tolist())
        return Scanned(own, self._surveys[own.survey], self.rows_of(shard).tobytes())

    def survey(self) -> RawSurvey:
        numbers = dict.fromkeys(self.columns.survey.tolist())
        surveys: list[RawSurvey] = [json.loads(self._surveys[number]) for number in numbers]
        return reduce(merged, surveys)


class RecordNames(Texts):
    """Reads a shard's names when one of them is asked for."""

    _index: ShardIndex
    _firsts: Indices

    def __init__(self, index: ShardIndex) -> None:
        vars(self).update(_index=index, _firsts=np.append(0, index.columns.records.cumsum()))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> str:
        return self.take(np.array([index]))[0]

    def take(self, indices: Indices) -> list[str]:
        shards = self._firsts.searchsorted(indices, "right") - 1
        order = shards.argsort(kind="stable")
        names = np.empty(len(indices), object)
        for rows in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            if len(rows):
                shard = shards[rows[0]]
                names[rows] = self._of(shard).take(indices[rows] - self._firsts[shard])
        return list(names)

    def digested(self) -> Any:
        """As all the names in one `Texts`."""
        parts = list(map(self._of, range(len(self._firsts) - 1)))
        lengths = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        return [np.concatenate([part.blob for part in parts]), lengths.cumsum()]

    def _of(self, shard: int) -> Texts:
        return names_in(self._index.rows_of(shard), self._firsts[shard + 1] - self._firsts[shard])
