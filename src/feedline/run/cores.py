"""How many cores and how much memory a process may use."""

import math
import os
import re
from pathlib import Path

from feedline.arguments import whole

_MAX_THREADS = 4096

_LOCAL_RANK_COUNTS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_NTASKS_PER_NODE",
)


def thread_count(asked: int | None) -> int:
    return default_threads() if asked is None else whole("threads", asked, 1, _MAX_THREADS)


def default_threads(root: Path = Path("/")) -> int:
    """This process's share of the cores that it may use."""
    machine = os.cpu_count() or 1
    allowed, ranks = _allowed(0) or machine, local_ranks()
    # A launcher that pins each rank has already divided the cores. torchrun passes on all it has.
    inherited = "LOCAL_WORLD_SIZE" in os.environ and _allowed(os.getppid()) == allowed
    share = allowed if allowed * ranks <= machine and not inherited else allowed / ranks
    return max(round(min(share, _quota(root) / ranks)), 1)


def local_ranks() -> int:
    # Slurm writes "4(x2)" for two machines with four ranks each.
    counts = (re.match(r"\d+", os.environ.get(name, "")) for name in _LOCAL_RANK_COUNTS)
    return next((max(int(count[0]), 1) for count in counts if count), 1)


def free_memory(root: Path = Path("/")) -> int:
    """Bytes that the machine can give without swapping, within the control groups' limits."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts = _words(root / "proc/meminfo", f"MemAvailable: {physical // 2048}")
    files = [group / "memory.max" for group in _own_groups(root)]
    limits = [
        _words(file, "max")[0]
        for file in (*files, root / "sys/fs/cgroup/memory/memory.limit_in_bytes")
    ]
    available = int(facts[facts.index("MemAvailable:") + 1]) * 1024
    return min([available, *(int(limit) for limit in limits if limit.isdigit())])


def _allowed(process: int) -> int | None:
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):  # Not Linux, or the process is gone.
        return None


def _own_groups(root: Path) -> list[Path]:
    own = Path(_words(root / "proc/self/cgroup", "0::/")[-1].split(":")[-1].lstrip("/"))
    return [root / "sys/fs/cgroup" / group for group in (own, *own.parents)]


def _quota(root: Path) -> float:
    """The tightest CPU quota of this process's control groups, in cores."""
    groups = root / "sys/fs/cgroup"
    limits = [_words(group / "cpu.max", "max 1") for group in _own_groups(root)]
    limits.append(
        [_words(groups / f"cpu/cpu.cfs_{name}_us", "-1")[0] for name in ("quota", "period")]
    )
    return min(
        (int(time) / int(period) for time, period in limits if time.isdigit()), default=math.inf
    )


def _words(path: Path, default: str) -> list[str]:
    try:
        return (path.read_text() or default).split()
    except OSError:
        return default.split()
