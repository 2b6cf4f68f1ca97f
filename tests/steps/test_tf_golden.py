"""The TensorFlow conventions against stored outputs of TensorFlow itself."""

import json

import numpy as np
import pytest

import feedline as fl


@pytest.fixture(scope="module")
def golden(shared):
    folder = shared / "tf_golden"
    return json.loads((folder / "golden.json").read_text()), dict(np.load(folder / "golden.npz"))


@pytest.fixture
def cases(golden):
    """For an operation: each input, its arguments and TensorFlow's output."""
    described, arrays = golden

    def of(op):
        found = []
        for name, entry in described["entries"].items():
            if entry["op"].removeprefix("tf.image.") == op:
                image = arrays[entry["input"]]
                image = image / np.float32(255) if "input_as" in entry else image
                found.append((image, entry["args"], arrays[name]))
        assert found
        return found

    return of


def gap(step, image, expected):
    result = fl.Pipeline(step)(image, value_range=None if image.dtype == np.uint8 else (0, 1))
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return np.abs(result.astype(np.float64) - expected)


def test_resize(cases, simd_level):
    for image, args, expected in cases("resize"):
        size, method, antialias = args["size"], args["method"], args["antialias"]
        tolerance = 2e-3 if antialias or method == "area" else 0
        step = fl.Resize(size, method, antialias=antialias, convention="tf")
        assert gap(step, image, expected).max() <= tolerance, args
        if method != "area" and size != [64, 64]:
            assert gap(fl.Resize(size, method, convention="tf1"), image, expected).max() > 1, args


def test_shorter_side_resize_truncates(cases, simd_level):
    for image, _, expected in cases("shorter_side_resize"):
        assert not gap(fl.Resize(256, convention="tf", dtype="uint8"), image, expected).any()
        assert gap(fl.Resize(expected.shape[:2], antialias=False), image, expected).mean() > 0.3


def test_shorter_side_sizes(golden):
    cases = golden[0]["shorter_side_256_shapes"]
    for convention, key in (("tf", "output"), ("torchvision", "exact_integer_arithmetic")):
        step = fl.Resize(256, convention=convention)
        for case in cases:
            assert list(step.output(fl.Spec([*case["input"], 3], "uint8")).shape[:2]) == case[key]


def test_crop_or_pad(cases):
    misses = 0
    for image, args, expected in cases("resize_with_crop_or_pad"):
        size = args["target_height"], args["target_width"]
        assert not gap(fl.CenterCrop(size, rounding="down"), image, expected).any()
        misses += gap(fl.CenterCrop(size), image, expected).any()
    assert misses


def test_central_crop(cases):
    for image, args, expected in cases("central_crop"):
        assert not gap(fl.CenterFraction(args["central_fraction"]), image, expected).any()


def test_standardisation(cases, simd_level):
    for image, _, expected in cases("per_image_standardization"):
        assert gap(fl.Standardize(), image, expected).max() < 1e-5
        assert gap([fl.ToDtype("float32"), fl.Standardize()], image, expected).max() < 1e-5
        if image.std():
            sample_deviation = (image - image.mean()) / image.std(ddof=1)
            assert np.abs(sample_deviation - expected).max() > 1e-4


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_colour(cases, name, simd_level):
    for image, args, expected in cases(f"adjust_{name}"):
        (amount,) = args.values()
        found = gap(fl.ColorDistortion(**{name: (amount, amount)}, clip=None), image, expected)
        if image.dtype == np.uint8:
            assert found.max() <= 1 and found.mean() < 1e-3
        else:
            assert found.max() < 2e-6
        near = amount - 0.02 if name == "hue" else amount + 0.05
        missed = gap(fl.ColorDistortion(**{name: (near, near)}, clip=None), image, expected)
        assert missed.mean() > (0.05 if image.dtype == np.uint8 else 2e-4)


def test_grey(cases):
    grey = fl.ColorDistortion(saturation=(0, 0), style="torch")
    for image, _, expected in cases("rgb_to_grayscale"):
        expected = expected.repeat(3, 2)
        assert gap(grey, image, expected).mean() < (1e-3 if image.dtype == np.uint8 else 1e-7)
        if image.dtype == np.uint8:
            assert gap(fl.RandomGrayscale(1), image, expected).mean() > 0.05
