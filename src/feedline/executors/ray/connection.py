"""Finds the cluster that the user started, or else starts one that stays on this machine."""

import logging
import os
from typing import NamedTuple

import ray

from feedline.errors import ClusterError, ForkError
from feedline.executors.ray.private import kept_to_this_machine, saved_address
from feedline.order.cores import default_threads
from feedline.util.forks import Process, this_process


class Connection(NamedTuple):
    """Tells one `ray.init` from another. Handles and references are good only within one."""

    process: Process
    node: str
    job: str

    @property
    def is_open(self) -> bool:
        # Any other call to Ray after a shutdown would start a new cluster.
        return self.process.is_current and ray.is_initialized() and self == _current()

    @property
    def is_private(self) -> bool:
        """Whether feedline started the cluster, for this process alone."""
        return self in _private

    def require_open(self) -> None:
        self.require_same_process()
        if not self.is_open:
            raise ClusterError("Ray was shut down during this pass. Start a new one.")

    def require_same_process(self) -> None:
        if not self.process.is_current:
            raise ForkError(
                "this process was forked from one that uses Ray, whose connection does not survive "
                'a fork. Start processes with multiprocessing\'s "spawn" method.'
            )


_seen: set[Connection] = set()
_private: set[Connection] = set()


def connect() -> Connection:
    if not ray.is_initialized():
        address = os.environ.get("RAY_ADDRESS") or saved_address()
        _seen.clear()
        if address in (None, "local"):
            _start()
        else:
            _join(address)
    for earlier in _seen:
        earlier.require_same_process()
    _seen.add(connection := _current())
    return connection


def _start() -> None:
    with kept_to_this_machine():
        ray.init(
            "local",
            num_cpus=default_threads(),
            num_gpus=0,
            resources={"TPU": 0},  # Ray asks Google's metadata server about any that it finds.
            include_dashboard=False,
            logging_level=logging.WARNING,
        )
    _private.add(_current())


def _join(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise ClusterError(
            f"cannot join the Ray cluster at {address}: {str(error).rstrip('.')}. Set RAY_ADDRESS "
            'to the address of a running cluster, or to "local" for a new one on this machine.'
        ) from error


def _current() -> Connection:
    context = ray.get_runtime_context()
    return Connection(this_process(), context.get_node_id(), context.get_job_id())
