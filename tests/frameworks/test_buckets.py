"""The frameworks take batches whose size changes with their bucket."""

import jax
import pytest
from synthetic import synthetic

import feedline as fl
from feedline.adapters.tensorflow import as_dataset
from feedline.errors import ArgumentError

pytestmark = pytest.mark.frameworks


def loader_of(**options):
    buckets = fl.AspectBuckets(16, step=4)
    return fl.Loader(synthetic(40), fl.Resize((16, 16)), batch_size=4, buckets=buckets, **options)


def test_tensorflow_is_told_that_sizes_vary():
    dataset = as_dataset(loader_of())
    assert dataset.element_spec["image"].shape.as_list() == [None, None, None, 3]
    shapes = [tuple(batch["image"].shape) for batch in dataset]
    assert shapes == [batch["image"].shape for batch in loader_of()]
    assert len({shape[1:] for shape in shapes}) > 2


def test_jax_refuses_leftovers_that_its_devices_cannot_share():
    mesh = jax.sharding.Mesh(jax.devices()[:2], "data")
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    with pytest.raises(ArgumentError, match="last="):
        loader_of(framework="jax", device=rows)
    assert {
        len(batch["image"]) for batch in loader_of(framework="jax", device=rows, last="pad")
    } == {4}
