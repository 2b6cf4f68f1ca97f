"""Colour, blur, warp and the policies against their definitions, written with TensorFlow's ops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from pictures import photo
from scipy import interpolate, ndimage, stats

import feedline as fl
from feedline.ops.op import Sizes
from feedline.steps.policies.edits import Edit
from feedline.util.rng import Draws

pytestmark = pytest.mark.frameworks
IMAGE = photo(96, 120) // 4 * 3 + 20


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def draws(step, count, seed=0):
    sizes = Sizes.of(*(np.full(count, n) for n in IMAGE.shape[:2]))
    return step.draw(Draws.of_samples(seed, 0, np.arange(count)), sizes)


@dataclass(frozen=True, eq=False)
class Fixed(fl.Step):
    step: fl.Step
    params: Any

    def lower(self, params, sizes, spec):
        return self.step.lower(self.params, sizes, spec)

    def __str__(self):
        return str(self.step)


def run(step, params, image=IMAGE):
    return fl.Pipeline(Fixed(step, params))(image, value_range=(0, 255)).astype(np.float64)


def distorted(tf, image, params, style, clip):
    grey = tf.image.rgb_to_grayscale
    changes = {
        "tf": [tf.image.adjust_brightness, tf.image.adjust_contrast, tf.image.adjust_saturation],
        "torch": [
            lambda x, f: f * x,
            lambda x, f: f * x + (1 - f) * tf.reduce_mean(grey(x)),
            lambda x, f: f * x + (1 - f) * grey(x),
        ],
    }[style] + [tf.image.adjust_hue]
    image = tf.image.convert_image_dtype(image, tf.float32)
    for (pick,) in params["turns"]:
        image = changes[pick](image, float(params["amounts"]["BCSH"[pick]][0]))
        image = tf.clip_by_value(image, 0, 1) if clip == "each" else image
    return tf.clip_by_value(image, 0, 1)


@pytest.mark.parametrize("style", ["tf", "torch"])
@pytest.mark.parametrize("clip", ["each", "end"])
def test_colour_distortion(tf, style, clip):
    step, misses = fl.ColorDistortion(0.6, 0.8, 0.8, 0.2, style, clip=clip), 0
    for seed in range(24):
        params = draws(step, 1, seed)
        expected = distorted(tf, IMAGE, params, style, clip)
        made = run(step, params)
        gap = np.abs(made - tf.image.convert_image_dtype(expected, tf.uint8).numpy())
        assert gap.max() <= 1 and gap.mean() < 2e-3
        assert np.abs(run(step, params, np.float32(IMAGE)) / 255 - expected).max() < 5e-5
        other = distorted(tf, IMAGE, params, style, {"each": "end", "end": "each"}[clip])
        misses += np.abs(made - tf.image.convert_image_dtype(other, tf.uint8).numpy()).max() > 1
    assert misses > 3


def test_colour_draws():
    drawn = draws(fl.ColorDistortion(0.4, 0.4, 0.4, 0.1), 6000)
    for letter, low, span in ("B", -0.4, 0.8), ("C", 0.6, 0.8), ("S", 0.6, 0.8), ("H", -0.1, 0.2):
        assert stats.kstest(drawn["amounts"][letter], stats.uniform(low, span).cdf).pvalue > 1e-3
    counts = np.unique(drawn["turns"], axis=1, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 1e-3
    full = draws(fl.recipes.inception(color="full").steps[4], 200)["turns"].T
    assert {"".join("BCSH"[i] for i in row) for row in full} == {"BSHC", "SBCH", "CHBS", "HSCB"}


@pytest.mark.parametrize("sigma", [0.1, 0.8, 2.0])
def test_blur(tf, sigma):
    image, taps = np.float32(IMAGE / 127.5 - 1), np.exp(-(np.arange(-11, 12) ** 2) / (2 * sigma**2))
    kernel = np.float32(np.outer(taps, taps) / taps.sum() ** 2)[..., None, None].repeat(3, 2)
    expected = tf.nn.depthwise_conv2d(image[None], kernel, [1] * 4, "SAME").numpy()[0]
    made = fl.Pipeline(fl.GaussianBlur(23, sigma, "constant"))(image)
    assert np.abs(made - expected).max() < 1e-5
    assert (
        sigma == 0.1
        or np.abs(fl.Pipeline(fl.GaussianBlur(23, sigma))(image) - expected).max() > 0.1
    )


def test_warp_against_scipys_thin_plate_spline():
    step, grid = fl.RandomSplineWarp(10), np.indices(IMAGE.shape[:2]).reshape(2, -1).T
    starts = np.array([(y, x) for y in (32, 64) for x in (40, 80)])

    def warped(centres, shifts):
        places = (grid - interpolate.RBFInterpolator(centres, shifts)(grid)).T
        planes = np.float64(IMAGE).transpose(2, 0, 1)
        values = [ndimage.map_coordinates(p, places, order=1, mode="nearest") for p in planes]
        return np.stack(values, -1).reshape(IMAGE.shape)

    for seed in range(6):
        params = draws(step, 1, seed)
        (shifts,) = params["shifts"]
        expected = warped(starts + shifts, shifts)
        assert np.abs(run(step, params, np.float32(IMAGE)) - expected).max() < 0.05
        assert np.abs(run(step, params) + 0.5 - expected).max() < 0.55
        assert np.abs(warped(starts, shifts) - expected).max() > 0.05
    rng = np.random.default_rng(0)
    reference = rng.uniform(0, 10, 5000) * rng.normal(size=5000)
    assert stats.ks_2samp(draws(step, 5000)["shifts"][:, 2, 1], reference).pvalue > 1e-3


def edited(tf, edit, level, sign):
    image, share, (height, width) = tf.constant(IMAGE), level / 10, IMAGE.shape[:2]
    floats = np.float32(IMAGE)

    def blend(base):
        return np.clip(base + np.float32(1.8 * share + 0.1) * (floats - base), 0, 255) // 1

    def transform(*matrix):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=np.float32([[*matrix, 0, 0]]),
            output_shape=(height, width),
            fill_value=128.0,
            interpolation="NEAREST",
        )[0]

    def rotate():
        cos, sin = np.cos(np.pi / 6 * share), np.sin(np.pi / 6 * share * sign)
        x, y = (width - 1) / 2, (height - 1) / 2
        return transform(cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)

    def sharpness():
        kernel = np.float32([[1, 1, 1], [1, 5, 1], [1, 1, 1]])[..., None, None].repeat(3, 2) / 13
        base = floats.copy()
        base[1:-1, 1:-1] = tf.nn.depthwise_conv2d(floats[None], kernel, [1] * 4, "VALID")[0] // 1
        return blend(base)

    def equalized(plane):
        counts = np.bincount(plane.ravel())
        step = counts[:-1].sum() // 255
        return np.minimum((counts.cumsum() - counts + step // 2) // step, 255)[plane]

    low, shift, grey = floats.min((0, 1)), 8 - int(4 * share), tf.image.rgb_to_grayscale(image)
    return {
        Edit.Identity: lambda: floats,
        Edit.ShearX: lambda: transform(1, 0.3 * share * sign, 0, 0, 1, 0),
        Edit.ShearY: lambda: transform(1, 0, 0, 0.3 * share * sign, 1, 0),
        Edit.TranslateX: lambda: transform(1, 0, -100 * share * sign, 0, 1, 0),
        Edit.TranslateY: lambda: transform(1, 0, 0, 0, 1, -100 * share * sign),
        Edit.Rotate: rotate,
        Edit.Brightness: lambda: blend(0),
        Edit.Color: lambda: blend(np.float32(grey)),
        Edit.Contrast: lambda: blend(np.float32(grey).mean()),
        Edit.Sharpness: sharpness,
        Edit.Posterize: lambda: tf.bitwise.left_shift(tf.bitwise.right_shift(image, shift), shift),
        Edit.Solarize: lambda: np.where(floats < int(256 * share), floats, 255 - floats),
        Edit.SolarizeAdd: lambda: floats + (floats < 128) * int(110 * share),
        Edit.Invert: lambda: 255 - floats,
        Edit.AutoContrast: lambda: (floats - low) * (255 / (floats.max((0, 1)) - low)) // 1,
        Edit.Equalize: lambda: np.stack([equalized(IMAGE[..., c]) for c in range(3)], -1),
    }[edit]()


@pytest.mark.parametrize("edit", sorted(set(Edit) - {Edit.GaussianBlur}), ids=lambda e: e.name)
@pytest.mark.parametrize("level", [2, 7, 10])
def test_policy_edits(tf, edit, level):
    step, edits = fl.TFAutoAugment(translate=100), np.array([[edit]])
    amount = step.amounts(edits, level, Draws.of_samples(level, 0, np.arange(1)))
    made, sign = run(step, {"edit": edits, "amount": amount}), np.sign(amount[0, 0])

    def matches(expected):
        gap = np.abs(made - np.asarray(expected))
        if edit in (Edit.ShearX, Edit.ShearY):  # Up to one line in ten falls exactly on a tie.
            return (gap > 0).mean() <= 0.1
        if edit == Edit.Rotate:
            return (gap > 0).mean() < 0.005
        rounded = edit in (Edit.Color, Edit.Contrast, Edit.Sharpness, Edit.AutoContrast)
        return gap.max() <= rounded

    assert matches(edited(tf, edit, level, sign))
    if Edit.Identity < edit < Edit.GaussianBlur:
        assert not matches(edited(tf, edit, 5 if level != 7 else 9, sign))


def test_policy_draws():
    drawn = draws(fl.TFRandAugment(), 8000)
    counts = np.unique(np.where(drawn["cuts"], -1, drawn["edit"]), return_counts=True)[1]
    assert len(counts) == 17 and stats.chisquare(counts).pvalue > 1e-3
    assert (drawn["amount"][drawn["edit"] == Edit.Rotate] == 30).mean() == pytest.approx(0.5, 0.1)
    first, second = draws(fl.TFAutoAugment(), 20_000)["edit"]
    assert (first == Edit.Equalize).mean() == pytest.approx(4.0 / 25, abs=0.01)
    assert (second == Edit.Rotate).mean() == pytest.approx(3.6 / 25, abs=0.01)


def test_cutout():
    params = {"edit": 0, "amount": 0.0, "cuts": True, "y": 5, "x": 70}
    expected = IMAGE.copy()
    expected[:25, 50:90] = 128
    made = run(fl.TFRandAugment(1, 5), {key: np.array([[v]]) for key, v in params.items()})
    assert (made == expected).all()
