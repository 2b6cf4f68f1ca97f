"""One field of every record, which takes a pass over the data and so is kept in the cache."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.classes import in_label_order, labels_of
from feedline.data.fetched import Column
from feedline.data.source import chain, take
from feedline.formats.records.fields import Field
from feedline.formats.records.shards import Shards, index_of_files
from feedline.formats.records.values import Taken, Wanted
from feedline.io.arena import Arena
from feedline.io.cache.indexes import Index
from feedline.util.progress import progress
from feedline.util.texts import Texts

_STEP = 8192


def whole_column(shards: Shards, wanted: Field) -> tuple[Column, NDArray[np.bool_]]:
    """The column, and the rows that are bad, in which it holds filler."""
    uncached: list[Column] = []

    def build() -> Index:
        column, bad = _read_column(shards, wanted)
        shards.require_unchanged()  # Or else old values would be kept for the new files.
        if isinstance(column, np.ndarray):
            return Index({"column": column, "bad": bad})
        if isinstance(column, list) and all(isinstance(value, str) for value in column):
            return Index({"bad": bad}, {"column": Texts.pack(column)})
        uncached.append(column)
        return Index({"bad": bad})

    index = index_of_files("column-1", shards.paths, [shards.framing, shards.bounds, wanted], build)
    shards.require_unchanged()
    if "column" in index.arrays:
        return index.arrays["column"], index.arrays["bad"]
    if "column" in index.texts:
        return index.texts["column"].tolist(), index.arrays["bad"]
    return (uncached[0], index.arrays["bad"]) if uncached else _read_column(shards, wanted)


def _read_column(shards: Shards, wanted: Field) -> tuple[Column, NDArray[np.bool_]]:
    arena, pieces, done = Arena(), [], 0
    bad = np.zeros(len(shards), bool)
    with progress("Reading a column", len(shards)) as advance:
        while done < len(shards):
            indices = np.arange(done, min(done + _STEP, len(shards)))
            taken = shards.take(indices, arena, wanted.wanted)
            pieces.append(wanted.build(taken))
            bad[indices[list(taken.errors)]] = True
            done += taken.count
            advance(taken.count)
    return chain(pieces), bad


@dataclass(frozen=True, eq=False)
class StoredLabels:
    """Labels that take more than a native look-up, worked out once when the data is opened."""

    origin: Field
    labels: Column = field(repr=False)
    bad: NDArray[np.bool_] = field(repr=False)

    @property
    def wanted(self) -> list[Wanted]:
        return self.origin.wanted

    def build(self, taken: Taken) -> Column:
        if self.bad[taken.indices].any():
            self.origin.build(taken)  # Says what is wrong with those rows.
        return take(self.labels, taken.indices)


def stored_labels(
    where: str,
    shards: Shards,
    origin: Field,
    classes: tuple[str, ...] | None,
    other_splits: Iterable[Shards],
) -> tuple[StoredLabels, tuple[str, ...] | None]:
    """`other_splits` is gone through only if the labels are names and `classes` is None."""
    labels, bad = whole_column(shards, origin)
    if isinstance(labels, list) and all(isinstance(label, str) for label in labels):
        others = (whole_column(split, origin)[0] for split in other_splits)
        labels, classes = numbered(where, labels, classes, others)
    return StoredLabels(origin, labels, bad), classes


def numbered(
    where: str, names: list[Any], classes: tuple[str, ...] | None, other_splits: Iterable[Column]
) -> tuple[Column, tuple[str, ...]]:
    """Class names as labels, numbered in sorted order over all splits. No name gives -1."""
    own = sorted(set(filter(None, names)))
    if classes is None:
        found = {name for other in other_splits for name in other if isinstance(name, str)}
        classes = in_label_order(found.union(own) - {""})
    numbers = dict(zip(own, labels_of(where, own, classes), strict=True))
    return np.array([numbers.get(name, -1) for name in names], np.int64), classes
