"""Making batches on Ray actors. They start with the first batch, and outlive passes."""

import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import Any

from feedline.cache.caching import Caching
from feedline.engine.builder import FinishedBatch
from feedline.engine.costs import Costs
from feedline.executors.base import Executor, RunConfig, value_count
from feedline.executors.ray import data_check
from feedline.executors.ray.batch_actor import MOST_JOBS_A_CALL, ActorResult, BatchWork
from feedline.executors.ray.dispatcher import Dispatcher
from feedline.executors.ray.settings import Ray
from feedline.executors.ray.sizing import Want
from feedline.executors.ray.unpacking import Unpacker, array_bytes
from feedline.executors.ray.workers import InFlight, RayWorkers
from feedline.executors.schedule import JobLimits, in_order
from feedline.handover.base import Batches, Handover
from feedline.order.epochs import IndexBatch
from feedline.order.ranks import Shard
from feedline.plan.defer import Route, defer_scaling

_ROUTE = Route("leave the actors", "the actors", "this process")
# Ray's cost is for each call, whatever its size, so jobs go several at a time, up to this size.
_VALUES_A_CALL = 40 << 20


class RayExecutor(Executor):
    def __init__(
        self,
        config: RunConfig,
        handover: Handover,
        caching: Caching,
        settings: Ray,
        threads: int | None,
        shard: Shard,
    ) -> None:
        """`threads` are those wanted over all actors."""
        super().__init__(config, handover, caching)
        self._settings, self._total, self._shard = settings, threads, shard
        # Where a GPU takes on the last steps, these plans already end in uint8.
        self._plans, self._scaling, self._note = defer_scaling(config.plans, _ROUTE)
        caching.leave_to_device(config.plans.chain, self._plans.chain)
        self._dispatcher: Dispatcher | None = None
        self._lock = threading.Lock()
        self._costs = Costs()
        self._cache_bytes: dict[str, int] = {}
        self._cluster = {"actors": 0, "threads": 0}

    @property
    def threads(self) -> int:
        return self._cluster["threads"]

    def batches(self, index_batches: Iterator[IndexBatch], mixing: bool, ahead: bool) -> Batches:
        dispatcher = self._started()
        limits, in_flight = self._limits_on(dispatcher)
        workers = RayWorkers(dispatcher, self.config.data, mixing, self._unpack, in_flight)
        limits = limits if ahead else JobLimits(1, 1, 1)
        return in_order(workers, index_batches, limits, self.config.batch_size)

    def explain(self) -> list[str]:
        self.require_open()
        cache, dispatcher = [], self._dispatcher
        if self._caching.wanted:  # Only a worker can tell what it keeps, and where.
            dispatcher = self._started()
            cache = dispatcher.call(threading.Event(), 1, "explain")
            cache[0] += " (as one actor reports it)"
        work = "Ray actors, which start with the first batch"
        if dispatcher:
            work = f"{dispatcher.size}, up to {self._limits_on(dispatcher)[0].batches_ahead} ahead"
        return [work, self._note, *self._handover.notes(), *cache]

    def stats(self) -> dict[str, Any]:
        return {
            "cluster": self._cluster
            | {
                "actors_running": self._dispatcher.running if self._dispatcher else 0,
                "cpu_seconds": float(self._costs["cpu_seconds"]),
                "calls_lost": int(self._costs["remade"]),
                "samples_received": int(self._costs["samples"]),
                "bytes_received": int(self._costs["bytes"]),
            }
        }

    def cache_bytes(self) -> int:
        return sum(self._cache_bytes.copy().values())

    def release(self) -> None:
        # A pass that is under way still refers to the dispatcher, which ends with the last such.
        self._dispatcher = None

    def close(self) -> None:
        super().close()
        if self._dispatcher:
            self._dispatcher.close()
        self._dispatcher = None
        self._cache_bytes.clear()

    def _started(self) -> Dispatcher:
        with self._lock:
            self.require_open()
            if self._dispatcher and not self._dispatcher.usable:
                self._dispatcher.close()
                self._dispatcher = None
            if self._dispatcher is None:
                config = dataclasses.replace(self.config, plans=self._plans)
                work = BatchWork(config, self._caching, data_check.first_look(config.data))
                want = Want(self._total, self._shard.read()[1])
                self._dispatcher = Dispatcher(work, self._settings, want, self._costs)
                size = self._dispatcher.size
                self._cluster = {"actors": size.actors, "threads": size.actors * size.threads}
                self._cache_bytes.clear()
            return self._dispatcher

    def _limits_on(self, dispatcher: Dispatcher) -> tuple[JobLimits, InFlight]:
        size, config = dispatcher.size, self.config
        each = config.limits(size.threads, None)
        limits = each if config.prefetch is None else config.limits(size.actors, config.prefetch)
        values = (value_count(config.ends) or _VALUES_A_CALL) * config.batch_size
        jobs = min(_VALUES_A_CALL // (values * limits.batches_per_job), MOST_JOBS_A_CALL) or 1
        depth = max(math.ceil((each.jobs_ahead - 1) / jobs), 2)
        # Calls that are being gathered, or are on their way back, must not leave an actor idle.
        calls = size.actors * depth + 2
        if config.prefetch is None:
            limits = limits._replace(jobs_ahead=calls * jobs)
        jobs_a_call = min(jobs, limits.jobs_ahead // calls) or 1
        return limits, InFlight(jobs_a_call, depth, self._local_limits.jobs_ahead)

    def _unpack(self, actor_result: ActorResult, job: list[FinishedBatch]) -> list[FinishedBatch]:
        unpacker = Unpacker(self.config, self.pool, self._scaling)
        with self._lock:
            self._cache_bytes.update(actor_result.cache_bytes)
            for finished in job:
                size = array_bytes(list(finished.batch.values()))
                self._costs.add(samples=finished.samples, bytes=size)
        return [finished._replace(batch=unpacker.batch(finished.batch)) for finished in job]
