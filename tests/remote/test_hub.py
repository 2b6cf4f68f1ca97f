"""The Hub's redirects and rate limits, as its documentation describes them."""

import itertools
import math
import time
from email.utils import formatdate

import pytest
from folder_servers import Cdn, FolderServer, HubWithCdn
from record_files import labelled, write_tfrecord
from shard_data import batches_of, write_shards

import feedline as fl
from feedline.errors import StorageError
from feedline.io.remote import failures

TOKEN = "hf_madeUp"


@pytest.fixture
def cdn(hub, tmp_path):
    """The Hub's downloads lead here. Links of an earlier `hub.signature` have expired."""
    with FolderServer(tmp_path, Cdn) as server:
        hub.RequestHandlerClass, hub.cdn, hub.signature = HubWithCdn, server, "sealed%2F~1"
        server.allows = lambda request: request.path.endswith(f"={hub.signature}")
        yield server


@pytest.fixture(params=["hf", "https"])
def open_data(request, hub, cdn, tmp_path):
    """Opens four shards with a token, by either kind of URL that the Hub has."""
    write_shards(tmp_path)
    hub.allows = lambda r: TOKEN in r.headers.get("Authorization", "")
    if request.param == "hf":
        options = hub.options | {"token": TOKEN}
        return lambda: fl.open("hf://datasets/owner/data", storage_options=options)
    url = f"{hub.url}/datasets/owner/data/resolve/main/{{0..3}}.tfrecord"
    return lambda: fl.open(url, storage_options={"headers": {"Authorization": f"Bearer {TOKEN}"}})


def resolved(hub):
    return sum(
        "/resolve/" in each and ".tfrecord" in each and "%7B" not in each for each in hub.requests
    )


def test_a_link_serves_every_read_until_it_is_refused(open_data, hub, cdn, tmp_path):
    data, expected = open_data()[::2], batches_of(fl.open(tmp_path)[::2])
    assert batches_of(data) == expected
    assert resolved(hub) == 4 and len(cdn.requests) > 100
    hub.signature = "sealed-2"
    assert batches_of(data) == expected
    assert resolved(hub) == 8
    assert TOKEN not in str(cdn.heard)


def test_a_new_link_that_is_refused_is_renewed_too(open_data, cdn, tmp_path):
    data, tries = open_data(), itertools.count()
    cdn.allows = lambda request: next(tries) > 1
    assert data[0] == fl.open(tmp_path)[0]


def test_a_lasting_refusal_does_not_show_the_link(open_data, hub, cdn):
    data = open_data()
    cdn.allows = lambda request: False
    before = resolved(hub)
    with pytest.raises(StorageError, match=r"0\.tfrecord: HTTP 403") as caught:
        data[0]
    assert "sealed" not in str(caught.value) and resolved(hub) - before == 2


def test_a_renewed_link_to_another_version_is_an_error(hub, cdn, tmp_path):
    data = fl.open(
        f"hf://datasets/owner/data/{write_shards(tmp_path / 'set').name}",
        storage_options=hub.options,
    )
    write_shards(tmp_path / "set", seed=1000)
    hub.signature = "sealed-2"
    with pytest.raises(StorageError, match=r"0\.tfrecord has changed"):
        data[0]


def ration(hub, part, seconds):
    """Uses up the quota of the requests that have `part` in their path. Gives those refused."""
    refused, end = [], []

    def instead(request):
        if part in request.path:
            end[:] = end or [time.monotonic() + seconds]
            if (left := end[0] - time.monotonic()) > 0:
                refused.append(request.path)
                policy = '"fixed window";"api";q=500;w=300'
                return (
                    429,
                    {},
                    {"RateLimit": f'"api";r=0;t={math.floor(left)}', "RateLimit-Policy": policy},
                )

    hub.instead = instead
    return refused


@pytest.mark.parametrize("part", ["/api/datasets", "/resolve/"])
def test_a_rate_limit_is_waited_out_beyond_the_usual_patience(part, impatient, hub, tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", labelled(3))
    refused = ration(hub, part, 1.8)
    assert list(fl.open("hf://datasets/owner/data", storage_options=hub.options)) == labelled(3)
    assert len(refused) == 1


def test_a_long_wait_is_announced_once(open_data, hub, caplog, monkeypatch):
    monkeypatch.setattr(failures, "STALL_SECONDS", 0.5)  # Any longer wait is announced.
    data = open_data()
    hub.signature, _ = "sealed-2", ration(hub, "/resolve/", 0.5)
    assert batches_of(data[::8])
    assert caplog.text.count("rate limit is used up. Waiting 1 s") == 1


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_of_hours_is_refused_at_once(as_date, web):
    def instead(request):
        after = formatdate(time.time() + 7290, usegmt=True) if as_date else 7290
        return 429, b"", {"Retry-After": after}

    web.instead = instead
    with pytest.raises(StorageError, match=r"used up for another 7,2\d\d s"):
        fl.open(f"{web.url}/a.tar")
    assert len(web.requests) == 1
