"""The data-parallel rank in a torch job. Ranks that hold parts of one model need equal batches.

Accelerate, the Trainer, Lightning and torch itself all lay ranks out in a DeviceMesh.
"""

import gc
import re
from typing import Any

from feedline.errors import ArgumentError
from feedline.util.instances import instances

# Words in a dimension's name. Sequence and expert parallelism are in neither set: some libraries
# give such ranks equal batches, and others different ones.
_SPLITS_DATA = {"batch", "data", "ddp", "dp", "fsdp", "hsdp", "replica", "replicate"}
_SPLITS_MODEL = {"context", "cp", "model", "mp", "pipe", "pipeline", "pp", "tensor", "tp"}

_MESH = "torch.distributed.device_mesh.DeviceMesh"
_DDP = "torch.nn.parallel.DistributedDataParallel"
_DATA_PARALLEL_MODELS = (
    _DDP,
    "torch.distributed.fsdp.FullyShardedDataParallel",
    "torch.distributed.fsdp.FSDPModule",
    "torch.distributed._composable.fsdp.FSDPModule",  # Before torch 2.6.
)


def data_parallel_shard(distributed: Any) -> tuple[int, int]:
    """The rank and the world size over those dimensions that divide the data."""
    rank, world = distributed.get_rank(), distributed.get_world_size()
    if len(shards := _shards(rank, world)) > 1:
        gc.collect()  # The mesh of an earlier run may be garbage.
        shards = _shards(rank, world)
    if len(shards) == 1:
        return shards.pop()
    if doubt := "the job's device meshes and models disagree" if shards else _doubt(distributed):
        raise ArgumentError(
            f'shard="auto" cannot tell which ranks need equal batches: {doubt}. Pass '
            "shard=(rank, world) of the data-parallel group, such as "
            '(mesh["dp"].get_local_rank(), mesh["dp"].size()), or shard=False if every rank '
            'needs the same batches. Meshes with dimensions named "dp" and "tp" are understood.'
        )
    return rank, world


def _shards(own_rank: int, world: int) -> set[tuple[int, int]]:
    """The answer of each mesh that spans the job and whose dimensions are all understood."""
    shards = set()
    for mesh in instances(_MESH):
        if mesh.size() != world or not mesh.mesh_dim_names:
            continue
        rank, size = 0, 1
        dimensions = zip(mesh.mesh_dim_names, mesh.shape, mesh.get_coordinate(), strict=True)
        for name, length, place in dimensions:
            splits = _splits(name)
            if splits is None and length > 1:
                break
            if splits == "data":
                rank, size = rank * length + place, size * length
        else:
            shards.add((rank, size))
    # A mesh may outlive its model, and DDP over all ranks needs a batch for each.
    if shards and any(model.process_group.size() == world for model in instances(_DDP)):
        shards.add((own_rank, world))
    return shards


def _doubt(distributed: Any) -> str | None:
    """A sign that the job may be more than data-parallel."""
    for mesh in instances(_MESH):
        if mesh.mesh_dim_names:
            for name, length in zip(mesh.mesh_dim_names, mesh.shape, strict=True):
                if length > 1 and _splits(name) != "data":
                    return f'a device mesh has a dimension "{name}" of {length} ranks'
        # FSDP makes a mesh without names for itself, and so do users of tensor parallelism.
        elif mesh.size() > 1 and not instances(*_DATA_PARALLEL_MODELS):
            return "a device mesh has no mesh_dim_names, and there is no DDP or FSDP model yet"
    widest = max((model.process_group.size() for model in instances(_DDP)), default=0)
    if 0 < widest < (world := distributed.get_world_size()):
        return f"a DDP model spans {widest} of {world} ranks"
    # Megatron has no mesh, but describes its groups. So does a mesh that is no longer there.
    for group in getattr(getattr(distributed.distributed_c10d, "_world", None), "pg_map", ()):
        name = getattr(group, "group_desc", "")
        if _splits(name) == "model" and group.size() > 1:
            return f'there is a process group "{name}" of {group.size()} ranks'
    return None


def _splits(name: str) -> str | None:
    words = set(re.findall("[a-z]+", name.lower()))
    data, model = bool(words & _SPLITS_DATA) or words == {"shard"}, bool(words & _SPLITS_MODEL)
    return None if data == model else "data" if data else "model"
