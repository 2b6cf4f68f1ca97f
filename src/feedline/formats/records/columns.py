"""One field of every record, which takes a pass over the data and so is kept in the cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from feedline.data.classes import in_label_order, labels_of
from feedline.data.fetched import Column
from feedline.data.source import chain, gather, take
from feedline.formats.records.fields import Field
from feedline.formats.records.shards import Shards, index_of_files
from feedline.formats.records.values import Taken, Wanted
from feedline.io.arena import Arena
from feedline.io.cache.indexes import Index
from feedline.util.progress import progress
from feedline.util.texts import Texts

_STEP = 8192
#: A column, and the rows that are bad, in which it holds filler.
Checked = tuple[Column, NDArray[np.bool_]]


def cached_column(paths: Sequence[str], shaped_by: Any, read: Callable[[], Checked]) -> Checked:
    """What `read` gives for these files. A column of numbers or of text is read only once."""
    fresh: list[Checked] = []

    def build() -> Index:
        fresh.append(read())
        column, bad = fresh[0]
        if isinstance(column, np.ndarray):
            return Index({"column": column, "bad": bad})
        return Index({"bad": bad}, {"column": Texts.pack(column)} if is_text_column(column) else {})

    index = index_of_files("column-1", paths, shaped_by, build)
    if "column" in index.arrays:
        return index.arrays["column"], index.arrays["bad"]
    if "column" in index.texts:
        return index.texts["column"].tolist(), index.arrays["bad"]
    return fresh[0] if fresh else read()


def is_text_column(column: Column) -> TypeGuard[list[str]]:
    return isinstance(column, list) and all(isinstance(value, str) for value in column)


def plain_column(values: Sequence[Any]) -> Column:
    """Values as JSON has them. Among numbers a missing one is NaN, and among text it is ""."""
    types = set(map(type, values))
    if types <= {str, NoneType} and str in types:
        return [value or "" for value in values]
    if types <= {int, float, bool, NoneType}:
        return gather([np.nan if value is None else value for value in values])
    if any(isinstance(value, list) and are_numbers(value) for value in values):
        return gather([np.asarray(value or [], None if value else np.int64) for value in values])
    return list(values)


def are_numbers(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(value, int | float) for value in values)


def whole_column(
    shards: Shards, wanted: Field, finish: Callable[[Any], Column] | None = None
) -> Checked:
    """`finish` gives the whole column its type, where no part of it can tell."""

    def read() -> Checked:
        take_some, arena, pieces, done = shards.for_column(wanted.wanted), Arena(), [], 0
        bad = np.zeros(len(shards), bool)
        with progress("Reading a column", len(shards)) as advance:
            while done < len(shards):
                indices = np.arange(done, min(done + _STEP, len(shards)))
                taken = take_some(indices, arena)
                pieces.append(wanted.build(taken))
                bad[indices[list(taken.errors)]] = True
                done += taken.count
                advance(taken.count)
        shards.require_unchanged()  # Or else old values would be kept for the new files.
        return finish(chain(pieces)) if finish else chain(pieces), bad

    found = cached_column(shards.paths, [shards.framing, shards.bounds, wanted], read)
    shards.require_unchanged()
    return found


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
    labels, bad = whole_column(shards, origin)
    others = (whole_column(split, origin)[0] for split in other_splits)
    labels, classes = numbered(where, labels, classes, others)
    return StoredLabels(origin, labels, bad), classes


def numbered(
    where: str, names: Column, classes: tuple[str, ...] | None, other_splits: Iterable[Column]
) -> tuple[Column, tuple[str, ...] | None]:
    """Class names as labels, numbered in sorted order over all splits. No name gives -1.

    Other labels stay as they are. `other_splits` is gone through only if the classes are needed.
    """
    if not is_text_column(names):
        return names, classes
    own = sorted(set(filter(None, names)))
    if classes is None:
        found = {name for other in other_splits for name in other if isinstance(name, str)}
        classes = in_label_order(found.union(own) - {""})
    numbers = dict(zip(own, labels_of(where, own, classes), strict=True))
    return np.array([numbers.get(name, -1) for name in names], np.int64), classes
