"""Fine-tune torchvision's Faster R-CNN on a dataset of boxes.

    python examples/faster_rcnn.py DATA --epochs 10

DATA is a COCO, YOLO or Pascal VOC dataset as it was downloaded, with the splits train and val.
"""

import argparse

import torch
import torchvision
from torchmetrics.detection import MeanAveragePrecision
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

import feedline as fl


def make_model(name, pretrained, classes, size, max_size):
    weights = {"weights": "DEFAULT"} if pretrained else {"weights_backbone": None}
    # The model resizes every image to `size`, which in training would undo the recipe's random
    # sizes. torchvision's own training script turns that off with `_skip_resize` too.
    sizes = {"min_size": size, "max_size": max_size, "_skip_resize": True}
    model = torchvision.models.get_model(name, **weights, **sizes)
    features = model.roi_heads.box_predictor.cls_score.in_features
    model.roi_heads.box_predictor = FastRCNNPredictor(features, classes)
    return model


@torch.no_grad()
def mean_average_precision(model, loader):
    model.eval()
    metric = MeanAveragePrecision()
    for images, targets in loader:
        metric.update(model(images), targets)
    return float(metric.compute()["map"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the dataset's folder, or its yaml file")
    parser.add_argument("--val-split", default="val")
    parser.add_argument("--model", default="fasterrcnn_resnet50_fpn")
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--size", type=int, default=800, help="the shorter side, in pixels")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=0.005)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    # torchvision keeps class 0 for the background. Crowds are for evaluation, which ignores them.
    train_data = fl.open(args.data, "train").with_label_offset(1)
    val_data = fl.open(args.data, args.val_split, crowd=True).with_label_offset(1)
    if train_data.classes is None:
        parser.error("the dataset names no classes. List them in a classes.txt, one on each line.")

    shorter_sides = [args.size * percent // 100 for percent in range(60, 101, 4)]
    max_size = args.size * 1333 // 800
    train_pipeline = fl.recipes.multiscale(shorter_sides, max_size, as_lists=True)
    val_pipeline = fl.Pipeline(fl.Decode(), fl.Rescale(), fl.AsLists())

    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"framework": "torch", "device": device, "fields": ("image", "targets")}
    options |= {"batch_size": args.batch_size, "buckets": fl.AspectBuckets()}
    train = fl.Loader(train_data, train_pipeline, shuffle=True, seed=args.seed, **options)
    val = fl.Loader(val_data, val_pipeline, **options)

    torch.manual_seed(args.seed)
    model = make_model(args.model, args.pretrained, len(train_data.classes), args.size, max_size)
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=1e-4)

    for epoch in range(args.epochs):
        model.train()
        total = 0
        for images, targets in train:  # A list of [3, H, W] on 0..1, and a list of dicts.
            optimizer.zero_grad()
            loss = sum(model(images, targets).values())
            loss.backward()
            optimizer.step()
            total += loss.detach()
        score = mean_average_precision(model, val)
        print(f"epoch {epoch + 1}: loss {total / len(train):.4f}, mAP {score:.4f}")


if __name__ == "__main__":
    main()
