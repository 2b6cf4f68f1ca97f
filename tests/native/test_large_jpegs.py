"""A large window of a JPEG is resized strip by strip, which must change no pixel."""

import functools
import io

import numpy as np
import pytest
from pictures import encoded, from_pil, photo
from PIL import Image

import feedline as fl

CODINGS = {
    "4:2:0": {},
    "4:2:2": {"subsampling": "4:2:2"},
    "4:4:4": {"subsampling": "4:4:4", "restart_marker_blocks": 100},
    "grey": {"channels": 1},
    "progressive": {"progressive": True},
}
# Each reads over a million pixels.
STEPS = [
    [fl.Resize((50, 70))],
    [fl.Resize((1101, 300), "bicubic")],
    [fl.Resize(200), fl.CenterCrop((190, 230)), fl.RandomHorizontalFlip(1), fl.Rescale()],
    [fl.RandomResizedCrop(60, (0.8, 0.9), (1.2, 1.25))],
    [fl.Grayscale(), fl.CenterCrop((1033, 1200)), fl.Resize(40, "nearest")],
]


@functools.cache
def jpeg(channels=3, **options):
    return encoded(np.tile(photo(367, 449, channels), (3, 3, 1)), **options)


@pytest.mark.parametrize("coding", CODINGS)
def test_it_gives_what_the_steps_make_of_pillows_pixels(simd_level, coding):
    file = jpeg(**CODINGS[coding])
    pixels = from_pil(Image.open(io.BytesIO(file)).convert("RGB"))
    for steps in STEPS:
        pipeline = fl.Pipeline(fl.Decode(), steps)
        assert np.array_equal(pipeline(file, seed=0), pipeline(pixels, seed=0))


def test_a_seek_index_changes_nothing(cache_folder):
    data, pipeline = fl.from_sequence([jpeg()]), fl.Pipeline(fl.Decode(), STEPS[2])
    with fl.Loader(data, pipeline, batch_size=1, cache="index") as loader:
        for _ in range(2):
            (batch,) = loader
            assert np.array_equal(batch["image"][0], pipeline(jpeg()))
        assert loader.stats()["cache_hits"]


def test_a_draft_takes_the_same_window():
    file = encoded(np.tile(photo(343, 343), (7, 7, 1)))
    steps = [fl.Decode(draft=True), fl.CenterCrop((2203, 2299)), fl.Resize(600)]
    assert np.array_equal(fl.Pipeline(steps)(file), fl.Pipeline(steps, optimise=False)(file))
