"""An actor's side: it makes jobs as a loader does, on threads of its own."""

import dataclasses
import os
import socket
from dataclasses import dataclass
from typing import NamedTuple

from feedline.cache.caching import Caching
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import FinishedBatch
from feedline.executors.base import RunConfig
from feedline.executors.jobs import Failure, JobRunner
from feedline.executors.ray import data_check
from feedline.executors.ray.actor import failure_of
from feedline.executors.ray.sizing import Size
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
        builder = dataclasses.replace(self._builder, reader=self._caching.reader(self._builder))
        self._runner = JobRunner(config, builder, size.threads, failure_of)

    def make(
        self, jobs: list[list[IndexBatch]], eligible: Ints | None, mixing: bool
    ) -> ActorResult:
        results = self._runner.make(jobs, eligible, mixing)
        finished = [batch for job in results if isinstance(job, list) for batch in job]
        bad = [index for batch in finished for index in batch.errors]
        snapshot = data_check.snapshot(self._builder.data, bad)
        return ActorResult(results, snapshot, self._cache_bytes())

    def explain(self) -> list[str]:
        return self._caching.explain(self._builder)

    def close(self) -> None:
        self._runner.close()
        self._caching.close()

    def _cache_bytes(self) -> dict[str, int]:
        blobs = self._caching.blobs
        return (
            {f"{socket.gethostname()}:{blobs.path or os.getpid()}": blobs.size()} if blobs else {}
        )
