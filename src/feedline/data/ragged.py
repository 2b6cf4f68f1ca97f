"""A column with an array of any length for each sample, held as one array."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.util.digest import Digestible


def run_indices(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The `counts[i]` indices from each `starts[i]` on, end to end."""
    shifts = np.repeat(starts - (counts.cumsum() - counts), counts)
    indices: NDArray[np.int64] = np.arange(len(shifts)) + shifts
    return indices


@dataclass(eq=False)
class RaggedArray:
    """Reads like a list of arrays, but costs Python nothing for each sample until it is so read."""

    counts: NDArray[np.int64]
    flat: NDArray[Any]

    @classmethod
    def of(cls, arrays: Any) -> "RaggedArray":
        if isinstance(arrays, RaggedArray):
            return arrays
        if isinstance(arrays, np.ndarray):
            rows, each, *shape = arrays.shape
            return cls(np.full(rows, each), arrays.reshape(rows * each, *shape))
        counts = np.fromiter(map(len, arrays), np.int64, len(arrays))
        # An empty list has no dtype or shape to go by.
        return cls(counts, np.concatenate(list(filter(len, arrays)) or arrays))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, row: Any) -> NDArray[Any]:
        return self.flat[self._starts[row] :][: self.counts[row]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter(self.by_row(self.flat))

    def copy(self) -> list[NDArray[Any]] | NDArray[Any]:
        """The column as users get it."""
        return self.by_row(self.flat.copy())

    def by_row(self, flat: Any) -> list[Any]:
        """Cut anything that has one entry for each of `flat`."""
        return [flat[start:end] for start, end in pairwise([0, *self.counts.cumsum().tolist()])]

    def fixed(self, count: int, filler: float) -> NDArray[Any]:
        """[rows, count, ...], with `filler` in the rows that have another length."""
        shape = (len(self), count, *self.flat.shape[1:])
        fits = self.counts == count
        if fits.all():
            return self.flat.reshape(shape)
        rows = np.full(shape, filler, self.flat.dtype)
        rows[fits] = self.flat[np.repeat(fits, self.counts)].reshape(-1, *shape[1:])
        return rows

    def take(self, rows: NDArray[np.int64]) -> Self:
        counts = self.counts[rows]
        return replace(self, counts=counts, flat=self.flat[run_indices(self._starts[rows], counts)])

    @property
    def owners(self) -> NDArray[np.int64]:
        """The row to which each entry of `flat` belongs."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        ends: NDArray[np.int64] = self.counts.cumsum()
        return ends - self.counts


@dataclass(eq=False)
class MultiHot(RaggedArray, Digestible):
    """Several labels for each sample. As rows of 0 and 1, all of them could take gigabytes."""

    #: The number of classes.
    width: int

    def digested(self) -> Any:
        return [self.flat, np.append(0, self.counts.cumsum()), self.width]

    def copy(self) -> NDArray[np.float32]:
        rows = np.zeros((len(self), self.width), np.float32)
        rows[self.owners, self.flat] = 1
        return rows

    def class_counts(self) -> NDArray[np.int64]:
        """How many samples have each label. A cell may name one twice."""
        distinct = np.unique(self.owners * self.width + self.flat)
        return np.bincount(distinct % self.width, minlength=self.width)
