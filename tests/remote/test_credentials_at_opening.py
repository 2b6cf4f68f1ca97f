"""Credentials reach the server, and nothing that is shown or saved."""

import base64
import json
import logging
import traceback

import pytest
from record_files import labelled, write, write_tfrecord
from servers import KEY, SECRET
from storing import TRAIN, assert_same, contents, image_folder
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app

PASSWORD, SIGNATURE, WRONG = "hunter2-pass", "sealed%2F+77", "wrong-secret-99"


def assert_clean(*texts):
    for secret in (KEY, SECRET, PASSWORD, "sealed", WRONG):
        assert secret not in str(texts)


def told(error):
    """With the causes that a traceback leaves out."""
    hidden = error.__cause__ or error.__context__
    return [traceback.format_exception(error), repr(error), hidden and told(hidden)]


@pytest.fixture
def signed(web, tmp_path):
    """Gives the URL of a path on a server that wants both a password and a signature."""
    login = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    web.allows = lambda r: r.headers["Authorization"] == login and r.path.endswith(SIGNATURE)
    return lambda path: web.url.replace("//", f"//me:{PASSWORD}@") + f"/{path}?s={SIGNATURE}"


def test_signed_urls(signed, tmp_path, cache_folder, caplog):
    caplog.set_level(logging.DEBUG)
    for number in range(2):
        write_tfrecord(tmp_path / f"{number}.tfrecord", [*labelled(2), {"label": 1}])
    write(tmp_path / "names.txt", b"ant\nbee\n")
    data = fl.open(signed("{0..1}.tfrecord"), classes=signed("names.txt"))
    with pytest.raises(fl.errors.SampleError, match=r"/0\.tfrecord, record 2") as bad:
        data[2]
    loader = fl.Loader(data[:2], TRAIN, batch_size=2, cache="auto")
    list(loader)
    fl.prepare(data[:2], to=tmp_path / "store")
    saved = [contents(cache_folder), list(contents(cache_folder)), contents(tmp_path / "store")]
    assert_clean(data, told(bad.value), loader.state_dict(), loader.explain(), saved, caplog.text)


def test_errors_about_urls(signed, tmp_path):
    write(tmp_path / "a.bin", b"no dataset")
    for path, more in (
        (signed("a.bin"), {}),
        (signed("absent"), {}),
        (signed("{0..1}.tar"), {}),
        (signed("a.bin"), {"classes": signed("absent.txt")}),
        (signed("a.bin").replace(PASSWORD, WRONG), {}),
        (signed("a.bin").replace(PASSWORD, f"{PASSWORD}/x"), {}),
        ("simplecache::" + signed("a.bin"), {}),
        ([signed("a.bin"), tmp_path], {}),
        (signed("a.bin"), {"storage_options": WRONG}),
    ):
        with pytest.raises(fl.FeedlineError) as failure:
            fl.open(path, **more)
        assert_clean(told(failure.value))


@pytest.mark.parametrize("keys", [{"key": KEY, "secret": WRONG}, {"anon": True}, {}])
def test_wrong_keys_and_none(keys, s3, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    options = keys | {"endpoint_url": s3.options["endpoint_url"]}
    data = image_folder(tmp_path, 2)
    for attempt in (
        lambda: fl.open("s3://data/photos", storage_options=options),
        lambda: fl.open("s3://data/photos/*.tar", storage_options=options),
        lambda: fl.prepare(data, to="s3://data/store", storage_options=options),
    ):
        with pytest.raises(fl.errors.StorageError, match="Check the credentials") as failure:
            attempt()
        assert_clean(told(failure.value))


def test_keys_and_endpoint_from_the_environment(s3, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.options["endpoint_url"])
    data = image_folder(tmp_path, 3)
    assert_same(list(fl.prepare(data, to=prefix)), list(data))


def test_options_go_only_to_their_own_storage(web, s3, prefix, tmp_path):
    image_folder(tmp_path / "photos", 2)
    web.allows = lambda request: request.headers["X-Token"] == PASSWORD
    options = {"s3": s3.options, "https": {"headers": {"X-Token": PASSWORD}}}
    assert len(fl.prepare(f"{web.url}/photos", to=prefix, storage_options=options)) == 2


def test_every_command(s3, prefix, signed, tmp_path, cache_folder):
    image_folder(tmp_path / "photos", 6)
    url, out = s3.put(tmp_path / "photos", f"{prefix}/photos"), tmp_path / "out"
    out.mkdir()
    named = [word for pair in s3.options.items() for word in ("--storage-options", "=".join(pair))]
    brief = ["--strategies", "0", "--runs", "1", "--seconds", "0.05", "--batch-size", "2"]
    reports = []
    for words in (
        ["inspect", url, *named],
        ["inspect", signed("photos")],
        ["check", signed("photos")],
        ["check", url, "--storage-options", json.dumps(s3.options)],
        ["preview", url, *named, "--out", str(out / "sheet.png")],
        ["bench", url, *named, "--seconds", "0.05", "--batch-size", "2"],
        [
            "profile",
            url,
            *named,
            *brief,
            "--html",
            str(out / "a.html"),
            "--csv",
            str(out / "a.csv"),
        ],
        ["profile", signed("photos"), *brief, "--html", str(out / "b.html")],
        ["prepare", signed("photos"), "--to", str(out / "store")],
        ["prepare", url, *named, "--to", f"{prefix}/store"],
    ):
        result = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)
        assert result.exit_code == 0
        reports.append(json.loads(result.stdout))
        assert_clean(result.output)
    assert reports[0]["splits"][0]["python"] == f"fl.open({url!r}, storage_options=...)"
    assert reports[2]["samples"] == reports[3]["samples"] == reports[-1]["samples"] == 6
    assert_clean(
        contents(out), contents(cache_folder), s3.fs.cat(f"{prefix}/store/feedline-store.json")
    )
    with pytest.raises(fl.errors.ArgumentError, match="name=value") as failure:
        CliRunner().invoke(app, ["check", url, "--storage-options", WRONG], catch_exceptions=False)
    assert_clean(str(failure.value))
