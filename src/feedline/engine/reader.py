"""The read stage: where samples come from, and at which step they enter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.data.dataset import Dataset
from feedline.data.fetched import Fetched
from feedline.engine.slices.slice import SHORT_SLICE
from feedline.io.arena import Arena
from feedline.plan.planner import Plans
from feedline.util.rng import Ints


class Part(NamedTuple):
    """Some of the samples that were read, which enter the pipeline at one step."""

    #: Their positions among the samples asked for, ascending.
    rows: Ints
    fetched: Fetched
    plans: Plans
    #: Which of them were in a cache already.
    hits: NDArray[np.bool_] | None = None


class Reader:
    """Straight from the data."""

    is_cache = False

    def __init__(self, data: Dataset, plans: Plans) -> None:
        self.data, self.plans = data, plans

    def read(self, indices: Ints, arena: Arena) -> list[Part]:
        """The first of these samples, at least one. They are good until the arena is used again."""
        fetched = self.data.fetch(indices, arena)
        return [Part(np.arange(fetched.count), fetched, self.plans)]

    def require_intact(self) -> None:
        """To be called after samples were made, and before they are used."""

    def to_read(self, indices: Ints) -> Ints:
        """Those of the samples that `read` would take from the data."""
        return indices

    @property
    def keeps_what_it_reads(self) -> bool:
        return False


def slice_limit(data: Dataset, plans: Plans) -> int | None:
    """Where whole images are held for every sample, how many may be made at a time."""
    return SHORT_SLICE if plans.has_function or data.schema.has_dense_targets else None
