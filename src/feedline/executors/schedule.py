"""How work is cut up and how far it runs ahead. None of this changes a batch."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator
from typing import NamedTuple

from feedline.engine.builder import FinishedBatch
from feedline.engine.slices.slice import LONGEST_SLICE
from feedline.executors.threads import Executor, Jobs, Pending
from feedline.order.epochs import IndexBatch

# Python's cost is for each slice, whatever its length, and only one thread can pay it at a time.
_SHORTEST_SLICE = 32
# Batches of small images are made several at a time, up to about this many values.
_JOB_VALUES = 3 << 20
# While one job is held up, the other threads go on until they have made this much more.
_SPARE_VALUES, _MOST_SPARE_JOBS = 64 << 20, 256


class JobLimits(NamedTuple):
    batches_per_job: int
    slices_per_job: int
    #: Jobs being made or waiting, counting the one that the consumer waits for.
    jobs_ahead: int
    #: How many more may be made while that one is held up, as by a huge image.
    spare_jobs: int = 0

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
        batches = max(_JOB_VALUES // (image_values * batch_size), 1) if image_values else 1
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
        spare = _SPARE_VALUES // (image_values * batch_size * batches) if image_values else jobs
        return cls(batches, slices, jobs, min(spare, _MOST_SPARE_JOBS))


def in_order(
    executor: Executor, index_batches: Iterator[IndexBatch], schedule: JobLimits, batch_size: int
) -> Generator[FinishedBatch, None, None]:
    """The batches, in order. Closing the generator closes the executor."""
    failures: list[Exception] = []
    index_batches = _until_failure(index_batches, failures)
    jobs = executor.read_ahead(_jobs(index_batches, schedule.batches_per_job, batch_size))
    pending: deque[Pending] = deque()
    try:
        while True:
            # Topping up only now lets the new job reuse the batch that the consumer has let go.
            while len(pending) < schedule.jobs_ahead and (job := next(jobs, None)):
                pending.append(executor.submit(job))
            if not pending:
                break
            while (ready := pending[0]()) is None:
                room = schedule.jobs_ahead + schedule.spare_jobs - len(pending)
                more = itertools.islice(jobs, min(room, 2 * schedule.jobs_ahead))
                pending.extend(map(executor.submit, more))
            pending.popleft()
            ready.reverse()
            while ready:
                yield ready.pop()
    finally:
        executor.close()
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
    job = []
    for index_batch in index_batches:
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
