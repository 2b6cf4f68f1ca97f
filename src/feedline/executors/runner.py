"""Sets up a loader's plans, prefetching, memory and cache, for this process's threads."""

import dataclasses
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.cache.caching import Caching
from feedline.data.dataset import Dataset
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import BatchBuilder
from feedline.errors import ClosedError
from feedline.executors.schedule import JobLimits, in_order
from feedline.executors.threads import ThreadExecutor
from feedline.handover.base import Batches, Handover
from feedline.order.cores import local_ranks
from feedline.order.epochs import IndexBatch
from feedline.plan.check import check, output_dtype
from feedline.plan.planner import Plans
from feedline.spec import Spec, numpy_dtype


@dataclass(frozen=True)
class RunConfig:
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

    def schedule(self, threads: int, prefetch: int | None) -> JobLimits:
        data, stored = self.data, self.data.spec
        # Other fields may take their form from the samples that are fetched together.
        plain = data.schema.is_regular and not data.uneven
        written = value_count(self.ends) if plain else None
        read = value_count([stored])
        values = written and max(written, read or 0)
        return JobLimits.of(self.batch_size, threads, prefetch, values, large_inputs=read is None)

    def builder(self, plans: Plans, channels_first: bool, pool: BufferPool) -> BatchBuilder:
        policies = (self.seed, self.batch_size, self.last, channels_first, self.skip_errors)
        return BatchBuilder(self.data, plans, *policies, pool)

    def executor_for(self, builder: BatchBuilder, threads: int, slices: int) -> ThreadExecutor:
        return ThreadExecutor(builder, threads, slices, self.block_window)


class ThreadRunner:
    def __init__(self, config: RunConfig, handover: Handover, caching: Caching) -> None:
        self._config, self._handover, self._caching = config, handover, caching
        self._executors: weakref.WeakSet[ThreadExecutor] = weakref.WeakSet()
        plans = handover.host_plans(config.plans)
        caching.leave_to_device(config.plans.chain, plans.chain)
        self._schedule = config.schedule(config.threads, config.prefetch)
        self._local_ranks = local_ranks()
        self._builder: BatchBuilder | None = config.builder(
            plans, handover.layout == "NCHW", self._pool(plans)
        )

    def share_machine(self, threads: int) -> None:
        """For the next pass. A process may learn only now that other ranks run beside it."""
        if (ranks := local_ranks()) > self._local_ranks:
            self._local_ranks = ranks
            self._caching.close()  # It opens again within this rank's part of the memory.
        if threads != self._config.threads:
            builder = self.builder()
            self._config = dataclasses.replace(self._config, threads=threads)
            self._schedule = self._config.schedule(threads, self._config.prefetch)
            self._caching.move_to(threads, 1)
            self._builder = dataclasses.replace(builder, pool=self._pool(builder.plans))

    @property
    def threads(self) -> int:
        return self._config.threads

    @property
    def mixing(self) -> bool:
        return self._builder is None or self._builder.mixing

    @mixing.setter
    def mixing(self, enabled: bool) -> None:
        self._builder = dataclasses.replace(self.builder(), mixing=enabled)

    def builder(self) -> BatchBuilder:
        if self._builder is None:
            raise ClosedError("the loader is closed")
        return self._builder

    def batches(self, index_batches: Iterator[IndexBatch], just_one: bool = False) -> Batches:
        builder = self.builder()
        builder = dataclasses.replace(builder, reader=self._caching.reader(builder))
        schedule = JobLimits(1, self._config.threads, 1) if just_one else self._schedule
        executor = self._config.executor_for(builder, self._config.threads, schedule.slices_per_job)
        self._executors.add(executor)
        return in_order(executor, index_batches, schedule, self._config.batch_size)

    def explain(self) -> list[str]:
        work = (
            f"batches of {self._config.batch_size} in {self._handover.layout}, "
            f"made on {self._config.threads} threads, "
            f"up to {(self._schedule.jobs_ahead - 1) * self._schedule.batches_per_job} ahead"
        )
        return [work, *self._handover.notes(), *self._caching.explain(self.builder())]

    def stats(self) -> dict[str, Any]:
        return {}

    def release_until_next_pass(self) -> None:
        """Gives back what it holds between passes, until another starts."""

    def cache_bytes(self) -> int:
        return self._caching.blobs.size() if self._caching.blobs else 0

    def close(self) -> None:
        self._builder = None
        for executor in list(self._executors):
            executor.interrupt()  # Another thread may be waiting on it.
        self._caching.close()

    def _pool(self, plans: Plans) -> BufferPool:
        rows = self._config.batch_size * self._schedule.batches_per_job
        jobs = self._schedule.jobs_ahead + 3 + self._handover.holds
        return self._handover.pool(jobs, self._config.array_sizes(plans, rows))


def value_count(specs: list[Any]) -> int | None:
    """How many values these images have together, if that is known."""
    if any(spec is None or spec.is_encoded or None in spec.shape for spec in specs):
        return None
    return sum(math.prod(spec.shape) for spec in specs)
