"""One pass's calls to the actors."""

import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import ray

from feedline.data.dataset import Dataset
from feedline.engine.builder import FinishedBatch
from feedline.executors.jobs import Failure
from feedline.executors.ray import data_check
from feedline.executors.ray.batch_actor import ActorResult
from feedline.executors.ray.dispatcher import CallThreads, Dispatcher
from feedline.executors.schedule import Jobs, Pending
from feedline.order.epochs import IndexBatch
from feedline.util.forks import kept_in_children
from feedline.util.rng import Ints


class InFlight(NamedTuple):
    """How much is under way. None of this changes a batch."""

    jobs_a_call: int
    calls_an_actor: int
    jobs_unpacked: int


@dataclass
class _Call:
    jobs: list[list[IndexBatch]] = field(default_factory=list)
    #: None until it is sent.
    actor_result: Future[ActorResult] | None = None


@dataclass
class _Job:
    call: _Call
    place: int
    unpacked: Future[list[FinishedBatch]] | None = None


class RayWorkers:
    """Jobs wait in the object store, where they are small. Only the next few are unpacked."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        data: Dataset,
        mixing: bool,
        unpack: Callable[[ActorResult, list[FinishedBatch]], list[FinishedBatch]],
        in_flight: InFlight,
    ) -> None:
        self._dispatcher, self._data, self._mixing = dispatcher, data, mixing
        self._unpack, self._in_flight = unpack, in_flight
        self._connection = dispatcher.actor_pool.connection
        self._call_threads = CallThreads()
        self._jobs: deque[_Job] = deque()
        self._unsent, self._calls, self._topped_up = _Call(), 0, False
        self._eligible: tuple[Ints | None, object] = (None, None)
        kept_in_children.add(self)  # It holds Ray's handles or references.

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return jobs

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        if self._unsent.jobs and self._unsent.jobs[0][0].epoch != index_batches[0].epoch:
            self._send()
        self._jobs.append(_Job(self._unsent, len(self._unsent.jobs)))
        self._unsent.jobs.append(index_batches)
        self._topped_up = True
        # Short calls first, so that every actor has work and the first batch comes soon.
        most = min(self._in_flight.jobs_a_call, 1 + self._calls // self._dispatcher.size.actors)
        if len(self._unsent.jobs) >= most:
            self._send()
        return self._next

    def close(self) -> None:
        self._call_threads.stop()

    def _next(self) -> list[FinishedBatch]:
        self._connection.require_same_process()
        if self._unsent.jobs and (not self._topped_up or self._jobs[0].call is self._unsent):
            self._send()
        self._topped_up = False
        for job in itertools.islice(self._jobs, self._in_flight.jobs_unpacked):
            if job.call.actor_result and not job.unpacked:
                job.unpacked = self._call_threads.start(
                    self._unpacked, job.call.actor_result, job.place
                )
        unpacked = self._jobs.popleft().unpacked
        assert unpacked
        return unpacked.result()

    def _send(self) -> None:
        self._connection.require_open()
        call, self._unsent = self._unsent, _Call()
        eligible = self._stored(call.jobs[0][0].eligible)
        jobs = [[index_batch._replace(eligible=None) for index_batch in job] for job in call.jobs]
        call.actor_result = self._call_threads.start(self._result_of, jobs, eligible)
        self._calls += 1

    def _stored(self, eligible: Ints | None) -> object:
        """It can be as long as the data, so it is sent once an epoch."""
        if eligible is not self._eligible[0]:
            self._eligible = (eligible, None if eligible is None else ray.put(eligible))
        return self._eligible[1]

    def _result_of(self, jobs: list[list[IndexBatch]], eligible: object) -> ActorResult:
        stopping, depth = self._call_threads.stopping, self._in_flight.calls_an_actor
        actor_result: ActorResult = self._dispatcher.call(
            stopping, depth, "make", jobs, eligible, self._mixing, check=self._check
        )
        return actor_result

    def _check(self, actor_result: ActorResult) -> None:
        theirs = actor_result.snapshot
        data_check.compare(self._data, theirs, data_check.snapshot(self._data, theirs))

    def _unpacked(self, coming: Future[ActorResult], place: int) -> list[FinishedBatch]:
        actor_result = coming.result()
        if isinstance(finished := actor_result.jobs[place], Failure):
            raise finished.error()
        return self._unpack(actor_result, finished)
