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
from feedline.executors.base import RunConfig
from feedline.executors.ray import data_check
from feedline.executors.ray.actor import Failure
from feedline.executors.ray.sizing import Size
from feedline.executors.schedule import Pending, awaited
from feedline.executors.threads import ThreadWorkers
from feedline.order.epochs import IndexBatch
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
    #: Its plans are without the steps that the consumer runs.
    config: RunConfig
    caching: Caching
    snapshot: data_check.Snapshot

    def open(self, size: Size) -> "BatchActor":
        data_check.require_same_data(self.config.data, self.snapshot)
        return BatchActor(self, size)


class BatchActor:
    def __init__(self, work: BatchWork, size: Size) -> None:
        config, self._caching = work.config, work.caching
        limits = config.limits(size.threads, None)
        pool = BufferPool(limits.jobs_ahead * MOST_JOBS_A_CALL * len(config.array_sizes(1)))
        self._builder = config.builder(pool)
        self._caching.move_to(size.threads, max(min(size.actors, size.room_on_a_node), 1))
        reader = self._caching.reader(self._builder)
        #: By whether they mix. Their threads start only with their first job.
        self._workers = {
            mixing: ThreadWorkers(
                dataclasses.replace(self._builder, reader=reader, mixing=mixing),
                size.threads,
                limits.slices_per_job,
                config.block_window,
            )
            for mixing in (True, False)
        }
        self._lock = threading.Lock()

    def make(
        self, jobs: list[list[IndexBatch]], eligible: Ints | None, mixing: bool
    ) -> ActorResult:
        workers = self._workers[mixing]
        whole = ([batch._replace(eligible=eligible) for batch in job] for job in jobs)
        with self._lock:
            pending = [workers.submit(job) for job in workers.read_ahead(whole)]
        results = list(map(_result, pending))
        finished = [batch for job in results if isinstance(job, list) for batch in job]
        bad = [index for batch in finished for index in batch.errors]
        snapshot = data_check.snapshot(self._builder.data, bad)
        return ActorResult(results, snapshot, self._cache_bytes())

    def explain(self) -> list[str]:
        return self._caching.explain(self._builder)

    def close(self) -> None:
        with self._lock:
            for workers in self._workers.values():
                workers.close()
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
