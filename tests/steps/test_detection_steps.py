"""The steps of detection recipes, against torchvision's draws and pixels, and OpenCV's."""

import cv2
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
from pictures import jpegs, noise, photo
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import feedline as fl
from feedline.errors import ArgumentError, SampleError
from feedline.ops.op import Sizes
from feedline.util.rng import Draws

IMAGE = photo(60, 90)
MASK = (noise(60, 90, 1)[..., 0] % 7).astype(np.int64)
BOXES = np.array([[0.1, 0.1, 0.5, 0.4], [0.3, 0.45, 0.9, 0.95], [0.7, 0.05, 0.8, 0.2]])
NEAREST = InterpolationMode.NEAREST


def their_boxes(boxes=BOXES):
    corners = torch.tensor(boxes[:, [1, 0, 3, 2]] * [90, 60, 90, 60]).float()
    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(60, 90))


def as_ours(boxes):
    shares = boxes.numpy()[:, [1, 0, 3, 2]] / (tuple(boxes.canvas_size) * 2)
    return shares[(shares[:, 2:] > shares[:, :2]).all(1)]


def with_targets(step, seed):
    made = run(step, IMAGE, seed, mask=MASK, boxes=BOXES)
    return made["image"], made["mask"], made["boxes"][made["boxes_valid"]]


def window(params):
    return [int(params[name][0]) for name in ("top", "left", "height", "width")]


def test_scale_jitter_draws_torchvisions_sizes():
    ours = many_draws(fl.ScaleJitter((200, 100)), 1000)
    theirs = np.array([p["size"] for p in reference_draws(v2.ScaleJitter((200, 100)), 1000)])
    assert alike(ours["height"], theirs[:, 0]) and alike(ours["width"], theirs[:, 1])
    assert not alike(many_draws(fl.ScaleJitter((100, 200)), 1000)["height"], theirs[:, 0])


def test_random_resize_leaves_out_its_upper_end():
    ours = many_draws(fl.RandomResize(30, 35), 500)["shorter"]
    assert set(ours) == set(range(30, 35))
    assert same_shares(ours, [p["size"][0] for p in reference_draws(v2.RandomResize(30, 35), 500)])


@pytest.mark.parametrize("image", IMAGES[:4], ids=lambda image: str(image.shape))
def test_random_resizes_give_torchvisions_pixels(image):
    for seed in range(3):
        params = drawn(step := fl.ScaleJitter(70, (0.5, 2)), image, seed)
        size = [int(params["height"][0]), int(params["width"][0])]
        assert gap(run(step, image, seed), on_pil(F.resize, image, size)) <= 1
        shorter = int(drawn(step := fl.RandomResize(20, 90), image, seed)["shorter"][0])
        assert gap(run(step, image, seed), on_pil(F.resize, image, [shorter])) <= 1


def test_zoom_out_draws_torchvisions_frames():
    ours = many_draws(fl.RandomZoomOut(p=0.3), 1000)
    left, top, right, bottom = np.array(
        [p["padding"] for p in reference_draws(v2.RandomZoomOut(), 1000)]
    ).T
    assert alike(-ours["left"], left) and alike(-ours["top"], top)
    assert alike(ours["width"], left + 90 + right) and alike(ours["height"], top + 60 + bottom)
    assert abs(ours["when"].mean() - 0.3) < 0.05


def test_zoom_out_moves_targets_as_torchvision_does():
    step = fl.RandomZoomOut({"image": (123, 117, 104), "mask": 255}, p=1)
    for seed in range(3):
        top, left, height, width = window(drawn(step, IMAGE, seed))
        padding = [-left, -top, width - 90 + left, height - 60 + top]
        image, mask, boxes = with_targets(step, seed)
        assert gap(image, on_pil(F.pad, IMAGE, padding, fill=(123, 117, 104))) == 0
        assert np.array_equal(mask, F.pad_mask(torch.tensor(MASK), padding, fill=255))
        assert np.allclose(boxes, as_ours(F.pad(their_boxes(), padding)), atol=1e-6)


def iou_draws(step, count, boxes=BOXES, rng=None):
    sizes = Sizes.of(np.full(count, 60), np.full(count, 90))
    rng = rng or Draws.of_samples(0, 0, np.arange(count))
    return step.draw(rng, sizes._replace(boxes=np.tile(boxes, (count, 1, 1))))


def test_iou_crop_draws_torchvisions_windows():
    options = {"sampler_options": [0.0, 0.3, 0.7, 1.0], "trials": 5}
    torch.manual_seed(0)
    sample = [torch.zeros(3, 60, 90), their_boxes()]
    theirs = [v2.RandomIoUCrop(**options).make_params(sample) for _ in range(800)]
    ours = iou_draws(fl.RandomIoUCrop(**options), 4000)
    assert same_shares(ours["when"], [bool(params) for params in theirs])
    for name in "top", "left", "height", "width":
        assert alike(ours[name][ours["when"]], [params[name] for params in theirs if params])
    lax = iou_draws(fl.RandomIoUCrop(sampler_options=[0]), 4000)
    assert not alike(lax["left"], [params["left"] for params in theirs if params])


def test_iou_crop_drops_the_boxes_whose_centre_is_outside():
    step, cut_but_dropped = fl.RandomIoUCrop(sampler_options=[0.1]), 0
    for seed in range(12):
        rng = Draws.of_samples(seed, 0, np.zeros(1, np.int64)).child(0)
        top, left, height, width = place = window(iou_draws(step, 1, rng=rng))
        centres = (BOXES[:, :2] + BOXES[:, 2:]) / 2 * [60, 90] - [top, left]
        inside = ((centres > 0) & (centres < [height, width])).all(1)
        image, mask, boxes = with_targets(step, seed)
        assert np.array_equal(image, IMAGE[top : top + height, left : left + width])
        assert np.array_equal(mask, MASK[top : top + height, left : left + width])
        assert np.allclose(boxes, as_ours(F.crop(their_boxes(BOXES[inside]), *place)), atol=1e-6)
        cut_but_dropped += len(as_ours(F.crop(their_boxes(), *place))) - len(boxes)
    assert cut_but_dropped


def test_iou_crop_leaves_an_image_whole_where_no_window_will_do():
    never = fl.RandomIoUCrop(sampler_options=[0.99], trials=1)
    assert np.array_equal(run(never, IMAGE, boxes=BOXES[2:])["image"], IMAGE)
    assert np.array_equal(run(never, IMAGE, boxes=np.zeros((0, 4)))["image"], IMAGE)
    assert np.array_equal(run(never, IMAGE), IMAGE)


def test_iou_crop_does_not_depend_on_the_other_samples():
    boxes = [BOXES[: n % 4] for n in range(12)]
    data = fl.from_arrays(jpegs(12), boxes=boxes)
    steps = [fl.Decode(), fl.RandomIoUCrop(), fl.Resize((20, 20))]
    alone = [batch["image"] for batch in fl.Loader(data, steps, batch_size=1)]
    together = fl.Loader(data, fl.Pipeline(steps, optimise=False), batch_size=12).peek()["image"]
    assert np.array_equal(np.concatenate(alone), together)
    assert np.array_equal(fl.Loader(data[:3], steps, batch_size=3).peek()["image"], together[:3])


def test_fixed_size_crop_pads_only_right_and_below():
    step = fl.FixedSizeCrop((70, 85), fill={"image": 9, "mask": 255})
    for seed in range(3):
        left = int(drawn(step, IMAGE, seed)["left"][0])
        image, mask, _ = with_targets(step, seed)
        assert np.array_equal(image[:60], IMAGE[:, left : left + 85]) and (image[60:] == 9).all()
        assert np.array_equal(mask[:60], MASK[:, left : left + 85]) and (mask[60:] == 255).all()
    assert set(many_draws(step, 200)["left"]) == set(range(6))


def test_random_size_crop_draws_each_side_from_its_range():
    ours = many_draws(fl.RandomSizeCrop(55, 65), 2000)
    assert set(ours["height"]) == set(range(55, 61)) and set(ours["width"]) == set(range(55, 66))
    assert (ours["left"].min(), (ours["left"] + ours["width"]).max()) == (0, 90)
    assert run(fl.RandomSizeCrop(70, 70), IMAGE).shape == (60, 70, 3)


def test_perspective_draws_torchvisions_coefficients():
    step = fl.RandomPerspective(0.6)
    sizes = Sizes.of(np.full(600, 60), np.full(600, 90))
    (warp,) = step.lower(many_draws(step, 600), sizes, fl.Spec([60, 90, 3], "uint8"))
    theirs = np.array([p["coefficients"] for p in reference_draws(v2.RandomPerspective(0.6), 600)])
    ours = np.concatenate([warp.matrix, warp.tilt * 100], 1)
    theirs[:, 6:] *= 100
    assert all(map(alike, ours.T, theirs.T))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_perspective_gives_pillows_pixels_and_torchvisions_boxes(interpolation):
    step = fl.RandomPerspective(0.6, 1, interpolation, fill=40)
    for seed in range(4):
        params = drawn(step, IMAGE, seed)
        points = params["starts"][0].tolist(), params["ends"][0].tolist()
        image, mask, boxes = with_targets(step, seed)
        theirs = on_pil(F.perspective, IMAGE, *points, InterpolationMode(interpolation), 40)
        # torchvision rounds its coefficients to float32, which decides a tie here and there.
        assert (np.abs(image - theirs.astype(int)) > 1).mean() < 0.002
        classes = on_pil(F.perspective, MASK[..., None].astype(np.uint8), *points, NEAREST, 0)
        assert (mask != classes[..., 0]).mean() < 0.002
        assert np.allclose(boxes, as_ours(F.perspective(their_boxes(), *points)), atol=1e-5)


@pytest.mark.parametrize(
    "warp",
    [
        fl.RandomPerspective(1, 1, "nearest"),
        fl.RandomPerspective(1, 1, "bicubic"),
        fl.RandomAffine(180, (0.5, 0.5), (0.2, 5), 40, "bicubic", size=(70, 120)),
    ],
    ids=str,
)
def test_a_crop_reaches_the_decoder_through_a_warp(warp):
    data, steps = fl.from_arrays(jpegs(8)), [fl.Decode(), warp, fl.RandomCrop(13)]
    assert "pushed into decoding" in fl.Pipeline(steps).explain()
    pushed, whole = (
        [
            b["image"]
            for b in fl.Loader(data, fl.Pipeline(steps, optimise=on), batch_size=8, epochs=20)
        ]
        for on in (True, False)
    )
    assert np.array_equal(pushed, whole)


@pytest.mark.parametrize("degrees", [0, 25])
def test_an_affine_with_a_size_equals_opencvs(degrees):
    smooth = cv2.GaussianBlur(IMAGE, (0, 0), 3)
    step = fl.RandomAffine(degrees, (0.1, 0.1), (0.5, 1.5), None, "bilinear", 114, size=(50, 40))
    for seed in range(4):
        params = {name: value[0] for name, value in drawn(step, IMAGE, seed).items()}
        assert abs(params["across"]) <= 4 and abs(params["down"]) <= 5
        matrix = cv2.getRotationMatrix2D((44.5, 29.5), -params["angle"], params["scale"])
        matrix[:, 2] += (params["across"] - 25, params["down"] - 5)
        if not degrees:  # The scaled image has a whole number of pixels, and lies on the grid.
            scaled = np.rint(np.array([90, 60]) * params["scale"])
            corner = (params["across"], params["down"]) - (scaled - (40, 50)) // 2
            scale = scaled / (90, 60)
            matrix = np.column_stack([np.diag(scale), corner + scale / 2 - 0.5])
        theirs = cv2.warpAffine(smooth, matrix, (40, 50), borderValue=(114,) * 3)
        inside = cv2.warpAffine(np.full((60, 90), 255, np.uint8), matrix, (40, 50)) == 255
        made = run(step, smooth, seed, boxes=[[0.45, 0.45, 0.55, 0.55]])
        assert gap(made["image"][inside], theirs[inside]) <= 1
        centre = made["boxes"][0].reshape(2, 2).mean(0) * (50, 40)
        assert np.allclose(centre, (25 + params["down"], 20 + params["across"]), atol=0.501)


@pytest.mark.parametrize(
    ("size", "inner"), [(64, (43, 64)), ((50, 200), (50, 75)), (128, (85, 128))]
)
def test_letterbox_equals_opencvs(size, inner):
    image, mask, boxes = with_targets(fl.Letterbox(size, {"image": 114, "mask": 255}), 0)
    spare = np.broadcast_to(size, 2) - inner
    padding = np.stack([spare // 2, spare - spare // 2], 1)
    theirs = np.pad(cv2.resize(IMAGE, inner[::-1]), [*padding, (0, 0)], constant_values=114)
    assert gap(image, theirs) <= 1
    assert np.array_equal(mask == 255, np.pad(np.zeros(inner), padding, constant_values=1))
    pixels = BOXES * (inner * 2) + np.tile(spare // 2, 2)
    assert np.allclose(boxes * (image.shape[:2] * 2), pixels, atol=1e-4)


def test_letterbox_can_only_pad_and_keep_the_corner():
    image = run(fl.Letterbox(100, scale_up=False, center=False), IMAGE)
    assert np.array_equal(image[:60, :90], IMAGE) and (image[60:] == 114).all()


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (33, 50)),
        ({"rounding": "up"}, (34, 50)),
        ({"size": 25, "cover": True}, (25, 38)),
        ({"size": 25, "cover": True, "rounding": "down"}, (25, 37)),
        ({"size": (20, 70), "cover": True}, (47, 70)),
    ],
)
def test_resize_to_fit(options, shape):
    step = fl.ResizeToFit(**{"size": 50, **options})
    assert gap(run(step, IMAGE), on_pil(F.resize, IMAGE, shape)) <= 1


@pytest.mark.parametrize("turns", range(4))
def test_quarter_turns(turns):
    image, mask, boxes = with_targets(fl.RandomRotate90(turns=turns), 0)
    assert np.array_equal(image, np.rot90(IMAGE, turns))
    assert np.array_equal(mask, np.rot90(MASK, turns))
    turned = with_targets(fl.RandomRotation((90 * turns,) * 2, expand=True), 0)
    assert np.allclose(boxes, turned[2], atol=1e-6)


def test_photometric_distort_draws_as_torchvision_does():
    ours = many_draws(fl.RandomPhotometricDistort(p=0.7), 1000)
    theirs = reference_draws(v2.RandomPhotometricDistort(p=0.7), 1000)
    for name, apply in zip(
        ("brightness", "contrast", "saturation", "hue"), ours["apply"], strict=False
    ):
        amounts = [9 if (amount := p[f"{name}_factor"]) is None else amount for p in theirs]
        assert alike(np.where(apply, ours[name], 9), amounts)
    orders = [
        [0, 1, 2] if (order := p["channel_permutation"]) is None else order.tolist() for p in theirs
    ]
    assert same_shares(np.where(ours["apply"][4, :, None], ours["order"], [0, 1, 2]), orders)
    assert same_shares(ours["contrast_first"], [p["contrast_before"] for p in theirs])


@pytest.mark.parametrize("image", IMAGES[:3], ids=lambda image: str(image.shape))
def test_photometric_distort_gives_torchvisions_pixels(image):
    step = fl.RandomPhotometricDistort(p=0.7)
    for seed in range(8):
        ours = drawn(step, image, seed)
        names, apply = ("brightness", "contrast", "saturation", "hue"), ours["apply"][:, 0]
        params = {
            f"{n}_factor": ours[n][0] if on else None for n, on in zip(names, apply, strict=False)
        }
        permutes = apply[4] and image.shape[2] == 3
        params["channel_permutation"] = torch.tensor(ours["order"][0]) if permutes else None
        params["contrast_before"] = ours["contrast_first"][0]
        theirs = on_tensor(v2.RandomPhotometricDistort().transform, unit(image), params)
        assert gap(run(step, unit(image), seed), theirs) < 1e-5
        # Each of up to three blends truncates, and the later ones magnify that.
        assert np.abs(run(step, image, seed) - theirs * 255).max() < 6


def in_hsv(image, hue, saturation, value):
    hsv = cv2.cvtColor(unit(image), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 360 * hue) % 360
    hsv[..., 1:] = (hsv[..., 1:] * (saturation, value)).clip(0, 1)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def test_hsv_equals_opencvs():
    step, image = fl.RandomHSV(0.1, 0.9, 0.6), noise(40, 70)
    image[:4] = np.array([0, 1, 128, 255])[:, None, None]
    for seed in range(8):
        amounts = [value[0] for value in drawn(step, image, seed).values()]
        theirs = in_hsv(image, *amounts)
        assert gap(run(step, unit(image), seed), theirs) < 1e-4
        errors = run(step, image, seed) - theirs * 255
        assert np.abs(errors).max() <= 2 and abs(errors.mean()) < 0.2
        assert (
            gap(
                run(step, image[..., :1], seed)[4:],
                (image[4:, :, :1] * amounts[2]).round().clip(0, 255).astype(np.uint8),
            )
            <= 1
        )
    assert (
        gap(run(step, unit(image), seed), in_hsv(image, amounts[0], 1.02 * amounts[1], amounts[2]))
        > 1e-3
    )


def test_hsv_draws_yolos_amounts():
    ours = many_draws(fl.RandomHSV(), 4000)
    ends = [(values.min(), values.max()) for values in ours.values()]
    assert np.allclose(ends, [(-0.015, 0.015), (0.3, 1.7), (0.6, 1.4)], rtol=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.RandomResize(9, 9), "min_size must be below"),
        (lambda: fl.RandomSizeCrop(9, 8), "min_size, max_size"),
        (lambda: fl.RandomZoomOut(side_range=(0.5, 2)), "side_range"),
        (lambda: fl.RandomIoUCrop(0.9, 0.3), "min_scale"),
        (lambda: fl.RandomPerspective(interpolation="lanczos"), "'bicubic', not 'lanczos'"),
        (lambda: fl.Resize(9, "box", convention="tf"), "'area', not 'box'"),
        (lambda: fl.RandomRotate90(turns=()), "turns"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


def test_a_size_beyond_the_limit_is_a_bad_sample():
    for step in fl.ScaleJitter(60_000, (1e5, 1e6)), fl.ResizeToFit(60_000, True):
        with pytest.raises(SampleError, match="too large"):
            fl.Pipeline(fl.Decode(), step, fl.CenterCrop(4))(jpegs(1)[0])


@pytest.mark.parametrize("last", [fl.RandomErasing(1), fl.Pad(3)], ids=str)
def test_a_crop_between_two_mirrors_keeps_its_place(last):
    flip = fl.RandomHorizontalFlip(1)
    steps = [flip, fl.Pad((-9, -5, -2, -3)), flip, last]
    assert np.array_equal(run(steps, IMAGE), fl.Pipeline(steps, optimise=False)(IMAGE, 0))
