"""A store gives back what went in, and the batches of the whole pipeline."""

import pickle
import warnings

import numpy as np
import pytest
from pictures import encoded, jpegs, noise, photo
from storing import TRAIN, assert_same, batches, contents, image_folder

import feedline as fl


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def annotated():
    rng, sizes = np.random.default_rng(0), [(41 + 3 * n, 67 - 2 * n) for n in range(11)]
    corners = [np.sort(rng.random((n % 4, 2, 2)), 1).reshape(-1, 4) for n in range(11)]
    corners[3][0] = 0, 0, 0.02, 0.02  # Any crop loses this one.
    return fl.from_arrays(
        [encoded(photo(*size)) for size in sizes],
        np.arange(11),
        mask=[rng.integers(0, 300 if n == 5 else 20, size) for n, size in enumerate(sizes)],
        boxes=corners,
        box_labels=[np.arange(len(boxes)) + 1 for boxes in corners],
    )


def assert_same_batches(data, pipeline, folder, after=None, **options):
    store = fl.prepare(data, pipeline, to=folder, after=after, **options)
    assert_same(batches(store, pipeline.split(after)[1]), batches(data, pipeline))
    return store


@pytest.mark.parametrize("compression", [None, "gzip", "zlib", "zstd"])
@pytest.mark.parametrize("after", [0, 1, 2])
def test_the_rest_of_the_pipeline_gives_the_same_bits(photos, tmp_path, after, compression):
    store = assert_same_batches(photos, TRAIN, tmp_path, after, compression=compression, shards=3)
    assert (store.format, store.classes) == ("store", ["ant", "bee"])
    assert_same(store.column("label"), photos.column("label"))
    assert store.column("name") == photos.column("name")
    assert len(list(tmp_path.glob("*.tfrecord"))) == 3


@pytest.mark.parametrize(
    ("offline", "online"),
    [
        ([fl.Resize(30), fl.Rescale(-1, 1)], [fl.RandomCrop(20), fl.Normalize(0.5, 0.2)]),
        ([fl.Resize((20, 20)), fl.ToDtype("float16", scale=True)], []),
        ([fl.Resize(30), fl.ToDtype("bfloat16", scale=True)], [fl.RandomResizedCrop(20)]),
        ([fl.Resize(30, convention="tf")], [fl.RandomCrop(20), fl.Rescale()]),
        ([fl.Grayscale()], [fl.Views(2, fl.RandomResizedCrop(20))]),
        ([fl.Resize((20, 20)), fl.Rescale()], [fl.MixUp()]),
        (
            [fl.Map(lambda image: image[::2] / 2, pure=True, value_range=(0, 127.5))],
            [fl.RandomResizedCrop(20), fl.Normalize(0.5, 0.2)],
        ),
        ([fl.Resize((20, 20))], [fl.Map(lambda image: image[::-1]), fl.Rescale()]),
    ],
)
def test_dtype_and_range_are_kept(photos, tmp_path, offline, online):
    pipeline = fl.Pipeline(fl.Decode(), offline, online)
    assert pipeline.split() == (fl.Pipeline(fl.Decode(), offline), fl.Pipeline(online))
    assert_same_batches(photos, pipeline, tmp_path)


@pytest.mark.parametrize(("after", "compression"), [(0, None), (1, "zstd"), (3, None)])
def test_boxes_and_masks_follow_the_steps(annotated, tmp_path, after, compression):
    steps = fl.Decode(), fl.Resize(37), fl.CenterCrop(29), fl.RandomResizedCrop(16)
    assert_same_batches(annotated, fl.Pipeline(steps), tmp_path, after, compression=compression)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_packing_leaves_every_sample_untouched(tmp_path, compression):
    data = fl.from_arrays(
        jpegs(4),
        np.array([0.1, 2.5, -1e300, 7]),
        mask=[encoded(noise(5, 5, 1, seed), "PNG") for seed in range(4)],
        boxes=[np.full((n, 4), 0.3) for n in range(4)],
        flag=[True, False, True, True],
        wide=np.array([0, 1, 2**63, 2**64 - 1], np.uint64),
        small=np.array([-128, -1, 0, 127], np.int8),
        half=np.arange(24, dtype=np.float16).reshape(4, 3, 2) / 7,
        none=np.zeros((4, 0), np.float32),
        ragged=[np.arange(n, dtype=np.int32) for n in range(4)],
        caption=["", "näive \udc80", "a\nb", "猫"],
        raw=[b"", b"\0", b"\xff", b"x"],
        words=[[], ["a"], ["b", ""], ["c"]],
        mixed=[None, "text", {"a": [1, 2.5]}, [b"x"]],
        name=["w", "x", "y", "z"],
    )
    store = fl.prepare(data, to=tmp_path, compression=compression)
    assert store.fields == data.fields
    assert_same(list(store), list(data))
    for name in data.fields:
        assert_same(store.column(name), data.column(name))
    assert_same(list(pickle.loads(pickle.dumps(store))), list(data))


def test_files_and_pixels_may_share_a_store(tmp_path):
    data = fl.from_arrays(jpegs(5)) + fl.from_arrays([photo(30, 40), photo(50, 35)])
    store = assert_same_batches(data.select([5, 0, 1, 6, 2]), TRAIN, tmp_path, after=0, shards=2)
    assert [type(sample["image"]) for sample in store][:2] == [np.ndarray, bytes]


def test_a_pure_function_may_change_the_fields(photos, tmp_path):
    def annotate(sample):
        return {"label": sample["label"] + 0.5, "area": np.prod(sample["image"].shape[:2])}

    pipeline = fl.Pipeline(fl.Decode(), fl.Map(annotate, "sample", pure=True), TRAIN.steps[2:])
    assert assert_same_batches(photos, pipeline, tmp_path).fields == ("label", "area")


@pytest.mark.parametrize(
    ("path", "split"),
    [("tfrecord/imagenet_gzip", "train"), ("hf_parquet/cifar10", "test"), ("cifar100_bin", "test")],
)
def test_real_datasets(shared, tmp_path, path, split):
    data = fl.open(shared / path, split)
    store = assert_same_batches(data, TRAIN, tmp_path)
    assert (store.classes, store.column("name")) == (data.classes, data.column("name"))


def test_any_thread_count_writes_the_same_bytes(photos, tmp_path):
    for threads in (1, 2, 5):
        fl.prepare(
            photos, TRAIN, to=tmp_path / str(threads), threads=threads, shards=2, compression="gzip"
        )
    assert contents(tmp_path / "1") == contents(tmp_path / "2") == contents(tmp_path / "5")


def test_compression_shrinks_what_can_be_shrunk(tmp_path):
    data, sizes = fl.from_arrays(np.zeros((3, 64, 64, 3), np.uint8)), {}
    for compression in ("none", "gzip", "zlib", "zstd"):
        fl.prepare(data, to=tmp_path / compression, compression=compression)
        sizes[compression] = next((tmp_path / compression).glob("*.tfrecord")).stat().st_size
    assert sizes.pop("none") > 10 * max(sizes.values())


@pytest.mark.parametrize("after", [2, "Resize", "resize", TRAIN.steps[1], fl.Resize(32), None])
def test_ways_to_name_the_step(after):
    assert TRAIN.split(after) == (fl.Pipeline(TRAIN.steps[:2]), fl.Pipeline(TRAIN.steps[2:]))


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (4, "step 3 Map.*not declared pure.*after=2"),
        ("Resize", "several steps"),
        ("Blur", "not a step of the pipeline.*1 Decode"),
        (fl.Pad(1), "not a step"),
        (5, "from 0 to 4"),
        (-1, "from 0 to 4"),
        (1.0, "whole number"),
    ],
)
def test_a_wrong_step_is_refused(after, message):
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize(9), fl.Map(abs), fl.Resize(8))
    with pytest.raises(fl.FeedlineError, match=message):
        pipeline.split(after)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": "Normalize"}, "RandomResizedCrop.*is random"),
        ({"compression": "lzma"}, "compression must be one of"),
        ({"shards": 0}, "shards must be"),
        ({"jpeg_quality": 101}, "jpeg_quality must be"),
        ({"on_error": "ignore"}, "on_error must be"),
        ({"to": ""}, "path or URL of a folder"),
    ],
)
def test_wrong_arguments_write_nothing(photos, tmp_path, options, message):
    with pytest.raises(fl.FeedlineError, match=message):
        fl.prepare(photos, TRAIN, **{"to": tmp_path / "store"} | options)
    assert not list(tmp_path.iterdir())


def test_stores_open_as_splits_lists_and_patterns(photos, tmp_path):
    fl.prepare(photos[:5], TRAIN, to=tmp_path / "train")
    fl.prepare(photos[17:], TRAIN, to=tmp_path / "val")
    assert len(fl.open(tmp_path, "validation")) == 3
    assert len(fl.open([tmp_path / "train", tmp_path / "val"])) == 8
    assert fl.open(f"{tmp_path}/train/*").format == "store"
    with pytest.raises(fl.FeedlineError, match="has the splits"):
        fl.open(tmp_path)


def test_the_shards_alone_are_ordinary_tfrecord(annotated, tmp_path):
    store = fl.prepare(annotated[:5], fl.Pipeline(fl.Decode()), to=tmp_path)
    plain = fl.open(f"{tmp_path}/*.tfrecord")
    assert plain.format == "tfrecord"
    assert_same(list(plain), list(store))


def test_a_loader_refuses_steps_that_the_store_has_been_through(photos, tmp_path):
    evaluation = fl.recipes.imagenet(train=False, size=16)
    whole = fl.prepare(photos, evaluation, to=tmp_path / "whole", compression="GZIP")
    with pytest.raises(fl.SpecError, match=r"pipeline.split\(4\)\[1\]"):
        fl.Loader(whole[:5], evaluation, batch_size=2)
    for other in fl.recipes.imagenet(size=8), fl.Normalize(0.5, 0.5):
        with pytest.raises(fl.SpecError, match="normalised already"):
            fl.Loader(whole + whole, other, batch_size=2)
    resized = fl.prepare(photos, evaluation, to=tmp_path / "resized", after="2-resize")
    with warnings.catch_warnings(action="error"):
        fl.Loader(whole, evaluation.split()[1], batch_size=2)
        assert_same(batches(resized, evaluation), batches(photos, evaluation))


def test_after_needs_a_pipeline(photos, tmp_path):
    with pytest.raises(fl.FeedlineError, match="there is no pipeline"):
        fl.prepare(photos, to=tmp_path, after=1)
