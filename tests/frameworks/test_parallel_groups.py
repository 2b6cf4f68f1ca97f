"""Real process groups, meshes and launchers on loopback. This file is also what the ranks run."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from training import indices, run_python, small_loader

import feedline as fl
from feedline.order.cores import local_ranks

pytestmark = pytest.mark.frameworks


def automatic(**options):
    return small_loader(**{"shard": "auto", "shuffle": True} | options)


def groups_by_hand():
    dist.init_process_group("gloo")
    loader, rank = automatic(), dist.get_rank()
    groups = [dist.new_group([one]) for one in range(2)]
    assert loader.shard == (rank, 2)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Linear(2, 2), process_group=groups[rank]
    )
    with pytest.raises(fl.FeedlineError, match=r"DDP model spans 1 of 2 ranks.*shard=\(rank"):
        len(loader)
    whole = torch.nn.parallel.DistributedDataParallel(model.module)
    assert loader.shard == (rank, 2) and whole


def test_ddp_over_a_part_of_the_job_is_refused():
    run_python(__file__, "groups_by_hand", ranks=2)


def meshes():
    rank = int(os.environ.pop("RANK"))
    del os.environ["WORLD_SIZE"]
    os.environ.update(SLURM_PROCID=str(rank // 2), SLURM_STEP_NUM_TASKS="2")
    loader = automatic()
    assert loader.shard == (rank // 2, 2)
    dist.init_process_group("gloo", rank=rank, world_size=4)
    assert indices(loader) == indices(automatic(shard=(rank, 4)))

    for shape, names, expected in [
        ((2, 2), ("dp", "tp"), (rank // 2, 2)),
        ((2, 2), ("context", "data"), (rank % 2, 2)),
        ((4,), ("tp",), (0, 1)),
        ((2, 2), ("replicate", "shard"), (rank, 4)),
        ((2, 1, 2), ("pp", "anything", "dp_shard"), (rank % 2, 2)),
    ]:
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        assert loader.shard == expected
        part = mesh[names[-1]]
        assert indices(automatic()) == indices(automatic(shard=expected))
        del mesh, part

    mesh = init_device_mesh("cpu", (4,), mesh_dim_names=("tp",))
    dist.barrier()
    with pytest.raises(fl.FeedlineError, match="disagree: seed"):
        list(automatic(seed=rank))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    with pytest.raises(fl.FeedlineError, match="meshes and models disagree"):
        len(loader)
    del mesh, model
    for shape, names, doubt in [
        ((2, 2), ("dp", "sp"), '"sp" of 2'),
        ((2, 2), ("x", "y"), '"[xy]" of 2'),
        ((4,), None, "no mesh_dim_names"),
    ]:
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        with pytest.raises(fl.FeedlineError, match=rf"{doubt}.*shard=\(rank, world\)"):
            len(loader)
        assert len(automatic(shard=(rank, 4))) == 2
        del mesh


def test_the_group_overrules_the_launcher_and_meshes_give_the_data_parallel_rank():
    run_python(__file__, "meshes", ranks=4)


def frameworks(folder):
    import lightning
    from accelerate import Accelerator, ParallelismConfig
    from lightning.pytorch.strategies import ModelParallelStrategy
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    loader, everything = automatic(framework="torch"), indices(automatic(shard=False))
    model = fully_shard(torch.nn.Linear(2, 2), mesh=init_device_mesh("cpu", (2,)))
    assert loader.shard == (dist.get_rank(), 2) and model

    class Model(lightning.LightningModule):
        def configure_model(self):
            self.linear, self.seen = torch.nn.Linear(2, 2), []

        def training_step(self, batch):
            self.seen += indices([batch])
            return self.linear.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2),
        max_epochs=1,
        barebones=True,
        default_root_dir=folder,
    )
    trainer.fit(module := Model(), loader)
    assert module.seen == everything
    trainer.strategy._device_mesh = module._device_mesh = None

    accelerator = Accelerator(cpu=True)
    assert loader.shard == (dist.get_rank(), 2)
    # An Accelerator takes this configuration only with GPUs, and then makes this call.
    accelerator.state.device_mesh = ParallelismConfig(tp_size=2).get_device_mesh("cpu")
    assert indices(automatic()) == everything


def test_fsdp_lightning_and_accelerate(tmp_path):
    run_python(__file__, "frameworks", tmp_path, ranks=2)


def spawned(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    dist.barrier()
    assert local_ranks() == 2
    dist.barrier()
    dist.destroy_process_group()


def launchers(folder):
    import lightning

    if "LOCAL_RANK" not in os.environ:
        torch.multiprocessing.start_processes(spawned, (f"{folder}/store",), 2, start_method="fork")
    loader = automatic(threads=None)
    fabric = lightning.Fabric(accelerator="cpu", devices=2)
    fabric.launch()
    assert local_ranks() == 2 and loader.threads <= max(round(os.cpu_count() / 2), 1)
    os.environ["MASTER_ADDR"] = "another-machine"  # The group is connected already.
    assert local_ranks() == 2
    fabric.barrier()


def test_ranks_of_lightnings_launcher_and_of_multiprocessing_share_the_machine(tmp_path):
    run_python(__file__, "launchers", tmp_path)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    dist.barrier()
    dist.destroy_process_group()
