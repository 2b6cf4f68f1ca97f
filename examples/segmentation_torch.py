"""Fine-tune a pretrained encoder for semantic segmentation, with PyTorch.

    python examples/segmentation_torch.py DATA --classes 3

DATA is Pascal VOC, or a folder with train/images, train/masks, val/images and val/masks. A mask is
a PNG with the same name as its image. It holds a class number for each pixel, or 255 to ignore it.
"""

import argparse

import timm
import torch
from torch import nn
from torch.nn import functional

import feedline as fl

IGNORE = 255  # The recipe also pads masks with it.


class Segmenter(nn.Module):
    """A fully convolutional network, which adds up class scores from each stage of an encoder."""

    def __init__(self, encoder, pretrained, classes):
        super().__init__()
        self.encoder = timm.create_model(encoder, pretrained, features_only=True)
        widths = self.encoder.feature_info.channels()
        self.heads = nn.ModuleList(nn.Conv2d(width, classes, 1) for width in widths)

    def forward(self, images):
        return sum(
            functional.interpolate(head(features), images.shape[2:], mode="bilinear")
            for head, features in zip(self.heads, self.encoder(images), strict=True)
        )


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
    parser.add_argument("data", help="a dataset of images and masks, with the splits train and val")
    parser.add_argument("--classes", type=int, required=True, help="including the background")
    parser.add_argument("--encoder", default="resnet18.a1_in1k", help="a model of timm's")
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--size", type=int, default=512, help="the side of the crops, in pixels")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    train_data, val_data = fl.open(args.data, "train"), fl.open(args.data, "val")
    train_pipeline = fl.recipes.segmentation(size=args.size)
    val_pipeline = fl.recipes.segmentation(train=False, size=args.size)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"framework": "torch", "device": device, "fields": ("image", "mask")}
    options |= {"batch_size": args.batch_size}
    train = fl.Loader(train_data, train_pipeline, shuffle=True, seed=args.seed, **options)
    val = fl.Loader(val_data, val_pipeline, **options)

    torch.manual_seed(args.seed)
    model = Segmenter(args.encoder, args.pretrained, args.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)

    for epoch in range(args.epochs):
        model.train()
        for images, masks in train:  # float32 [B, 3, size, size] and int64 [B, size, size]
            optimizer.zero_grad()
            functional.cross_entropy(model(images), masks, ignore_index=IGNORE).backward()
            optimizer.step()
        print(f"epoch {epoch + 1}: mean IoU {mean_iou(model, val, args.classes):.4f}")


if __name__ == "__main__":
    main()
