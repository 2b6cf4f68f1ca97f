"""The `executor` argument."""

import importlib.util
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from feedline.errors import ArgumentError, MissingExtraError
from feedline.order.cores import thread_count
from feedline.util.arguments import number, one_of, whole


@dataclass(frozen=True)
class Ray:
    """An `executor` that says what to ask a Ray cluster for. docs/guides/ray.md has the details.

    Args:
        actors: How many this process starts. By default, its share of what the cluster holds.
        threads: In each actor. By default 4, or 2 or 1 where that fills the nodes better.
        resources: What each actor reserves, such as {"cpu_pool": 1}. "CPU" defaults to `threads`.
        timeout: Seconds to wait while no actor is running, as when the cluster has to grow.
    """

    actors: int | None = None
    threads: int | None = None
    _: KW_ONLY
    resources: Mapping[str, float] | None = None
    timeout: float = 300.0

    def __post_init__(self) -> None:
        resources = {} if self.resources is None else self.resources
        if not isinstance(resources, Mapping) or not all(isinstance(n, str) for n in resources):
            raise ArgumentError(
                f'resources takes amounts by name, such as {{"cpu_pool": 1}}, not {resources!r}'
            )
        checked = {
            "actors": None if self.actors is None else whole("actors", self.actors, 1, 10_000),
            "threads": None if self.threads is None else thread_count(self.threads),
            "resources": {n: number(f"resources[{n!r}]", v, 0) for n, v in resources.items()},
            "timeout": number("timeout", self.timeout, 0),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def needs(self, threads: int) -> dict[str, float]:
        """What an actor with this many threads reserves."""
        return {"CPU": threads, **(self.resources or {})}


def ray_settings(executor: Any) -> Ray | None:
    """None for this process's threads."""
    if not isinstance(executor, Ray):
        if executor is None or one_of("executor", executor, ("threads", "ray")) == "threads":
            return None
        executor = Ray()
    if importlib.util.find_spec("ray") is None:
        raise MissingExtraError('executor="ray" needs Ray: pip install "feedline[ray]"')
    assert isinstance(executor, Ray)
    return executor
