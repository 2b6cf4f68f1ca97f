"""Small datasets with objects, written in each annotation format."""

import json
from pathlib import Path

import numpy as np
from pictures import encoded, noise
from PIL import Image

from feedline.data.raw_samples import raw_samples

HEIGHT, WIDTH = 40, 80
#: By file: each object's class, and its left, top, right and bottom in pixels.
SCENES = {
    "a.jpg": [("dog", 44, 24, 76, 36), ("cat", 8, 4, 40, 20)],
    "b.jpg": [],
    "c.jpg": [("cat", 50, 22, 70, 38)],
}
_JPEG = encoded(noise(HEIGHT, WIDTH))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_images(folder, names=SCENES):
    for name in names:
        write(folder / name, _JPEG)


def turned_image(tag):
    """Black, with a white patch that `SCENES["c.jpg"]` outlines on the stored pixels."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[22:38, 50:70] = 255
    exif = Image.Exif()
    exif[274] = tag
    return encoded(pixels, quality=95, exif=exif)


def coco_json(scenes=SCENES):
    ids = {"cat": 1, "dog": 3}
    content = {
        "images": [
            {"id": 10 + n, "file_name": name, "height": HEIGHT, "width": WIDTH}
            for n, name in enumerate(scenes)
        ],
        "annotations": [
            {
                "image_id": 10 + n,
                "category_id": ids[name],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]],
            }
            for n, objects in enumerate(scenes.values())
            for name, x0, y0, x1, y1 in objects
        ],
        "categories": [{"id": own, "name": name} for name, own in ids.items()],
    }
    for number, annotation in enumerate(content["annotations"]):
        annotation["id"] = 700 + number
    return content


def write_coco(root, content=None, file="annotations/instances_train.json", images="train"):
    write_images(root / images)
    return write(root / file, json.dumps(content or coco_json()))


def yolo_text(objects):
    return "".join(
        f"{['cat', 'dog'].index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
        f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
        for name, x0, y0, x1, y1 in objects
    )


def write_yolo(images, labels):
    write_images(images)
    for name, objects in SCENES.items():
        if objects:
            write(labels / f"{Path(name).stem}.txt", yolo_text(objects))


def voc_xml(name, objects, more=""):
    boxes = "".join(
        f"<object><name>{own}</name>{more}<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for own, x0, y0, x1, y1 in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>{name}</filename>{size}\n{boxes}</annotation>\n"


def write_voc(images, annotations, scenes=SCENES):
    write_images(images, scenes)
    for name, objects in scenes.items():
        write(annotations / f"{Path(name).stem}.xml", voc_xml(name, objects))


def assert_scenes(data, scenes=SCENES):
    """The images, in order, with the names and the pixels of their objects."""
    assert [Path(name).name for name in data.column("name")] == list(scenes)
    for sample, objects in zip(data, scenes.values(), strict=True):
        assert [data.classes[label] for label in sample["box_labels"]] == [o[0] for o in objects]
        pixels = sample["boxes"][:, [1, 0, 3, 2]] * [WIDTH, HEIGHT, WIDTH, HEIGHT]
        np.testing.assert_allclose(pixels, np.reshape([o[1:] for o in objects], (-1, 4)), atol=1e-3)
        assert (sample["boxes"].dtype, sample["box_labels"].dtype) == (np.float32, np.int64)


def causes(data):
    """Of the bad samples, by index."""
    samples = raw_samples(data, np.arange(len(data)))
    return {sample.index: sample.error for sample in samples if sample.error}
