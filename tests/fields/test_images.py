"""Several images to a sample."""

import albumentations as A
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import encoded, noise, photo
from PIL import Image
from torchvision.transforms import v2

import feedline as fl

KINDS = {"other": "image"}
RANDOM = [
    fl.RandomResizedCrop(24),
    fl.RandomCrop(20, padding=4),
    fl.RandomHorizontalFlip(),
    fl.RandomRotation(30),
    fl.RandomAffine(20, (0.1, 0.1), (0.8, 1.2)),
    fl.ColorJitter(0.4, 0.4, 0.4, 0.1),
    fl.GaussianBlur(3),
    fl.RandomErasing(0.7),
    fl.RandAugment(),
    fl.RandomApply([fl.RandomVerticalFlip(1), fl.RandomGrayscale(1)]),
]


def batch_of(images, others, *steps, **options):
    data = fl.from_arrays(images, other=others, kinds=KINDS)
    return fl.Loader(data, fl.Pipeline(steps), batch_size=len(images), **options).peek()


def enlarged(images, scale):
    return np.repeat(np.repeat(images, scale, -3), scale, -2)


def photos(count, start=0, size=(32, 40)):
    return np.stack([photo(*size, seed=start + n) for n in range(count)])


@settings(max_examples=40)
@given(st.lists(st.sampled_from(RANDOM), min_size=1, max_size=4), st.integers(0, 999))
def test_each_image_comes_out_as_it_would_alone(steps, seed):
    left, right = ([encoded(image) for image in photos(3, start)] for start in (0, 9))
    pipeline = fl.Pipeline(fl.Decode(), steps, fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD))
    both = batch_of(left, right, pipeline, seed=seed)
    for name, files in ("image", left), ("other", right):
        alone = fl.Loader(fl.from_arrays(files), pipeline, batch_size=3, seed=seed).peek()
        assert np.array_equal(both[name], alone["image"])


@settings(max_examples=30)
@given(st.integers(2, 4), st.booleans(), st.integers(0, 999))
def test_a_whole_multiple_gets_the_same_window_at_its_own_scale(scale, main_is_small, seed):
    steps = [
        fl.RandomCrop((12, 18), padding=3),
        fl.RandomHorizontalFlip(),
        fl.RandomErasing(0.5),
        fl.RandomAffine(0, (0.2, 0.2)),
        fl.RandomRotation((90, 90), expand=True),
    ]
    small, order = photos(4), 1 if main_is_small else -1
    batch = batch_of(*(small, enlarged(small, scale))[::order], steps, seed=seed)
    low, high = (batch["image"], batch["other"])[::order]
    alone = fl.Loader(fl.from_arrays(small), steps, batch_size=4, seed=seed).peek()["image"]
    assert np.array_equal(low, alone) and np.array_equal(high, enlarged(alone, scale))


def test_a_resize_keeps_the_scale_and_masks_take_that_of_their_image():
    small = photos(2)
    large = enlarged(small, 2)
    data = fl.from_arrays(large, other=small, mask=large[..., 0], kinds=KINDS)
    steps = [fl.Resize((64, 80), "nearest"), fl.RandomCrop(16)]
    batch = fl.Loader(data, steps, batch_size=2).peek()
    assert batch["other"].shape == (2, 16, 16, 3)
    assert np.array_equal(batch["image"], enlarged(batch["other"], 2))
    assert np.array_equal(batch["mask"], batch["image"][..., 0])


def test_other_sizes_need_a_resize_before_any_window():
    images, others = photos(2), photos(2, 5, (45, 51))
    with pytest.raises(fl.SampleError, match=r"its other is 45x51.*Put Resize"):
        batch_of(images, others, fl.RandomCrop(16))
    steps = [fl.RandomHorizontalFlip(), fl.Resize((24, 24)), fl.RandomCrop(16)]
    alone = fl.Loader(fl.from_arrays(others), steps, batch_size=2).peek()["image"]
    assert np.array_equal(batch_of(images, others, steps)["other"], alone)


def test_each_image_keeps_its_own_channels_and_depth():
    grey = photos(2)[..., :1]
    deep = photos(2, 4).astype(np.uint16) * 250
    batch = batch_of(grey, deep, fl.RandomHorizontalFlip(1), fl.Rescale(0, 1))
    assert np.allclose(batch["image"], grey[:, :, ::-1] / 255, atol=1e-6)
    assert np.allclose(batch["other"], deep[:, :, ::-1] / 65535, atol=1e-6)
    with pytest.raises(fl.SpecError, match="3 channels, but the field 'other' gives"):
        batch_of(photos(2), grey, fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD))


def test_a_function_does_not_cost_a_further_image_its_depth():
    deep = photos(2, 4).astype(np.uint16) * 250
    batch = batch_of(photos(2), deep, fl.Map(lambda image: image[::-1]), fl.Rescale(0, 1))
    assert np.allclose(batch["other"], deep[:, ::-1] / 65535, atol=1e-6)


@pytest.mark.parametrize("tag", range(2, 9))
def test_exif_turns_reach_every_dense_field(tag):
    exif, stored = Image.Exif(), noise(12, 20)
    exif[0x0112] = tag
    tagged, plain = encoded(stored, "PNG", exif=exif.tobytes()), encoded(stored, "PNG")
    fields = {"tagged": tagged, "plain": plain, "depth": stored[..., 0], "cut": stored[..., 1]}
    kinds = {"tagged": "image", "plain": "image", "depth": "map", "cut": "mask"}
    sample = fl.Pipeline(fl.Decode())(tagged, kinds=kinds, **fields)
    upright = sample["image"]
    assert not np.array_equal(upright, stored)
    assert np.array_equal(sample["tagged"], upright) and np.array_equal(sample["plain"], upright)
    assert np.array_equal(np.stack([sample["depth"], sample["cut"]], 2), upright[..., :2])


@pytest.mark.parametrize(
    "step",
    [
        fl.Map(lambda image, rng: np.roll(image, rng.integers(1, 30), 1), rng=True),
        fl.Map(A.Compose([A.RandomCrop(9, 11), A.RandomBrightnessContrast(p=1)])),
        fl.Map(A.Compose([A.RandomCrop(9, 11), A.HorizontalFlip()]), input="sample"),
        fl.Map(v2.RandomCrop(10), input="sample"),
    ],
)
def test_a_function_changes_all_images_alike(step):
    batch = batch_of(photos(4), photos(4), step)
    assert np.array_equal(batch["image"], batch["other"])
    assert not np.array_equal(batch["image"], photos(4))


def test_a_transform_that_would_draw_for_each_image_is_refused():
    with pytest.raises(fl.errors.StepError, match='input="sample"'):
        batch_of(photos(2), photos(2), fl.Map(v2.RandomCrop(10), input="torch"))


@pytest.mark.parametrize("stack", [None, "channels"])
def test_views_have_every_image(stack):
    small = photos(3)
    batch = batch_of(small, enlarged(small, 2), fl.Views(2, fl.RandomCrop(8), stack=stack))
    assert np.shape(batch["other"]) == ((3, 16, 16, 6) if stack else (2, 3, 16, 16, 3))
    assert np.array_equal(batch["other"], enlarged(np.array(batch["image"]), 2))


@pytest.mark.parametrize("layout", ["NCHW", "channels_last"])
def test_every_image_gets_the_layout_and_dtype(layout):
    steps = [fl.Rescale(0, 1), fl.MapBatch(lambda b: {"other": b["other"].flip(3)}, input="torch")]
    batch = batch_of(photos(2), photos(2), steps, framework="torch", layout=layout, dtype="float16")
    assert batch["other"].shape == (2, 3, 32, 40) and batch["other"].equal(batch["image"].flip(3))


@pytest.mark.parametrize("step", [fl.MixUp(), fl.CutMix()])
@pytest.mark.parametrize("seed", range(4))
def test_mixing_mixes_every_image_alike(step, seed):
    small = photos(4)
    batch = batch_of(enlarged(small, 3), small, step, seed=seed)
    assert np.array_equal(batch["image"], enlarged(batch["other"], 3))
    assert not np.array_equal(batch["other"], small)


def test_a_bad_further_image_is_a_bad_sample():
    files = [encoded(image) for image in photos(4)]
    others = [files[0], b"no image", files[2][:-200], files[3]]
    with pytest.raises(fl.SampleError, match=r"sample 1 .*its other: "):
        batch_of(files, others, fl.Decode())
    with pytest.warns(fl.DataWarning):
        data = fl.from_arrays(files, other=others, kinds=KINDS)
        (batch,) = fl.Loader(data, batch_size=4, on_error="skip")
    assert batch["index"].tolist() == [0, 3] and np.array_equal(batch["image"], batch["other"])
