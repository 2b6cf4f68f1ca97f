"""Sends each call of one loader or store to an actor that is running and free.

Ray restarts a lost actor. Its own retry of a call would wait for that very actor, for ever where
the cluster has shrunk, so a lost call is sent again from here, to any actor that answers.
"""

import atexit
import contextlib
import pickle
import threading
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions

from feedline.engine.costs import Costs
from feedline.engine.thread_pool import await_end
from feedline.errors import ArgumentError, ClosedError, ClusterError, ClusterWarning
from feedline.executors.ray.actor import Answer, SearchPath, Unfit, Work, release
from feedline.executors.ray.actor_pool import ActorPool
from feedline.executors.ray.settings import Ray
from feedline.executors.ray.sizing import Want
from feedline.util.forks import kept_in_children

_LOSSES = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.OutOfMemoryError)
_ATTEMPTS = 5
_QUIET_SECONDS = 20.0
_POLL_SECONDS = 0.1
_under_way: "weakref.WeakSet[CallThreads]" = weakref.WeakSet()


class CallThreads:
    """A thread for each call in flight, so that results and losses are handled side by side."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        _under_way.add(self)

    def start(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                # A traceback would tie the actors to the future until the next garbage collection.
                stopped = self.stopping.is_set()
                future.set_exception(ClosedError("the pass was stopped") if stopped else error)

        thread = threading.Thread(None, run, "feedline-ray", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return future

    def stop(self) -> None:
        self.stopping.set()
        await_end(self._threads)


@atexit.register  # After Ray's own hook, so that it runs before that.
def _stop_all() -> None:
    for call_threads in list(_under_way):
        call_threads.stop()


@dataclass
class _Worker:
    actor: Any
    #: Until this is answered, the actor gets no call.
    greeting: Any
    who: str = "a Ray worker"
    calls: int = 0


class Dispatcher:
    def __init__(self, work: Work, settings: Ray, want: Want, costs: Costs) -> None:
        """`costs` gets "cpu_seconds" and "remade"."""
        member = uuid.uuid4().hex
        self.actor_pool = actor_pool = ActorPool.joined(member, settings, want)
        self.size, self._costs = actor_pool.size, costs
        self._work: list[Any] = []
        # Ray ends a job's actors with it.
        self.close = weakref.finalize(self, _leave, actor_pool, member, self._work)
        self.close.atexit = False
        kept_in_children.add(self)  # It holds Ray's handles or references.
        try:
            self._work.append(ray.put((SearchPath(), work, self.size)))
        except (TypeError, pickle.PicklingError) as error:
            self.close()
            raise ArgumentError(
                'executor="ray" sends the data and the pipeline to other processes, but they '
                f"cannot be pickled: {error.__cause__ or error}"
            ) from error
        self._changed = threading.Condition()
        self._workers = [_Worker(actor, self._greet(actor)) for actor in actor_pool.actors]
        self._failure: BaseException | None = None
        self._last_loss = ""
        self._warned = False

    @property
    def usable(self) -> bool:
        return self._failure is None and self.actor_pool.connection.is_open

    @property
    def running(self) -> int:
        """The actors that have answered since the last loss."""
        return sum(worker.greeting is None for worker in self._workers)

    def call(
        self,
        stopping: threading.Event,
        depth: int,
        method: str,
        *arguments: Any,
        check: Callable[[Any], None] = lambda value: None,
    ) -> Any:
        """Waits for the result, on any thread. An actor takes `depth` calls at once.

        `check` may find the worker `Unfit` from what it gave.
        """
        for _ in range(_ATTEMPTS):
            with self._free_worker(stopping, depth) as worker:
                try:
                    reference = worker.actor.call.remote(self._work, method, *arguments)
                    while not ray.wait([reference], timeout=_POLL_SECONDS, fetch_local=False)[0]:
                        self._require_active(stopping)
                    answer = ray.get(reference)
                except _LOSSES as loss:
                    self._greet_all_again(stopping, loss)
                    continue
                except exceptions.RayError as error:
                    raise ClusterError(f"Ray failed: {error}") from error
            with _naming(worker.who):
                check(value := self._value(answer))
            return value
        raise ClusterError(
            f"actors were lost {_ATTEMPTS} times over the same work, so it may be what ends them, "
            f"by a crash or by taking too much memory. Ray says: {self._last_loss}"
        )

    @contextlib.contextmanager
    def _free_worker(self, stopping: threading.Event, depth: int) -> Iterator[_Worker]:
        with self._changed:
            last_running = time.monotonic()
            while True:
                self._require_active(stopping)
                self._hear_greetings()
                running = [worker for worker in self._workers if worker.greeting is None]
                if running:
                    worker, last_running = min(running, key=lambda s: s.calls), time.monotonic()
                    if worker.calls < depth:
                        break
                else:
                    self._report_waiting(time.monotonic() - last_running)
                self._changed.wait(_POLL_SECONDS)
            worker.calls += 1
            # To the back of the queue, so that equally busy actors take turns.
            self._workers.sort(key=lambda other: other is worker)
        try:
            yield worker
        finally:
            with self._changed:
                worker.calls -= 1
                self._changed.notify()

    def _require_active(self, stopping: threading.Event) -> None:
        if stopping.is_set() or not self.close.alive:
            raise ClosedError("the pass was stopped")
        if self._failure:
            raise self._failure
        self.actor_pool.connection.require_open()

    def _greet(self, actor: Any) -> Any:
        return actor.greet.remote(release(), self._work)

    def _hear_greetings(self) -> None:
        waiting = {
            worker.greeting: worker for worker in self._workers if worker.greeting is not None
        }
        if not waiting:
            return
        for greeting in ray.wait(list(waiting), num_returns=len(waiting), timeout=0)[0]:
            try:
                self._hear(waiting[greeting])
            except Exception as error:
                self._failure = error
                raise
            self._changed.notify_all()

    def _hear(self, worker: _Worker) -> None:
        try:
            worker.who, answer = ray.get(worker.greeting)
        except _LOSSES as loss:
            self._last_loss = str(loss)
            if isinstance(loss, exceptions.ActorDiedError):
                worker.actor = self.actor_pool.successor(worker.actor)
            worker.greeting = self._greet(worker.actor)
            return
        except exceptions.RayError as error:
            raise ClusterError(f"Ray cannot start an actor: {error}") from error
        with _naming(worker.who):
            if isinstance(answer, str):
                raise Unfit(f"{answer}. Install this process's version on every node")
            self._value(answer._replace(cpu_seconds=0))
        worker.greeting = None

    def _greet_all_again(self, stopping: threading.Event, loss: Exception) -> None:
        """Others may have gone with this actor, and Ray takes a while to notice a lost node."""
        with self._changed:
            self._require_active(stopping)
            self._last_loss = str(loss)
            self._costs.add(remade=1)
            for worker in self._workers:
                if worker.greeting is None:
                    worker.greeting = self._greet(worker.actor)

    def _report_waiting(self, waited: float) -> None:
        timeout = self.actor_pool.settings.timeout
        if waited < min(timeout, _QUIET_SECONDS) or (self._warned and waited < timeout):
            return
        facts = (
            f"none of {self.size} is running after {waited:.0f} s ({self.actor_pool.shortage()})"
        )
        if waited < timeout:
            self._warned = True
            warnings.warn(f"{facts}. Waiting up to {timeout:g} s.", ClusterWarning, stacklevel=2)
            return
        self._failure = ClusterError(
            f"{facts}. Add nodes, close what holds them, or set fl.Ray(threads=, resources=, "
            f"timeout=). {self._last_loss}".rstrip()
        )
        raise self._failure

    def _value(self, answer: Answer) -> Any:
        with self._changed:
            self._costs.add(cpu_seconds=answer.cpu_seconds)
        if answer.failure:
            raise answer.failure.error()
        return answer.value


@contextlib.contextmanager
def _naming(who: str) -> Iterator[None]:
    try:
        yield
    except Unfit as unfit:
        raise ClusterError(f"{who} {unfit}.") from unfit.__cause__


def _leave(actor_pool: ActorPool, member: str, work: list[Any]) -> None:
    if not actor_pool.connection.process.is_current:
        return
    if actor_pool.leave(member) and work:
        for actor in actor_pool.actors:
            actor.call.remote(work, "close")
    work.clear()
