"""How work is cut up and how far it runs ahead. None of this changes a batch."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Protocol

from feedline.engine.builder import FinishedBatch
from feedline.engine.slices.slice import LONGEST_SLICE
from feedline.order.epochs import IndexBatch

# Python's cost is for each slice, whatever its length, and only one thread can pay it at a time.
_SHORTEST_SLICE = 32
# Batches of small images are made several at a time, up to about this many values.
_JOB_VALUES = 3 << 20
# However small its images are, each sample and each batch takes time and memory to prepare.
_LEAST_IMAGE_VALUES, _MOST_BATCHES_PER_JOB = 256, 256
# While one job is held up, the other threads go on until they have made this much more.
_SPARE_VALUES, _MOST_SPARE_JOBS = 64 << 20, 256

Jobs = Iterator[list[IndexBatch]]
#: Waits for a job's batches. It may give None while the job is held up and workers are idle.
Pending = Callable[[], list[FinishedBatch] | None]


def awaited(pending: Pending) -> list[FinishedBatch]:
    """For a caller that has no more work to give to idle workers."""
    while (finished := pending()) is None:
        pass
    return finished


class Workers(Protocol):
    """The threads or actors that make the jobs of one pass."""

    def read_ahead(self, jobs: Jobs) -> Jobs:
        """The same jobs, which must then be submitted in this order. It may start to read them."""

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        """Starts on some batches, and gives a function that waits for them."""

    def close(self) -> None:
        """Drops the work that has not started, and waits for the rest."""


class JobLimits(NamedTuple):
    batches_per_job: int
    slices_per_job: int
    #: Jobs being made or waiting, counting the one that the consumer waits for.
    jobs_ahead: int
    #: How many more may be made while that one is held up, as by a huge image.
    spare_jobs: int = 0

    @property
    def batches_ahead(self) -> int:
        return (self.jobs_ahead - 1) * self.batches_per_job

    @classmethod
    def of(
        cls,
        batch_size: int,
        threads: int,
        prefetch: int | None,
        image_values: int | None,
        large_inputs: bool = False,
    ) -> "JobLimits":
        """`image_values` is the size of a sample, where that is known and batches may be joined."""
        batch_values = max(image_values, _LEAST_IMAGE_VALUES) * batch_size if image_values else 0
        batches = (
            min(_JOB_VALUES // batch_values or 1, _MOST_BATCHES_PER_JOB) if batch_values else 1
        )
        if large_inputs:  # Small results may come from large files.
            batches = min(batches, max(_SHORTEST_SLICE // batch_size, 1))
        if prefetch is not None:
            batches = min(batches, max(prefetch // threads, 1))
            jobs = prefetch // batches + 1
        elif batches > 1:
            jobs = threads + 2
        else:
            jobs = min(max(math.ceil(threads * _SHORTEST_SLICE / batch_size), 2), threads + 1) + 1
        slices = math.ceil(threads / max(jobs - 1, 1))
        if batches == 1:
            slices = max(slices, math.ceil(batch_size / LONGEST_SLICE))
        if prefetch is not None:
            return cls(batches, slices, jobs)
        spare = _SPARE_VALUES // (batch_values * batches) if batch_values else jobs
        return cls(batches, slices, jobs, min(spare, _MOST_SPARE_JOBS))


def in_order(
    workers: Workers, index_batches: Iterator[IndexBatch], limits: JobLimits, batch_size: int
) -> Generator[FinishedBatch, None, None]:
    """The batches, in order. Closing the generator closes the workers."""
    failures: list[Exception] = []
    index_batches = _until_failure(index_batches, failures)
    jobs = workers.read_ahead(_jobs(index_batches, limits.batches_per_job, batch_size))
    pending: deque[Pending] = deque()
    try:
        while True:
            # Topping up only now lets the new job reuse the batch that the consumer has let go.
            while len(pending) < limits.jobs_ahead and (job := next(jobs, None)):
                pending.append(workers.submit(job))
            if not pending:
                break
            while (ready := pending[0]()) is None:
                room = limits.jobs_ahead + limits.spare_jobs - len(pending)
                more = itertools.islice(jobs, min(room, 2 * limits.jobs_ahead))
                pending.extend(map(workers.submit, more))
            pending.popleft()
            ready.reverse()
            while ready:
                yield ready.pop()
    finally:
        workers.close()
    if failures:
        raise failures.pop()


def _until_failure(
    index_batches: Iterator[IndexBatch], failures: list[Exception]
) -> Iterator[IndexBatch]:
    """A later epoch's order may fail, which must not show before the batches that precede it."""
    try:
        yield from index_batches
    except Exception as error:
        failures.append(error)


def _jobs(index_batches: Iterator[IndexBatch], most: int, batch_size: int) -> Jobs:
    job: list[IndexBatch] = []
    for index_batch in index_batches:
        if job and job[0].size != index_batch.size:
            yield job
            job = []
        job.append(index_batch)
        if (
            len(job) == most
            or len(index_batch.indices) < batch_size
            or index_batch.after.epoch != index_batch.epoch
        ):
            yield job
            job = []
    if job:
        yield job
