"""A cache changes no bit, and never serves what is random, stale or damaged."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from pictures import encoded, jpegs, noise, photo

import feedline as fl
from feedline import _native
from feedline.cache import caching
from feedline.cache.blobs import Blobs
from feedline.cache.choose import Room, Trial, choose
from feedline.util.sizes import byte_count

pytestmark = pytest.mark.usefixtures("cache_folder")

COUNT = 24
PRESTO = fl.Pipeline(fl.Decode(), fl.Resize(24), fl.Rescale(-1, 1), fl.RandomCrop(20))


@pytest.fixture(scope="module")
def files():
    kinds = ["JPEG", "JPEG", "PNG"]
    return [encoded(photo(150 + n, 200 - n, seed=n), kinds[n % 3]) for n in range(COUNT)]


@pytest.fixture
def root(tmp_path, files):
    for number, file in enumerate(files):
        (tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / "ab"[number % 2] / f"{number:02}.jpg").write_bytes(file)
    return tmp_path / "data"


def run(data, pipeline=PRESTO, **options):
    """Every batch of two epochs, and the loader."""
    options = {"batch_size": 5, "shuffle": True, "epochs": 2} | options
    loader = fl.Loader(data, pipeline, **options)
    return [
        {name: np.array(value).tobytes() for name, value in batch.items()} for batch in loader
    ], loader


def hits(loader):
    return loader.stats()["cache_hits"]


def cache_files(folder):
    return [path for path in (folder / "samples").iterdir() if not path.suffix]


PIPELINES = {
    "presto": PRESTO,
    "train": fl.recipes.imagenet(size=16),
    "eval": fl.recipes.imagenet(train=False, size=16),
    "floats": fl.Pipeline(
        fl.Decode(), fl.ToDtype("float16", scale=True), fl.Resize(20), fl.RandomCrop(9)
    ),
    "views": fl.Pipeline(
        fl.Views([fl.recipes.imagenet(size=9), fl.recipes.imagenet(size=12)], stack=None),
        fl.Resize((8, 8)),
    ),
    "function": fl.Pipeline(fl.Decode(), fl.Map(np.flipud, pure=True), fl.RandomResizedCrop(8)),
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("cache", ["auto", "memory", "concatenated", "after-1"])
def test_a_cache_gives_the_uncached_bits(root, name, cache):
    expected, _ = run(fl.open(root), PIPELINES[name])
    batches, loader = run(fl.open(root), PIPELINES[name], cache=cache, prefetch=0)
    assert batches == expected
    assert hits(loader) >= COUNT


@pytest.mark.parametrize("name", ["presto", "floats", "function"])
@pytest.mark.parametrize("steps", [2, 3])
def test_every_later_cut_gives_them_too(root, name, steps):
    if (name, steps) == ("function", 3):
        with pytest.raises(ValueError, match="random"):
            run(fl.open(root), PIPELINES[name], cache="after-3")
    else:
        assert (
            run(fl.open(root), PIPELINES[name], cache=f"after-{steps}")[0]
            == run(fl.open(root), PIPELINES[name])[0]
        )


def test_uint8_is_kept_and_explained(root, cache_folder):
    _, loader = run(fl.open(root), cache=True)
    assert "cache: after-2 keeps the result of Decode(), Resize(24) in" in loader.explain()
    assert "fully-online:" in loader.explain()
    (file,) = cache_files(cache_folder)
    assert file.stat().st_size < COUNT * 24 * 32 * 3 + 4096


def test_a_sample_that_two_ranks_make_at_once_is_kept_once(tmp_path):
    first, second = (Blobs.at(tmp_path / "cache", 3, 1 << 20) for _ in range(2))
    first.add(1, 7, b"made twice")
    size = first.size()
    first.add(1, 7, b"made twice")
    second.add(1, 7, b"made twice")
    assert first.size() == size
    second.add(1, 8, b"changed")
    assert first.size() == size + len(b"changed")


def test_nothing_is_kept_past_a_random_step_or_an_impure_function(root):
    calls = []
    pipeline = fl.Pipeline(
        fl.Decode(), fl.Map(lambda image: calls.append(1) or image), fl.Resize((8, 8))
    )
    loader = fl.Loader(fl.open(root), pipeline, batch_size=8, cache="memory")
    list(loader)
    calls.clear()
    list(loader)
    assert len(calls) == COUNT
    with pytest.raises(ValueError, match="not declared pure"):
        run(fl.open(root), pipeline, cache="after-3")


def test_an_edited_pure_function_is_not_served_from_an_earlier_run(root):
    for level in (1, 2):
        pipeline = fl.Pipeline(
            fl.Decode(), fl.Resize((4, 4)), fl.Map(lambda image, n=level: image * 0 + n, pure=True)
        )
        assert (
            fl.Loader(fl.open(root), pipeline, batch_size=4, cache="after-3").peek()["image"]
            == level
        ).all()


def test_a_users_own_step_is_kept_in_memory_only(root):
    class Mine(fl.Resize):
        pass

    _, loader = run(fl.open(root), fl.Pipeline(fl.Decode(), Mine((8, 8))), cache="after-2")
    assert "in this process's memory" in loader.explain()


def test_a_later_run_and_another_process_find_the_cache(root):
    script = "import pickle, sys; list(pickle.load(sys.stdin.buffer))"
    ranks = [
        fl.Loader(fl.open(root), PRESTO, batch_size=4, shard=(rank, 2), cache="auto")
        for rank in range(2)
    ]
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) for _ in ranks
    ]
    for process, loader in zip(processes, ranks, strict=True):
        process.stdin.write(pickle.dumps(loader))
        process.stdin.close()
    assert [process.wait(100) for process in processes] == [0, 0]
    batches, loader = run(fl.open(root), cache="auto")
    assert hits(loader) == 2 * COUNT
    assert batches == run(fl.open(root))[0]


def test_a_part_is_kept_where_the_whole_does_not_fit(root, cache_folder):
    batches, loader = run(fl.open(root), cache="auto", cache_budget="30kB")
    assert batches == run(fl.open(root))[0]
    assert 0 < hits(loader) < COUNT
    assert 20_000 < cache_files(cache_folder)[0].stat().st_size <= 30_000


def test_a_budget_of_nothing_keeps_nothing(root):
    _, loader = run(fl.open(root), cache="auto", cache_budget=0)
    assert hits(loader) == 0
    assert "holds no sample" in loader.explain()


@pytest.mark.parametrize("cache", ["auto", "memory"])
def test_a_changed_file_is_seen_at_once(root, cache):
    path = root / "a" / "00.jpg"
    path.write_bytes(encoded(noise(30, 30, seed=1), "BMP"))
    loader = fl.Loader(fl.open(root), PRESTO, batch_size=COUNT, cache=cache)
    before, status = loader.peek()["image"], path.stat()
    path.write_bytes(encoded(noise(30, 30, seed=2), "BMP"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = loader.peek()["image"]
    assert np.array_equal(after, fl.Loader(fl.open(root), PRESTO, batch_size=COUNT).peek()["image"])
    assert not np.array_equal(after[0], before[0])
    path.unlink()
    with pytest.raises(fl.SampleError, match=r"00\.jpg"):
        loader.peek()


def test_a_changed_step_or_kernel_gets_a_cache_of_its_own(root, monkeypatch):
    run(fl.open(root), cache="after-2")
    other = fl.Pipeline(fl.Decode(), fl.Resize(24, "bicubic"), fl.RandomCrop(20))
    assert hits(run(fl.open(root), other, cache="after-2", epochs=1)[1]) == 0
    same_start = fl.Pipeline(fl.Decode(), fl.Resize(24), fl.RandomResizedCrop(8))
    assert hits(run(fl.open(root), same_start, cache="after-2", epochs=1)[1]) == COUNT
    monkeypatch.setattr(_native, "KERNEL_VERSION", -1)
    assert hits(run(fl.open(root), cache="after-2", epochs=1)[1]) == 0


def test_a_cache_of_stale_samples_is_begun_again(root, cache_folder):
    run(fl.open(root), cache="after-2", epochs=1)
    size = cache_files(cache_folder)[0].stat().st_size
    for path in root.glob("*/*"):
        path.touch()
    run(fl.open(root), cache="after-2", epochs=1)
    assert cache_files(cache_folder)[0].stat().st_size == size


@pytest.mark.parametrize("damage", ["header", "table", "pixels", "cut", "empty"])
def test_a_damaged_cache_is_mended(root, cache_folder, damage):
    expected, _ = run(fl.open(root), cache="after-2")
    (path,) = cache_files(cache_folder)
    data = bytearray(path.read_bytes())
    places = {
        "header": range(5),
        "table": range(2048, 2048 + 32 * 4, 7),
        "pixels": range(4000, len(data), 5001),
    }
    for place in places.get(damage, ()):
        data[place] ^= 0x40
    path.write_bytes(data[: {"cut": len(data) // 2, "empty": 0}.get(damage)])
    assert run(fl.open(root), cache="after-2")[0] == expected
    assert hits(run(fl.open(root), cache="after-2")[1]) == 2 * COUNT


def test_a_full_disk_only_stops_the_filling(root, monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Blobs, "_append", no_space)
    assert run(fl.open(root), cache="after-2")[0] == run(fl.open(root))[0]


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_bad_samples_are_treated_alike(root, last):
    (root / "b" / "03.jpg").write_bytes(b"")
    options = {"on_error": "skip", "last": last}
    assert run(fl.open(root), cache="auto", **options)[0] == run(fl.open(root), **options)[0]


def test_masks_and_boxes_follow_cached_images(files):
    images = [fl.Pipeline(fl.Decode())(file) for file in files]
    boxes = [np.float32([[0.1, 0.2, 0.8, 0.9]])] * COUNT
    data = fl.from_arrays(files, mask=[image[..., 0] // 64 for image in images], boxes=boxes)
    batches, loader = run(data, cache="memory")
    assert batches == run(data)[0]
    assert hits(loader) > 0


@pytest.mark.parametrize(
    "path", ["tfrecord/imagenet_gzip", "tfds/cifar10_parquet", "hf_parquet/imagenet", "cifar10_py"]
)
def test_other_formats(shared, path):
    data = fl.open(shared / path, split="train")[:12]
    batches, loader = run(data + data, cache="memory", prefetch=0)
    assert batches == run(data + data)[0]
    assert hits(loader) >= 24


def test_a_sequence_may_change_and_is_not_cached():
    _, loader = run(fl.from_sequence([(noise(30, 30), 1)] * 6), cache="auto")
    assert hits(loader) == 0
    assert "cache: none" in loader.explain()


def test_the_command_lists_and_clears_only_what_is_ours(root, cache_folder):
    def command(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "feedline", "cache", *arguments, "--json"],
            capture_output=True,
            check=True,
        )
        return json.loads(done.stdout)["entries"]

    run(fl.open(root), cache="auto")
    (cache_folder / "samples" / "notes.txt").write_text("mine")
    (ours,) = (entry for entry in command("list") if entry["kind"] == "samples")
    assert "Resize(24)" in ours["about"]
    assert command("clear", ours["name"][:8]) == [ours]
    assert command("clear")
    assert command("list") == []
    assert (cache_folder / "samples" / "notes.txt").exists()


@pytest.mark.parametrize(
    ("budget", "memory", "expected"),
    [
        (1e12, 1e12, "decoded"),
        (3e9, 1e12, "small"),
        (1e12, 1e9, "small"),
        (1e3, 1e12, "fully-online"),
    ],
)
def test_the_choice_weighs_budget_and_memory(budget, memory, expected):
    trials = [Trial("small", 800e-6, 2e3), Trial("decoded", 200e-6, 6e5)]
    assert (
        choose(Trial("fully-online", 1e-3, 0), trials, Room(10**6, budget, memory, 8))[0]
        == expected
    )


@pytest.mark.parametrize(
    ("text", "count"),
    [("50GB", 50e9), ("1.5 MiB", 1.5 * 2**20), ("2k", 2000), (7e3, 7000), ("12", 12)],
)
def test_budgets(text, count):
    assert byte_count("budget", text) == count


@pytest.mark.parametrize("option", ["cache_budget", "cache_dir"])
def test_a_budget_or_a_folder_without_a_cache_is_pointed_out(root, option, recwarn):
    fl.Loader(fl.open(root), PRESTO, batch_size=1, cache=False, **{option: "1GB"})
    assert not recwarn
    with pytest.warns(UserWarning, match='nothing is cached.*cache="auto"') as said:
        fl.Loader(fl.open(root), PRESTO, batch_size=1, **{option: "1GB"})
    assert said[0].filename == __file__


@pytest.mark.parametrize(
    "options", [{"cache": "disk"}, {"cache_budget": "1,5GB"}, {"cache_budget": -1}]
)
def test_bad_arguments(root, options):
    with pytest.raises(ValueError, match="cache"):
        fl.Loader(fl.open(root), PRESTO, batch_size=1, **options)


@pytest.mark.parametrize("strategy", ["after-1", "concatenated"])
def test_a_named_strategy_can_be_kept_in_memory(strategy, tmp_path):
    for number, file in enumerate(jpegs(4)):
        (tmp_path / f"{number}.jpg").write_bytes(file)
    data, steps = fl.open(tmp_path), fl.Pipeline(fl.Decode(), fl.RandomResizedCrop(8))
    folder = tmp_path / "unused"
    loader = fl.Loader(data, steps, batch_size=4, cache=f"{strategy}:memory", cache_dir=folder)
    assert loader.cache_bytes == 0
    list(loader)
    plain = fl.Loader(data, steps, batch_size=4)
    plain.set_epoch(1)
    assert (next(iter(loader))["image"] == plain.peek()["image"]).all()
    assert loader.stats()["cache_hits"] == 4 and not folder.exists()
    assert loader.cache_bytes > sum(len(sample["image"]) for sample in data)


def test_two_columns_of_one_parquet_file_are_different_data(tmp_path, files):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path = tmp_path / "pairs.parquet"
    pq.write_table(pa.table({"a": files[:4], "b": files[4:8], "c": files[8:12]}), path)
    for column in "ab":
        data = fl.open(path, image=column)
        assert run(data, cache="after-2")[0] == run(data)[0]
    assert len({fl.open(path, image="a", mask=mask).fingerprint() for mask in "bc"}) == 2


def test_samples_from_memory_among_files_stay_off_the_disk(tmp_path, files, cache_folder):
    (tmp_path / "one").mkdir()
    (tmp_path / "one" / "only.jpg").write_bytes(files[0])
    stored = fl.open(tmp_path / "one")
    data = stored + fl.from_arrays(files[1:4]) + stored
    batches, loader = run(data, cache="after-2", threads=1, prefetch=0)
    assert batches == run(data)[0] and cache_files(cache_folder)
    assert hits(loader) == 2


def test_ranks_divide_the_memory_when_a_function_keeps_the_cache_there(root, monkeypatch):
    monkeypatch.setattr(caching, "free_memory", lambda: 2_000_000)
    monkeypatch.setattr(caching, "local_ranks", lambda: 4)
    loader = run(fl.open(root), PIPELINES["function"], cache="after-2")[1]
    assert 100_000 < loader.cache_bytes <= 250_000


def test_a_forked_child_does_not_write_through_its_parents_lock():
    blobs = Blobs.in_memory(2, 1 << 20)
    if not (child := os.fork()):
        try:
            blobs.add(0, 1, b"child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    blobs.add(1, 1, b"parent")
    assert blobs.filled().tolist() == [1]


def test_auto_takes_batches_that_differ_in_shape():
    data = fl.from_arrays([encoded(photo(16, 24))] * 4 + [encoded(photo(24, 16))] * 4)
    options = {
        "pipeline": fl.Pipeline(fl.Decode(), fl.Resize(8)),
        "batch_size": 4,
        "shuffle": False,
    }
    assert run(data, cache="auto", **options)[0] == run(data, **options)[0]


def test_a_write_does_not_hide_that_the_cache_was_cut(tmp_path, monkeypatch):
    blobs = Blobs.at(tmp_path / "cache", 2, 1 << 20)
    blobs.add(0, 1, bytes([7]) * 5000)
    append = blobs._append

    def cut_first(data, offset):
        os.truncate(tmp_path / "cache", offset - 100)
        return append(data, offset)

    monkeypatch.setattr(blobs, "_append", cut_first)
    blobs.add(1, 1, bytes(5000))
    with pytest.raises(fl.FeedlineError, match="shrank"):
        blobs.require_intact()
