import multiprocessing
import pickle
import traceback

import numpy as np
import pytest
from servers import KEY, SECRET

from feedline.errors import MissingExtraError, StorageError
from feedline.io.remote.storage import Remote

DATA = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def remote(proxy, prefix):
    return Remote(prefix, proxy.options)


@pytest.fixture
def entry(s3, remote, prefix):
    s3.fs.pipe(f"{prefix}/an object+é.bin", DATA)
    return remote.info(f"{prefix}/an object+é.bin")


def test_a_listing_of_over_a_thousand_objects_is_whole(s3, remote, prefix):
    objects = {f"{prefix}/{n % 2}/{n:04}": b"x" * (n % 7 + 1) for n in range(1010)}
    s3.fs.pipe(objects | {f"{prefix}-other/a": b"x"}, batch_size=8)
    found = remote.walk(prefix)
    assert [(e.url, e.size) for e in found] == sorted((u, len(b)) for u, b in objects.items())
    assert found[3] == remote.info(found[3].url)
    assert [(e.url, e.is_folder) for e in remote.children(prefix)] == [
        (f"{prefix}/{n}", True) for n in range(2)
    ]
    assert remote.info(prefix).is_folder
    assert remote.info(f"{prefix}/nothing") is None
    assert remote.walk(f"{prefix}/nothing") == remote.children("s3://no-bucket") == []


def test_ranges(remote, entry):
    for start, end in [(0, 300_000), (5, 9), (0, 0), (299_990, 400_000)]:
        assert remote.read(entry, start, end) == DATA[start:end]


def test_writing_and_removing(remote, prefix, tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    remote.upload(tmp_path / "file", f"{prefix}/a")
    remote.write(f"{prefix}/b", b"short")
    assert [remote.read(entry, 0, entry.size) for entry in remote.walk(prefix)] == [DATA, b"short"]
    remote.remove([f"{prefix}/a", f"{prefix}/never"])
    assert [entry.url for entry in remote.walk(prefix)] == [f"{prefix}/b"]


@pytest.mark.parametrize("other", [DATA[::-1], DATA[:10], None], ids=["equal", "shorter", "gone"])
def test_another_version_is_an_error(s3, remote, entry, other):
    assert remote.read(entry, 100, 200) == DATA[100:200]
    s3.fs.pipe(entry.url, other) if other else s3.fs.rm(entry.url)
    with pytest.raises(StorageError, match="has changed" if other else "has vanished"):
        remote.read(entry, 100, 200)


@pytest.mark.parametrize("fault", [429, 500, 502, 503, "drop", "cut"])
def test_passing_faults_are_retried(proxy, remote, entry, fault):
    proxy.fault = lambda request: fault if proxy.faults < 2 else None
    assert remote.read(entry, 1, 250_000) == DATA[1:250_000]
    assert proxy.faults == 2


def test_wrong_keys_are_refused_and_never_shown(proxy, entry):
    remote = Remote(entry.url, proxy.options | {"secret": f"{SECRET}-wrong"})
    with pytest.raises(StorageError, match="Check the credentials") as caught:
        remote.read(entry, 0, entry.size)
    shown = "".join(traceback.format_exception(caught.value)) + repr(remote)
    assert KEY not in shown and SECRET not in shown
    assert caught.value.__cause__ is None and caught.value.__context__ is None


def test_it_works_after_pickling_and_forking(remote, entry):
    assert pickle.loads(pickle.dumps(remote)).read(entry, 0, entry.size) == DATA

    def check():
        assert remote.read(entry, 0, entry.size) == DATA

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    check()


def test_an_s3fs_without_its_private_call_is_refused(remote, prefix, monkeypatch):
    monkeypatch.delattr("s3fs.S3FileSystem._call_s3")
    with pytest.raises(MissingExtraError, match=r"s3fs \S+ has no _call_s3.*upgrade feedline"):
        remote.info(prefix)
