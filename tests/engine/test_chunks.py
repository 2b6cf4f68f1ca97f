"""However samples are cut into chunks, the batches are the same, whatever the data holds."""

import itertools
import os
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chunking import TRAIN, frozen, in_slices, loader_of, outcome
from pictures import encoded, jpegs, photo
from record_files import write, write_tar, write_tfrecord

import feedline as fl
from feedline.engine import chunk_size
from feedline.engine.slices.slice import Slice
from feedline.store.example import masked_crc

COUNT = 43
FILES = jpegs(COUNT)
VIEW = [fl.RandomResizedCrop(12), fl.RandomApply([fl.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)]


def exif(orientation):
    entry = b"\x01\x12\0\x03\0\0\0\x01" + bytes([0, orientation, 0, 0])
    return b"Exif\0\0MM\0*\0\0\0\x08\0\x01" + entry + bytes(4)


ODD_FILES = {
    3: encoded(photo(50, 40), "PNG"),
    11: encoded(photo(50, 60), keep_rgb=True),
    12: encoded(photo(50, 60), icc_profile=bytes(100_000)),
    20: encoded(photo(44, 61, 1)),
    21: encoded(photo(44, 61), exif=exif(6)),
}
BAD_FILES = {7: FILES[7][:900], 8: b"no image", 30: b"\xff"}


def folder(path, odd=()):
    for n, file in enumerate(FILES):
        write(path / f"class{n // 10}" / f"{n:02}.jpg", dict(odd).get(n, file))
    return fl.open(path)


def records(path, odd=()):
    rng = np.random.default_rng(0)
    samples = []
    for n, file in enumerate(FILES):
        count = int(rng.choice([0, 0, 1, 2, 6]))
        corners = zip(("ymin", "xmin", "ymax", "xmax"), (0, 0, 0.5, 0.5), strict=True)
        boxes = {side: (rng.random(count) / 2 + low).tolist() for side, low in corners}
        boxes |= {"label": list(range(count))} if count else {}
        samples.append(
            {"image/class/label": n % 5, "image/encoded": dict(odd).get(n, file)}
            | {f"image/object/bbox/{key}": values for key, values in boxes.items()}
        )
    write_tfrecord(path / "part-0", samples[:20])
    write_tfrecord(path / "part-1", samples[20:])
    return fl.open(path)


def tar(path, odd=()):
    pairs = ([(f"{n}.jpg", dict(odd).get(n, f)), (f"{n}.cls", str(n))] for n, f in enumerate(FILES))
    return fl.open(write_tar(path / "part.tar", itertools.chain(*pairs)))


def pixels(path, odd=()):
    images = np.stack([photo(20, 24, seed=n) for n in range(COUNT)])
    return fl.from_arrays(images, np.arange(COUNT) % 5, name=[str(n) for n in range(COUNT)])


def views_of_two(path, odd=()):
    both = records(path / "a", odd).with_label_offset(1)[::2] + records(path / "b")[5:30]
    return both.select(np.arange(COUNT))


def packed_store(path, odd=()):
    return fl.prepare(folder(path / "files", odd), to=path / "store", on_error="skip")


def pixel_store(path, odd=()):
    files = folder(path / "files", odd)
    return fl.prepare(files, to=path / "store", longest_side=32, on_error="skip")


def store_of_two_layouts(path, odd=()):
    samples = [(photo(30, 20 + n) if n % 3 else FILES[n], n) for n in range(COUNT)]
    halves = [
        fl.from_arrays([s[0] for s in samples[k::3]], np.arange(k, COUNT, 3)) for k in range(3)
    ]
    return fl.prepare(halves[0] + halves[1] + halves[2], to=path / "store")


def raw_records(path, odd=()):
    sides = [(9 + n, 30, 4 if n in odd else 3) for n in range(COUNT)]
    keys = ("height", "width", "depth")
    samples = [
        {"image_raw": photo(*shape[:2]).tobytes(), "label": n} | dict(zip(keys, shape, strict=True))
        for n, shape in enumerate(sides)
    ]
    write_tfrecord(path / "part-0", samples)
    return fl.open(path)


STORES = [packed_store, pixel_store, store_of_two_layouts]


@pytest.mark.filterwarnings("ignore:the store .* leaves out")
@pytest.mark.parametrize(
    "source", [folder, records, tar, pixels, views_of_two, raw_records, *STORES]
)
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_every_source_with_odd_and_bad_files(tmp_path, native_jobs, source, last):
    data = source(tmp_path, ODD_FILES | BAD_FILES)
    options = {"last": last, "on_error": "skip"}
    expected = in_slices(data, **options)
    assert outcome(loader_of(data, **options)) == expected
    assert len(native_jobs) > 15
    assert in_slices(data, seed=1, **options) != expected


@pytest.mark.parametrize(
    ("pipeline", "options"),
    [
        (fl.recipes.imagenet(train=False, size=16), {"shuffle": False, "layout": "NCHW"}),
        (TRAIN, {"dtype": "bfloat16", "repeats": 3, "shard": (1, 3)}),
        (TRAIN, {"batch_size": 1, "prefetch": None, "epochs": 8}),
        (TRAIN, {"batch_size": 3, "prefetch": 8, "last": "pad"}),
        (TRAIN, {"batch_size": 16, "threads": 4, "epochs": 30}),
        (TRAIN, {"batch_size": 1, "shard": (49, 50), "epochs": 9, "order": np.arange(60) % 40}),
        ([fl.Decode(exif=True), fl.RandomCrop(45)], {}),
        ([fl.Decode(max_pixels=6000), fl.Resize((9, 7))], {}),
        ([fl.Decode(), fl.Views([VIEW, [fl.CenterCrop(9)]])], {}),
        ([fl.Decode(), fl.Views(2, VIEW, stack="channels")], {"layout": "NCHW"}),
        ([fl.Decode(), VIEW, fl.RandAugment(), fl.RandomErasing(), fl.OneHot(5)], {}),
    ],
)
def test_pipelines_and_options(tmp_path, native_jobs, pipeline, options):
    data, options = records(tmp_path, ODD_FILES), options | {"on_error": "skip"}
    expected = in_slices(data, pipeline, **options)
    assert not isinstance(expected[0][-1], str)
    assert outcome(loader_of(data, pipeline, **options)) == expected
    assert native_jobs


def test_a_bad_sample_raises_when_its_batch_is_due(tmp_path, native_jobs):
    data = folder(tmp_path, {40: FILES[40][:900]})
    batches, _ = found = outcome(loader_of(data, shuffle=False))
    assert len(batches) == 9 and "sample 40" in batches[-1] and native_jobs
    assert found == in_slices(data, shuffle=False)


@pytest.mark.parametrize("prefetch", [0, 3])
def test_an_order_that_fails_in_a_later_epoch_fails_no_sooner(tmp_path, native_jobs, prefetch):
    data, orders = folder(tmp_path), [np.arange(40)] * 16
    batches, _ = outcome(loader_of(data, order=orders.__getitem__, epochs=None, prefetch=prefetch))
    assert len(batches) == 16 * 8 + 1 and "IndexError" in batches[-1] and native_jobs


def overwrite(file, offset, content):
    """In one step, since workers may be reading it."""
    with open(file, "r+b", buffering=0) as opened:
        os.pwrite(opened.fileno(), content, offset)


def flip_a_bit(path):
    offset = (path / "part-1").read_bytes().rindex(FILES[-1][-40:])
    overwrite(path / "part-1", offset, bytes([FILES[-1][-40] ^ 1]))


def replace_the_last_file(path, content):
    os.replace(write(path / ".new", content), path / "class4/42.jpg")


def other_shape_of_equal_length(path):
    replace_the_last_file(path, encoded(photo(9, 30)).ljust(len(FILES[42]), b"\0"))


def other_last_label(path):
    pairs = ([(f"{n}.jpg", f), (f"{n}.cls", str(n + n // 42))] for n, f in enumerate(FILES))
    write_tar(path / "part.tar", itertools.chain(*pairs))


def last_shard(path):
    return max((path / "store").glob("*tfrecord*"))


def flip_a_stored_bit(path):
    content = last_shard(path).read_bytes()
    overwrite(last_shard(path), len(content) - 20, bytes([content[-20] ^ 1]))


def other_sound_record(path):
    """Only the store's index can tell."""
    content, start = bytearray(last_shard(path).read_bytes()), 0
    while (end := start + 16 + int.from_bytes(content[start : start + 8], "little")) < len(content):
        start = end
    content[-20] ^= 1
    content[-4:] = masked_crc(bytes(content[start + 12 : -4]))
    overwrite(last_shard(path), len(content) - 20, content[-20:])


def shorten_the_store(path):
    os.truncate(last_shard(path), last_shard(path).stat().st_size - 9)


STORE_CHANGES = [flip_a_stored_bit, other_sound_record, shorten_the_store]


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (folder, lambda path: os.remove(path / "class4/42.jpg")),
        (folder, lambda path: os.truncate(path / "class4/42.jpg", 700)),
        (folder, lambda path: replace_the_last_file(path, encoded(photo(200, 90)))),
        (folder, other_shape_of_equal_length),
        *itertools.product([packed_store, pixel_store], STORE_CHANGES),
    ],
)
def test_a_file_that_changes_during_a_pass_is_taken_as_it_was_and_then_as_it_is(
    tmp_path, source, change
):
    data, options = source(tmp_path), {"shuffle": False, "epochs": 40, "on_error": "skip"}
    (before, _), batches = in_slices(data, **options), iter(loader_of(data, **options))
    found = [frozen(next(batches)) for _ in range(6)]
    change(tmp_path)
    found += outcome(batches)[0]
    after, _ = in_slices(data, **options)
    if isinstance(after[-1], str):
        assert found[:-1] == before[: len(found) - 1] and found[-1] == after[-1]
    else:
        assert all(one in pair for one, *pair in zip(found, before, after, strict=True))
        assert found[-1] == after[-1] != before[-1]


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (tar, other_last_label),
        (records, flip_a_bit),
        (records, lambda path: os.truncate(path / "part-1", os.stat(path / "part-1").st_size - 9)),
    ],
)
def test_a_shard_that_changes_during_a_pass_ends_it(tmp_path, native_jobs, source, change):
    data = source(tmp_path)
    options = {"shuffle": False, "epochs": 40, "on_error": "skip"}
    (before, _), batches = in_slices(data, **options), iter(loader_of(data, **options))
    first = [frozen(next(batches)) for _ in range(6)]
    assert native_jobs
    change(tmp_path)
    (*rest, error), said = outcome(batches)
    assert first + rest == before[: 6 + len(rest)] and "has changed since" in error and not said


@pytest.mark.parametrize("change", STORE_CHANGES)
@pytest.mark.parametrize("check_crc", [True, False])
def test_a_store_that_changes_before_it_is_read(tmp_path, native_jobs, change, check_crc):
    pixel_store(tmp_path)
    data = fl.open(tmp_path / "store", check_crc=check_crc)
    options = {"shuffle": False, "pipeline": [fl.Decode(), fl.Resize((32, 32))]}
    before = in_slices(data, **options)
    change(tmp_path)
    assert outcome(loader_of(data, **options)) == in_slices(data, **options) != before
    assert native_jobs


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"weight": np.arange(COUNT * 2, dtype="f4").reshape(-1, 2)}, {}),
        ({"weight": np.arange(COUNT) / 3}, {}),
        ({"tags": [np.arange(1 + n // 20) for n in range(COUNT)]}, {}),
        ({"note": [str(n) for n in range(COUNT)]}, {}),
        ({}, {"compression": "zlib"}),
    ],
)
def test_stores_with_other_fields_or_compression(tmp_path, native_jobs, fields, options):
    images = np.stack([photo(20, 24, seed=n) for n in range(COUNT)])
    data = fl.prepare(fl.from_arrays(images, **fields), to=tmp_path / "store", **options)
    assert outcome(loader_of(data)) == in_slices(data) and native_jobs


@pytest.mark.parametrize("cache", [None, "index", "concatenated", "after-1", "after-1:memory"])
@pytest.mark.parametrize("threads", [1, 3])
def test_parquet_with_captions_through_each_cache(tmp_path, native_jobs, cache, threads):
    files = [(ODD_FILES | BAD_FILES).get(n, file) for n, file in enumerate(FILES)]
    table = pa.table({"image": files, "caption": [f"photo {n}" for n in range(COUNT)]})
    pq.write_table(table, tmp_path / "part.parquet", row_group_size=10)
    data, options = fl.open(tmp_path, extra="caption"), {"on_error": "skip", "epochs": 5}
    expected = in_slices(data, **options)
    assert outcome(loader_of(data, cache=cache, threads=threads, **options)) == expected
    assert len(native_jobs) >= 5 * 8


@pytest.mark.parametrize("cache", [None, "after-1"])
@pytest.mark.parametrize("source", [folder, records, views_of_two])
@pytest.mark.parametrize("budget", [1, 4000, 20_000])
def test_samples_that_do_not_fit_in_a_chunk_go_in_the_next(
    tmp_path, monkeypatch, source, budget, cache
):
    data, options = source(tmp_path, ODD_FILES | BAD_FILES), {"on_error": "skip", "epochs": 4}
    expected = in_slices(data, **options)
    monkeypatch.setattr(chunk_size.ChunkSize, "arena_bytes", lambda *_: budget)
    monkeypatch.setattr(chunk_size.ChunkSize, "learn", lambda size, *_: size.start(60))
    caching = {"cache": cache, "cache_budget": 150_000} if cache else {}
    assert outcome(loader_of(data, threads=2, **options, **caching)) == expected


@pytest.mark.parametrize("budget", [20_000, 40_000])
def test_mosaics_of_samples_from_a_full_cache_and_from_the_data(tmp_path, budget):
    """The boxes of the cached ones are read after the others' files, and must not replace those."""
    data = records(tmp_path, {8: b"no image"})
    steps = [fl.Decode(), fl.Mosaic(60), fl.Resize((32, 32))]
    options = {"on_error": "skip", "epochs": 4}
    cached = loader_of(data, steps, cache="concatenated", cache_budget=budget, **options)
    assert outcome(cached) == outcome(loader_of(data, steps, **options))
    assert 0 < cached.stats()["cache_hits"] < cached.stats()["samples"]


def test_a_failure_of_the_storage_comes_after_the_batches_before_it(tmp_path):
    records(tmp_path)
    data = fl.open(tmp_path).select([*np.arange(2000) % 20, 30, 0, 1, 2, 3])
    os.remove(tmp_path / "part-1")
    (*batches, error), _ = outcome(loader_of(data, shuffle=False))
    assert len(batches) == 400 and "StorageError" in error


def test_your_own_code_is_not_run_further_ahead(tmp_path):
    asked, mapped = [], []

    class Items:
        def __len__(self):
            return 10_000

        def __getitem__(self, index):
            asked.append(index)
            return FILES[0]

    data, files = fl.from_sequence(Items()), folder(tmp_path)
    asked.clear()
    pipeline = [TRAIN, fl.Map(lambda image: mapped.append(1) or image)]
    for loader in loader_of(data), loader_of(files, pipeline, epochs=None):
        mapped.clear()
        assert sum(1 for _ in itertools.islice(loader, 50)) == 50
    assert 250 <= len(asked) <= 255 and 240 <= len(mapped) <= 245


def test_a_forked_child_goes_on_with_the_pass(tmp_path, native_jobs):
    data = folder(tmp_path)
    expected, batches = in_slices(data)[0], iter(loader_of(data, threads=2))
    first = [frozen(next(batches)) for _ in range(9)]
    if not (child := os.fork()):
        try:
            os._exit(first + outcome(batches)[0] != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert first + outcome(batches)[0] == expected and native_jobs


@pytest.mark.parametrize("source", [folder, records, pixels])
def test_python_plans_for_many_batches_at_once(tmp_path, monkeypatch, source):
    lengths, run = [], Slice.run
    monkeypatch.setattr(Slice, "run", lambda own, f: lengths.append(f.count) or run(own, f))
    monkeypatch.setattr(chunk_size, "_LONGEST_READ_SECONDS", 60)  # The machine may be busy.
    data = source(tmp_path).select(np.arange(10**5) % COUNT)
    assert sum(1 for _ in itertools.islice(loader_of(data, batch_size=64), 200)) == 200
    assert len(lengths) < 25 and max(lengths) >= 2048


def test_batches_keep_their_own_memory(tmp_path, native_jobs):
    data = folder(tmp_path)
    assert list(map(frozen, list(loader_of(data)))) == in_slices(data)[0] and native_jobs


def test_joined_data_with_unlike_labels(native_jobs):
    images = np.zeros((COUNT, 4, 4, 3), np.uint8)
    data = fl.from_arrays(images, np.arange(COUNT)) + fl.from_arrays(images[:2], [0.5, 1.5])
    assert outcome(loader_of(data, None)) == in_slices(data, None)


def test_only_the_files_that_the_core_gives_up_on_are_made_again(tmp_path, monkeypatch):
    data = folder(tmp_path, {n: FILES[n][:900] for n in range(0, COUNT, 5)})
    pipeline = [fl.Decode(), fl.Resize((8, 8))]
    options = {"shuffle": False, "epochs": 6, "on_error": "skip"}
    expected, lengths, run = in_slices(data, pipeline, **options), [], Slice.run
    monkeypatch.setattr(Slice, "run", lambda own, f: lengths.append(f.count) or run(own, f))
    assert outcome(loader_of(data, pipeline, **options)) == expected
    assert 6 * COUNT < sum(lengths) <= 6 * (COUNT + 9)


def test_joined_data_whose_fields_differ_in_shape_gives_lists():
    images = np.zeros((10, 4, 4, 3), np.uint8)
    narrow, wide = (fl.from_arrays(images, tags=np.ones((10, width))) for width in (1, 2))
    batches = list(loader_of(narrow + wide, None, shuffle=False, epochs=1))
    assert [[len(tags) for tags in batch["tags"]] for batch in batches[::3]] == [[1] * 5, [2] * 5]
    assert all(isinstance(batch["tags"], list) for batch in batches)


def traced_megabytes(loader, batches):
    tracemalloc.start()
    try:
        sum(1 for _ in itertools.islice(loader, batches))
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


def test_large_fields_are_not_gathered_far_ahead(native_jobs):
    data = fl.from_arrays(np.zeros((64, 4, 4, 3), np.uint8), depth=np.zeros((64, 128, 128), "f4"))
    assert traced_megabytes(loader_of(data, None, batch_size=16, epochs=None), 100) < 16


def test_short_epochs_that_wait_do_not_keep_their_whole_orders(native_jobs):
    data = fl.from_arrays(np.zeros((50_000, 1, 1, 3), np.uint8))
    loader = loader_of(data, None, epochs=None, steps_per_epoch=2, weights=np.ones(len(data)))
    assert traced_megabytes(loader, 20) < 8 and native_jobs
