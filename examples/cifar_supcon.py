"""Supervised contrastive learning (Khosla et al. 2020) on CIFAR-10, from two views of each image.

    python examples/cifar_supcon.py DATA

The encoder is judged by giving each test image the class whose mean embedding is nearest.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

import feedline as fl

TEMPERATURE = 0.1
VIEW = [
    fl.RandomResizedCrop(32, scale=(0.2, 1.0)),
    fl.RandomHorizontalFlip(),
    fl.RandomApply([fl.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
    fl.RandomGrayscale(0.2),
]
TRAIN = fl.Pipeline(fl.Decode(), fl.Views(2, VIEW), fl.Rescale(-1, 1))
PLAIN = fl.Pipeline(fl.Decode(), fl.Rescale(-1, 1))


def make_encoder():
    layers = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [
            nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 64))


def supcon_loss(embeddings, labels):
    """Each embedding should be near all others of its class, its own other view among them."""
    embeddings = functional.normalize(embeddings)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    similarity = (embeddings @ embeddings.T / TEMPERATURE).masked_fill(itself, -torch.inf)
    positive = (labels[:, None] == labels) & ~itself
    return -(similarity.log_softmax(1).where(positive, 0).sum(1) / positive.sum(1)).mean()


@torch.no_grad()
def embed(encoder, loader):
    encoder.eval()
    pairs = [(functional.normalize(encoder(images)), labels) for images, labels in loader]
    return map(torch.cat, zip(*pairs, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a CIFAR-10 folder, in any format")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {
        "batch_size": 128,
        "framework": "torch",
        "device": device,
        "fields": ("image", "label"),
    }
    train_data, test_data = fl.open(args.data, "train"), fl.open(args.data, "test")
    train = fl.Loader(train_data, TRAIN, shuffle=True, last="drop", cache="auto", **options)

    torch.manual_seed(0)
    encoder = make_encoder().to(device)
    optimizer = torch.optim.AdamW(encoder.parameters(), 2e-3)
    for epoch in range(args.epochs):
        total = 0
        for views, labels in train:
            loss = supcon_loss(encoder(torch.cat(views)), labels.repeat(2))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch + 1}: loss {total / len(train):.4f}")

    known, known_labels = embed(encoder, fl.Loader(train_data, PLAIN, **options))
    unknown, labels = embed(encoder, fl.Loader(test_data, PLAIN, **options))
    means = functional.normalize(functional.one_hot(known_labels).T.float() @ known)
    print(f"test accuracy {((unknown @ means.T).argmax(1) == labels).float().mean():.4f}")


if __name__ == "__main__":
    main()
