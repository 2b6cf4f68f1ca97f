"""Stores that are read from a URL, or written to one."""

import contextlib
import itertools
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from record_files import picture, write
from storing import TRAIN, assert_same, contents, image_folder

import feedline as fl
from feedline.data import raw_samples
from feedline.io.remote.storage import Remote
from feedline.store import updating
from feedline.store.shard_writer import ShardWriter

MANIFEST = "feedline-store.json"


@pytest.fixture
def photos(tmp_path):
    return image_folder(tmp_path / "photos", 12)


@pytest.fixture
def made(monkeypatch):
    """The samples that have been made to be written, and not just to be compared."""
    indices, append = [], ShardWriter.append

    def noting(self, chunk, records):
        indices.extend(range(chunk.start, chunk.end))
        append(self, chunk, records)

    monkeypatch.setattr(ShardWriter, "append", noting)
    return indices


def objects(s3, url):
    skipped = len(url.removeprefix("s3://")) + 1
    return {name[skipped:]: s3.fs.cat_file(name) for name in s3.fs.find(url)}


def writes(proxy):
    return [r.target.rpartition("/")[2] for r in proxy.requests if r.method not in ("GET", "HEAD")]


def test_from_a_bucket_to_a_bucket(photos, s3, proxy, prefix, tmp_path, made, monkeypatch):
    monkeypatch.setattr(raw_samples, "_PROBED_FOR_DEPTH", 2)  # Or it would be all of these few.
    source, to = s3.put(tmp_path / "photos", f"{prefix}/photos"), f"{prefix}/store"

    def prepare(to):
        proxy.reset()
        made.clear()
        return fl.prepare(source, TRAIN, to=to, shards=3, storage_options=proxy.options)

    local = prepare(tmp_path / "store")
    assert_same(list(local), list(fl.prepare(photos, TRAIN, to=tmp_path / "other")))
    remote = prepare(to)
    assert [r.target for r in proxy.requests if r.method == "PUT"][-1].endswith(MANIFEST)
    assert objects(s3, to) == contents(tmp_path / "store")
    assert_same(list(remote), list(local))
    assert not list(Path(os.environ["FEEDLINE_CACHE_DIR"]).glob("uploads/*/*/data-*"))

    prepare(to)
    assert not made and not writes(proxy)
    assert 0 < len([request for request in proxy.requests if ".jpg" in request.target]) < 12

    s3.fs.pipe(f"{source}/ant/000.jpg", picture(0, size=(40, 40)))
    with pytest.warns(fl.errors.DataWarning, match="the data has changed"):
        assert prepare(to)[0]["image"].shape == (32, 32, 3)


@pytest.mark.parametrize(
    ("failing", "machine", "left"),
    [
        ("data-00002-of-00003.tfrecord", "same", 0),
        ("data-00002-of-00003.tfrecord", "other", 4),
        ("data-00001-of-00003.tfrecord.log", "other", 8),
        ("feedline-store.index", "other", 0),
    ],
)
def test_it_resumes(failing, machine, left, photos, s3, proxy, prefix, tmp_path, made, monkeypatch):
    fl.prepare(photos, to=tmp_path / "expected", shards=3)
    proxy.fault = lambda r: 403 if r.method == "PUT" and r.target.endswith(failing) else None
    with pytest.raises(fl.errors.StorageError, match="cannot write"):
        fl.prepare(photos, to=prefix, shards=3, storage_options=proxy.options)
    with pytest.raises(fl.errors.FormatError, match="unfinished"):
        fl.open(prefix, storage_options=s3.options)
    if machine == "other":
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "elsewhere"))
    made.clear()
    proxy.fault = lambda request: None
    fl.prepare(photos, to=prefix, shards=3, storage_options=proxy.options)
    assert len(made) == left
    assert objects(s3, prefix) == contents(tmp_path / "expected")


def test_only_a_store_is_replaced(photos, s3, prefix, tmp_path):
    def prepare(data, to, **more):
        return fl.prepare(data, to=f"{prefix}/{to}", storage_options=s3.options, **more)

    s3.fs.pipe(f"{prefix}/mine/thesis.tex", b"precious")
    with pytest.raises(fl.errors.ArgumentError, match="already holds 'thesis"):
        prepare(photos, "mine", overwrite=True)
    store = prepare(photos, "store", shards=3)
    with pytest.raises(fl.errors.ArgumentError, match="made with other data"):
        prepare(photos[:5], "store")
    with pytest.raises(fl.errors.ArgumentError, match="the data is read from"):
        prepare(store[:5], "store", overwrite=True)
    with pytest.raises(fl.errors.ArgumentError, match="the data is read from"):
        prepare(fl.from_sequence(store), "store", overwrite=True)
    prepare(photos[:5], "store", overwrite=True)
    fl.prepare(photos[:5], to=tmp_path / "expected")
    assert objects(s3, f"{prefix}/store") == contents(tmp_path / "expected")


def filled(value):
    return fl.from_arrays(np.full((6, 4, 4, 3), value, np.uint8))


def values(data):
    return np.unique([sample["image"] for sample in data]).tolist()


def test_a_store_is_whole_whichever_write_is_the_last(s3, proxy, prefix, tmp_path):
    """It is read before every write. It is cut off and finished at one write of each kind."""
    fl.prepare(filled(1), to=tmp_path / "old", shards=3)
    tried = set()

    def replace(to, shards, fault):
        s3.fs.pipe({f"{to}/{name}": data for name, data in contents(tmp_path / "old").items()})
        proxy.fault = lambda request: None if request.method in ("GET", "HEAD") else fault(request)
        fl.prepare(filled(2), to=to, shards=shards, overwrite=True, storage_options=proxy.options)

    def every_write(shards):
        """The kind of each, and what the store holds just before it."""
        to, copies, kinds = f"{prefix}/{shards}", [], []

        def note(request):
            name = re.sub(r"\d+-of-\d+", "N", request.target.partition(f"/{shards}/")[2])
            copies.append(copy := tmp_path / f"{shards}-{len(copies)}")
            for file in set(s3.fs.find(to)):
                with contextlib.suppress(FileNotFoundError):  # Shards move in parallel.
                    write(copy / file.partition(f"/{shards}/")[2], s3.fs.cat_file(file))
            kinds.append((request.method, name))

        replace(to, shards, note)
        return kinds, [value for copy in copies for value in values(fl.open(copy))]

    for shards in 3, 2:
        fl.prepare(filled(2), to=(expected := tmp_path / f"expected-{shards}"), shards=shards)
        kinds, seen = every_write(shards)
        assert seen == sorted(seen) and min(seen.count(1), seen.count(2)) > 5
        for number, kind in enumerate(zip(kinds, seen, strict=True)):
            if kind in tried:
                continue
            tried.add(kind)
            to, count = f"{prefix}/{shards}-{number}", itertools.count(-number)
            with pytest.raises(fl.errors.StorageError):
                replace(to, shards, lambda _, count=count: 403 if next(count) >= 0 else None)
            assert values(fl.open(to, storage_options=s3.options)) == [seen[number]]
            with warnings.catch_warnings(action="error", category=fl.DataWarning):
                fl.prepare(
                    filled(2), to=to, shards=shards, overwrite=True, storage_options=s3.options
                )
            assert objects(s3, to) == contents(expected)


class Gain:
    def __init__(self, gain, fails=False):
        self.gain, self.fails = gain, fails

    def __call__(self, sample):
        assert not (self.fails and sample["index"] == 5)
        return {"image": sample["image"] * self.gain}


@pytest.mark.parametrize("replacing", [False, True])
def test_an_edited_setting_is_neither_resumed_nor_served(s3, prefix, replacing):
    def prepare(gain, **more):
        steps, options = [fl.Map(gain, "sample", pure=True)], {"storage_options": s3.options}
        return fl.prepare(filled(1), steps, to=prefix, shards=6, threads=1, **options, **more)

    if replacing:
        prepare(Gain(7))
    with pytest.raises(fl.errors.StepError):
        prepare(Gain(2, fails=True), overwrite=True, jpeg_quality=100)
    store = prepare(Gain(3), overwrite=replacing, jpeg_quality=100)
    assert np.unique(fl.Loader(store, batch_size=6).peek()["image"]).tolist() == [3]
    with pytest.raises(fl.errors.ArgumentError, match="another result"):
        prepare(Gain(4), jpeg_quality=100)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(photos, proxy, prefix):
    proxy.fault = lambda request: None if request.method == "PUT" else 403
    with pytest.raises(fl.errors.StorageError, match="cannot list"):
        fl.prepare(photos, to=prefix, storage_options=proxy.options)
    assert not writes(proxy)


def test_a_shard_lost_on_the_way_leaves_the_store_unfinished(photos, s3, prefix, monkeypatch):
    summarise = updating.summarise

    def meddle(*arguments):
        s3.fs.rm_file(f"{prefix}/data-00000-of-00003.tfrecord")
        return summarise(*arguments)

    with monkeypatch.context() as patches, pytest.raises(OSError, match="something else changed"):
        patches.setattr(updating, "summarise", meddle)
        fl.prepare(photos, to=prefix, shards=3, storage_options=s3.options)
    assert_same(
        list(fl.prepare(photos, to=prefix, shards=3, storage_options=s3.options)), list(photos)
    )


def test_a_large_shard_goes_up_in_parts(proxy, prefix):
    pixels = np.random.default_rng(0).integers(0, 256, (34, 1024, 1024, 3), np.uint8)
    proxy.fault = lambda r: 500 if "partNumber=2" in r.target and not proxy.faults else None
    store = fl.prepare(fl.from_arrays(pixels), to=prefix, shards=1, storage_options=proxy.options)
    assert proxy.faults == 1
    assert all(np.array_equal(a["image"], b) for a, b in zip(store, pixels, strict=True))


def test_to_google_storage(photos, gcs, tmp_path):
    store = fl.prepare(photos, to="gs://data/store", shards=2, storage_options=gcs.options)
    assert_same(list(store), list(fl.prepare(photos, to=tmp_path / "expected", shards=2)))
    assert contents(tmp_path / "store") == contents(tmp_path / "expected")
    fl.prepare(photos[:3], to="gs://data/store", overwrite=True, storage_options=gcs.options)
    fl.prepare(photos[:3], to=tmp_path / "expected", overwrite=True)
    assert contents(tmp_path / "store") == contents(tmp_path / "expected")


@pytest.mark.parametrize("kind", ["ftp", "sftp", "gcs"])
def test_a_store_on_a_server_is_replaced(kind, request, tmp_path, monkeypatch):
    server = request.getfixturevalue(kind)
    to = "gs://data/store" if kind == "gcs" else f"{server.url}/store"
    options = {"storage_options": getattr(server, "options", None)}
    old = fl.prepare(filled(1), to=to, shards=3, **options)

    def fail(remote, *arguments):
        raise fl.errors.StorageError("cut off")

    # Before the new store is finished, and then before its shards are in their places.
    for method, stored in (("upload", 1), ("move", 2)):
        with monkeypatch.context() as patches, pytest.raises(OSError, match="cut off"):
            patches.setattr(Remote, method, fail)
            fl.prepare(filled(2), to=to, shards=2, overwrite=True, **options)
        assert values(fl.open(to, **options)) == [stored]
    for value in (2, 3):  # The last takes the names and sizes of the one before.
        new = fl.prepare(filled(value), to=to, shards=2, overwrite=True, **options)
        fl.prepare(filled(value), to=tmp_path / f"expected-{value}", shards=2)
        assert values(new) == [value]
        assert contents(tmp_path / "store") == contents(tmp_path / f"expected-{value}")
    with pytest.raises(fl.errors.StorageError, match="Open the dataset again"):
        values(old)


def test_other_destinations(photos, tmp_path, web):
    for to in ("memory://stores/first", (tmp_path / "a b").as_uri()):
        assert_same(list(fl.prepare(photos, to=to, shards=2)), list(photos))
        assert_same(list(fl.prepare(photos[:3], to=to, shards=2, overwrite=True)), list(photos[:3]))
    assert (tmp_path / "a b" / MANIFEST).exists()
    with pytest.raises(fl.errors.ArgumentError, match="can only read"):
        fl.prepare(photos, to=f"{web.url}/store")
