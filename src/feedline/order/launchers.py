"""What the environment says about the job that this process belongs to."""

import contextlib
import json
import os
import re
from typing import NamedTuple

# The variables for the rank, the world size and the ranks on this machine.
TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_MPI = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
)


class Job(NamedTuple):
    #: None where a launcher has told the size alone, or leaves in doubt whether the others run.
    rank: int | None
    world: int
    told_by: str


class LocalRanks(NamedTuple):
    """The processes that one launcher has started on this machine."""

    ranks: int
    #: The cores that they have together. None if the launcher pins no process to some of them.
    cores: int | None


def launched_job() -> Job | None:
    """Launchers that run inside others come first."""
    return _job(*TORCHRUN[:2]) or _tensorflow_job() or cluster_job()


def cluster_job() -> Job | None:
    """The job of mpiexec or srun, whose processes may start others."""
    return _job(*names[:2]) if (names := _mpi_variables()) else _slurm_job()


def cluster_ranks() -> LocalRanks | None:
    if names := _mpi_variables():
        return stated_ranks(names[2])
    job = _slurm_job()
    is_task = job is not None and job.rank is not None
    if not is_task and "SLURM_STEP_NUM_TASKS" in os.environ:
        return None
    # Slurm writes "4(x2),3" for two machines with four tasks and one with three.
    reserved = os.environ.get("SLURM_NTASKS_PER_NODE", "") * is_task
    text = os.environ.get("SLURM_STEP_TASKS_PER_NODE", reserved)
    counts = [
        int(tasks)
        for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
        for _ in range(int(nodes or 1))
    ] or [1]
    own = counts[min(number("SLURM_NODEID") or 0, len(counts) - 1)]
    return LocalRanks(own, number("SLURM_CPUS_ON_NODE") or os.cpu_count())


def stated_ranks(variable: str) -> LocalRanks | None:
    count = number(variable)
    return LocalRanks(count, launcher_cores(variable)) if count else None


def launcher_cores(variable: str) -> int | None:
    """The cores of the process that set this variable. Wrapper scripts may lie between."""
    import psutil

    process = os.getppid()
    with contextlib.suppress(psutil.Error):
        while variable in (ancestor := psutil.Process(process)).environ():
            process = ancestor.ppid()
    return allowed_cores(process)


def allowed_cores(process: int = 0) -> int | None:
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):  # Not Linux, or the process is gone.
        return None


def number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def _job(rank: str, world: str) -> Job | None:
    return Job(number(rank), size, f"{rank} and {world}") if (size := number(world)) else None


def _mpi_variables() -> tuple[str, str, str] | None:
    for names in _MPI:
        world, local = map(number, names[1:])
        # `srun --mpi=pmi2` repeats its own tasks in PMI's variables, without a local count.
        if local or world not in (None, number("SLURM_STEP_NUM_TASKS")):
            return names
    return None


def _tensorflow_job() -> Job | None:
    """As tf.distribute counts them: the chief and then the workers. Evaluators work alone."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        config = json.loads(os.environ["TF_CONFIG"])
        chiefs, workers = (len(config["cluster"].get(kind, ())) for kind in ("chief", "worker"))
        first = {"chief": 0, "worker": chiefs}[config["task"]["type"]]
        # Under a parameter server, only the coordinator runs the program.
        if "ps" not in config["cluster"]:
            return Job(first + int(config["task"].get("index", 0)), chiefs + workers, "TF_CONFIG")
    return None


def _slurm_job() -> Job | None:
    """The tasks of an `srun`. A batch script or a shell is one process, whatever it reserved."""
    job = _job("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    if job is None:
        return None if "SLURM_JOB_ID" in os.environ else _job("SLURM_PROCID", "SLURM_NTASKS")
    # Batch scripts and shells are task 0.
    if job.rank != 0 or job.world == 1:
        return job
    # A job that was submitted from inside a step inherits that step's variables.
    if job.world > (number("SLURM_NTASKS") or job.world):
        return None
    # `srun --pty` gives task 0 a terminal, but an `srun` typed there passes its variable on.
    may_be_shell = "SLURM_PTY_PORT" in os.environ
    if task_id := number("SLURM_TASK_PID"):
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            task = psutil.Process(task_id)
            may_be_shell = may_be_shell and task.terminal() is not None
            # Only an interactive shell gives each command a process group of its own.
            if may_be_shell and os.getpgid(task_id) != os.getpgrp():
                return None
            if " ".join(psutil.Process(task.ppid()).cmdline()).strip().endswith(".batch]"):
                return None
    if may_be_shell:
        return Job(None, job.world, "`srun --pty`, whose other tasks may be shells that have ended")
    return job
