"""Rotation, affine warps, padding and RandomShortestSize against torchvision, with targets."""

import itertools

import numpy as np
import pytest
import torch
from augmenting import (
    IMAGES,
    alike,
    drawn,
    gap,
    many_draws,
    on_pil,
    on_tensor,
    reference_draws,
    run,
    same_shares,
    unit,
)
from pictures import noise, photo
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as tv

import feedline as fl

FILTERS = ["nearest", "bilinear", "bicubic"]
BOXES = np.array([[0.1, 0.2, 0.6, 0.5], [0.4, 0.45, 1, 0.9]])


def affine_arguments(step, image, seed):
    one = {name: value.item() for name, value in drawn(step, image, seed).items()}
    return {
        "angle": one["angle"],
        "translate": [one["across"], one["down"]],
        "scale": one["scale"],
        "shear": [one["shear_x"], one["shear_y"]],
        "center": step.center and list(step.center),
    }


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("expand", "center"), [(False, None), (True, None), (False, [3, 20]), (True, [3, 20])]
)
def test_rotation_follows_pillow(name, expand, center):
    options = {"interpolation": InterpolationMode(name), "expand": expand, "center": center}
    for image, angle in itertools.product(IMAGES, (0, 17.3, -90, 180, 222.2)):
        ours = run(fl.RandomRotation((angle, angle), fill=99, **options), image)
        theirs = on_pil(tv.rotate, image, angle, fill=99, **options)
        assert gap(ours, theirs) <= (name != "nearest"), (image.shape, angle)
        if image is IMAGES[0]:
            assert abs(np.mean(ours - theirs.astype(float))) < 0.02
    ours = run(fl.RandomRotation((17.3, 17.3), **options), IMAGES[1])
    assert gap(ours, on_pil(tv.rotate, IMAGES[1], 17.35, **options)) > 1


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("center", [None, (5, 9)])
def test_affine_follows_pillow(name, center):
    step = fl.RandomAffine(180, (0.2, 0.3), (0.4, 2), (-30, 30, -10, 40), name, 50, center)
    options = {"interpolation": InterpolationMode(name), "fill": 50}
    for seed, image in enumerate(IMAGES * 3):
        theirs = on_pil(tv.affine, image, **affine_arguments(step, image, seed), **options)
        assert gap(run(step, image, seed), theirs) <= (name != "nearest")
    near = affine_arguments(step, IMAGES[1], 0)
    near["shear"][1] += 0.1
    assert gap(run(step, IMAGES[1]), on_pil(tv.affine, IMAGES[1], **near, **options)) > 1


def test_floats_follow_tensors_away_from_the_edge():
    step = fl.RandomAffine(40, (0.1, 0.1), (0.7, 1.3), 20, "bilinear", (0.1, 0.2, 0.3))
    image = unit(IMAGES[0])
    for seed in range(4):
        options = affine_arguments(step, image, seed)
        options["interpolation"] = InterpolationMode.BILINEAR
        cover = on_tensor(tv.affine, np.ones_like(image), **options)
        theirs = on_tensor(tv.affine, image, **options, fill=[0.1, 0.2, 0.3])
        clear = (cover == 0) | (cover > 1 - 1e-6)
        assert clear.mean() > 0.9
        assert abs(run(step, image, seed) - theirs)[clear].max() < 1e-4


def test_bicubic_floats_agree_with_bytes():
    step = fl.RandomRotation(45, "bicubic")
    assert abs(run(step, unit(IMAGES[0])).clip(0, 1) * 255 - 0.5 - run(step, IMAGES[0])).max() < 0.6


@pytest.mark.parametrize(
    "image", [noise(20, 70, 6), unit(noise(20, 70, 6))], ids=["uint8", "float"]
)
def test_any_number_of_channels(image):
    def rotated(pixels, fill):
        return run(fl.RandomRotation(45, "bicubic", fill=fill), pixels)

    apart = [rotated(image[..., [c]], c) for c in range(6)]
    assert gap(rotated(image, range(6)), np.concatenate(apart, 2)) == 0


def test_a_very_wide_image_keeps_its_precision():
    image = noise(2, 60_000)
    step = fl.RandomAffine(0, scale=(1.37, 1.37), interpolation="bilinear")
    theirs = on_pil(tv.affine, image, 0, [0, 0], 1.37, [0, 0], InterpolationMode.BILINEAR)
    assert gap(run(step, image), theirs) <= 1


def test_affine_and_rotation_draw_as_torchvision():
    arguments = ((-10, 50), (0.1, 0.3), (0.5, 2), (-5, 20, 3, 9))
    ours = many_draws(fl.RandomAffine(*arguments), 5000)
    theirs = reference_draws(v2.RandomAffine(*arguments), 2000)
    columns = np.array([[t["angle"], *t["translate"], t["scale"], *t["shear"]] for t in theirs]).T
    for values, column in zip(ours.values(), columns, strict=True):
        assert alike(values, column)
        assert not alike(values * 1.4, column)
    assert not many_draws(fl.RandomAffine(0, shear=10), 99)["shear_y"].any()
    angles = [one["angle"] for one in reference_draws(v2.RandomRotation(30), 2000)]
    assert alike(many_draws(fl.RandomRotation(30), 5000)["angle"], angles)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, (0, 7), (1, 2, 30, 4)])
def test_pad(mode, padding):
    fill = 9 if mode == "constant" else 0
    step, theirs = fl.Pad(padding, fill, mode), v2.Pad(padding, fill, mode)
    for image in IMAGES:
        assert gap(run(step, image), on_pil(theirs, image)) == 0
    assert gap(run(step, unit(IMAGES[0])), on_tensor(theirs, unit(IMAGES[0]))) == 0


def test_negative_padding_crops():
    padding = (-4, 2, 3, -5)
    assert gap(run(fl.Pad(padding), IMAGES[0]), on_tensor(v2.Pad(padding), IMAGES[0])) == 0
    with pytest.raises(fl.FeedlineError, match="more pixels than it crops"):
        run(fl.Pad(-1), IMAGES[4])


@pytest.mark.parametrize("max_size", [None, 70])
def test_shortest_size(max_size):
    for image, size in itertools.product([*IMAGES[:4], photo(49, 147)], (20, 57)):
        theirs = on_pil(v2.RandomShortestSize(size, max_size), image)
        assert gap(run(fl.RandomShortestSize(size, max_size), image), theirs) <= 2
    blocky = run(fl.RandomShortestSize(20, antialias=False), IMAGES[1])
    assert gap(blocky, on_pil(v2.RandomShortestSize(20), IMAGES[1])) > 2
    assert run(fl.RandomShortestSize(20, 30), IMAGES[5]).shape == (30, 1, 1)


def test_shortest_size_draws_as_torchvision():
    theirs = [one["size"][0] for one in reference_draws(v2.RandomShortestSize([30, 60, 120]), 2000)]
    assert same_shares(many_draws(fl.RandomShortestSize([30, 60, 120]), 4000)["shorter"], theirs)
    uneven = many_draws(fl.RandomShortestSize([30, 30, 60, 120]), 4000)["shorter"]
    assert not same_shares(uneven, theirs)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("RandomRotation", {"degrees": (25, 25), "interpolation": InterpolationMode.BILINEAR}),
        ("RandomRotation", {"degrees": (-70, -70), "expand": True}),
        ("RandomAffine", {"degrees": (9, 9), "scale": (0.8, 0.8), "shear": (12, 12, 5, 5)}),
        ("Pad", {"padding": (1, 2, 3, 4)}),
    ],
)
def test_boxes_and_masks_follow(kind, arguments, dtype):
    image, size = IMAGES[0], IMAGES[0].shape[:2]
    mask = (noise(*size, 1)[..., 0] % 3).astype(dtype) * (7 if dtype == np.uint8 else 70_001)
    ours = run(getattr(fl, kind)(**arguments, fill={"mask": 255}), image, mask=mask, boxes=BOXES)
    corners = torch.tensor(BOXES * (size * 2))[:, [1, 0, 3, 2]]
    theirs = getattr(v2, kind)(**arguments, fill={tv_tensors.Mask: 255, "others": 0})(
        {
            "mask": tv_tensors.Mask(mask),
            "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size),
        }
    )
    assert set(np.unique(ours["mask"])) == {*np.unique(mask), 255}
    assert (ours["mask"] != theirs["mask"].numpy()).mean() < 0.003
    expected = theirs["boxes"].numpy()[:, [1, 0, 3, 2]]
    # With expand, torchvision's boxes sit up to a pixel beside its own image.
    limit = 1 if "expand" in arguments else 1e-3
    assert abs(ours["boxes"] * (ours["mask"].shape * 2) - expected).max() < limit


@pytest.mark.parametrize(
    "step",
    [
        fl.RandomRotation(180, expand=True),
        fl.RandomShortestSize((50, 99)),
        fl.RandAugment(1, 6, interpolation="bilinear"),
        fl.RandAugment("rand-m3-n1-p1"),
        fl.RandomChoice([fl.Pad((9, 0)), [fl.RandomRotation(30), fl.RandomVerticalFlip()]]),
    ],
    ids=str,
)
def test_a_box_stays_around_its_mask(step):
    mask = np.zeros((80, 100), np.uint8)
    mask[28:48, 35:60] = 1
    for seed in range(25):
        ours = run(step, photo(80, 100), seed, mask=mask, boxes=[[0.35, 0.35, 0.6, 0.6]])
        y, x = np.nonzero(ours["mask"])
        around = [y.min(), x.min(), y.max() + 1, x.max() + 1]
        assert abs(ours["boxes"][0] * (ours["mask"].shape * 2) - around).max() < 1.5


def test_a_box_that_was_cropped_away_stays_away():
    steps = [fl.CenterCrop(20), fl.RandomRotation((45, 45), expand=True)]
    ours = run(steps, photo(80, 80), boxes=[[0, 0.3, 0.1, 0.7], [0.4, 0.4, 0.6, 0.6]])
    assert ours["boxes_valid"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.RandomRotation(-5), "degrees must be a number from 0"),
        (lambda: fl.RandomRotation(5, center=3), r"center must be a pair \(x, y\)"),
        (
            lambda: fl.RandomAffine(0, translate=(10, 10)),
            "translate must be a number from 0 up to 1",
        ),
        (lambda: fl.RandomAffine(0, scale=(0, 1)), "scale"),
        (lambda: fl.RandomAffine(0, shear=90), "under 90"),
        (lambda: fl.RandomShortestSize([]), "min_size"),
        (lambda: fl.Pad((1, 2, 3)), "1, 2 or 4"),
        (lambda: run(fl.RandomRotation((45, 45), expand=True), noise(1, 60_000)), "too large"),
        (lambda: run(fl.RandomShortestSize(800), noise(1, 60_000)), "Give max_size"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fl.FeedlineError, match=message):
        make()
