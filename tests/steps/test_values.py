"""Normalize, Rescale, ToDtype and the dtypes of a batch."""

import ml_dtypes
import numpy as np
import pytest
import torch
from pictures import noise
from torchvision.transforms import v2

import feedline as fl

NORMALIZE = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)


@pytest.mark.parametrize(
    "before",
    [[], [fl.ToDtype("float32")], [fl.ToDtype(torch.float32, scale=True)], [fl.Rescale(-1, 1)]],
    ids=str,
)
def test_normalize_follows_the_range_and_not_the_dtype(simd_level, before):
    pixels = noise(9, 43)
    reference = v2.Compose(
        [
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD),
        ]
    )
    expected = reference(pixels).permute(1, 2, 0)
    np.testing.assert_allclose(fl.Pipeline(before, NORMALIZE)(pixels), expected, atol=1e-6)


def test_normalize_takes_floats_of_unknown_range_as_they_are():
    pixels = np.float32([[[100], [140]]])
    assert fl.Pipeline(fl.Normalize(120, 10))(pixels).ravel().tolist() == [-2, 2]


def test_normalize_accepts_inplace_and_leaves_its_input_alone():
    pixels = np.float32([[[100], [140]]])
    assert fl.Pipeline(fl.Normalize(120, 10, inplace=True))(pixels).ravel().tolist() == [-2, 2]
    assert pixels.ravel().tolist() == [100, 140]


def test_a_mean_on_the_wrong_scale_is_refused():
    with pytest.raises(fl.SpecError, match="divide both by 255"):
        fl.Pipeline(fl.Decode(), fl.Normalize((123.7, 116.3, 103.5), 58))


def test_rescale_hits_both_ends():
    levels = np.arange(256, dtype=np.uint8).reshape(1, -1)
    result = fl.Pipeline(fl.Rescale(-1, 1))(levels).ravel()
    assert (result[0], result[-1]) == (-1, 1)
    np.testing.assert_allclose(result, levels[0] / 127.5 - 1, atol=2e-7)


def test_to_uint8_is_torchvisions_and_clamps(simd_level):
    pixels = np.linspace(0, 1, 3001, dtype=np.float32).reshape(1, -1, 1)
    step = fl.Pipeline(fl.ToDtype("uint8", scale=True))
    np.testing.assert_array_equal(
        step(pixels), v2.functional.to_dtype(torch.from_numpy(pixels), torch.uint8, scale=True)
    )
    assert step(np.float32([[-3, 1e20, np.nan]])).ravel().tolist() == [0, 255, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize(
    "then", [[], [fl.RandomVerticalFlip(0)]], ids=["written", "rounded in place"]
)
def test_floats_round_as_numpy_does(simd_level, dtype, then):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 1 << 32, 60_000, np.uint32)
    ties = np.concatenate([bits & 0xFFFF0000 | 0x8000, bits & 0xFFFFE000 | 0x1000])
    values = np.concatenate([bits, ties]).view(np.float32)
    values = np.append(
        values[~np.isnan(values)], np.float32([0, -0.0, np.inf, 65519.9, 65520, np.nan])
    )
    result = fl.Pipeline(fl.ToDtype(dtype), then)(values[None]).ravel()
    assert result.dtype == dtype
    with np.errstate(over="ignore"):
        assert result[:-1].tobytes() == values[:-1].astype(dtype).tobytes()
    assert np.isnan(result[-1])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (2, 33), (5, 64)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_any_channel_count_width_and_layout(channels, shape, layout):
    pixels = np.stack([noise(*shape, channels, seed) for seed in range(3)])
    mean = np.arange(1, channels + 1) / 10
    pipeline = fl.Pipeline(fl.RandomHorizontalFlip(1), fl.Rescale(), fl.Normalize(mean, mean + 1))
    images = fl.Loader(fl.from_arrays(pixels), pipeline, batch_size=3, layout=layout).peek()[
        "image"
    ]
    expected = (pixels[:, :, ::-1] / 255 - mean) / (mean + 1)
    assert images.flags.c_contiguous
    np.testing.assert_allclose(
        images, expected.transpose(0, 3, 1, 2) if layout == "NCHW" else expected, atol=1e-6
    )
