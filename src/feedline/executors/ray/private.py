"""All that feedline takes from Ray's private modules. pyproject.toml bounds Ray's version."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import ray

from feedline.errors import ClusterError


def saved_address() -> str | None:
    """`ray start` leaves the cluster's address in a file, where a plain `ray.init()` looks too."""
    address: str | None = _private("utils", "read_ray_address")()
    return address


def free_resources() -> list[Mapping[str, float]]:
    """For each node. The public call gives only their sum."""
    return list(_private("state", "available_resources_per_node")().values())


@contextlib.contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Nodes that start within this listen on loopback, and call no other host.

    Ray has no public switch for either. It trades 127.0.0.1 for the machine's outer address unless
    clusters are off, as on macOS. And even with no dashboard and no usage reports, it starts the
    server for both, which asks the metadata addresses of three clouds where it is running.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    replaced = [
        (_private("ray_constants"), "ENABLE_RAY_CLUSTER", False),
        (_private("node", "Node"), "start_api_server", lambda *_, **__: None),
    ]
    with contextlib.ExitStack() as undo:
        for owner, name, value in replaced:
            undo.callback(setattr, owner, name, _attribute(owner, name))
            setattr(owner, name, value)
        for name, value in variables.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield


def _private(module: str, name: str | None = None) -> Any:
    try:
        found = importlib.import_module(f"ray._private.{module}")
    except ModuleNotFoundError:
        raise _unsupported(module) from None
    return _attribute(found, name) if name else found


def _attribute(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise _unsupported(name)
    return getattr(owner, name)


def _unsupported(name: str) -> ClusterError:
    return ClusterError(
        f"Ray {ray.__version__} has no {name}, which feedline needs. Install Ray 2.61, or upgrade "
        "feedline."
    )
