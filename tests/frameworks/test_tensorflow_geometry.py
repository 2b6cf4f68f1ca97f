"""Resizes, crops and whole recipes against TensorFlow."""

import numpy as np
import pytest
from pictures import noise, photo
from scipy import stats

import feedline as fl
from feedline.ops.op import Sizes
from feedline.util.rng import Draws

pytestmark = pytest.mark.frameworks
IMAGES = [photo(375, 500), photo(307, 230), photo(41, 64)]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def legacy(tf, image, size, method="bilinear"):
    return tf.compat.v1.image.resize(image, size, method).numpy()


def shorter_side(image, side):
    shape = np.float32(image.shape[:2])
    return (shape * (np.float32(side) / shape.min())).astype(np.int32)


def middle(image, side, up):
    top, left = ((n - side + up) // 2 for n in image.shape[:2])
    return image[top : top + side, left : left + side]


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("convention", ["tf", "tf1"])
def test_resizes_are_exact(tf, method, convention, simd_level):
    rng = np.random.default_rng(0)
    resize = tf.image.resize if convention == "tf" else tf.compat.v1.image.resize
    for case in range(80):
        height, width, *size = np.exp(rng.uniform(0, 6, 4)).astype(int).tolist()
        image = noise(height, width, (1, 3)[case % 2], case)
        image = image / np.float32(255) if case % 3 == 0 else image
        made = fl.Pipeline(fl.Resize(size, method, convention=convention))(image)
        np.testing.assert_array_equal(made, resize(image, size, method).numpy())


def test_masks_resize_as_legacy_nearest(tf):
    mask = noise(41, 64, 1)
    made = fl.recipes.inception_voc()(IMAGES[2], mask=mask[..., 0])["mask"]
    assert (made == legacy(tf, mask, (300, 300), "nearest")[..., 0]).all()
    assert (made != tf.image.resize(mask, (300, 300), "nearest").numpy()[..., 0]).any()


@pytest.mark.parametrize(
    ("shape", "boxes", "scale", "covered", "attempts"),
    [
        ((375, 500), [], (0.08, 1), 0.1, 100),
        ((32, 32), [], (0.2, 1), 0.1, 100),
        ((9, 7), [], (0.05, 1), 0.1, 100),
        ((60, 500), [], (0.08, 1), 0.1, 10),
        ((200, 150), [[0, 0, 0.2, 0.1], [0.8, 0.7, 0.9, 0.9]], (0.05, 1), 0.9, 100),
    ],
)
def test_crop_windows_have_tensorflows_distribution(tf, shape, boxes, scale, covered, attempts):
    count, corners = 3000, np.float32(boxes).reshape(1, -1, 4)

    def window(seed):
        start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            (*shape, 3), corners, (seed, seed * 0), covered, (0.75, 1.33), scale, attempts, True
        )
        return tf.concat([start[:2], size[:2]], 0)

    expected = next(iter(tf.data.Dataset.range(count).map(window).batch(count))).numpy().T
    sizes = Sizes.of(*(np.full(count, n) for n in shape))._replace(boxes=corners.repeat(count, 0))

    def least_p(step):
        drawn = step.draw(Draws.of_samples(0, 0, np.arange(count)), sizes)
        ours = [drawn[key] for key in ("top", "left", "height", "width")]
        both = [[*w, w[2] * w[3], w[3] / w[2], w[0] + w[2]] for w in (ours, expected)]
        return min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(*both, strict=True))

    assert least_p(fl.RandomDistortedCrop(scale, min_covered=covered, attempts=attempts)) > 1e-3
    assert least_p(fl.RandomResizedCrop(8, scale)) < 1e-5


@pytest.mark.parametrize("image", IMAGES, ids=lambda image: str(image.shape))
def test_evaluation_recipes(tf, image):
    def close(recipe, expected, tolerance=1e-6):
        np.testing.assert_allclose(recipe(image), expected, rtol=0, atol=tolerance)

    resized = legacy(tf, image, shorter_side(image, 256))
    means = np.float32([123.68, 116.78, 103.94])
    close(fl.recipes.resnet(False), middle(resized, 224, 0) - means, 0)

    for method, expected in {
        "resize_then_crop": middle(resized, 224, 1),
        "crop_then_resize": legacy(
            tf, middle(image, int(0.875 * min(image.shape[:2])), 1), [224] * 2
        ),
        "crop_then_distort": legacy(tf, tf.image.central_crop(image, 0.875), [224] * 2),
    }.items():
        close(fl.recipes.supcon(False, views=1, eval_crop_method=method), expected // 1 / 127.5 - 1)

    central = legacy(tf, tf.image.central_crop(image, 0.875), (200, 299))
    close(fl.recipes.inception(False, (200, 299)), central * (2 / 255) - 1)
    close(fl.recipes.inception(False, (200, 299), normalize=None), central, 0)
    close(fl.recipes.inception_voc(), legacy(tf, image / np.float32(255) - 0.5, (300, 300)))

    unit = tf.image.convert_image_dtype(image, tf.float32).numpy()
    for size, crop, share in (224, True, 224 / 246), (331, True, 331 / 364), (224, False, 1):
        square = middle(unit, int(share * min(image.shape[:2])), 1)
        expected = (
            legacy(tf, square, (size, size), "bicubic") - fl.IMAGENET_MEAN
        ) / fl.IMAGENET_STD
        close(fl.recipes.saccader(False, size, crop=crop), expected, 1e-5)

    close(fl.recipes.cifar10(False), tf.image.per_image_standardization(image), 1e-5)


@pytest.mark.parametrize("image", IMAGES, ids=lambda image: str(image.shape))
def test_training_recipes_at_their_own_windows(tf, image):
    def window(recipe, steps, seed):
        return fl.Pipeline(recipe.steps[:steps])(image, seed)

    for seed in range(4):
        recipe = fl.recipes.resnet()
        expected = legacy(tf, window(recipe, 3, seed), (224, 224))
        assert (recipe(image, seed) == expected - np.float32([123.68, 116.78, 103.94])).all()

        recipe = fl.recipes.inception()
        coloured = window(recipe, 5, seed)
        assert coloured.min() >= 0 and coloured.max() <= 255
        assert np.abs(coloured - window(recipe, 3, seed)).mean() > 0.5
        expected = legacy(tf, coloured, (299, 299)) * (2 / 255) - 1
        np.testing.assert_allclose(recipe(image, seed), expected, atol=1e-6)

    resized = tf.cast(tf.image.resize(image, shorter_side(image, 256)), tf.uint8).numpy()
    np.testing.assert_allclose(window(fl.recipes.presto(), 3, 0), resized / 127.5 - 1, atol=1e-6)
