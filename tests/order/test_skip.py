import pytest
from training import indices, small_loader


@pytest.mark.parametrize("count", [0, 1, 6, 8, 12, 99])
def test_a_pass_starts_after_the_skipped_batches_and_ends_where_it_would_have(count):
    options = {"shuffle": True, "epochs": 2, "batch_size": 2, "shard": (1, 2)}
    unbroken, loader = small_loader(**options), small_loader(**options)
    expected = indices(unbroken) + indices(unbroken)
    loader.skip(count)
    first = indices(loader)
    assert first == expected[min(count, 12) : 12]
    assert loader.stats()["samples"] == sum(map(len, first))
    assert indices(loader) == expected[12:]
