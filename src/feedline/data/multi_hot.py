"""Several labels for each sample, kept as lists and handed out as rows of 0 and 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.ragged import run_indices
from feedline.io.arena import Indices
from feedline.util.digest import Digestible


@dataclass(frozen=True, eq=False)
class MultiHot(Digestible):
    """Sample i has the labels `labels[bounds[i]:bounds[i + 1]]`, all under `width`."""

    labels: Indices
    bounds: Indices
    width: int

    def digested(self) -> Any:
        return list(vars(self).values())

    def select(self, indices: Indices) -> "MultiHot":
        starts = self.bounds[indices]
        counts = self.bounds[indices + 1] - starts
        bounds = np.concatenate([[0], np.cumsum(counts)])
        return MultiHot(self.labels[run_indices(starts, counts)], bounds, self.width)

    def take(self, indices: Indices) -> NDArray[np.float32]:
        chosen = self.select(indices)
        rows = np.zeros((len(indices), self.width), np.float32)
        rows[chosen._samples(), chosen.labels] = 1
        return rows

    def counts(self) -> Indices:
        """How many samples have each label. A cell may name one twice."""
        distinct = np.unique(self._samples() * self.width + self.labels)
        return np.bincount(distinct % self.width, minlength=self.width)

    @classmethod
    def joined(cls, parts: Sequence["MultiHot"]) -> "MultiHot":
        counts = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        labels = np.concatenate([part.labels for part in parts])
        return cls(labels, np.cumsum(counts), parts[0].width)

    def _samples(self) -> Indices:
        """The sample to which each of `labels` belongs."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
