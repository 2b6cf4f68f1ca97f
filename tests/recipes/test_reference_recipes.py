"""The recipes' options. tests/frameworks/test_tensorflow_*.py hold their pixels to TensorFlow's."""

import numpy as np
import pytest
from pictures import encoded, noise, photo
from scipy import ndimage, stats

import feedline as fl
from feedline.recipes import cifar10, inception, presto, resnet, saccader, supcon

TYPES = ["simclr", "stacked_randaugment", "randaugment", "autoaugment", "IDENTITY"]


def many(pipeline, image, count, **columns):
    data = fl.from_arrays([image] * count, **{key: [v] * count for key, v in columns.items()})
    return fl.Loader(data, pipeline, batch_size=count).peek()


def test_a_cifar_record(tmp_path):
    record = bytes([7]) + b"".join(bytes([plane]) * 1024 for plane in range(3))
    (tmp_path / "test_batch.bin").write_bytes(record)
    (batch,) = fl.Loader(fl.open(tmp_path, "test"), cifar10(False, one_hot=True), batch_size=1)
    assert batch["label"].tolist() == np.eye(10)[[7]].tolist()
    np.testing.assert_allclose(batch["image"][0].reshape(-1, 3), [[-1.225, 0, 1.225]] * 1024, 1e-3)


def test_cifar_training_draws_every_window_and_counts_the_padding():
    image = noise(32, 32)
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0))).astype(np.float64)
    windows = [padded[y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    windows = np.array([(w - w.mean())[:, ::way] / w.std() for w in windows for way in (1, -1)])
    made = many(cifar10(), image, 2500)["image"]
    which = (made.reshape(2500, -1) @ windows.reshape(162, -1).T).argmax(1)
    assert np.abs(made - windows[which]).max() < 1e-5
    assert stats.chisquare(np.bincount(which, minlength=162)).pvalue > 1e-3


@pytest.mark.parametrize("recipe", [cifar10, resnet, supcon])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_another_dtype_is_the_float32_result_rounded(recipe, dtype):
    made = recipe(dtype=dtype)(photo(32, 32), seed=0)
    assert made.dtype.name == dtype
    assert (made == recipe()(photo(32, 32), seed=0).astype(made.dtype)).all()


@pytest.mark.parametrize("train", [True, False])
def test_awkward_images(train):
    recipes = [resnet(train, 24), saccader(train, 24), inception(train, 24, color="full")]
    recipes += [supcon(train, 24, augmentation_type=kind, warp_probability=1) for kind in TYPES]
    for image in noise(1, 1), noise(1, 150), noise(150, 1), encoded(photo(30, 40, channels=1)):
        for recipe in [*recipes, presto(24, resize_size=28)]:
            made = recipe(image)
            assert made.shape[:2] == (24, 24) and np.isfinite(made).all()


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("views", [1, 3])
def test_supcon_views_from_bytes_or_pixels(kind, views):
    file, options = encoded(photo(70, 90)), {"augmentation_type": kind, "blur_probability": 0}
    made = many(supcon(True, 32, views, **options), file, 8)["image"]
    pixels = fl.Pipeline(fl.Decode())(file)
    assert (made == many(supcon(True, 32, views, **options), pixels, 8)["image"]).all()
    assert made.shape == (8, 32, 32, 3 * views) and np.abs(made).max() <= 1.000001
    assert len({view.tobytes() for view in np.split(made, views, -1)}) == views
    off = many(supcon(True, 32, views, augmentation_magnitude=0, **options), file, 8)["image"]
    assert (made == off).all() == (kind == "IDENTITY")


def test_supcon_evaluation_augments_all_views_but_the_first():
    made = many(supcon(False, 32), photo(70, 90), 2)["image"]
    assert (made[0] == made[1])[..., :3].all() and (made[0] != made[1])[..., 3:].any()


@pytest.mark.parametrize("deferred", [True, False])
def test_supcon_blurs_with_zeros_before_or_after_whitening(deferred):
    options = {"blur_probability": 1, "defer_blurring": deferred, "image_mean_std": (-0.5, 0.5)}
    black = np.zeros((60, 60, 3), np.uint8)
    made = many(supcon(True, 60, 1, use_pytorch_color_jitter=True, **options), black, 40)["image"]
    np.testing.assert_allclose(made[:, 3:-3, 3:-3], -1, atol=1e-5)
    assert (made[:, 2, 30] > -0.99).any()
    # Zero is mid grey before whitening, which then makes it 1.
    assert (made[:, 0, 0].max() > 0) != deferred


def test_supcon_jitters_and_greys_at_its_rates():
    flat = np.full((8, 8, 3), (200, 100, 40), np.uint8)
    made = np.rint(many(supcon(True, 4, 1), flat, 4000)["image"][:, 0, 0] * 127.5 + 127.5)
    assert (np.ptp(made, axis=1) == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert (made == flat[0, 0]).all(1).mean() == pytest.approx(0.2 * 0.8, abs=0.02)


def test_supcon_identity_evaluation_whitens_and_refuses_other_sizes():
    recipe = supcon(False, 32, 1, eval_crop_method="identity", image_mean_std="cifar10")
    expected = (noise(32, 32) / 255 - (0.4914, 0.4822, 0.4465)) / (0.2023, 0.1994, 0.2010)
    np.testing.assert_allclose(recipe(noise(32, 32)), expected, atol=1e-5)
    with pytest.raises(fl.SampleError, match="32x33 pixels, not 32x32"):
        recipe(encoded(noise(32, 33)))
    with pytest.raises(fl.SpecError, match="takes 32x32 pixels"):
        fl.Loader(fl.from_arrays(noise(32, 33)[None]), recipe, batch_size=1)


def test_boxes_guide_the_training_crop():
    image = np.zeros((100, 100, 3), np.uint8)
    image[5:25, 5:25] = 255
    for recipe in inception(True, 64, color=None), resnet(True, 64):
        guided = many(recipe, image, 200, boxes=np.array([[0.05, 0.05, 0.25, 0.25]]))
        assert (guided["image"].max((1, 2, 3)) > 0).all() and guided["boxes_valid"].all()
        assert (many(recipe, image, 200)["image"].max((1, 2, 3)) > 0).mean() < 0.8


def test_a_box_and_a_mask_follow_the_spline_warp():
    mask = np.zeros((90, 120), np.uint8)
    mask[25:60, 40:90] = 9
    box = np.array([[25 / 90, 40 / 120, 60 / 90, 90 / 120]])
    batch = many(fl.RandomSplineWarp(3), mask[..., None] * 20, 20, mask=mask, boxes=box)
    assert set(np.unique(batch["mask"])) == {0, 9} and batch["boxes"].std(0).min() > 0.005
    assert ((batch["image"][..., 0] > 90) != (batch["mask"] == 9)).mean() < 1e-3
    for moved, (corners,) in zip(batch["mask"], batch["boxes"], strict=True):
        ((y, x),) = ndimage.find_objects(moved // 9)
        assert np.abs(corners * (90, 120, 90, 120) - (y.start, x.start, y.stop, x.stop)).max() < 1.2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: supcon(views=0), "views must be"),
        (lambda: supcon(augmentation_type="mixup"), "augmentation_type must be one of"),
        (lambda: supcon(augmentation_magnitude=1.3), "up to 1.25"),
        (lambda: supcon(augmentation_magnitude=2.6, use_pytorch_color_jitter=True), "up to 2.5"),
        (lambda: supcon(image_mean_std=(120, 60)), "-1..1 scale"),
        (lambda: inception(normalize="unit"), "normalize must be one of"),
        (lambda: cifar10(dtype="uint8"), "dtype must be one of"),
        (lambda: presto(256), "resize_size must be above size"),
        (lambda: fl.Resize(8, antialias=True, convention="tf1"), "no antialiasing"),
        (lambda: fl.Resize(8, dtype="uint8"), "needs convention"),
        (lambda: fl.RandomDistortedCrop((0, 1)), "above zero"),
        (lambda: fl.ColorDistortion(0.1, 0.1, order="BS"), "name each of 'BC' once"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
