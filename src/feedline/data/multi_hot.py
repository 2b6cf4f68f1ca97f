"""Several labels for each sample, kept as lists and handed out as rows of 0 and 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    def take(self, indices: Indices) -> NDArray[np.float32]:
        starts = self.bounds[indices]
        counts = self.bounds[indices + 1] - starts
        places = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        rows = np.zeros((len(indices), self.width), np.float32)
        rows[np.repeat(np.arange(len(indices)), counts), self.labels[places]] = 1
        return rows
