"""A real Ray cluster of several nodes, on this machine's loopback."""

import contextlib
import os
import secrets
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from feedline.executors.ray.private import kept_to_this_machine

# Runs first in each of the cluster's Python processes, so a test can spoil the next workers.
_SITE = """
import os, pathlib
script = pathlib.Path(os.environ["WORKER_PRELUDE"])
if script.exists():
    exec(script.read_text())
"""
_QUICK_TO_NOTICE_A_LOST_NODE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 20_000,
    "health_check_failure_threshold": 4,
}


class Nodes:
    """A head without CPUs, as the consumer's, and nodes "a" and "b" with one each."""

    def __init__(self, folder):
        self.folder, self.prelude = folder, folder / "prelude.py"
        (folder / "site").mkdir()
        (folder / "site/sitecustomize.py").write_text(_SITE)
        self._cluster, self._named = Cluster(), {}
        self._add(num_cpus=0, _system_config=_QUICK_TO_NOTICE_A_LOST_NODE, no_monitor=True)
        self.address = self._cluster.address

    def fill(self):
        for name in sorted({"a", "b"} - self._named.keys()):
            self._named[name] = self._add(num_cpus=1, resources={name: 1})

    def spoil_workers(self, prelude):
        """Ray starts workers ahead of need, and those have not run this prelude."""
        self.prelude.write_text(prelude)
        eventually(lambda: not self._titled("default_worker.py"))  # None is still starting.
        for worker in (idle := self._titled("ray::IDLE")):
            worker.kill()
        psutil.wait_procs(idle, timeout=10)

    def kill(self, name):
        """As a power cut would: the node's daemons and its workers at once."""
        node = self._named.pop(name)
        workers = [child for daemon in _daemons(node) for child in daemon.children(True)]
        self._cluster.remove_node(node, allow_graceful=False)
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()

    def processes(self):
        daemons = [daemon for node in self._cluster.list_all_nodes() for daemon in _daemons(node)]
        return daemons + [child for daemon in daemons for child in daemon.children(True)]

    def actors(self):
        """Their processes."""
        return self._titled("FeedlineWorker")

    def _titled(self, title):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found += [process] * (title in " ".join(process.cmdline()[:3]))
        return found

    def stop(self):
        ray.shutdown()
        self._cluster.shutdown()

    def _add(self, **options):
        paths = [self.folder / "site", Path(__file__).parent]
        variables = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        variables |= {"AWS_ACCESS_KEY_ID": "unknown", "AWS_SECRET_ACCESS_KEY": "unknown"}
        variables["WORKER_PRELUDE"] = str(self.prelude)
        with pytest.MonkeyPatch.context() as patch, kept_to_this_machine():
            patch.chdir(self.folder)
            for name, value in variables.items():
                patch.setenv(name, value)
            return self._cluster.add_node(
                include_dashboard=False, object_store_memory=80 << 20, **options
            )


@contextlib.contextmanager
def running_cluster():
    # Not under pytest's folder: the path of a socket may have only 107 bytes.
    with (
        tempfile.TemporaryDirectory(prefix="fl", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # Or Ray writes one into ~/.ray.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        patch.setenv("RAY_enable_worker_prestart", "0")
        patch.setenv("RAY_prestart_worker_first_driver", "0")
        nodes = Nodes(Path(folder))
        try:
            ray.init(nodes.address)
            nodes.fill()
            yield nodes
        finally:
            nodes.stop()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


def free_cpus():
    return ray.available_resources().get("CPU", 0)


def _daemons(node):
    started = [info.process for infos in node.all_processes.values() for info in infos]
    return [psutil.Process(process.pid) for process in started if process.poll() is None]
