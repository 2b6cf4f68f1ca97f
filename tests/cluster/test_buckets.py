"""Buckets and mixtures give the same batches on Ray as on threads."""

import pytest
from numbered import contents
from pictures import encoded, photo

import feedline as fl
from feedline.errors import DataWarning


def test_buckets_of_a_mixture_with_a_bad_sample(cluster):
    files = [encoded(photo(30, 30 + n % 3 * 30, seed=n)) for n in range(20)]
    data = fl.mix([fl.from_sequence(files), fl.from_sequence([files[1], files[2][:-150]])], [2, 1])
    steps = [fl.Decode(), fl.Resize(32), fl.RandomCrop(32), fl.Normalize(0.5, 0.5)]
    options = {"buckets": fl.AspectBuckets(32, step=8), "last": "drop", "on_error": "skip"}
    found = []
    for executor in "threads", fl.Ray(1):
        with (
            fl.Loader(data, steps, batch_size=3, epochs=2, executor=executor, **options) as loader,
            pytest.warns(DataWarning),
        ):
            found.append(contents(loader))
    assert found[0] == found[1]
    assert len({batch["image"][0] for batch in found[0]}) == 3
