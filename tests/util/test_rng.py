import itertools

import numpy as np
import pytest
from scipy import stats

from feedline.util.rng import Draws, permutation

SAMPLES = np.arange(20_000)


def test_streams_are_uniform_and_independent():
    base = Draws.of_samples(0, 0, SAMPLES)
    streams = [
        *base.child(0).uniform(count=3),
        base.child(1).uniform(),
        Draws.of_samples(1, 0, SAMPLES).child(0).uniform(),
        Draws.of_samples(0, 1, SAMPLES).child(0).uniform(),
        Draws.of_samples(0, 0, SAMPLES + 1).child(0).uniform(),
        Draws.of_samples(0, 0, SAMPLES, np.ones_like(SAMPLES)).child(0).uniform(),
    ]
    assert all(stats.kstest(stream, "uniform").pvalue > 1e-3 for stream in streams)
    assert all(stats.pearsonr(a, b).pvalue > 1e-4 for a, b in itertools.combinations(streams, 2))


def test_normal_draws():
    assert stats.kstest(Draws.of_samples(0, 0, SAMPLES).normal(), "norm").pvalue > 1e-3


def test_a_draw_does_not_depend_on_its_neighbours():
    whole = Draws.of_samples(5, 2, SAMPLES).uniform()
    assert np.array_equal(Draws.of_samples(5, 2, SAMPLES[7::9]).uniform(), whole[7::9])


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 257])
def test_a_permutation_has_every_number_once(count):
    assert sorted(permutation(0, 0, count)) == list(range(count))


def test_every_permutation_is_as_likely():
    _, counts = np.unique(
        [permutation(0, epoch, 4) for epoch in range(4800)], axis=0, return_counts=True
    )
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-3
