import threading
from itertools import islice

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import AUGMENT, contents, images_by_index, indices, loader_of, numbered
from pictures import jpegs

import feedline as fl
from feedline.errors import ArgumentError

NORMALISED = fl.Pipeline(AUGMENT, fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD))


def test_without_shuffle_batches_are_the_data_in_order():
    data = numbered(10)
    batches = list(fl.Loader(data, batch_size=4))
    assert [batch["index"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    for batch in batches:
        assert batch.keys() == {"image", "label", "index"}
        assert batch["label"].dtype == batch["index"].dtype == np.int64
        for image, label, index in zip(*batch.values(), strict=True):
            assert np.array_equal(image, data[index]["image"]) and label == data[index]["label"]


def test_every_seed_and_epoch_has_its_own_order_and_augmentation():
    loaders = [loader_of(seed=seed) for seed in range(3)]
    epochs = [list(loader) for loader in loaders for _ in range(3)]
    assert len({tuple(indices(epoch)) for epoch in epochs}) == 9
    assert all(sorted(indices(epoch)) == list(range(22)) for epoch in epochs)
    images = [images_by_index(epoch).items() for epoch in epochs]
    assert all(len(a & b) < 5 for k, a in enumerate(images) for b in images[:k])
    assert contents(loader_of(seed=1)) == contents(epochs[3])


def test_threads_and_epochs_hand_a_function_different_generators():
    draws = []
    note = fl.Map(lambda image, rng: draws.append(rng.random()) or image, rng=True)
    list(loader_of(pipeline=note, epochs=3, threads=4))
    assert len(set(draws)) == 66


def test_data_stored_by_class_is_mixed_in_the_first_batch():
    data = fl.from_arrays(np.zeros((20_000, 1, 1, 1), np.uint8), label=np.arange(20_000) // 1000)
    assert len(set(fl.Loader(data, batch_size=256, shuffle=True).peek()["label"])) == 20


@settings(max_examples=40)
@given(
    st.integers(9, 40),
    st.integers(1, 9),
    st.sampled_from(["keep", "drop", "pad"]),
    st.integers(1, 5),
    st.none() | st.integers(0, 12),
    st.sampled_from([{}, {"repeats": 2}, {"steps_per_epoch": 7}]),
)
def test_threads_prefetch_and_joint_jobs_change_no_bit(count, size, last, threads, ahead, sampling):
    options = dict(count=count, batch_size=size, last=last, epochs=2, **sampling)
    one_by_one = loader_of(prefetch=0, **options)
    assert contents(loader_of(threads=threads, prefetch=ahead, **options)) == contents(one_by_one)


def test_small_images_are_made_several_batches_to_a_job():
    def owners(**options):
        batches = list(loader_of(**options))
        return len({id(batch["image"].base) for batch in batches})

    assert (owners(), owners(prefetch=0)) == (1, 6)


def test_decoded_batches_do_not_depend_on_threads_or_batch_size():
    data = fl.from_arrays(jpegs(20))
    pipeline = fl.Pipeline(fl.Decode(), fl.RandomResizedCrop(16), fl.RandomHorizontalFlip())
    first, second = (
        images_by_index(fl.Loader(data, pipeline, batch_size=size, threads=threads, shuffle=True))
        for size, threads in [(3, 1), (16, 7)]
    )
    assert first == second


@pytest.mark.parametrize("prefetch", [0, 1, 3])
def test_prefetch_bounds_the_work_done_ahead(prefetch):
    seen, ahead = [], threading.Event()

    def note(image):
        seen.append(0)
        if len(seen) == 4 * (prefetch + 1):
            ahead.set()
        return image

    with loader_of(100, fl.Map(note), prefetch=prefetch) as loader:
        batches = iter(loader)
        next(batches)
        assert ahead.wait(10)
        threading.Event().wait(0.05)
    assert len(seen) == 4 * (prefetch + 1)


@pytest.mark.parametrize(
    ("last", "sizes"), [("keep", [4, 4, 2]), ("drop", [4, 4]), ("pad", [4, 4, 4])]
)
def test_last_applies_to_each_epoch(last, sizes):
    loader = loader_of(10, last=last, epochs=2)
    assert [len(batch["image"]) for batch in loader] == sizes * 2
    assert len(loader) == len(sizes) * 2


def test_padding_is_zeros_even_in_reused_memory():
    loader = loader_of(30, NORMALISED, last="pad", prefetch=0)
    for batch in loader:
        assert batch["valid"].dtype == bool
    assert batch["valid"].tolist() == [True, True, False, False]
    assert batch["index"][2:].tolist() == [30, 30]
    assert batch["image"][:2].all() and not batch["image"][2:].any()
    assert not batch["label"][2:].any()


def test_a_pass_of_several_epochs_is_those_epochs_in_turn():
    single, double, endless = loader_of(), loader_of(epochs=2), loader_of(epochs=None)
    four = [batch for _ in range(4) for batch in contents(single)]
    assert contents(double) + contents(double) == four == contents(islice(endless, 24))
    assert single.epoch == double.epoch == endless.epoch == 4
    assert endless
    with pytest.raises(TypeError, match="no length"):
        len(endless)


def test_iter_and_peek_have_no_side_effect():
    loader, threads = loader_of(), threading.active_count()
    before = loader.state_dict()
    unused = [iter(loader), iter(loader)]
    peeked = [loader.peek(), loader.peek()]
    assert loader.state_dict() == before and loader.stats()["samples"] == 0
    assert threading.active_count() == threads
    assert contents(peeked) == contents(loader_of())[:1] * 2
    assert contents(unused[1]) == contents(loader_of())


@pytest.mark.parametrize("taken", [1, 5, 6, 7])
def test_a_pass_that_has_delivered_uses_up_its_epoch(taken):
    loader = loader_of()
    list(islice(loader, taken))
    assert contents([loader.peek(), *loader])[1:] == contents(loader_of(epochs=2))[6:]


def test_set_epoch_goes_to_the_start_also_from_inside_a_pass():
    three, loader = contents(loader_of(epochs=3)), loader_of()
    for epoch in (2, 2, 0):
        loader.set_epoch(epoch)
        assert contents(loader) == three[epoch * 6 :][:6]
    for step, _ in enumerate(loader):
        if step == 2:
            loader.set_epoch(0)
    assert contents(loader) == three[:6]


def test_two_passes_at_once_take_two_epochs():
    three, loader = contents(loader_of(epochs=3)), loader_of()
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert contents([*first, *second, *loader]) == three


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_layout_and_dtype_only_rearrange_and_round(dtype):
    plain = loader_of(pipeline=NORMALISED).peek()["image"]
    other = loader_of(pipeline=NORMALISED, layout="NCHW", dtype=np.dtype(dtype).name).peek()[
        "image"
    ]
    assert other.dtype == dtype and other.flags.c_contiguous
    assert other.tobytes() == plain.astype(dtype).transpose(0, 3, 1, 2).tobytes()


def test_fields_give_tuples():
    batch = loader_of().peek()
    label, image = next(iter(loader_of(fields=("label", "image"))))
    assert np.array_equal(label, batch["label"]) and np.array_equal(image, batch["image"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs=None"),
        ({"batch_size": 0}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"prefetch": -1}, "prefetch"),
        ({"shuffle": "false"}, "shuffle must be"),
        ({"last": "wrap"}, "'keep', 'drop', 'pad'"),
        ({"layout": "CHW"}, "layout"),
        ({"dtype": "float16"}, "uint8"),
        ({"fields": ("image", "labels")}, "'labels'"),
        ({"fields": ("image", "label"), "last": "pad"}, '"valid"'),
        ({"on_error": "ignore"}, "on_error"),
        ({"batch_size": 12, "last": "drop", "shard": (0, 2)}, "leaves no batch.*22.*24"),
    ],
)
def test_bad_arguments_are_refused_when_the_loader_is_built(options, message):
    with pytest.raises(fl.FeedlineError, match=message) as error:
        loader_of(**options)
    assert isinstance(error.value, ValueError)


@pytest.mark.parametrize("data", [[1, 2], numbered(3)[:0]], ids=["list", "empty"])
def test_a_loader_needs_a_dataset_with_samples(data):
    with pytest.raises(ArgumentError, match="dataset"):
        fl.Loader(data, batch_size=1)
