"""All that feedline takes from Ray's private modules. pyproject.toml bounds Ray's version."""

import contextlib
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import ray

from feedline.util.private import require_private


def saved_address() -> str | None:
    """`ray start` leaves the cluster's address in a file, where a plain `ray.init()` looks too."""
    address: str | None = _private("utils.read_ray_address")()
    return address


def free_resources() -> list[Mapping[str, float]]:
    """For each node. The public call gives only their sum, and a ray:// client gets no more."""
    if ray.util.client.ray.is_connected():
        return []
    return list(_private("state.available_resources_per_node")().values())


@contextlib.contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Nodes that start within this listen on loopback, and call no other host.

    Ray has no public switch for either. It trades 127.0.0.1 for the machine's outer address unless
    clusters are off, as on macOS. And even with no dashboard and no usage reports, it starts the
    server for both, which asks the metadata addresses of three clouds where it is running.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    replaced = {
        "ray_constants.ENABLE_RAY_CLUSTER": False,
        "node.Node.start_api_server": lambda *_, **__: None,
    }
    with contextlib.ExitStack() as undo:
        for path, replacement in replaced.items():
            owner, _, name = path.rpartition(".")
            undo.callback(setattr, _private(owner), name, _private(path))
            setattr(_private(owner), name, replacement)
        for name, value in variables.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield


def _private(name: str) -> Any:
    require_private("ray", ray, f"_private.{name}")
    return operator.attrgetter(name)(ray._private)
