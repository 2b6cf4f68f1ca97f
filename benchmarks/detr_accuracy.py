"""Scores facebook/detr-resnet-50 on 50 COCO photos, fed by feedline and by its own processor.

Each photo is a batch of its own, because padding changes DETR's predictions a little.
"""

import argparse
import sys
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import feedline as fl

DATA = Path(__file__).resolve().parents[2] / "shared/data/coco"
MODEL = "facebook/detr-resnet-50"
MARGIN = 0.003


def through_feedline(model, processor, data):
    for batch in fl.Loader(data, fl.recipes.detr(train=False), batch_size=1, framework="torch"):
        outputs = model(batch["image"], batch["pixel_mask"])
        (found,) = processor.post_process_object_detection(outputs, 0, batch["image_size"])
        (found["boxes"],) = fl.to_original([found["boxes"]], batch)
        yield int(batch["image_id"]), found


def through_the_processor(model, processor, photos):
    for photo in photos:
        image = Image.open(DATA / "train2017" / photo["file_name"]).convert("RGB")
        outputs = model(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        yield photo["id"], found


def mean_average_precision(truth, detections):
    results = [
        {"image_id": image_id, "bbox": box, "category_id": label, "score": score}
        for image_id, found in detections.items()
        for box, label, score in zip(
            box_convert(found["boxes"], "xyxy", "xywh").tolist(),
            found["labels"].tolist(),
            found["scores"].tolist(),
            strict=True,
        )
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = list(detections)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, help="score only so many")
    args = parser.parse_args()

    model = AutoModelForObjectDetection.from_pretrained(MODEL).eval()
    processor = AutoImageProcessor.from_pretrained(MODEL)
    truth = COCO(DATA / "annotations/instances_train2017.json")
    data = fl.open(DATA)[: args.photos]
    photos = truth.loadImgs(data.column("image_id").tolist())

    ours = mean_average_precision(truth, dict(through_feedline(model, processor, data)))
    theirs = mean_average_precision(truth, dict(through_the_processor(model, processor, photos)))
    print(f"mAP on {len(data)} photos: feedline {ours:.4f}, the processor {theirs:.4f}")
    if abs(ours - theirs) > MARGIN:
        sys.exit(f"they differ by more than {MARGIN}")


if __name__ == "__main__":
    main()
