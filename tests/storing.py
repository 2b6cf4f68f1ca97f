"""What the tests of stores share."""

import numpy as np
from pictures import jpegs

import feedline as fl

TRAIN = fl.Pipeline(
    fl.Decode(),
    fl.Resize(32),
    fl.RandomResizedCrop(24),
    fl.RandomHorizontalFlip(),
    fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD),
)


def image_folder(root, count=20):
    for number, file in enumerate(jpegs(count)):
        path = root / ("ant", "bee")[2 * number >= count] / f"{number:03}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file)
    return fl.open(root)


def contents(folder):
    """Every file of a store but the lock."""
    files = [p for p in sorted(folder.rglob("*")) if p.is_file() and p.name != ".feedline-lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same(found, expected):
    """Equal values, types and dtypes, however deeply nested."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()
    else:
        assert found == expected


def batches(data, pipeline, **options):
    options = {"batch_size": 7, "shuffle": True, "seed": 3, "epochs": 2, "threads": 1} | options
    return list(fl.Loader(data, pipeline, **options))
