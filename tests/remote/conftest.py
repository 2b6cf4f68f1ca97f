import itertools
import os
import socket

import pytest
from folder_servers import FolderServer, Gcs, Hub, Web
from login_servers import FtpServer, SftpServer
from servers import Proxy, S3Server, find_weed
from shard_data import write_shards

import feedline as fl
from feedline.io.remote import failures, read_ahead

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Stops a client library that falls back to its default host, before it gets there."""
    look_up, connect, others = socket.getaddrinfo, socket.socket.connect, []

    def require_loopback(host):
        if host not in ("127.0.0.1", "localhost", "::1"):
            others.append(host)
            raise RuntimeError(f"tests stay on loopback, and {host} is not")

    def guarded_look_up(host, *arguments, **options):
        require_loopback(host)
        return look_up(host, *arguments, **options)

    def guarded_connect(link, address):
        """aiohttp looks up no host that is written as numbers."""
        if link.type == socket.SOCK_STREAM and isinstance(address, tuple):
            require_loopback(address[0])
        return connect(link, address)

    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield
    assert not others


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The server. `s3.put(local, url)` and `s3.fs` set data up, past the proxy."""
    if not find_weed():
        pytest.fail("these tests need SeaweedFS: put `weed` on the PATH, or name it in $WEED")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.close()


@pytest.fixture
def proxy(s3):
    """`proxy.options` are the storage_options that lead through it."""
    proxy = Proxy(s3.port)
    yield proxy
    proxy.close()


@pytest.fixture
def prefix():
    """The URL of an empty folder."""
    return f"s3://data/test-{next(_numbers)}"


@pytest.fixture
def impatient(monkeypatch):
    """Gives up on failing storage within a second or so."""
    monkeypatch.setattr(failures, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(failures, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(failures, "FIRST_PAUSE_SECONDS", 0.005)


@pytest.fixture
def web(tmp_path):
    """A web server for `tmp_path`."""
    with FolderServer(tmp_path, Web) as server:
        yield server


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    """`tmp_path` as gs://data."""
    with FolderServer(tmp_path, Gcs) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        # Its default class, which asks nothing by gRPC of an endpoint without TLS.
        monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
        server.options = {"token": "anon", "endpoint_url": server.url}
        yield server


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`tmp_path` as hf://datasets/owner/data."""
    from huggingface_hub import close_session, constants

    with FolderServer(tmp_path, Hub) as server:
        # The library keeps its host in both. Files are read through the second.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        server.options = {"token": False, "endpoint": server.url}
        yield server
    close_session()  # It has read this test's proxy variables.


@pytest.fixture
def ftp(tmp_path):
    """`tmp_path` at `ftp.url`, which holds the login."""
    with FtpServer(tmp_path) as server:
        yield server


@pytest.fixture
def sftp(tmp_path, tmp_path_factory, monkeypatch):
    """The same. The user has no keys, and knows no hosts."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with SftpServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def local_shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def open_shards(s3, proxy, prefix, local_shards):
    """Opens a copy of `local_shards` at `prefix`, and leaves the proxy's counts at zero."""
    s3.put(local_shards, prefix)

    def open_shards(**options):
        fl.open(prefix, storage_options=proxy.options).column("label")  # Builds the indexes.
        data = fl.open(prefix, storage_options=proxy.options, **options)
        proxy.reset()
        return data

    return open_shards


@pytest.fixture
def little_memory(monkeypatch):
    """Reading ahead holds a fifth of the shards."""
    monkeypatch.setattr(read_ahead, "MEMORY", 1 << 20)
    return 1 << 20
