"""Small data and a launcher for the tests that train."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

TESTS = Path(__file__).parent
AUGMENT = fl.Pipeline(
    fl.RandomCrop(8), fl.RandomHorizontalFlip(), fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
)


def small_data(count=22, **fields):
    images = np.random.default_rng(0).integers(0, 256, (count, 10, 10, 3), np.uint8)
    return fl.from_arrays(image=images, **{"label": np.arange(count) % 3} | fields)


def small_loader(count=22, pipeline=AUGMENT, **options):
    return fl.Loader(small_data(count), pipeline, **{"batch_size": 4, "threads": 2} | options)


def indices(batches):
    return [batch["index"].tolist() for batch in batches]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_python(*arguments, ranks=1, status=0, **variables):
    """Runs Python once for each rank of a job on loopback, and gives what each one printed."""
    shared = os.environ | {
        "PYTHONPATH": str(TESTS),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    shared |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"} | variables
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    job |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{rank}.log") for rank in range(ranks)]
        processes = []
        try:
            for rank, log in enumerate(logs):
                own = job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {}
                with log.open("w") as file:
                    command = [sys.executable, *map(str, arguments)]
                    processes.append(
                        subprocess.Popen(command, env=shared | own, stdout=file, stderr=file)
                    )
            for process, log in zip(processes, logs, strict=True):
                assert process.wait(300) == status, log.read_text()
        finally:
            for process in processes:
                process.kill()
                process.wait()
        return [log.read_text() for log in logs]
