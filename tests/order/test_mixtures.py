"""`fl.mix`: each dataset's share of the samples delivered."""

import warnings
from itertools import islice

import numpy as np
import pytest
from numbered import AUGMENT, contents, numbered
from synthetic import numbers, synthetic

import feedline as fl
from feedline.errors import ArgumentError, DataWarning, StateError

# The thousands of a sample's number tell its dataset.
A, B, C = synthetic(170), synthetic(20, 1000), synthetic(10, 2000)


def epoch(data, number=0, **options):
    loader = fl.Loader(data, **{"batch_size": 64, "shuffle": True, "threads": 1} | options)
    loader.set_epoch(number)
    return numbers(loader)


def counts(data, **options):
    return np.bincount(epoch(data, **options) // 1000, minlength=3).tolist()


def test_it_is_the_concatenation():
    data = fl.mix([A, B], [0.7, 0.3])
    assert np.array_equal(data.column("number"), (A + B).column("number"))
    assert (len(data), data[170]["number"]) == (190, 1000)


@pytest.mark.parametrize("shuffle", [False, True, fl.BlockShuffle(4, 8, interleave=True)])
def test_each_dataset_has_its_share_all_through_the_epoch(shuffle):
    data = fl.mix([A, B, C], [2, 5, 3])
    found = epoch(data, shuffle=shuffle)
    assert np.bincount(found // 1000).tolist() == [40, 100, 60]
    assert len(set(found[:64] // 1000)) == 3
    times = dict(zip(*np.unique(found, return_counts=True), strict=True))
    assert {(number // 1000, count) for number, count in times.items()} == {(0, 1), (1, 5), (2, 6)}
    assert counts(fl.mix([A, B + C]))[0] == 100


@pytest.mark.parametrize("shuffle", [True, fl.BlockShuffle(8, 2)])
def test_every_sample_comes_as_soon_as_its_share_allows(shuffle):
    epochs = [epoch(fl.mix([A, B, C], [2, 5, 3]), n, shuffle=shuffle) for n in range(5)]
    assert len(np.unique(epochs)) == 200
    assert np.ptp(epochs[0][epochs[0] < 1000]) > 80


def test_a_share_of_less_than_a_sample_comes_now_and_then():
    loader = fl.Loader(fl.mix([B, C], [0.99, 0.01]), batch_size=30, epochs=200)
    assert 40 < (numbers(loader) >= 2000).sum() < 80


def test_copies_are_augmented_differently():
    data = fl.mix([numbered(40), numbered(1, seed=1)])
    batch = fl.Loader(data, [fl.Rescale(), fl.ColorJitter(0.5)], batch_size=41, repeats=1.5).peek()
    copies = batch["image"][batch["index"] == 40]
    assert len(np.unique(copies, axis=0)) == len(copies) > 8


def test_ranks_share_one_order_and_a_state_resumes_it():
    def loader(weights=(0.7, 0.3), **options):
        data = fl.mix([numbered(30), numbered(9, seed=1)], weights)
        return fl.Loader(data, AUGMENT, **{"batch_size": 6, "epochs": 2} | options)

    whole = loader()
    batches = iter(whole)
    first = list(islice(batches, 3))
    state, resumed = whole.state_dict(), loader((7, 3))
    resumed.load_state_dict(state)
    assert contents(resumed) == contents(batches)
    assert np.array_equal(
        loader(batch_size=3, shard=(1, 2)).peek()["image"], first[0]["image"][1::2]
    )
    with pytest.raises(StateError, match="mixture"):
        loader((0.6, 0.4)).load_state_dict(state)


def test_mixtures_nest_and_join():
    inner = fl.mix([B, C], [1, 3])
    assert counts(fl.mix([A, inner], [0.6, 0.4])) == [120, 20, 60]
    assert counts(fl.mix([B, A[:20]], [1, 3]) + C) == [30, 10, 10]
    assert counts(fl.mix([A, B, C], [1, 0, 1])) == [100, 0, 100]


def test_a_selection_keeps_the_shares():
    data = fl.mix([A.select(np.arange(170) >= 10), B, C], [2, 1, 1])
    picks = np.random.default_rng(0).permutation(190)[:120]
    mask = np.isin(np.arange(190), picks)
    for part in data[70:], data[:69:-1], data.select(picks), data.select(mask):
        assert counts(part) == [60, 30, 30]
        assert set(epoch(part)) <= set(part.column("number"))
    assert counts(data.select(picks)[::-1].select(np.arange(120))) == [60, 30, 30]
    assert counts(data[150:180]) == [20, 10, 0]
    assert np.array_equal(epoch(data[:9], shuffle=False), np.arange(10, 19))  # No mixture is left.


def test_weights_divide_each_share_and_an_order_overrules_them():
    data = fl.mix([A, B, C], [2, 1, 1])
    found = epoch(data, weights=data.column("number") % 2)
    assert np.abs(np.bincount(found // 1000) - [100, 50, 50]).max() < 12
    assert (found % 2).all()
    assert np.array_equal(epoch(data, order=range(200), shuffle=False), data.column("number"))


def test_a_bad_sample_is_not_replaced_from_a_dataset_without_weight():
    good = [np.zeros((4, 4, 3), np.uint8)]
    parts = fl.from_sequence([*good * 3, b"no image"]), fl.from_sequence(good * 40)
    loader = fl.Loader(
        fl.mix(parts, [1, 0]), fl.Decode(), batch_size=44, last="drop", on_error="skip"
    )
    with pytest.warns(DataWarning):
        assert next(iter(loader))["index"].max() == 2


def with_fields(**fields):
    return fl.from_arrays(image=np.zeros((2, 4, 4, 3), np.uint8), **fields)


def test_fields_that_only_some_have_are_left_out():
    captioned = with_fields(text=["a", "b"], similarity=[0.2, 0.4])
    with warnings.catch_warnings(action="error"):
        data = fl.mix([captioned, with_fields(text=["c", "d"], label=[0, 1])])
    assert data.fields == ("text",)
    assert sorted(fl.Loader(data, batch_size=4).peek()["text"]) == ["a", "b", "c", "d"]


def test_a_mixture_without_a_common_target_is_refused():
    parts = [with_fields(text=["a", "b"]), with_fields(label=[0, 1])]
    with pytest.raises(ArgumentError, match=r"dataset 1 has no 'label'.*fields=\(\)"):
        fl.mix(parts)
    assert set(fl.Loader(fl.mix(parts, fields=()), batch_size=4).peek()) == {"image", "index"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.mix(A), "list of datasets"),
        (lambda: fl.mix([]), "list of datasets"),
        (lambda: fl.mix([A, "photos"]), "list of datasets"),
        (lambda: fl.mix([A, B], [1]), "1 weight for 2 datasets"),
        (lambda: fl.mix([A, B], [1, -1]), "each weight"),
        (lambda: fl.mix([A, B], [1, np.nan]), "each weight"),
        (lambda: fl.mix([A, B], [0, 0]), "all zero"),
        (lambda: fl.mix([A, B[:0]]), "dataset 2 has no samples"),
        (lambda: fl.mix([A, B], fields=["text"]), "dataset 1 has no 'text'"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


def test_a_store_would_lose_the_shares(tmp_path):
    with pytest.raises(ArgumentError, match="mix the stores"):
        fl.prepare(fl.mix([numbered(3), numbered(4)]), to=tmp_path)
