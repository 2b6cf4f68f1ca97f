"""Which share of the data is this process's."""

import os
import sys
from typing import Any, NamedTuple

from feedline.arguments import several, whole
from feedline.errors import ArgumentError

# The variables for rank and world size, of torchrun, Open MPI, MPICH and Slurm. Launchers that run
# inside others come first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Job(NamedTuple):
    #: None where a launcher has told the size alone.
    rank: int | None
    world: int
    told_by: str


def torch_group() -> Any:
    """torch.distributed, if the program has imported and initialised it."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def jax_group() -> Any:
    """JAX, if the program has imported it and joined its processes."""
    module = sys.modules.get("jax")
    return module if module and module.distributed.is_initialized() else None


def find_job() -> Job | None:
    if group := torch_group():
        return Job(group.get_rank(), group.get_world_size(), "torch.distributed")
    if jax := jax_group():
        return Job(jax.process_index(), jax.process_count(), "JAX")
    for rank, world in _LAUNCHERS:
        # A batch script is one process, whatever number of tasks it has reserved.
        in_batch_script = world == "SLURM_NTASKS" and "SLURM_JOB_ID" in os.environ
        if (size := _variable(world)) and not in_batch_script:
            return Job(_variable(rank), size, f"{rank} and {world}")
    return None


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


class Shard:
    """The loader's `shard` argument. A job is looked for at each use, until one is found."""

    def __init__(self, shard: Any) -> None:
        self.automatic = isinstance(shard, str) and shard == "auto"
        self._left_out = shard is None
        self._given = (0, 1) if self.automatic or shard is None or shard is False else _pair(shard)
        # By process, as a forked child may have joined a job of its own.
        self._found: dict[int, tuple[int, int]] = {}

    def read(self) -> tuple[int, int]:
        """The rank and the world size."""
        if found := self._found.get(os.getpid()):
            return found
        job = find_job() if self.automatic or self._left_out else None
        if job is None or job.world == 1:
            return self._given
        if self._left_out:
            raise ArgumentError(
                f"this process is one of {job.world} (by {job.told_by}), so the loader needs "
                '`shard`: "auto" gives each rank its own share of every epoch, (rank, world) names '
                "the share, and False gives this process all the data."
            )
        if job.rank is None or job.rank >= job.world:
            raise ArgumentError(
                f'shard="auto" finds {job.world} processes by {job.told_by}, but no rank among '
                "them. Use the loader once the process group exists, or pass shard=(rank, world)."
            )
        return self._found.setdefault(os.getpid(), (job.rank, job.world))


def _pair(shard: Any) -> tuple[int, int]:
    if len(pair := several(shard)) != 2:
        raise ArgumentError(f'shard must be (rank, world), "auto" or False, not {shard!r}')
    world = whole("the world size", pair[1], 1)
    return whole("the rank", pair[0], 0, world - 1), world
