"""A column with an array of any length for each sample, held as one array."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


def run_indices(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The `counts[i]` indices from each `starts[i]` on, end to end."""
    shifts = np.repeat(starts - (counts.cumsum() - counts), counts)
    indices: NDArray[np.int64] = np.arange(len(shifts)) + shifts
    return indices


class RaggedArray:
    """Reads like a list of arrays, but costs Python nothing for each sample until it is so read."""

    def __init__(self, counts: NDArray[np.int64], flat: NDArray[Any]) -> None:
        self.counts, self.flat = counts, flat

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
        return map(self.__getitem__, range(len(self)))

    def copy(self) -> list[NDArray[Any]]:
        return list(RaggedArray(self.counts, self.flat.copy()))

    def take(self, rows: NDArray[np.int64]) -> "RaggedArray":
        counts = self.counts[rows]
        return RaggedArray(counts, self.flat[run_indices(self._starts[rows], counts)])

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        ends: NDArray[np.int64] = self.counts.cumsum()
        return ends - self.counts
