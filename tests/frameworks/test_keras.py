import os

import keras
import numpy as np
import pytest
from small_models import keras_model
from training import AUGMENT, run_python, small_data, small_loader

import feedline as fl
from feedline.adapters.keras import KerasDataset

pytestmark = pytest.mark.frameworks


def training_loader(count=22, **options):
    return small_loader(count, shuffle=True, last="drop", **options)


def weights_after(batches):
    """The weights of `keras_model` after these batches, by SGD in NumPy."""
    kernel, bias = keras_model().get_weights()
    for batch in batches:
        x = batch["image"].reshape(len(batch["image"]), -1)
        odds = np.exp(x @ kernel + bias)
        error = (odds / odds.sum(1, keepdims=True) - np.eye(3)[batch["label"]]) / len(x)
        kernel, bias = kernel - 0.01 * x.T @ error, bias - 0.01 * error.sum(0)
    return kernel


def saw(model, batches):
    return np.allclose(model.get_weights()[0], weights_after(batches), atol=1e-5)


def epochs(*numbers, count=22):
    loader = training_loader(count)
    for number in numbers:
        loader.set_epoch(number)
        yield from loader


@pytest.mark.parametrize(("count", "shuffle"), [(22, True), (22, False), (4, True)])
def test_fit_sees_the_loaders_epochs_in_order(count, shuffle):
    model, data = keras_model(), KerasDataset(training_loader(count))
    model.fit(data, epochs=2, shuffle=shuffle, verbose=0)
    assert saw(model, epochs(0, 1, count=count))
    assert not saw(model, epochs(1, 2, count=count)) and not saw(model, epochs(0, 0, count=count))
    model.fit(data, epochs=1, shuffle=shuffle, verbose=0)
    assert saw(model, epochs(0, 1, 2, count=count))


def test_the_callback_follows_a_run_that_starts_at_a_later_epoch():
    model, data = keras_model(), KerasDataset(training_loader(fields=("label", "image")))
    model.fit(data, initial_epoch=3, epochs=5, callbacks=[data.callback], verbose=0)
    assert saw(model, epochs(3, 4))


def test_an_endless_loader_goes_on_from_one_keras_epoch_to_the_next():
    model, data = keras_model(), KerasDataset(training_loader(epochs=None))
    model.fit(data, epochs=3, steps_per_epoch=3, shuffle=False, verbose=0)
    assert saw(model, list(epochs(0, 1))[:9])


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_evaluation_counts_each_sample_once(last):
    plain = fl.Pipeline(fl.CenterCrop(8), fl.Rescale(-1, 1))
    model = keras_model(
        metrics=[keras.metrics.SparseCategoricalAccuracy("unweighted")],
        weighted_metrics=["accuracy"],
    )
    data = KerasDataset(small_loader(22, plain, last=last, batch_size=8))
    history = model.fit(
        KerasDataset(training_loader()), validation_data=data, epochs=2, verbose=0
    ).history
    scores = model.evaluate(data, verbose=0, return_dict=True)

    whole = small_loader(22, plain, batch_size=22).peek()
    odds = keras.ops.convert_to_numpy(model(whole["image"]))
    accuracy = np.mean(odds.argmax(1) == whole["label"])
    assert scores["accuracy"] == history["val_accuracy"][-1] == pytest.approx(accuracy)
    assert scores["loss"] == pytest.approx(-np.log(odds[range(22), whole["label"]]).mean(), 1e-5)
    assert scores["unweighted"] == history["val_unweighted"][-1] == pytest.approx(accuracy)

    weighted = keras_model(weighted_metrics=["accuracy"])
    weighted.set_weights(model.get_weights())
    expected = [scores["loss"], accuracy]
    assert weighted.evaluate(data, verbose=0) == pytest.approx(expected, 1e-5)


def test_padding_works_with_a_model_that_cannot_be_serialised():
    class Constant(keras.optimizers.schedules.LearningRateSchedule):  # It has no get_config.
        def __call__(self, step):
            return 0.01

    model = keras_model()
    model.compile(keras.optimizers.SGD(Constant()), model.loss, metrics=["accuracy"])
    model.fit(KerasDataset(small_loader(last="pad")), verbose=0)
    assert saw(model, small_loader())


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_predict_keeps_the_order_of_data_without_labels(last):
    images = np.random.default_rng(0).random((10, 8, 8, 3), np.float32)
    model = keras_model()
    data = KerasDataset(fl.Loader(fl.from_arrays(images), batch_size=4, last=last))
    for _ in range(2):
        np.testing.assert_allclose(
            model.predict(data, verbose=0), keras.ops.convert_to_numpy(model(images)), atol=1e-6
        )


def test_outside_an_epoch_any_batch_can_be_looked_up():
    data, expected = KerasDataset(training_loader(), y="index"), list(training_loader())
    for index in (3, 0, 4, 3):
        np.testing.assert_equal(data[index], (expected[index]["image"], expected[index]["index"]))
    assert len(list(data)) == len(data) == 5
    with pytest.raises(IndexError):
        data[5]


def test_views_and_named_inputs():
    loader = fl.Loader(small_data(), fl.Pipeline(fl.Views(2, AUGMENT)), batch_size=4)
    x, _ = KerasDataset(loader, x={"views": "image", "id": "index"})[0]
    assert [view.shape for view in x["views"]] == [(4, 8, 8, 3)] * 2 and x["id"].tolist() == [
        0,
        1,
        2,
        3,
    ]
    with pytest.raises(fl.FeedlineError, match="not 'mask'"):
        KerasDataset(loader, y="mask")[0]


def test_text_is_one_input_and_ragged_rows_are_refused():
    data = small_data(text=["a cat"] * 22, tags=[np.arange(row % 3) for row in range(22)])
    loader = fl.Loader(data, batch_size=4)
    assert KerasDataset(loader, x="text")[0][0].tolist() == ["a cat"] * 4
    with pytest.raises(fl.FeedlineError, match='"tags" form no array'):
        KerasDataset(loader, y="tags")[0]


def test_workers_of_keras_are_refused():
    data = KerasDataset(training_loader())
    data.workers = 2
    with pytest.raises(fl.FeedlineError, match="workers"):
        keras_model().fit(data, verbose=0)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="distributions are JAX's")
def test_a_distribution_keeps_padded_rows_and_refuses_what_would_count_them():
    data = KerasDataset(small_loader(22, fl.Pipeline(fl.CenterCrop(8), fl.Rescale()), last="pad"))
    expected = keras_model(weighted_metrics=["accuracy"]).evaluate(data, verbose=0)
    with keras.distribution.DataParallel().scope():
        scores = keras_model(weighted_metrics=["accuracy"]).evaluate(data, verbose=0)
        assert scores == pytest.approx(expected, 1e-5)
        for use in (keras_model().predict, keras_model(metrics=["accuracy"]).evaluate):
            with pytest.raises(fl.FeedlineError, match="weighted_metrics"):
                use(data, verbose=0)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="distributions are JAX's")
@pytest.mark.parametrize(("automatic", "shard"), [(True, (0, 2)), (False, (0, 4)), (False, False)])
def test_being_sharded_twice_or_otherwise_than_the_model_is_refused(automatic, shard):
    class TwoProcesses(keras.distribution.DataParallel):
        num_data_shards, data_shard_id = 2, 0

    model = keras_model()
    distribution = TwoProcesses(auto_shard_dataset=automatic)
    with distribution.scope(), pytest.raises(fl.FeedlineError, match="auto_shard_dataset"):
        model.fit(KerasDataset(training_loader(shard=shard)), verbose=0)


@pytest.mark.skipif(os.environ["KERAS_BACKEND"] != "jax", reason="this is one of the other runs")
@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_the_other_backends(backend):
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, KERAS_BACKEND=backend)


def test_a_segmenter_takes_padded_batches_whose_size_changes():
    sizes = [(8, 12), (12, 8), (16, 16), (8, 8), (20, 12)]
    images = [np.full((*size, 3), 40 * n, np.uint8) for n, size in enumerate(sizes)]
    data = fl.from_arrays(images, mask=[np.full(size, n % 2) for n, size in enumerate(sizes)])
    loader = fl.Loader(data, [fl.Rescale(), fl.PadToLargest(4)], batch_size=2)
    model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(2, 1)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    model.compile("sgd", loss)
    each = [(float(loss(one["mask"], model(one["image"]))), len(one["mask"])) for one in loader]
    found = model.evaluate(KerasDataset(loader, y="mask"), verbose=0)
    assert found == pytest.approx(sum(value * rows for value, rows in each) / len(data), 1e-4)


def test_a_detector_takes_batches_whose_number_of_boxes_changes():
    counts = [1, 1, 1, 1, 3, 0, 0, 0]
    boxes = [np.tile([0.1, 0.1, 0.5, 0.5], (count, 1)) for count in counts]
    data = fl.from_arrays(np.zeros((8, 8, 8, 3), np.uint8), boxes=boxes)
    loader = fl.Loader(data, [fl.Rescale()], batch_size=2)
    layers = [keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("sgd", lambda true, found: keras.ops.sum(true[..., 2], 1) + found[:, 0])
    found = model.evaluate(KerasDataset(loader, y="boxes"), verbose=0)
    assert found == pytest.approx(0.5 * np.mean(counts))
