"""What only Linux has is optional. This is as near to macOS as a test gets on Linux."""

import mmap
import os

import pytest
from storing import TRAIN, assert_same, batches, image_folder

import feedline as fl
from feedline.order import cores

LINUX_ONLY = {
    os: ["fdatasync", "memfd_create", "posix_fadvise", "posix_fallocate", "sched_getaffinity"],
    mmap: ["MADV_HUGEPAGE", "MAP_POPULATE"],
}


@pytest.fixture(autouse=True)
def without_linux(monkeypatch):
    for module, names in LINUX_ONLY.items():
        for name in names:
            monkeypatch.delattr(module, name, raising=False)


@pytest.mark.parametrize("cache", ["memory", "index", "auto"])
def test_loading_and_caching(tmp_path, cache):
    data = image_folder(tmp_path)
    options = {"batch_size": 20, "threads": None}
    assert_same(batches(data, TRAIN, cache=cache, **options), batches(data, TRAIN, **options))


def test_a_cold_profile_says_that_it_was_warm(tmp_path):
    options = {"strategies": [2], "reading": "cold", "runs": 1, "seconds": 0.01, "samples": 6}
    with pytest.warns(fl.DataWarning, match="could not be evicted"):
        fl.profile(image_folder(tmp_path), TRAIN, **options)


def test_cores_and_memory_are_found_without_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "local_ranks", lambda: 1)
    assert cores.default_threads(tmp_path) == os.cpu_count()
    assert cores.free_memory(tmp_path) > 100 << 20
