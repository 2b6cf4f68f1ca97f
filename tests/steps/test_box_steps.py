"""The steps for boxes, against torchvision, and the way back to the original image."""

import numpy as np
import pytest
import torch
from pictures import encoded, noise
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import feedline as fl

SIZE = 40, 60
PIXELS = np.sort(np.random.default_rng(0).integers(0, 41, (6, 30, 2, 2)), 2).reshape(6, 30, 4)
BOXES = PIXELS[..., [1, 0, 3, 2]] / (SIZE * 2)
DATA = fl.from_arrays([noise(*SIZE)] * 6, boxes=BOXES, box_labels=[np.arange(30)] * 6)


def first(*steps, data=DATA, **options):
    return fl.Loader(data, list(steps), batch_size=len(data), **options).peek()


@pytest.mark.parametrize("limits", [(), (4,), (2, 60)])
@pytest.mark.parametrize("name", ["xyxy", "xywh", "cxcywh"])
def test_sanitizing_and_formats_equal_torchvision(limits, name):
    def steps(library):
        tidy = library.SanitizeBoundingBoxes(*limits)
        return library.CenterCrop(20), tidy, library.ConvertBoundingBoxFormat(name.upper())

    batch = first(*steps(fl))
    for row, pixels in enumerate(PIXELS):
        boxes = tv_tensors.BoundingBoxes(pixels.astype("f4"), format="XYXY", canvas_size=SIZE)
        sample = {"image": torch.zeros(3, *SIZE), "boxes": boxes, "labels": torch.arange(30)}
        theirs = v2.Compose(steps(v2))(sample)
        count = len(theirs["labels"])
        assert batch["boxes_valid"][row].tolist() == list(
            np.arange(batch["boxes"].shape[1]) < count
        )
        assert batch["box_labels"][row, :count].tolist() == theirs["labels"].tolist()
        assert np.allclose(batch["boxes"][row, :count], theirs["boxes"].numpy(), atol=1e-4)
        assert not batch["boxes"][row, count:].any()
    assert batch["boxes_valid"][:, -1].any()


@pytest.mark.parametrize("between", [[], [fl.Map(np.copy)], [fl.SanitizeBoundingBoxes()]])
def test_the_visible_share_counts_every_crop(between):
    tidy = fl.SanitizeBoundingBoxes(min_visibility=0.41, max_aspect=3.1)
    batch = first(fl.CenterCrop(30), *between, fl.Resize(60), fl.CenterCrop(40), tidy)
    whole, left = (
        b[..., 2:] - b[..., :2] for b in (PIXELS, PIXELS.clip([20, 10] * 2, [40, 30] * 2))
    )
    kept = (left.prod(-1) > 0.41 * whole.prod(-1)) & (left.max(-1) <= 3.1 * left.min(-1))
    assert 5 < kept.sum() < left.all(-1).sum() - 5
    assert np.array_equal(batch["box_labels"][batch["boxes_valid"]], np.nonzero(kept)[1])


def test_a_format_holds_for_later_steps_and_functions():
    seen = []
    look = fl.Map(lambda sample: seen.append(sample["boxes"]) or sample, "sample")
    convert, resize = fl.ConvertBoundingBoxFormat("cxcywh"), fl.Resize((20, 20))
    tidy = fl.SanitizeBoundingBoxes()
    expected = first(tidy, resize, convert)["boxes"]
    assert np.allclose(first(tidy, convert, look, resize, threads=1)["boxes"], expected, atol=1e-4)
    assert np.array_equal(seen[0], first(tidy, convert)["boxes"][0, : len(seen[0])])
    shares = first(tidy, resize, fl.ConvertBoundingBoxFormat("cxcywh", normalized=True))["boxes"]
    assert np.allclose(shares * 20, expected)


def test_a_format_may_stand_before_or_after_mixing():
    convert = fl.ConvertBoundingBoxFormat("xyxy")
    expected = first(fl.CutMix())["boxes"][..., [1, 0, 3, 2]] * (SIZE[::-1] * 2)
    for steps in (convert, fl.CutMix()), (fl.CutMix(), convert, fl.MapBatch(dict)):
        assert np.allclose(first(*steps)["boxes"], expected)
    with pytest.raises(fl.SpecError, match="Move it earlier"):
        first(convert, fl.MapBatch(dict), fl.CutMix())
    with pytest.raises(fl.SpecError, match="every sample"):
        first(fl.RandomApply([convert]))


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_to_original_undoes_the_geometry(framework):
    steps = fl.RandomHorizontalFlip(), fl.Resize((77, 50)), fl.Map(np.copy), fl.Pad((3, 5, 0, 9))
    convert = fl.ConvertBoundingBoxFormat("xyxy")
    batch = first(fl.RecordGeometry(), *steps, convert, framework=framework)
    valid = np.asarray(batch["boxes_valid"])
    back = fl.to_original(batch["boxes"], batch)
    assert type(back) is type(batch["boxes"]) and back.dtype == batch["boxes"].dtype
    assert np.allclose(np.asarray(back)[valid], PIXELS[valid], atol=1e-4)
    assert batch["original_size"].tolist() == [list(SIZE)] * 6
    assert batch["transform"][:, 2].tolist() == [[0, 0, 1]] * 6
    listed = fl.to_original([own[:row] for row, own in enumerate(batch["boxes"])], batch)
    assert [own.tolist() for own in listed] == [own[:row].tolist() for row, own in enumerate(back)]
    with pytest.raises(fl.FeedlineError, match=r"\[6, N, 4\]"):
        fl.to_original(batch["boxes"][:2], batch)
    with pytest.raises(fl.FeedlineError, match="RecordGeometry"):
        fl.to_original(batch["boxes"], first())


def test_to_original_takes_a_padded_batch():
    batch = fl.Loader(DATA, [fl.Resize(20), fl.RecordGeometry()], batch_size=8, last="pad").peek()
    assert fl.to_original(np.ones((8, 1, 4)), batch)[:, 0, 0].tolist() == [2] * 6 + [1] * 2


@pytest.mark.parametrize(
    "warp", [fl.RandomAffine(50, shear=20), fl.RandomPerspective(p=1)], ids=str
)
def test_the_transform_takes_each_pixel_to_its_place(warp):
    down, across = np.indices(SIZE) + 0.5
    pipeline = fl.Pipeline(warp, fl.RandomRotate90(), fl.RandomCrop(30), fl.RecordGeometry())
    made = pipeline(noise(*SIZE), seed=1, x=across, y=down, kinds={"x": "map", "y": "map"})
    shows = made["x"] > 0
    x, y, depth = made["transform"] @ np.stack([made["x"], made["y"], shows])[:, shows]
    assert shows.any() and abs(np.stack([y, x]) / depth - 0.5 - np.nonzero(shows)).max() < 1


def test_the_original_is_what_the_annotations_were_drawn_on():
    exif = Image.Exif()
    exif[274] = 6
    file, box = encoded(noise(*SIZE), "JPEG", exif=exif), [0.25, 0.1, 0.5, 0.9]
    steps = fl.Resize(20), fl.RecordGeometry(), fl.ConvertBoundingBoxFormat("xyxy")
    for decode, size in (fl.Decode(), SIZE), (fl.Decode(exif="image"), SIZE[::-1]):
        made = fl.Pipeline(decode, steps)(file, boxes=[box])
        assert tuple(made["original_size"]) == size and made["image"].shape[:2] == (30, 20)
        expected = np.multiply(box, size * 2)[[1, 0, 3, 2]]
        assert np.allclose(fl.to_original(made["boxes"], made), [expected])
    assert fl.Pipeline(fl.Decode(), steps)(file)["original_size"].tolist() == [60, 40]


def test_the_crop_is_that_in_the_resized_and_flipped_image():
    steps = fl.Resize(30), fl.RandomHorizontalFlip(), fl.RandomCrop((20, 25))
    batch, whole = first(*steps, fl.RecordGeometry(crop=True)), first(*steps[:2])["image"]
    for image, full, (top, left) in zip(batch["image"], whole, batch["crop_top_left"], strict=True):
        assert np.array_equal(image, full[top : top + 20, left : left + 25])
    assert batch["target_size"].tolist() == [[20, 25]] * 6


def test_geometry_is_never_stored_or_cached_away():
    data = fl.from_arrays([encoded(noise(*SIZE), "JPEG")] * 2)
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)), fl.RecordGeometry())
    assert len(pipeline.split()[0]) == 1
    with pytest.raises(fl.FeedlineError, match=r"RecordGeometry\(\) must see"):
        pipeline.split(2)
    for (sizes,) in fl.Loader(
        data, pipeline, batch_size=2, cache="memory", epochs=2, fields=["original_size"]
    ):
        assert sizes.tolist() == [list(SIZE)] * 2


@pytest.mark.parametrize("step", [fl.Map(lambda image: image[1:]), fl.RandomSplineWarp()], ids=str)
def test_geometry_that_no_matrix_describes_is_refused(step):
    with pytest.raises(fl.SpecError, match="cannot tell how"):
        first(step, fl.RecordGeometry())


def _shifted(sample):
    return {"image": np.roll(sample["image"], 2, 1), "boxes": sample["boxes"] + [0, 0.1, 0, 0.1]}


@pytest.mark.parametrize(
    ("step", "moves"),
    [
        (fl.Map(np.fliplr), True),
        (fl.Map(np.rot90), True),
        (fl.Map(lambda picture: picture.rotate(180), input="pil"), True),
        (fl.Map(_shifted, input="sample"), True),
        (fl.Map(lambda image: image), False),
        (fl.Map(lambda image: image[..., ::-1]), False),
        (fl.Map(lambda own: {"boxes": own["boxes"] + 0.1}, input="sample"), False),
        (
            fl.Map(lambda own: {"image": ~own["image"], "boxes": own["boxes"][1:]}, input="sample"),
            False,
        ),
    ],
)
def test_geometry_is_not_recorded_past_a_function_that_moves_pixels_at_one_size(step, moves):
    images = np.random.default_rng(0).integers(0, 256, (2, 20, 20, 3), np.uint8)
    data = fl.from_arrays(images, boxes=[[[0.1, 0.1, 0.5, 0.5], [0.2, 0.3, 0.6, 0.7]]] * 2)
    for steps in [step, fl.RecordGeometry()], [fl.RecordGeometry(), step]:
        loader = fl.Loader(data, steps, batch_size=2)
        if moves:
            with pytest.raises(fl.SpecError, match="cannot tell how"):
                loader.peek()
        else:
            assert np.array_equal(loader.peek()["transform"], [np.eye(3)] * 2)


@pytest.mark.parametrize("tag", [1, 3, 6])
def test_a_store_of_decoded_images_keeps_the_annotations_frame(tag, tmp_path):
    exif = Image.Exif()
    exif[274] = tag
    file = encoded(noise(20, 30), "PNG", exif=exif)
    data, recipe = fl.from_arrays([file], boxes=[[[0, 0, 0.5, 0.5]]]), fl.recipes.detr(False, 16)
    store = fl.prepare(data, recipe, to=tmp_path, after="Decode")
    found, expected = (fl.Loader(own, recipe, batch_size=1).peek() for own in (store, data))
    assert np.array_equal(found["transform"], expected["transform"])
