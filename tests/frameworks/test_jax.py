import json
import os

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from training import AUGMENT, run_python, small_data, small_loader

import feedline as fl

pytestmark = pytest.mark.frameworks


def sharding(*spec, shape=(4, 1)):
    return NamedSharding(Mesh(np.reshape(jax.devices(), shape), ("data", "model")), P(*spec))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_arrays_hold_the_numpy_values(dtype):
    for batch, expected in zip(
        small_loader(framework="jax", dtype=dtype), small_loader(dtype=dtype), strict=True
    ):
        assert all(isinstance(value, jax.Array) for value in batch.values())
        assert batch["image"].dtype == dtype
        np.testing.assert_equal(jax.device_get(batch), expected)


def test_a_device_is_given_as_itself_or_by_name():
    for device in (jax.devices()[2], "cpu:2"):
        batch = small_loader(framework="jax", device=device).peek()
        assert all(value.devices() == {jax.devices()[2]} for value in batch.values())


@pytest.mark.parametrize(
    ("spec", "shape", "image_part"),
    [
        (["data"], (4, 1), (2, 8, 8, 3)),
        (["data", "model", None, None], (2, 2), (4, 4, 8, 3)),
        ([("data", "model")], (2, 2), (2, 8, 8, 3)),
        ([], (4, 1), (8, 8, 8, 3)),
    ],
)
def test_each_device_gets_its_part_of_every_field(spec, shape, image_part):
    place = sharding(*spec, shape=shape)
    options = {"batch_size": 8, "last": "pad"}
    for batch, expected in zip(
        small_loader(framework="jax", device=place, **options), small_loader(**options), strict=True
    ):
        assert batch["image"].sharding == place
        for name, array in batch.items():
            assert len(array.addressable_shards) == 4
            for part in array.addressable_shards:
                assert part.data.shape == (image_part if name == "image" else image_part[:1])
                np.testing.assert_array_equal(part.data, expected[name][part.index])


@pytest.mark.parametrize("sharded", [False, True])
def test_kept_arrays_are_not_overwritten_though_jax_aliases_them(sharded):
    written = set()

    def note(batch):
        written.add(batch["image"].ctypes.data)
        return batch

    options = {
        "count": 64,
        "pipeline": fl.Pipeline(AUGMENT, fl.MapBatch(note)),
        "epochs": 3,
        "prefetch": 1,
    }
    loader = small_loader(framework="jax", device=sharding("data") if sharded else None, **options)
    kept, sums = [], []
    for step, batch in enumerate(loader):
        sums.append(batch["image"] + 0)  # Runs later, maybe after the batch is dropped.
        kept += [batch["image"]] * (step % 3 == 0)
    assert kept[0].addressable_shards[0].data.unsafe_buffer_pointer() in written
    expected = [batch["image"].copy() for batch in small_loader(**options)]
    np.testing.assert_array_equal(kept, expected[::3])
    np.testing.assert_array_equal(sums, expected)


def test_rows_that_do_not_divide_are_refused_before_training():
    options = {"framework": "jax", "device": sharding("data")}
    with pytest.raises(ValueError, match="multiple of 4"):
        small_loader(batch_size=6, last="drop", **options)
    with pytest.raises(ValueError, match=r'a batch of 6 .* last="pad"'):
        small_loader(22, batch_size=8, **options)
    assert [len(batch["image"]) for batch in small_loader(20, batch_size=8, **options)] == [8, 8, 4]


def test_unknown_devices_and_numbers_that_would_wrap_are_refused():
    with pytest.raises(fl.FeedlineError, match="none of JAX's devices"):
        small_loader(framework="jax", device="cpu:9")
    data = small_data(id=np.arange(22) + 2**40)
    with pytest.raises(fl.FeedlineError, match='"id" holds numbers too large'):
        fl.Loader(data, batch_size=4, framework="jax").peek()
    assert fl.Loader(data, batch_size=4, framework="jax", fields=["label"]).peek()[0].shape == (4,)


def test_a_sharding_over_two_processes_decides_the_shard():
    outputs = run_python(__file__, ranks=2, JAX_NUM_CPU_DEVICES="2")
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    for layout in ("split", "interleaved"):
        assert first[layout]["shape"] == [8, 8, 8, 3]
        rows = [row for rank in (first, second) for step in rank[layout]["rows"] for row in step]
        assert sorted(rows) == [*range(22), 22, 22]
    assert first["replicas"] == second["replicas"]
    assert first["replicas"]["shape"] == [4, 8, 8, 3]
    assert sorted(np.ravel(first["replicas"]["rows"])) == [*range(22), 22, 22]


def one_of_two_processes():
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    rank = int(os.environ.pop("RANK"))
    del os.environ["WORLD_SIZE"]
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    layouts = {
        "split": sharding("data"),
        "interleaved": sharding(("model", "data"), shape=(2, 2)),
        "replicas": sharding("model", shape=(2, 2)),
    }
    report = {}
    for name, place in layouts.items():
        batches = list(small_loader(framework="jax", device=place, last="pad", shuffle=True))
        rows = [
            [
                int(row)
                for part in batch["index"].addressable_shards
                for row in np.asarray(part.data)
            ]
            for batch in batches
        ]
        report[name] = {"shape": batches[0]["image"].shape, "rows": rows}
    with pytest.raises(ValueError, match="as many rows"):
        small_loader(framework="jax", device=layouts["split"])
    with pytest.raises(ValueError, match="Sharding"):
        small_loader(framework="jax", device=layouts["replicas"], last="pad", shard=(rank, 2))
    jax.distributed.shutdown()
    print(json.dumps(report))


if __name__ == "__main__":
    one_of_two_processes()
