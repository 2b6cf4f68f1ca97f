import errno
import gzip
import json
import multiprocessing
import os
import pickle
import shutil

import pytest
from numbered import contents
from record_files import labelled, write_array_record, write_parquet, write_tfrecord
from servers import KEY, SECRET
from shard_data import SAMPLE_BYTES, SAMPLES, batches_of, bytes_asked, loader_of, write_shards
from slow_files import run_with_slow_files
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.io.cache import downloads

ON_DISK = 20_480  # One sample, in whole blocks.
SLOW_DISK = """
import sys
from numbered import contents
from shard_data import SAMPLES, batches_of, loader_of
import feedline as fl

url, folder = sys.argv[1:]
data = fl.open([f"{url}/{shard}.tfrecord" for shard in range(4)], cache_dir=folder)
expected = batches_of(data)
slow_down(folder)
with loader_of(data) as loader:
    assert contents(loader) == expected
    storage = loader.stats()["storage"]
assert (storage["requests"], storage["disk_cache_hits"]) == (0, SAMPLES), storage
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def kept(folder):
    return sorted(folder.glob("downloads/*/??/*"))


def in_processes(work, count):
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=work, args=[number]) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(90)
    assert [process.exitcode for process in processes] == [0] * count


def test_later_epochs_and_runs_make_no_request(open_shards, local_shards, proxy, folder):
    expected = batches_of(fl.open(local_shards), epochs=3)
    with loader_of(open_shards(cache_dir=folder), epochs=3) as loader:
        assert contents(loader) == expected
        assert bytes_asked(proxy) < 1.1 * SAMPLES * SAMPLE_BYTES
        assert str(folder) in loader.explain()
    again = pickle.loads(pickle.dumps(open_shards(cache_dir=folder)))
    with loader_of(again, epochs=3) as loader:
        assert contents(loader) == expected
        assert loader.stats()["storage"]["disk_cache_hits"] == 3 * SAMPLES
    assert not proxy.requests
    everything = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert KEY.encode() not in everything and SECRET.encode() not in everything


def test_a_slow_disk_serves_every_sample(web, tmp_path, folder):
    """The core then reads many files at once, and they arrive in any order."""
    write_shards(tmp_path)
    run_with_slow_files(tmp_path, SLOW_DISK, web.url, folder)


def test_nothing_is_kept_unless_asked(open_shards, folder, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder))
    batches_of(open_shards())
    assert not kept(folder)
    batches_of(open_shards(cache_budget="1GB"))
    assert len(kept(folder)) == SAMPLES


def test_a_dataset_beyond_the_limit_has_hits_every_epoch(open_shards, local_shards, folder):
    data, local = open_shards(cache_dir=folder, cache_budget=100 * ON_DISK), fl.open(local_shards)
    batches_of(data)
    for seed in (1, 2):
        with loader_of(data, seed=seed) as loader:
            assert contents(loader) == batches_of(local, seed=seed)
            assert loader.stats()["storage"]["disk_cache_hits"] == len(kept(folder)) == 100


def test_a_lower_limit_trims_the_cache(open_shards, folder):
    batches_of(open_shards(cache_dir=folder))
    batches_of(open_shards(cache_dir=folder, cache_budget=30 * ON_DISK))
    assert len(kept(folder)) == 30


def test_ranks_share_the_cache_and_its_limit(open_shards, local_shards, folder):
    data = open_shards(cache_dir=folder, cache_budget=150 * ON_DISK)

    def rank(number):
        options = {"shard": (number, 3), "epochs": 3, "batch_size": 4}
        assert batches_of(data, **options) == batches_of(fl.open(local_shards), **options)

    in_processes(rank, 3)
    assert 130 <= len(kept(folder)) <= 150


def test_a_new_version_is_read_and_takes_the_old_one_s_room(s3, open_shards, proxy, prefix, folder):
    options = {"cache_dir": folder, "cache_budget": SAMPLES * ON_DISK}
    batches_of(open_shards(**options))
    assert len(kept(folder)) == SAMPLES
    changed = write_shards(folder.with_name("changed"))
    shutil.copy(write_shards(folder.with_name("other"), seed=1000) / "1.tfrecord", changed)
    s3.put(changed / "1.tfrecord", f"{prefix}/1.tfrecord")
    data = open_shards(**options)
    assert batches_of(data, epochs=2) == batches_of(fl.open(changed), epochs=2)
    assert all("1.tfrecord" in request.target for request in proxy.requests)
    proxy.reset()
    batches_of(data)
    assert not proxy.requests


def test_an_open_dataset_keeps_its_samples(s3, open_shards, proxy, prefix, local_shards, folder):
    options = {"cache_dir": folder, "cache_budget": SAMPLES * ON_DISK}
    first = open_shards(**options)
    batches_of(first)
    before = kept(folder)
    other = s3.put(local_shards, f"{prefix}-other")
    batches_of(fl.open(other, storage_options=proxy.options, **options))
    assert kept(folder) == before


def test_damaged_entries_are_read_again_and_mended(open_shards, local_shards, proxy, folder):
    data, expected = open_shards(cache_dir=folder), batches_of(fl.open(local_shards))
    batches_of(data)
    cut, zeroed, flipped, gone = kept(folder)[:4]
    os.truncate(cut, 1000)
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    flipped.write_bytes(flipped.read_bytes().replace(b"JFIF", b"JFIG"))
    gone.unlink()
    for reads in (4, 0):
        proxy.reset()
        assert batches_of(data) == expected
        assert round(bytes_asked(proxy) / SAMPLE_BYTES) == reads


def test_a_full_disk_is_harmless(open_shards, local_shards, folder, monkeypatch):
    writev, room = os.writev, iter(range(50))

    def filling_up(handle, parts):
        if next(room, None) is None:
            os.write(handle, parts[0][:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return writev(handle, parts)

    monkeypatch.setattr(downloads.os, "writev", filling_up)
    data = open_shards(cache_dir=folder)
    assert batches_of(data, epochs=2) == batches_of(fl.open(local_shards), epochs=2)
    assert len(kept(folder)) == 50
    assert int(next(folder.glob("downloads/*/size")).read_text()) == 50 * ON_DISK


def test_a_folder_that_cannot_be_made_is_a_warning(open_shards, local_shards, folder):
    folder.write_text("a file")
    with pytest.warns(fl.DataWarning, match="not cached"):
        assert batches_of(open_shards(cache_dir=folder)) == batches_of(fl.open(local_shards))


def test_the_command_lists_and_clears_it_mid_run(open_shards, local_shards, folder):
    def command(name):
        result = CliRunner().invoke(app, ["cache", name, "--cache-dir", str(folder), "--json"])
        return json.loads(result.stdout)

    data = open_shards(cache_dir=folder)
    batches_of(data)
    assert 1 <= command("list")["bytes"] / (SAMPLES * SAMPLE_BYTES) < 1.1
    command("clear")
    assert not kept(folder)
    assert batches_of(data) == batches_of(fl.open(local_shards))
    assert len(kept(folder)) == SAMPLES


COPIED_WHOLE = {
    "a.parquet": lambda path, rows: write_parquet(path, {"image": [r["image"] for r in rows]}),
    "a.tfrecord": lambda path, rows: write_tfrecord(path, rows, gzip.compress),
    "a.array_record": write_array_record,
}


@pytest.mark.parametrize("name", COPIED_WHOLE)
def test_whole_copies_obey_the_folder_and_the_limit(name, web, tmp_path, cache_folder):
    COPIED_WHOLE[name](tmp_path / name, labelled(5))
    with pytest.raises(fl.errors.ArgumentError, match="cache_budget is 100 B"):
        fl.open(f"{web.url}/{name}", cache_budget=100)
    data = fl.open(f"{web.url}/{name}", cache_dir=tmp_path / "scratch", cache_budget="1MB")
    images = [sample["image"] for sample in pickle.loads(pickle.dumps(data))]
    assert images == [row["image"] for row in labelled(5)]
    assert list(tmp_path.glob("scratch/unpacked/*/*/*"))
    assert not (cache_folder / "unpacked").exists()


@pytest.mark.parametrize("given", ["s3://data/cache", True])
def test_the_folder_must_be_a_local_one(local_shards, given):
    with pytest.raises(fl.errors.ArgumentError, match="cache_dir must be"):
        fl.open("memory://shards", cache_dir=given)
    with pytest.raises(fl.errors.ArgumentError, match="cache_dir must be"):
        loader_of(fl.open(local_shards), cache="auto", cache_dir=given)


def test_a_bad_budget_is_refused(open_shards):
    with pytest.raises(ValueError, match="cache_budget must be"):
        open_shards(cache_budget="plenty")
