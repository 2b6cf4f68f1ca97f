"""Makes finished batches from tickets. It is a pure function of them, on any thread."""

import itertools
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.errors import SampleError
from feedline.plan.planner import Plans
from feedline.rng import Draws, Ints
from feedline.run.assemble import Batch, PerView, assemble, fit_boxes, rows_of, zero_rows
from feedline.run.bad_samples import sample_name
from feedline.run.buffers import BufferPool
from feedline.run.canvas import Canvas, Piece
from feedline.run.costs import Costs
from feedline.run.feeds import Feed, slice_limit
from feedline.run.order import Cursor, Ticket
from feedline.run.whole_batch import run_batch_steps
from feedline.run.worker import Slice
from feedline.sources.dataset import Dataset
from feedline.sources.fetched import ArenaPool, shared_arenas, thread_arena
from feedline.steps.batch import WholeBatch

_SUBSTITUTE_ATTEMPTS = 200
# Marks a substitute's draws, so that it is not a copy of the same sample in its own place.
_SUBSTITUTE_OCCURRENCE = np.array([1 << 20])


class Made(NamedTuple):
    batch: Batch
    after: Cursor
    samples: int
    #: The cause for each bad sample's index, in the batch's order.
    errors: dict[int, str]
    costs: Costs


@dataclass
class Job:
    """Batches of one epoch that are made together. Only the last may be short."""

    tickets: list[Ticket]
    canvas: Canvas
    draws: Draws


@dataclass
class Maker:
    data: Dataset
    plans: Plans
    seed: int
    batch_size: int
    last: str
    channels_first: bool
    skip_errors: bool
    pool: BufferPool
    mixing: bool = True
    #: Instead of reading straight from the data.
    feed: Feed | None = None
    #: Keeps the memory that chunks are read into from one pass to the next.
    arenas: ArenaPool = field(default_factory=shared_arenas)

    def __post_init__(self) -> None:
        self.actual_feed = self.feed or Feed(self.data, self.plans)
        self._classes = len(self.data.classes or ()) or None

    def name(self, index: int) -> str:
        return sample_name(self.data, index)

    def start(self, tickets: list[Ticket]) -> Job:
        indices = np.concatenate([ticket.indices for ticket in tickets])
        repeats = [ticket.occurrences for ticket in tickets if ticket.occurrences is not None]
        draws = Draws.of_samples(
            self.seed, tickets[0].epoch, indices, np.concatenate(repeats) if repeats else None
        )
        last = self.batch_size if self.last == "pad" else len(tickets[-1].indices)
        if (slots := self.batch_size * (len(tickets) - 1) + last or 1) > len(indices):
            indices = np.concatenate([indices, np.full(slots - len(indices), len(self.data))])
        return Job(tickets, Canvas(indices, self.pool, self.channels_first), draws)

    def fill(self, job: Job, slots: Ints) -> None:
        """Reads and makes the samples in some of a job's slots, on this thread."""
        self._fill(job.canvas, slots, job.draws.take(slots))

    def finish(self, job: Job) -> list[Made]:
        """Applies the policies for bad samples and short batches, once every slot is filled."""
        canvas = job.canvas
        canvas.pieces.sort(key=lambda piece: piece.slots[0])
        causes = sorted((int(p.slots[r]), c) for p in canvas.pieces for r, c in p.errors.items())
        bad = {slot: (int(canvas.indices[slot]), cause) for slot, cause in causes}
        if len(bad) == len(job.draws) > 0 and not self.skip_errors:
            return [Made({}, job.tickets[0].after, 0, dict([bad[0]]), Costs())]
        blank = self._mend(job, list(bad))

        whole = assemble(canvas, self.plans.chain, self.channels_first)
        if self.last == "pad":
            if blank:
                zero_rows(whole, np.array(blank))
                whole["index"][blank] = len(self.data)
            whole["valid"] = whole["index"] < len(self.data)
        costs = Costs()
        for piece in canvas.pieces:
            costs.add(**piece.costs)

        made = []
        for start, ticket in zip(itertools.count(0, self.batch_size), job.tickets):
            end = min(start + self.batch_size, len(canvas.indices))
            rows, gaps = slice(start, end), [slot for slot in blank if start <= slot < end]
            shortened = gaps and self.last != "pad"
            batch = rows_of(whole, np.setdiff1d(np.arange(start, end), gaps) if shortened else rows)
            batch = fit_boxes(batch)
            errors = dict(error for slot, error in bad.items() if start <= slot < end)
            if self.plans.chain.batch_links and (self.skip_errors or not errors):
                batch = self._through_batch_steps(batch, job.draws.take(rows), costs)
            made.append(Made(batch, ticket.after, end - start - len(gaps), errors, costs))
            costs = Costs()
        return made

    def _mend(self, job: Job, bad: list[int]) -> list[int]:
        """Substitutes where that is the policy, and gives the slots that hold no sample."""
        slots = len(job.canvas.indices)
        if self.skip_errors and self.last == "drop":
            while bad:
                self._substitute(job, bad.pop(0))
        blank = [*bad, *range(len(job.draws), slots)]
        if len(blank) == slots:
            self._substitute(job, 0)  # Even a batch without samples needs its shapes.
        return blank

    def _through_batch_steps(self, batch: Batch, draws: Draws, costs: Costs) -> Batch:
        started = time.perf_counter()
        rows = np.flatnonzero(batch["index"] < len(self.data))
        whole = WholeBatch(
            batch,
            rows,
            batch["index"][rows],
            self.channels_first,
            self._classes,
            self.mixing,
            self.name,
            self.plans.batch_schema,
        )
        batch = run_batch_steps(self.plans.chain.batch_links, whole, draws)
        costs.add(batch_steps=time.perf_counter() - started)
        return batch

    def _fill(self, canvas: Canvas, slots: Ints, draws: Draws) -> Piece:
        """Makes the samples in these slots, and gives the last piece of them."""
        arena, limit, done = thread_arena(), slice_limit(self.data, self.plans), 0
        while done < len(slots):
            started = time.perf_counter()
            parts = self.actual_feed.read(canvas.indices[slots[done:][:limit]], arena)
            seconds = (time.perf_counter() - started) / len(parts)
            for part in parts:
                rows = part.rows + done
                work = Slice(part.plans, canvas, slots[rows], draws.take(rows), self.name)
                canvas.pieces.append(piece := work.run(part.fetched))
                piece.costs.add(fetch=seconds)
            done += sum(len(part.rows) for part in parts)
        self.actual_feed.require_intact()
        arena.trim()
        return piece

    def _substitute(self, job: Job, slot: int) -> None:
        """Puts a good sample in a slot, chosen by seed, epoch and the sample that it replaces."""
        epoch, bad = job.tickets[0].epoch, job.canvas.indices[slot : slot + 1]
        choice = Draws.of_samples(self.seed, epoch, bad).child("substitute")
        eligible = job.tickets[0].eligible
        picks: Ints = choice.below(
            len(self.data if eligible is None else eligible), count=_SUBSTITUTE_ATTEMPTS
        )
        for index in picks if eligible is None else eligible[picks]:
            job.canvas.indices[slot] = index[0]
            draws = Draws.of_samples(self.seed, epoch, index, _SUBSTITUTE_OCCURRENCE)
            if not (piece := self._fill(job.canvas, np.array([slot]), draws)).errors:
                return
        raise SampleError(
            f"{_SUBSTITUTE_ATTEMPTS} samples drawn at random were all bad. "
            f"The last was {self.name(int(index[0]))}: {piece.errors[0]}"
        )


def make_one(data: Dataset, plans: Plans, seed: int, index: int, name: str) -> Batch:
    """A sample as a loader makes it in its first epoch, without the axis of the batch."""
    maker = Maker(data, plans, seed, 1, "keep", False, False, BufferPool(1))
    job = maker.start([Ticket(0, np.array([index]), None, Cursor(1))])
    maker.fill(job, np.arange(1))
    (made,) = maker.finish(job)
    if made.errors:
        raise SampleError(f"{name}: {made.errors[index]}")
    return {
        key: [view[0] for view in column] if isinstance(column, PerView) else column[0]
        for key, column in made.batch.items()
        if key != "index"
    }
