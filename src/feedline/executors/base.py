"""What a loader needs of an executor: the place where its batches are made."""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.cache.caching import Caching
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import BatchSettings
from feedline.errors import ClosedError
from feedline.executors.schedule import JobLimits
from feedline.handover.base import Batches, Handover
from feedline.order.epochs import IndexBatch
from feedline.plan.check import check, output_dtype
from feedline.spec import Spec, numpy_dtype
from feedline.steps.batch.collate import AsLists


@dataclass(frozen=True)
class RunConfig(BatchSettings):
    """With the arguments that decide only how the work is spread."""

    threads: int
    prefetch: int | None
    #: How many samples a shuffle of blocks mixes at a time; zero for any other order.
    block_window: int

    @functools.cached_property
    def ends(self) -> list[Spec | None]:
        """What each view ends as, where that is known."""
        return list(check(self.plans.chain, self.data.spec))

    def array_sizes(self, rows: int) -> list[int | None]:
        """The bytes of each large array that this many samples need, where known."""
        images: list[int | None] = []
        others: list[int | None] = []
        schema, dtype = self.data.schema, self.plans.dtype
        for end in self.ends:
            # Of several images, each may have its own scale and channels.
            if end is None or len(schema.images) > 1 or (values := value_count([end])) is None:
                images.append(None)
                others += [None] * len(schema.dense)
            else:
                images.append(rows * values * numpy_dtype(output_dtype(end, dtype)).itemsize)
                pixels = rows * values // (end.shape[2] or 1)
                others += [pixels * numpy_dtype(field.dtype).itemsize for field in schema.dense]
        if self.plans.chain.stack:
            images = [images[0] and images[0] * len(images)]
        if collate := self.plans.chain.collate:
            has_more = not isinstance(collate, AsLists)  # A pixel mask, or patches.
            return [None] * (len(images + others) + len(self.ends) * has_more)
        return images + others

    def limits(self, threads: int, prefetch: int | None) -> JobLimits:
        # Other fields may take their form from the samples that are fetched together.
        plain = self.data.schema.is_regular and not self.data.uneven
        written = value_count(self.ends) if plain else None
        read = value_count([self.data.spec])
        values = written and max(written, read or 0)
        return JobLimits.of(self.batch_size, threads, prefetch, values, large_inputs=read is None)


class Executor(ABC):
    """Turns lists of indices into batches. It lasts as long as its loader.

    For each pass, `batches` starts `Workers`, which `in_order` feeds (schedule.py).
    """

    #: Whether Python steps take turns with each other, in this process.
    shares_gil = False

    def __init__(self, config: RunConfig, handover: Handover, caching: Caching) -> None:
        self.config, self._handover, self._caching = config, handover, caching
        self._pool: BufferPool | None = self._new_pool()

    @abstractmethod
    def batches(self, index_batches: Iterator[IndexBatch], mixing: bool, ahead: bool) -> Batches:
        """The batches, in order. Without `ahead`, none is begun before it is asked for."""

    @abstractmethod
    def explain(self) -> list[str]:
        """What the batches are made on, and then any further lines, as on the cache."""

    @abstractmethod
    def cache_bytes(self) -> int: ...

    @property
    def threads(self) -> int:
        """All that work for the loader."""
        return self.config.threads

    @property
    def pool(self) -> BufferPool:
        """The memory of the batches that this process hands out."""
        self.require_open()
        assert self._pool
        return self._pool

    def require_open(self) -> None:
        if self._pool is None:
            raise ClosedError("the loader is closed")

    def share_machine(self, threads: int) -> None:
        """For the next pass. A process may learn only now that other ranks run beside it."""
        if threads != self.config.threads:
            self.require_open()
            self.config = dataclasses.replace(self.config, threads=threads)
            self._caching.move_to(threads, 1)
            self._pool = self._new_pool()

    def stats(self) -> dict[str, Any]:
        """Entries of its own for `Loader.stats`."""
        return {}

    def release(self) -> None:  # noqa: B027
        """Gives back what it holds between passes, until another starts."""

    def close(self) -> None:
        self._pool = None
        self._caching.close()

    @property
    def _local_limits(self) -> JobLimits:
        return self.config.limits(self.config.threads, self.config.prefetch)

    def _new_pool(self) -> BufferPool:
        limits = self._local_limits
        sizes = self.config.array_sizes(self.config.batch_size * limits.batches_per_job)
        return self._handover.pool(limits.jobs_ahead + 3 + self._handover.holds, sizes)


def value_count(specs: list[Any]) -> int | None:
    """How many values these images have together, if that is known."""
    if any(spec is None or spec.is_encoded or None in spec.shape for spec in specs):
        return None
    return sum(math.prod(spec.shape) for spec in specs)
