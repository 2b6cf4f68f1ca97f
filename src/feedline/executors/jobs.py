"""The side of a worker process or a Ray actor: it makes jobs as a loader does, on its threads."""

import contextlib
import dataclasses
import pickle
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.engine.builder import BatchBuilder, FinishedBatch
from feedline.executors.base import RunConfig
from feedline.executors.schedule import Pending, awaited
from feedline.executors.threads import ThreadWorkers
from feedline.order.epochs import IndexBatch
from feedline.util.rng import Ints


class Failure(NamedTuple):
    """Carries an exception to another process, to be raised there as what it is."""

    #: Pickled apart, since a user's exception may not survive it. Then `summary` stands in.
    pickled: bytes
    summary: str
    trace: str
    #: Pickle would drop it.
    cause: "Failure | None"

    @classmethod
    def of(cls, error: BaseException, where: str, dumps: Callable[[Any], bytes]) -> "Failure":
        """`dumps` is of the cloudpickle that brought the user's classes. Ray has its own."""
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = dumps(error)
        frames = "".join(traceback.format_tb(error.__traceback__))
        return cls(
            pickled,
            f"{type(error).__name__}: {error}",
            f"{where}:\n{frames}".rstrip(),
            cls.of(error.__cause__, where, dumps) if error.__cause__ else None,
        )

    def error(self) -> BaseException:
        error: BaseException = RuntimeError(self.summary)
        with contextlib.suppress(Exception):
            error = pickle.loads(self.pickled)
        error.__cause__ = self.cause and self.cause.error()
        if not type(error).__module__.startswith("feedline."):  # Ours say all in their message.
            error.add_note(self.trace)
        return error


class JobRunner:
    def __init__(
        self,
        config: RunConfig,
        builder: BatchBuilder,
        threads: int,
        failure_of: Callable[[BaseException], Failure],
    ) -> None:
        layout = threads, config.limits(threads, None).slices_per_job, config.block_window
        #: By whether they mix. Their threads start only with their first job.
        self._workers = {
            mixing: ThreadWorkers(dataclasses.replace(builder, mixing=mixing), *layout)
            for mixing in (True, False)
        }
        self._failure_of, self._lock = failure_of, threading.Lock()

    def make(
        self, jobs: list[list[IndexBatch]], eligible: Ints | None, mixing: bool
    ) -> list[list[FinishedBatch] | Failure]:
        """`eligible` can be as long as the data, so it travels apart from the jobs."""
        workers = self._workers[mixing]
        whole = ([batch._replace(eligible=eligible) for batch in job] for job in jobs)
        with self._lock:
            pending = [workers.submit(job) for job in workers.read_ahead(whole)]
        return list(map(self._result, pending))

    def close(self) -> None:
        with self._lock:
            for workers in self._workers.values():
                workers.close()

    def _result(self, pending: Pending) -> list[FinishedBatch] | Failure:
        """A failure is kept in its place, so that the batches before it still arrive."""
        try:
            return awaited(pending)
        except BaseException as error:
            return self._failure_of(error)
