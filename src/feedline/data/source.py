"""What a format implements, and the helpers that all formats need for it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import Context
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column, Fetched, kept
from feedline.data.headers import HeaderIndex, Headers
from feedline.data.origins import Origins
from feedline.data.ragged import MultiHot, RaggedArray
from feedline.data.shares import Shares
from feedline.fields.schema import Kinds, is_usual
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.file_reader import Read
from feedline.io.remote.ranges import Access, Need
from feedline.spec import ENCODED, Spec
from feedline.util.forks import PerProcess
from feedline.util.outputs import DataFolder
from feedline.util.texts import TextLists, Texts

StoredColumn = Column | Texts | TextLists
_EXAMPLE_TRIES = 4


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
    #: The kinds of those fields whose names do not imply them.
    kinds: Kinds = MappingProxyType({})
    #: What the user calls the main image. Samples and batches have it under this name too.
    image_name: str | None = None
    #: What was done to the samples before they were stored, above all anything lossy.
    notes: tuple[str, ...] = ()
    #: For `inspect`: what `open` found, where the labels come from, and for each other way to
    #: open the path its call and what that finds.
    evidence = label_origin = ""
    alternatives: tuple[tuple[str, str], ...] = ()
    #: The folders that `open` took as a whole, in which a new file could become a sample.
    folders: tuple[DataFolder, ...] = ()
    #: A field may be an array from one fetch and a list from another, by the shapes that turn up.
    #: Each fetch must then be for one batch.
    uneven = False
    #: Whether `fetch` calls the user's code, which must not run before its batch is due.
    runs_users_code = False
    #: For a mixture, how much a loader delivers of each part.
    shares: Shares = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        """At least the first of these samples. There is at least one, and they may repeat."""

    def example(self) -> dict[str, Any]:
        """A sample's values, to tell the kinds that neither `kinds` nor a name gives."""
        if not len(self) or all(name in self.kinds or is_usual(name) for name in self.fields):
            return {}
        # Apart from any pass, so as not to use up what it has read ahead.
        fetched = Context().run(self.fetch, np.arange(min(len(self), _EXAMPLE_TRIES)), Arena())
        for row, image in sorted(fetched.copied_images().items()):
            return {"image": image} | {name: own[row] for name, own in fetched.fields.items()}
        return {}

    @abstractmethod
    def column(self, name: str) -> Column:
        """One of `fields` or `metadata` for every sample, or under "name" what each is called."""

    def metadata(self) -> tuple[str, ...]:
        """The names of values that are stored with the samples, though no batch has them."""
        return ()

    @abstractmethod
    def locate(self, index: int) -> str:
        """Where a sample is stored: its file, with record number and offset if it has them."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A `digest` of which samples there are and their labels, free of paths and file times.

        It need not notice that a file's content changed: `stamps` does.
        """

    def first_fingerprint(self) -> str:
        """The fingerprint that 0.1.0 gave, for its states. It may take time for each sample."""
        return self.fingerprint()

    def sizes(self, indices: Indices) -> Indices:
        """Each upright image's height and width, or zeros if it cannot be read. Decodes nothing.

        A format whose metadata has the sizes overrides this, and need not read the headers.
        """
        if not self.spec.is_encoded and None not in self.spec.shape[:2]:
            return np.tile(np.array(self.spec.shape[:2], np.int64), (len(indices), 1))
        headers = self._headers(indices).astype(np.int64)
        return np.where(headers[:, 2:], headers[:, 1::-1], headers[:, :2])

    def is_turned(self, indices: Indices) -> NDArray[np.bool_]:
        """Which images are stored with their height and width swapped, as an EXIF tag says."""
        return self._headers(indices)[:, 2].astype(bool)

    def origins(self, indices: Indices) -> Origins | None:
        """What a store's steps did to these images. None where all are the originals."""
        return None

    def image_starts(self, indices: Indices, count: int, arena: Arena) -> Read | None:
        """The first `count` bytes of the first few of these image files, if that saves reading.

        A sample whose row is missing is fetched whole, and so are all if this gives None.
        """
        return None

    def _headers(self, indices: Indices) -> Headers:
        return self._header_index.get(HeaderIndex).take(self, indices)

    @cached_property
    def _header_index(self) -> PerProcess[HeaderIndex]:
        return PerProcess()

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


def select(column: StoredColumn, indices: Indices) -> Column:
    """Some rows of a column."""
    if isinstance(column, list):
        return list(map(column.__getitem__, indices.tolist()))
    return column[indices] if isinstance(column, np.ndarray) else column.take(indices)


def dense(column: Column) -> Column:
    """Several labels a sample are lists in a whole column, and rows of 0 and 1 in a batch."""
    return column.copy() if isinstance(column, MultiHot) else column


def take(column: StoredColumn, indices: Indices) -> Column:
    """Some rows of a column, for a batch."""
    return dense(select(column, indices))


def split(fetched: Fetched, selections: list[Indices]) -> list[Fetched]:
    """A `Fetched` for each selection of rows. No row is in two of them."""
    if len(selections) == 1 and len(selections[0]) == fetched.count:
        return [fetched]
    owners, places = np.full((2, fetched.count), -1)
    parts = []
    for number, rows in enumerate(selections):
        owners[rows], places[rows] = number, np.arange(len(rows))
        fields = {name: take(column, rows) for name, column in fetched.fields.items()}
        parts.append(Fetched(len(rows), [], fields))
    for group in fetched.images:
        own = owners[group.rows]
        for number in set(own.tolist()) - {-1}:
            parts[number].images.append(kept(group, own == number, places[group.rows]))
    for row, cause in fetched.errors.items():
        if owners[row] >= 0:
            parts[owners[row]].errors[int(places[row])] = cause
    return parts


def own_copy(value: Any) -> Any:
    """A sample's value that the caller may keep and change."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return copy.deepcopy(value) if isinstance(value, list | dict | tuple | set) else value


def chain(columns: list[Column]) -> Column:
    """Columns end to end."""
    runs = [column for column in columns if isinstance(column, RaggedArray)]
    if len(runs) == len(columns) and len({getattr(run, "width", None) for run in runs}) == 1:
        counts, flats = [run.counts for run in runs], [run.flat for run in runs]
        return replace(runs[0], counts=np.concatenate(counts), flat=np.concatenate(flats))
    columns = list(map(dense, columns))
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
