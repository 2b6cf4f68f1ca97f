"""Masks and boxes follow the image."""

import io

import numpy as np
import pytest
import torch
from pictures import encoded, noise, photo, to_pil
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import feedline as fl

HEIGHT, WIDTH = 48, 66
#: In pixels. The mask numbers them from 1.
CORNERS = np.array([[2, 3, 14, 21], [18, 26, 32, 44], [36, 48, 48, 66]])
BOXES = (CORNERS / ([HEIGHT, WIDTH] * 2)).astype(np.float32)
MASK = np.zeros((HEIGHT, WIDTH), np.uint8)
for number, (top, left, bottom, right) in enumerate(CORNERS, 1):
    MASK[top:bottom, left:right] = number
IMAGE = np.repeat(MASK[..., None] * 60, 3, 2)
CENTRED = v2.InterpolationMode.NEAREST_EXACT


def pixel_boxes(sample):
    return sample["boxes"] * (sample["mask"].shape * 2)


def extent(region):
    places = np.argwhere(region)
    return np.array([*places.min(0), *places.max(0) + 1])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (fl.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1)),
        (fl.RandomVerticalFlip(1), v2.RandomVerticalFlip(1)),
        (fl.CenterCrop((19, 50)), v2.CenterCrop((19, 50))),
        (fl.CenterCrop((56, 31)), v2.CenterCrop((56, 31))),
        (fl.Resize((80, 38)), v2.Resize((80, 38), CENTRED)),
        (fl.Resize(32), v2.Resize(32, CENTRED)),
        (fl.RandomShortestSize(80), v2.RandomShortestSize(80, interpolation=CENTRED)),
        (
            fl.Pad((1, 2, 3, 4), {"mask": 255}),
            v2.Pad((1, 2, 3, 4), {tv_tensors.Mask: 255, "others": 0}),
        ),
        (fl.RandomRotation((30, 30)), v2.RandomRotation((30, 30))),
        (fl.RandomRotation((90, 90), expand=True), v2.RandomRotation((90, 90), expand=True)),
        (
            fl.RandomAffine((-20, -20), scale=(1.3, 1.3), shear=(9, 9)),
            v2.RandomAffine((-20, -20), scale=(1.3, 1.3), shear=(9, 9)),
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_masks_and_boxes_equal_torchvisions(ours, theirs):
    """A mask may differ in one pixel of 200, where a sample point falls between two pixels."""
    mask = noise(HEIGHT, WIDTH)[..., 0]
    boxes = tv_tensors.BoundingBoxes(
        CORNERS[:, [1, 0, 3, 2]].astype(np.float32), format="XYXY", canvas_size=MASK.shape
    )
    their_mask, their_boxes = theirs(tv_tensors.Mask(torch.from_numpy(mask)), boxes)
    their_boxes = their_boxes.numpy()[:, [1, 0, 3, 2]]
    sample = fl.Pipeline(ours)(IMAGE, mask=mask, boxes=BOXES)
    assert sample["mask"].dtype == np.int64 and sample["mask"].shape == their_mask.shape
    assert (sample["mask"] != their_mask.numpy()).mean() < 0.005
    assert (np.roll(sample["mask"], 1, 1) != their_mask.numpy()).mean() > 0.3
    valid = (their_boxes[:, 2:] > their_boxes[:, :2]).all(1)
    assert np.array_equal(sample["boxes_valid"], valid)
    np.testing.assert_allclose(pixel_boxes(sample), their_boxes * valid[:, None], atol=1e-3)


@pytest.mark.parametrize(
    "step",
    [
        fl.RandomCrop(40, padding=9),
        fl.RandomCrop((70, 30), pad_if_needed=True),
        fl.RandomResizedCrop((50, 40), scale=(0.3, 1)),
        fl.RandomDistortedCrop(),
        fl.CenterFraction(0.7),
        fl.CenterCrop((55, 31)),
        fl.Resize((40, 50), convention="tf"),
        fl.Resize((40, 50), convention="tf1"),
        fl.RandomAffine(0, translate=(0.4, 0.4), scale=(0.7, 1.4)),
        fl.RandomApply([fl.RandomHorizontalFlip(), fl.RandomCrop(35)]),
        fl.RandomChoice([fl.Pad(7), fl.RandomVerticalFlip(1), fl.Resize(60)]),
    ],
    ids=str,
)
def test_image_mask_and_boxes_stay_together_whatever_is_drawn(step):
    for seed in range(25):
        sample = fl.Pipeline(step)(IMAGE, seed, mask=MASK, boxes=BOXES, box_labels=[1, 2, 3])
        unfused = fl.Pipeline(step, optimise=False)(IMAGE, seed, mask=MASK, boxes=BOXES)
        assert np.array_equal(sample["mask"], unfused["mask"])
        assert (abs(sample["image"][..., 0] - sample["mask"] * 60.0) > 30).mean() < 0.06
        boxes = zip(pixel_boxes(sample), sample["boxes_valid"], sample["box_labels"], strict=True)
        for box, valid, label in boxes:
            if (region := sample["mask"] == label).any():
                assert valid and abs(box - extent(region)).max() <= 1.01
            else:
                assert min(box[2:] - box[:2]) < 1.01


def test_a_box_that_was_cropped_away_stays_away():
    pipeline = fl.Pipeline(fl.CenterCrop((48, 24)), fl.Pad(20), fl.RandomRotation((45, 45)))
    sample = pipeline(IMAGE, boxes=BOXES)
    assert sample["boxes_valid"].tolist() == [False, True, False]
    assert not sample["boxes"][[0, 2]].any()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation

    def upright(pixels, format):
        file = encoded(np.atleast_3d(pixels), format, exif=exif)
        return file, np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))

    file, image = upright(photo(HEIGHT, WIDTH), format)
    _, mask = upright(MASK, "PNG")
    boxes = np.array([extent(mask == number) for number in (1, 2, 3)]) / (mask.shape * 2)
    crop = fl.RandomCrop(40)
    expected = fl.Pipeline(crop)(image, 0, mask=mask, boxes=boxes)
    ways = [(True, MASK, BOXES), ("image", mask, boxes), ("auto", MASK, BOXES)]
    # Only a quarter turn changes the size, by which "auto" tells what a mask was drawn on.
    ways += [("auto", mask, boxes)] * (orientation > 4)
    ways += [("auto", upright(MASK, "PNG")[0], BOXES)]  # A mask with the tag of its image.
    for switch, own_mask, own_boxes in ways:
        sample = fl.Pipeline(fl.Decode(exif=switch), crop)(file, 0, mask=own_mask, boxes=own_boxes)
        for name in expected:
            np.testing.assert_allclose(sample[name], expected[name], atol=1e-6)
    as_stored = fl.Pipeline(fl.Decode(exif=False))(file, mask=MASK, boxes=BOXES)
    assert np.array_equal(as_stored["mask"], MASK) and np.array_equal(as_stored["boxes"], BOXES)
    if orientation > 4:
        with pytest.raises(fl.SampleError, match=r'66x48.*48x66 with an EXIF turn.*exif="auto"'):
            fl.Pipeline(fl.Decode(exif=True))(file, mask=mask)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_a_png_mask_keeps_its_indices(bits):
    indices = np.random.default_rng(0).integers(0, 2**bits, MASK.shape)
    picture, file = (
        Image.fromarray(indices.astype(np.uint16 if bits == 16 else np.uint8)),
        io.BytesIO(),
    )
    if bits < 16:
        picture.putpalette(noise(1, 2**bits).tobytes())
    picture.save(file, "PNG", **({"bits": bits, "transparency": 0} if bits < 16 else {}))
    pipeline = fl.Pipeline(fl.Resize((96, 132), "bicubic"), fl.ColorJitter(0.5), fl.Rescale())
    mask = pipeline(IMAGE, mask=file.getvalue())["mask"]
    assert np.array_equal(mask, indices.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("fill", [255, -100, 1000])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, bool, np.float64])
def test_any_fill_suits_any_mask(fill, dtype):
    mask, fills = MASK.astype(dtype), {"mask": fill}
    made = fl.Pipeline(fl.Views(1, fl.Pad(2, fills)))(IMAGE, mask=mask)["mask"][0]
    assert np.array_equal(made, np.pad(mask.astype(int), 2, constant_values=fill))
    assert (
        fl.Pipeline(fl.RandomRotation((45, 45), fill=fills))(IMAGE, mask=mask)["mask"][0, 0] == fill
    )


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"mask": MASK[1:]}, "its mask is 47x66, but its image is stored as 48x66"),
        ({"mask": MASK / 2}, "whole numbers"),
        ({"mask": b"junk"}, "its mask cannot be read"),
        ({"mask": encoded(photo(HEIGHT, WIDTH), "PNG")}, "in colour"),
        ({"boxes": CORNERS}, "not in pixels"),
        ({"boxes": BOXES, "box_labels": [1]}, "3 boxes and 1 box_labels"),
    ],
)
def test_bad_targets_make_a_bad_sample(targets, message):
    with pytest.raises(fl.SampleError, match=message):
        fl.Pipeline()(to_pil(IMAGE), **targets)


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("last", ["keep", "pad", "drop"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_boxes_are_padded_with_their_labels_in_step_however_the_work_is_cut(last, layout):
    counts = [2, 0, 3, 1, 0, 0, 0, 0, 1]
    files = [encoded(IMAGE, "PNG")] * 9
    files[2] = files[2][:80]
    data = fl.from_arrays(
        files,
        mask=[MASK + i for i in range(9)],
        boxes=[BOXES[:count] for count in counts],
        box_labels=[np.arange(count) + 10 * i for i, count in enumerate(counts)],
    )
    pipeline = fl.Pipeline(fl.Decode(), fl.Views([[], fl.RandomHorizontalFlip(1)]))
    options = {"batch_size": 4, "last": last, "layout": layout, "on_error": "skip", "prefetch": 0}
    for threads in 1, 4:
        for batch in fl.Loader(data, pipeline, threads=threads, **options):
            own = np.array([*counts, 0])[batch["index"]]
            valid = np.arange(own.max()) < own[:, None]
            labels = (np.arange(own.max()) + 10 * batch["index"][:, None]) * valid
            assert np.array_equal(batch["boxes_valid"], [valid, valid])
            assert np.array_equal(batch["box_labels"], [labels, labels])
            assert np.array_equal(batch["boxes"][0], BOXES[: own.max()] * valid[..., None])
            np.testing.assert_allclose(
                batch["boxes"][1][valid, 1], 1 - batch["boxes"][0][valid, 3], atol=1e-6
            )
            assert np.array_equal(batch["mask"][0], batch["mask"][1][..., ::-1])
            assert np.array_equal(batch["mask"][0][:, 0, 0], batch["index"] % 9)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_a_mask_is_padded_as_its_image_is(mode):
    sample = fl.Pipeline(fl.Pad(20, padding_mode=mode))(IMAGE, mask=MASK)
    assert np.array_equal(sample["mask"], np.pad(MASK, 20, mode))
    assert np.array_equal(sample["mask"] * 60, sample["image"][..., 0])
