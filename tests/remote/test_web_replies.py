"""Replies that are not the file: pages in its place, encodings, and other versions."""

import os
import pickle
import shutil
import time
from email.utils import formatdate

import pytest
from folder_servers import Web, packed
from record_files import labelled, picture, write, write_tar, write_tfrecord
from shard_data import batches_of
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.errors import ArgumentError, StorageError
from feedline.io import fs

HTML = {"Content-Type": "text/html; charset=utf-8"}
GZIP = {"Content-Encoding": "gzip", "ETag": "1"}
LOGIN_PAGE = b'<!DOCTYPE html><html><a href="login">Sign in</a></html>'


def shards(folder, name="{}.tfrecord", first=0):
    for number in range(3):
        write_tfrecord(folder / name.format(number), labelled(2, first + 2 * number))


@pytest.mark.parametrize("name", ["{}.tfrecord", "part{}"])
@pytest.mark.parametrize("named_by", ["folder", "glob", "braces", "list"])
def test_a_shard_that_answers_with_a_page(name, named_by, web, tmp_path):
    shards(tmp_path / "set", name)
    web.instead = lambda r: name.format(1) in r.path and (200, LOGIN_PAGE, HTML)
    names = {"folder": [""], "glob": ["*"], "braces": [name.format("{0..2}")]}
    urls = [f"{web.url}/set/{each}" for each in names.get(named_by, map(name.format, range(3)))]
    with pytest.raises(StorageError, match=f"{name.format(1)} answers with an HTML page"):
        fl.open(urls)


def test_a_shard_that_redirects_to_a_login(web, tmp_path):
    shards(tmp_path)
    write(tmp_path / "login/form.html", LOGIN_PAGE)
    web.instead = lambda r: "1.tfrecord" in r.path and (302, b"", {"Location": "/login/"})
    with pytest.raises(StorageError, match=r"1\.tfrecord answers with an HTML page"):
        fl.open(f"{web.url}/{{0..2}}.tfrecord")


@pytest.mark.parametrize("reply", [(200, LOGIN_PAGE, HTML), (404, b"")], ids=["page", "404"])
def test_a_listed_image_that_is_not_served(reply, web, tmp_path):
    for number in range(3):
        write(tmp_path / f"set/ant/{number}.jpg", picture(number))
    web.instead = lambda request: "1.jpg" in request.path and reply
    for path in ("set", "set/ant/*.jpg"):
        with pytest.raises(OSError, match=r"1\.jpg (answers with an HTML page|does not exist)"):
            fl.open(f"{web.url}/{path}")


def test_a_server_that_answers_every_absent_path_with_a_page(web, tmp_path):
    shards(tmp_path / "set")
    web.instead = lambda r: not (tmp_path / r.path[1:]).exists() and (200, LOGIN_PAGE, HTML)
    for path in ("set", "set/{0..2}.tfrecord"):
        assert list(fl.open(f"{web.url}/{path}")) == labelled(6)
    with pytest.raises(StorageError, match="absent answers with an HTML page"):
        fl.open(f"{web.url}/absent")


@pytest.mark.parametrize("more", [{}, {"Transfer-Encoding": "chunked"}], ids=["sized", "chunked"])
def test_a_page_in_mid_run_is_no_bad_sample(more, web, tmp_path):
    shards(tmp_path)
    data = fl.open(web.url)
    web.instead = lambda request: (200, LOGIN_PAGE * 1000, HTML | more)
    with pytest.raises(StorageError, match="answers with an HTML page"):
        batches_of(data, on_error="skip")


def test_files_that_a_script_calls_html(web, tmp_path):
    class Script(Web):
        def validators(self, path):
            return super().validators(path) | HTML

    shards(tmp_path)
    web.RequestHandlerClass = Script
    assert list(fl.open(web.url)) == labelled(6)


def test_folders_that_are_linked_without_a_slash(web, tmp_path):
    for number, name in enumerate(["ant", "bee"]):
        write(tmp_path / f"set/{name}/0.jpg", picture(number))
    page = b'<a href="ant">ant</a><a href="bee/">bee</a>'
    web.instead = lambda request: request.path in ("/set", "/set/") and (200, page, HTML)
    assert fl.open(f"{web.url}/set").classes == fl.open(tmp_path / "set").classes


@pytest.mark.parametrize("kind", ["web", "gcs"])
def test_a_long_table_stored_with_a_gzip_encoding(kind, request, tmp_path):
    write(tmp_path / "a.jpg", picture(0))
    write(tmp_path / "t.csv", b"file,label\n" + b"".join(b"a.jpg,%d\n" % n for n in range(303)))
    server = request.getfixturevalue(kind)
    server.encoded = "csv"
    url = "gs://data" if kind == "gcs" else server.url
    data = fl.open(f"{url}/t.csv", storage_options=getattr(server, "options", None))
    assert data.column("label").tolist() == list(range(303))


@pytest.mark.parametrize("kind", ["web", "s3"])
def test_a_loader_over_plain_and_encoded_images(kind, request, tmp_path, prefix):
    for number in range(20):
        write(tmp_path / f"set/{number % 2}/{number}.jpg", picture(number))
    server = request.getfixturevalue(kind)
    url, server.encoded = f"{getattr(server, 'url', '')}/set", r"[147]\.jpg"
    if kind == "s3":
        url = server.put(tmp_path / "set", prefix)
        for name in server.fs.glob(f"{url}/*/*[147].jpg"):
            server.fs.pipe_file(name, packed(server.fs.cat_file(name)), ContentEncoding="gzip")
    data = fl.open(url, storage_options=getattr(server, "options", None))
    assert batches_of(data, on_error="skip") == batches_of(fl.open(tmp_path / "set"))


def test_an_encoded_object_is_downloaded_once_for_each_version(gcs, tmp_path, cache_folder):
    shards(tmp_path / "set")
    gcs.encoded = "tfrecord"
    for first, downloads in ((0, 3), (0, 0), (10, 3)):
        shards(tmp_path / "set", first=first) if first else None
        gcs.requests.clear()
        data = fl.open("gs://data/set", storage_options=gcs.options)
        assert list(data) == labelled(6, first)
        assert sum("alt=media" in each for each in gcs.requests) == downloads
    assert len(list(cache_folder.rglob("decoded"))) == 3
    shutil.rmtree(cache_folder)  # As on another machine.
    assert list(pickle.loads(pickle.dumps(data))) == labelled(6, 10)


@pytest.mark.parametrize(
    ("encoding", "change", "message"),
    [
        ("gzip", lambda data: packed(data)[:-20], "has a damaged gzip encoding"),
        ("br", bytes, "Content-Encoding: br, and feedline unpacks only gzip"),
        ("gzip", lambda data: packed(data[:100]) + packed(data[100:]), None),
        ("x-gzip", packed, None),
        ("gzip", bytes, None),
        ("UTF-8", bytes, None),
    ],
)
def test_odd_encodings(encoding, change, message, web, tmp_path):
    body = change(write_tfrecord(tmp_path / "a.tfrecord", labelled(3)).read_bytes())
    headers = {"Content-Encoding": encoding, "ETag": f"{time.time()}"}
    web.instead = lambda request: "a.tfrecord" in request.path and (200, body, headers)
    if message is None:
        assert list(fl.open(f"{web.url}/a.tfrecord")) == labelled(3)
    else:
        with pytest.raises(StorageError, match=message):
            fl.open(f"{web.url}/a.tfrecord")


def test_what_an_encoding_unpacks_to_counts_against_the_budget(web, tmp_path):
    write(tmp_path / "a.tar", bytes(2_000_000))
    web.encoded = "tar"
    with pytest.raises(ArgumentError, match="cache_budget is 1"):
        fl.open(f"{web.url}/a.tar", cache_budget="1MB")


def tar_of(path, labels, modified=None):
    """Of one size, whatever the order of the labels. Each image has its label's number."""
    members = [[(f"{n}.jpg", picture(n)), (f"{n}.cls", str(n))] for n in labels]
    write_tar(path, [member for sample in members for member in sample])
    if modified:
        os.utime(path, (modified, modified))


def labels_of(data):
    assert [sample["image"] for sample in data] == list(map(picture, data.column("label").tolist()))
    return [sample["label"] for sample in data]


class Undated(Web):
    def validators(self, path):
        return {}


class AlwaysNow(Web):
    def validators(self, path):
        self.date_time_string = lambda now=formatdate(usegmt=True): now  # noqa: B008
        return {"Last-Modified": self.date_time_string()}


@pytest.mark.parametrize("handler", [Undated, AlwaysNow])
def test_a_server_that_tells_no_version(handler, web, tmp_path, cache_folder):
    web.RequestHandlerClass, url = handler, f"{web.url}/a.tar"
    tar_of(tmp_path / "a.tar", [0, 1, 2])
    old = fl.open(url)
    tar_of(tmp_path / "a.tar", [2, 0, 1])
    assert labels_of(old) == [0, 1, 2]
    assert labels_of(fl.open(url)) == [2, 0, 1]
    with pytest.raises(StorageError, match=r"a\.tar has changed"):
        old[0]


def test_only_the_first_files_of_such_a_server_are_waited_for(web, tmp_path):
    web.RequestHandlerClass = AlwaysNow
    names = [write(tmp_path / f"{number}.jpg", picture(number)).name for number in range(100)]
    data = fl.open([f"{web.url}/{name}" for name in names])
    assert [sample["image"] for sample in data] == list(map(picture, range(100)))
    # A file that is waited for is asked about twice.
    assert sum("bytes=0-0" in request for request in web.heard) <= 100 + fs.THREADS


def test_copies_are_private_and_the_cache_command_removes_them(web, tmp_path, cache_folder):
    shards(tmp_path / "set")
    web.encoded, umask = "tfrecord", os.umask(0)
    try:
        data = fl.open(f"{web.url}/set")
        web.instead = lambda request: "bad" in request.path and (200, b"\x1f\x8b", GZIP)
        with pytest.raises(StorageError, match="damaged gzip"):
            fl.open(f"{web.url}/bad.tar")
    finally:
        os.umask(umask)
    copies = list(cache_folder.rglob("decoded"))
    assert len(copies) == 3
    assert not any(path.stat().st_mode & 0o77 for c in copies for path in (c, c.parent.parent))
    listed = CliRunner().invoke(app, ["cache", "list", "--json"], catch_exceptions=False).output
    assert all(copy.parent.parent.name in listed for copy in copies)
    assert CliRunner().invoke(app, ["cache", "clear"], catch_exceptions=False).exit_code == 0
    assert not list(cache_folder.glob("unpacked/*"))
    assert list(data) == labelled(6)


class Dated(Web):
    """As nginx: the tag is made of the time, in seconds, and the size."""

    def validators(self, path):
        then, size = int(path.stat().st_mtime), path.stat().st_size
        return {"ETag": f'"{then:x}-{size:x}"', "Last-Modified": formatdate(then, usegmt=True)}


@pytest.mark.parametrize("kind", ["web", "ftp", "sftp"])
def test_a_file_replaced_within_the_second_of_its_writing(kind, request, tmp_path):
    server = request.getfixturevalue(kind)
    server.RequestHandlerClass = Dated
    time.sleep(1.02 - time.time() % 1)
    tar_of(tmp_path / "a.tar", [0, 1, 2])
    data = fl.open(f"{server.url}/a.tar")
    tar_of(tmp_path / "a.tar", [2, 0, 1])
    with pytest.raises(StorageError, match=r"a\.tar has changed"):
        batches_of(data, on_error="skip")


def test_an_open_dataset_does_not_take_the_labels_of_a_later_version(web, tmp_path, cache_folder):
    tar_of(tmp_path / "a.tar", [0, 1, 2])
    old = fl.open(f"{web.url}/a.tar", cache_budget="1MB")
    list(old)
    tar_of(tmp_path / "a.tar", [2, 0, 1])
    assert labels_of(fl.open(f"{web.url}/a.tar")) == [2, 0, 1]
    assert labels_of(old) == [0, 1, 2]


@pytest.mark.parametrize(
    "query", ["sv=2024-11-04&se={0}&sp=r&sig={0}", "Expires={0}&Signature={0}"]
)
def test_a_link_that_is_signed_anew_keeps_its_store(query, web, tmp_path):
    web.RequestHandlerClass = Dated
    tar_of(tmp_path / "a.tar", [0, 1, 2], modified=1e9)
    written = set()
    for signature in (1, 2):
        fl.prepare(f"{web.url}/a.tar?{query.format(signature)}", to=tmp_path / "store")
        written.add((tmp_path / "store/feedline-store.json").read_text())
    assert len(written) == 1


@pytest.mark.parametrize("more", ["", "&sig=1"])
def test_files_of_one_time_and_size_that_a_query_chooses_among(more, web, tmp_path):
    class Downloads(Dated):
        def answer(self, target):
            self.send_file(tmp_path / self.query["id"])

    web.RequestHandlerClass = Downloads
    for name, labels in (("a", [0, 1, 2]), ("b", [2, 0, 1])):
        tar_of(tmp_path / name, labels, modified=1e9)
        assert labels_of(fl.open(f"{web.url}/get?id={name}{more}")) == labels


def test_gcsfs_is_tested_with_its_default_class(gcs):
    import gcsfs

    from feedline.io.remote.storage import Remote

    extended = getattr(gcsfs, "extended_gcsfs", None)
    has_one = os.path.exists(os.path.join(gcsfs.__path__[0], "extended_gcsfs.py"))
    default = extended.ExtendedGcsFileSystem if has_one else gcsfs.core.GCSFileSystem
    assert type(Remote("gs://data", gcs.options).connect()[0].fs) is default


def test_gcs_keys_that_reach_one_folder_only(gcs, tmp_path):
    shards(tmp_path / "set/train")
    gcs.allows = lambda request: "train%2F" in request.path or "train/" in request.path
    assert list(fl.open("gs://data/set/train", storage_options=gcs.options)) == labelled(6)
