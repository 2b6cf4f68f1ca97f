"""The memory that files are read into, and where they lie in it."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedline.util.forks import this_process

Indices = NDArray[np.int64]
Stamps = NDArray[np.uint64]

# How much a pool keeps in arenas that are not lent, when it lends one.
_MOST_SPARE_BYTES = 320 << 20


class Arena:
    """Memory for file bytes, reused because page faults cost more than the read."""

    #: A fetch stops early rather than hold more than this, but always serves one sample.
    budget = 32 << 20

    def __init__(self, budget: int | None = None) -> None:
        if budget is not None:
            self.budget = budget
        #: The largest budget so far. This much memory is kept.
        self.capacity = self.budget
        self._memory = np.empty(0, np.uint8)
        self._parts: list[Arena] = []
        #: Whether anything was read into it since `reset`.
        self.is_used = False
        #: Whether a source may leave images for the core to read. See io/deferred.py.
        self.defers = False

    def reset(self, budget: int) -> None:
        """For another use, which may take less of the memory than the last."""
        if budget != self.budget:
            self.budget, self._parts = budget, []
        self.capacity, self.is_used = max(self.capacity, budget), False

    def parts(self, count: int, sources: int = 1) -> list["Arena"]:
        """Separate arenas for a fetch from `count` of a dataset's `sources`. The rest are freed.

        Each may take an eighth of the budget or more, since sources differ in what they need.
        """
        share, self.is_used = self.budget // min(sources, 8), True
        kept = [part for part in self._parts[:count] if part.budget == share]
        self._parts = kept + [Arena(share) for _ in range(count - len(kept))]
        for part in self._parts:
            part.defers = self.defers
        return self._parts

    def room(self, size: int = 0) -> NDArray[np.uint8]:
        """At least `size` bytes and at least the budget, good until the next call."""
        size, self.is_used = max(size, self.budget), True
        if len(self._memory) != (kept := max(size, self.capacity)):  # Shrinks after a huge file.
            self._memory = np.empty(kept, np.uint8)
        return self._memory[:size]

    def trim(self) -> None:
        """Gives back what a huge file took, without waiting for the next fetch."""
        if len(self._memory) > self.capacity:
            self._memory = np.empty(0, np.uint8)
        for part in self._parts:
            part.trim()


class Lease:
    """Whatever points into a lent arena holds one. The arena is free once none is left."""


class ArenaPool:
    """The first use of memory costs ten times the read, so arenas outlast a pass."""

    def __init__(self) -> None:
        self._arenas: dict[Arena, weakref.ref[Lease]] = {}
        self._lock = threading.Lock()

    def lend(self, budget: int) -> tuple[Arena, Lease]:
        lease = Lease()
        with self._lock:
            free = [arena for arena, held in self._arenas.items() if held() is None]
            # The closest fit, or else small uses would make every arena a large one in time.
            free.sort(key=lambda one: (one.capacity < budget, abs(one.capacity - budget)))
            arena = free.pop(0) if free else Arena()
            self._arenas[arena] = weakref.ref(lease)
            while sum(one.capacity for one in free) > _MOST_SPARE_BYTES:
                del self._arenas[free.pop(0)]
        arena.reset(budget)
        return arena, lease


_shared: "weakref.WeakValueDictionary[int, ArenaPool]" = weakref.WeakValueDictionary()


def shared_arenas() -> ArenaPool:
    """One pool for all the loaders of this process. It goes with the last of them."""
    return _shared.setdefault(this_process(), ArenaPool())


_thread = threading.local()


@contextlib.contextmanager
def thread_arena() -> Iterator[Arena]:
    """Lends one of this thread's arenas. A nested block gets another, so it overwrites nothing."""
    free: list[Arena] = vars(_thread).setdefault("free", [])
    arena = free.pop() if free else Arena()
    try:
        yield arena
    finally:
        arena.trim()
        free.append(arena)


@dataclass(frozen=True)
class Encoded:
    """Image files in memory: row `rows[i]` is `lengths[i]` bytes of `buffer` from `starts[i]`."""

    rows: Indices
    buffer: NDArray[np.uint8]
    starts: Indices
    lengths: Indices


@dataclass(frozen=True)
class Indexed(Encoded):
    """Image files and, laid out likewise, their seek indexes. A file without one has length 0."""

    seek_buffer: NDArray[np.uint8]
    seek_starts: Indices
    seek_lengths: Indices
