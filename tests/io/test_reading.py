"""The native file reader and the index cache."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from image_folders import write

import feedline as fl
from feedline.errors import SampleError, StorageError
from feedline.formats.discovery import listing
from feedline.io import file_reader
from feedline.io.arena import Arena
from feedline.io.cache.folder import written_atomically
from feedline.io.file_reader import FileTable


@pytest.fixture
def files(tmp_path):
    contents = {"a": b"0123456789", "empty": b"", "b": b"abcdef"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    return FileTable.of(str(tmp_path / name) for name in [*contents, "pipe", "gone"])


def test_reading_stops_at_the_budget_but_serves_one(files):
    for budget, expected in [(16, 3), (15, 2), (1, 2)]:
        read = files.read_whole(np.array([0, 1, 2, 0]), Arena(budget))
        assert read.as_bytes() == [b"0123456789", b"", b"abcdef"][:expected]


def test_faults_of_one_file(files, monkeypatch):
    monkeypatch.setattr(file_reader, "MAX_SAMPLE_BYTES", 9)
    read = files.read_whole(np.array([4, 3, 0, 2]), Arena())
    assert read.as_bytes() == [b"", b"", b"", b"abcdef"]
    for row, cause in enumerate(["No such file", "not a regular file", "limit for one sample"]):
        assert cause in read.errors[row]


def test_ranges_outside_their_file_fail_alone(files):
    offsets, lengths = np.array([2, 8, 0, -1, 2**62, 4]), np.array([3, 3, 2**62, 1, 2**62, 2])
    arena = Arena(3 + 3 + 1 + 2)  # The lengths that are within the limit.
    read = files.read_ranges(np.array([0, 0, 0, 0, 0, 2]), offsets, lengths, arena)
    assert read.as_bytes() == [b"234", b"", b"", b"", b"", b"ef"]
    assert sorted(read.errors) == [1, 2, 3, 4]
    with pytest.raises(StorageError, match="gone"):
        files.read_ranges(np.array([4]), offsets[:1], lengths[:1], Arena())
    with pytest.raises(IndexError):
        files.read_whole(np.array([5]), Arena())


@pytest.mark.parametrize("length", [2**29, 2**62])
def test_a_false_length_takes_no_memory(files, length):
    read = files.read_ranges(np.array([0, 2]), np.array([0, 4]), np.array([length, 2]), Arena(8))
    assert (list(read.errors), len(read.data.buffer)) == ([0], 8)


def test_no_handle_stays_open(files):
    before = len(os.listdir("/dev/fd"))
    files.read_whole(np.arange(500) % 5, Arena())
    assert len(os.listdir("/dev/fd")) == before


def test_a_lost_file_is_a_bad_sample_and_a_lost_folder_is_not(tmp_path):
    root = write(tmp_path / "data", "a/1.jpg", "b/1.jpg")
    data = fl.open(root)
    (root / "b/1.jpg").unlink()
    with pytest.raises(SampleError, match=r"sample 1 \(.*b/1\.jpg\)"):
        data[1]
    shutil.rmtree(root)
    with pytest.raises(StorageError, match="mounted"):
        data[0]


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """The folders that were listed afresh, under a cache folder of this test's own."""
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    scanned, scan = [], listing._scan_tree

    def slow_scan(root, watch):
        scanned.append(root)
        time.sleep(0.02)
        return scan(root, watch)

    monkeypatch.setattr(listing, "_scan_tree", slow_scan)
    return scanned


def test_one_listing_serves_all_and_the_data_is_left_alone(tmp_path, scans):
    root = write(tmp_path / "data", "a/1.jpg", "b/1.jpg")
    before = sorted(root.rglob("*"))
    with ThreadPoolExecutor(4) as pool:
        assert [len(data) for data in pool.map(fl.open, [root] * 4)] == [2] * 4
    assert (len(scans), sorted(root.rglob("*"))) == (1, before)


def test_every_change_is_seen(tmp_path, scans):
    root = write(tmp_path / "data", "a/deep/1.jpg", "b/1.jpg")
    (root / "c").symlink_to(tmp_path / "later")
    assert len(fl.open(root)) == 2
    times = (root / "a/deep").stat()
    write(root, "a/deep/2.jpg")
    os.utime(root / "a/deep", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert len(fl.open(root)) == 3
    write(tmp_path, "later/1.jpg")
    assert fl.open(root).classes == ["a", "b", "c"]
    (root / "b/1.jpg").unlink()
    assert len(fl.open(root)) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-9],
        lambda b: b[:70] + b[90:],
        lambda b: b.replace(b"x 1", b"x 0"),
    ],
)
def test_a_damaged_or_older_index_is_built_again(tmp_path, scans, damage):
    root = write(tmp_path / "data", "a/1.jpg", "b/1.jpg")
    fl.open(root)
    (index,) = (path for path in (tmp_path / "cache").rglob("tree*") if not path.suffix)
    index.write_bytes(damage(index.read_bytes()))
    assert (fl.open(root).column("name"), len(scans)) == (["a/1.jpg", "b/1.jpg"], 2)


def test_a_cache_folder_that_cannot_be_written(tmp_path, scans):
    (tmp_path / "cache").write_text("a file")
    assert len(fl.open(write(tmp_path / "data", "a/1.jpg"))) == 1


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), written_atomically(tmp_path / "x") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_large_flat_folder_is_not_read_again(tmp_path, scans, monkeypatch):
    monkeypatch.setattr(listing, "_LARGE_FOLDER", 2)
    root = write(tmp_path / "data", "1.jpg", "2.jpg", "3.jpg")
    fl.open(root)
    monkeypatch.setattr(listing, "has_image_suffix", None)
    assert len(fl.open(root)) == 3
