"""Orders that are computed for each position, and datasets too long for any table."""

import copy
import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from synthetic import numbers, synthetic

import feedline as fl
from feedline.data import picks, views
from feedline.errors import StateError
from feedline.order import sampling
from feedline.order.shuffles import occurrences, shuffled
from feedline.util.digest import digest
from feedline.util.rng import MOST_IN_A_TABLE, Bijection

HUGE = 5_000_000_011
INTERLEAVED = fl.BlockShuffle(window=1024, interleave=True)


@pytest.mark.parametrize(
    "count", [*range(1, 40), 255, 256, 257, 4095, 65_535, 65_536, 65_537, 66_049, 262_145]
)
def test_it_is_a_bijection(count):
    places = np.arange(count)
    assert np.array_equal(np.sort(Bijection(3, count % 5, count)(places)), places)


@pytest.mark.parametrize("count", [2**31 + 1, 2**32 + 1, 2**40 - 1])
def test_no_two_places_of_a_huge_order_meet(count):
    # A random function would give several collisions among this many of 2**32 values.
    places = np.concatenate([np.arange(150_000), count - 1 - np.arange(150_000)])
    found = Bijection(0, 0, count)(places)
    assert len(np.unique(found)) == len(places)
    assert 0 <= found.min() < count * 1e-4 < count * (1 - 1e-4) < found.max() < count


def chi_square(first, second, bins=32):
    """In standard deviations from what independent, uniform values in 0..1 give."""
    counts = np.bincount((first * bins).astype(int) * bins + (second * bins).astype(int))
    expected, freedom = len(first) / bins**2, bins**2 - 1
    return abs(((counts - expected) ** 2 / expected).sum() - freedom) / (2 * freedom) ** 0.5


@pytest.mark.parametrize("count", [MOST_IN_A_TABLE + 1, 2_000_000_000])
def test_it_mixes_well(count):
    places = np.arange(100_000)
    own, next_epoch, next_seed = (
        Bijection(seed, epoch, count)(places) / count for seed, epoch in [(0, 1), (0, 2), (1, 0)]
    )
    pairs = [(places / len(places), own), (own, next_epoch), (own, next_seed)]
    pairs += [(own[:-lag], own[lag:]) for lag in (1, 64, int(count**0.5) + 1)]
    pairs.append((own, (own * count).round() % 32 / 32))
    assert max(chi_square(*pair) for pair in pairs) < 4
    multiplied = places * 1_236_067_977 % count / count  # Also a bijection, but a poor shuffle.
    assert chi_square(multiplied[:-1], multiplied[1:]) > 100


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize("count", [1, 5, 8, 31, 32, 33, 39, 40, 1000, 65_537])
def test_blocks_are_a_bijection(count, interleave):
    for size, window in (8, 4), (1, 3), (1 << 40, 1 << 40), (3, 1 << 40):
        order = shuffled(fl.BlockShuffle(size, window, interleave), True, 1, 2, count, "order")
        assert np.array_equal(np.sort(order(np.arange(count))), np.arange(count))


@pytest.mark.parametrize("interleave", [False, True])
def test_a_window_mixes_a_few_blocks_from_all_over(interleave):
    order = shuffled(fl.BlockShuffle(64, 128, interleave), True, 0, 0, 64 * 10**8, "order")
    first, second = order(np.arange(2 * 8192)).reshape(2, -1)
    assert len(np.unique(first // 64)) == 128 > 100 < len(np.unique(first[:256] // 64))
    assert np.ptp(first) > 5e9
    assert (first % 64 != second % 64).mean() > 0.9
    if interleave:  # Each block goes to one of 8 ranks.
        assert all(len(np.unique(first[rank::8] // 64)) == 16 for rank in range(8))


def test_the_short_block_is_not_always_the_same_samples():
    orders = (shuffled(fl.BlockShuffle(8, 4), True, 0, epoch, 1003, "order") for epoch in range(9))
    assert len({int(order(np.array([1002]))[0]) // 8 for order in orders}) > 5


def huge(kind):
    if kind == "mixture":
        return fl.mix([synthetic(HUGE - 1000), synthetic(1000, HUGE - 1000)], [0.9, 0.1]), True
    return synthetic(HUGE), kind


@pytest.mark.parametrize("kind", [False, True, "blocks", INTERLEAVED, "mixture"])
def test_billions_of_samples_start_and_resume_in_little_memory(kind):
    def loader(rank=3, world=64):
        data, shuffle = huge(kind)
        options = {"batch_size": 512 // world, "shard": (rank, world), "threads": 1}
        return fl.Loader(data[5:] + data[:5], shuffle=shuffle, **options)

    tracemalloc.start()
    try:
        first, whole = loader(), loader(0, 1)
        state = first.state_dict() | {"position": 2**32 + 17}
        first.load_state_dict(state)
        whole.load_state_dict(state)
        own, everyone = (numbers(islice(one, 3)) for one in (first, whole))
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
    assert np.array_equal(own, everyone[3::64])
    assert everyone.max() > 2**32
    assert len(first) == -(-HUGE // 512)
    first.load_state_dict(state | {"position": HUGE - 1000})
    assert len(list(first)) == 2


@pytest.mark.parametrize("batch_size", [1, 256])
def test_tiny_images_are_not_made_by_the_million_before_the_first_batch(batch_size):
    data = fl.from_arrays(np.broadcast_to(np.uint8(0), (HUGE, 1, 1, 1)))
    tracemalloc.start()
    try:
        with fl.Loader(data, batch_size=batch_size, shuffle=True, threads=1) as loader:
            assert len(next(iter(loader))["index"]) == batch_size
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_skipping_batches_takes_no_time_for_each():
    loader = fl.Loader(synthetic(HUGE), batch_size=4, shuffle=True, epochs=3)
    loader.skip(len(loader) // 3 + 10**9)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (1, 4 * 10**9)


@pytest.mark.parametrize("repeats", [1.1, 1.5, 3, 7 / 3])
def test_repeats_count_their_copies(repeats):
    samples = sampling.Sampling(synthetic(5000), 0, True, repeats=repeats).with_order(True)
    indices, copies = samples.of_epoch(0, False)(np.arange(5000))
    assert np.array_equal(copies, occurrences(indices))


@pytest.mark.parametrize("shuffle", [True, "blocks", INTERLEAVED])
def test_a_state_keeps_the_order_that_it_was_saved_under(monkeypatch, shuffle):
    def loader():
        data = synthetic(900)[::-1].select(np.arange(900) % 3 > 0)[10:] + synthetic(7)
        return fl.Loader(data, batch_size=50, shuffle=shuffle, epochs=2)

    old = loader()
    batches = iter(old)
    next(batches)
    state, rest = old.state_dict(), numbers(batches)
    for module in sampling, views, picks:  # Now this data counts as large.
        monkeypatch.setattr(module, "MOST_IN_A_TABLE", 100)
    new = loader()
    assert new.state_dict()["sampling"] == f"{state['sampling']}, computed order"
    assert new.state_dict()["data"] != state["data"]
    assert not np.array_equal(numbers(new)[50:], rest)
    with pytest.raises(StateError, match="seed"):
        new.load_state_dict(state | {"seed": 1})
    assert new.state_dict()["sampling"].endswith("computed order")

    new.load_state_dict(state)
    later = loader()
    later.load_state_dict(new.state_dict())
    for one in copy.copy(new), pickle.loads(pickle.dumps(new)), new.replace(), later, new:
        assert np.array_equal(numbers(one), rest)


@pytest.mark.parametrize(
    ("shuffle", "sampling", "expected"),
    [
        (True, "True", [3381416, 844536, 2475784]),
        ("blocks", "BlockShuffle(size=64, window=128)", [4744940, 3877838, 1035527]),
        (
            fl.BlockShuffle(interleave=True),
            "BlockShuffle(size=64, window=128, interleave=True)",
            [3447283, 1169797, 3117],
        ),
        (False, "False, weights e8d5775f", [3381421, 844118, 2475776]),
    ],
)
def test_large_states_of_the_first_release_go_on_as_they_did(shuffle, sampling, expected):
    """The states and the batches after them were recorded with 0.1.0."""
    count = 5_000_003
    state = {"version": 1, "epoch": 1, "position": 12, "first_epoch": 1, "on_last_batch": False}
    state |= {"seed": 5, "samples": count, "data": "68f88314b19d01da65a7ce47ac2f4dc4"}
    data = fl.from_arrays(np.zeros((count, 1, 1, 1), np.uint8))
    weights = None if shuffle else np.arange(count) % 3 + 0.5
    loader = fl.Loader(data, batch_size=3, seed=5, shard=(1, 2), shuffle=shuffle, weights=weights)
    loader.load_state_dict(state | {"sampling": f"shuffle={sampling}", "pipeline": ""})
    assert count > MOST_IN_A_TABLE and loader.peek()["index"].tolist() == expected


def test_the_computed_order_is_pinned():
    """Saved states depend on these values."""
    found = [
        fl.Loader(data, batch_size=3, shuffle=shuffle).peek()["number"].tolist()
        for data, shuffle in map(huge, [True, "blocks", INTERLEAVED, "mixture"])
    ]
    assert found == [
        [2971598695, 2882533837, 3556988288],
        [3803945817, 1274745438, 2844186221],
        [4215933880, 4970774354, 78934159],
        [2010012138, 3533902880, 87303247],
    ]


def test_slices_of_slices_take_no_memory():
    data, wanted = synthetic(HUGE), range(HUGE)
    for part in slice(7, None), slice(None, None, -3), slice(10, -10, 2), slice(None, None, -1):
        data, wanted = data[part], wanted[part]
        assert len(data) == len(wanted)
        assert [data[n]["number"] for n in (0, 5, -1)] == [wanted[n] for n in (0, 5, -1)]
    assert data.fingerprint() != data[1:].fingerprint() != data[:-1].fingerprint()
    assert len(data[5:5][::2]) == 0
    assert data[3 :: 10**30][0]["number"] == wanted[3]


def test_a_short_slice_keeps_its_fingerprint():
    data = synthetic(50)
    assert data[40:3:-2][1:].fingerprint() == digest(data.fingerprint(), np.arange(38, 3, -2))


@pytest.mark.parametrize("length", [1, 511, 512, 513, 70_001])
@pytest.mark.parametrize("share", [0.001, 0.5, 1])
def test_a_mask_finds_its_true_places(monkeypatch, length, share):
    monkeypatch.setattr(picks, "_AT_A_TIME", 100)
    mask = np.random.default_rng(length).random(length) < share
    assert np.array_equal(picks.listed(picks.Mask(mask)), np.flatnonzero(mask))


def test_selecting_by_a_long_mask_keeps_about_a_bit_for_each_sample():
    mask = np.ones(12_000_000, bool)
    mask[::3] = False
    tracemalloc.start()
    try:
        data = synthetic(len(mask)).select(mask)[1000:]
        data.fingerprint()
        assert tracemalloc.get_traced_memory()[0] < len(mask) / 7
    finally:
        tracemalloc.stop()
    assert [data[n]["number"] for n in (0, 1, -1)] == [1501, 1502, len(mask) - 1]
