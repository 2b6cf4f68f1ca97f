"""Plain PyTorch and Accelerate, in processes of their own. This file is also what they run."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from training import indices, run_python, small_loader

pytestmark = pytest.mark.frameworks

EPOCHS = 3


def make_parts(**options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    loader = small_loader(25, framework="torch", shuffle=True, **{"shard": "auto"} | options)
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), loader


def loss_of(model, batch):
    """A sum, so that ranks with unequally many rows add up to one process's loss."""
    logits = model(batch["image"])
    return (
        torch.nn.functional.cross_entropy(logits, batch["label"], reduction="sum") / rows_per_rank()
    )


def rows_per_rank():
    return 8 / (dist.get_world_size() if dist.is_initialized() else 1)


def train(checkpoint=None, die_at=None, **options):
    parts = model, optimizer, loader = make_parts(**options)
    if "RANK" in os.environ and not dist.is_initialized():
        dist.init_process_group("gloo")
    if checkpoint and checkpoint.exists():
        for part, state in zip(parts, torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    for epoch in range(loader.epoch, EPOCHS):
        loader.sampler.set_epoch(epoch)
        for step, batch in enumerate(loader):
            optimizer.zero_grad()
            loss_of(parallel, batch).backward()
            optimizer.step()
            if (epoch, step + 1) == die_at and dist.get_rank() == 0:
                torch.save([part.state_dict() for part in parts], checkpoint)
            if (epoch, step) == die_at:
                dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
    return model.state_dict()


def killed(folder):
    train(folder / "checkpoint.pt", die_at=(1, 2))


def resumed(folder):
    runs = {"resumed": train(folder / "checkpoint.pt"), "unbroken": train()}
    torch.save(runs, folder / f"{dist.get_rank()}.pt")


def test_ddp_killed_mid_epoch_resumes_to_the_weights_of_an_unbroken_run(tmp_path):
    run_python(__file__, "killed", tmp_path, ranks=2, status=-signal.SIGKILL)
    state = torch.load(tmp_path / "checkpoint.pt")[2]
    assert (state["epoch"], state["position"]) == (1, 16)
    run_python(__file__, "resumed", tmp_path, ranks=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first["resumed"], first["unbroken"], rtol=0, atol=0)

    # One process with the same global batches. Two ranks split the last 9 samples as 7 and 2.
    model, optimizer, _ = make_parts()
    for batches in zip(
        *(make_parts(shard=(rank, 2), epochs=EPOCHS)[2] for rank in range(2)), strict=True
    ):
        optimizer.zero_grad()
        sum(loss_of(model, batch) for batch in batches).backward()
        optimizer.step()
    torch.testing.assert_close(first["unbroken"], model.state_dict())
    assert not torch.allclose(
        train(batch_size=8, seed=1)["1.weight"], model.state_dict()["1.weight"], atol=1e-3
    )


def accelerated(folder):
    from accelerate import Accelerator

    def run(resume):
        accelerator = Accelerator(cpu=True)
        model, optimizer, loader = make_parts(device=accelerator.device)
        model, optimizer, prepared = accelerator.prepare(model, optimizer, loader)
        assert prepared is loader and len(loader) == 4
        accelerator.register_for_checkpointing(loader)
        if resume:
            accelerator.load_state(folder)
        seen = []
        for epoch in range(loader.epoch, EPOCHS):
            for step, batch in enumerate(loader):
                seen += indices([batch])
                optimizer.zero_grad()
                accelerator.backward(loss_of(model, batch))
                optimizer.step()
                if (epoch, step, resume) == (1, 1, False):
                    accelerator.save_state(folder)
        return accelerator, seen, model.state_dict()

    (_, seen, weights), (accelerator, seen_later, weights_later) = run(False), run(True)
    assert seen == indices(make_parts(shard=(accelerator.process_index, 2), epochs=EPOCHS)[2])
    assert seen_later == seen[6:]
    torch.testing.assert_close(weights_later, weights, rtol=0, atol=0)

    evaluated = []
    for batch in small_loader(11, framework="torch", shard="auto", last="pad"):
        index, valid = accelerator.gather((batch["index"], batch["valid"]))
        evaluated += index[valid].tolist()
    assert sorted(evaluated) == list(range(11))


def test_accelerate_on_two_processes_trains_resumes_and_evaluates(tmp_path):
    run_python(__file__, "accelerated", tmp_path, ranks=2)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    dist.destroy_process_group()
