"""One pass's calls to the actors."""

import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import ray

from feedline.cluster import sight
from feedline.cluster.assignment import Assignment
from feedline.cluster.connection import holders
from feedline.cluster.errands import Errands
from feedline.cluster.failure import Failure
from feedline.on_ray.making import Parcel
from feedline.rng import Ints
from feedline.run.maker import Made, Maker
from feedline.run.order import Ticket
from feedline.run.threads import Jobs, Pending


class Flow(NamedTuple):
    """How much is under way. None of this changes a batch."""

    jobs_a_call: int
    calls_an_actor: int
    jobs_unpacked: int


@dataclass
class _Call:
    jobs: list[list[Ticket]] = field(default_factory=list)
    #: None until it is sent.
    parcel: Future[Parcel] | None = None


@dataclass
class _Job:
    call: _Call
    place: int
    unpacked: Future[list[Made]] | None = None


class Actors:
    """Jobs wait in the object store, where they are small. Only the next few are unpacked."""

    def __init__(
        self,
        assignment: Assignment,
        maker: Maker,
        unpack: Callable[[Parcel, list[Made]], list[Made]],
        flow: Flow,
    ) -> None:
        self._assignment, self._maker, self._unpack, self._flow = assignment, maker, unpack, flow
        self._connection = assignment.team.connection
        self._errands = Errands()
        self._jobs: deque[_Job] = deque()
        self._unsent, self._calls, self._topped_up = _Call(), 0, False
        self._eligible: tuple[Ints | None, object] = (None, None)
        holders.add(self)

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return jobs

    def submit(self, tickets: list[Ticket]) -> Pending:
        if self._unsent.jobs and self._unsent.jobs[0][0].epoch != tickets[0].epoch:
            self._send()
        self._jobs.append(_Job(self._unsent, len(self._unsent.jobs)))
        self._unsent.jobs.append(tickets)
        self._topped_up = True
        # Short calls first, so that every actor has work and the first batch comes soon.
        most = min(self._flow.jobs_a_call, 1 + self._calls // self._assignment.size.actors)
        if len(self._unsent.jobs) >= most:
            self._send()
        return self._next

    def close(self) -> None:
        self._errands.stop()

    def _next(self) -> list[Made]:
        self._connection.require_same_process()
        if self._unsent.jobs and (not self._topped_up or self._jobs[0].call is self._unsent):
            self._send()
        self._topped_up = False
        for job in itertools.islice(self._jobs, self._flow.jobs_unpacked):
            if job.call.parcel and not job.unpacked:
                job.unpacked = self._errands.start(self._unpacked, job.call.parcel, job.place)
        unpacked = self._jobs.popleft().unpacked
        assert unpacked
        return unpacked.result()

    def _send(self) -> None:
        self._connection.require_open()
        call, self._unsent = self._unsent, _Call()
        eligible = self._stored(call.jobs[0][0].eligible)
        jobs = [[ticket._replace(eligible=None) for ticket in job] for job in call.jobs]
        call.parcel = self._errands.start(self._parcel, jobs, eligible)
        self._calls += 1

    def _stored(self, eligible: Ints | None) -> object:
        """It can be as long as the data, so it is sent once an epoch."""
        if eligible is not self._eligible[0]:
            self._eligible = (eligible, None if eligible is None else ray.put(eligible))
        return self._eligible[1]

    def _parcel(self, jobs: list[list[Ticket]], eligible: object) -> Parcel:
        stopping, depth = self._errands.stopping, self._flow.calls_an_actor
        parcel: Parcel = self._assignment.call(
            stopping, depth, "make", jobs, eligible, self._maker.mixing, check=self._check
        )
        return parcel

    def _check(self, parcel: Parcel) -> None:
        data = self._maker.data
        sight.compare(data, parcel.sight, sight.look_at(data, parcel.sight))

    def _unpacked(self, coming: Future[Parcel], place: int) -> list[Made]:
        parcel = coming.result()
        if isinstance(made := parcel.jobs[place], Failure):
            raise made.error()
        return self._unpack(parcel, made)
