from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import images_by_index, indices, loader_of

import feedline as fl
from feedline.errors import ArgumentError

#: Replaces the image by random bytes, so that equal images mean equal draws.
DRAWN = fl.Map(lambda image, rng: rng.integers(0, 256, (2, 2, 3), np.uint8), rng=True)


def rows(batches):
    return [
        (int(index), image.tobytes())
        for batch in batches
        for index, image in zip(batch["index"], batch["image"], strict=True)
    ]


def blank(labels):
    return fl.from_arrays(np.zeros((len(labels), 1, 1, 1), np.uint8), label=np.asarray(labels))


@pytest.mark.parametrize(
    ("repeats", "places"),
    [(3, [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]), (1.5, [0, 0, 1, 2, 2, 3, 4, 4, 5, 6])],
)
def test_repeats_keep_the_epochs_length(repeats, places):
    plain = indices(loader_of(10))
    assert indices(loader_of(10, repeats=repeats)) == [plain[place] for place in places]


def test_the_copies_of_a_sample_go_to_different_ranks():
    ranks = [indices(loader_of(24, repeats=3, shard=(rank, 3))) for rank in range(3)]
    assert ranks[0] == ranks[1] == ranks[2] and len(set(ranks[0])) == 8


@pytest.mark.parametrize(
    "sampling",
    [
        {"repeats": 3},
        {"weights": [9] + [1] * 11},
        {"order": [5] * 8 + [1, 2, 1, 2]},
        {"steps_per_epoch": 10},
        {"steps_per_epoch": 10, "repeats": 2, "shuffle": False},
    ],
)
def test_each_copy_has_its_own_draws_whatever_the_batch_size_or_rank(sampling):
    whole = rows(loader_of(12, DRAWN, **sampling))
    assert len(dict(whole)) < len(whole) == len(set(whole))
    halves = [rows(loader_of(12, DRAWN, batch_size=2, shard=(r, 2), **sampling)) for r in (0, 1)]
    assert halves == [whole[::2], whole[1::2]]
    first_copies = dict(reversed(whole))
    assert first_copies.items() <= images_by_index(loader_of(12, DRAWN)).items()


@settings(max_examples=40)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=40).filter(any), st.integers(0, 9))
def test_a_sample_comes_its_expected_number_of_times_to_within_one(weights, seed):
    loader = fl.Loader(blank(weights), batch_size=64, weights=weights, seed=seed, threads=1)
    counts = np.bincount(indices(loader), minlength=len(weights))
    assert counts.sum() == len(weights)
    assert (abs(counts - np.array(weights) / np.mean(weights)) < 1).all()


def test_weights_are_met_on_average_and_drawn_anew_each_epoch():
    weights = np.array([0, 1, 2, 3, 4, 10])
    seen = indices(fl.Loader(blank(weights), batch_size=600, weights=weights, steps_per_epoch=10))
    assert np.allclose(np.bincount(seen) / 6000, weights / 20, atol=0.01)
    loader = loader_of(weights=np.arange(22), shuffle=False)
    assert Counter(indices(loader)) != Counter(indices(loader))


def test_balanced_classes_come_equally_often_and_mixed():
    labels = np.repeat([7, 1, 3], [2700, 270, 30])
    batches = list(fl.Loader(blank(labels), batch_size=100, weights="balanced"))
    counts = Counter(labels[indices(batches)].tolist())
    assert all(abs(count - 1000) < 60 for count in counts.values())
    assert all(set(batch["label"]) == {1, 3, 7} for batch in batches)


def test_an_order_is_followed_or_shuffled():
    order = [9, 3, 3, 20, 0, 7, 8]
    assert indices(loader_of(order=order, shuffle=False)) == order
    assert indices(loader_of(order=order, shuffle=False, shard=(1, 2))) == order[1::2]
    shuffled = indices(loader_of(order=np.array(order, np.uint8)))
    assert shuffled != order and sorted(shuffled) == sorted(order)
    by_epoch = loader_of(order=lambda epoch: range(epoch, epoch + 3), shuffle=False, epochs=2)
    assert len(by_epoch) == 2 and indices(by_epoch) == [0, 1, 2, 1, 2, 3]


def test_peek_is_right_where_the_order_function_is_not_repeatable():
    rng = np.random.default_rng(0)
    loader = loader_of(order=lambda epoch: rng.permutation(22))
    for _ in range(3):
        assert indices([loader.peek()]) == indices(loader)[:4]


def test_an_order_must_keep_its_length():
    loader = loader_of(order=lambda epoch: range(5 + epoch))
    list(loader)
    with pytest.raises(ArgumentError, match="6 indices for epoch 1, but 5"):
        list(loader)


@settings(max_examples=40)
@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 3), st.integers(1, 8))
def test_fixed_steps_are_full_and_use_the_data_evenly(count, batch_size, world, steps):
    options = {"batch_size": batch_size, "steps_per_epoch": steps, "last": "drop"}
    loaders = [loader_of(count, shard=(rank, world), **options) for rank in range(world)]
    ranks = [list(loader) for loader in loaders]
    assert {*map(len, ranks), *map(len, loaders)} == {steps}
    counts = np.bincount([index for rank in ranks for index in indices(rank)], minlength=count)
    assert counts.sum() == steps * batch_size * world and np.ptp(counts) <= 1


def test_a_very_long_epoch_is_never_laid_out():
    loader = loader_of(steps_per_epoch=10**12)
    loader.load_state_dict(loader.state_dict() | {"position": 4 * 10**12 - 8})
    assert len(indices(loader)) == 8


@settings(max_examples=40)
@given(st.integers(1, 300), st.integers(1, 12), st.integers(1, 5))
def test_a_block_shuffle_has_few_blocks_open_at_once(count, size, window):
    shuffle = fl.BlockShuffle(size, window)
    order = np.array(indices(fl.Loader(blank([0] * count), batch_size=300, shuffle=shuffle)))
    assert sorted(order) == list(range(count))
    open_blocks = np.zeros(count, int)
    for block in range(-(-count // size)):
        places = np.flatnonzero(order // size == block)
        open_blocks[places[0] : places[-1] + 1] += 1
    assert open_blocks.max() <= window


@pytest.mark.parametrize("world", [2, 8])
def test_interleaved_blocks_each_go_to_one_rank(world):
    def shares(interleave):
        options = {"batch_size": 6, "shuffle": fl.BlockShuffle(10, 16, interleave)}
        data = blank([0] * 480)
        return [indices(fl.Loader(data, shard=(rank, world), **options)) for rank in range(world)]

    assert sorted(index for share in shares(True) for index in share) == list(range(480))
    assert all(len({index // 10 for index in share}) == 48 // world for share in shares(True))
    assert all(len({index // 10 for index in share}) > 48 // world for share in shares(False))


def test_a_block_shuffle_mixes_classes_and_changes_with_the_epoch():
    loader = fl.Loader(blank(np.arange(50_000) // 2500), batch_size=256, shuffle="blocks")
    first, second = next(iter(loader)), next(iter(loader))
    assert len(set(first["label"])) >= 18
    assert 64 < len(set(first["index"] // 64)) <= 128
    assert len(set(first["index"] // 64) & set(second["index"] // 64)) < 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2, 3, 4, 5]}, "each of the 22 samples.*class_weights"),
        ({"weights": "equal"}, '"balanced"'),
        ({"weights": [0] * 22}, "all zero"),
        ({"weights": [1] * 21 + [-1]}, "sample 21 has -1"),
        ({"weights": [np.nan] * 22}, "finite"),
        ({"weights": "balanced", "order": [1]}, "not both"),
        ({"order": [0, 22]}, "22, outside"),
        ({"order": [0.5]}, "whole numbers"),
        ({"order": []}, "one or more"),
        ({"order": iter([1])}, "lambda epoch"),
        ({"repeats": 0}, "repeats"),
        ({"steps_per_epoch": 0}, "steps_per_epoch"),
    ],
)
def test_bad_sampling_is_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        loader_of(**options)


def test_balancing_needs_classes():
    images = np.zeros((4, 1, 1, 1), np.uint8)
    for data in (fl.from_arrays(images), blank([0.5, 1.5])):
        with pytest.raises(ArgumentError, match="whole-number label"):
            fl.Loader(data, batch_size=1, weights="balanced")
