import math
import os
import subprocess
import sys
import threading

import pytest
from pictures import jpegs

import feedline as fl
from feedline.cache import caching
from feedline.order import cores
from feedline.order.cores import default_threads, free_memory, local_ranks

V2 = {"proc/self/cgroup": "0::/job/task\n"}
V1 = {"proc/self/cgroup": "5:memory:/slurm/job/step\n2:cpu,cpuacct:/slurm/job/step\n0::/\n"}
# As Slurm 22.05, Open MPI 5, MPICH, Intel MPI, torchrun and Lightning set them.
SBATCH = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 4, "SLURM_NTASKS_PER_NODE": 4}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_TASKS_PER_NODE": 4}
ONE_TASK_A_NODE = SBATCH | {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
HYDRA = {"PMI_RANK": 1, "PMI_SIZE": 8, "MPI_LOCALNRANKS": 4}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}
TORCHRUN = {"RANK": 1, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "none"}
LIGHTNING = {"WORLD_SIZE": 4, "LOCAL_RANK": 0, "NODE_RANK": 0, "MASTER_ADDR": "127.0.0.1"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("allowed", "variables", "files", "threads"),
    [
        (32, {}, {}, 32),
        (6, {}, {}, 6),
        (32, {"LOCAL_WORLD_SIZE": "4"}, {}, 8),
        (32, {"OMPI_COMM_WORLD_LOCAL_SIZE": "64"}, {}, 1),
        (32, {"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, {}, 8),
        (8, {"LOCAL_WORLD_SIZE": "4"}, {}, 2),
        (8, {"SLURM_NTASKS_PER_NODE": "4"}, {}, 8),
        (32, {}, V2 | {"sys/fs/cgroup/job/task/cpu.max": "max 100000\n"}, 32),
        (32, {}, V2 | {"sys/fs/cgroup/job/cpu.max": "300000 100000\n"}, 3),
        (32, {"LOCAL_WORLD_SIZE": "2"}, {"sys/fs/cgroup/cpu.max": "800000 100000\n"}, 4),
        (
            32,
            {"LOCAL_WORLD_SIZE": "4"},
            {"sys/fs/cgroup/cpu.max": "800000 100000\n", "sys/fs/cgroup/cgroup.procs": "7\n"},
            8,
        ),
        (
            32,
            {},
            V1
            | {
                "sys/fs/cgroup/cpu/slurm/job/cpu.cfs_quota_us": "600000\n",
                "sys/fs/cgroup/cpu/slurm/job/cpu.cfs_period_us": "100000\n",
            },
            6,
        ),
        (32, {}, {"sys/fs/cgroup/cpu.max": "10000 100000\n"}, 1),
        (
            32,
            {},
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "500000\n",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            },
            5,
        ),
    ],
)
def test_a_process_takes_its_share(monkeypatch, tmp_path, allowed, variables, files, threads):
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    write(tmp_path, files)
    assert default_threads(tmp_path) == threads


def test_a_rank_that_torchrun_pinned_keeps_its_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(32 if pid else 8), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert default_threads(tmp_path) == 8


@pytest.mark.parametrize(
    ("variables", "own", "launcher", "ranks", "threads"),
    [
        (SBATCH, 16, 32, 1, 16),
        (SRUN | {"SLURM_CPUS_ON_NODE": 16}, 4, 32, 4, 4),
        (SRUN | {"SLURM_CPUS_ON_NODE": 8}, 8, 32, 4, 2),
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": 2}, 32, 32, 2, 16),
        (SRUN | {"SLURM_PTY_PORT": 4000}, 32, 32, 1, 32),
        (SRUN | {"PMI_RANK": 0, "PMI_SIZE": 4}, 32, 32, 4, 8),
        (SRUN | {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}, 8, 8, 4, 8),
        (SRUN | TORCHRUN, 32, 32, 8, 4),
        (SRUN | TORCHRUN, 8, 8, 8, 4),
        (ONE_TASK_A_NODE | TORCHRUN, 32, 32, 2, 16),
        (ONE_TASK_A_NODE | HYDRA, 32, 32, 4, 8),
        (HYDRA, 8, 32, 4, 8),
        (HYDRA, 8, 8, 4, 2),
        (OPEN_MPI, 16, 32, 4, 8),
        (LIGHTNING, 8, 32, 4, 2),
        (SBATCH | LIGHTNING, 32, 32, 4, 8),
        ({"RANK": 1, "WORLD_SIZE": 4, "MASTER_ADDR": "localhost"}, 32, 32, 4, 8),
        ({"RANK": 1, "WORLD_SIZE": 4, "MASTER_ADDR": "another-pod"}, 32, 32, 1, 32),
    ],
)
def test_launchers(monkeypatch, tmp_path, variables, own, launcher, ranks, threads):
    """`own` and `launcher` are the cores that this process and its parent may use."""
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(
        os, "sched_getaffinity", lambda pid: range(launcher if pid else own), raising=False
    )
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert (local_ranks(), default_threads(tmp_path)) == (ranks, threads)


def test_a_wrapper_script_is_not_the_launcher():
    script = f"""
import math
import os
import threading
from feedline.order.cores import default_threads
os.sched_getaffinity = lambda pid: range(32 if pid == {os.getpid()} else 8)
print(default_threads(__import__("pathlib").Path("/nowhere")))"""
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, script]
    variables = {name: str(value) for name, value in HYDRA.items()}
    assert subprocess.check_output(command, env=os.environ | variables, text=True) == "8\n"


def test_a_loader_built_before_its_job_gives_up_cores_and_memory(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "_quota", lambda group: math.inf)
    monkeypatch.setattr(caching, "free_memory", lambda: 8_000_000_000)
    data = fl.from_arrays(jpegs(4))
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)))
    loader = fl.Loader(data, pipeline, batch_size=2, shard=False, cache="after-2")
    assert "on 8 threads" in loader.explain() and "up to 4" in loader.explain()
    for name, value in LIGHTNING.items():
        monkeypatch.setenv(name, str(value))
    for _ in loader:
        assert sum(thread.name == "feedline" for thread in threading.enumerate()) <= 2
    assert loader.threads == 2 and "up to 1" in loader.explain()


@pytest.mark.parametrize(
    "files",
    [
        V2 | {"sys/fs/cgroup/job/memory.max": "5000\n"},
        V1 | {"sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes": "5000\n"},
        V1 | {"sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n"},
    ],
)
def test_memory_stays_within_any_control_group_above(tmp_path, files):
    write(tmp_path, files | {"proc/meminfo": "MemAvailable: 1000 kB\n"})
    assert free_memory(tmp_path) == 5000
