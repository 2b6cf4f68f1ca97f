"""Stands where a loader's threads would. Actors start with the first batch, and outlive passes."""

import math
import threading
from collections.abc import Iterator
from typing import Any

from feedline.cluster import sight
from feedline.cluster.assignment import Assignment
from feedline.cluster.settings import Ray
from feedline.cluster.sizing import Want
from feedline.on_ray.executor import Actors, Flow
from feedline.on_ray.making import MOST_JOBS_A_CALL, BatchWork, Parcel
from feedline.on_ray.unpacking import Unpacker, array_bytes
from feedline.plan.defer import Route, defer_scaling
from feedline.run.costs import Costs
from feedline.run.handover.base import Batches, Handover
from feedline.run.maker import Made
from feedline.run.order import Ticket
from feedline.run.pace import Pace, in_order
from feedline.run.ranks import Shard
from feedline.supply import Demand, Supply, value_count
from feedline.tune.caching import Caching

_ROUTE = Route("leave the actors", "the actors", "this process")
# Ray's cost is for each call, whatever its size, so jobs go several at a time, up to this size.
_VALUES_A_CALL = 40 << 20


class RaySupply(Supply):
    def __init__(
        self,
        demand: Demand,
        handover: Handover,
        caching: Caching,
        settings: Ray,
        threads: int | None,
        shard: Shard,
    ) -> None:
        """`threads` are those wanted over all actors."""
        super().__init__(demand, handover, caching)
        self._settings, self._total, self._shard = settings, threads, shard
        # Where a GPU takes on the last steps, these plans already end in uint8.
        self._plans, self._scaling, self._note = defer_scaling(self.maker().plans, _ROUTE)
        caching.leave_to_device(self.maker().plans.chain, self._plans.chain)
        self._assignment: Assignment | None = None
        self._lock = threading.Lock()
        self._costs, self._traffic = Costs(), Costs()
        self._cache_bytes: dict[str, int] = {}
        self._cluster = {"actors": 0, "threads": 0}

    @property
    def threads(self) -> int:
        return self._cluster["threads"]

    def batches(self, tickets: Iterator[Ticket], just_one: bool = False) -> Batches:
        assignment = self._assigned()
        pace, flow = self._pace_on(assignment)
        executor = Actors(assignment, self.maker(), self._unpack, flow)
        pace = Pace(1, 1, 1) if just_one else pace
        return in_order(executor, tickets, pace, self._demand.batch_size)

    def explain(self) -> list[str]:
        cache, assignment = [], self._assignment
        if self._caching.wanted:  # Only a worker can tell what it keeps, and where.
            assignment = self._assigned()
            cache = assignment.call(threading.Event(), 1, "explain")
            cache[0] += " (as one actor reports it)"
        self.maker()
        where = "Ray actors, which start with the first batch"
        if assignment:
            pace, _ = self._pace_on(assignment)
            where = f"{assignment.size}, up to {(pace.jobs_ahead - 1) * pace.batches_per_job} ahead"
        work = f"batches of {self._demand.batch_size} in {self._handover.layout}, made on {where}"
        return [work, self._note, *self._handover.notes(), *cache]

    def stats(self) -> dict[str, Any]:
        return {
            "cluster": self._cluster
            | {
                "actors_running": self._assignment.running if self._assignment else 0,
                "cpu_seconds": float(self._costs["cpu_seconds"]),
                "calls_lost": int(self._costs["remade"]),
                "samples_received": int(self._traffic["samples"]),
                "bytes_received": int(self._traffic["bytes"]),
            }
        }

    def cache_bytes(self) -> int:
        return sum(self._cache_bytes.copy().values())

    def rest(self) -> None:
        # A pass that is under way still refers to the assignment, which ends with the last such.
        self._assignment = None

    def close(self) -> None:
        super().close()
        if self._assignment:
            self._assignment.close()
        self._assignment = None
        self._cache_bytes.clear()

    def _assigned(self) -> Assignment:
        with self._lock:
            maker, data = self.maker(), self._demand.data
            if self._assignment and not self._assignment.usable:
                self._assignment.close()
                self._assignment = None
            if self._assignment is None:
                seen = sight.first_look(data)
                work = BatchWork(
                    self._demand, self._plans, maker.channels_first, self._caching, seen
                )
                want = Want(self._total, self._shard.read()[1])
                self._assignment = Assignment(work, self._settings, want, self._costs)
                size = self._assignment.size
                self._cluster = {"actors": size.actors, "threads": size.actors * size.threads}
                self._cache_bytes.clear()
            return self._assignment

    def _pace_on(self, assignment: Assignment) -> tuple[Pace, Flow]:
        size, demand = assignment.size, self._demand
        each = demand.pace(size.threads, None)
        pace = each if demand.prefetch is None else demand.pace(size.actors, demand.prefetch)
        values = (value_count(demand.ends) or _VALUES_A_CALL) * demand.batch_size
        jobs = min(_VALUES_A_CALL // (values * pace.batches_per_job), MOST_JOBS_A_CALL) or 1
        depth = max(math.ceil((each.jobs_ahead - 1) / jobs), 2)
        # Calls that are being gathered, or are on their way back, must not leave an actor idle.
        calls = size.actors * depth + 2
        if demand.prefetch is None:
            pace = pace._replace(jobs_ahead=calls * jobs)
        return pace, Flow(min(jobs, pace.jobs_ahead // calls) or 1, depth, self._pace.jobs_ahead)

    def _unpack(self, parcel: Parcel, job: list[Made]) -> list[Made]:
        maker = self.maker()
        chain = maker.plans.chain
        stacked = len(chain.views) if chain.stack else 1
        schema = maker.plans.batch_schema
        unpacker = Unpacker(
            maker.pool, self._scaling, maker.channels_first, stacked, maker.last == "pad", schema
        )
        with self._lock:
            self._cache_bytes.update(parcel.cache_bytes)
            for made in job:
                size = array_bytes(list(made.batch.values()))
                self._traffic.add(samples=made.samples, bytes=size)
        return [made._replace(batch=unpacker.batch(made.batch)) for made in job]
