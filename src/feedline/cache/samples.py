"""Reads samples from a cache of pixels or files, and fills it with those that are missing."""

from dataclasses import replace

import numpy as np

from feedline.cache.blobs import Blobs, Found
from feedline.data.dataset import Dataset
from feedline.data.fetched import Column, Fetched, Group, PackedPixels, deep_images, kept
from feedline.data.source import chain, take
from feedline.engine.reader import Part, Reader
from feedline.engine.slices.prefix import run_prefix
from feedline.io.arena import Arena, Encoded, Stamps, thread_arena
from feedline.plan.cuts import Cut
from feedline.plan.planner import Plans
from feedline.spec import Spec
from feedline.util.rng import Ints

# So that a chunk that meets many misses does not keep one thread busy while the others wait.
_MOST_FILLED_AT_ONCE = 128


class CachedReader(Reader):
    """Keeps the result of a cut's first steps. A sample that cannot be kept runs uncached."""

    is_cache = True

    def __init__(self, data: Dataset, plans: Plans, cut: Cut, spec: Spec, blobs: Blobs) -> None:
        super().__init__(data, plans)
        self._cut, self._spec, self._blobs = cut, spec, blobs
        self._later = plans.of_rest(cut.rest, spec)
        # Labels are small enough to hold. Any other field is still read with its sample.
        self._columns = (
            {name: data.stored_column(name) for name in data.fields}
            if set(data.fields) <= {"label"} and not data.schema.targets
            else None
        )

    def read(self, indices: Ints, arena: Arena) -> list[Part]:
        stamps = self.data.stamps(indices)
        assert stamps is not None
        found = self._blobs.find(indices, stamps)
        hits = np.zeros(len(indices), bool)
        hits[found.rows] = True
        # Nothing would tell a later run that a sample from memory has changed.
        wanted = np.flatnonzero(~hits & (stamps != 0) if self._blobs.path else ~hits)
        if len(wanted) and not self._blobs.full:
            if len(wanted) > _MOST_FILLED_AT_ONCE:
                end, wanted = wanted[_MOST_FILLED_AT_ONCE], wanted[:_MOST_FILLED_AT_ONCE]
                indices, stamps = indices[:end], stamps[:end]
            with thread_arena() as scratch:
                self.fill(indices[wanted], stamps[wanted], scratch)
            found = self._blobs.find(indices, stamps)
            hits[repeats(indices, wanted)] = True

        parts, end = [], len(indices)
        if len(found.rows) < end:
            missing = np.delete(np.arange(end), found.rows)
            (part,) = super().read(indices[missing], arena)
            parts.append(part._replace(rows=missing[part.rows]))
            end = missing[len(part.rows)] if len(part.rows) < len(missing) else end
        if count := int(found.rows.searchsorted(end)):
            rows = found.rows[:count]
            parts.append(Part(rows, self._cached(found, indices[rows]), self._later, hits[rows]))
        return parts

    def require_intact(self) -> None:
        self._blobs.require_intact()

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

    def _cached(self, found: Found, indices: Ints) -> Fetched:
        """The first blobs, which are those of these samples."""
        count = len(indices)
        rows, starts, lengths = np.arange(count), found.starts[:count], found.lengths[:count]
        groups: list[Group] = [Encoded(rows, found.buffer, starts, lengths)]
        if not self._spec.is_encoded:
            pixels = PackedPixels(rows, found.buffer, starts, found.shapes[:count], "uint8")
            groups = self._by_dtype(pixels, lengths)
        fields, errors = self._fields(indices)
        if errors:
            groups = [kept(group, ~np.isin(group.rows, list(errors))) for group in groups]
        return Fetched(count, [group for group in groups if len(group.rows)], fields, errors)

    def _fields(self, indices: Ints) -> tuple[dict[str, Column], dict[int, str]]:
        if self._columns is not None:
            return {name: take(column, indices) for name, column in self._columns.items()}, {}
        parts, errors, start = [], dict[int, str](), 0
        while start < len(indices):
            with thread_arena() as scratch:  # Only the images point into it.
                fetched = self.data.fetch(indices[start:], scratch)
            parts.append(fetched.fields)
            errors |= {start + row: cause for row, cause in fetched.errors.items()}
            start += fetched.count
        return {name: chain([part[name] for part in parts]) for name in parts[0]}, errors

    def _by_dtype(self, pixels: PackedPixels, lengths: Ints) -> list[Group]:
        if self._spec.as_levels().dtype != "uint8":
            return [replace(pixels, dtype="float32")]
        if not (deep := lengths > pixels.shapes.prod(1)).any():
            return [pixels]
        floats = replace(kept(pixels, deep), dtype="float32")
        return [kept(pixels, ~deep), *deep_images(floats, self._spec)]


def repeats(indices: Ints, rows: Ints) -> Ints:
    """Those of the rows whose sample is also in an earlier one of them."""
    return np.delete(rows, np.unique(indices[rows], return_index=True)[1])
