"""How many threads a process should use."""

import math
import os
from pathlib import Path

_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def default_threads(root: Path = Path("/")) -> int:
    """This process's share of the cores that it may use."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    counts = (os.environ.get(name, "") for name in _LOCAL_RANK_COUNTS)
    ranks = next((max(int(count), 1) for count in counts if count.isdigit()), 1)
    # A launcher that pins each rank has already divided the cores.
    share = allowed if allowed * ranks <= machine else allowed / ranks
    return max(round(min(share, _quota(root) / ranks)), 1)


def _quota(root: Path) -> float:
    """The tightest CPU quota of this process's control groups, in cores."""
    groups = root / "sys/fs/cgroup"
    own = Path(_words(root / "proc/self/cgroup", "0::/")[-1].split(":")[-1].lstrip("/"))
    limits = [_words(groups / group / "cpu.max", "max 1") for group in (own, *own.parents)]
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
