"""PadToLargest and AsLists give what each sample is on its own, and keep the loader's promises."""

import pickle

import numpy as np
import pytest
from chunking import frozen, in_slices, loader_of, outcome
from detections import BAD_FILES, COUNT, FILES, ODD_FILES, PIXELS, boxes_of, detections
from pictures import encoded, noise, pngs_with_16_bits

import feedline as fl
from feedline.engine.batches import buffers

NORMALIZE = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
SCALES = [fl.Decode(), fl.RandomShortestSize((24, 40, 56), 70), fl.RandomHorizontalFlip()]
ENDS = pytest.mark.parametrize("end", [fl.PadToLargest(), fl.AsLists()], ids=str)


def alone(data, steps, **options):
    """By index, each sample's batch of one."""
    batches = fl.Loader(data, fl.Pipeline(steps), batch_size=1, **options)
    return {int(batch["index"][0]): batch for batch in batches}


@pytest.mark.parametrize(
    ("layout", "dtype", "multiple"),
    [("NHWC", None, 1), ("NCHW", None, 32), ("NHWC", "float16", 7), ("NCHW", "bfloat16", 1)],
)
def test_padded_images_are_the_samples_and_zeros(layout, dtype, multiple, native_jobs):
    data, options = detections(ODD_FILES), {"layout": layout, "dtype": dtype}
    expected = alone(data, [SCALES, NORMALIZE], **options)
    pipeline = fl.Pipeline(SCALES, NORMALIZE, fl.PadToLargest(multiple))
    for batch in fl.Loader(data, pipeline, batch_size=5, shuffle=True, threads=2, **options):
        sides = -(-batch["image_size"].max(0) // multiple) * multiple
        assert batch["pixel_mask"].shape[1:] == tuple(sides) and batch["pixel_mask"].dtype == bool
        for row, index in enumerate(batch["index"].tolist()):
            own, image = expected[index]["image"][0], batch["image"][row]
            own, image = (np.moveaxis(a, 0, 2) if layout == "NCHW" else a for a in (own, image))
            padding = [(0, n) for n in sides - own.shape[:2]]
            assert tuple(batch["image_size"][row]) == own.shape[:2]
            assert image.tobytes() == np.pad(own, [*padding, (0, 0)]).tobytes()
            real = np.pad(np.ones(own.shape[:2], bool), padding)
            assert np.array_equal(batch["pixel_mask"][row], real)
            boxes = batch["boxes"][row][batch["boxes_valid"][row]]
            assert np.array_equal(boxes, expected[index]["boxes"][0])
    assert native_jobs


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_large_images_and_a_fill_for_each_channel(layout):
    images = [noise(301, 263), noise(259, 330, seed=1), noise(1, 1, seed=2)]
    steps = fl.ToDtype("float32"), fl.PadToLargest(fill=(1, 2, 3))
    batch = fl.Loader(fl.from_arrays(images), steps, batch_size=3, layout=layout).peek()
    expected = np.empty((3, 301, 330, 3), np.float32)
    expected[...] = 1, 2, 3
    for own, image in zip(expected, images, strict=True):
        own[: len(image), : image.shape[1]] = image
    assert np.array_equal(np.moveaxis(batch["image"], 1 if layout == "NCHW" else 3, 3), expected)


@pytest.mark.parametrize(("fill", "outside"), [(0, 255), ({"mask": -1}, -1)])
def test_masks_get_the_ignored_class_and_instances_are_padded(fill, outside):
    steps = fl.Decode(), fl.ConvertBoundingBoxFormat("xyxy"), fl.PadToLargest(8, fill)
    for batch in fl.Loader(detections((), "mask", "masks"), steps, batch_size=12, threads=2):
        classes = np.where(batch["pixel_mask"], batch["index"][:, None, None], outside)
        assert np.array_equal(batch["mask"], classes)
        for row, index in enumerate(batch["index"].tolist()):
            expected = np.zeros((index % 3, *classes.shape[1:]), bool)
            for k, (top, left, bottom, right) in enumerate(boxes_of(index)):
                expected[k, top:bottom, left:right] = True
                assert np.allclose(batch["boxes"][row, k], [left, top, right, bottom])
            assert np.array_equal(batch["masks"][row], expected)


@pytest.mark.parametrize("before", [[], [fl.MapBatch(lambda batch: {})]], ids=["direct", "later"])
def test_images_of_one_size_are_padded_to_the_multiple(before):
    steps = fl.Decode(), fl.Resize((20, 30)), before, fl.PadToLargest(16)
    batch = fl.Loader(detections((), "mask", "masks"), steps, batch_size=3).peek()
    assert batch["image"].shape == (3, 32, 32, 3) and batch["masks"][2].shape == (2, 32, 32)
    assert batch["image_size"].tolist() == [[20, 30]] * 3 and batch["pixel_mask"].sum() == 1800
    assert (batch["mask"][~batch["pixel_mask"]] == 255).all()
    assert not batch["image"][~batch["pixel_mask"]].any()


def test_lists_hold_what_torchvision_takes():
    data = detections(ODD_FILES, "masks", "keypoints")
    fields = "image", "targets", "index"
    for batch in fl.Loader(data, [fl.Decode(), fl.AsLists()], batch_size=6, fields=fields):
        for image, target, index in zip(*batch, strict=True):
            boxes = boxes_of(index).reshape(-1, 4)[:, [1, 0, 3, 2]]
            assert np.array_equal(image, PIXELS[index]) and image.flags.c_contiguous
            assert target.keys() == {"boxes", "labels", "masks", "keypoints", "image_id"}
            assert target["boxes"].dtype == np.float32 and np.allclose(target["boxes"], boxes)
            assert target["labels"].tolist() == [10 * index + k for k in range(len(boxes))]
            assert target["masks"].shape == (len(boxes), *image.shape[:2])
            middles = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
            assert np.allclose(target["keypoints"][..., :2], middles)
            assert target["image_id"] == 100 + index


def test_lists_leave_out_the_objects_that_are_cropped_away():
    steps = fl.Decode(), fl.RandomCrop(9), fl.AsLists()
    targets = fl.Loader(detections((), "masks"), steps, batch_size=COUNT).peek()["targets"]
    assert 0 < sum(len(own["labels"]) for own in targets) < sum(n % 3 for n in range(COUNT))
    for own in targets:
        areas = (own["boxes"][:, 2:] - own["boxes"][:, :2]).prod(1)
        assert np.allclose(own["masks"].sum((1, 2)), areas, atol=1e-3) and areas.all()


@ENDS
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
@pytest.mark.parametrize("targets", [(), ("mask", "masks")], ids=["boxes", "masks"])
def test_threads_and_bad_samples(end, last, targets):
    data, pipeline = detections(ODD_FILES | BAD_FILES, *targets), [SCALES, NORMALIZE, end]
    options = {"on_error": "skip", "last": last, "batch_size": 10, "epochs": 2}
    expected = in_slices(data, pipeline, **options)
    assert len(expected[1]) == len(BAD_FILES) and not isinstance(expected[0][-1], str)
    assert outcome(loader_of(data, pipeline, threads=3, prefetch=None, **options)) == expected


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_a_batch_is_as_large_as_its_good_samples(last):
    pipeline, options = [fl.Decode(), fl.PadToLargest()], {"on_error": "skip", "last": last}
    for batch in loader_of(detections(BAD_FILES), pipeline, batch_size=2, **options):
        assert batch["image"].shape[1:3] == tuple(batch["image_size"].max(0))
        assert not batch["image"][~batch["pixel_mask"]].any()
        for image, mask, index in zip(
            *map(batch.get, ("image", "pixel_mask", "index")), strict=True
        ):
            assert np.array_equal(
                image[mask].ravel(), PIXELS[index].ravel() if index < COUNT else []
            )


@ENDS
def test_errors_come_in_their_place(end):
    def fail(sample):
        return {} if sample["index"] != 12 else {"image": 1 / 0}

    for odd, step, error in (
        (BAD_FILES, [], "SampleError"),
        ((), fl.Map(fail, "sample"), "StepError"),
    ):
        loader = loader_of(detections(odd), [fl.Decode(), step, end], shuffle=False, batch_size=3)
        found, _ = outcome(loader)
        assert len(found) == (2 if odd else 5) and found[-1].startswith(error)


@ENDS
@pytest.mark.parametrize("last", ["keep", "pad"])
def test_ranks_take_equal_steps_even_without_samples(end, last):
    data, seen = detections((), "mask")[:3], []
    for rank in range(4):
        (batch,) = fl.Loader(data, [fl.Decode(), end], batch_size=2, shard=(rank, 4), last=last)
        seen += batch["index"][batch["index"] < 3].tolist()
        assert len(batch["image"]) == len(batch["mask"]) == len(batch["index"])
        assert all(image.size for image in batch["image"])
    assert seen == [0, 1, 2]


@ENDS
def test_resuming_caches_and_pickles(end):
    data, pipeline = detections(ODD_FILES), [SCALES, end]
    expected, loader = outcome(loader_of(data, pipeline))[0], loader_of(data, pipeline)
    assert outcome(loader_of(data, pipeline, cache="after-1"))[0] == expected
    first = [frozen(batch) for _, batch in zip(range(7), loader, strict=False)]
    resumed = pickle.loads(pickle.dumps(loader_of(data, pipeline, threads=2)))
    resumed.load_state_dict(loader.state_dict())
    assert first + outcome(resumed)[0] == expected


@ENDS
def test_memory_is_reused(end, monkeypatch):
    made, aligned = [], buffers.aligned
    monkeypatch.setattr(buffers, "aligned", lambda size: made.append(size) or aligned(size))
    assert sum(1 for _ in loader_of(detections(), [SCALES, end], epochs=30)) == 150
    assert len(made) < 25


@ENDS
def test_views_with_and_without_a_function(end):
    invert = fl.Map(lambda image: 255 - image)
    views = fl.Views([[fl.Resize(20)], [invert]])
    batch = fl.Loader(detections(), [fl.Decode(), views, end], batch_size=4).peek()
    small = alone(detections()[:4], [fl.Decode(), fl.Resize(20)])
    for row in range(4):
        for view, expected in enumerate([small[row]["image"][0], 255 - PIXELS[row]]):
            image = batch["image"][view][row]
            assert np.array_equal(image[: len(expected), : expected.shape[1]], expected)


def test_a_larger_image_stays_aligned():
    low = [noise(10, 13), noise(12, 9, seed=1)]
    high = [image.repeat(3, 0).repeat(3, 1) for image in low]
    data = fl.from_arrays(low, high=high, kinds={"high": "image"})
    batch = fl.Loader(data, [fl.RandomHorizontalFlip(), fl.PadToLargest(8)], batch_size=2).peek()
    assert batch["image"].shape == (2, 16, 16, 3)
    assert np.array_equal(batch["high"], batch["image"].repeat(3, 1).repeat(3, 2))


def test_16_bits_are_kept():
    data, steps = fl.from_arrays(pngs_with_16_bits(4, 2) + FILES[:2]), [SCALES, NORMALIZE]
    batch = fl.Loader(data, [steps, fl.PadToLargest()], batch_size=6).peek()
    for index, own in alone(data, steps).items():
        assert np.array_equal(
            batch["image"][index][batch["pixel_mask"][index]].ravel(), own["image"].ravel()
        )


def test_pad_to_batch_takes_lists():
    batch = fl.Loader(detections((), "masks"), [fl.Decode(), fl.AsLists()], batch_size=3).peek()
    padded = fl.pad_to_batch(batch, 5)
    assert len(padded["image"]) == len(padded["targets"]) == len(padded["index"]) == 5
    assert padded["image"][4].shape == PIXELS[0].shape and not padded["image"][4].any()
    assert padded["targets"][4]["boxes"].shape == (0, 4)


def test_a_function_on_the_lists():
    def scale(batch):
        assert batch["image"][1].shape == (3, *PIXELS[1].shape[:2])
        return {"image": [image / 255 for image in batch["image"]]}

    steps = fl.Decode(), fl.AsLists(), fl.MapBatch(scale, "torch")
    images = fl.Loader(detections(), steps, batch_size=2).peek()["image"]
    assert np.allclose(images[1], PIXELS[1] / 255)


def test_refusals():
    with pytest.raises(fl.SpecError, match=r"one size.*PadToLargest\(\) or AsLists\(\)"):
        fl.Loader(detections(), batch_size=4).peek()
    with pytest.raises(fl.SpecError, match="without a field 'image_size'"):
        data = fl.from_arrays(FILES[:2], image_size=[1, 2])
        fl.Loader(data, [fl.Decode(), fl.PadToLargest()], batch_size=2)
    for steps, message in [
        ([fl.PadToLargest(), NORMALIZE], "Move it to the end"),
        ([fl.PadToLargest(), fl.MixUp()], "Put it before that"),
        ([fl.PadToLargest(), fl.AsLists()], "cannot follow"),
        ([fl.Views(2, stack="channels"), fl.AsLists()], "cannot follow Views"),
    ]:
        with pytest.raises(ValueError, match=message):
            fl.Pipeline(fl.Decode(), steps)
    with pytest.raises(ValueError, match="cannot hold"):
        fl.RandomApply([fl.PadToLargest()])


@pytest.mark.filterwarnings("ignore:.*(skip|bad)")
def test_lists_without_rows_cannot_be_padded():
    data = fl.from_arrays([encoded(noise(30, 30), "PNG"), b"junk"])
    _, empty = fl.Loader(data, [fl.Decode(), fl.AsLists()], batch_size=1, on_error="skip")
    with pytest.raises(fl.FeedlineError, match='last="pad"'):
        fl.pad_to_batch(empty, 2)


@pytest.mark.filterwarnings("ignore:.*(skip|bad)")
@pytest.mark.parametrize("recipe", [fl.recipes.qwen2_vl, fl.recipes.siglip2_naflex])
def test_patches_of_a_batch_without_good_samples_have_the_dtype_of_the_others(recipe):
    data = fl.from_arrays([encoded(noise(30, 30), "PNG"), b"junk"])
    options = {"dtype": "float16", "on_error": "skip", "max_errors": 1}
    loader = fl.Loader(data, recipe(), batch_size=1, **options)
    good, empty = (batch["pixel_values"] for batch in loader)
    assert (len(empty), empty.dtype, empty.shape[1:]) == (0, np.float16, good.shape[1:])
