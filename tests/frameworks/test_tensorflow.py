import numpy as np
import pytest
import tensorflow as tf
from pictures import jpegs
from training import AUGMENT, indices, small_data, small_loader
from typed_data import KINDS, PIPELINE, every_kind

import feedline as fl
from feedline.adapters.tensorflow import as_dataset

pytestmark = pytest.mark.frameworks


def as_numpy(batches):
    return [tf.nest.map_structure(lambda tensor: tensor.numpy(), batch) for batch in batches]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("device", [None, "cpu", "/CPU:0"])
def test_kept_tensors_hold_the_numpy_values(dtype, device):
    options = {"dtype": dtype, "last": "pad", "epochs": 4, "prefetch": 1}
    batches = list(small_loader(framework="tensorflow", device=device, **options))
    assert batches[0]["image"].dtype == tf.as_dtype(dtype)
    np.testing.assert_equal(as_numpy(batches), list(small_loader(**options)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_shares_the_batchs_memory(dtype):
    written = []
    pipeline = fl.Pipeline(
        AUGMENT, fl.MapBatch(lambda batch: written.append(batch["image"]) or batch)
    )
    image = small_loader(4, pipeline, framework="tensorflow", dtype=dtype).peek()["image"]
    written[0][...] = 7
    assert (image.numpy() == 7).all()


def test_batches_at_odd_addresses_can_be_computed_with():
    options = {"pipeline": fl.Pipeline(fl.RandomCrop(7), fl.Rescale()), "batch_size": 3}
    for batch, expected in zip(
        small_loader(framework="tensorflow", **options), small_loader(**options), strict=True
    ):
        np.testing.assert_array_equal(batch["image"] * 2, expected["image"] * 2)


def test_an_absent_device_is_refused():
    with pytest.raises(fl.FeedlineError, match="none of TensorFlow's devices"):
        small_loader(framework="tensorflow", device="GPU:7")


@pytest.mark.parametrize("framework", ["numpy", "tensorflow"])
@pytest.mark.parametrize(("last", "rows"), [("keep", None), ("drop", 4)])
def test_a_dataset_has_the_specs_length_and_epochs_of_its_loader(framework, last, rows):
    options = {"last": last, "shuffle": True, "fields": ("image", "label")}
    dataset, twin = (
        as_dataset(small_loader(framework=framework, **options)),
        small_loader(**options),
    )
    assert dataset.element_spec == (
        tf.TensorSpec([rows, 8, 8, 3], tf.float32),
        tf.TensorSpec([rows], tf.int64),
    )
    assert len(dataset) == len(twin)
    np.testing.assert_equal(as_numpy(dataset.repeat(2)), [*twin, *twin])


def test_specs_of_views_boxes_masks_and_text():
    data = small_data(
        mask=np.ones((22, 10, 10), np.uint8),
        boxes=[np.tile(np.float32([0, 0, 1, 1]), (1 + row // 4, 1)) for row in range(22)],
        caption=[f"café {row}" for row in range(22)],
    )
    pipeline = fl.Pipeline(fl.Views([fl.RandomCrop(8), fl.RandomCrop(6)]))
    dataset = as_dataset(fl.Loader(data, pipeline, batch_size=4, last="pad", layout="NCHW"))
    specs = dataset.element_spec
    assert specs["image"] == (
        tf.TensorSpec([4, 3, 8, 8], tf.uint8),
        tf.TensorSpec([4, 3, 6, 6], tf.uint8),
    )
    assert specs["mask"][1] == tf.TensorSpec([4, 6, 6], tf.int64)
    assert specs["boxes"][0] == tf.TensorSpec([4, None, 4], tf.float32)
    assert (specs["caption"], specs["valid"]) == (
        tf.TensorSpec([4], tf.string),
        tf.TensorSpec([4], tf.bool),
    )
    *_, last = as_numpy(dataset)
    assert last["boxes"][0].shape == (4, 6, 4) and last["caption"][1].decode() == "café 21"


def test_specs_of_every_kind():
    pipeline = fl.Pipeline(PIPELINE, fl.Views(2))
    dataset = as_dataset(
        fl.Loader(every_kind(), pipeline, batch_size=2, last="drop", layout="NCHW")
    )
    shapes = {name: dataset.element_spec[name][1].shape.as_list() for name in KINDS}
    assert shapes == {
        "high": [2, 3, 24, 24],
        "cut": [2, 12, 12],
        "depth": [2, 12, 12],
        "found": [2, None, 4],
        "area": [2, None],
    }
    assert len(list(dataset)) == 3


def test_sizes_that_vary_are_left_open():
    dataset = as_dataset(fl.Loader(fl.from_arrays(jpegs(3)), batch_size=1, last="drop"))
    assert dataset.element_spec["image"].shape.as_list() == [1, None, None, 3]
    assert len({batch["image"].shape for batch in as_numpy(dataset)}) == 3


def test_a_ragged_field_is_refused():
    data = small_data(tags=[np.arange(row % 3) for row in range(22)])
    with pytest.raises(fl.FeedlineError, match='"tags" form no tensor'):
        as_dataset(fl.Loader(data, batch_size=4))


def test_endless_and_restored_loaders_in_a_graph():
    endless = as_dataset(small_loader(epochs=None))
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    total = tf.function(
        lambda: endless.take(12).reduce(
            np.int64(0), lambda n, batch: n + tf.reduce_sum(batch["index"])
        )
    )
    assert total() == 2 * sum(range(22))

    loader, resumed = small_loader(shuffle=True), small_loader(shuffle=True)
    batches = iter(as_dataset(loader))
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert indices(as_numpy(as_dataset(resumed))) == indices(small_loader(shuffle=True))[2:]
