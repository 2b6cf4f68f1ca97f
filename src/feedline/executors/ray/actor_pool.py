"""The actors. Loaders with equal settings share them, as they would share a machine's cores:
otherwise a training loader would leave no CPU for the validation loader."""

import functools
import threading
import warnings
from typing import Any

import ray

from feedline.errors import ClusterError, ClusterWarning
from feedline.executors.ray.connection import Connection, connect
from feedline.executors.ray.private import free_resources
from feedline.executors.ray.settings import Ray
from feedline.executors.ray.sizing import Size, Want, size_for
from feedline.order.ranks import find_job

# A call only waits for the actor's own threads, so this just has to exceed the calls in flight.
_CALLS_AT_ONCE = 16
_OWN_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}

# Reentrant, since the garbage collector may make a loader leave at any moment.
_lock = threading.RLock()
_pools: dict[tuple[Connection, str], "ActorPool"] = {}


class ActorPool:
    def __init__(self, settings: Ray, connection: Connection, size: Size) -> None:
        self.settings, self.connection, self.size = settings, connection, size
        self.actors: list[Any] = []
        self._successors: dict[Any, Any] = {}
        self._members: set[str] = set()

    @classmethod
    def joined(cls, member: str, settings: Ray, want: Want) -> "ActorPool":
        """The pool for these settings, grown to what is wanted."""
        with _lock:
            connection = connect()
            job = find_job()
            world = max(want.world, job.world if job else 1)
            want = want._replace(world=1 if connection.is_private else world)
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            if pool := _pools.get((connection, repr(settings))):
                alike = Ray(settings.actors, pool.size.threads, resources=settings.resources)
                pool.size = max(pool.size, size_for(alike, nodes, want))
            else:
                pool = cls(settings, connection, size_for(settings, nodes, want, free_resources()))
                pool._check_room()
                _pools[connection, repr(settings)] = pool
            pool._members.add(member)
            pool.actors += [pool._new_actor() for _ in range(pool.size.actors - len(pool.actors))]
            return pool

    def leave(self, member: str) -> bool:
        """Whether the actors go on, for other members."""
        with _lock:
            self._members.discard(member)
            if not self._members:
                _pools.pop((self.connection, repr(self.settings)), None)
                for actor in self.actors if self.connection.is_open else ():
                    ray.kill(actor)
            return bool(self._members) and self.connection.is_open

    def successor(self, dead: Any) -> Any:
        """For an actor that Ray will not restart, as after `ray.kill`."""
        with _lock:
            if self._members and dead not in self._successors:
                self._successors[dead] = self.actors[self.actors.index(dead)] = self._new_actor()
            return self._successors.get(dead, dead)

    def shortage(self) -> str:
        """What an actor needs, beside what there is."""
        whole, free = ray.cluster_resources(), ray.available_resources()
        return "; ".join(
            f"each needs {amount:g} {name}, and the cluster has {whole.get(name, 0):g} "
            f"with {free.get(name, 0):g} free"
            for name, amount in self.settings.needs(self.size.threads).items()
        )

    def _check_room(self) -> None:
        if self.size.room >= self.size.actors:
            return
        facts = f"the cluster's nodes have room for {self.size.room} of {self.size}"
        facts += f" ({self.shortage()})"
        if not self.size.room and self.connection.is_private:
            raise ClusterError(
                f"{facts}. feedline started this cluster as it found none: set RAY_ADDRESS to use "
                "yours, or ask for less."
            )
        plan = (
            "Work starts on those that fit, and the others join if it grows."
            if self.size.room
            else f"Waiting up to {self.settings.timeout:g} s for it to grow."
        )
        warnings.warn(f"{facts}. {plan}", ClusterWarning, stacklevel=2)

    def _new_actor(self) -> Any:
        needs = self.settings.needs(self.size.threads)
        own = {option: needs.pop(name) for name, option in _OWN_OPTIONS.items() if name in needs}
        options = _actor_class().options(
            **own,
            resources=needs,
            max_restarts=-1,
            max_concurrency=_CALLS_AT_ONCE,
            scheduling_strategy="SPREAD",
        )
        return options.remote()


@functools.cache
def _actor_class() -> Any:
    """Defined in a function, so it travels by value, and answers where feedline is missing."""

    class FeedlineWorker:
        # Ray holds this call until the actor runs, however often and long it has to restart.
        @ray.method(max_task_retries=-1)  # type: ignore[untyped-decorator]
        def greet(self, release: str, work: list[Any]) -> tuple[str, Any]:
            import socket
            import sys

            who = f"the Ray worker on {socket.gethostname()} ({ray.util.get_node_ip_address()})"
            try:
                from feedline.executors.ray import actor as actor_side
            except Exception as error:
                return who, f"cannot import feedline in {sys.executable} ({error})"
            if actor_side.release() != release:
                return who, f"has another version of feedline, in {actor_side.PACKAGE}"
            return who, actor_side.answer(work, None)

        def call(self, work: list[Any], method: str, *arguments: Any) -> Any:
            from feedline.executors.ray import actor as actor_side

            return actor_side.answer(work, method, *arguments)

    return ray.remote(FeedlineWorker)
