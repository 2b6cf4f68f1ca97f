"""The fetch stage: where a slice's samples come from, and at which step they enter."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from feedline.cache.blobs import Blobs, Found
from feedline.plan.cuts import Cut
from feedline.plan.planner import Plans
from feedline.rng import Ints
from feedline.run.prefix import run_prefix
from feedline.run.worker import SHORT_SLICE
from feedline.sources.dataset import Dataset
from feedline.sources.fetched import (
    Arena,
    Encoded,
    Fetched,
    Group,
    Ragged,
    Stamps,
    deep_images,
    kept,
)
from feedline.sources.source import take
from feedline.spec import Spec
from feedline.steps.python import Map


class Part(NamedTuple):
    """Some of the samples asked for, good until the next part is taken."""

    rows: Ints
    fetched: Fetched
    plans: Plans
    #: How many of them were in a cache already.
    hits: int = 0


class Feed:
    """Straight from the data."""

    #: Whether `skim` gives what `parts` would.
    can_skim = True

    def __init__(self, data: Dataset, plans: Plans) -> None:
        self.data, self.plans = data, plans
        self._limit = _slice_limit(data, plans)

    def parts(self, indices: Ints, arena: Arena) -> Iterator[Part]:
        start = 0
        while start < len(indices):
            fetched = self.data.fetch(indices[start : start + self._limit], arena)
            yield Part(np.arange(start, start + fetched.count), fetched, self.plans)
            start += fetched.count

    def skim(self, indices: Ints) -> Fetched | None:
        """See `Source.skim`. Rows with errors must go through `parts`."""
        return self.data.skim(indices)

    def require_intact(self) -> None:
        """To be called after skimmed samples were made, and before they are used."""

    def to_read(self, indices: Ints) -> Ints:
        """Those of the samples that `parts` would read from the data."""
        return indices

    @property
    def keeps_what_it_reads(self) -> bool:
        return False


class CachedFeed(Feed):
    """Keeps the result of a cut's first steps. A sample that cannot be kept runs uncached."""

    can_skim = False

    def __init__(self, data: Dataset, plans: Plans, cut: Cut, spec: Spec, blobs: Blobs) -> None:
        super().__init__(data, plans)
        self._cut, self._spec, self._blobs = cut, spec, blobs
        self._later = plans.of_rest(cut.rest, spec)
        self._hit_limit = _slice_limit(data, self._later)
        # Labels are small enough to hold. Any other field is still read with its sample.
        self._columns = (
            {name: data.column(name) for name in data.fields}
            if set(data.fields) <= {"label"}
            else None
        )

    def parts(self, indices: Ints, arena: Arena) -> Iterator[Part]:
        stamps = self.data.stamps(indices)
        assert stamps is not None
        found = self._blobs.find(indices, stamps)
        cached_before = np.zeros(len(indices), bool)
        cached_before[found.rows] = True
        # Nothing would tell a later run that a sample from memory has changed.
        wanted = ~cached_before & (stamps != 0) if self._blobs.path else ~cached_before
        if wanted.any() and not self._blobs.full:
            self.fill(indices[wanted], stamps[wanted], arena)
            found = self._blobs.find(indices, stamps)

        missing = np.ones(len(indices), bool)
        start = 0
        while start < len(found.rows):
            fetched = self._with_fields(found, start, indices, arena)
            rows = found.rows[start : start + fetched.count]
            start += fetched.count
            if not fetched.errors:
                missing[rows] = False
                yield Part(rows, fetched, self._later, int(cached_before[rows].sum()))
        self._blobs.require_intact()
        if len(rows := np.flatnonzero(missing)):
            for part in super().parts(indices[rows], arena):
                yield part._replace(rows=rows[part.rows])

    def to_read(self, indices: Ints) -> Ints:
        stamps = self.data.stamps(indices)
        assert stamps is not None
        return indices if self._columns is None else indices[~self._blobs.current(indices, stamps)]

    @property
    def keeps_what_it_reads(self) -> bool:
        return self._columns is not None and not self._blobs.full

    def fill(self, indices: Ints, stamps: Stamps, arena: Arena) -> None:
        stamp_of = dict(zip(indices.tolist(), stamps.tolist(), strict=True))
        wanted = np.array(list(stamp_of))
        for prepared in run_prefix(self.data, self._cut.once, self.plans.depth, wanted, arena):
            for index, sample in prepared.samples.items() if prepared.spec == self._spec else ():
                if len(sample["image"]) and index not in prepared.not_by_image:
                    self._blobs.add(index, stamp_of[index], sample["image"])
            if self._blobs.full:
                return

    def _with_fields(self, found: Found, start: int, indices: Ints, arena: Arena) -> Fetched:
        """The blobs from `start` on, as many as go in one slice."""
        own = indices[found.rows[start : start + self._hit_limit]]
        if self._columns is None:
            fetched = self.data.fetch(own, arena)
        else:
            fetched = Fetched(
                len(own), [], {name: take(c, own) for name, c in self._columns.items()}
            )
        rows, part = np.arange(fetched.count), slice(start, start + fetched.count)
        groups: list[Group] = [Encoded(rows, found.buffer, found.starts[part], found.lengths[part])]
        if not self._spec.is_encoded:
            pixels = Ragged(rows, found.buffer, found.starts[part], found.shapes[part], "uint8")
            groups = self._by_dtype(pixels, found.lengths[part])
        return Fetched(fetched.count, groups, fetched.fields, fetched.errors)

    def _by_dtype(self, pixels: Ragged, lengths: Ints) -> list[Group]:
        if self._spec.as_levels().dtype != "uint8":
            return [replace(pixels, dtype="float32")]
        if not (deep := lengths > pixels.shapes.prod(1)).any():
            return [pixels]
        floats = replace(kept(pixels, deep), dtype="float32")
        return [kept(pixels, ~deep), *deep_images(floats, self._spec)]


def _slice_limit(data: Dataset, plans: Plans) -> int:
    has_function = any(isinstance(step, Map) for step in plans.chain.every_step())
    return SHORT_SLICE if has_function or "mask" in data.fields else 1 << 40
