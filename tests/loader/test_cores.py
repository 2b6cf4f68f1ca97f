import os

import pytest

from feedline.run.cores import default_threads

V2 = {"proc/self/cgroup": "0::/job/task\n"}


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
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == threads


def test_a_rank_that_torchrun_pinned_keeps_its_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(32 if pid else 8), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert default_threads(tmp_path) == 8
