import itertools
import multiprocessing
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from numbered import contents
from record_files import write, write_parquet, write_tar
from shard_data import (
    SAMPLE_BYTES,
    SAMPLES,
    SHARDS,
    batches_of,
    bytes_asked,
    loader_of,
    padded,
    settled,
)

import feedline as fl
from feedline.engine.scheduler import Scheduler
from feedline.errors import ClosedError
from feedline.formats import fixed_records
from feedline.io.clients.web import CONNECTIONS
from feedline.io.remote import retries
from feedline.io.remote.read_ahead import ReadAhead

EPOCH_BYTES = SAMPLES * SAMPLE_BYTES
ORDERS = {
    "in order": {"shuffle": False},
    "three epochs": {"epochs": 3, "last": "drop", "batch_size": 50},
    "blocks": {"shuffle": fl.BlockShuffle(8, 4)},
    "a rank": {"shard": (1, 3), "last": "pad"},
    "repeats": {"repeats": 3},
    "weights": {"weights": np.arange(SAMPLES) % 7, "steps_per_epoch": 20},
    "batches beyond the memory": {"batch_size": 200, "threads": 3},
}


@pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)
def test_batches_equal_local_ones(open_shards, local_shards, proxy, little_memory, options):
    batches = batches_of(open_shards(), **options)
    assert batches == batches_of(fl.open(local_shards), **options)
    used = sum(batch["index"][0][0] for batch in batches)
    assert bytes_asked(proxy) < 1.02 * used * SAMPLE_BYTES


def write_folder(folder):
    for n in range(24):
        write(folder / f"class {n % 3}" / f"{n}.jpg", padded(n))


def write_tars(folder):
    for shard in range(2):
        numbers = range(12 * shard, 12 * shard + 12)
        members = [m for n in numbers for m in ((f"{n}.cls", str(n)), (f"{n}.jpg", padded(n)))]
        write_tar(folder / f"{shard}.tar", members)


def write_row_groups(folder):
    columns = {"image": [padded(n) for n in range(24)], "label": list(range(24))}
    write_parquet(folder / "rows.parquet", columns, row_group_size=4)


def write_store(folder):
    write_folder(folder.with_name("pictures"))
    fl.prepare(fl.open(folder.with_name("pictures")), to=folder)


@pytest.mark.parametrize("write_data", [write_folder, write_tars, write_row_groups, write_store])
def test_each_format_is_read_ahead_through_views(s3, proxy, prefix, tmp_path, write_data):
    def viewed(data, local):
        return data[::-1].select(range(1, 24)).with_label_noise(0.1) + local[:3]

    write_data(tmp_path / "data")
    local = fl.open(tmp_path / "data")
    data = fl.open(s3.put(tmp_path / "data", prefix), storage_options=proxy.options)
    options = {"batch_size": 2, "prefetch": 0, "threads": 1}
    with loader_of(viewed(data, local), **options) as loader:
        assert prefix in loader.explain()
        batches = iter(loader)
        first = next(batches)
        settled(proxy)
        proxy.reset()
        assert contents([first, *batches]) == batches_of(viewed(local, local), **options)
    assert not proxy.requests


def test_the_partners_of_mosaics_are_read_ahead(s3, proxy, prefix, tmp_path):
    write_folder(tmp_path / "data")
    data = fl.open(s3.put(tmp_path / "data", prefix), storage_options=proxy.options)
    steps, options = [fl.Decode(), fl.Mosaic(8)], {"batch_size": 2, "prefetch": 0, "threads": 1}
    with fl.Loader(data, steps, **options) as loader:
        batches = iter(loader)
        first = next(batches)
        settled(proxy)
        proxy.reset()
        local = fl.Loader(fl.open(tmp_path / "data"), steps, **options)
        assert contents([first, *batches]) == contents(local)
    assert not proxy.requests


def test_pixel_records_too_many_to_hold(s3, proxy, prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(fixed_records, "MAX_RESIDENT_BYTES", 0)
    write(tmp_path / "records.bin", np.random.default_rng(0).bytes(100 * (1 + 10 * 10 * 3)))
    layout = {"record": fl.RecordLayout((10, 10, 3))}
    url = s3.put(tmp_path / "records.bin", f"{prefix}/records.bin")
    data = fl.open(url, storage_options=proxy.options, **layout)
    proxy.reset()
    assert batches_of(data) == batches_of(fl.open(tmp_path / "records.bin", **layout))
    assert len(proxy.requests) == 1


def test_neighbours_share_a_request(open_shards, proxy):
    batches_of(open_shards())
    assert len(proxy.requests) == SHARDS


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"shuffle": False}, 20),
        ({"shuffle": fl.BlockShuffle(10, 8)}, 24),
        ({"shuffle": fl.BlockShuffle(10, 8, interleave=True), "shard": (1, 4)}, 6),
    ],
)
def test_blocks_are_read_whole_in_little_memory(open_shards, proxy, little_memory, options, most):
    batches_of(open_shards(), batch_size=4, **options)
    assert len(proxy.requests) <= most


def test_blocks_are_read_whole_when_workers_run_far_ahead_of_the_loop(
    open_shards, proxy, little_memory, monkeypatch
):
    def late_wait(scheduler, job):
        if not waits:
            settled(proxy)
        waits.append(job)
        return wait(scheduler, job)

    wait, waits = Scheduler.wait, []
    monkeypatch.setattr(Scheduler, "wait", late_wait)
    batches_of(open_shards(), batch_size=4, shuffle=fl.BlockShuffle(10, 8), prefetch=40, threads=40)
    assert len(proxy.requests) <= 16


def test_a_sample_that_is_read_before_it_is_due_brings_its_neighbours(open_shards, proxy):
    data, shard = open_shards(), np.arange(SAMPLES // SHARDS)
    with closing(ReadAhead()) as ahead:
        ahead.expect(data.needs(shard))
        labels = [ahead.context().run(data.__getitem__, n)["label"] for n in shard.tolist()]
    assert (labels, len(proxy.requests)) == (shard.tolist(), 1)


def test_requests_overlap(open_shards, proxy):
    data = open_shards()[::3]
    proxy.delay = 0.3
    batches_of(data, threads=1, batch_size=4)
    assert proxy.most_delayed > 40


def test_many_datasets_share_one_limit_on_requests(open_shards, proxy):
    first, *others = [open_shards()[::2] for _ in range(4)]
    proxy.delay = 0.5
    batches_of(sum(others, first), batch_size=480)
    assert CONNECTIONS < proxy.most_delayed <= retries.MOST_IN_A_PROCESS


def test_a_loop_over_a_dataset_reads_many_samples_at_once(open_shards, local_shards, proxy):
    data, local = open_shards(), fl.open(local_shards)
    assert next(iter(data)) == local[0]
    assert bytes_asked(proxy) < 2 * SAMPLE_BYTES
    assert list(data) == list(local)
    assert len(proxy.requests) < 20


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_paused_loop_holds_bounded_memory(open_shards, proxy, little_memory, shuffle):
    with loader_of(open_shards(), batch_size=4, prefetch=0, epochs=None, shuffle=shuffle) as loader:
        batches = iter(loader)
        for step in range(1, 41):
            next(batches)
            if step % 20 == 0:
                settled(proxy)
                held = bytes_asked(proxy) - step * 4 * SAMPLE_BYTES
                assert little_memory / 8 < held < little_memory * 1.1


def test_it_reads_into_the_next_epoch_and_no_further(open_shards, proxy):
    with loader_of(open_shards(), epochs=None, prefetch=0) as loader:
        batches = iter(loader)
        next(batches)
        settled(proxy)
        assert 2 <= bytes_asked(proxy) / EPOCH_BYTES < 2.1


def test_peek_and_resuming_read_only_what_they_give(open_shards, local_shards, proxy):
    expected, data = batches_of(fl.open(local_shards)), open_shards()
    with loader_of(data) as loader, loader_of(data) as resumed:
        assert contents([loader.peek()]) == expected[:1]
        assert bytes_asked(proxy) < 17 * SAMPLE_BYTES
        assert contents(itertools.islice(loader, 12)) == expected[:12]
        resumed.load_state_dict(loader.state_dict())
        proxy.reset()
        assert contents(resumed) == expected[12:]
        assert bytes_asked(proxy) < 49 * SAMPLE_BYTES


def test_two_passes_share_a_dataset(open_shards, local_shards, little_memory):
    data = open_shards()
    pairs = zip(loader_of(data), loader_of(data, seed=1), strict=True)
    for seed, batches in enumerate(zip(*pairs, strict=True)):
        assert contents(batches) == batches_of(fl.open(local_shards), seed=seed)


@pytest.mark.parametrize("ending", ["close", "abandon"])
def test_an_ended_pass_makes_no_more_requests(open_shards, proxy, little_memory, ending):
    loader = loader_of(open_shards(), prefetch=2)
    batches = iter(loader)
    next(batches)
    settled(proxy)
    proxy.fault = lambda request: 503
    next(batches)
    time.sleep(0.5)
    assert proxy.faults
    if ending == "close":
        loader.close()
    else:
        del batches
    time.sleep(0.2)
    proxy.reset()
    time.sleep(1)
    assert not proxy.requests
    assert "feedline" not in [thread.name for thread in threading.enumerate()]


def test_closing_frees_a_thread_that_waits_for_storage(open_shards, proxy):
    loader = loader_of(open_shards())
    proxy.fault = lambda request: "stall"
    threading.Timer(0.3, loader.close).start()
    with pytest.raises(ClosedError):
        next(iter(loader))
    assert len(proxy.requests) <= SHARDS  # None had timed out.


@pytest.mark.parametrize("cache", ["memory", "concatenated", "auto"])
def test_what_the_loader_has_cached_is_not_read_again(open_shards, local_shards, proxy, cache):
    with loader_of(open_shards(), cache=cache, epochs=2) as loader:
        loader.explain()
        proxy.reset()
        assert contents(loader) == batches_of(fl.open(local_shards), epochs=2)
        assert bytes_asked(proxy) < 1.1 * EPOCH_BYTES
        proxy.reset()
        list(loader)
    assert not proxy.requests


def test_a_forked_child_carries_on_with_a_pass(open_shards, local_shards, little_memory):
    expected, batches = batches_of(fl.open(local_shards)), iter(loader_of(open_shards()))
    next(batches)

    def carry_on():
        assert contents(batches) == expected[1:]

    child = multiprocessing.get_context("fork").Process(target=carry_on)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    carry_on()


def test_stats_count_the_traffic_and_blame_slow_storage(open_shards, local_shards, proxy):
    with loader_of(open_shards(), epochs=3, prefetch=0) as loader:
        proxy.delay = 0.1
        proxy.fault = lambda request: 503 if len(proxy.requests) == 1 else None
        list(loader)
        storage = loader.stats()["storage"]
    assert (storage["requests"], storage["retries"]) == (len(proxy.requests), 1)
    assert storage["bytes"] == 3 * sum(file.stat().st_size for file in local_shards.iterdir())
    assert storage["wait_seconds"] > 0.1
    assert "storage" not in loader_of(fl.open(local_shards)).stats()


def test_advice_names_the_storage(open_shards, proxy, little_memory):
    with loader_of(open_shards()) as loader:
        proxy.delay = 0.1
        list(loader)
        assert "object storage" in loader.stats()["advice"]
