"""The detection and segmentation recipes: sizes, values, and targets on their objects."""

import numpy as np
import pytest
from augmenting import alike
from pictures import encoded, photo

import feedline as fl
from feedline.recipes import detr, large_scale_jitter, multiscale, segmentation, ssd, yolo

SIZES = [(96, 128), (128, 85), (60, 128), (100, 100)]
BOX = np.array([0.25, 0.3, 0.75, 0.8])


def scene(height, width):
    """A white object on black."""
    image = np.zeros((height, width, 3), np.uint8)
    top, left, bottom, right = corners = np.rint(BOX * ([height, width] * 2)).astype(int)
    image[top:bottom, left:right] = 255
    return image, [corners / ([height, width] * 2)]


def scenes(count=16, masks=False):
    images, boxes = zip(*(scene(*SIZES[n % 4]) for n in range(count)), strict=True)
    targets = {"boxes": list(boxes), "box_labels": [[n] for n in range(count)]}
    if masks:
        targets = {"mask": [image[..., 0] // 255 for image in images]}
    return fl.from_arrays([encoded(image, "PNG") for image in images], **targets)


def first_batch(recipe, data=None):
    data = data or scenes()
    return fl.Loader(data, recipe, batch_size=len(data)).peek()


def levels(normalised):
    return (normalised * fl.IMAGENET_STD + fl.IMAGENET_MEAN) * 255


def extent(bright):
    rows, columns = np.nonzero(bright)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def xyxy(cxcywh, height, width):
    centre, sides = cxcywh[..., :2], cxcywh[..., 2:]
    return np.concatenate([centre - sides / 2, centre + sides / 2], -1) * ([width, height] * 2)


@pytest.mark.parametrize(
    "recipe",
    [multiscale((90, 120), 150), large_scale_jitter(128)],
    ids=lambda recipe: str(recipe.steps[1]),
)
def test_boxes_are_pixels_on_their_objects(recipe):
    batch = first_batch(recipe)
    assert batch["boxes_valid"].sum() >= 12
    for image, boxes, valid in zip(
        batch["image"], batch["boxes"], batch["boxes_valid"], strict=True
    ):
        if valid.any():
            assert np.abs(extent(levels(image)[..., 2] > 180) - boxes[0]).max() <= 1.5


def test_multiscale_draws_torchvisions_sizes():
    assert multiscale().steps[1] == fl.RandomShortestSize(range(480, 801, 32), 1333)
    batch = first_batch(multiscale((60, 90), 150, multiple=32))
    assert batch["image"].shape[1:] == (160, 160, 3)
    assert not batch["image"][~batch["pixel_mask"]].any()


def test_large_scale_jitter_pads_with_the_mean_colour():
    images = levels(first_batch(large_scale_jitter(128, scale_range=(0.3, 0.5)))["image"])
    assert np.allclose(images[:, 64:], (123, 117, 104), atol=0.01)
    on_the_left = np.isclose(images[:, 0, 0, 0], 0, atol=0.01)
    assert 0 < on_the_left.sum() < 16


def test_ssd_is_torchvisions_preset():
    fill = (123, 117, 104)
    steps = fl.RandomPhotometricDistort(), fl.RandomZoomOut(fill), fl.RandomIoUCrop()
    assert ssd().steps[1:4] == steps
    batch = first_batch(ssd(96))
    assert batch["image"].shape == (16, 96, 96, 3) and batch["boxes_valid"].all()
    for image, (box,) in zip(batch["image"], batch["boxes"], strict=True):
        assert np.abs(extent(levels(image)[..., 2] > 140) - box).max() <= 2


@pytest.mark.parametrize("recipe", [multiscale, large_scale_jitter, ssd])
def test_lists_are_what_torchvisions_detectors_take(recipe):
    batch = first_batch(recipe(64, as_lists=True), scenes(3))
    images, targets = batch["image"], batch["targets"]
    assert len(images) == 3 and all(0 <= image.min() < image.max() <= 1 for image in images)
    assert all(target["boxes"].shape[1] == 4 and "labels" in target for target in targets)


@pytest.mark.parametrize("train", [False, True])
def test_detr_gives_boxes_as_fractions_of_the_unpadded_image(train):
    batch = first_batch(detr(train, 120))
    assert batch["image"].max(initial=0) > 2 and batch["image_size"].max() <= 200
    for row, (height, width) in enumerate(batch["image_size"]):
        assert batch["pixel_mask"][row].sum() == height * width
        box = xyxy(batch["boxes"][row, 0], height, width)
        assert np.abs(extent(levels(batch["image"][row])[..., 2] > 128) - box).max() <= 1.5
    if not train:
        boxes = [
            xyxy(one, *size) for one, size in zip(batch["boxes"], batch["image_size"], strict=True)
        ]
        for back, size in zip(fl.to_original(np.array(boxes), batch), SIZES, strict=False):
            assert np.allclose(back[0], extent(scene(*size)[0][..., 0]), atol=1e-3)


def detrs_aspect(rng, height, width):
    """The width over the height of DETR's training sample, by the paper's description."""
    if rng.random() < 0.5:
        sides = np.array([height, width]) * rng.choice([400, 500, 600]) // min(height, width)
        height, width = rng.integers(384, np.minimum(sides, 600) + 1)
    return width / height


def test_detr_crops_half_of_its_images():
    data = fl.from_arrays(np.zeros((400, 30, 41, 1), np.uint8))
    *geometry, _ = detr().steps[1:-3]
    batch = first_batch([geometry, fl.RecordGeometry(), fl.RandomCrop(1)], data)
    assert 0.4 < (batch["transform"][:, 0, 0] < 0).mean() < 0.6
    sizes = first_batch([detr(size=100).steps[1:4], fl.PadToLargest()], data)["image_size"]
    assert set(sizes.min(1)) == set(range(60, 101, 4))
    rng = np.random.default_rng(0)
    theirs = np.array([detrs_aspect(rng, 30, 41) for _ in range(400)])
    uncropped = [
        np.abs(aspects - 41 / 30) < 0.02 for aspects in (sizes[:, 1] / sizes[:, 0], theirs)
    ]
    assert abs(uncropped[0].mean() - uncropped[1].mean()) < 0.1
    assert alike((sizes[:, 1] / sizes[:, 0])[~uncropped[0]], theirs[~uncropped[1]])


def test_yolo_makes_mosaics_until_it_is_told_not_to():
    loader = fl.Loader(scenes(), yolo(True, 128, mosaic_until=1), batch_size=16)
    (early,), (late,) = loader, loader
    assert early["boxes_valid"].sum(1).max() > 1 and late["boxes_valid"].sum(1).max() == 1
    for batch in early, late:
        assert (batch["image"].shape, batch["image"].dtype) == ((16, 128, 128, 3), np.uint8)
        for image, boxes, valid in zip(
            batch["image"], batch["boxes"], batch["boxes_valid"], strict=True
        ):
            for left, top, right, bottom in np.rint(xyxy(boxes[valid], 128, 128)).astype(int):
                assert min(right - left, bottom - top) >= 2
                assert (image[top + 2 : bottom - 2, left + 2 : right - 2] >= 0.6 * 255).all()


def test_yolos_evaluation_is_a_letterbox_that_can_be_undone():
    batch = first_batch(yolo(False, 64), scenes(4))
    assert (batch["image"][0, :8] == 114).all() and not batch["image"][0, 8].any()
    for back, size in zip(fl.to_original(xyxy(batch["boxes"], 64, 64), batch), SIZES, strict=True):
        assert np.allclose(back[0], extent(scene(*size)[0][..., 0]), atol=1e-3)


@pytest.mark.parametrize("train", [False, True])
def test_segmentation_pads_masks_with_the_ignored_class(train):
    batch = first_batch(segmentation(train, 64), scenes(masks=True))
    mask, bright = batch["mask"], levels(batch["image"])[..., 2] > 128
    assert mask.shape[1:] == ((64, 64) if train else (96, 136))
    assert set(np.unique(mask)) == {0, 1, 255} and not (mask[:, 0, 0] == 255).any()
    assert (bright != (mask == 1)).mean() < 0.01
    assert segmentation(size=480, base_size=520).steps[1] == fl.RandomResize(260, 1041)


@pytest.mark.parametrize("name", fl.recipes.__all__)
def test_every_recipe_passes_exif_on(name):
    assert getattr(fl.recipes, name)(exif=False).steps[0] == fl.Decode(exif=False)


@pytest.mark.parametrize(
    "recipe",
    [detr(size=40), detr(False, 40), ssd(32), yolo(size=32)],
    ids=lambda recipe: str(recipe.steps[1]),
)
def test_images_without_targets_pass(recipe):
    batch = first_batch(recipe, fl.from_arrays([encoded(photo(*size)) for size in SIZES]))
    assert len(batch["image"]) == 4 and "boxes" not in batch
