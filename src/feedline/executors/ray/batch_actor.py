"""An actor's side: it makes jobs as a loader does, on threads of its own."""

import dataclasses
import os
import socket
import threading
from dataclasses import dataclass
from typing import NamedTuple

from feedline.cache.caching import Caching
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import FinishedBatch
from feedline.executors.ray import data_check
from feedline.executors.ray.failure import Failure
from feedline.executors.ray.sizing import Size
from feedline.executors.runner import RunConfig
from feedline.executors.threads import Pending, ThreadExecutor, awaited
from feedline.order.epochs import IndexBatch
from feedline.plan.planner import Plans
from feedline.util.rng import Ints

MOST_JOBS_A_CALL = 8


class ActorResult(NamedTuple):
    jobs: list[list[FinishedBatch] | Failure]
    #: Of the bad samples, which may be bad on this node alone.
    snapshot: data_check.Snapshot
    #: The cache's size, by a name that the actors which share it have in common.
    cache_bytes: dict[str, int]


@dataclass(frozen=True)
class BatchWork:
    config: RunConfig
    #: Without the steps that the consumer runs.
    plans: Plans
    channels_first: bool
    caching: Caching
    snapshot: data_check.Snapshot

    def open(self, size: Size) -> "BatchActor":
        data_check.require_same_data(self.config.data, self.snapshot)
        return BatchActor(self, size)


class BatchActor:
    def __init__(self, work: BatchWork, size: Size) -> None:
        self._config, self._threads, self._caching = work.config, size.threads, work.caching
        self._schedule = work.config.schedule(size.threads, None)
        pool = BufferPool(self._schedule.jobs_ahead * MOST_JOBS_A_CALL * work.config.arrays)
        self._builder = work.config.builder(work.plans, work.channels_first, pool)
        self._caching.move_to(size.threads, max(min(size.actors, size.room_on_a_node), 1))
        self._reader = self._caching.reader(self._builder)
        self._lock = threading.Lock()
        self._by_mixing: dict[bool, ThreadExecutor] = {}

    def make(
        self, jobs: list[list[IndexBatch]], eligible: Ints | None, mixing: bool
    ) -> ActorResult:
        with self._lock:
            if mixing not in self._by_mixing:
                builder = dataclasses.replace(self._builder, reader=self._reader, mixing=mixing)
                self._by_mixing[mixing] = self._config.executor_for(
                    builder, self._threads, self._schedule.slices_per_job
                )
            threads = self._by_mixing[mixing]
            whole = (
                [index_batch._replace(eligible=eligible) for index_batch in job] for job in jobs
            )
            pending = [threads.submit(job) for job in threads.read_ahead(whole)]
        results = list(map(_result, pending))
        bad = [
            i
            for job in results
            if isinstance(job, list)
            for finished in job
            for i in finished.errors
        ]
        return ActorResult(
            results, data_check.snapshot(self._builder.data, bad), self._cache_bytes()
        )

    def explain(self) -> list[str]:
        return self._caching.explain(self._builder)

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


def _result(pending: Pending) -> list[FinishedBatch] | Failure:
    """A failure is kept in its place, so that the batches before it still arrive."""
    try:
        return awaited(pending)
    except Exception as error:
        return Failure.of(error)
