"""Each shard is scanned once, and an index beside the shards spares every other machine that."""

import os
import pickle
import shutil

import numpy as np
import pytest
from record_files import labelled, outcomes, picture, write_parquet, write_tar, write_tfrecord

import feedline as fl
from feedline import _native
from feedline.errors import ArgumentError, StorageError
from feedline.formats.discovery import request
from feedline.formats.records import finding, scanned
from feedline.formats.records.index import pages, places
from feedline.util.digest import digest
from feedline.util.texts import Texts

IMAGE = picture(0)


def write_shard(folder, number, count=3, first=None):
    labels = range(first := 100 * number if first is None else first, first + count)
    members = [m for n in labels for m in ((f"k{n}.cls", str(n)), (f"k{n}.jpg", IMAGE))]
    return write_tar(folder / f"{number:03}.tar", members)


def described(data):
    return outcomes(data), data.column("name"), data.fingerprint()


@pytest.fixture
def shards(tmp_path):
    for number in 0, 2, 4:
        write_shard(tmp_path / "shards", number)
    return tmp_path / "shards"


@pytest.fixture
def scans(monkeypatch):
    """Gives the names of the shards that were scanned since it was last called."""
    names, scan = [], _native.core.scan_records

    def noting(path, framing):
        names.append(os.path.basename(os.fsdecode(path)))
        return scan(path, framing)

    monkeypatch.setattr(_native.core, "scan_records", noting)
    return lambda: sorted(names.pop() for _ in list(names))


def test_a_new_or_changed_shard_costs_that_shard(shards, scans, cache_folder):
    fl.open(shards)
    assert scans() == ["000.tar", "002.tar", "004.tar"]
    write_shard(shards, 1)
    write_shard(shards, 4, first=700)
    (shards / "002.tar").unlink()
    found = described(fl.open(shards))
    assert found[0] == [0, 1, 2, 100, 101, 102, 700, 701, 702]
    assert scans() == ["001.tar", "004.tar"]
    assert outcomes(fl.open([shards / "004.tar", shards / "000.tar"]))[2:4] == [702, 0]
    assert described(fl.open(shards)) == found and not scans()
    shutil.rmtree(cache_folder)
    assert described(fl.open(shards)) == found


def test_many_additions_leave_few_files(shards, scans, cache_folder, monkeypatch):
    monkeypatch.setattr(places, "MOST_CACHED_PACKS", 4)
    for number in range(5, 14):
        write_shard(shards, number, 1)
        data = fl.open(shards)
    assert outcomes(data)[9:] == list(range(500, 1400, 100)) and len(scans()) == 12
    assert len([p for p in cache_folder.glob("indexes/rows-*") if not p.suffix]) <= 4


@pytest.mark.parametrize("part", ["rows", "shards"])
def test_a_cut_index_is_made_again_and_spares_open_datasets(shards, cache_folder, part):
    expected = described(data := fl.open(shards))
    (file,) = (path for path in cache_folder.glob(f"indexes/{part}-*") if not path.suffix)
    os.truncate(file, 80)
    assert described(data) == described(fl.open(shards)) == expected


def test_fingerprints_are_those_of_one_index_for_all(shards, monkeypatch):
    source = (data := fl.open(shards)).source
    files, names = Texts.pack(sorted(os.listdir(shards))), Texts.pack(data.column("name"))
    lengths = np.full(9, 3 * 512 + len(IMAGE))
    assert source.shards.fingerprint() == digest(files, np.arange(0, 10, 3), lengths, names)
    before = source.fingerprint()
    monkeypatch.setattr(scanned, "MOST_RECORDS_HASHED", 8)
    assert source.first_fingerprint() == before != (quick := source.fingerprint())
    write_shard(shards, 4, first=500)
    assert fl.open(shards).fingerprint() != quick


def test_a_store_stays_current_whichever_fingerprint_its_data_has(shards, tmp_path, monkeypatch):
    fl.prepare(fl.open(shards), to=tmp_path / "store")
    monkeypatch.setattr(scanned, "MOST_RECORDS_HASHED", 8)
    assert len(fl.prepare(fl.open(shards), to=tmp_path / "store")) == 9


def test_an_index_beside_the_shards_serves_other_machines(shards, scans, cache_folder, tmp_path):
    expected = described(fl.open(shards))
    assert described(fl.build_index(shards)) == expected and len(scans()) == 3
    shutil.rmtree(cache_folder)
    copy = shutil.copytree(shards, tmp_path / "copy", copy_function=shutil.copyfile)
    for folder in shards, copy:
        assert described(pickle.loads(pickle.dumps(fl.open(folder)))) == expected
    assert outcomes(fl.open(shards / "002.tar")) == [200, 201, 202] and not scans()
    assert all(file.stat().st_mode & 0o4 for file in (shards / places.FOLDER).iterdir())


def test_shards_that_it_does_not_know_are_scanned(shards, scans, cache_folder):
    fl.build_index(shards)
    scans()
    write_shard(shards, 1)
    write_shard(shards, 4, 2, first=700)  # Of the same size, as a tar is padded.
    expected = [0, 1, 2, 100, 101, 102, 200, 201, 202, 700, 701]
    for opening in fl.open, fl.build_index:
        shutil.rmtree(cache_folder, ignore_errors=True)
        assert outcomes(opening(shards)) == expected and scans() == ["001.tar", "004.tar"]
    assert outcomes(fl.open(shards)) == expected and not scans()


def test_few_pages_of_many_packs_are_held(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 4)
    monkeypatch.setattr(pages, "MOST_PAGES", 3)
    monkeypatch.setattr(places, "PACK_BYTES", 200)
    for number, count in enumerate([13, 0, 1, 22, 0]):
        write_tfrecord(tmp_path / f"data/{number}.tfrecord", labelled(count, 100 * number))
    data = fl.build_index(tmp_path / "data")
    assert len(list((tmp_path / "data" / places.FOLDER).glob("rows-*"))) > 2
    loader = fl.Loader(data, fl.Pipeline(fl.Decode()), batch_size=7, shuffle=True, epochs=2)
    labels = np.array([*range(13), 200, *range(300, 322)])
    assert all((batch["label"] == labels[batch["index"]]).all() for batch in loader)


def test_a_damaged_index_beside_the_shards(shards):
    expected = described(fl.build_index(shards))
    (pack,) = (shards / places.FOLDER).glob("rows-*")
    os.truncate(pack, 80)
    with pytest.raises(StorageError, match="build the index again"):
        fl.open(shards)
    catalogue = shards / places.FOLDER / "tar-1"
    catalogue.write_bytes(catalogue.read_bytes().replace(b'"rows-1-', b'"../../a'))
    with pytest.warns(fl.DataWarning, match="not using the index"):
        assert described(fl.open(shards)) == expected


def test_a_folder_of_very_many_shards(shards, monkeypatch):
    for module in request, finding:
        monkeypatch.setattr(module, "MANY_FILES", 2)
    monkeypatch.setattr(request, "_FILES_OF_A_FORM", 2)
    for number in 2, 4:  # The first tar has no such table.
        write_parquet(shards / f"{number:03}.parquet", {"caption": ["a", "b", "c"]})
    assert len(fl.open(shards)) == len(fl.open(shards)) == 9
    write_shard(shards, 9)
    assert outcomes(fl.open(shards))[9:] == [900, 901, 902]


def test_other_formats_need_none(tmp_path):
    (tmp_path / "1.jpg").write_bytes(IMAGE)
    with pytest.raises(ArgumentError, match="only tar and TFRecord"):
        fl.build_index(tmp_path / "1.jpg")
