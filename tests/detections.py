"""Small datasets whose images differ in size, with targets that can be told from the pixels."""

import numpy as np
from pictures import encoded, jpegs, opened

import feedline as fl

COUNT = 23
FILES = jpegs(COUNT, seed=5)
PIXELS = [np.asarray(opened(file)) for file in FILES]
BAD_FILES = {4: FILES[4][:900], 9: b"no image"}
#: The same pixels, in files that the core leaves to Pillow.
ODD_FILES = {2: encoded(PIXELS[2], "PNG"), 13: encoded(PIXELS[13], "BMP")}


def boxes_of(index):
    """None to two, on whole pixels, as (ymin, xmin, ymax, xmax)."""
    height, width, _ = PIXELS[index].shape
    return np.array([[4 + 9 * k, 6, height - 7, width - 3 - 11 * k] for k in range(index % 3)])


def detections(odd=(), *targets):
    """Each box's label is 10 times its sample's index, plus its place there."""
    columns = {name: [] for name in ("boxes", "box_labels", "mask", "masks", "keypoints")}
    for index, pixels in enumerate(PIXELS):
        boxes, size = boxes_of(index).reshape(-1, 4).astype(int), pixels.shape[:2]
        masks = np.zeros((len(boxes), *size), bool)
        for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
            mask[top:bottom, left:right] = True
        shares = boxes / (size * 2)
        middles = (shares[:, 1::-1] + shares[:, :1:-1]) / 2
        columns["boxes"].append(shares)
        columns["box_labels"].append(10 * index + np.arange(len(boxes)))
        columns["mask"].append(np.full(size, index, np.uint8))
        columns["masks"].append(masks)
        columns["keypoints"].append(np.insert(middles, 2, 2, 1)[:, None])
    wanted = {name: columns[name] for name in ("boxes", "box_labels", *targets)}
    kinds = {"keypoints": "keypoints()"} if "keypoints" in targets else None
    files = [dict(odd).get(index, file) for index, file in enumerate(FILES)]
    return fl.from_arrays(files, image_id=np.arange(COUNT) + 100, kinds=kinds, **wanted)
