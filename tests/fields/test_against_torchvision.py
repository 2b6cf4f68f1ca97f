"""Every kind moves as its tv_tensor does under torchvision v2."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import noise
from torchvision import tv_tensors
from torchvision.transforms import v2

import feedline as fl

NEAREST = v2.InterpolationMode.NEAREST_EXACT
sides = st.integers(9, 40)
#: Our step and theirs, with nothing left to chance.
moves = st.one_of(
    st.just((fl.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1))),
    st.just((fl.RandomVerticalFlip(1), v2.RandomVerticalFlip(1))),
    # Where a crop pads by an odd number, torchvision's boxes lie one pixel beside its image.
    st.tuples(*[st.sampled_from([5, 7, 9])] * 2).map(
        lambda size: (fl.CenterCrop(size), v2.CenterCrop(size))
    ),
    st.tuples(*[st.integers(0, 5)] * 4).map(lambda edges: (fl.Pad(edges), v2.Pad(edges))),
)


def sample_of(height, width, seed, count=3):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, [width - 4, height - 4], (count, 2))
    corners = np.concatenate([start, start + rng.integers(2, 5, (count, 2))], 1).astype("f4")
    return {
        "image": tv_tensors.Image(noise(height, width, seed=seed).transpose(2, 0, 1)),
        "right": tv_tensors.Image(noise(height, width, seed=seed + 1).transpose(2, 0, 1)),
        "parts": tv_tensors.Mask(rng.integers(0, 200, (height, width))),
        "things": tv_tensors.Mask(rng.integers(-5, 70_000, (1, height, width))),
        "depth": tv_tensors.Mask(rng.normal(size=(height, width)).astype("f4")),
        "found": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width)),
        "labels": torch.arange(count) + 10,
    }


def one(sample, *steps, **options):
    batch = fl.Loader(fl.from_sequence([sample]), fl.Pipeline(steps), batch_size=1, **options)
    return {name: value[0] for name, value in batch.peek().items()}


def assert_like(ours, theirs, levels=0):
    for name in "image", "right":
        expected = theirs[name].permute(1, 2, 0).numpy()
        assert np.abs(ours[name].astype(int) - expected).max() <= levels
    for name in "parts", "things", "depth":
        assert np.array_equal(ours[name], theirs[name].numpy().reshape(ours[name].shape))
    corners = theirs["found"].numpy()[:, [1, 0, 3, 2]]
    visible = (corners[:, 2:] > corners[:, :2]).all(1)
    assert np.array_equal(ours["found_valid"], visible)
    pixels = ours["found"] * (ours["parts"].shape * 2)
    assert np.allclose(pixels[visible], corners[visible], atol=1e-3)
    assert np.array_equal(ours["labels"], theirs["labels"])


def test_tv_tensors_carry_their_kinds():
    schema = fl.from_sequence([sample_of(12, 16, 0)]).schema
    assert {name: field.kind for name, field in schema.items()} == {
        "image": "image",
        "right": "image",
        "parts": "mask",
        "things": "mask",
        "depth": "map",
        "found": "boxes",
        "labels": "per_object",
    }


@settings(max_examples=60)
@given(sides, sides, st.integers(0, 99), st.lists(moves, min_size=1, max_size=4))
def test_any_chain_of_moves_equals_torchvisions(height, width, seed, chain):
    sample, (ours, theirs) = sample_of(height, width, seed), zip(*chain, strict=True)
    assert_like(one(sample, *ours), v2.Compose(theirs)(sample))


@settings(max_examples=20)
@given(sides, sides, st.integers(0, 99), st.sampled_from([2, 3, 5]))
def test_images_are_resampled_and_the_rest_is_picked(height, width, seed, factor):
    sample, size = sample_of(height, width, seed), (height * factor, width * factor)
    expected = v2.Resize(size, NEAREST)(sample)
    ours = one(sample, fl.Resize(size))
    with pytest.raises(AssertionError):
        assert_like(ours, expected, levels=1)
    expected |= {name: v2.Resize(size)(sample[name]) for name in ("image", "right")}
    assert_like(ours, expected, levels=1)


def test_colour_changes_every_image_and_nothing_else():
    sample = sample_of(20, 30, 1)
    theirs = v2.Compose([v2.RandomSolarize(100, p=1), v2.RandomGrayscale(p=1)])(sample)
    assert_like(one(sample, fl.RandomSolarize(100, p=1), fl.RandomGrayscale(p=1)), theirs, 1)


def test_a_v2_transform_in_a_map_moves_every_kind():
    sample, crop = sample_of(30, 36, 2, count=12), v2.CenterCrop((14, 20))
    transform = v2.Compose([crop, v2.SanitizeBoundingBoxes()])
    expected = transform(sample)
    assert 0 < len(expected["labels"]) < 12
    assert_like(one(sample, fl.Map(transform, input="sample")), expected)


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
def test_a_detection_dataset_of_torchvision_needs_no_arguments(format):
    sample = sample_of(20, 30, 3)
    boxes = v2.functional.convert_bounding_box_format(sample["found"], new_format=format)
    target = {"boxes": boxes, "labels": sample["labels"], "image_id": 7}
    ours = one((sample["image"], target), fl.RandomVerticalFlip(1))
    expected = v2.RandomVerticalFlip(1)(sample)["found"].numpy()[:, [1, 0, 3, 2]]
    assert np.allclose(ours["boxes"] * ((20, 30) * 2), expected, atol=1e-4)
    assert (ours["labels"].tolist(), ours["image_id"]) == ([10, 11, 12], 7)


def test_whole_tv_tensors_in_from_arrays_carry_their_kinds():
    left, right = (np.stack([noise(10, 12, seed=k + n) for n in range(2)]) for k in (0, 5))
    data = fl.from_arrays(
        left, right=tv_tensors.Image(right.transpose(0, 3, 1, 2)), cut=tv_tensors.Mask(left[..., 0])
    )
    batch = fl.Loader(data, fl.RandomHorizontalFlip(1), batch_size=2).peek()
    assert np.array_equal(batch["right"], right[:, :, ::-1])
    assert np.array_equal(batch["cut"], left[:, :, ::-1, 0])
