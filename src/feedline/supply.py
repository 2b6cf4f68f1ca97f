"""What makes a loader's batches: plans, pace, memory and cache, on this process's threads."""

import dataclasses
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.errors import ClosedError
from feedline.plan.check import check, output_dtype
from feedline.plan.planner import Plans
from feedline.run.ahead import ThreadsReadingAhead
from feedline.run.buffers import BufferPool
from feedline.run.cores import local_ranks
from feedline.run.handover.base import Batches, Handover
from feedline.run.maker import Maker
from feedline.run.order import Ticket
from feedline.run.pace import Pace, in_order
from feedline.run.threads import Threads
from feedline.sources.dataset import Dataset
from feedline.spec import Spec, numpy_dtype
from feedline.tune.caching import Caching


@dataclass(frozen=True)
class Demand:
    """A loader's checked arguments, as far as they concern the making of batches."""

    data: Dataset
    plans: Plans
    #: What each view ends as, where that is known.
    ends: list[Spec | None]
    seed: int
    batch_size: int
    last: str
    skip_errors: bool
    threads: int
    prefetch: int | None
    #: How many samples a shuffle of blocks mixes at a time; zero for any other order.
    block_window: int = 0

    @property
    def arrays(self) -> int:
        """How many large arrays a batch has."""
        return len(self.ends) * (1 + len(self.data.schema.dense))

    def array_sizes(self, plans: Plans, rows: int) -> list[int | None]:
        """The bytes of each large array that `plans` make of this many samples, where known."""
        images: list[int | None] = []
        others: list[int | None] = []
        schema = self.data.schema
        for end in check(plans.chain, self.data.spec):
            # Of several images, each may have its own scale and channels.
            if end is None or len(schema.images) > 1 or (values := value_count([end])) is None:
                images.append(None)
                others += [None] * len(schema.dense)
            else:
                images.append(rows * values * numpy_dtype(output_dtype(end, plans.dtype)).itemsize)
                pixels = rows * values // (end.shape[2] or 1)
                others += [pixels * numpy_dtype(field.dtype).itemsize for field in schema.dense]
        if plans.chain.stack:
            images = [images[0] and images[0] * len(images)]
        return images + others

    def pace(self, threads: int, prefetch: int | None) -> Pace:
        data, stored = self.data, self.data.spec
        # Other fields may take their form from the samples that are fetched together.
        plain = data.schema.is_regular and not data.uneven
        written = value_count(self.ends) if plain else None
        read = value_count([stored])
        values = written and max(written, read or 0)
        return Pace.of(self.batch_size, threads, prefetch, values, large_inputs=read is None)

    def maker(self, plans: Plans, channels_first: bool, pool: BufferPool) -> Maker:
        policies = (self.seed, self.batch_size, self.last, channels_first, self.skip_errors)
        return Maker(self.data, plans, *policies, pool)

    def threads_for(self, maker: Maker, threads: int, slices: int) -> Threads:
        if self.data.accesses:
            return ThreadsReadingAhead(maker, threads, slices, self.block_window)
        return Threads(maker, threads, slices)


class Supply:
    def __init__(self, demand: Demand, handover: Handover, caching: Caching) -> None:
        self._demand, self._handover, self._caching = demand, handover, caching
        self._executors: weakref.WeakSet[Threads] = weakref.WeakSet()
        plans = handover.host_plans(demand.plans)
        caching.leave_to_device(demand.plans.chain, plans.chain)
        self._pace = demand.pace(demand.threads, demand.prefetch)
        self._local_ranks = local_ranks()
        self._maker: Maker | None = demand.maker(
            plans, handover.layout == "NCHW", self._pool(plans)
        )

    def share_machine(self, threads: int) -> None:
        """For the next pass. A process may learn only now that other ranks run beside it."""
        if (ranks := local_ranks()) > self._local_ranks:
            self._local_ranks = ranks
            self._caching.close()  # It opens again within this rank's part of the memory.
        if threads != self._demand.threads:
            maker = self.maker()
            self._demand = dataclasses.replace(self._demand, threads=threads)
            self._pace = self._demand.pace(threads, self._demand.prefetch)
            self._caching.move_to(threads, 1)
            self._maker = dataclasses.replace(maker, pool=self._pool(maker.plans))

    @property
    def threads(self) -> int:
        return self._demand.threads

    @property
    def mixing(self) -> bool:
        return self._maker is None or self._maker.mixing

    @mixing.setter
    def mixing(self, enabled: bool) -> None:
        self._maker = dataclasses.replace(self.maker(), mixing=enabled)

    def maker(self) -> Maker:
        if self._maker is None:
            raise ClosedError("the loader is closed")
        return self._maker

    def batches(self, tickets: Iterator[Ticket], just_one: bool = False) -> Batches:
        maker = self.maker()
        maker = dataclasses.replace(maker, feed=self._caching.feed(maker))
        pace = Pace(1, self._demand.threads, 1) if just_one else self._pace
        executor = self._demand.threads_for(maker, self._demand.threads, pace.slices_per_job)
        self._executors.add(executor)
        return in_order(executor, tickets, pace, self._demand.batch_size)

    def explain(self) -> list[str]:
        work = (
            f"batches of {self._demand.batch_size} in {self._handover.layout}, "
            f"made on {self._demand.threads} threads, "
            f"up to {(self._pace.jobs_ahead - 1) * self._pace.batches_per_job} ahead"
        )
        return [work, *self._handover.notes(), *self._caching.explain(self.maker())]

    def stats(self) -> dict[str, Any]:
        return {}

    def rest(self) -> None:
        """Gives back what it holds between passes, until another starts."""

    def cache_bytes(self) -> int:
        return self._caching.blobs.size() if self._caching.blobs else 0

    def close(self) -> None:
        self._maker = None
        for executor in list(self._executors):
            if isinstance(executor, ThreadsReadingAhead):  # Another thread may be waiting on it.
                executor.interrupt()
        self._caching.close()

    def _pool(self, plans: Plans) -> BufferPool:
        rows = self._demand.batch_size * self._pace.batches_per_job
        jobs = self._pace.jobs_ahead + 3 + self._handover.holds
        return self._handover.pool(jobs, self._demand.array_sizes(plans, rows))


def value_count(specs: list[Any]) -> int | None:
    """How many values these images have together, if that is known."""
    if any(spec is None or spec.is_encoded or None in spec.shape for spec in specs):
        return None
    return sum(math.prod(spec.shape) for spec in specs)
