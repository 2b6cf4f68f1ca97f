"""Batches of one aspect ratio keep every promise of the loader."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from numbered import contents, indices
from pictures import encoded, photo
from PIL import Image
from record_files import write
from synthetic import synthetic

import feedline as fl
from feedline.errors import ArgumentError, DataWarning, SpecError, StateError
from feedline.order import bucketed, buckets

BUCKETS = fl.AspectBuckets(32, step=8)
GROUPS = fl.AspectBuckets()
STEPS = fl.Pipeline(fl.Decode(), fl.Resize(32), fl.RandomCrop(32))
SHAPES = [(40, 40)] * 9 + [(30, 50)] * 13 + [(60, 35)] * 6 + [(20, 85), (90, 21), (24, 61)]
FILES = [encoded(photo(*shape, seed=n)) for n, shape in enumerate(SHAPES)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for n, file in enumerate(FILES):
        write(folder / f"{n:02}.jpg", file)
    return fl.open(folder)


def loader_of(data, steps=STEPS, **options):
    defaults = {"batch_size": 4, "shuffle": True, "buckets": BUCKETS, "threads": 1}
    return fl.Loader(data, steps, **defaults | options)


def nearest(shape, sizes=BUCKETS.sizes):
    return min(sizes, key=lambda size: abs(size[1] / size[0] - shape[1] / shape[0]))


def order_of(data, rank=0, world=1, epoch=0, state=None, **options):
    """The steps of an epoch, without making the batches."""
    loader = loader_of(data, shard=(rank, world), **options)
    loader.set_epoch(epoch)
    if state:
        loader.load_state_dict(state)
    steps = list(loader._order().index_batches(loader._place.extent(1).start, epoch + 1))
    assert state or len(steps) == len(loader)
    assert [step.after.epoch for step in steps] == [epoch] * (len(steps) - 1) + [epoch + 1]
    return steps


def test_the_buckets_of_sdxl():
    sizes = fl.AspectBuckets(1024, step=64).sizes
    assert {(1024, 1024), (832, 1216), (768, 1344), (640, 1536), (512, 2048)} <= set(sizes)
    assert set(sizes) == {size[::-1] for size in sizes}
    assert all(h % 64 == w % 64 == 0 and 0.8 < h * w / 1024**2 <= 1 for h, w in sizes)
    assert (min(map(min, sizes)), max(map(max, sizes))) == (512, 2048)


def test_each_sample_comes_once_at_the_size_of_its_nearest_bucket(data):
    loader = loader_of(data)
    first, second = list(loader), list(loader)
    for batches in first, second:
        assert sorted(indices(batches)) == list(range(len(data)))
        assert len(batches) == len(loader)
        for batch in batches:
            assert {nearest(SHAPES[n]) for n in batch["index"]} == {batch["image"].shape[1:3]}
        short = Counter(batch["image"].shape[1:] for batch in batches if len(batch["index"]) < 4)
        assert set(short.values()) == {1}
    assert indices(first) != indices(second)
    assert "24x40 (13)" in loader.explain()


def test_images_are_resized_to_cover_the_bucket_and_cropped(data):
    steps = [fl.Decode(), fl.Resize(64, "bicubic"), fl.CenterCrop(64)]
    for batch in loader_of(data, steps):
        for index, image in zip(batch["index"], batch["image"], strict=True):
            original, size = Image.open(data.locate(index)), np.array(image.shape[1::-1])
            cover = np.rint(np.multiply(original.size, (size / original.size).max())).astype(int)
            corner = np.rint((cover - size) / 2).astype(int)
            expected = original.resize(tuple(cover), Image.BICUBIC).crop((*corner, *corner + size))
            assert np.abs(image - np.asarray(expected, int)).max() <= 2


@pytest.mark.parametrize(
    "steps",
    [
        [fl.RandomResizedCrop(20), fl.Normalize(0.5, 0.5)],
        [fl.Resize((16, 16))],
        [fl.Resize(32), fl.RandomCrop(32), fl.PadToLargest()],
        [fl.Resize(32), fl.RandomCrop((32, 48))],
        [fl.Letterbox(32)],
        [fl.Resize(40), fl.RandomHorizontalFlip(), fl.CenterCrop(32), fl.Map(np.copy)],
        [fl.Map(np.copy), fl.Resize(32), fl.Views(2, fl.RandomCrop(32), stack="channels")],
    ],
)
def test_pipelines_that_follow(data, steps):
    for batch in loader_of(data, [fl.Decode(), *steps]):
        assert batch["image"].shape[1:3] == nearest(SHAPES[batch["index"][0]])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([], "no step resizes or crops"),
        ([fl.Resize(32)], r"step 2 Resize\(32\) keeps each image's own shape"),
        ([fl.RandomCrop(32)], "no step resizes the images to cover"),
        ([fl.RandomResizedCrop(32), fl.Pad(2)], "it ends as .* for the bucket of 64x16"),
        ([fl.Views([fl.RandomResizedCrop(32), fl.RandomResizedCrop(16)])], "different sizes"),
    ],
)
def test_pipelines_that_cannot(data, steps, cause):
    with pytest.raises(SpecError, match=f"cannot give each batch its bucket's size: .*{cause}"):
        loader_of(data, [fl.Decode(), *steps])


def test_text_to_image_records_the_bucket_as_its_target_size(data):
    for batch in loader_of(data, fl.recipes.text_to_image(32)):
        shapes = [SHAPES[n] for n in batch["index"]]
        assert list(map(tuple, batch["original_size"])) == shapes
        assert list(map(tuple, batch["target_size"])) == list(map(nearest, shapes))
        assert batch["image"].shape[1:3] == nearest(shapes[0])


def test_masks_follow():
    images = [np.full((*shape, 3), 9, np.uint8) for shape in SHAPES[5:15]]
    data = fl.from_sequence([{"image": one, "mask": one[..., 0]} for one in images])
    for batch in loader_of(data):
        assert batch["mask"].shape == batch["image"].shape[:3]


@pytest.mark.parametrize("cache", [None, "memory", "index"])
def test_threads_and_caches_change_no_bit(data, cache):
    expected = contents(loader_of(data, epochs=2, prefetch=0))
    assert contents(loader_of(data, epochs=2, threads=3, cache=cache)) == expected


def test_a_turned_photo_goes_by_the_shape_that_the_pipeline_gives_it():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = fl.from_sequence([encoded(photo(30, 50), exif=exif.tobytes())])
    assert loader_of(data).peek()["image"].shape[1:3] == (40, 24)
    stored = [fl.Decode(exif=False), *STEPS.steps[1:]]
    assert loader_of(data, stored).peek()["image"].shape[1:3] == (24, 40)


MIXED = fl.mix([synthetic(300), synthetic(40, 300)], [1, 1])
SAMPLINGS = [
    (synthetic(333), {}),
    (synthetic(333), {"shuffle": False}),
    (synthetic(333), {"shuffle": fl.BlockShuffle(8, 4)}),
    (synthetic(333), {"repeats": 2}),
    (synthetic(333), {"weights": np.arange(333) % 5}),
    (synthetic(333), {"order": lambda epoch: np.arange(200) + epoch}),
    (synthetic(333), {"steps_per_epoch": 100}),
    (synthetic(333), {"steps_per_epoch": 9}),
    (MIXED, {}),
]


@pytest.fixture(params=["one section", "several"])
def sections(request, monkeypatch):
    if request.param == "several":
        monkeypatch.setattr(bucketed, "_SECTION", 100)
        monkeypatch.setattr(bucketed, "_LEAST_STEPS_A_BUCKET", 0)


@pytest.mark.parametrize("kind", [BUCKETS, GROUPS])
@pytest.mark.parametrize(("data", "options"), SAMPLINGS)
def test_ranks_share_the_same_global_batches(sections, data, options, kind):
    options = options | {"buckets": kind, "last": "drop", "epoch": 1}
    whole = order_of(data, batch_size=6, **options)
    ranks = [order_of(data, rank, 3, batch_size=2, **options) for rank in range(3)]
    for step, *shares in zip(whole, *ranks, strict=True):
        assert np.array_equal(np.stack([own.indices for own in shares], 1).ravel(), step.indices)
        assert {own.size for own in shares} == {step.size}
        if kind.sizes:
            assert {nearest(size) for size in data.sizes(step.indices)} == {step.size}


@pytest.mark.parametrize("kind", [BUCKETS, GROUPS])
@pytest.mark.parametrize(("world", "batch_size"), [(1, 7), (2, 3), (8, 2), (8, 1), (16, 9)])
def test_no_sample_is_lost_and_no_rank_is_empty(sections, world, batch_size, kind):
    data = synthetic(336)
    options = {"batch_size": batch_size, "buckets": kind}
    ranks = [order_of(data, rank, world, **options) for rank in range(world)]
    steps = [step for own in ranks for step in own]
    assert len({len(own) for own in ranks}) == 1
    assert sorted(np.concatenate([step.indices for step in steps])) == list(range(336))
    assert all(0 < len(step.indices) <= batch_size for step in steps)
    for step in steps if kind.sizes else ():
        assert {nearest(size) for size in data.sizes(step.indices)} == {step.size}


@pytest.mark.parametrize("kind", [BUCKETS, GROUPS])
@pytest.mark.parametrize(("data", "options"), SAMPLINGS)
def test_resuming_in_mid_epoch(sections, data, options, kind):
    options = options | {"buckets": kind, "batch_size": 8}
    whole = order_of(data, 1, 2, **options)
    for done in 1, len(whole) // 2, len(whole) - 1:
        loader = loader_of(data, shard=(1, 2), **options)
        loader.skip(done)
        rest = order_of(data, 1, 2, state=loader.state_dict(), **options)
        assert [(s.indices.tolist(), s.after) for s in rest] == [
            (s.indices.tolist(), s.after) for s in whole[done:]
        ]


def test_resuming_on_other_ranks_needs_the_same_global_batch(data):
    first = loader_of(data)
    seen, state = indices(islice(first, 3)), first.state_dict()
    for rank in range(2):
        resumed = loader_of(data, batch_size=2, shard=(rank, 2))
        resumed.load_state_dict(state)
        seen += indices(resumed)
    assert sorted(seen) == list(range(len(data)))

    with pytest.raises(
        StateError, match=r"began with global batches of 4\. .* global batches of 5"
    ):
        loader_of(data, batch_size=5).load_state_dict(state)
    with pytest.raises(StateError, match="global batches of 8"):
        first.replace(batch_size=8)
    for other in None, GROUPS, fl.AspectBuckets(32, step=16):
        with pytest.raises(StateError, match="buckets"):
            loader_of(data, buckets=other).load_state_dict(state)
    larger = loader_of(data, batch_size=5)
    larger.load_state_dict(resumed.state_dict())  # Between epochs.
    assert larger.epoch == 1


def test_a_short_epoch_gives_rare_buckets_their_share(data):
    loader = loader_of(data, steps_per_epoch=3)
    steps = loader._order().index_batches(loader._place.extent(1).start, 400)
    times = np.bincount(np.concatenate([step.indices for step in steps]))
    assert 0.7 < times[-3:].mean() / times[:-3].mean() < 1.3


def test_a_mixture_keeps_its_shares():
    found = np.concatenate([step.indices for step in order_of(MIXED)])
    assert (len(found), (found >= 300).sum()) == (340, 170)


def test_a_bad_sample_is_replaced_from_its_own_bucket():
    files = [*FILES[:10], FILES[10][:-150], *FILES[11:], b"nothing"]
    options = {"last": "drop", "on_error": "skip", "epochs": 4}
    with pytest.warns(DataWarning):
        batches = list(loader_of(fl.from_sequence(files), **options))
    assert 10 not in indices(batches)
    for batch in batches:
        assert [nearest(SHAPES[n]) for n in batch["index"]] == [batch["image"].shape[1:3]] * 4


@pytest.mark.parametrize(("last", "rows"), [("keep", 0), ("pad", 2), ("drop", 2)])
def test_a_bucket_without_a_good_sample(last, rows):
    data = fl.from_sequence([*FILES[9:11], b"no", b"image"])
    with pytest.warns(DataWarning):
        batches = list(loader_of(data, batch_size=2, last=last, on_error="skip", shuffle=False))
    assert [batch["image"].shape for batch in batches] == [(2, 24, 40, 3), (rows, 32, 32, 3)]


def test_grouping_cuts_the_padding_and_keeps_the_steps():
    def padding(**options):
        steps = order_of(synthetic(2000), batch_size=8, **options)
        assert [len(step.indices) for step in steps] == [8] * 250
        sizes = [synthetic(2000).sizes(step.indices) for step in steps]
        scaled = [own / own.min(1, keepdims=True) for own in sizes]
        return sum(8 * own.max(0).prod() for own in scaled) / np.concatenate(scaled).prod(1).sum()

    assert padding(buckets=GROUPS) < 1.1 < 1.8 < padding(buckets=None)


def test_grouping_with_pad_to_largest(data):
    def real_share(buckets):
        steps = [fl.Decode(), fl.Resize(20, max_size=40), fl.PadToLargest()]
        masks = [batch["pixel_mask"] for batch in loader_of(data, steps, buckets=buckets)]
        return sum(mask.sum() for mask in masks), sum(mask.size for mask in masks)

    (real, padded), (same, less) = real_share(None), real_share(GROUPS)
    assert real == same
    assert less - real < (padded - real) / 2


def test_grouping_leaves_each_sample_as_it_was(data):
    def images(**options):
        batches = loader_of(data, **options)
        return {
            i: one.tobytes() for b in batches for i, one in zip(b["index"], b["image"], strict=True)
        }

    assert images(buckets=GROUPS) == images(buckets=None)


def test_a_large_table_is_shared_through_the_cache_folder(cache_folder, monkeypatch):
    expected = order_of(synthetic(500))
    monkeypatch.setattr(buckets, "MOST_IN_A_TABLE", 100)
    monkeypatch.setattr(buckets, "_AT_A_TIME", 64)
    order_of(synthetic(500))
    monkeypatch.setattr(buckets.BucketTable, "_build", None)
    found = order_of(synthetic(500))
    assert [step.indices.tolist() for step in found] == [s.indices.tolist() for s in expected]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: loader_of(data, buckets=1024), r"fl.AspectBuckets\(1024\)"),
        (lambda data: loader_of(data, batch_size=14, last="drop"), "the largest has 13"),
        (lambda data: fl.AspectBuckets(32), "step must be a whole number from 1 to 32"),
        (lambda data: fl.AspectBuckets((512, 512)), "size"),
    ],
)
def test_mistakes(data, make, message):
    with pytest.raises(ArgumentError, match=message):
        make(data)
