"""Scores timm's resnet18.a1_in1k on 500 ImageNet photos, fed by feedline and by torchvision."""

import sys
from pathlib import Path

import timm
import torch
from torchvision import datasets, transforms

import feedline as fl

DATA = Path(__file__).resolve().parents[2] / "shared/data"
EXPECTED, MARGIN = 397, 3


def main() -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    data = fl.open(DATA / "imagenet500", classes=DATA / "imagenet_classes.txt")
    labels = torch.as_tensor(data.column("label"))
    steps = [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD),
    ]
    reference = datasets.ImageFolder(DATA / "imagenet500", transforms.Compose(steps))
    loaders = {
        "feedline": fl.Loader(
            data,
            fl.recipes.imagenet(train=False),
            batch_size=50,
            layout="NCHW",
            fields=("image", "label"),
        ),
        "torchvision": torch.utils.data.DataLoader(reference, 50),
    }
    right = {}
    with torch.inference_mode():
        for name, loader in loaders.items():
            guesses = torch.cat([model(torch.as_tensor(images)).argmax(1) for images, _ in loader])
            right[name] = int((guesses == labels).sum())
            print(f"{name}: {right[name]} of {len(data)} right")
    if abs(right["feedline"] - EXPECTED) > MARGIN:
        sys.exit(f"expected {EXPECTED} ± {MARGIN}")


if __name__ == "__main__":
    main()
