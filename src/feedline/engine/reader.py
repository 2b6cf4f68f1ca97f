"""The read stage: where samples come from, and at which step they enter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.data.dataset import Dataset
from feedline.data.fetched import Fetched
from feedline.data.ragged import run_indices
from feedline.data.source import split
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


class Tiles(NamedTuple):
    """Stands for a `Fetched` where each sample is a mosaic."""

    #: [samples, 4]: the sample's own index, and those of its partners or else -1.
    indices: Ints
    #: Their `rows` count through the indices that are not -1.
    parts: list[Part]

    def split(self, selections: list[Ints]) -> list["Tiles"]:
        """For each selection of samples, which must ascend. No sample is in two of them."""
        counts = (self.indices >= 0).sum(1)
        tiles = [run_indices((counts.cumsum() - counts)[own], counts[own]) for own in selections]
        found = [Tiles(self.indices[own], []) for own in selections]
        for part in self.parts:
            rows = [np.flatnonzero(np.isin(part.rows, own)) for own in tiles]
            for into, wanted, own, fetched in zip(
                found, tiles, rows, split(part.fetched, rows), strict=True
            ):
                if len(own):
                    into.parts.append(
                        Part(wanted.searchsorted(part.rows[own]), fetched, part.plans)
                    )
        return found


class Mosaics(NamedTuple):
    """Stands for a `Part`."""

    rows: Ints
    fetched: Tiles
    plans: Plans
    hits: NDArray[np.bool_] | None


class Reader:
    """Straight from the data."""

    is_cache = False

    def __init__(self, data: Dataset, plans: Plans) -> None:
        self.data, self.plans = data, plans

    def read(self, indices: Ints, arena: Arena) -> list[Part]:
        """The first of these samples, at least one. They are good until the arena is used again."""
        fetched = self.data.fetch(indices, arena)
        return [Part(np.arange(fetched.count), fetched, self.plans)]

    def read_mosaics(self, indices: Ints, arena: Arena) -> Mosaics:
        """The first of these samples, at least one. `indices` are as in `Tiles`."""
        flat, ends = indices[indices >= 0], (indices >= 0).sum(1).cumsum()
        parts = self.read(flat, arena)
        while (done := sum(len(part.rows) for part in parts)) < ends[0]:  # They are huge.
            more = self.read(flat[done : ends[0]], Arena())
            parts += [part._replace(rows=part.rows + done) for part in more]
        rows = np.arange(ends.searchsorted(done, "right"))
        hits = np.zeros(done, bool)
        for part in parts:
            hits[part.rows] = False if part.hits is None else part.hits
        tiles = Tiles(indices, parts)
        tiles = tiles if done == len(flat) else tiles.split([rows])[0]
        return Mosaics(rows, tiles, self.plans, hits[np.r_[0, ends][rows]])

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
