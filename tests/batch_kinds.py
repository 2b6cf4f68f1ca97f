"""Every kind of batch: its data, its steps after Decode, and its loader's options."""

import numpy as np
from detections import BAD_FILES, FILES, detections

import feedline as fl

INVERT = fl.Map(lambda image: 255 - image)
# Large enough for a batch to lie in shared memory.
CROP, NORMALIZE = fl.RandomResizedCrop(96), fl.Normalize(0.4, 0.3)
SIZES = fl.RandomShortestSize((100, 140))


def objects():
    return detections(BAD_FILES, "mask", "masks", "keypoints")


def captioned():
    texts = [[f"photo {n}", f"picture {n}"] for n in range(len(FILES))]
    return fl.from_arrays(FILES, np.arange(len(FILES)) % 3, text=texts)


KINDS = {
    "views": (objects, [INVERT, fl.Views(2, CROP, NORMALIZE)], {"dtype": "bfloat16", "threads": 2}),
    "padded": (objects, [fl.Mosaic(60, 0.5), SIZES, INVERT, fl.PadToLargest(8)], {"last": "pad"}),
    "lists": (objects, [INVERT, SIZES, NORMALIZE, fl.AsLists()], {"layout": "NCHW"}),
    "substitutes": (
        objects,
        [CROP],
        {"last": "drop", "order": lambda epoch: range(epoch, 17 + epoch), "shuffle": False},
    ),
    "errors": (objects, [CROP], {"on_error": "raise", "shuffle": False}),
    "buckets": (
        captioned,
        [fl.Resize(96), fl.RandomCrop(96)],
        {"buckets": fl.AspectBuckets(96, step=16)},
    ),
    "patches": (captioned, [fl.Resize((96, 64)), NORMALIZE, fl.PadPatches(16, 32)], {}),
    "batch steps": (
        captioned,
        [
            [CROP, NORMALIZE, fl.MixUp(num_classes=3)],
            fl.Tokenize(lambda texts: np.array([[len(text)] for text in texts])),
            fl.MapBatch(lambda batch: batch | {"image": batch["image"].repeat(3, 1)}),
        ],
        {},
    ),
}


def loader_for(kind, **changes):
    data, steps, options = KINDS[kind]
    usual = {"batch_size": 5, "threads": 1, "on_error": "skip", "epochs": 2, "shuffle": True}
    return fl.Loader(data(), [fl.Decode(), steps], **usual | options | changes)
