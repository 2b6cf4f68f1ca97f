import multiprocessing
import os
import pickle
import socket
import traceback
from pathlib import Path

import asyncssh
import paramiko
import pytest
from login_servers import PASSWORD, USER, FtpServer, backdate
from record_files import labelled, picture, write, write_tfrecord
from shard_data import batches_of, write_shards
from storing import assert_same, image_folder

import feedline as fl
from feedline.errors import StorageError


@pytest.fixture(params=["ftp", "sftp"])
def server(request, tmp_path):
    write_tfrecord(tmp_path / "a@2x.tfrecord", labelled(3))
    backdate(tmp_path)
    return request.getfixturevalue(request.param)


def test_a_shuffled_pass_needs_few_connections(server, tmp_path):
    backdate(write_shards(tmp_path / "set"))
    data = fl.open(f"{server.url}/set")[::3]
    assert batches_of(data) == batches_of(fl.open(tmp_path / "set")[::3])
    assert 1 < len(server.logins) <= 4


def test_a_connection_that_the_server_has_closed_is_replaced(server):
    data = fl.open(f"{server.url}/a@2x.tfrecord")
    server.hang_up()
    assert list(data) == labelled(3)


def test_a_login_in_the_options(server):
    url, options = f"{server.scheme}://{server.address}", {"username": USER, "password": PASSWORD}
    assert list(fl.open(f"{url}/a@2x.tfrecord", storage_options=options)) == labelled(3)


def test_a_wrong_password_is_tried_once_and_never_shown(server):
    with pytest.raises(StorageError, match="Check the credentials") as caught:
        fl.open(server.url.replace("hunter2", "hunter3") + "/set")
    assert len(server.logins) == 1
    assert "hunter3" not in "".join(traceback.format_exception_only(caught.value))
    assert caught.value.__context__ is None


def test_a_file_that_vanishes(server, tmp_path):
    data = fl.open(f"{server.url}/a@2x.tfrecord")
    (tmp_path / "a@2x.tfrecord").unlink()
    with pytest.raises(StorageError, match="has vanished"):
        batches_of(data, on_error="skip")


def test_a_file_that_shrinks(server, tmp_path):
    data = fl.open(f"{server.url}/a@2x.tfrecord")
    write(tmp_path / "a@2x.tfrecord", b"short")
    with pytest.raises(StorageError, match="has changed"):
        data[2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_connect_by_themselves(server):
    data = fl.open(f"{server.url}/a@2x.tfrecord")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(list(data), labelled(3)), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert list(data) == list(pickle.loads(pickle.dumps(data))) == labelled(3)


def test_a_store_is_written(server, tmp_path):
    data = image_folder(tmp_path / "photos", 4)
    assert_same(list(fl.prepare(data, to=f"{server.url}/stores/a", shards=2)), list(data))
    assert_same(list(fl.open(tmp_path / "stores/a")), list(data))


def test_links_are_followed_and_a_circle_is_refused(server, tmp_path):
    write(tmp_path / "set/ant/0.jpg", picture(0))
    write(tmp_path / "elsewhere/1.jpg", picture(1))
    (tmp_path / "set/ant/1.jpg").symlink_to("../../elsewhere/1.jpg")
    (tmp_path / "set/bee").symlink_to("../elsewhere")
    backdate(tmp_path)
    assert_same(list(fl.open(f"{server.url}/set")), list(fl.open(tmp_path / "set")))
    (tmp_path / "set/ant/again").symlink_to(".")
    with pytest.raises(StorageError, match="lead in a circle"):
        fl.open(f"{server.url}/set")


@pytest.mark.parametrize("unknown", [["MLSD"], ["MLSD", "MDTM"]], ids=" ".join)
def test_an_ftp_server_with_few_commands(unknown, ftp, tmp_path):
    for command in unknown:
        del ftp.commands[command]
    local = image_folder(tmp_path / "set", 4)
    backdate(tmp_path)
    assert_same(list(fl.open(f"{ftp.url}/set")), list(local))


def test_a_second_server_is_not_taken_for_the_first(ftp, tmp_path):
    write(tmp_path / "0.jpg", picture(0))
    with FtpServer(tmp_path) as other:
        write(tmp_path / "t.csv", f"file,label\nftp://{other.address}/0.jpg,a\n".encode())
        backdate(tmp_path)
        for path in (f"{ftp.url}/t.csv", [f"{ftp.url}/0.jpg", f"{other.url}/0.jpg"]):
            with pytest.raises(StorageError, match="has another server or login"):
                fl.open(path)
        assert not other.logins


def test_a_server_with_another_host_key_gets_no_password(sftp, tmp_path):
    backdate(write_tfrecord(tmp_path / "a.tfrecord", labelled(1)).parent)
    url, known = f"{sftp.url}/a.tfrecord", Path(os.environ["HOME"], ".ssh/known_hosts")
    name = f"[127.0.0.1]:{sftp.port} ".encode()
    with pytest.raises(StorageError, match=r"not in ~/\.ssh/known_hosts"):
        fl.open(url, storage_options={"host_key_policy": "reject"})
    write(known, name + asyncssh.generate_private_key("ssh-ed25519").export_public_key())
    with pytest.raises(StorageError, match="does not match"):
        fl.open(url)
    assert not sftp.logins
    write(known, name + sftp.key.export_public_key())
    assert len(fl.open(url, storage_options={"host_key_policy": "reject"})) == 1


def test_an_unknown_server_on_another_machine_gets_no_password(sftp, tmp_path, monkeypatch):
    backdate(write_tfrecord(tmp_path / "a.tfrecord", labelled(1)).parent)
    look_up = socket.getaddrinfo  # Every name leads to the test's server.
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: look_up("127.0.0.1", *a, **k))
    url = sftp.url.replace("127.0.0.1", "files.test") + "/a.tfrecord"
    with pytest.raises(StorageError, match=r'files\.test.* Connect once .*"auto_add"}'):
        fl.open(url)
    with pytest.raises(StorageError, match="host_key_policy must be one of"):
        fl.open(url, storage_options={"host_key_policy": "any"})
    assert not sftp.logins
    assert len(fl.open(url, storage_options={"host_key_policy": "auto_add"})) == 1

    key = sftp.key.export_public_key().decode()
    hashed = paramiko.HostKeys.hash_host(f"[files.test]:{sftp.port}")
    lines = f"# Ours\n\n@cert-authority *.test {key}cut ssh-rsa A\n{hashed}\t{key}"
    write(Path(os.environ["HOME"], ".ssh/known_hosts"), lines.encode())
    assert len(fl.open(url)) == 1
