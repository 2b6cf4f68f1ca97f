"""Which share of the data is this process's."""

import sys
from typing import Any

from feedline.errors import ArgumentError
from feedline.order.launchers import Job, launched_job
from feedline.order.meshes import data_parallel_shard
from feedline.util.arguments import several, whole
from feedline.util.forks import this_process


def torch_group() -> Any:
    """torch.distributed, if the program has imported and initialised it."""
    return (
        sys.modules["torch.distributed"] if _says("torch.distributed", "is_initialized") else None
    )


def _jax_group() -> Any:
    """JAX, if the program has imported it and joined its processes."""
    joined = _says("jax.distributed", "is_initialized") or jax_client() is not None
    # On TPUs the processes find each other without jax.distributed.
    started = _says("jax._src.xla_bridge", "backends_are_initialized")
    jax = sys.modules.get("jax")
    return jax if jax and (joined or (started and jax.process_count() > 1)) else None


def jax_client() -> Any:
    """Its connection to the job's coordinator. Older releases have no other way to tell of one."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return getattr(state, "client", None)


def _says(module: str, question: str) -> bool:
    """The library may be of any version, or half imported, and the loader may not even use it."""
    function = getattr(sys.modules.get(module), question, None)
    return function is not None and function() is True


def torch_job() -> Job | None:
    group = torch_group()
    return Job(group.get_rank(), group.get_world_size(), "torch.distributed") if group else None


def _jax_job() -> Job | None:
    return Job(jax.process_index(), jax.process_count(), "JAX") if (jax := _jax_group()) else None


def find_job() -> Job | None:
    return torch_job() or _jax_job() or launched_job()


class Shard:
    """The loader's `shard` argument. A process group overrules what a launcher said before."""

    def __init__(self, shard: Any) -> None:
        self.automatic = isinstance(shard, str) and shard == "auto"
        self._left_out = shard is None
        self._given = (0, 1) if self.automatic or shard is None or shard is False else _pair(shard)
        # It outlasts the group. By process, as a forked child may have joined a job of its own.
        self._found: dict[int, tuple[int, int]] = {}

    def read(self) -> tuple[int, int]:
        """The rank and the world size."""
        if self._left_out and (job := find_job()) and job.world > 1:
            raise ArgumentError(
                f"this process is one of {job.world} (by {job.told_by}), so the loader needs "
                '`shard`: "auto" gives each rank its own share of every epoch, (rank, world) names '
                "the share, and False gives this process all the data."
            )
        if not self.automatic:
            return self._given
        process = this_process()
        if (group := torch_group()) and group.get_world_size() > 1:
            self._found[process] = data_parallel_shard(group)
        elif job := torch_job() or _jax_job():
            self._found[process] = _share(job)
        elif (job := launched_job()) and job.world > 1 and process not in self._found:
            return self._found.setdefault(process, _share(job))
        return self._found.get(process, self._given)


def _share(job: Job) -> tuple[int, int]:
    if job.rank is None or job.rank >= job.world:
        raise ArgumentError(
            f'shard="auto" finds {job.world} processes by {job.told_by}, but no rank among them. '
            "Use the loader once the process group exists, or pass shard=(rank, world), or "
            "shard=False if this process works alone."
        )
    return job.rank, job.world


def _pair(shard: Any) -> tuple[int, int]:
    if len(pair := several(shard)) != 2:
        raise ArgumentError(f'shard must be (rank, world), "auto" or False, not {shard!r}')
    world = whole("the world size", pair[1], 1)
    return whole("the rank", pair[0], 0, world - 1), world
