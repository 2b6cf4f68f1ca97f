"""Objects from torchvision's datasets, and through its transforms and those of Albumentations."""

import json

import albumentations
import numpy as np
import pytest
import torch
from pictures import encoded, noise
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
IN_PIXELS = [fl.Decode(), fl.ConvertBoundingBoxFormat("xyxy")]


def assert_gives_the_targets(wrapped, indices):
    data = fl.from_sequence(wrapped)
    loader = fl.Loader(data, IN_PIXELS, batch_size=1, order=indices, framework="torch")
    for index, batch in zip(indices, loader, strict=True):
        image, target = wrapped[index]
        assert batch["boxes"].shape == (1, len(target.get("boxes", ())), 4)
        for name, value in target.items():
            got = batch[name][0]
            if name == "boxes":
                assert torch.allclose(got, value.float(), atol=1e-3)
            elif torch.is_tensor(value):
                assert torch.equal(got, value.to(got.dtype))
            else:
                assert (got.tolist() if torch.is_tensor(got) else got) == value
        for masks in batch.get("masks", ()):
            assert masks.dtype == torch.bool and masks.shape[1:] == image.size[::-1]


@pytest.mark.parametrize("with_objects", [slice(1, 5), slice(3, 4)])
def test_coco_detection_with_images_that_have_one_object_or_none(shared, tmp_path, with_objects):
    file = json.loads((shared / "coco/annotations/instances_train2017.json").read_text())
    file["images"] = sorted(file["images"], key=lambda image: image["id"])[:16]
    ids = [image["id"] for image in file["images"][with_objects]]
    each = [[one for one in file["annotations"] if one["image_id"] == id] for id in ids]
    file["annotations"] = [one for count, own in enumerate(each, 1) for one in own[:count]]
    (tmp_path / "some.json").write_text(json.dumps(file))
    coco = datasets.CocoDetection(shared / "coco/train2017", tmp_path / "some.json")
    keys = ["boxes", "labels", "masks", "image_id", "iscrowd", "area", "category_id"]
    assert_gives_the_targets(datasets.wrap_dataset_for_transforms_v2(coco, keys), range(6))


def test_voc_detection(tmp_path):
    corners = "<xmin>{}</xmin><ymin>2</ymin><xmax>30</xmax><ymax>17</ymax>"
    thing = f"<object><name>cat</name><bndbox>{corners}</bndbox></object>"
    for name, content in {
        "ImageSets/Main/train.txt": b"a\nb\n",
        "Annotations/a.xml": f"<annotation>{thing.format(3)}</annotation>".encode(),
        "Annotations/b.xml": f"<annotation>{(thing * 2).format(1, 9)}</annotation>".encode(),
        "JPEGImages/a.jpg": encoded(noise(20, 40)),
        "JPEGImages/b.jpg": encoded(noise(50, 30)),
    }.items():
        (path := tmp_path / "VOCdevkit/VOC2012" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    voc = datasets.wrap_dataset_for_transforms_v2(datasets.VOCDetection(tmp_path))
    assert_gives_the_targets(voc, range(2))


def test_targets_made_from_empty_lists_have_no_objects():
    def item(boxes, labels):
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(9, 9))
        return noise(9, 9), {"boxes": boxes, "labels": torch.tensor(labels)}

    data = fl.from_sequence([item([], []), item([[1, 1, 5, 5]], [7])])
    empty, other = fl.Loader(data, IN_PIXELS, batch_size=1)
    assert empty["boxes"].shape == (1, 0, 4) and empty["labels"].dtype == np.int64
    assert other["labels"].tolist() == [[7]]


def test_keypoints_carry_their_kind():
    points = tv_tensors.KeyPoints([[[6, 4], [30, 10]], [[1, 2], [3, 4]]], canvas_size=(20, 40))
    data = fl.from_sequence([(noise(20, 40), {"corners": points})])
    batch = fl.Loader(data, IN_PIXELS, batch_size=1).peek()
    assert np.allclose(batch["corners"][0], np.insert(points.numpy(), 2, 2, -1))


def albumentations_steps():
    return albumentations.Compose(
        [albumentations.CenterCrop(20, 30), albumentations.HorizontalFlip(p=1)],
        albumentations.BboxParams("albumentations"),
        albumentations.KeypointParams("xy", remove_invisible=False),
    )


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose(
            [v2.CenterCrop((20, 30)), v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes()]
        ),
        albumentations_steps(),
    ],
    ids=["torchvision", "albumentations"],
)
def test_their_transforms_move_keypoints_and_instances(transform):
    rng = np.random.default_rng(0)
    points = [[0.4, 0.4, 2], [0.6, 0.5, 1], [0.1, 0.1, 2]]
    data = fl.from_arrays(
        [noise(40, 60)] * 2,
        boxes=[[[0, 0, 0.1, 0.1], [0.3, 0.3, 0.6, 0.9]], []],
        masks=[rng.random((2, 40, 60)) < 0.5, []],
        keypoints=[[points, points], []],
        kinds={"keypoints": "keypoints(0-1)"},
    )
    native = fl.CenterCrop((20, 30)), fl.RandomHorizontalFlip(1), fl.SanitizeBoundingBoxes()
    ours, theirs = (
        fl.Loader(data, [IN_PIXELS, steps], batch_size=2).peek()
        for steps in (native, fl.Map(transform, "sample"))
    )
    assert np.allclose(ours["boxes"], theirs["boxes"]) and ours["boxes"].shape == (2, 1, 4)
    assert all(map(np.array_equal, ours["masks"], theirs["masks"]))
    # They mirror x to width - 1 - x.
    assert np.allclose(
        ours["keypoints"][0, 0] - theirs["keypoints"][0, 0], [[1, 0, 0]] * 2 + [[0] * 3]
    )
