"""Train a small CNN on CIFAR-10 with PyTorch.

    python examples/cifar_torch.py DATA --checkpoint run.pt
    torchrun --nproc-per-node 2 examples/cifar_torch.py DATA

With --checkpoint, a run that was killed goes on from the step it last saved.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import feedline as fl

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
TRAIN = fl.Pipeline(
    fl.Decode(), fl.RandomCrop(32, padding=4), fl.RandomHorizontalFlip(), fl.Normalize(MEAN, STD)
)
TEST = fl.Pipeline(fl.Decode(), fl.Normalize(MEAN, STD))


def make_model():
    layers = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 10))
    return model.to(memory_format=torch.channels_last)


def make_optimizer(model, steps):
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    return optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)


def train_step(model, optimizer, schedule, images, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model.train()(images), labels).backward()
    optimizer.step()
    schedule.step()


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    counts = sum(
        torch.stack([(model(images).argmax(1) == labels).sum(), labels.new_tensor(len(labels))])
        for images, labels in loader
    )
    if dist.is_initialized():
        dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def save(parts, path):
    """Every rank has the same state, the loader's too. Renaming leaves no half-written file."""
    if not dist.is_initialized() or dist.get_rank() == 0:
        torch.save([part.state_dict() for part in parts], f"{path}.part")
        os.replace(f"{path}.part", path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a CIFAR-10 folder, in any format")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device == "cuda" else "gloo")

    options = {"framework": "torch", "device": device, "layout": "channels_last"}
    options |= {"batch_size": 64, "shard": "auto", "fields": ("image", "label")}
    train = fl.Loader(
        fl.open(args.data, "train"), TRAIN, shuffle=True, seed=args.seed, last="drop", **options
    )
    test = fl.Loader(fl.open(args.data, "test"), TEST, **options)

    torch.manual_seed(args.seed)
    model = make_model().to(device)
    optimizer, schedule = make_optimizer(model, args.epochs * len(train))
    parts = [model, optimizer, schedule, train]
    if args.checkpoint and args.checkpoint.exists():
        for part, state in zip(parts, torch.load(args.checkpoint, "cpu"), strict=True):
            part.load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    for epoch in range(train.epoch, args.epochs):
        for images, labels in train:
            train_step(parallel, optimizer, schedule, images, labels)
            if args.checkpoint and schedule.last_epoch % args.save_every == 0:
                save(parts, args.checkpoint)
        score = accuracy(model, test)
        if not dist.is_initialized() or dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: test accuracy {score:.4f}")
    if args.checkpoint:
        save(parts, args.checkpoint)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
