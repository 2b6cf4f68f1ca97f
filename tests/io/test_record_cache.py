"""Indexes and unpacked copies: made once, shared, never stale, and within the machine's limits."""

import gzip
import shutil
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from record_files import (
    labelled,
    outcomes,
    picture,
    write_array_record,
    write_parquet,
    write_tar,
    write_tfrecord,
)

import feedline as fl
from feedline import _native
from feedline.errors import StorageError
from feedline.io.cache import copies


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder))
    return folder


def start(script, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_a_second_open_neither_scans_nor_unpacks(tmp_path, monkeypatch):
    write_tfrecord(tmp_path / "a.tfrecord", labelled(3), gzip.compress)
    fl.open(tmp_path)
    monkeypatch.setattr(_native.core, "scan_records", None)
    monkeypatch.setattr(copies, "new_copy", None)
    assert list(fl.open(tmp_path)) == labelled(3)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tfrecord"]


def test_a_changed_file_replaces_its_index_copy_and_columns(tmp_path, cache):
    for first in (0, 5):
        data = fl.open(write_tfrecord(tmp_path / "a", labelled(3, first), gzip.compress))
        assert data.column("label").tolist() == outcomes(data) == [first, first + 1, first + 2]
    assert len(list(cache.rglob("stream"))) == 1


def test_cleared_copies_are_made_again(tmp_path, cache):
    fl.open(path := write_tfrecord(tmp_path / "a", labelled(3), gzip.compress))
    shutil.rmtree(cache / "unpacked")
    assert list(fl.open(path)) == labelled(3)


def test_ranks_that_start_together_scan_each_file_once(tmp_path):
    for shard in range(4):
        write_tfrecord(tmp_path / f"{shard}.tfrecord", labelled(2), gzip.compress)
    script = """
        import sys, time, feedline as fl
        from feedline._native import core
        scans, scan = [], core.scan_records
        core.scan_records = lambda *given: (scans.append(1), time.sleep(0.3), scan(*given))[2]
        print(len(list(fl.open(sys.argv[1]))), len(scans))
    """
    ranks = [start(script, tmp_path) for _ in range(3)]
    assert sorted(rank.communicate()[0].strip() for rank in ranks) == ["8 0", "8 0", "8 4"]


@pytest.mark.parametrize("room", [0, 2_000_000], ids=["before", "while unpacking"])
def test_free_space_is_checked(tmp_path, cache, monkeypatch, room):
    path = write_tfrecord(tmp_path / "a", [{"image": picture(0) + bytes(9_000_000)}], gzip.compress)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=copies.RESERVE + room))
    with pytest.raises(StorageError, match=r"MB free.*FEEDLINE_CACHE_DIR"):
        fl.open(path)
    assert not [file for file in cache.rglob("stream*") if file.suffix != ".lock"]


def test_free_space_is_checked_for_compressed_parquet_only(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    columns = {"image": [picture(0)]}
    assert fl.open(write_parquet(tmp_path / "a", columns, compression="none"))[0][
        "image"
    ] == picture(0)
    with pytest.raises(StorageError, match="FEEDLINE_CACHE_DIR"):
        fl.open(write_parquet(tmp_path / "b", columns, compression="zstd"))[0]


def test_plain_records_need_no_cache_folder(tmp_path, monkeypatch):
    plain = write_tfrecord(tmp_path / "plain", labelled(2))
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(plain / "not a folder"))
    assert list(fl.open(plain)) == labelled(2)
    with pytest.raises(StorageError, match="FEEDLINE_CACHE_DIR"):
        fl.open(write_tfrecord(tmp_path / "packed", labelled(2), gzip.compress))


@pytest.mark.parametrize(
    ("format", "count"),
    [("tfrecord", 10_000), ("tar", 10_000), ("gz", 400), ("array_record", 400), ("parquet", 400)],
)
def test_many_shards_under_a_limit_of_256_handles(tmp_path, format, count):
    first, image = tmp_path / f"0.{format}", picture(0)
    {
        "tfrecord": lambda: write_tfrecord(first, labelled(1)),
        "gz": lambda: write_tfrecord(first, labelled(1), gzip.compress),
        "tar": lambda: write_tar(first, [("a.jpg", image), ("a.cls", "0")]),
        "array_record": lambda: write_array_record(first, labelled(1)),
        "parquet": lambda: write_parquet(first, {"image": [image], "label": [0]}),
    }[format]()
    for shard in range(1, count):
        (tmp_path / f"{shard}.{format}").hardlink_to(first)
    script = """
        import resource, sys, numpy as np, feedline as fl
        from concurrent.futures import ThreadPoolExecutor
        from feedline.io.arena import Arena
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        data = fl.open(sys.argv[1])
        parts = np.array_split(np.random.default_rng(0).permutation(len(data)), 8)
        fetches = ThreadPoolExecutor(4).map(lambda part: data.fetch(part, Arena()), parts)
        print(sum(len(fetched.images[0].rows) for fetched in fetches))
    """
    assert int(start(script, tmp_path).communicate()[0]) == count
