"""Batches of any size, and a few huge images among ordinary ones."""

import gc
import itertools
import os
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from numbered import images_by_index
from pictures import encoded, jpegs
from record_files import write

import feedline as fl
from feedline.codecs import ImageFile
from feedline.engine.batches.buffers import BufferPool
from feedline.executors import schedule

MB = 1 << 20
FILES = jpegs(32)
SMALL = fl.recipes.imagenet(size=32)
STATM = Path("/proc/self/statm")

needs_linux = pytest.mark.skipif(not STATM.exists(), reason="reads the memory in use from /proc")


def resident():
    return int(STATM.read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def folder(path, files):
    for number, file in enumerate(files):
        write(path / "class" / f"{number:03}.jpg", file)
    return fl.open(path)


@needs_linux
@pytest.mark.parametrize("size", [1, 7, 128, 4096])
def test_any_batch_size_gives_the_same_images_in_bounded_memory(tmp_path, size):
    data = folder(tmp_path, FILES).select(np.arange(10**6) % len(FILES))
    expected = images_by_index(itertools.islice(fl.Loader(data, SMALL, batch_size=50), 1))
    samples, before = max(12 * size, 6000), resident()
    most, found = before, {}
    with fl.Loader(data, SMALL, batch_size=size, threads=2) as loader:
        for batch in itertools.islice(loader, samples // size):
            assert len(batch["image"]) == size
            if batch["index"][0] < 50:
                found |= images_by_index([{name: batch[name][:50] for name in batch}])
            most = max(most, resident())
    assert expected.items() <= found.items()
    # Keeping every batch would take 70 MB or, at the largest size, 600 MB.
    assert most - before < 40 * MB + 10 * size * batch["image"][0].nbytes


def test_small_batches_of_photos_share_a_job(tmp_path):
    batches = list(fl.Loader(folder(tmp_path, FILES), SMALL, batch_size=1))
    assert len({id(batch["image"].base) for batch in batches}) == 1


def test_labels_that_differ_in_length_are_lists_even_in_batches_of_one():
    data = fl.from_sequence([(file, [7] * (n % 3 + 1)) for n, file in enumerate(FILES)])
    labels = [batch["label"] for batch in fl.Loader(data, SMALL, batch_size=1)]
    assert labels[:4] == [[[7]], [[7, 7]], [[7, 7, 7]], [[7]]]


@pytest.mark.parametrize(("prefetch", "batches"), [(None, 3 + 10), (2, 3)])
def test_other_threads_go_on_past_a_slow_image_as_far_as_memory_allows(
    monkeypatch, prefetch, batches
):
    asked, far_enough = set(), threading.Event()
    slow, pixels = encoded(np.zeros((9, 9, 3), np.uint8), "PNG"), ImageFile.raster

    class Files:
        def __len__(self):
            return 32 * 20

        def __getitem__(self, index):
            asked.add(index)
            if index == 32 * batches - 1:
                far_enough.set()
            return slow if index == 1 else FILES[index % 32]

    def held_up(picture):
        assert far_enough.wait(20)
        threading.Event().wait(0.2)  # Time in which to run too far.
        assert max(asked) == 32 * batches - 1
        return pixels(picture)

    monkeypatch.setattr(schedule, "_SPARE_VALUES", 10 * 32 * 32 * 32 * 3)
    loader = fl.Loader(
        fl.from_sequence(Files()), SMALL, batch_size=32, threads=2, prefetch=prefetch
    )
    asked.clear()
    monkeypatch.setattr(ImageFile, "raster", held_up)
    assert len(list(loader)) == 20


HUGE = {
    "JPEG": lambda pixels: encoded(pixels),
    "progressive JPEG": lambda pixels: encoded(pixels, progressive=True),
    "RGB-coded JPEG": lambda pixels: encoded(pixels, keep_rgb=True),
    "BMP": lambda pixels: encoded(pixels, "BMP"),
}


@needs_linux
@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_image_leaves_no_memory_behind(tmp_path, kind):
    huge = HUGE[kind](np.zeros((5000, 6000, 3), np.uint8))  # 90 MB of pixels.
    order = np.arange(6000) % len(FILES)
    order[2000] = len(FILES)
    data = folder(tmp_path, [*FILES, huge]).select(order)
    del huge
    whole = [fl.Decode(), fl.RandomVerticalFlip(1), fl.ColorJitter(contrast=1), fl.Resize((8, 8))]
    with fl.Loader(data, whole, batch_size=50, threads=2) as loader:
        held = [resident() for _ in itertools.islice(loader, 110)]
    # glibc keeps up to 64 MB at the end of a thread's heap, whatever the size of the image.
    assert held[-1] - held[0] < 64 * MB


@needs_linux
def test_the_pool_gives_back_what_only_a_huge_image_needed():
    pool, dtype = BufferPool(4), np.dtype(np.uint8)
    pool.array((100 * MB,), dtype).fill(1)
    before = resident()
    for _ in range(40):
        pool.array((MB,), dtype).fill(1)
    assert resident() < before - 90 * MB


def test_a_loader_in_a_reference_cycle_is_collected_cleanly(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (errors := []).append)
    for _ in range(20):
        loader = fl.Loader(fl.from_arrays(np.zeros((8, 8, 8, 3), np.uint8)), batch_size=4)
        list(loader)
        loader.itself, reference = loader, weakref.ref(loader)
        del loader
        gc.collect()
        assert reference() is None and not errors
