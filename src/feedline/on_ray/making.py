"""An actor's side: it makes jobs as a loader does, on threads of its own."""

import dataclasses
import os
import socket
import threading
from dataclasses import dataclass
from typing import NamedTuple

from feedline.cluster import sight
from feedline.cluster.failure import Failure
from feedline.cluster.sizing import Size
from feedline.plan.planner import Plans
from feedline.rng import Ints
from feedline.run.buffers import BufferPool
from feedline.run.maker import Made
from feedline.run.order import Ticket
from feedline.run.threads import Pending, Threads, awaited
from feedline.supply import Demand
from feedline.tune.caching import Caching

MOST_JOBS_A_CALL = 8


class Parcel(NamedTuple):
    jobs: list[list[Made] | Failure]
    #: Of the bad samples, which may be bad on this node alone.
    sight: sight.Sight
    #: The cache's size, by a name that the actors which share it have in common.
    cache_bytes: dict[str, int]


@dataclass(frozen=True)
class BatchWork:
    demand: Demand
    #: Without the steps that the consumer runs.
    plans: Plans
    channels_first: bool
    caching: Caching
    sight: sight.Sight

    def open(self, size: Size) -> "BatchMaking":
        sight.require_sight(self.demand.data, self.sight)
        return BatchMaking(self, size)


class BatchMaking:
    def __init__(self, work: BatchWork, size: Size) -> None:
        self._demand, self._threads, self._caching = work.demand, size.threads, work.caching
        self._pace = work.demand.pace(size.threads, None)
        pool = BufferPool(self._pace.jobs_ahead * MOST_JOBS_A_CALL * work.demand.arrays)
        self._maker = work.demand.maker(work.plans, work.channels_first, pool)
        self._caching.move_to(size.threads, max(min(size.actors, size.room_on_a_node), 1))
        self._feed = self._caching.feed(self._maker)
        self._lock = threading.Lock()
        self._by_mixing: dict[bool, Threads] = {}

    def make(self, jobs: list[list[Ticket]], eligible: Ints | None, mixing: bool) -> Parcel:
        with self._lock:
            if mixing not in self._by_mixing:
                maker = dataclasses.replace(self._maker, feed=self._feed, mixing=mixing)
                self._by_mixing[mixing] = self._demand.threads_for(
                    maker, self._threads, self._pace.slices_per_job
                )
            threads = self._by_mixing[mixing]
            whole = ([ticket._replace(eligible=eligible) for ticket in job] for job in jobs)
            pending = [threads.submit(job) for job in threads.read_ahead(whole)]
        results = list(map(_result, pending))
        bad = [i for job in results if isinstance(job, list) for made in job for i in made.errors]
        return Parcel(results, sight.look_at(self._maker.data, bad), self._cache_bytes())

    def explain(self) -> list[str]:
        return self._caching.explain(self._maker)

    def close(self) -> None:
        with self._lock:
            for threads in self._by_mixing.values():
                threads.close()
        self._caching.close()

    def _cache_bytes(self) -> dict[str, int]:
        blobs = self._caching.blobs
        return (
            {f"{socket.gethostname()}:{blobs.path or os.getpid()}": blobs.size()} if blobs else {}
        )


def _result(pending: Pending) -> list[Made] | Failure:
    """A failure is kept in its place, so that the batches before it still arrive."""
    try:
        return awaited(pending)
    except Exception as error:
        return Failure.of(error)
