"""Tells ranks that disagree on seed, epoch or data, which would silently repeat and lose samples.

A rank posts a note at steps 1, 2, 4, 8... of each pass and reads its neighbours' latest. Ranks
need not be in step: one that is merely behind another, or not iterating, is no disagreement.
"""

import contextlib
import itertools
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from feedline.errors import RanksDisagreeError
from feedline.order.epochs import Cursor, Order
from feedline.order.launchers import Job
from feedline.order.rank_store import RankStore, find_rank_store
from feedline.order.ranks import find_job
from feedline.order.state import State, differences
from feedline.util.callers import callers
from feedline.util.digest import digest

#: How long a loader's first pass waits for its neighbours, so that all are told before step 1.
FIRST_WAIT_SECONDS = 3.0
_POLL_SECONDS = 0.01
_NEIGHBOURS_A_SIDE = 2
_STARTS_KEPT = 32
_CALLERS = 3

_built_at: Counter[str] = Counter()


def _loader_name() -> str:
    """The same for a loader and its twins on other ranks: where the program builds it.

    Counting all loaders would pair the wrong ones once a rank builds an extra one.
    """
    lines = ((frame.f_code.co_qualname, frame.f_lineno) for frame in callers())
    site = digest(*itertools.islice(lines, _CALLERS))[:12]
    _built_at[site] += 1
    return f"{site}-{_built_at[site]}"


class Agreement:
    """One loader's side of the check."""

    def __init__(self, automatic: bool) -> None:
        """`automatic`: the shard is the job's, though ranks of one model may have the same."""
        self._automatic = automatic
        self._name = _loader_name()
        self._rank_store: RankStore | None = None
        self._may_wait = self._store_works = True
        self._passes = self._steps = 0
        #: The start of the pass under way, in words.
        self._start: str | None = None
        #: The most steps taken from each recent start.
        self._history: dict[str, int] = {}

    @contextlib.contextmanager
    def checking(
        self, order: Order, identity: Callable[[], State], start: Cursor, nested: bool
    ) -> Iterator[Callable[[], None]]:
        """Spans a pass. Gives a function to call before handing out each batch."""
        if nested:  # It may run on this rank alone.
            yield lambda: None
            return
        job = find_job() if (order.world > 1 or self._automatic) and self._store_works else None
        # Shards that are not the job's ranks may belong to groups with data of their own.
        shared = job and job.world > 1 and (self._automatic or job[:2] == (order.rank, order.world))
        self._rank_store = find_rank_store() if shared else None
        if self._rank_store and job:
            self._begin(job, order, identity(), start)
        own = self._passes

        def is_checked() -> bool:
            return bool(self._rank_store and self._start and own == self._passes)

        try:
            yield lambda: self._step() if is_checked() else None
        finally:
            if is_checked():
                self._start = None
                self._exchange([])

    def _begin(self, job: Job, order: Order, identity: State, start: Cursor) -> None:
        self._rank, self._steps = job.rank or 0, 0
        self._passes += 1
        near = range(self._rank - _NEIGHBOURS_A_SIDE, self._rank + _NEIGHBOURS_A_SIDE + 1)
        self._neighbours = sorted({rank % job.world for rank in near} - {self._rank})
        self._identity = identity | {"batch_size": order.batch_size, "steps": order.steps()}
        self._start = f"epoch {start.epoch}" + f", position {start.position}" * (start.position > 0)
        self._history[self._start] = self._history.pop(self._start, 0)
        self._history = dict(list(self._history.items())[-_STARTS_KEPT:])

    def _step(self) -> None:
        assert self._start
        self._steps += 1
        self._history[self._start] = max(self._history[self._start], self._steps)
        if self._steps.bit_count() > 1:
            return
        deadline = time.monotonic() + FIRST_WAIT_SECONDS * self._may_wait
        self._may_wait = False
        while not self._compare() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _compare(self) -> bool:
        """Gives whether there is nobody left to wait for."""
        notes = self._exchange(self._neighbours)
        for rank, note in zip(self._neighbours, notes, strict=False):
            if note and (found := self._differences(json.loads(note), f"on rank {rank}")):
                self._start = None  # The note stays as it is, so that the others are told too.
                raise RanksDisagreeError(
                    f"rank {self._rank} and rank {rank} disagree: {'; '.join(found)}. Ranks share "
                    "one order, so each needs the same data, arguments, seed (not seed + rank: "
                    "augmentation differs by sample anyway), set_epoch calls and restored state. "
                    "To look at a batch on one rank, use peek()."
                )
        return all(notes)

    def _differences(self, note: dict[str, Any], where: str) -> list[str]:
        found = list(differences(note["identity"], self._identity, where))
        if note["start"] not in (None, self._start) and not self._one_is_behind(note):
            found.append(f"the pass starts at {self._start} here and at {note['start']} {where}")
        return found

    def _one_is_behind(self, note: dict[str, Any]) -> bool:
        return bool(
            note["steps"] <= self._history.get(note["start"], 0)
            or self._steps <= note["history"].get(self._start, 0)
            or abs(note["passes"] - self._passes) >= _STARTS_KEPT
        )

    def _exchange(self, ranks: list[int]) -> list[Any]:
        note = {
            "identity": self._identity,
            "start": self._start,
            "steps": self._steps,
            "passes": self._passes,
            "history": self._history,
        }
        # torchrun keeps its store when it restarts the ranks.
        folder = f"feedline/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{self._name}"
        notes = self._rank_store and self._rank_store.exchange(
            f"{folder}/{self._rank}", json.dumps(note), [f"{folder}/{rank}" for rank in ranks]
        )
        if notes is None:
            self._rank_store, self._store_works = None, False
        return notes or []
