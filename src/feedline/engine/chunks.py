"""Reads and plans a chunk: consecutive samples of a pass, from one job or from many.

Each return to Python has a fixed cost, so the samples that the core can make by itself are planned
in one call for the whole chunk. The others need Pillow or a Python step. They are put in short
slices, each of which a worker plans and runs when its job is due.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.data.fetched import Fetched
from feedline.data.ragged import RaggedArray
from feedline.data.source import split
from feedline.engine.batches.arrays import BatchArrays, SliceResult
from feedline.engine.batches.assemble import Batch, assemble, rows_of
from feedline.engine.batches.objects import fit_boxes
from feedline.engine.batches.unequal import UnequalArray
from feedline.engine.builder import BatchBuilder, FinishedBatch, Job
from feedline.engine.costs import Costs
from feedline.engine.reader import Mosaics, Part, Tiles, slice_limit
from feedline.fields.schema import Schema
from feedline.io.arena import Arena, Lease
from feedline.plan.planner import Plans
from feedline.util.rng import Draws, Ints

# Boxes are padded to the most that a sample of the chunk has, and steps compute with every place.
_MOST_BOX_PLACES = 1 << 18


class Span(NamedTuple):
    """Consecutive slots of one job."""

    #: The job's place in the pass.
    number: int
    job: Job
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def epoch(self) -> int:
        return self.job.index_batches[0].epoch

    @property
    def key(self) -> tuple[int, int]:
        """Sorts spans in the order of the pass. A chunk goes by the key of its first."""
        return self.number, self.start


class NativeRows(NamedTuple):
    """The samples of a chunk that the core makes without Python."""

    program: "_native.core.BoundProgram"
    #: The arguments of `BatchArrays.array` for each array that it writes to.
    layouts: list[tuple[Any, tuple[int, ...], np.dtype[Any]]]
    #: Their small fields.
    result: SliceResult
    #: Instead of `layouts`, where the samples may differ in size.
    unequal: dict[tuple[str, int], UnequalArray]
    #: As in `Part`.
    hits: NDArray[np.bool_] | None


class PythonSlice(NamedTuple):
    slots: Ints
    #: None where it has to be read again, as the chunk has only the images' headers.
    fetched: Fetched | Tiles | None
    plans: Plans
    lease: Lease


@dataclass
class SpanWork:
    """What is left to do for a span, once it has been read."""

    span: Span
    #: Where the span starts in its chunk.
    position: int
    #: Each with the rows of its `result` that lie in the span, and their slots.
    native: list[tuple[NativeRows, Ints, Ints]] = field(default_factory=list)
    python: list[PythonSlice] = field(default_factory=list)
    #: Where the core makes the whole job by itself, its batches, which lack only their images.
    without_images: list[FinishedBatch] | None = None
    costs: Costs = field(default_factory=Costs)
    #: What reading or planning it raised.
    failure: BaseException | None = None


class Chunk:
    """The constructor reads as many of the samples as fit in the arena, and plans them."""

    def __init__(
        self,
        builder: BatchBuilder,
        spans: list[Span],
        arena: Arena,
        lease: Lease,
        slice_length: int,
    ) -> None:
        self._builder, self._lease, self._slice_length = builder, lease, slice_length
        started = time.perf_counter()
        sources = np.concatenate([job.sources[a:b] for _, job, a, b in spans])
        self._indices = sources if sources.ndim == 1 else sources[:, 0]
        # The scheduler joins only jobs that have the same size.
        parts = builder.read(sources, arena, spans[0].job.size)
        self.fetched = [own for part in parts for own in _all_fetched(part)]
        self.count = sum(len(part.rows) for part in parts)
        self.read_seconds = time.perf_counter() - started

        self.works: list[SpanWork] = []
        #: The spans, or their ends, that did not fit.
        self.unread: list[Span] = []
        position = 0
        for span in spans:
            middle = max(min(span.end, span.start + self.count - position), span.start)
            if middle > span.start:
                self.works.append(SpanWork(span._replace(end=middle), position))
            if middle < span.end:
                self.unread.append(span._replace(start=middle))
            position += span.length
        self._bounds = np.array([*(work.position for work in self.works), self.count])
        self.works[0].costs.add(fetch=self.read_seconds)
        #: Whether the core makes most of the samples by itself.
        self.is_native = 2 * sum(map(self._plan, parts)) > self.count

    def _plan(self, part: Part | Mosaics) -> int:
        """Gives how many of the samples are native."""
        if part.hits is not None:
            hits = np.diff(part.rows[part.hits].searchsorted(self._bounds))
            for work, count in zip(self.works, hits.tolist(), strict=True):
                work.costs["cache_hits"] += count
        is_native = np.zeros(len(part.rows), bool)
        if (native := self._native_rows(part)) is not None:
            is_native[:] = True
            is_native[list(native.result.errors)] = False
            self.works[0].costs.add(**native.result.costs)
            self._add_native(native, part, np.flatnonzero(is_native))
        if not is_native.all():
            self._add_slices(part, np.flatnonzero(~is_native))
        return int(is_native.sum())

    def _native_rows(self, part: Part | Mosaics) -> NativeRows | None:
        builder, any_size = self._builder, bool(part.plans.chain.collate)
        if not part.plans.root.is_native(any_size) or slice_limit(builder.data, part.plans):
            return None
        if (
            sum(_box_places(own, builder.data.schema) for own in _all_fetched(part))
            > _MOST_BOX_PLACES
        ):
            return None
        spans = [work.span for work in self.works]
        draws = Draws.end_to_end([job.draws.take(slice(a, b)) for _, job, a, b in spans])
        arrays = BatchArrays(self._indices[part.rows], _template, builder.channels_first)
        rows, draws = np.arange(len(part.rows)), draws.take(part.rows)
        work, result = builder.plan(part.plans, part.fetched, arrays, rows, draws, core_only=True)
        if not work.writes:
            return None
        arrays.results.append(result)
        self._arrays = arrays
        images, program = work.writes.pop()
        templates = [array[0] for array in arrays.arrays.values()]
        for unequal in arrays.unequal.values():
            templates.append(np.empty((1, 1, 1), np.uint8))
            unequal.places = [templates[-1]] * len(rows)
        places = part.rows, len(spans[0].job.arrays.indices), templates
        bound = _native.core.BoundProgram(program.native(), images.inputs(), *places, self._lease)
        layouts = [(key, array.shape[1:], array.dtype) for key, array in arrays.arrays.items()]
        return NativeRows(bound, layouts, result, arrays.unequal, part.hits)

    def _add_native(self, native: NativeRows, part: Part | Mosaics, rows: Ints) -> None:
        builder, positions = self._builder, part.rows[rows]
        cuts = positions.searchsorted(self._bounds).tolist()
        whole: Batch | None = None
        for work, first, last in zip(self.works, cuts, cuts[1:], strict=False):
            _, job, start, _ = work.span
            if first == last:
                continue
            slots = positions[first:last] + (start - work.position)
            work.native.append((native, rows[first:last], slots))
            if last - first < len(job.arrays.indices) or builder.plans.chain.batch_links:
                continue
            # Assembling the fields of all such jobs at once takes a third of the time.
            whole = whole or self._assembled()
            work.without_images, end, costs = [], int(rows[first]), work.costs
            for own in job.index_batches:
                batch = fit_boxes(rows_of(whole, slice(end, end := end + len(own.indices))))
                batch = builder.with_finished_objects(batch, costs)
                work.without_images.append(
                    FinishedBatch(batch, own.after, len(own.indices), {}, costs)
                )
                costs = Costs()

    def _assembled(self) -> Batch:
        whole = assemble(self._arrays, self._builder.plans.chain)
        if self._builder.last == "pad":
            whole["valid"] = np.ones(len(self._arrays.indices), bool)
        return whole

    def _add_slices(self, part: Part | Mosaics, rows: Ints) -> None:
        length = slice_limit(self._builder.data, part.plans) or self._slice_length
        cuts = part.rows[rows].searchsorted(self._bounds).tolist()
        slices = [
            (work, rows[start : min(start + length, last)])
            for work, first, last in zip(self.works, cuts, cuts[1:], strict=False)
            for start in range(first, last, length)
        ]
        read, selections = part.fetched, [own for _, own in slices]
        parts: Sequence[Fetched | Tiles | None] = [None] * len(slices)
        if isinstance(read, Tiles):
            parts = read.split(selections)
        elif not read.is_deferred:
            parts = split(read, selections)
        for number, (work, own) in enumerate(slices):
            slots = part.rows[own] + (work.span.start - work.position)
            work.python.append(PythonSlice(slots, parts[number], part.plans, self._lease))


def _all_fetched(part: Part | Mosaics) -> list[Fetched]:
    return [part.fetched] if isinstance(part, Part) else [own.fetched for own in part.fetched.parts]


def _box_places(fetched: Fetched, schema: Schema) -> int:
    if not schema.objects:
        return 0
    column = fetched.fields[schema.objects[0].name]
    counts = column.counts if isinstance(column, RaggedArray) else list(map(len, column))
    return int(np.max(counts)) * fetched.count


def _template(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array in which all slots are one, which shows where a sample goes in its slot."""
    slot = np.empty(shape[1:], dtype)
    return np.ndarray(shape, dtype, slot.view(np.uint8), strides=(0, *slot.strides))
