"""Planning from headers and reading each image when it runs changes no batch and no error."""

import itertools
import os
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chunking import frozen, in_slices, loader_of, outcome
from engine.test_chunks import (
    BAD_FILES,
    COUNT,
    FILES,
    ODD_FILES,
    STORE_CHANGES,
    flip_a_bit,
    folder,
    other_last_label,
    other_shape_of_equal_length,
    packed_store,
    pixel_store,
    raw_records,
    records,
    replace_the_last_file,
    tar,
    views_of_two,
)
from pictures import encoded, photo
from record_files import write

import feedline as fl
from feedline.engine import chunk_size, chunks
from feedline.engine.builder import BatchBuilder
from feedline.io import deferred, file_reader

pytestmark = pytest.mark.filterwarnings("ignore:the store .* leaves out")
ALL_KINDS = ODD_FILES | BAD_FILES | {15: encoded(photo(30, 40), "GIF")}


@pytest.fixture(autouse=True)
def deferred_rows(monkeypatch):
    """How many images the core was left to read, for each program. Size and speed do not count."""
    counts, add_to = [], deferred.Deferred.add_to
    monkeypatch.setattr(chunk_size, "_LEAST_DEFERRED_BYTES", 0)
    monkeypatch.setattr(deferred, "QUICK_SECONDS", 3600)
    monkeypatch.setattr(
        deferred.Deferred, "add_to", lambda own, to: counts.append(len(own.rows)) or add_to(own, to)
    )
    return counts


@pytest.fixture
def made_again(monkeypatch):
    slots, fill = [], BatchBuilder.fill
    monkeypatch.setattr(
        BatchBuilder, "fill", lambda own, job, at: slots.extend(at) or fill(own, job, at)
    )
    return slots


def parquet(path, odd=()):
    files = [dict(odd).get(n, file) for n, file in enumerate(FILES)]
    table = pa.table({"image": files, "caption": [f"photo {n}" for n in range(COUNT)]})
    pq.write_table(table, path / "part.parquet", row_group_size=10)
    return fl.open(path, extra="caption")


def store_with_text(path, odd=()):
    images = np.stack([photo(20, 24, seed=n) for n in range(COUNT)])
    notes = ["note" * n * 50 for n in range(COUNT)]
    return fl.prepare(fl.from_arrays(images, note=notes), to=path / "store")


SOURCES = [folder, records, tar, parquet, views_of_two, raw_records, packed_store, pixel_store]


@pytest.mark.parametrize("source", [*SOURCES, store_with_text])
@pytest.mark.parametrize("cache", [None, "index"])
def test_odd_and_bad_files(tmp_path, deferred_rows, source, cache):
    data, options = source(tmp_path, ALL_KINDS), {"on_error": "skip", "epochs": 6}
    cache = cache if data.spec.is_encoded else None
    assert outcome(loader_of(data, cache=cache, threads=2, **options)) == in_slices(data, **options)
    assert deferred_rows


@pytest.mark.parametrize("source", SOURCES)
def test_sound_files_are_not_read_again_by_python(tmp_path, deferred_rows, made_again, source):
    data = source(tmp_path, {12: ODD_FILES[12], 21: ODD_FILES[21]} if source is folder else ())
    assert outcome(loader_of(data)) == in_slices(data)
    assert sum(deferred_rows) > 2 * COUNT and not made_again


def after_the_headers(monkeypatch, change):
    """Calls it once, when the last sample has been planned from its header and has not run."""
    add_native, pending = chunks.Chunk._add_native, [change]

    def and_change(chunk, native, part, rows):
        if pending and part.fetched.is_deferred and COUNT - 1 in chunk._indices[part.rows]:
            pending.pop()()
        add_native(chunk, native, part, rows)

    monkeypatch.setattr(chunks.Chunk, "_add_native", and_change)
    return pending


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
def test_a_file_that_changes_after_it_was_planned_is_taken_as_it_is(
    tmp_path, monkeypatch, source, change
):
    data, options = source(tmp_path), {"shuffle": False, "on_error": "skip"}
    pending = after_the_headers(monkeypatch, lambda: change(tmp_path))
    assert outcome(loader_of(data, **options)) == in_slices(data, **options) and not pending


@pytest.mark.parametrize(("source", "change"), [(tar, other_last_label), (records, flip_a_bit)])
def test_a_shard_that_changes_after_it_was_planned_ends_the_pass(
    tmp_path, monkeypatch, source, change
):
    data, options = source(tmp_path), {"shuffle": False, "on_error": "skip"}
    before, _ = in_slices(data, **options)
    after_the_headers(monkeypatch, lambda: change(tmp_path))
    (*batches, error), said = outcome(loader_of(data, **options))
    assert batches == before[: len(batches)] and len(batches) < 9
    assert "has changed since" in error and not said


@pytest.mark.parametrize("change", STORE_CHANGES)
@pytest.mark.parametrize("check_crc", [True, False])
def test_the_core_tests_a_stores_checksums(tmp_path, deferred_rows, change, check_crc):
    pixel_store(tmp_path)
    data = fl.open(tmp_path / "store", check_crc=check_crc)
    options = {"shuffle": False, "pipeline": [fl.Decode(), fl.Resize((32, 32))]}
    before = in_slices(data, **options)
    change(tmp_path)
    assert outcome(loader_of(data, **options)) == in_slices(data, **options) != before
    assert deferred_rows


def test_a_seek_index_is_not_used_for_another_file_of_the_same_length(tmp_path, made_again):
    files = [encoded(photo(400, 400, seed=seed), quality=90) for seed in (0, 1)]
    files = [file.ljust(max(map(len, files)), b"\0") for file in files]
    for n in range(20):
        write(tmp_path / "data/class" / f"{n:02}.jpg", files[0])
    data, options = fl.open(tmp_path / "data"), {"shuffle": False, "epochs": 1}
    loader = loader_of(data, cache="index", cache_dir=tmp_path / "cache", **options)
    before = list(map(frozen, loader))
    loader.set_epoch(0)
    assert list(map(frozen, loader)) == before and not made_again
    loader.set_epoch(0)
    write(tmp_path / "data/class/19.jpg", files[1])
    assert list(map(frozen, loader)) == in_slices(data, **options)[0] != before
    assert len(made_again) == 1


def test_slow_storage_is_read_ahead_whole(tmp_path, monkeypatch, deferred_rows, made_again):
    monkeypatch.setattr(deferred, "QUICK_SECONDS", -1)
    data = folder(tmp_path)
    assert outcome(loader_of(data)) == in_slices(data)
    assert not deferred_rows and not made_again


def test_deferring_ends_where_only_the_headers_come_quickly(
    tmp_path, monkeypatch, deferred_rows, made_again
):
    def quick_headers(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(deferred, "QUICK_SECONDS", 3600)
            return deferred.read_headers(*arguments)

    monkeypatch.setattr(deferred, "QUICK_SECONDS", -1)
    monkeypatch.setattr(file_reader, "read_headers", quick_headers)
    monkeypatch.setattr(chunk_size, "_MOST_DECLINED", 10)
    monkeypatch.setattr(chunk_size, "_MOST_SAMPLES", 40)
    data = folder(tmp_path)
    assert outcome(loader_of(data, epochs=12)) == in_slices(data, epochs=12)
    assert made_again and sum(deferred_rows) < 8 * COUNT


def test_a_loader_holds_no_files(tmp_path):
    write(tmp_path / "class/0.jpg", FILES[0].ljust(500_000, b"\0"))
    data = fl.open(tmp_path).select(np.zeros(2000, np.int64))
    tracemalloc.start()
    try:
        assert sum(1 for _ in loader_of(data, batch_size=16, epochs=1)) == 125
        # Arenas of 32 MB are allocated for the first chunks, which touch little of them.
        assert tracemalloc.get_traced_memory()[1] < 150 << 20
    finally:
        tracemalloc.stop()
