import io

import numpy as np
import pytest
import torch
from pictures import encoded, jpegs, noise
from PIL import Image, ImageOps
from torchvision.transforms import v2

import feedline as fl
from feedline.errors import ArgumentError, StepError

IMAGE = noise(20, 30)
MASK = IMAGE[..., 0] // 64
BOXES = np.array([[0, 0, 0.5, 0.1], [0.25, 0.4, 0.75, 0.6]], np.float32)
DATA = fl.from_arrays(jpegs(20), np.arange(20), name=[f"{i}.jpg" for i in range(20)])


def batches(*steps, batch_size=20, **options):
    return list(fl.Loader(DATA, fl.Pipeline(*steps), batch_size=batch_size, **options))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "step",
    [
        fl.Map(lambda image: 255 - image),
        fl.Map(lambda image: (255 - image).squeeze()),
        fl.Map(ImageOps.invert, "pil"),
        fl.Map(lambda tensor: 255 - tensor, "torch"),
        fl.Map(lambda sample: {"image": 255 - sample["image"]}, "sample"),
        fl.Map(v2.RandomInvert(1), "pil"),
        fl.Map(v2.RandomInvert(1), "torch"),
        fl.Map(v2.RandomInvert(1), "sample"),
        fl.Map(v2.Compose([v2.ToImage(), v2.RandomInvert(1)])),
    ],
    ids=str,
)
def test_every_input_form_changes_the_image(step, channels):
    image = IMAGE[..., :channels]
    made = fl.Pipeline(fl.RandomVerticalFlip(1), step, fl.RandomHorizontalFlip(1))(image)
    assert np.array_equal(made, 255 - image[::-1, ::-1])


def test_pairings_that_would_do_nothing_or_cannot_work_are_refused():
    with pytest.raises(ArgumentError, match="leaves a NumPy array untouched"):
        fl.Map(v2.Compose([v2.RandomInvert(1)]))
    with pytest.raises(ArgumentError, match="takes no rng"):
        fl.Map(v2.RandomInvert(), "pil", rng=True)
    with pytest.raises(fl.SpecError, match=r"Put Decode\(\) before it"):
        batches(fl.Map(ImageOps.invert, "pil"))
    with pytest.raises(fl.SpecError, match="Pillow has no colour images of floats"):
        fl.Pipeline(fl.Decode(), fl.Rescale(), fl.Map(ImageOps.invert, "pil"))


def test_before_decode_a_function_gets_the_file():
    file = encoded(IMAGE, "PNG")
    assert np.array_equal(fl.Pipeline(fl.Map(lambda b: b[::-1]), fl.Decode())(file[::-1]), IMAGE)
    own_decoder = fl.Map(lambda data: Image.open(io.BytesIO(data)))
    sample = fl.Pipeline(own_decoder, fl.RandomVerticalFlip(1))(file, mask=MASK, boxes=BOXES)
    assert np.array_equal(sample["image"], IMAGE[::-1])
    assert np.array_equal(sample["mask"], MASK[::-1]) and sample["boxes"][0, 0] == 0.5
    (plain,) = batches(fl.Decode(), fl.RandomResizedCrop(9))
    (mapped,) = batches(fl.Map(lambda s: {}, "sample"), fl.Decode(), fl.RandomResizedCrop(9))
    assert np.array_equal(plain["image"], mapped["image"]) and plain["name"] == mapped["name"]


def test_floats_have_the_range_that_the_author_states():
    unit = fl.Map(lambda image: image / 255, value_range=(0, 1))
    np.testing.assert_allclose(fl.Pipeline(unit, fl.Rescale(0, 255))(IMAGE), IMAGE, atol=1e-4)
    with pytest.raises(fl.SpecError, match=r"step 2 Rescale.*step 1 Map.*value_range"):
        fl.Pipeline(fl.Map(lambda image: image / 255), fl.Rescale())(IMAGE)


def test_the_generator_depends_on_seed_epoch_sample_and_step_alone():
    def draw(name):
        return fl.Map(lambda sample, rng: {name: rng.random()}, "sample", rng=True)

    def drawn(**options):
        made = batches(fl.Decode(), fl.CenterCrop(2), draw("a"), draw("b"), epochs=2, **options)
        return [np.concatenate([batch[name] for batch in made]).tolist() for name in "ab"]

    assert drawn(threads=1) == drawn(threads=4, batch_size=3)
    assert len(np.unique([drawn(), drawn(seed=1)])) == 160


def test_a_sample_function_reads_and_writes_fields():
    def change(sample):
        assert sample["name"] == f"{sample['index']}.jpg"
        extra = {"size": torch.tensor(sample["image"].shape), "ragged": np.ones(sample["index"])}
        return {"label": sample["label"] + 100, "text": sample["name"].upper(), **extra}

    (batch,) = batches(fl.Decode(), fl.CenterCrop(4), fl.Map(change, "sample"), threads=3)
    assert batch["label"].dtype == np.int64 and batch["label"].tolist() == list(range(100, 120))
    assert batch["text"][3] == "3.JPG" and batch["size"].tolist() == [[4, 4, 3]] * 20
    assert list(map(len, batch["ragged"])) == list(range(20))


def test_a_sample_function_cannot_change_the_dataset():
    def scribble(sample):
        for name in "image", "mask", "boxes", "points":
            sample[name] *= 0
        return sample

    points = [np.ones(2), np.ones(3)]
    data = fl.from_arrays([IMAGE] * 2, mask=[MASK] * 2, boxes=[BOXES] * 2, points=points)
    batch = fl.Loader(data, fl.Map(scribble, "sample"), batch_size=2).peek()
    assert not batch["image"].any() and not batch["mask"].any() and not batch["points"][1].any()
    assert all(data[1][name].any() for name in ("image", "mask", "boxes", "points"))


def test_a_function_sees_only_the_boxes_that_are_left():
    seen = {}
    pipeline = fl.Pipeline(fl.CenterCrop(20), fl.Map(lambda s: seen.update(s) or {}, "sample"))
    sample = pipeline(IMAGE, boxes=BOXES, box_labels=[7, 8])
    np.testing.assert_allclose(seen["boxes"], [[0.25, 0.35, 0.75, 0.65]], atol=1e-6)
    assert seen["box_labels"].tolist() == [8]
    assert sample["box_labels"][sample["boxes_valid"]].tolist() == [8]


def test_a_torchvision_transform_moves_mask_and_boxes():
    theirs = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop(20), v2.SanitizeBoundingBoxes()])
    targets = {"mask": MASK, "boxes": BOXES, "box_labels": [7, 8]}
    made = fl.Pipeline(fl.Map(theirs, "sample"))(IMAGE, **targets)
    expected = fl.Pipeline(fl.RandomHorizontalFlip(1), fl.CenterCrop(20))(IMAGE, **targets)
    assert all(np.array_equal(made[name], expected[name]) for name in ("image", "mask"))
    np.testing.assert_allclose(made["boxes"], expected["boxes"][1:], atol=1e-6)
    assert made["box_labels"].tolist() == [8]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (fl.Map(lambda image: image[1:]), 'a 19x30 image and a 20x30 mask. With input="sample"'),
        (fl.Map(lambda s: {"boxes": s["boxes"][1:]}, "sample"), "1 boxes and 2 box_labels"),
        (fl.Map(lambda s: {"boxes": s["boxes"] * 30}, "sample"), "not in pixels"),
        (fl.Map(lambda s: {"mask": s["mask"] / 2}, "sample"), "whole numbers"),
    ],
)
def test_a_function_that_spoils_the_targets_is_named_and_never_skipped(step, message):
    data = fl.from_arrays([IMAGE], mask=[MASK], boxes=[BOXES], box_labels=[[7, 8]])
    with pytest.raises(fl.SpecError, match=f"step 1 Map.*sample 0 .*{message}"):
        list(fl.Loader(data, step, batch_size=1, on_error="skip"))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_exception_names_step_and_sample(on_error):
    def fussy(sample):
        return {"x": 1 // (int(sample["label"]) - 13)}

    message = r"step 3.1 Map\(fussy, .*\) failed on sample 13 \(13.jpg\): ZeroDivisionError"
    with pytest.raises(StepError, match=message) as caught:
        views = fl.Views(2, fl.Map(fussy, "sample"))
        batches(fl.Decode(), fl.CenterCrop(4), views, on_error=on_error)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("fn", "message"),
    [(lambda image: None, "not NoneType"), (lambda image: image.astype(int), "not int64")],
)
def test_a_result_that_is_no_image_is_refused(fn, message):
    with pytest.raises(StepError, match=f"step 1 Map.*{message}"):
        fl.Pipeline(fl.Map(fn))(IMAGE)


def test_explain_shows_the_fusion_that_a_function_blocks():
    steps = [fl.Decode(), fl.RandomResizedCrop(8), fl.Rescale()]
    free = fl.Pipeline(steps).explain()
    assert "pushed into decoding" in free and "blocks" not in free.replace("its blocks", "")
    blocked = fl.Pipeline(steps[0], fl.Map(np.flipud), steps[1:]).explain()
    assert "step 2 Map(flipud) runs in Python, one image at a time. It blocks fusion" in blocked
    assert "pushed into decoding" not in blocked
    assert "blocks fusion" in fl.Pipeline(fl.Map(np.flipud), steps[1:]).explain()
