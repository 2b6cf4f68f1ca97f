"""Train a tiny segmentation model with PyTorch, on images and masks in folders.

    python examples/segmentation_torch.py DATA --classes 3

DATA holds the folders train/images, train/masks, val/images and val/masks. A mask is a PNG with the
same name as its image. It holds a class number for each pixel, or 255 for a pixel to ignore.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

import feedline as fl

IGNORE = 255


def make_pipelines(size):
    """Steps that move pixels move the mask too. Colour steps and Normalize leave it alone."""
    normalize = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
    train = fl.Pipeline(
        fl.Decode(),
        fl.RandomShortestSize([size * 3 // 4, size, size * 5 // 4]),
        # Padding belongs to no class, so the loss must ignore it.
        fl.RandomCrop(size, pad_if_needed=True, fill={"mask": IGNORE}),
        fl.RandomHorizontalFlip(),
        fl.ColorJitter(brightness=0.2, contrast=0.2),
        normalize,
    )
    return train, fl.Pipeline(fl.Decode(), fl.Resize(size), fl.CenterCrop(size), normalize)


def block(inputs, outputs, stride=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class TinyUNet(nn.Module):
    """Joins features at full resolution with features at a quarter of it, which see more."""

    def __init__(self, classes):
        super().__init__()
        self.fine = block(3, 8)
        self.coarse = nn.Sequential(block(8, 16, stride=2), block(16, 16, stride=2), block(16, 16))
        self.head = nn.Conv2d(8 + 16, classes, 1)

    def forward(self, images):
        fine = self.fine(images)
        coarse = functional.interpolate(self.coarse(fine), fine.shape[2:], mode="bilinear")
        return self.head(torch.cat([fine, coarse], dim=1))


@torch.no_grad()
def mean_iou(model, loader, classes):
    """Intersection over union, averaged over the classes that occur or are predicted."""
    model.eval()
    counts = 0
    for images, masks in loader:
        pairs = (masks * classes + model(images).argmax(1))[masks != IGNORE]
        counts += torch.bincount(pairs, minlength=classes * classes)
    confusion = counts.reshape(classes, classes)
    intersection = confusion.diagonal()
    union = confusion.sum(0) + confusion.sum(1) - intersection
    return float((intersection / union).nanmean())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder with train/ and val/, each with images/ and masks/")
    parser.add_argument("--classes", type=int, required=True, help="including the background")
    parser.add_argument("--size", type=int, default=128, help="the side of the crops, in pixels")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    train_data = fl.open(args.data, "train", image="images", mask="masks")
    val_data = fl.open(args.data, "val", image="images", mask="masks")
    train_pipeline, val_pipeline = make_pipelines(args.size)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"framework": "torch", "device": device, "fields": ("image", "mask")}
    options |= {"batch_size": args.batch_size}
    train = fl.Loader(train_data, train_pipeline, shuffle=True, seed=args.seed, **options)
    val = fl.Loader(val_data, val_pipeline, **options)

    torch.manual_seed(args.seed)
    model = TinyUNet(args.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        model.train()
        for images, masks in train:  # float32 [B, 3, size, size] and int64 [B, size, size]
            optimizer.zero_grad()
            functional.cross_entropy(model(images), masks, ignore_index=IGNORE).backward()
            optimizer.step()
        print(f"epoch {epoch + 1}: mean IoU {mean_iou(model, val, args.classes):.4f}")


if __name__ == "__main__":
    main()
