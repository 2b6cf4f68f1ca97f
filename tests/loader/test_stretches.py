"""Batches whose Python work was done ahead are the ordinary ones, whatever the data holds."""

import itertools
import os
import threading
import tracemalloc

import numpy as np
import pytest
from pictures import encoded, jpegs, photo
from record_files import write, write_tar, write_tfrecord
from stretching import TRAIN, frozen, loader_of, ordinary, outcome

import feedline as fl
from feedline.run import threads
from feedline.sources.fetched import Arena
from feedline.store.example import masked_crc

COUNT = 43
FILES = jpegs(COUNT)
VIEW = [fl.RandomResizedCrop(12), fl.RandomApply([fl.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)]


def exif(orientation):
    entry = b"\x01\x12\0\x03\0\0\0\x01" + bytes([0, orientation, 0, 0])
    return b"Exif\0\0MM\0*\0\0\0\x08\0\x01" + entry + bytes(4)


ODD_FILES = {
    3: encoded(photo(50, 40), "PNG"),
    11: encoded(photo(50, 60), progressive=True),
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
def test_every_source_with_odd_and_bad_files(tmp_path, stretched, source, last):
    data = source(tmp_path, ODD_FILES | BAD_FILES)
    options = {"last": last, "on_error": "skip"}
    expected = ordinary(data, **options)
    assert outcome(loader_of(data, **options)) == expected
    assert len(stretched) > 15
    assert ordinary(data, seed=1, **options) != expected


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
def test_pipelines_and_options(tmp_path, stretched, pipeline, options):
    data, options = records(tmp_path, ODD_FILES), options | {"on_error": "skip"}
    expected = ordinary(data, pipeline, **options)
    assert not isinstance(expected[0][-1], str)
    assert outcome(loader_of(data, pipeline, **options)) == expected
    assert stretched


def test_a_bad_sample_raises_when_its_batch_is_due(tmp_path, stretched):
    data = folder(tmp_path, {40: FILES[40][:900]})
    batches, _ = found = outcome(loader_of(data, shuffle=False))
    assert len(batches) == 9 and "sample 40" in batches[-1] and stretched
    assert found == ordinary(data, shuffle=False)


@pytest.mark.parametrize("prefetch", [0, 3])
def test_an_order_that_fails_in_a_later_epoch_fails_no_sooner(tmp_path, stretched, prefetch):
    data, orders = folder(tmp_path), [np.arange(40)] * 16
    batches, _ = outcome(loader_of(data, order=orders.__getitem__, epochs=None, prefetch=prefetch))
    assert len(batches) == 16 * 8 + 1 and "IndexError" in batches[-1] and stretched


def flip_a_bit(path):
    content = bytearray((path / "part-1").read_bytes())
    content[content.rindex(FILES[-1][-40:])] ^= 1
    (path / "part-1").write_bytes(content)


def other_shape_of_equal_length(path):
    write(path / "class4/42.jpg", encoded(photo(9, 30)).ljust(len(FILES[42]), b"\0"))


def other_last_label(path):
    pairs = ([(f"{n}.jpg", f), (f"{n}.cls", str(n + n // 42))] for n, f in enumerate(FILES))
    write_tar(path / "part.tar", itertools.chain(*pairs))


def last_shard(path):
    return max((path / "store").glob("*tfrecord*"))


def flip_a_stored_bit(path):
    content = bytearray(last_shard(path).read_bytes())
    content[-20] ^= 1
    last_shard(path).write_bytes(content)


def other_sound_record(path):
    """Only the store's index can tell."""
    flip_a_stored_bit(path)
    content, start = last_shard(path).read_bytes(), 0
    while (end := start + 16 + int.from_bytes(content[start : start + 8], "little")) < len(content):
        start = end
    last_shard(path).write_bytes(content[:-4] + masked_crc(content[start + 12 : -4]))


def shorten_the_store(path):
    os.truncate(last_shard(path), last_shard(path).stat().st_size - 9)


STORE_CHANGES = [flip_a_stored_bit, other_sound_record, shorten_the_store]


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (folder, lambda path: os.remove(path / "class4/42.jpg")),
        (folder, lambda path: os.truncate(path / "class4/42.jpg", 700)),
        (folder, lambda path: write(path / "class4/42.jpg", encoded(photo(200, 90)))),
        (folder, other_shape_of_equal_length),
        *itertools.product([packed_store, pixel_store], STORE_CHANGES),
    ],
)
def test_a_file_that_changes_after_it_was_skimmed_is_taken_as_it_is_now(
    tmp_path, stretched, source, change
):
    data = source(tmp_path)
    options = {"shuffle": False, "epochs": 1, "on_error": "skip"}
    before, batches = ordinary(data, **options), iter(loader_of(data, **options))
    first = [frozen(next(batches)) for _ in range(6)]
    assert stretched
    change(tmp_path)
    rest, said = outcome(batches)
    assert (first + rest, said) == ordinary(data, **options) != before


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (tar, other_last_label),
        (records, flip_a_bit),
        (records, lambda path: os.truncate(path / "part-1", os.stat(path / "part-1").st_size - 9)),
    ],
)
def test_a_shard_that_changes_after_it_was_skimmed_ends_the_pass(
    tmp_path, stretched, source, change
):
    data = source(tmp_path)
    options = {"shuffle": False, "epochs": 1, "on_error": "skip"}
    (before, _), batches = ordinary(data, **options), iter(loader_of(data, **options))
    first = [frozen(next(batches)) for _ in range(6)]
    assert stretched
    change(tmp_path)
    (*rest, error), said = outcome(batches)
    assert first + rest == before[: 6 + len(rest)] and "has changed since" in error and not said


@pytest.mark.parametrize("change", STORE_CHANGES)
@pytest.mark.parametrize("check_crc", [True, False])
def test_a_store_that_changes_before_it_is_skimmed(tmp_path, stretched, change, check_crc):
    pixel_store(tmp_path)
    data = fl.open(tmp_path / "store", check_crc=check_crc)
    options = {"shuffle": False, "pipeline": [fl.Decode(), fl.Resize((32, 32))]}
    before = ordinary(data, **options)
    change(tmp_path)
    assert outcome(loader_of(data, **options)) == ordinary(data, **options) != before
    assert stretched


@pytest.mark.parametrize(
    ("fields", "options", "skims"),
    [
        ({"weight": np.arange(COUNT * 2, dtype="f4").reshape(-1, 2)}, {}, True),
        ({"weight": np.arange(COUNT) / 3}, {}, False),
        ({"tags": [np.arange(1 + n // 20) for n in range(COUNT)]}, {}, False),
        ({"note": [str(n) for n in range(COUNT)]}, {}, False),
        ({}, {"compression": "zlib"}, False),
    ],
)
def test_stores_with_other_fields_or_compression(tmp_path, stretched, fields, options, skims):
    images = np.stack([photo(20, 24, seed=n) for n in range(COUNT)])
    data = fl.prepare(fl.from_arrays(images, **fields), to=tmp_path / "store", **options)
    assert outcome(loader_of(data)) == ordinary(data)
    assert bool(stretched) == skims


def test_skimming_gives_the_fields_and_sizes_of_a_fetch(tmp_path):
    data, everything = records(tmp_path, ODD_FILES), np.arange(COUNT)
    skimmed, fetched = data.skim(everything), data.fetch(everything, Arena())
    for name in data.fields:
        assert frozen(list(skimmed.fields[name])) == frozen(list(fetched.fields[name]))
    headers = skimmed.images[0].headers.T.tolist()
    assert [n for n, header in enumerate(headers) if not header[0]] == [3, 11]
    assert [headers[n] for n in (12, 20, 21)] == [[50, 60, 3, 1], [44, 61, 1, 1], [44, 61, 3, 6]]


def test_files_that_go_to_pillow_are_not_skimmed(tmp_path):
    data = folder(tmp_path, dict.fromkeys(range(COUNT), ODD_FILES[3]))
    assert data.skim(np.arange(100) % COUNT) is None


def test_your_own_code_is_not_run_further_ahead(tmp_path, stretched):
    assert len(list(loader_of(folder(tmp_path), [TRAIN, fl.Map(np.fliplr)]))) == 27
    assert len(list(loader_of(fl.from_sequence([(file, 0) for file in FILES])))) == 27
    assert not stretched


def test_a_forked_child_goes_on_with_a_stretch(tmp_path, stretched):
    data = folder(tmp_path)
    expected, batches = ordinary(data)[0], iter(loader_of(data, threads=2))
    first = [frozen(next(batches)) for _ in range(9)]
    if not (child := os.fork()):
        try:
            os._exit(first + outcome(batches)[0] != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert first + outcome(batches)[0] == expected and stretched


def test_python_does_nothing_for_each_sample_and_little_for_each_batch(tmp_path):
    def calls_a_batch(batch_size):
        data = records(tmp_path / str(batch_size)).select(np.arange(10**5) % COUNT)
        batches = iter(loader_of(data, batch_size=batch_size))
        calls = []
        threading.setprofile(lambda *_: calls.append(1))  # The workers' only.
        try:
            sum(1 for _ in itertools.islice(batches, 4096 // batch_size))
        finally:
            threading.setprofile(None)
        calls.clear()
        sum(1 for _ in itertools.islice(batches, 4096 // batch_size))
        return len(calls) / (4096 // batch_size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "can_stretch", lambda maker: False)
        few, many = calls_a_batch(64), calls_a_batch(128)
    assert many < 1.05 * few
    assert calls_a_batch(127) < many / 5


def test_batches_keep_their_own_memory(tmp_path, stretched):
    data = folder(tmp_path)
    assert list(map(frozen, list(loader_of(data)))) == ordinary(data)[0] and stretched


def test_joined_data_with_unlike_labels(stretched):
    images = np.zeros((COUNT, 4, 4, 3), np.uint8)
    data = fl.from_arrays(images, np.arange(COUNT)) + fl.from_arrays(images[:2], [0.5, 1.5])
    assert outcome(loader_of(data, None)) == ordinary(data, None)


def test_files_that_the_core_gives_up_on_do_not_double_the_work(tmp_path, stretched, monkeypatch):
    data = folder(tmp_path, {n: FILES[n][:900] for n in range(0, COUNT, 5)})
    pipeline = [fl.Decode(), fl.Resize((8, 8))]
    options = {"shuffle": False, "epochs": 6, "on_error": "skip"}
    expected, submit, jobs = ordinary(data, pipeline, **options), threads.Threads.submit, []
    monkeypatch.setattr(threads.Threads, "submit", lambda *a: jobs.append(1) or submit(*a))
    assert outcome(loader_of(data, pipeline, **options)) == expected
    assert len(expected[0]) < len(jobs) <= len(expected[0]) + 2


def traced_megabytes(loader, batches):
    tracemalloc.start()
    try:
        sum(1 for _ in itertools.islice(loader, batches))
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


def test_large_fields_are_not_gathered_far_ahead(stretched):
    data = fl.from_arrays(np.zeros((64, 4, 4, 3), np.uint8), depth=np.zeros((64, 128, 128), "f4"))
    assert traced_megabytes(loader_of(data, None, batch_size=16, epochs=None), 100) < 16


def test_short_epochs_that_wait_do_not_keep_their_whole_orders(stretched):
    data = fl.from_arrays(np.zeros((50_000, 1, 1, 3), np.uint8))
    loader = loader_of(data, None, epochs=None, steps_per_epoch=2, weights=np.ones(len(data)))
    assert traced_megabytes(loader, 20) < 8 and stretched
