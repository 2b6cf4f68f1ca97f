"""Actors that read from an S3 server, and write to it."""

import os

import pytest
from remote.conftest import prefix, proxy, s3  # noqa: F401
from storing import TRAIN, assert_same, batches, contents

import feedline as fl
from feedline.errors import ClusterError, StorageError

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("warm_actors")


def objects(s3, url):
    start = url.removeprefix("s3://") + "/"
    return {name.removeprefix(start): s3.fs.cat(name) for name in s3.fs.find(url)}


def test_a_store_is_written_to_a_bucket_and_read_from_it(photos, tmp_path, s3, proxy, prefix):
    local = fl.prepare(photos, to=tmp_path / "local", shards=3)
    store = fl.prepare(photos, to=prefix, shards=3, storage_options=proxy.options, executor="ray")
    assert objects(s3, prefix) == contents(tmp_path / "local")
    assert_same(batches(store, TRAIN, executor="ray"), batches(local, TRAIN))


def test_a_store_in_a_bucket_is_whole_until_it_is_replaced(photos, tmp_path, s3, proxy, prefix):
    options = {"to": prefix, "shards": 3, "storage_options": proxy.options, "overwrite": True}
    fl.prepare(photos[:6], **options)
    proxy.fault = lambda r: 403 if r.method == "PUT" and "00002-of" in r.target else None
    with pytest.raises(StorageError, match="00002-of"):
        fl.prepare(photos, **options, executor="ray")
    assert_same(list(fl.open(prefix, storage_options=s3.options)), list(photos[:6]))
    proxy.fault = lambda request: None
    fl.prepare(photos, **options, executor="ray")
    fl.prepare(photos, to=tmp_path / "local", shards=3)
    assert objects(s3, prefix) == contents(tmp_path / "local")


def test_a_refused_upload_is_reported_and_the_next_run_goes_on(photos, tmp_path, s3, proxy, prefix):
    def uploads(request):
        return request.method == "PUT" and request.target.endswith(".tfrecord")

    options = {"to": prefix, "shards": 3, "storage_options": proxy.options, "executor": "ray"}
    proxy.fault = lambda request: 403 if uploads(request) and "00002-of" in request.target else None
    with pytest.raises(StorageError, match="00002-of"):
        fl.prepare(photos, **options)
    proxy.fault, before = lambda request: None, len(proxy.requests)
    fl.prepare(photos, **options)
    assert [r.target[-23:] for r in filter(uploads, proxy.requests[before:])] == [
        "00002-of-00003.tfrecord"
    ]
    fl.prepare(photos, to=tmp_path / "local", shards=3)
    assert objects(s3, prefix) == contents(tmp_path / "local")


def test_workers_that_are_denied_say_so(photos, s3, proxy, prefix, monkeypatch):
    """This process has the keys in its environment, and the nodes have wrong ones."""
    s3.put(os.path.dirname(os.path.dirname(photos.locate(0))), prefix)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", proxy.options["key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", proxy.options["secret"])
    options = {"endpoint_url": proxy.options["endpoint_url"]}
    with pytest.raises(ClusterError, match="cannot see the data"):
        batches(fl.open(prefix, storage_options=options), TRAIN, executor="ray")
    with pytest.raises(ClusterError, match="cannot see the destination"):
        fl.prepare(photos, to=f"{prefix}-store", storage_options=options, executor="ray")
