"""Fine-tune DETR on a dataset of boxes, with the Hugging Face Trainer.

    python examples/detr.py DATA --epochs 10 --output detr-run

DATA is a COCO, YOLO or Pascal VOC dataset as it was downloaded, with the splits train and val.
"""

import argparse

import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection, TrainingArguments

import feedline as fl
from feedline.adapters.transformers import Trainer


@torch.no_grad()
def show_detections(model, processor, loader):
    """Prints the best detection in each image of one batch, in the pixels of the image's file."""
    batch = loader.peek()
    outputs = model.eval()(batch["image"].to(model.device), batch["pixel_mask"].to(model.device))
    found = processor.post_process_object_detection(outputs, 0, batch["image_size"])
    boxes = fl.to_original([one["boxes"] for one in found], batch)
    for index, one, own_boxes in zip(batch["index"].tolist(), found, boxes, strict=True):
        best = one["scores"].argmax()
        name = loader.dataset.classes[one["labels"][best]]
        print(f"{loader.dataset.locate(index)}: {name} at {own_boxes[best].int().tolist()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the dataset's folder, or its yaml file")
    parser.add_argument("--val-split", default="val")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a name or a folder")
    parser.add_argument("--output", default="detr-run", help="the folder for checkpoints")
    parser.add_argument("--size", type=int, default=800, help="the shorter side, in pixels")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    train_data, val_data = fl.open(args.data, "train"), fl.open(args.data, args.val_split)
    if train_data.classes is None:
        parser.error("the dataset names no classes. List them in a classes.txt, one on each line.")

    options = {"batch_size": args.batch_size, "shard": "auto", "framework": "torch"}
    options |= {"buckets": fl.AspectBuckets()}
    train_pipeline, val_pipeline = (fl.recipes.detr(train, args.size) for train in (True, False))
    train = fl.Loader(train_data, train_pipeline, shuffle=True, seed=args.seed, **options)
    val = fl.Loader(val_data, val_pipeline, **options)

    torch.manual_seed(args.seed)
    model = AutoModelForObjectDetection.from_pretrained(
        args.model, id2label=dict(enumerate(train_data.classes)), ignore_mismatched_sizes=True
    )
    arguments = TrainingArguments(
        args.output,
        num_train_epochs=args.epochs,
        learning_rate=args.lr,
        max_grad_norm=0.1,
        eval_strategy="epoch",
        logging_strategy="epoch",
        save_total_limit=1,
        seed=args.seed,
    )
    Trainer(model, arguments, train_dataset=train, eval_dataset=val).train()
    show_detections(model, AutoImageProcessor.from_pretrained(args.model), val)


if __name__ == "__main__":
    main()
