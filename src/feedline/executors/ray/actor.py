"""An actor's side: it opens each piece of work once, and answers calls for it."""

import functools
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import ray
from ray import cloudpickle

from feedline import _native
from feedline.errors import ClosedError
from feedline.executors.jobs import Failure
from feedline.executors.ray.sizing import Size
from feedline.util.digest import digest

PACKAGE = Path(__file__).parents[2]


class Opened(Protocol):
    """Calls name its other methods."""

    def close(self) -> None: ...


class Work(Protocol):
    """What all calls of a loader or a store have in common, such as the data. It is sent once."""

    def open(self, size: Size) -> Opened: ...


class SearchPath:
    """Unpickled before the work, it lets an actor find modules where the sender found them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _search_last, (list(map(os.path.abspath, sys.path)),)


def _search_last(folders: list[str]) -> None:
    sys.path += [folder for folder in folders if folder not in sys.path]


class Unfit(Exception):
    """This worker cannot do the work. The message goes on from the worker's name."""


def failure_of(error: BaseException) -> Failure:
    """Ray itself would raise it as a RayTaskError."""
    return Failure.of(error, f"On the Ray worker on {socket.gethostname()}", cloudpickle.dumps)


class Answer(NamedTuple):
    value: Any
    failure: Failure | None
    #: The actor's since its last answer.
    cpu_seconds: float


_opened: dict[str, Opened] = {}
_forgotten: set[str] = set()
_opening, _counting = threading.Lock(), threading.Lock()
_cpu_counted = 0.0


@functools.cache
def release() -> str:
    """From the code itself: checkouts that make other batches can bear one version number."""
    files = sorted(PACKAGE.rglob("*.py"))
    return digest(_native.KERNEL_VERSION, [file.read_bytes() for file in files])


def answer(work_in_list: list[Any], method: str | None, *arguments: Any) -> Answer:
    """The list holds a reference to a `Work`. Ray would fetch a bare reference for each call."""
    value = failure = None
    try:
        if method == "close":
            _forget(work_in_list[0].hex())
        else:
            opened = _open(work_in_list[0])
            value = method and getattr(opened, method)(*arguments)
    except Exception as error:
        failure = failure_of(error)
    return Answer(value, failure, _cpu_since_last())


def _open(reference: Any) -> Opened:
    key = reference.hex()
    if opened := _opened.get(key):
        return opened
    with _opening:
        if key in _forgotten:
            raise ClosedError("the loader is closed")
        if key not in _opened:
            try:
                _, work, size = ray.get(reference)
            except ray.exceptions.RaySystemError as error:
                raise Unfit(
                    f"cannot load the data or pipeline ({error.client_exc}). Install the modules "
                    "that they come from on every node, or send them with ray.init(runtime_env={"
                    '"working_dir": "."})'
                ) from error
            _opened[key] = work.open(size)
        return _opened[key]


def _forget(key: str) -> None:
    with _opening:
        _forgotten.add(key)
        opened = _opened.pop(key, None)
    if opened:
        opened.close()


def _cpu_since_last() -> float:
    global _cpu_counted
    with _counting:
        before, _cpu_counted = _cpu_counted, time.process_time()
        return _cpu_counted - before
