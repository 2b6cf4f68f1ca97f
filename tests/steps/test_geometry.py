"""Resizes, crops and flips against Pillow and torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import from_pil, noise, photo, to_pil
from PIL import Image
from scipy import stats
from torchvision.transforms import v2

import feedline as fl
from feedline.ops.op import Sizes
from feedline.util.rng import Draws

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}
sides = st.integers(1, 40) | st.integers(41, 300)


def run(step, pixels, seed=0):
    return fl.Pipeline(step)(pixels, seed=seed)


def is_pillows(ours, theirs):
    difference = ours.astype(int) - theirs
    return (
        abs(difference).max() <= 2
        and abs(difference).mean() < 0.3
        and abs(difference.mean()) < 0.05
    )


@settings(max_examples=250)
@given(sides, sides, sides, sides, st.sampled_from(list(FILTERS)), st.sampled_from([1, 3]))
def test_resize_is_within_two_levels_of_pillow(
    simd_level, height, width, rows, columns, name, channels
):
    pixels = noise(height, width, channels, seed=height)
    expected = from_pil(to_pil(pixels).resize((columns, rows), FILTERS[name]))
    difference = run(fl.Resize((rows, columns), name), pixels).astype(int) - expected
    assert abs(difference).max() <= (0 if name == "nearest" else 2)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(375, 500), (60, 45), (1500, 2100), (30, 9000)])
def test_resize_has_no_bias_and_needs_its_antialiasing(name, shape):
    pixels = photo(*shape)
    expected = from_pil(to_pil(pixels).resize((112, 100), FILTERS[name]))
    assert is_pillows(run(fl.Resize((100, 112), name), pixels), expected)
    if max(shape) > 112:
        assert not is_pillows(run(fl.Resize((100, 112), name, antialias=False), pixels), expected)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("size", [(13, 90), (70, 9), (1, 1)])
def test_resize_of_floats_is_torchvisions(simd_level, name, antialias, size):
    pixels = noise(41, 57) / np.float32(255)
    reference = v2.Resize(size, v2.InterpolationMode(name), antialias=antialias)
    expected = reference(torch.from_numpy(pixels).permute(2, 0, 1)).permute(1, 2, 0)
    ours = run(fl.Resize(size, v2.InterpolationMode(name), antialias=antialias), pixels)
    np.testing.assert_allclose(ours, expected, atol=2e-5)


@given(
    st.integers(8, 200), st.integers(8, 200), st.sampled_from([(32, None), (32, 45), (None, 50)])
)
def test_resize_keeps_the_aspect_ratio_as_torchvision_does(height, width, sizes):
    size, max_size = sizes
    pixels = noise(height, width)
    expected = from_pil(v2.Resize(size, max_size=max_size)(to_pil(pixels)))
    assert run(fl.Resize(size, max_size=max_size), pixels).shape == expected.shape


@given(sides, sides, st.integers(1, 60), st.integers(1, 60))
def test_center_crop_is_torchvisions(height, width, rows, columns):
    pixels = noise(height, width)
    expected = from_pil(v2.CenterCrop((rows, columns))(to_pil(pixels)))
    np.testing.assert_array_equal(run(fl.CenterCrop((rows, columns)), pixels), expected)


def many(step, pixels, count):
    data = fl.from_arrays(np.broadcast_to(pixels, (count, *pixels.shape)))
    return fl.Loader(data, fl.Pipeline(step), batch_size=count).peek()["image"]


@pytest.mark.parametrize(
    "options",
    [
        {"size": 5},
        {"size": (6, 7), "padding": 1, "fill": (9, 8, 7)},
        {"size": 7, "padding": (2, 0, 1, 3), "padding_mode": "edge"},
        {"size": 7, "padding": (2, 1), "padding_mode": "reflect"},
        {"size": 7, "padding": 2, "padding_mode": "symmetric"},
        {"size": (8, 5), "pad_if_needed": True},
    ],
)
def test_random_crop_draws_torchvisions_windows_uniformly(options):
    pixels = noise(6, 7)
    torch.manual_seed(0)
    reference = v2.RandomCrop(**options)
    expected = {from_pil(reference(to_pil(pixels))).tobytes() for _ in range(400)}
    windows, counts = np.unique(
        many(fl.RandomCrop(**options), pixels, 4000), axis=0, return_counts=True
    )
    assert {window.tobytes() for window in windows} == expected
    assert stats.chisquare(counts).pvalue > 1e-3


def test_random_crop_refuses_a_small_image_when_built_or_by_name():
    with pytest.raises(fl.SpecError, match=r"step 2 RandomCrop.*step 1 Resize.*pad_if_needed"):
        fl.Pipeline(fl.Resize((8, 8)), fl.RandomCrop(9))
    data = fl.from_arrays([noise(9, 9), noise(5, 12)])
    with pytest.raises(fl.SampleError, match=r"sample 1 .*5x12.*pad_if_needed"):
        fl.Loader(data, fl.Pipeline(fl.RandomCrop(9)), batch_size=2).peek()


@pytest.mark.parametrize(
    ("step", "axis"), [(fl.RandomHorizontalFlip, 1), (fl.RandomVerticalFlip, 0)]
)
def test_flips(simd_level, step, axis):
    pixels = noise(5, 45)
    images = many(step(0.3), pixels, 4000)
    flipped = (images == np.flip(pixels, axis)).all((1, 2, 3))
    assert (flipped | (images == pixels).all((1, 2, 3))).all()
    assert stats.binomtest(int(flipped.sum()), 4000, 0.3).pvalue > 1e-3


def drawn_boxes(step, height, width, count):
    sizes = Sizes.of(np.full(count, height), np.full(count, width))
    params = step.draw(Draws.of_samples(0, 0, np.arange(count)), sizes)
    return np.array([params[name] for name in ("top", "left", "height", "width")])


def least_likelihood(ours, theirs):
    features = [(*box, box[2] * box[3], box[3] / box[2], box[0] - box[1]) for box in (ours, theirs)]
    return min(stats.ks_2samp(a, b, method="asymp").pvalue for a, b in zip(*features, strict=True))


@pytest.mark.parametrize(("height", "width"), [(375, 500), (32, 32), (500, 40), (1, 90), (3, 2)])
def test_random_resized_crop_draws_torchvisions_boxes(height, width):
    torch.manual_seed(0)
    image = torch.empty(3, height, width)
    theirs = np.array(
        [v2.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(5000)]
    ).T
    assert (
        least_likelihood(drawn_boxes(fl.RandomResizedCrop(8), height, width, 50_000), theirs) > 1e-3
    )
    if min(height, width) > 30:
        near_miss = fl.RandomResizedCrop(8, scale=(0.1, 1), ratio=(0.7, 1.43))
        assert least_likelihood(drawn_boxes(near_miss, height, width, 50_000), theirs) < 1e-3


def test_random_resized_crop_gives_torchvisions_pixels_for_its_box():
    pixels = photo(120, 170)
    step = fl.RandomResizedCrop((40, 56))
    for seed in range(5):
        box = step.draw(Draws.of_samples(seed, 0, np.arange(1)).child(0), Sizes.of(120, 170))
        top, left, height, width = (int(value[0]) for value in box.values())
        crops = [
            v2.functional.resized_crop(to_pil(pixels), top, left + shift, height, width, [40, 56])
            for shift in (0, 1)
        ]
        assert is_pillows(run(step, pixels, seed), from_pil(crops[0]))
        assert not is_pillows(run(step, pixels, seed), from_pil(crops[1]))


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
def test_narrow_windows_of_slight_resizes_do_not_overflow(simd_level, name):
    """Their few weights may fit 16-bit sums, and overshoot most on black and white pixels."""
    pixels = np.zeros((1, 312, 3), np.uint8)
    pixels[:, 309:311] = 255
    cases = [(pixels, 313, 310)]
    rng = np.random.default_rng(0)
    for width in rng.integers(100, 600, 40).tolist():
        pixels = rng.integers(0, 2, (16, width, 3), np.uint8) * 255
        cases.append((pixels, width + 1, width - int(rng.integers(0, 4))))
    for pixels, width, left in cases:
        resize = fl.Resize((len(pixels), width), name)
        window = fl.Pipeline(resize, fl.Pad((-left, 0, 0, 0)))(pixels)
        assert np.array_equal(window, fl.Pipeline(resize)(pixels)[:, left:])
