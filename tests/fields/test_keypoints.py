"""Keypoints stay on their pixels, and swap sides under a mirror."""

import numpy as np
import pytest
from pictures import encoded, noise
from PIL import Image, ImageOps

import feedline as fl
from feedline.fields.keypoints import COCO_PAIRS, kind_with, pairs_of_names, pairs_of_order

SIZE = 40, 60
#: A nose, a left eye, a right eye, and a point that is not labelled.
FACE = np.array([[[0.5, 0.6, 2], [0.7, 0.3, 1], [0.2, 0.35, 2], [0, 0, 0]]], np.float32)
EYES = {"keypoints": "keypoints(1-2)"}


def moved(*steps, kinds=EYES, points=FACE, **fields):
    return fl.Pipeline(steps)(noise(*SIZE), seed=0, keypoints=points, kinds=kinds, **fields)


@pytest.mark.parametrize(
    "steps",
    [
        [fl.RandomResizedCrop(90, scale=(0.2, 1))],
        [fl.RandomAffine(60, (0.2, 0.2), (1, 1.5), 10), fl.Pad(7)],
        [fl.RandomHorizontalFlip(), fl.RandomVerticalFlip(), fl.RandomCrop(30), fl.Pad(30)],
        [fl.RandomSplineWarp(1.5)],
        [fl.Letterbox(200), fl.RandomPerspective(0.4, p=0.7), fl.RandomRotate90()],
        [fl.RandomZoomOut(side_range=(1, 2)), fl.Resize((200, 200))],
    ],
    ids=lambda steps: str(steps[0]),
)
def test_points_stay_on_their_pixels(steps):
    """Two maps say where each pixel came from."""
    down, across = (np.indices(SIZE) + 0.5) / np.reshape(SIZE, (2, 1, 1))
    points = np.random.default_rng(0).uniform(0.03, 0.97, (8, 5, 6, 2))
    kinds = {"x": "map", "y": "map", "keypoints": "keypoints()"}
    data = fl.from_arrays(
        [noise(*SIZE)] * 8, x=[across] * 8, y=[down] * 8, keypoints=points, kinds=kinds
    )
    batch = fl.Loader(data, steps, batch_size=8).peek()
    x, y, visibility = np.moveaxis(batch["keypoints"], -1, 0)
    shows, (height, width) = visibility > 0, batch["x"].shape[1:]
    at = np.nonzero(shows)[0], (y[shows] * height).astype(int), (x[shows] * width).astype(int)
    origins = np.stack([batch["x"][at], batch["y"][at]], -1)
    assert shows.sum() > 50 and abs((origins - points[shows]) * SIZE[::-1]).max() < 1.5
    assert not batch["keypoints"][~shows].any() and batch["keypoints_valid"].all()


def test_sides_swap_under_one_mirror_and_not_under_two():
    across, down = fl.RandomHorizontalFlip(1), fl.RandomVerticalFlip(1)
    mirrored = [[0.5, 0.6, 2], [0.8, 0.35, 2], [0.3, 0.3, 1], [0, 0, 0]]
    assert np.allclose(moved(across)["keypoints"], [mirrored])
    turned = [[0.5, 0.4, 2], [0.3, 0.7, 1], [0.8, 0.65, 2], [0, 0, 0]]
    assert np.allclose(moved(across, down)["keypoints"], [turned])
    assert np.allclose(moved(across, fl.Map(np.copy), down)["keypoints"], [turned])


def test_a_point_that_has_left_the_image_stays_invisible():
    assert moved(fl.CenterCrop(30), fl.Pad(30))["keypoints"][0, :, 2].tolist() == [2, 1, 0, 0]
    odd = np.array([[1, 1, 2], [0.5, 0.5, 2], [0, 0, 2], [np.nan, 0.5, 2], [2.5, 0.5, 1]])
    assert moved(fl.Resize(33), points=odd)["keypoints"][0, :, 2].tolist() == [2, 2, 2, 0, 0]


@pytest.mark.parametrize("tag", range(2, 9))
def test_an_exif_mirror_swaps_sides_too(tag):
    dots = np.zeros(SIZE, np.uint8)
    dots[12, 42], dots[14, 12] = 1, 2
    picture = Image.fromarray(dots)
    picture.getexif()[274] = tag
    file = encoded(dots[..., None], "PNG", exif=picture.getexif())
    upright = np.asarray(ImageOps.exif_transpose(picture))
    pipeline = fl.Pipeline(fl.Decode(), fl.ConvertBoundingBoxFormat("xyxy"))
    points = FACE + np.float32([0.005, 0.005, 0])
    x, y = pipeline(file, keypoints=points, kinds=EYES)["keypoints"][0, 1:3, :2].astype(int).T
    mirrors = tag in (2, 4, 5, 7)
    assert upright[y, x].tolist() == ([2, 1] if mirrors else [1, 2])
    if mirrors:
        with pytest.raises(fl.SampleError, match=r"keypoints\(1-2, 3-4\)"):
            pipeline(file, keypoints=points)


def test_a_mirror_is_refused_until_the_pairs_are_known():
    data = fl.from_arrays([noise(*SIZE)], keypoints=[FACE])
    assert data.schema["keypoints"].pairs is None
    assert fl.Loader(data, [fl.RandomRotation(180)], batch_size=1).peek()["keypoints"].any()
    assert fl.Loader(data, [fl.RandomRotate90()], batch_size=1).peek()["keypoints"].any()
    for flip in fl.RandomHorizontalFlip(), fl.RandomApply([fl.RandomVerticalFlip()], 0.1):
        with pytest.raises(fl.SpecError, match=r'mirrors.*kinds=\{"keypoints": "keypoints\(1-2'):
            fl.Loader(data, [flip], batch_size=1)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"kinds": {"keypoints": "keypoints(1-2, 2-3)"}}, "once at most"),
        ({"kinds": {"keypoints": "keypoints(1, 2)"}}, "once at most"),
        ({"kinds": {"keypoints": "keypoints(coco)"}}, "point 16, but an object has 4"),
        ({"kinds": {"keypoints": "mask(1-2)"}}, "without brackets"),
        ({"points": FACE * 50}, "not in pixels"),
        ({"points": FACE.ravel()}, r"\[objects, points, 3\]"),
        ({"boxes": [[0, 0, 1, 1]] * 2}, "2 boxes and 1 keypoints"),
    ],
)
def test_mistakes_are_explained(given, cause):
    with pytest.raises(fl.FeedlineError, match=cause):
        moved(**given)


def people():
    return fl.from_arrays(
        [noise(*SIZE)] * 3,
        keypoints=[np.vstack([FACE, FACE * [0.5, 0.5, 1]]), [], FACE],
        boxes=[[[0, 0, 0.01, 1], [0, 0, 0.5, 0.5]], [], [[0, 0, 1, 1]]],
        kinds=EYES,
    )


def test_they_stay_with_their_boxes_and_share_their_units():
    steps = [fl.SanitizeBoundingBoxes(), fl.ConvertBoundingBoxFormat("xywh")]
    batch = fl.Loader(people(), steps, batch_size=3).peek()
    assert batch["keypoints"].dtype == np.float32
    expected = [FACE * [30, 20, 1], FACE * 0, FACE * [60, 40, 1]]
    assert np.allclose(batch["keypoints"], expected)


def test_a_store_keeps_them_and_their_pairs(tmp_path):
    pipeline = fl.Pipeline(fl.Resize(33), fl.CenterCrop(30), fl.RandomHorizontalFlip(1))
    store = fl.prepare(people(), pipeline, to=tmp_path / "store")
    assert store.schema["keypoints"].pairs == ((1, 2),)
    got = fl.Loader(store, pipeline.split()[1], batch_size=3).peek()["keypoints"]
    assert np.array_equal(got, fl.Loader(people(), pipeline, batch_size=3).peek()["keypoints"])


def test_datasets_with_other_pairs_cannot_be_joined():
    other = fl.from_arrays([noise(*SIZE)], keypoints=[FACE], boxes=[[[0, 0, 1, 1]]])
    with pytest.raises(fl.FeedlineError, match=r"has the kind 'keypoints\(1-2"):
        people() + other


def test_cutmix_hides_the_points_that_it_covers():
    grid = (np.indices((10, 10)).reshape(2, -1).T + 0.53) / 10
    images = np.stack([np.full((*SIZE, 1), shade, np.uint8) for shade in (0, 1)])
    data = fl.from_arrays(images, keypoints=[grid, grid])
    for batch in fl.Loader(data, [fl.CutMix()], batch_size=2, epochs=3):
        shown = batch["image"][0, *(grid[:, ::-1] * SIZE).astype(int).T, 0]
        assert np.array_equal(batch["keypoints"][0, ..., 2] > 0, [shown == 0, shown == 1])


def test_pairs_from_what_datasets_state():
    parts = ["eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"]
    names = ["nose", *(f"{side}_{part}" for part in parts for side in ("left", "right"))]
    assert pairs_of_names(names) == COCO_PAIRS
    assert pairs_of_names(["Neck", "RHip", "LHip", "L_Eye", "R_Eye"]) == ((2, 1), (3, 4))
    assert pairs_of_names(["0", "1"]) is pairs_of_names(["left eye", "nose"]) is None
    assert kind_with(pairs_of_order([0, 2, 1, 4, 3])) == "keypoints(1-2, 3-4)"
    with pytest.raises(ValueError, match="in pairs"):
        pairs_of_order([1, 2, 0])
