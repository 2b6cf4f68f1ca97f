"""A dataset with a field of every kind."""

import numpy as np
from pictures import encoded, noise

import feedline as fl

KINDS = {"high": "image", "cut": "mask", "depth": "map", "found": "boxes", "area": "per_object"}
PIPELINE = fl.Pipeline(
    fl.Decode(),
    fl.Resize((20, 24)),
    fl.Rescale(0, 1),
    fl.RandomCrop(12),
    fl.RandomHorizontalFlip(),
)


def columns(count=6):
    images = [noise(16 + n % 2, 20, seed=n) for n in range(count)]
    return {
        "image": [encoded(image, "PNG") for image in images],
        "label": [n % 2 for n in range(count)],
        "high": [encoded(image.repeat(2, 0).repeat(2, 1), "PNG") for image in images],
        "cut": [encoded(image[..., :1], "PNG") for image in images],
        "depth": [encoded(image[..., 1:2].astype(np.uint16) * 9, "PNG") for image in images],
        "found": [[[0.125, 0.25, 0.75, 0.5 + k / 8] for k in range(n % 3)] for n in range(count)],
        "area": [[k + 0.5 for k in range(n % 3)] for n in range(count)],
        "caption": [f"picture {n}" for n in range(count)],
    }


def every_kind():
    return fl.from_arrays(**columns(), kinds=KINDS)


def epoch(data, pipeline=PIPELINE, **options):
    with fl.Loader(data, pipeline, batch_size=4, last="pad", **options) as loader:
        return list(loader)


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        assert batch.keys() == other.keys()
        for name, value in other.items():
            assert np.array_equal(batch[name], value), name
