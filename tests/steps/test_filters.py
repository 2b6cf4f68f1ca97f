"""The Lanczos and box filters."""

import numpy as np
import pytest
from augmenting import gap, run
from pictures import from_pil, noise, photo, to_pil
from PIL import Image

import feedline as fl

FILTERS = pytest.mark.parametrize("name", ["lanczos", "box"])


def by_pillow(image, size, name):
    return from_pil(to_pil(image).resize(size[::-1], Image.Resampling[name.upper()]))


@FILTERS
def test_within_two_levels_of_pillow(name):
    rng, errors = np.random.default_rng(0), []
    for case in range(150):
        before, after = (2 ** rng.uniform(0, 8.5, (2, 2))).astype(int).tolist()
        image = (noise, photo)[case % 2](*before, channels=3 if case % 3 else 1)
        ours, theirs = run(fl.Resize(after, name), image), by_pillow(image, after, name)
        assert gap(ours, theirs) <= 2, (before, after)
        errors.append((ours - theirs.astype(float)).ravel())
    assert np.abs(np.concatenate(errors)).mean() < 0.1


@FILTERS
def test_the_nearest_other_filter_fails(name):
    image, other = noise(90, 70), "bicubic" if name == "lanczos" else "bilinear"
    assert gap(run(fl.Resize((40, 50), other), image), by_pillow(image, (40, 50), name)) > 2


@FILTERS
def test_floats_equal_pillows(name):
    image = (noise(50, 61, 1) / 255).astype(np.float32)
    for size in (20, 33), (111, 64):
        assert gap(run(fl.Resize(size, name), image), by_pillow(image, size, name)) < 1e-5


@FILTERS
def test_pillows_constants_name_them(name):
    assert (
        fl.RandomResizedCrop(8, interpolation=Image.Resampling[name.upper()]).interpolation == name
    )
