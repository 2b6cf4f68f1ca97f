import functools
import logging
import signal
import threading
import time
import traceback

import pytest
from numbered import contents
from record_files import picture, write_parquet
from servers import KEY, SECRET, Proxy
from shard_data import batches_of, first_tries, loader_of, padded, write_shards

import feedline as fl
from feedline.errors import StorageError
from feedline.io.clients.s3 import S3Client
from feedline.io.remote import failures

FAULTS = [429, 500, 503, "drop", "cut", "stall", "freeze"]
SKIP = {"on_error": "skip"}


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(failures, "STALL_SECONDS", 1.0)
    monkeypatch.setattr(failures, "FIRST_PAUSE_SECONDS", 0.005)


def test_no_sample_is_lost_or_repeated(quick_retries, open_shards, local_shards, proxy):
    with loader_of(open_shards()[::2], epochs=2, **SKIP) as loader:
        proxy.fault = first_tries(FAULTS)
        assert contents(loader) == batches_of(fl.open(local_shards)[::2], epochs=2)
        assert loader.stats()["skipped"] == 0
    assert proxy.faults > 4 * len(FAULTS)


@pytest.fixture(params=["web", "gcs", "hub"])
def elsewhere(request, tmp_path, monkeypatch, quick_retries):
    """The shards in `tmp_path`, opened from another kind of storage, and the proxy before it."""
    proxy = Proxy(request.getfixturevalue(request.param).server_port)
    write_shards(tmp_path / "shards")
    url, options = {
        "web": (proxy.url, None),
        "gcs": ("gs://data", {"token": "anon", "endpoint_url": proxy.url}),
        "hub": ("hf://datasets/owner/data", {"token": False, "endpoint": proxy.url}),
    }[request.param]
    yield fl.open(f"{url}/shards", storage_options=options), proxy
    proxy.close()


def test_other_storage_is_retried_too(elsewhere, tmp_path):
    data, proxy = elsewhere
    proxy.fault = first_tries(FAULTS)
    assert batches_of(data[::4], **SKIP) == batches_of(fl.open(tmp_path / "shards")[::4])
    assert proxy.faults > 2 * len(FAULTS)


def test_other_storage_notices_a_change_of_equal_size(elsewhere, tmp_path):
    write_shards(tmp_path / "shards", seed=1000)
    with pytest.raises(StorageError, match=r"\.tfrecord has changed"):
        batches_of(elsewhere[0], **SKIP)


@pytest.mark.parametrize("fault", [503, 403, "cut", "stall"])
def test_a_lasting_failure_is_never_skipped(impatient, open_shards, local_shards, proxy, fault):
    with loader_of(open_shards(), **SKIP) as loader:
        proxy.fault = lambda request: fault if "2.tfrecord" in request.target else None
        with pytest.raises(StorageError, match=r"cannot read s3://.*/2\.tfrecord") as caught:
            list(loader)
        assert loader.stats()["skipped"] == 0
        proxy.fault = lambda request: None
        assert contents(loader) == batches_of(fl.open(local_shards))
    shown = "".join(traceback.format_exception(caught.value))
    assert KEY not in shown and SECRET not in shown


def test_retries_pause_for_longer_and_longer(impatient, open_shards, proxy):
    data = open_shards()
    proxy.fault = lambda request: 503
    with pytest.raises(StorageError, match="Trying again did not help"):
        data[0]
    assert 3 <= len(proxy.requests) <= 11  # From 5 ms, doubling, for a second.


@pytest.mark.parametrize("change", ["changed", "vanished"])
def test_a_change_mid_run_is_an_error(s3, open_shards, prefix, tmp_path, change):
    with loader_of(open_shards(), epochs=5, **SKIP) as loader:
        batches, url = iter(loader), f"{prefix}/1.tfrecord"
        next(batches)
        size = s3.fs.size(url)
        if change == "changed":
            s3.put(write_shards(tmp_path, seed=1000) / "1.tfrecord", url)
            assert s3.fs.size(url) == size
        else:
            s3.fs.rm(url)
        with pytest.raises(StorageError, match=rf"1\.tfrecord has {change}"):
            list(batches)


def test_an_image_that_vanishes_is_no_bad_sample(s3, proxy, prefix):
    s3.fs.pipe({f"{prefix}/{n}.jpg": picture(n) for n in range(4)})
    data = fl.open(prefix, storage_options=proxy.options)
    s3.fs.rm(f"{prefix}/3.jpg")
    with pytest.raises(StorageError, match="has vanished"):
        batches_of(data, **SKIP)


def test_a_refused_signature_goes_back_to_the_library(open_shards, proxy):
    data = open_shards()
    expected = data[5]
    proxy.fault = lambda request: None if proxy.faults else 403
    assert data[5] == expected
    assert proxy.faults == 1


def test_logs_hold_no_keys(s3, open_shards, proxy, caplog):
    with caplog.at_level(logging.DEBUG):
        data = open_shards()
        proxy.fault = first_tries([503, "cut"], every=2)
        batches_of(data)
        assert caplog.text and SECRET not in caplog.text and KEY not in caplog.text
        s3.fs.cat_file("data/ready")  # The program's own requests are logged as ever.
        assert KEY in caplog.text


def test_an_outage_is_waited_out_once(impatient, open_shards, proxy, monkeypatch):
    monkeypatch.setattr(S3Client, "concurrency", 4)
    data = open_shards()[::3]
    proxy.fault = lambda request: 503
    with pytest.raises(StorageError, match="Trying again did not help"):
        batches_of(data, batch_size=len(data))
    assert len(set(proxy.requests)) < len(data) / 4
    proxy.fault = lambda request: None
    assert batches_of(data)


@pytest.mark.usefixtures("cache_folder")
@pytest.mark.parametrize("work", ["indexing", "row groups", "preparing from", "preparing to"])
def test_ctrl_c_does_not_wait_for_the_storage(
    work, s3, proxy, prefix, local_shards, tmp_path, monkeypatch
):
    def opened(path):
        return fl.open(s3.put(path, f"{prefix}/{path.name}"), storage_options=proxy.options)

    def prepare(data, to):
        fl.prepare(data, to=to, storage_options=proxy.options)

    def fault(request):
        if request.method == "PUT" and "data-0" not in request.target:
            return None
        if request.method == "PUT" or (request.range and request.range[1] > 100_000):
            if not pressed:
                pressed.append(time.monotonic())
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return "stall"

    pressed = []
    monkeypatch.setattr(failures, "STALL_SECONDS", 60)
    if work == "indexing":
        run = functools.partial(opened, local_shards / "0.tfrecord")
    elif work == "row groups":
        columns = {"image": [padded(n) for n in range(40)]}
        write_parquet(tmp_path / "a.parquet", columns, compression="none", row_group_size=4)
        run = functools.partial(batches_of, opened(tmp_path / "a.parquet")[20:])
    elif work == "preparing from":
        run = functools.partial(prepare, opened(local_shards / "0.tfrecord"), tmp_path / "store")
    else:
        run = functools.partial(prepare, fl.open(local_shards)[:2], prefix)
    proxy.fault = fault
    with pytest.raises(KeyboardInterrupt):
        run()
    assert time.monotonic() - pressed[0] < failures.STALL_SECONDS / 2
    assert not [each for each in threading.enumerate() if each.name == "feedline"]
