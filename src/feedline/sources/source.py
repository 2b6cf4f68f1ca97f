"""What a format implements, and the helpers that all formats need for it."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.arguments import plain
from feedline.imaging import Raster
from feedline.outputs import DataFolder
from feedline.sources.fetched import Arena, Column, Fetched, Indices, Stamps
from feedline.sources.multi_hot import MultiHot
from feedline.sources.runs import Runs
from feedline.sources.texts import Texts
from feedline.spec import ENCODED, Spec
from feedline.storage.ranges import Access, Need

StoredColumn = Column | Texts | MultiHot


class Source(ABC):
    """Random access to stored samples. A source is immutable, picklable and thread-safe.

    `Dataset` checks indices and column names before they get here.
    """

    #: The image as `fetch` gives it.
    spec: Spec = ENCODED
    #: The name of each label, where the data has names.
    classes: tuple[str, ...] | None = None
    #: The keys of `Fetched.fields`. Integer labels are int64.
    fields: tuple[str, ...] = ()
    #: What was done to the samples before they were stored, above all anything lossy.
    notes: tuple[str, ...] = ()
    #: The folders that `open` took as a whole, in which a new file could become a sample.
    folders: tuple[DataFolder, ...] = ()
    #: Whether `skim` is worth asking.
    can_skim = False
    #: Labels may come as an array from one fetch and as a list from another, by their shapes.
    uneven_labels = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        """At least the first of these samples. There is at least one, and they may repeat."""

    def skim(self, indices: Indices) -> Fetched | None:
        """All these samples, with images that take no memory: `Skimmed`, or `Pixels` that are held
        anyway. None where that would not pay. The causes of its errors need not be exact.
        """
        return None

    @abstractmethod
    def column(self, name: str) -> Column:
        """One of `fields` for every sample, or under "name" a list of what each is called."""

    @abstractmethod
    def locate(self, index: int) -> str:
        """Where a sample is stored: its file, with record number and offset if it has them."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A `digest` of which samples there are and their labels, free of paths and file times.

        It need not notice that a file's content changed: `stamps` does.
        """

    def stamps(self, indices: Indices) -> Stamps | None:
        """A hash of the size and times of each sample's file, now, which caches are checked by.

        Zero for samples that lie in memory. None where nothing tells that a sample has changed.
        """
        return None

    @property
    def accesses(self) -> tuple[Access, ...]:
        """One for each part that `fetch` reads from object storage."""
        return ()

    def needs(self, indices: Indices) -> list[Need]:
        """What `fetch` would ask of object storage for these samples. It reads nothing."""
        return []


def take(column: StoredColumn, indices: Indices) -> Column:
    """Some rows of a column."""
    if isinstance(column, list):
        return [column[index] for index in indices.tolist()]
    return column[indices] if isinstance(column, np.ndarray) else column.take(indices)


def own_copy(value: Any) -> Any:
    """A sample's value that the caller may keep and change."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return copy.deepcopy(value) if isinstance(value, list | dict | tuple | set) else value


def chain(columns: list[Column]) -> Column:
    """Columns end to end."""
    if len(runs := [c for c in columns if isinstance(c, Runs)]) == len(columns) > 0:
        return Runs(*map(np.concatenate, ([r.counts for r in runs], [r.flat for r in runs])))
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    if len(arrays) == len(columns) and len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    return [value for column in columns for value in column]


def gather(values: Sequence[Any]) -> Column:
    """Per-sample values as a column: an array where they are numbers of one shape, else a list."""
    if not values or any(isinstance(value, str | bytes | dict) for value in values):
        return list(values)
    try:
        array = np.asarray(values)
    except ValueError:  # The shapes differ.
        return list(values)
    return array if array.dtype.kind in "biuf" else list(values)


def digest(*parts: Any) -> str:
    """A hash of arrays, `Texts`, bytes, lists of these, and values with a stable repr."""
    total = hashlib.sha256()
    for part in parts:
        part = part.pixels if isinstance(part, Raster) else part
        if isinstance(part, Texts | MultiHot):
            total.update(digest(*vars(part).values()).encode())
        elif isinstance(part, list):
            total.update(digest(*part).encode())
        elif isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(part if isinstance(part, bytes) else ascii(plain(part)).encode())
        total.update(b"\0")
    return total.hexdigest()[:32]
