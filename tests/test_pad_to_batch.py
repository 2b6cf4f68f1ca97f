from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import feedline as fl

Pair = namedtuple("Pair", "left right")


def test_103_examples_give_11_batches_of_10():
    loader = fl.Loader(
        fl.from_arrays(np.ones((103, 2, 2), np.uint8), np.arange(103) + 1), batch_size=10
    )
    batches = [fl.pad_to_batch((b, np.ones(len(b["label"]), np.float32)), 10) for b in loader]
    last, weights = batches[-1]
    assert len(batches) == 11 and weights.tolist() == [1] * 3 + [0] * 7
    assert last["label"].tolist() == [101, 102, 103] + [0] * 7
    assert last["image"].shape == (10, 2, 2, 1) and last["image"].sum() == 12


def test_structure_and_dtypes_are_kept():
    views = [np.ones((2, 3), np.float16), torch.ones(2, dtype=torch.bfloat16)]
    batch = OrderedDict(a=Pair(views, (np.ones(2, bool),)), names=["x", "y"], none={})
    padded = fl.pad_to_batch(batch, 3)
    assert type(padded) is OrderedDict and type(padded["a"]) is Pair
    (array, tensor), (flags,) = padded["a"]
    assert array.dtype == np.float16 and array.tolist() == [[1] * 3, [1] * 3, [0] * 3]
    assert tensor.dtype == torch.bfloat16 and tensor.tolist() == [1, 1, 0]
    assert flags.dtype == bool and flags.tolist() == [True, True, False]
    assert padded["names"] == ["x", "y", ""] and batch["names"] == ["x", "y"]


def test_a_full_or_empty_batch():
    full = np.ones((4, 2))
    assert fl.pad_to_batch(full, 4) is full
    assert np.array_equal(fl.pad_to_batch(full[:0], 4), np.zeros((4, 2)))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": (np.ones(2), 5)}, r"batch\['x'\]\[1\] is a scalar"),
        (np.array(1.0), "batch is a scalar"),
        ({"x": "text"}, "is a scalar"),
        ((np.ones(2), np.ones(3)), r"do not match: batch\[0\] has 2 rows, and batch\[1\] has 3"),
        (np.ones(5), "too long: it has 5 rows, more than size=4"),
    ],
)
def test_refusals(batch, message):
    with pytest.raises(ValueError, match=message) as caught:
        fl.pad_to_batch(batch, 4)
    assert isinstance(caught.value, fl.FeedlineError)
