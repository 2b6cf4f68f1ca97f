"""How work is cut up and how far it runs ahead. None of this changes a batch."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator
from typing import NamedTuple

from feedline.run.maker import Made
from feedline.run.order import Ticket
from feedline.run.threads import Executor, Pending

# Python's cost is for each slice, whatever its length, and only one thread can pay it at a time.
_SHORTEST_SLICE, _LONGEST_SLICE = 32, 128
# Batches of small images are made several at a time, up to about this many values.
_JOB_VALUES = 3 << 20


class Pace(NamedTuple):
    batches_per_job: int
    slices_per_job: int
    #: Jobs being made or waiting, counting the one that the consumer waits for.
    jobs_ahead: int

    @classmethod
    def of(
        cls, batch_size: int, threads: int, prefetch: int | None, image_values: int | None
    ) -> "Pace":
        """`image_values` is the size of a finished sample, where that is its whole cost."""
        batches = max(_JOB_VALUES // (image_values * batch_size), 1) if image_values else 1
        if prefetch is not None:
            batches = min(batches, max(prefetch // threads, 1))
            jobs = prefetch // batches + 1
        elif batches > 1:
            jobs = threads + 2
        else:
            jobs = min(max(math.ceil(threads * _SHORTEST_SLICE / batch_size), 2), threads + 1) + 1
        slices = math.ceil(threads / max(jobs - 1, 1))
        if batches == 1:
            slices = max(slices, math.ceil(batch_size / _LONGEST_SLICE))
        return cls(batches, slices, jobs)


def in_order(
    executor: Executor, tickets: Iterator[Ticket], pace: Pace, batch_size: int
) -> Generator[Made, None, None]:
    """The batches of the tickets. Closing the generator closes the executor."""
    jobs = _jobs(tickets, pace.batches_per_job, batch_size)
    pending: deque[Pending] = deque()
    try:
        while True:
            # Topping up only now lets the new job reuse the batch that the consumer has let go.
            pending.extend(
                map(executor.submit, itertools.islice(jobs, pace.jobs_ahead - len(pending)))
            )
            if not pending:
                return
            ready = deque(pending.popleft()())
            while ready:
                yield ready.popleft()
    finally:
        executor.close()


def _jobs(tickets: Iterator[Ticket], most: int, batch_size: int) -> Iterator[list[Ticket]]:
    job = []
    for ticket in tickets:
        job.append(ticket)
        if (
            len(job) == most
            or len(ticket.indices) < batch_size
            or ticket.after.epoch != ticket.epoch
        ):
            yield job
            job = []
    if job:
        yield job
