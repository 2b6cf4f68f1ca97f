"""Test accuracy of the PyTorch example's model over several seeds, fed by feedline and torchvision.

    python benchmarks/cifar_accuracy.py DATA

A seed gives both the same first weights; order and augmentation are each loader's own.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

import feedline as fl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
import cifar_torch as example

BATCH_SIZE = 64


class Pictures(torch.utils.data.Dataset):
    """Does for each sample what torchvision's CIFAR10 does, which takes only the official files."""

    def __init__(self, data, transform):
        whole = fl.Loader(data, batch_size=len(data)).peek()
        self.pixels, self.labels = np.array(whole["image"]), whole["label"].tolist()
        self.transform = transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def feedline_loaders(train, test, seed):
    options = {"batch_size": BATCH_SIZE, "threads": 1, "fields": ("image", "label")}
    options |= {"framework": "torch", "layout": "channels_last"}
    return (
        fl.Loader(train, example.TRAIN, shuffle=True, seed=seed, last="drop", **options),
        fl.Loader(test, example.TEST, **options),
    )


def torchvision_loaders(train, test, seed):
    plain = [transforms.ToTensor(), transforms.Normalize(example.MEAN, example.STD)]
    augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    return (
        torch.utils.data.DataLoader(
            Pictures(train, transforms.Compose(augment + plain)),
            BATCH_SIZE,
            shuffle=True,
            drop_last=True,
            generator=torch.Generator().manual_seed(seed),
        ),
        torch.utils.data.DataLoader(Pictures(test, transforms.Compose(plain)), BATCH_SIZE),
    )


def trained_accuracy(train, test, seed, epochs):
    torch.manual_seed(seed)
    model = example.make_model()
    optimizer, schedule = example.make_optimizer(model, epochs * len(train))
    for _ in range(epochs):
        for images, labels in train:
            example.train_step(model, optimizer, schedule, images, labels)
    return example.accuracy(model, test)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a CIFAR-10 folder, in any format")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("a spread needs at least two seeds")

    torch.set_num_threads(1)
    train, test = fl.open(args.data, "train"), fl.open(args.data, "test")
    print(f"{len(train):,} training and {len(test):,} test images, {args.epochs} epochs")
    scores = {}
    for name, loaders in [("feedline", feedline_loaders), ("torchvision", torchvision_loaders)]:
        started = time.process_time()
        scores[name] = own = [
            100 * trained_accuracy(*loaders(train, test, seed), seed, args.epochs)
            for seed in range(args.seeds)
        ]
        print(
            f"{name:12} {statistics.mean(own):.2f}% ± {statistics.stdev(own):.2f} "
            f"({', '.join(f'{score:.2f}' for score in own)}), "
            f"{(time.process_time() - started) / args.seeds:.1f} s of CPU a run",
            flush=True,
        )
    gap = statistics.mean(scores["feedline"]) - statistics.mean(scores["torchvision"])
    error = (sum(map(statistics.variance, scores.values())) / args.seeds) ** 0.5
    print(f"difference   {gap:+.2f} points, with a standard error of {error:.2f}")


if __name__ == "__main__":
    main()
