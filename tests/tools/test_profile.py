"""Profiles of real, tiny datasets."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from pictures import encoded, jpegs, noise, photo

import feedline as fl
from feedline.cache import catalogue
from feedline.tools.profiling import cold, running, sample

STEPS = fl.Pipeline(fl.Decode(), fl.Resize((24, 24)), fl.Rescale(-1, 1), fl.RandomCrop(16))
QUICK = {"seconds": 0, "runs": 1, "threads": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number, file in enumerate(jpegs(12)):
        (folder / "ab"[number % 2]).mkdir(exist_ok=True)
        (folder / "ab"[number % 2] / f"{number}.jpg").write_bytes(file)
    return folder


@pytest.fixture
def data(folder):
    return fl.open(folder)


@pytest.fixture(scope="module")
def found(folder):
    return fl.profile(fl.open(folder), STEPS, seconds=0.01, runs=2, samples=6, tag="ssd")


def first_images(loader):
    batch = loader.peek()
    return batch["image"][np.argsort(batch["index"])]


def assert_each_applies(found, data, pipeline, monkeypatch, tmp_path):
    """Both ways to apply a strategy give the uncached bits."""
    expected = first_images(fl.Loader(data, pipeline, batch_size=64))
    for number, result in enumerate(found):
        cached = fl.Loader(data, pipeline, batch_size=64, cache=result)
        assert np.array_equal(first_images(cached), expected)
        (tmp_path / f"run-{number}").mkdir()
        monkeypatch.chdir(tmp_path / f"run-{number}")
        exec(result.code, names := {"fl": fl, "data": data, "pipeline": pipeline})
        assert np.array_equal(first_images(names["loader"]), expected)


def test_every_split_up_to_the_first_random_step_is_run(found):
    assert {result.name: result.cache for result in found} == {
        "fully-online": "fully-online",
        "concatenated": "concatenated",
        "indexed": "indexed",
        "1-decode": "after-1",
        "2-resize": "after-2",
        "3-rescale": "after-3",
    }
    assert [step.name for step in found.steps] == [
        "reading",
        *(type(step).__name__ for step in STEPS),
    ]
    for result in found:
        runs = [run for run in found.runs if run.id == result.id]
        speeds = [run.images / run.seconds for run in runs]
        assert len(runs) == 2 and all(run.images >= 6 and run.read_bytes > 0 for run in runs)
        assert result.images_per_s == pytest.approx(np.mean(speeds))
        assert result.images_per_s_std == pytest.approx(np.std(speeds, ddof=1))
        assert (result.offline_seconds > 0) == (result.name != "fully-online")
        assert result.cpu_us_per_image > 0 and result.peak_memory_bytes > 1e7
        assert {moment.run for moment in found.system if moment.id == result.id} == {0, 1}
        assert (result.samples, result.dataset_samples, result.tag) == (6, 12, "ssd")


def test_sizes_are_those_of_the_whole_dataset(found, data):
    source = sum(len(one["image"]) for one in data)
    assert found["fully-online"].stored_bytes == pytest.approx(source, rel=0.1)
    assert found["fully-online"].extra_bytes == 0
    assert found["2-resize"].stored_bytes == pytest.approx(12 * 24 * 24 * 3, rel=0.03)
    assert found["3-rescale"].stored_bytes == pytest.approx(12 * 24 * 24 * 3 * 4, rel=0.03)
    indexed = found["indexed"]
    assert indexed.stored_bytes == indexed.source_bytes + indexed.extra_bytes


def test_every_strategy_can_be_applied(found, data, monkeypatch, tmp_path):
    assert_each_applies(found, data, STEPS, monkeypatch, tmp_path)


def test_all_tables_are_saved_and_loaded(found, tmp_path):
    paths = {"runs": tmp_path / "runs.csv", "system": tmp_path / "system.csv"}
    found.to_csv(tmp_path / "p.csv", **paths)
    loaded = fl.Profile.from_csv(tmp_path / "p.csv", **paths)
    assert (loaded.results, loaded.runs, loaded.system) == (found.results, found.runs, found.system)


def test_a_strategys_name_works_as_a_cache(found, data):
    for result in found:
        by_name, by_result = (
            fl.Loader(data, STEPS, batch_size=4, cache=cache, cache_budget="1MB").explain()
            for cache in (result.name, result)
        )
        assert by_name == by_result


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("reading", ["cold", "warm", "memory"])
def test_a_pure_function_does_not_run_while_its_result_is_timed(data, reading):
    steps = fl.Pipeline(fl.Decode(), fl.Map(slow, pure=True), fl.RandomCrop(8))
    found = fl.profile(data[:4], steps, strategies=[2], reading=reading, **QUICK)
    result = found["2-map-slow"]
    assert result.read_us + result.python_us < 20_000 <= found["fully-online"].python_us
    # A loader would keep it in memory, where a whole dataset's may not fit.
    assert ("fl.prepare" in result.code) == (reading != "memory")


def slow(image):
    time.sleep(0.02)
    return image


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_arrays_are_read_cold_from_a_store():
    found = fl.profile(
        fl.from_arrays(jpegs(4)), STEPS, strategies=[2], reading=["cold", "warm"], **QUICK
    )
    assert {(r.reading, r.shards) for r in found if r.after} == {("cold", 1), ("warm", None)}


def test_the_cache_and_stores_can_be_compared(data):
    found = fl.profile(data, STEPS, strategies=["index", 2], shards=[None, 2], **QUICK)
    assert {(result.name, result.shards) for result in found} == {
        ("fully-online", None),
        ("indexed", None),
        ("2-resize", None),
        ("2-resize", 2),
    }


def test_settings_are_crossed(data, monkeypatch, tmp_path):
    settings = {"threads": [1, 2], "compression": [None, "GZIP"], "reading": ["warm", "memory"]}
    found = fl.profile(data, STEPS, strategies=[3], **QUICK | settings)
    stored = [result for result in found if result.after]
    assert len({(r.threads, r.compression, r.reading) for r in stored}) == len(stored) == 8
    assert len(found) == 10
    sizes = {result.compression: result.stored_bytes for result in stored}
    assert 0 < sizes["gzip"] < sizes["none"] * 0.7
    one_thread = [result for result in stored if result.threads == 1]
    assert_each_applies(one_thread, data, STEPS, monkeypatch, tmp_path)


def test_stores_have_the_shards_and_compression_asked_for(data, monkeypatch):
    made = []

    def prepare(*arguments, to, **options):
        store = fl.prepare(*arguments, to=to, **options)
        made.append((len(list(to.glob("*.tfrecord"))), options["compression"]))
        return store

    monkeypatch.setattr(running, "prepare", prepare)
    settings = {"shards": [1, 3], "compression": ["zlib", "zstd"]}
    fl.profile(data, STEPS, strategies="concatenated", **QUICK | settings)
    assert made == [(1, "zlib"), (1, "zstd"), (3, "zlib"), (3, "zstd")]


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_cold_runs_read_the_device_or_say_that_they_did_not(data, folder, monkeypatch, tmp_path):
    def problems(**options):
        found = fl.profile(data, STEPS, strategies=[2], directory=tmp_path, **QUICK | options)
        return [result.problem for result in found]

    evicted, evict = [], cold.evict
    monkeypatch.setattr(cold, "evict", evicted.extend)
    assert problems() == ["", ""] and not evicted
    warm = problems(reading="cold", samples=5, shards=1)
    assert all("could not be evicted" in text for text in warm)
    assert len({path for path in evicted if path.is_relative_to(folder)}) == 5
    assert all(path.is_relative_to(folder) or path.is_relative_to(tmp_path) for path in evicted)

    kind = subprocess.run(["stat", "-fc", "%T", folder], capture_output=True, text=True).stdout
    if not kind.startswith(("ext", "xfs")):
        pytest.skip("the temporary folder may not be on a disk")
    monkeypatch.setattr(cold, "evict", evict)
    assert problems(reading="cold", runs=2) + problems(reading="cold", shards=2) == [""] * 4


def test_a_warning_where_only_the_sample_fits_in_memory(data, monkeypatch):
    monkeypatch.setattr(running, "free_memory", lambda: 60_000)
    with pytest.warns(fl.DataWarning, match="the whole of 3-rescale will not"):
        fl.profile(data, STEPS, strategies=[2, 3], samples=0.5, **QUICK)


def test_time_goes_to_the_step_that_took_it(data):
    def spin(image):
        until = time.thread_time() + 0.003
        while time.thread_time() < until:
            pass
        return image

    steps = fl.Pipeline(fl.Map(bytes), fl.Decode(), fl.Map(spin), fl.Resize((8, 8)))
    with pytest.warns(fl.DataWarning, match="step 1 .* not declared pure"):
        found = fl.profile(data, steps, samples=3, **QUICK)
    assert {result.name for result in found} == {"fully-online", "concatenated"}
    assert max(found.steps, key=lambda step: step.microseconds).name == "Map spin"
    assert found.best.python_us >= 3000


def test_a_pipeline_with_its_own_source_and_names(folder):
    pixels, file = fl.Spec([None, None, 3], "uint8"), fl.Spec([], "bytes")
    pipeline = fl.Pipeline.from_steps(
        [
            {"name": "list files", "type": "source", "op": str(folder), "output_schema": file},
            {"name": "Decode Image", "op": fl.Decode(), "output_schema": pixels},
            {"name": "flip", "op": fl.Map(np.flipud, pure=True), "output_schema": pixels},
            {"name": "crop", "op": fl.RandomCrop(8), "output_schema": fl.Spec([8, 8, 3], "uint8")},
        ]
    )
    found = fl.profile(pipeline, strategies=["1-decode-image", "after-2"], **QUICK)
    assert found["2-flip"].shards == 1 and found["1-decode-image"].shards is None
    assert [step.name for step in found.steps] == ["reading", "Decode Image", "flip", "crop"]


PICTURES = [photo(20, 20, seed=n) for n in range(4)]
RESIZED = [fl.Decode(), fl.Resize((12, 12))]


@pytest.mark.parametrize(
    ("data", "steps", "stores"),
    [
        (fl.from_arrays(np.stack(PICTURES)), [fl.Resize((12, 12)), fl.RandomCrop(8)], set()),
        (fl.from_arrays(PICTURES, mask=[p[..., 0] for p in PICTURES]), RESIZED, {"2-resize"}),
        (fl.from_sequence(PICTURES), RESIZED, {"concatenated", "1-decode", "2-resize"}),
        (fl.from_arrays(jpegs(4)), [fl.Views(2, *RESIZED, fl.RandomCrop(8))], set()),
        (fl.from_arrays(jpegs(4), label=[0, 1, 0, 1]), [*RESIZED, fl.MixUp(num_classes=2)], set()),
    ],
)
def test_other_kinds_of_data_and_pipelines(data, steps, stores):
    found = fl.profile(data, fl.Pipeline(steps), **QUICK)
    assert {result.name for result in found if result.shards} == stores
    assert len(found) > 2 and len(found.steps) == len(steps) + 1
    for result in found:
        assert len(fl.Loader(data, fl.Pipeline(steps), batch_size=4, cache=result).peek()["index"])


def test_bad_samples_are_named_and_left_out():
    data = fl.from_arrays([*jpegs(3), b"not an image"])
    with pytest.warns(fl.DataWarning, match=r"1 of the 4 .* sample 3 \(row 3\): \w"):
        assert fl.profile(data, STEPS, strategies=[2], **QUICK).best.samples == 3
    with pytest.raises(fl.SampleError):
        fl.profile(data[3:], STEPS, **QUICK)


def test_the_sample_has_its_share_of_the_large_files():
    files = [encoded(noise(side, side), "PNG") for side in [16] * 45 + [160] * 5]
    data = fl.from_arrays(files)
    for seed in range(4):
        drawn = sample.draw(data, STEPS, sample.shuffled(data, seed), 10, 1)
        assert drawn.source_bytes * 5 == sum(map(len, files))


def test_the_default_sample_keeps_to_its_room(data, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_BYTES", 24 * 24 * 3 * 4 * 7)
    assert fl.profile(data, STEPS, strategies=[3], **QUICK).best.samples == 7


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzma"},
        {"reading": "hot"},
        {"threads": []},
        {"shards": [1, 0]},
        {"samples": 1.5},
        {"runs": 0},
        {"batch_size": 0},
        {"weights": (1, 1)},
    ],
)
def test_bad_arguments_are_refused(data, options):
    with pytest.raises(fl.FeedlineError, match=next(iter(options))):
        fl.profile(data, STEPS, **options)


def test_other_mistakes_are_explained(data, folder):
    with pytest.raises(fl.FeedlineError, match=r"allow: fully-online, .*3-rescale\. "):
        fl.profile(data, STEPS, strategies=4)
    with pytest.raises(fl.FeedlineError, match="no source"):
        fl.profile(STEPS)
    with pytest.raises(fl.FeedlineError, match="directory="):
        fl.profile(data, STEPS, directory=folder / "a" / "0.jpg")


def test_nothing_is_left_behind(data, monkeypatch, tmp_path):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path))
    threads = threading.active_count()
    fl.profile(data, STEPS, strategies=[2], compression=["none", "zlib"], **QUICK)
    assert not os.listdir(tmp_path) and threading.active_count() <= threads


def command(folder, tmp_path, *arguments):
    (tmp_path / "steps.py").write_text(
        "from feedline import *\nsteps = Pipeline(Decode(), RandomResizedCrop(8))"
    )
    start = [sys.executable, "-m", "feedline", "profile", folder, "--pipeline", "steps.py:steps"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*start, *arguments], cwd=tmp_path, **pipes)


def test_what_a_killed_profile_leaves_can_be_cleared(folder, tmp_path):
    cache = tmp_path / "cache"
    (cache / "feedline-profile-my-notes" / "notes").mkdir(parents=True)
    with command(folder, tmp_path, "--seconds", "60", "--directory", cache) as process:
        while not list(cache.glob("*/strategy-*")) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert [entry.kind for entry in catalogue.clear(cache, [])] == ["a profile's files"]
    assert os.listdir(cache) == ["feedline-profile-my-notes"]


def test_the_command_saves_reports_and_ranks_them_again(folder, tmp_path):
    quick = "--seconds 0 --runs 1 --threads 1,2 --strategies 1 --samples 0.5 --json"
    out, errors = command(
        folder, tmp_path, *f"{quick} --html p.html --csv p.csv".split()
    ).communicate()
    assert errors == "" and len(json.loads(out)["results"]) == 4
    assert "<svg" in (tmp_path / "p.html").read_text()
    out, _ = command(folder, tmp_path, "--load", "p.csv", "--budget", "0").communicate()
    assert "1-decode (over budget)" in out and "\nfully-online, threads" in out
    refused = command(folder, tmp_path, "--compression", "lzma")
    assert refused.communicate()[1].count("\n") == 1 and refused.returncode == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_cleans_up(stop, folder, tmp_path):
    arguments = "--directory scratch --strategies 1 --threads 1 --seconds 0.05 --runs 9"
    process = command(folder, tmp_path, *arguments.split())
    while not list(tmp_path.glob("scratch/*/*/samples/*")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + stop and not os.listdir(tmp_path / "scratch")
