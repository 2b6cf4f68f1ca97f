"""Seek indexes in passes whose chunks span many batches."""

import os

import numpy as np
import pytest
from chunking import in_slices, loader_of, outcome
from pictures import encoded, noise, photo
from record_files import write, write_tfrecord

import feedline as fl
from feedline.cache.blobs import empty_size
from feedline.engine import chunks
from feedline.engine.slices.images import Images

pytestmark = pytest.mark.usefixtures("cache_folder")

COUNT, INDEXED = 40, 37
FILES = [encoded(noise(120, 160, seed=n), quality=95) for n in range(COUNT)]
FILES[4:6] = encoded(photo(9, 9)), encoded(photo(30, 30), "PNG")
FILES[17] = FILES[17][:-900]
OPTIONS = {"cache": "index", "on_error": "skip"}


def folder(path, files=FILES):
    for n, file in enumerate(files):
        write(path / "files" / f"{n:02}.jpg", file)
    return fl.open(path / "files")


def records(path):
    samples = [{"image/encoded": file, "label": n} for n, file in enumerate(FILES)]
    write_tfrecord(path / "part-0", samples)
    return fl.open(path / "part-0")


def with_hits(data, **options):
    loader = loader_of(data, **OPTIONS | options)
    return outcome(loader), loader.stats()["cache_hits"]


def cache_file(cache_folder):
    (path,) = (path for path in (cache_folder / "samples").iterdir() if not path.suffix)
    return path


@pytest.mark.parametrize("source", [folder, records])
@pytest.mark.parametrize("last", ["keep", "pad"])
def test_the_same_bits_and_hits_from_a_cold_and_a_warm_cache(tmp_path, native_jobs, source, last):
    data, options = source(tmp_path), {"last": last, "batch_size": 7, "epochs": 20}
    expected = in_slices(data, on_error="skip", **options)
    assert with_hits(data, **options) == (expected, 19 * INDEXED) and native_jobs
    native_jobs.clear()
    assert with_hits(data, **options) == (expected, 20 * INDEXED)
    assert len(native_jobs) > 100


def test_the_core_is_given_the_indexes(tmp_path, native_jobs, monkeypatch):
    data, lengths, real = folder(tmp_path), [], Images.inputs
    with_hits(data, epochs=1)

    def watched(images):
        lengths.extend(images.for_the_core()[0].seek_lengths)
        return real(images)

    monkeypatch.setattr(Images, "inputs", watched)
    with_hits(data)
    assert np.count_nonzero(lengths) > 2 * INDEXED


def test_missing_and_damaged_indexes_are_made(tmp_path, native_jobs, cache_folder):
    data = folder(tmp_path)
    with_hits(data, epochs=1, shuffle=False, order=np.arange(COUNT - 3)[::-1])
    content = bytearray(cache_file(cache_folder).read_bytes())
    content[empty_size(COUNT) + 30] ^= 1
    cache_file(cache_folder).write_bytes(content)
    native_jobs.clear()
    expected = in_slices(data, on_error="skip", shuffle=False)
    assert with_hits(data, shuffle=False) == (expected, 3 * INDEXED - 4) and native_jobs


def test_a_full_cache_leaves_the_rest_without(tmp_path, native_jobs, monkeypatch):
    data, options = folder(tmp_path), {"cache_budget": empty_size(COUNT) + 900}
    with_hits(data, **options)
    native_jobs.clear()
    found = with_hits(data, epochs=20, **options)
    assert native_jobs and 0 < found[1] < 10 * INDEXED
    monkeypatch.setattr(chunks.Chunk, "_native_rows", lambda *_: None)
    assert with_hits(data, epochs=20, **options) == found


def test_an_index_is_not_used_for_other_bytes_of_equal_length(tmp_path, native_jobs):
    files = [file.ljust(40_000, b"\0") for file in FILES[20:]] * 2
    data, options = folder(tmp_path, files), {"shuffle": False, "epochs": 1}
    before, _ = with_hits(data, **options)
    write(tmp_path / "files/39.jpg", files[0])
    found, hits = with_hits(data, **options)
    assert found == in_slices(data, **options) != before and hits == COUNT - 1
    assert with_hits(data, **options)[1] == COUNT


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_a_cache_that_shrinks_is_an_error(tmp_path, native_jobs, cache_folder, last):
    data = folder(tmp_path, FILES[20:] * 2)
    options = {"last": last, "batch_size": 5 if last == "keep" else 50, "epochs": 12}
    with_hits(data, epochs=1)
    native_jobs.clear()
    batches = iter(loader_of(data, **OPTIONS | options))
    for _ in range(5):
        next(batches)
    assert native_jobs
    os.truncate(cache_file(cache_folder), empty_size(COUNT))
    rest, _ = outcome(batches)
    assert len(rest) <= 3 and "shrank" in rest[-1]
