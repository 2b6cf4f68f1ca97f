"""A file that is replaced while its dataset is open never gives new images with old labels."""

import gzip
import os
import pickle
import shutil
import socket

import numpy as np
import pytest
from pictures import encoded
from record_files import write, write_array_record, write_parquet, write_tar, write_tfrecord

import feedline as fl
from feedline.errors import StorageError
from feedline.formats import fixed_records

pytestmark = pytest.mark.usefixtures("cache_folder")

OLD, NEW = [0, 1, 2, 3], [3, 2, 1, 0]


def image(value, side=8):
    return encoded(np.full((side, side, 3), value, np.uint8), "BMP")


def samples(values):
    return [{"image": image(v), "label": "abcd"[v]} for v in values]


def members(values):
    pairs = ([(f"{n}.bmp", image(v)), (f"{n}.cls", "abcd"[v])] for n, v in enumerate(values))
    return [member for pair in pairs for member in pair]


def table(values):
    return {"image": list(map(image, values)), "label": values, "id": list(map(str, values))}


def cifar(path, values):
    return write(path, b"".join(bytes([v]) * 3073 for v in values))


#: All give files of one size for both orders.
WRITERS = {
    "a.tfrecord": lambda path, v: write_tfrecord(path, samples(v)),
    "a.tfrecord.gz": lambda path, v: write_tfrecord(
        path, samples(v), lambda b: gzip.compress(b, 0)
    ),
    "a.tar": lambda path, v: write_tar(path, members(v)),
    "a.tar.gz": lambda path, v: write_tar(path, members(v), lambda b: gzip.compress(b, 0)),
    "a.parquet": lambda path, v: write_parquet(path, table(v), compression="none"),
    "snappy.parquet": lambda path, v: write_parquet(path, table(v), compression="snappy"),
    "a.array_record": lambda path, v: write_array_record(path, samples(v)),
    "data_batch_1.bin": cifar,
    "test_batch.bin": cifar,
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path, monkeypatch):
    if request.param == "test_batch.bin":
        monkeypatch.setattr(fixed_records, "MAX_RESIDENT_BYTES", 0)
    return WRITERS[request.param](tmp_path / "data" / request.param, OLD)


def renamed(path, new):
    os.replace(new, path)


def overwritten_with_its_old_time(path, new):
    then = path.stat()
    path.write_bytes(new.read_bytes())
    os.utime(path, ns=(then.st_atime_ns, then.st_mtime_ns))


def replace(path, how=renamed):
    how(path, WRITERS[path.name](path.parents[1] / path.name, NEW))


def served(data, **options):
    (batch,) = fl.Loader(data, batch_size=4, on_error="skip", **options)
    assert batch["image"][:, 0, 0, 0].tolist() == batch["label"].tolist()
    return batch["label"].tolist()


def assert_old_or_refused(read, old):
    try:
        assert read() == old
    except StorageError as error:
        assert "has changed since the dataset was opened" in str(error)


@pytest.mark.parametrize("how", [renamed, overwritten_with_its_old_time])
@pytest.mark.parametrize("read_before", [False, True])
def test_an_open_dataset_stays_itself_and_poisons_no_cache(path, how, read_before):
    data = fl.open(path)
    if read_before:
        served(data)
    sent = pickle.dumps(data)
    replace(path, how)
    for old in (data, pickle.loads(sent)):
        for cache in (False, "concatenated"):
            assert_old_or_refused(lambda: served(old, cache=cache), OLD)  # noqa: B023
    assert served(fl.open(path), cache="concatenated") == NEW


def test_a_cache_is_not_shared_by_two_versions_with_equal_labels(path):
    def pixels(data):
        return (
            fl.Loader(data, batch_size=4, cache="concatenated").peek()["image"][:, 0, 0, 0].tolist()
        )

    data = fl.open(path, label=False)
    list(data)
    replace(path)
    assert_old_or_refused(lambda: pixels(data), OLD)
    assert pixels(fl.open(path, label=False)) == NEW


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("new_one_first", [False, True])
def test_a_column_is_of_the_file_that_was_opened(tmp_path, compress, new_one_first):
    def opened(values):
        rows = [{"image": image(v), "label": v} for v in values]
        return fl.open(write_tfrecord(tmp_path / "a.tfrecord", rows, compress))

    old, new = opened(OLD), opened(NEW)
    if new_one_first:
        new.column("label")
    with pytest.raises(StorageError):
        old.column("label")
    assert new.column("label").tolist() == NEW


def test_names_are_of_the_parquet_file_that_was_opened(tmp_path):
    def written(values):
        images = [{"bytes": image(v), "path": f"{v}.bmp"} for v in values]
        return write_parquet(tmp_path / "a.parquet", {"image": images})

    data = fl.open(written(OLD))
    written(NEW)
    with pytest.raises(StorageError, match="has changed"):
        data.column("name")


def test_an_edit_anywhere_in_a_large_file_is_seen(tmp_path):
    def written(label):
        rows = [{"image": image(0, 64), "label": label if n == 9 else "a"} for n in range(40)]
        return write_tfrecord(tmp_path / "a.tfrecord", rows)

    sent = pickle.dumps(data := fl.open(written("a")))
    written("b")
    for old in (data, pickle.loads(sent)):
        with pytest.raises(StorageError, match="has changed"):
            old[9]


def test_permissions_links_and_a_faithful_copy_change_nothing(path):
    data = fl.open(path)
    path.chmod(0o400)
    os.link(path, path.parents[1] / "backup")
    assert served(data) == OLD
    os.replace(shutil.copy2(path, path.parents[1] / "copy"), path)
    assert served(data) == OLD


@pytest.mark.parametrize("values", [OLD, NEW])
def test_another_machine_may_have_its_own_copy_but_no_other_data(path, monkeypatch, values):
    sent = pickle.dumps(fl.open(path))
    if values == OLD:
        path.write_bytes(path.read_bytes())
    else:
        replace(path)
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    if values == OLD:
        assert served(pickle.loads(sent)) == OLD
    else:
        assert_old_or_refused(lambda: served(pickle.loads(sent)), OLD)


def test_objects_are_tied_to_their_versions(path):
    import fsspec

    url, memory = f"memory://{path.parents[1].name}/{path.name}", fsspec.filesystem("memory")
    memory.pipe(url, path.read_bytes())
    data = fl.open(url)
    replace(path)
    memory.pipe(url, path.read_bytes())
    assert_old_or_refused(lambda: served(data, cache="concatenated"), OLD)
    assert served(fl.open(url), cache="concatenated") == NEW
