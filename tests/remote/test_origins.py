"""Credentials reach the origin that they were given for, and no other."""

import base64
import ssl
import traceback
import warnings
from pathlib import Path

import aiohttp
import fsspec
import huggingface_hub
import pytest
import trustme
from folder_servers import FolderServer, ForwardProxy, Web
from hypothesis import given
from hypothesis import strategies as st
from record_files import labelled, picture, write, write_tfrecord
from storing import contents
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.errors import ArgumentError, FormatError, NotFoundError, StorageError
from feedline.io import fs
from feedline.io.remote.credentials import Address, origin_of
from feedline.io.urls.typed import options_for, place

pytestmark = pytest.mark.filterwarnings("ignore:.*auth.*:DeprecationWarning")

TOKEN = "made-up-token"
BASIC = base64.b64encode(f"me:{TOKEN}".encode()).decode()
HEADERS = {"headers": {"X-Api-Key": TOKEN}}


async def own_session(**options):
    return aiohttp.ClientSession(**options, **HEADERS)


#: Each way to log in by storage_options. A tuple is made an aiohttp.BasicAuth.
OPTIONS = {
    "authorization": {"headers": {"Authorization": f"Bearer {TOKEN}"}},
    "other header": HEADERS,
    "cookies": {"cookies": {"session": TOKEN}},
    "params": {"params": {"key": TOKEN}},
    "auth": {"auth": ("me", TOKEN)},
    "session headers": {"client_kwargs": HEADERS},
    "session cookies": {"client_kwargs": {"cookies": {"session": TOKEN}}},
    "session auth": {"client_kwargs": {"auth": ("me", TOKEN)}},
    "own session": {"get_client": own_session},
}
LOGINS = [*OPTIONS, "password", "query", "fsspec's configuration"]


def has_token(heard):
    return TOKEN in str(heard) or BASIC in str(heard)


def with_auth(options):
    if isinstance(options, dict):
        return {key: with_auth(value) for key, value in options.items()}
    return aiohttp.BasicAuth(*options) if isinstance(options, tuple) else options


@pytest.fixture
def other(tmp_path):
    """A second server for `tmp_path`, which differs from `web` only in its port."""
    for number in range(2):
        write(tmp_path / f"{number}.jpg", picture(number))
    with FolderServer(tmp_path, Web) as server:
        yield server


@pytest.fixture
def open_with(web, monkeypatch):
    """Opens a path on `web`, which wants the token, by one of LOGINS."""
    web.allows = lambda request: has_token(f"{request.path}{request.headers}")

    def open_with(login, path):
        url = f"{web.url}/{path}"
        if login == "fsspec's configuration":
            monkeypatch.setitem(fsspec.config.conf, "http", HEADERS | {"client_kwargs": HEADERS})
        url = url.replace("//", f"//me:{TOKEN}@") if login == "password" else url
        url += f"?key={TOKEN}" if login == "query" else ""
        return fl.open(url, storage_options=with_auth(OPTIONS.get(login)))

    return open_with


@pytest.mark.parametrize("login", LOGINS)
def test_a_row_on_another_server(login, open_with, web, other, tmp_path):
    write(tmp_path / "t.csv", f"file,label\n{other.url}/0.jpg,a\n1.jpg,b\n".encode())
    assert [sample["image"] for sample in open_with(login, "t.csv")] == [picture(0), picture(1)]
    assert other.heard and not has_token(other.heard)


@pytest.mark.parametrize("login", LOGINS)
def test_a_redirect_to_another_server(login, open_with, web, other, tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", labelled(3))
    # "localhost", as aiohttp takes no cookie from a host that is written as numbers.
    web.url, there = (each.url.replace("127.0.0.1", "localhost") for each in (web, other))
    moved = {"Location": f"{there}/a.tfrecord", "Set-Cookie": f"visit={TOKEN}"}
    web.instead = lambda r: "a.tfrecord" in r.path and web.allows(r) and (302, b"", moved)
    assert list(open_with(login, "a.tfrecord")) == labelled(3)
    assert other.heard and not has_token(other.heard)


@pytest.mark.parametrize("login", ["other header", "session auth", "password"])
def test_a_redirect_within_the_server_stays_logged_in(login, open_with, web, tmp_path):
    write_tfrecord(tmp_path / "v 2.tfrecord", labelled(3))
    web.instead = lambda r: "latest" in r.path and (307, b"", {"Location": "v 2.tfrecord"})
    assert list(open_with(login, "latest.tfrecord")) == labelled(3)


def test_redirects_in_a_circle(web):
    web.instead = lambda request: (302, b"", {"Location": f"/a.tar?sig={TOKEN}"})
    with pytest.raises(StorageError, match=r"a\.tar: it redirects more than 10 times"):
        fl.open(f"{web.url}/a.tar")


def test_a_list_over_two_servers_must_say_whose_the_credentials_are(web, other):
    urls = [f"{other.url}/0.jpg", f"{web.url}/1.jpg"]
    web.allows = lambda request: has_token(request.headers)
    with pytest.raises(ArgumentError, match=f"storage_options={{'{other.url}': "):
        fl.open(urls, storage_options=HEADERS)
    assert not web.heard and not other.heard
    assert len(list(fl.open(urls, storage_options={web.url: HEADERS}))) == 2
    assert not has_token(other.heard)
    with pytest.raises(StorageError, match="gives each server its own"):
        fl.open(urls, storage_options={other.url: HEADERS})


def test_settings_go_to_every_server(web, other):
    headers = {"User-Agent": "my-lab", "Referer": web.url}
    options = {"headers": headers, "timeout": aiohttp.ClientTimeout(30), "cache_type": "none"}
    fl.open([f"{other.url}/0.jpg", f"{web.url}/1.jpg"], storage_options=options)
    assert all("my-lab" in request for request in web.heard + other.heard)


@pytest.mark.parametrize("options", [HEADERS, {"https": HEADERS}], ids=["plain", "by scheme"])
@pytest.mark.parametrize("spelled", [str, Path])
def test_classes_on_another_server(options, spelled, web, other, tmp_path):
    write(tmp_path / "names.txt", b"ant\n")
    names = spelled(f"{other.url}/names.txt")
    fl.open(spelled(f"{web.url}/0.jpg"), classes=names, storage_options=options)
    assert has_token(web.heard) and other.heard and not has_token(other.heard)


def test_an_origin_is_a_scheme_a_host_and_a_port():
    """No request is made here."""
    assert origin_of("HTTPS://me:pw@LocalHost:443/a?b=c") == origin_of("https://localhost")
    main = "https://localhost/a.csv"
    assert options_for("https://localhost:443/b", HEADERS, main) == HEADERS
    for url in ("http://localhost/b", "https://localhost:8443/b", "https://127.0.0.1/b"):
        assert not has_token(options_for(url, HEADERS, main))
    assert options_for("sftp://127.0.0.1/b", {"password": TOKEN}, "sftp://localhost/a") is None
    for mixed in ({"https://localhost": HEADERS, "key": TOKEN}, {main: HEADERS, "http": HEADERS}):
        with pytest.raises(ArgumentError, match="a dict of them for each"):
            options_for(main, mixed, main)


@pytest.mark.parametrize(
    ("url", "login"),
    [
        ("sftp://localhost:22/a@2x.png", ""),
        ("sftp://me@[::1]:22/a@2x.png", ""),
        ("ftp://me@lab:p@ss@localhost/a@2x.png", "me@lab:p@ss@"),
        ("s3://key:sec/ret@bucket/a@2x.png", "key:sec/ret@"),
        ("hf://datasets/owner/data@main/a.png", ""),
    ],
)
def test_where_a_login_ends(url, login):
    assert Address.of(url).login == login


PARTS = st.sampled_from(["", ".", "..", "..", "data", "127.0.0.1:1", "a.jpg", "me@localhost"])


@given(
    st.sampled_from(["http://localhost:1", "s3://bucket", "hf://datasets/owner/data"]),
    st.lists(PARTS, max_size=7).map("/".join),
)
def test_a_path_never_leaves_its_host_bucket_or_repository(top, path):
    """No request is made here."""
    assert f"{fs.resolve(place(f'{top}/a/b', None), path)}/".startswith(f"{top}/")


def test_rows_that_start_with_a_slash(web, other, tmp_path):
    write(tmp_path / "lists/t.csv", b"file,label\n/0.jpg,a\n../../../1.jpg,b\n")
    assert [s["image"] for s in fl.open(f"{web.url}/lists/t.csv")] == [picture(0), picture(1)]
    for start in ("/", "//", "../../"):
        row = f"{start}127.0.0.1:{other.server_port}/0.jpg"
        write(tmp_path / "lists/t.csv", f"file,label\n{row},a\n".encode())
        # Like the folders of another machine, its start is left out.
        assert fl.open(f"{web.url}/lists/t.csv").locate(0) == f"{web.url}/0.jpg"
        write(tmp_path / "lists/t.csv", f"file,label\n{row.replace('0.jpg', 'x.jpg')},a\n".encode())
        with pytest.raises(NotFoundError, match="there is no file"):
            fl.open(f"{web.url}/lists/t.csv")
    assert not other.heard


def test_a_row_is_quoted_as_any_url(web, tmp_path):
    write(tmp_path / "a b.jpg", picture(0))
    write(tmp_path / "t.csv", f"file,label\n{web.url}/a%20b.jpg,a\n".encode())
    assert fl.open(f"{web.url}/t.csv")[0]["image"] == picture(0)


@pytest.mark.parametrize("header", ["file,label\n", ""])
@pytest.mark.parametrize("is_local", [True, False])
def test_signed_rows_are_refused_with_a_way_that_works(header, is_local, web, other, tmp_path):
    other.allows = lambda request: has_token(f"{request.path}{request.headers}")
    for url in (
        f"{other.url}/0.jpg?sig={TOKEN}",
        f"{other.url}/0.jpg".replace("//", f"//me:{TOKEN}@"),
    ):
        # Beside the table, 0.jpg would be taken for the download.
        write(tmp_path / "away/t.csv", f"{header}{url},a\n".encode())
        with pytest.raises(
            FormatError, match=r"0\.jpg' .* fl.open\(urls, label=labels\)"
        ) as caught:
            fl.open(tmp_path / "away/t.csv" if is_local else f"{web.url}/away/t.csv")
        assert TOKEN not in str(caught.value)
        assert list(fl.open([url], label=["a"])) == [{"image": picture(0), "label": 0}]


def test_a_signed_url_in_the_wrong_place_is_not_shown(web, other, tmp_path):
    signed = f"{other.url}/0.jpg?sig={TOKEN}".replace("//", f"//me:{TOKEN}@")
    write(tmp_path / "t.csv", f"file,label\n0.jpg,a\n1.jpg?sig={TOKEN},b\n".encode())
    write(tmp_path / "wide.csv", f"{signed},{signed}\n0.jpg,a,b,c\n".encode())
    for path, more in (
        (f" {signed}", {}),
        (f"'{signed}'", {}),
        (Path(signed.replace("0.jpg", "absent.jpg")), {}),
        (tmp_path / "t.csv", {}),
        (f"{web.url}/t.csv", {}),
        (tmp_path / "wide.csv", {}),
        (tmp_path / "t.csv", {"image": signed}),
        (tmp_path, {"split": signed}),
        (tmp_path, {"format": signed}),
        (tmp_path, {"cache_dir": signed}),
        (tmp_path, {"format": "pairs", "image": ".", "mask": signed}),
        (web.url, {"format": "pairs", "image": ".", "mask": signed}),
    ):
        with pytest.raises(fl.FeedlineError) as caught:
            fl.open(path, **more)
        error = caught.value
        while error:
            assert TOKEN not in f"{error!r} {traceback.format_exception_only(error)}"
            error = error.__cause__ or error.__context__


def test_a_signed_list_is_never_shown_or_saved(web, other, tmp_path, cache_folder):
    write(tmp_path / "2.jpg", b"damaged")
    web.instead = lambda r: (302, b"", {"Location": other.url + r.path})
    urls = [f"{web.url}/{name}?sig={TOKEN}" for name in ("0.jpg", "1.jpg", "2.jpg")]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = fl.open(urls, label=[0, 1, 2], cache_budget="1MB")
        loader = fl.Loader(data, fl.Pipeline(fl.Decode()), batch_size=2, on_error="skip")
        list(loader)
        fl.prepare(data, fl.Pipeline(fl.Decode()), to=tmp_path / "store", on_error="skip")
    listed = CliRunner().invoke(app, ["cache", "list", "--json"], catch_exceptions=False).output
    shown = [data, data.locate(2), data.column("name"), loader, loader.explain(), loader.stats()]
    saved = [contents(tmp_path / "store"), contents(cache_folder), listed]
    assert caught and "2.jpg" in str(shown) and "2.jpg" in str(saved)
    assert TOKEN not in str([shown, saved, [str(each.message) for each in caught]])


@pytest.fixture
def forward(monkeypatch):
    with FolderServer(None, ForwardProxy) as server:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, server.url.replace("//", "//proxy:proxy-word@"))
        yield server


@pytest.mark.parametrize("kind", ["web", "gcs", "hub", "s3"])
def test_the_proxy_of_the_environment(kind, s3, forward, request, tmp_path, prefix, monkeypatch):
    write_tfrecord(tmp_path / "a.tfrecord", labelled(3))
    server = request.getfixturevalue(kind)
    url = {
        "web": lambda: server.url,
        "gcs": lambda: "gs://data",
        "hub": lambda: "hf://datasets/owner/data",
        "s3": lambda: server.put(tmp_path, prefix),
    }[kind]() + "/a.tfrecord"
    options = getattr(server, "options", None)
    forward.heard.clear()
    assert list(fl.open(url, storage_options=options)) == labelled(3)
    assert "range: bytes=" in str(forward.heard).lower()
    login = base64.b64encode(b"proxy:proxy-word").decode()
    assert all(login in each for each in forward.heard)

    forward.heard.clear()
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    huggingface_hub.close_session()
    assert list(fl.open(url, storage_options=options)) == labelled(3)
    assert not forward.heard


def test_a_proxy_sees_no_credentials_of_an_https_server(forward, tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", labelled(3))
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trusting := ssl.create_default_context())
    with FolderServer(tmp_path, Web, tls) as server:
        options = {"client_kwargs": HEADERS, "ssl": trusting}
        assert list(fl.open(f"{server.url}/a.tfrecord", storage_options=options)) == labelled(3)
    assert has_token(server.heard)
    assert forward.heard[0].startswith("CONNECT") and not has_token(forward.heard)


def test_a_proxy_that_refuses_is_named_without_its_password(forward, web):
    forward.instead = lambda request: (407, b"")
    with pytest.raises(StorageError, match="407 Proxy Authentication Required") as caught:
        fl.open(f"{web.url}/a.tar")
    assert "proxy-word" not in str(caught.value)


@pytest.mark.parametrize("kind", ["web", "gcs", "hub"])
def test_netrc_is_not_read(kind, forward, request, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path / ".netrc", b"default login me password x")))
    write_tfrecord(tmp_path / "a.tfrecord", labelled(1))
    server = request.getfixturevalue(kind)
    url = {"web": server.url, "gcs": "gs://data", "hub": "hf://datasets/owner/data"}[kind]
    fl.open(f"{url}/a.tfrecord", storage_options=getattr(server, "options", None))[0]
    assert server.heard and not any("\nAuthorization" in each for each in server.heard)
