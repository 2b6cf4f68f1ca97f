"""How many cores and how much memory a process may use."""

import contextlib
import math
import os
from pathlib import Path

from feedline.order import launchers
from feedline.order.launchers import LocalRanks, allowed_cores
from feedline.order.ranks import torch_job
from feedline.util.arguments import whole
from feedline.util.instances import instances

_MAX_THREADS = 4096

_LIGHTNING_STRATEGIES = [
    f"{package}.strategies.parallel.ParallelStrategy"
    for package in (
        "lightning.pytorch",
        "lightning.fabric",
        "pytorch_lightning",
        "lightning_fabric",
    )
]


def thread_count(asked: int | None) -> int:
    return default_threads() if asked is None else whole("threads", asked, 1, _MAX_THREADS)


def default_threads(root: Path = Path("/")) -> int:
    """This process's share of the cores that it may use."""
    allowed = allowed_cores() or os.cpu_count() or 1
    share, ranks = float(allowed), 1
    for level in _launches():
        # The launcher's cores are divided, and not this process's: it may be pinned to its share.
        ranks *= level.ranks
        share = min(share, max(level.cores or 0, allowed) / ranks)
    for group in _own_groups(root, "cpu"):
        if (quota := _quota(group)) < math.inf:
            share = min(share, quota / _ranks_in(group, ranks))
    return max(round(share), 1)


def local_ranks() -> int:
    """How many processes of this job run on this machine."""
    return math.prod(level.ranks for level in _launches())


def free_memory(root: Path = Path("/")) -> int:
    """Bytes that the machine can give without swapping, within the control groups' limits."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts = _words(root / "proc/meminfo", f"MemAvailable: {physical // 2048}")
    limits = [
        _words(group / name, "max")[0]
        for group in _own_groups(root, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    available = int(facts[facts.index("MemAvailable:") + 1]) * 1024
    return min([available, *(int(limit) for limit in limits if limit.isdigit())])


def _launches() -> list[LocalRanks]:
    """From the inside out: each task of srun or mpiexec may start several ranks."""
    job = torch_job() or launchers.launched_job()  # Asking JAX would start its devices.
    cluster, outer = launchers.cluster_job(), launchers.cluster_ranks()
    inner = launchers.stated_ranks(launchers.TORCHRUN[2])
    # Scripts often copy the variables of srun or mpiexec into those of torchrun.
    copied = cluster and job and cluster.world == job.world
    if outer and copied and "TORCHELASTIC_RUN_ID" not in os.environ:
        inner = None
    elif inner is None and job and job.world > (cluster.world if cluster else 1):
        inner = _unstated_ranks(job.world // (outer.ranks if outer else 1))
    return [level for level in (inner, outer) if level and level.ranks > 1]


def _unstated_ranks(most: int) -> LocalRanks | None:
    """For Lightning's launcher, torch.multiprocessing and ranks that are started by hand."""
    cores = launchers.launcher_cores("RANK") if "RANK" in os.environ else None
    # Lightning sets NODE_RANK, and takes this machine for the master unless it is told another.
    master = os.environ.get("MASTER_ADDR", "localhost" * ("NODE_RANK" in os.environ))
    if master in ("localhost", "::1") or master.startswith("127."):
        return LocalRanks(most, cores)
    if strategies := instances(*_LIGHTNING_STRATEGIES):
        return LocalRanks(min(max(one.num_processes for one in strategies), most), None)
    import multiprocessing

    import psutil

    if parent := multiprocessing.parent_process():
        with contextlib.suppress(psutil.Error):
            # The last word tells them from multiprocessing's own helper processes.
            own = psutil.Process()
            alike = psutil.Process(own.ppid()).children()
            count = sum(one.cmdline()[-1:] == own.cmdline()[-1:] for one in alike)
            return LocalRanks(min(count, most), allowed_cores(parent.pid or 0))
    return None


def _own_groups(root: Path, controller: str) -> list[Path]:
    """This process's control groups and those above them, of version 2 and of version 1."""
    paths = {"": "", controller: ""}
    for line in _words(root / "proc/self/cgroup", ""):
        controllers, _, path = line.partition(":")[2].partition(":")
        paths |= {name: path.lstrip("/") for name in controllers.split(",") if name in paths}
    return [
        root / "sys/fs/cgroup" / folder / group
        for folder, path in paths.items()
        for group in (Path(path), *Path(path).parents)
    ]


def _quota(group: Path) -> float:
    """In cores."""
    older = (_words(group / f"cpu.cfs_{name}_us", "-1")[0] for name in ("quota", "period"))
    time, period = _words(group / "cpu.max", " ".join(older))
    return int(time) / int(period) if time.isdigit() else math.inf


def _ranks_in(group: Path, ranks: int) -> int:
    """Each rank may have a control group of its own, as in a container for each."""
    if ranks > 1:
        with contextlib.suppress(OSError):
            members = sum(len(_words(file, "")) for file in group.rglob("cgroup.procs"))
            return min(members or ranks, ranks)
    return ranks


def _words(path: Path, default: str) -> list[str]:
    try:
        return (path.read_text() or default).split()
    except OSError:
        return default.split()
