"""Files that shrink or vanish in the middle of a run. A SIGBUS would end only the child."""

import faulthandler
import functools
import mmap
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from safety import isolation
from safety.formats import COUNT, FORMATS

import feedline as fl
from feedline.errors import SampleError, StorageError
from feedline.formats import fixed_records
from feedline.io import mapped

isolated = functools.partial(isolation.isolated, megabytes=4000)
PIPELINE = fl.Pipeline(fl.Decode(), fl.Resize(24), fl.RandomCrop(16))
HARMS = {
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "deleted": os.unlink,
}


def harm_files(harm, folder, pattern="*"):
    files = [path for path in folder.rglob(pattern) if path.is_file() and path.stat().st_size]
    assert files
    for path in files:
        HARMS[harm](path)


def cache_folder():
    return Path(os.environ["FEEDLINE_CACHE_DIR"])


def run_across(harm, data, cache=None):
    """Harms files once the second epoch is there. Every batch that comes must be right."""
    options = {"batch_size": COUNT, "shuffle": True, "seed": 1, "threads": 2, "epochs": 150}
    samples = list(data)
    held = fl.from_arrays([sample["image"] for sample in samples])
    loaders = (
        fl.Loader(data, PIPELINE, cache=cache, **options),
        fl.Loader(held, PIPELINE, **options),
    )
    for epoch, (batch, expected) in enumerate(zip(*loaders, strict=True)):
        assert np.array_equal(batch["image"], expected["image"])
        if "label" in batch:
            assert batch["label"].tolist() == [samples[i]["label"] for i in expected["index"]]
        if epoch == 1:
            harm()
    return epoch == 149


def harm_data(path, root, harm, resident=False):
    if not resident:
        fixed_records.MAX_RESIDENT_BYTES = 0
    return run_across(lambda: harm_files(harm, root), fl.open(path))


def harm_data_before_it_is_read(path, root, harm):
    data = fl.open(path)
    harm_files(harm, root)
    return len(list(fl.Loader(data, PIPELINE, batch_size=COUNT)))


def harm_cache(path, harm, part, cache=None, least_mapped=0):
    mapped.LEAST_MAPPED_BYTES = least_mapped
    return run_across(lambda: harm_files(harm, cache_folder() / part), fl.open(path), cache)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("format", FORMATS)
def test_data(tmp_path, format, harm):
    path = FORMATS[format](tmp_path)
    # An unpacked copy, and a deleted file that is still open, keep their bytes.
    if format.startswith(("gzipped", "compressed")) or (format, harm) == (
        "array_record",
        "deleted",
    ):
        assert isolated(harm_data, path, tmp_path, harm)
    else:
        with pytest.raises((SampleError, StorageError), match=tmp_path.name):
            isolated(harm_data, path, tmp_path, harm)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("format", ["parquet", "compressed parquet"])
def test_row_groups_that_were_not_met_yet(tmp_path, format, harm):
    with pytest.raises((SampleError, StorageError), match=tmp_path.name):
        isolated(harm_data_before_it_is_read, FORMATS[format](tmp_path), tmp_path, harm)


def harm_copies_of_an_earlier_run(path, harm):
    list(fl.open(path))
    harm_files(harm, cache_folder() / "unpacked")
    list(fl.open(path))


@pytest.mark.parametrize("harm", ["emptied", "halved"])
def test_copy_of_a_row_group_that_was_cut_before(tmp_path, harm):
    with pytest.raises(StorageError, match="feedline cache clear"):
        isolated(harm_copies_of_an_earlier_run, FORMATS["compressed parquet"](tmp_path), harm)


def test_small_records_are_held_in_memory(tmp_path):
    assert isolated(harm_data, FORMATS["cifar"](tmp_path), tmp_path, "emptied", True)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("format", ["gzipped tfrecord", "compressed parquet"])
def test_unpacked_copy(tmp_path, format, harm):
    with pytest.raises((SampleError, StorageError), match=r"file ends within|unpacked"):
        isolated(harm_cache, FORMATS[format](tmp_path), harm, "unpacked")


@pytest.mark.parametrize("cache", ["index", "concatenated", "after-2"])
def test_sample_cache(tmp_path, cache):
    path = FORMATS["tfrecord"](tmp_path)
    assert isolated(harm_cache, path, "deleted", "samples", cache)
    for harm in ("emptied", "halved"):
        with pytest.raises(StorageError, match=r"the cache .*samples.* shrank"):
            isolated(harm_cache, path, harm, "samples", cache)


def test_crash_reporter_that_starts_later_changes_nothing(tmp_path):
    path = FORMATS["tfrecord"](tmp_path)
    with pytest.raises(StorageError, match="shrank"):
        isolated(lose_cache_after_faulthandler, path)


def lose_cache_after_faulthandler(path):
    loader = fl.Loader(fl.open(path), PIPELINE, batch_size=2, cache="after-2")
    list(loader)
    faulthandler.enable()
    list(loader)
    harm_files("emptied", cache_folder() / "samples")
    list(loader)


def cut_cache_at_random_moments(path):
    data, stopped = fl.open(path), 0
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize((200, 200)))
    expected = next(iter(fl.Loader(data, pipeline, batch_size=COUNT)))["image"]
    for share, delay in np.random.default_rng(0).random((8, 2)):
        loader = fl.Loader(data, pipeline, batch_size=8, threads=3, cache="after-1", epochs=10**6)
        batches = iter(loader)
        next(batches)
        (file,) = [path for path in cache_folder().glob("samples/*") if not path.suffix]
        cut = threading.Timer(
            delay / 20, lambda f=file, s=share: os.truncate(f, int(s * f.stat().st_size / 2))
        )
        cut.start()
        try:
            for batch in batches:
                assert np.array_equal(batch["image"], expected[batch["index"]])
        except StorageError:
            stopped += 1
        cut.join()
    return stopped


def test_cache_cut_while_threads_read_it_gives_no_wrong_pixel_and_is_filled_again(tmp_path):
    assert isolated(cut_cache_at_random_moments, FORMATS["tfrecord"](tmp_path)) == 8


@pytest.mark.parametrize("format", ["folder", "tfrecord", "tar"])
def test_index(tmp_path, format):
    path = FORMATS[format](tmp_path)
    assert isolated(harm_cache, path, "emptied", "indexes", None, mapped.LEAST_MAPPED_BYTES)
    assert isolated(harm_cache, path, "deleted", "indexes")
    with pytest.raises(StorageError, match=r"the index .*indexes.* shrank"):
        isolated(harm_cache, path, "emptied", "indexes")


def lose_store_index(path):
    mapped.LEAST_MAPPED_BYTES = 0
    index = path / "feedline-store.index"
    data, content = fl.open(path), index.read_bytes()
    os.truncate(index, 0)
    with pytest.raises(StorageError, match=r"feedline-store\.index shrank"):
        data.column("label")
    index.write_bytes(content)
    data = fl.open(path)
    return data.column("label").tolist()


def test_store_opens_again_once_its_index_is_back(tmp_path):
    assert isolated(lose_store_index, FORMATS["store"](tmp_path)) == [0, 1] * (COUNT // 2)


def fault_in_another_map(path, reporter):
    with path.open("r+b") as file:
        ours = mapped.MappedFile(file)
        kept = ours.map()
        if reporter:
            faulthandler.enable()
            ours.is_lost()
        theirs = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        return theirs[0], kept


@pytest.mark.parametrize("reporter", [False, True])
def test_a_bus_error_that_is_not_ours_still_ends_the_process(tmp_path, reporter):
    (tmp_path / "file").write_bytes(bytes(10))
    with pytest.raises(isolation.Died, match=f"-{signal.SIGBUS.value}"):
        isolated(fault_in_another_map, tmp_path / "file", reporter)
