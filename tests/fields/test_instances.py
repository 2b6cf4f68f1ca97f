"""Instance masks: drawn as pycocotools draws them, and moved as a mask is."""

import json

import numpy as np
import pytest
from pictures import encoded, noise
from PIL import Image, ImageOps
from pycocotools import mask as coco

import feedline as fl
from feedline.fields import instances

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
WHOLE = [0, 0, 1, 1]


def drawn(masks, height, width):
    return fl.Pipeline()(np.zeros((height, width, 1), np.uint8), masks=masks)["masks"]


def reference(segmentation, height, width):
    if isinstance(segmentation, list):
        return coco.decode(coco.merge(coco.frPyObjects(segmentation, height, width)))
    if isinstance(segmentation["counts"], list):
        segmentation = coco.frPyObjects(segmentation, height, width)
    return coco.decode(segmentation)


def test_cocos_own_masks_equal_pycocotools(shared):
    file = json.loads((shared / "coco/annotations/instances_train2017.json").read_text())
    assert any(one["iscrowd"] for one in file["annotations"])
    for image in file["images"][::2]:
        size = image["height"], image["width"]
        own = [a["segmentation"] for a in file["annotations"] if a["image_id"] == image["id"]]
        expected = np.reshape([reference(one, *size) for one in own], (-1, *size))
        assert np.array_equal(drawn(own, *size), expected)


@pytest.mark.parametrize("reach", [0, 0.5, 30])
@pytest.mark.parametrize("decimals", [0, 1, 5])
def test_random_polygons_equal_pycocotools(reach, decimals, simd_level):
    rng = np.random.default_rng(decimals)
    for _ in range(6):
        height, width = rng.integers(1, 45, 2).tolist()

        def polygon(size=(width, height)):
            points = rng.uniform(-reach, 1 + reach, (rng.integers(3, 9), 2)) * size
            return points.round(decimals).repeat(rng.integers(1, 3), 0).ravel().tolist()

        objects = [[polygon() for _ in range(rng.integers(1, 4))] for _ in range(19)]
        expected = [reference(one, height, width) for one in objects]
        assert np.array_equal(drawn(objects, height, width), expected)


def test_both_forms_of_runs_and_bitmaps_give_the_mask():
    rng = np.random.default_rng(0)
    masks = rng.random((11, 300, 7)) < np.linspace(0, 1, 11)[:, None, None] ** 4
    runs = [coco.encode(np.asfortranarray(mask, np.uint8)) for mask in masks]
    texts = [one | {"counts": one["counts"].decode()} for one in runs]
    for given in runs, texts, masks, masks * np.uint8(255), list(masks):
        assert np.array_equal(drawn(given, 300, 7), masks)
    listed = drawn([{"size": [5, 6], "counts": [6, 2, 3, 2, 3, 2, 12]}, []], 5, 6)
    assert listed[0, 1:3, 1:4].all() and listed.sum((1, 2)).tolist() == [6, 0]


def test_many_polygons_at_once_in_pixels_or_fractions():
    objects = [[[1, 1, 7, 1, 7, 6]], [], [[0, 0, 4, 0, 0, 4], [5, 5, 15, 5, 15, 7, 5, 7]]]
    numbers = np.concatenate([polygon for one in objects for polygon in one], dtype=float)
    shape = np.array([6, 6, 8]), np.array([1, 0, 2])
    for scale, sizes in (1, np.tile([8, 16], (3, 1))), (np.tile([16, 8], 10), None):
        lengths, words = instances.of_polygons(numbers / scale, *shape, sizes)
        assert np.array_equal(drawn(words, 8, 16), drawn(objects, 8, 16))
        assert np.array_equal(drawn(words[lengths[:2].sum() :], 8, 16), drawn(objects[2:], 8, 16))


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        ([{"size": [5, 6], "counts": [6, 2]}], "do not add up"),
        ([{"size": [5, 6], "counts": [40, -10]}], "negative"),
        ([{"size": [5, 6], "counts": [2**40]}], "do not add up"),
        ([{"size": [5, 6], "counts": "62o"}], "cut short"),
        ([{"size": [5, 6], "counts": "6 é"}], "not in COCO's form"),
        ([{"size": [10**6, 10**6], "counts": [1]}], "not that of an image"),
        ([{"counts": [30]}], "neither"),
        ([[[0, 0, 4, 0, np.nan, 4]]], "no number"),
        ([[[0, 0, 4, 0, 1e12, 4]]], "far outside"),
        (np.ones((5, 6), bool), '"masks": "mask"'),
        (np.ones((1, 3, 9), bool), "are 3x9, but its image is 5x6"),
        (np.array([2, 5, 6, 9, 30], np.int32), "neither polygons nor runs"),
    ],
)
def test_broken_masks_are_named(masks, cause):
    with pytest.raises(fl.FeedlineError, match=cause):
        drawn(masks, 5, 6)


def test_a_polygon_of_huge_extent_is_drawn_at_once():
    assert drawn([[[-5e7, -5e7, 5e7, -5e7, 0, 5e7]]] * 50, 20, 20).all()


def scenes(counts=(3, 0, 11, 1), size=(24, 30)):
    """The field `mask` has a bit for each object, so it tells where every instance must be."""
    rng = np.random.default_rng(0)
    masks = [rng.random((count, *size)) < 0.4 for count in counts]
    return {
        "image": [noise(*size) for _ in counts],
        "masks": masks,
        "mask": [np.tensordot(1 << np.arange(len(own)), own, 1) for own in masks],
        "boxes": [np.sort(rng.random((count, 2, 2)), 1).reshape(-1, 4) for count in counts],
        "box_labels": [np.arange(count) for count in counts],
    }


def assert_follows_the_mask(batch):
    for row, masks in enumerate(batch["masks"]):
        objects = batch["box_labels"][row, : len(masks), None, None]
        assert masks.dtype == bool and not batch["boxes_valid"][row, len(masks) :].any()
        assert np.array_equal(masks, batch["mask"][row] >> objects & 1)


GEOMETRY = [
    [fl.RandomResizedCrop((20, 26)), fl.RandomHorizontalFlip(), fl.RandomVerticalFlip()],
    [fl.Resize((51, 17)), fl.Pad(5, padding_mode="reflect"), fl.RandomCrop(24)],
    [fl.RandomCrop(40, pad_if_needed=True, fill=9), fl.ColorJitter(0.4)],
    [fl.RandomApply([fl.RandomAffine(40, shear=10, interpolation="bilinear")]), fl.CenterCrop(9)],
    [fl.RandomSplineWarp()],
    [fl.RandomPerspective(0.6, p=0.7), fl.RandomRotate90(), fl.Letterbox(33)],
    [fl.RandomZoomOut(), fl.RandomIoUCrop(), fl.SanitizeBoundingBoxes(), fl.Resize((20, 20))],
    [fl.ScaleJitter((32, 32)), fl.FixedSizeCrop((32, 32))],
    [fl.RandomAffine(0, (0.1, 0.1), (0.5, 1.5), size=20)],
    [fl.Pad(7, padding_mode="edge"), fl.Pad(3, padding_mode="symmetric"), fl.Resize(9, "lanczos")],
    [fl.RandomCrop(12), fl.SanitizeBoundingBoxes(3), fl.Resize(20)],
    [fl.RandomCrop(12), fl.Map(lambda image: 255 - image), fl.RandomRotation(30)],
    [fl.RandomCrop(12), fl.Map(lambda sample: sample, "sample"), fl.RandomRotation(30)],
]


@pytest.mark.parametrize("steps", GEOMETRY, ids=lambda steps: str(steps[0]))
def test_instances_move_as_a_mask_does(steps):
    for batch in fl.Loader(fl.from_arrays(**scenes()), steps, batch_size=3, last="pad", epochs=2):
        assert_follows_the_mask(batch)


def test_new_pixels_belong_to_no_object():
    ones = np.ones((1, 4, 4), bool)
    padded = fl.Pipeline(fl.Pad(1, fill={"mask": 255}))(noise(4, 4), masks=ones)
    assert padded["masks"].sum() == 16 and padded["masks_valid"].tolist() == [True]


def test_each_view_has_its_own():
    views = fl.Views(2, fl.RandomCrop(10), fl.SanitizeBoundingBoxes())
    batch = fl.Loader(fl.from_arrays(**scenes()), [fl.Resize(20), views], batch_size=4).peek()
    for view in range(2):
        own = {name: value[view] for name, value in batch.items()}
        assert_follows_the_mask(own)
        assert list(map(len, own["masks"])) == own["boxes_valid"].sum(1).tolist()
    assert not np.array_equal(*batch["mask"])


def test_cutmix_cuts_them_as_it_cuts_a_mask():
    columns = scenes((2, 2))
    columns["mask"][1] <<= 2
    columns["box_labels"][1] += 2
    for batch in fl.Loader(fl.from_arrays(**columns), [fl.CutMix()], batch_size=2, epochs=4):
        assert_follows_the_mask(batch)
        assert len(batch["masks"][0]) == 4


def test_mixup_keeps_those_of_both_images():
    columns = scenes((1, 2))
    del columns["mask"]
    batch = fl.Loader(fl.from_arrays(**columns), [fl.MixUp()], batch_size=2).peek()
    assert batch["boxes_valid"].all()
    assert np.array_equal(batch["masks"][0], np.vstack(columns["masks"]))
    assert np.array_equal(batch["masks"][1], np.vstack(columns["masks"][::-1]))


@pytest.mark.parametrize("tag", [2, 3, 5, 6, 8])
def test_they_turn_with_the_image_unless_they_have_its_upright_size(tag):
    stored = np.random.default_rng(0).random((1, 8, 12)) < 0.5
    picture = Image.fromarray(stored[0])
    picture.getexif()[274] = tag
    file = encoded(noise(8, 12), "PNG", exif=picture.getexif())
    upright = np.asarray(ImageOps.exif_transpose(picture))[None]
    for given in [stored, upright][: 1 + (tag > 4)]:
        assert np.array_equal(fl.Pipeline(fl.Decode())(file, masks=given)["masks"], upright)


@pytest.mark.parametrize("after", [0, 1, 2])
def test_stores_and_caches_give_the_same_batches(after, tmp_path):
    data = fl.from_arrays(**scenes())
    pipeline = fl.Pipeline(fl.Resize(30), fl.CenterCrop(20), fl.RandomHorizontalFlip())
    store = fl.prepare(data, pipeline, to=tmp_path / "store", after=after)
    expected = fl.Loader(data, pipeline, batch_size=4).peek()
    for loader in (
        fl.Loader(store, pipeline.split(after)[1], batch_size=4),
        fl.Loader(data, pipeline, batch_size=4, cache="memory"),
    ):
        for got, wanted in zip(loader.peek()["masks"], expected["masks"], strict=True):
            assert np.array_equal(got, wanted)


def test_a_store_of_shrunk_images_keeps_them_on_their_objects(tmp_path):
    square = [[[10, 10, 30, 10, 30, 20, 10, 20]]]
    data = fl.from_arrays([encoded(noise(40, 60), "PNG")], masks=[square])
    store = fl.prepare(data, to=tmp_path / "store", longest_side=30)
    (masks,) = fl.Loader(store, [fl.Decode()], batch_size=1).peek()["masks"]
    assert masks.shape == (1, 20, 30) and masks.sum() == masks[0, 5:10, 5:15].sum() == 50


def test_a_function_that_crops_only_the_image_is_refused():
    data = fl.from_arrays(**{name: scenes()[name] for name in ("image", "masks")})
    for crop in (
        fl.Map(lambda image: image[:12, :15]),
        fl.Map(lambda sample: {"image": sample["image"][:12, :15]}, "sample"),
    ):
        with pytest.raises(fl.SpecError, match="12x15 image and a 24x30 masks"):
            fl.Loader(data, [crop], batch_size=4).peek()


def test_a_mask_too_few_makes_a_bad_sample():
    columns = scenes()
    columns["masks"][0] = columns["masks"][0][1:]
    with pytest.raises(fl.SampleError, match="3 boxes and 2 masks"):
        fl.Loader(fl.from_arrays(**columns), [], batch_size=4).peek()


def test_memory_is_used_again_but_never_while_it_is_held():
    data = fl.from_arrays(**scenes((9, 5), (200, 200)))
    loader = fl.Loader(data, [fl.RandomCrop(180)], batch_size=2, epochs=30, threads=1)
    places = set()
    for number, batch in enumerate(loader):
        if not number:
            held, copy = batch["masks"][1], batch["masks"][1].copy()
        places.add(batch["masks"][0].ctypes.data)
    assert np.array_equal(held, copy) and len(places) < 15
