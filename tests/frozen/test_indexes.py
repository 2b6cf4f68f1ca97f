"""Caches of format version 1 must keep opening, and new indexes must say what its indexes did."""

import shutil

import numpy as np
import pytest
from frozen.cases import VERSION_1
from storing import assert_same

import feedline as fl
from feedline import _native
from feedline.cache.blobs import Blobs
from feedline.cache.seek_indexes import index_jpegs
from feedline.engine.slices.images import one_image
from feedline.io.cache.indexes import parse_index
from feedline.util.digest import digest
from feedline.util.texts import Texts


def pinned(name, kind):
    return parse_index(np.fromfile(VERSION_1 / "indexes" / name / kind, np.uint8))


def test_a_pinned_index_is_used_as_it_is(tmp_path, monkeypatch):
    """The pinned file watches no path, so it stands in for that of a folder anywhere."""

    def contents():
        data = fl.open(VERSION_1 / "data" / "folder")
        return [list(data), data.column("label"), data.column("name"), data.fingerprint()]

    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path))
    scanned, (kept,) = contents(), (VERSION_1 / "indexes" / "folder").iterdir()
    (fresh,) = (p for p in tmp_path.glob(f"indexes/{kept.name}-*") if not p.suffix)
    fresh.unlink()
    shutil.copy(kept, fresh)
    assert_same(contents(), scanned)
    assert fresh.read_bytes() == kept.read_bytes()


@pytest.mark.parametrize("name", ["records.tfrecord", "shard.tar"])
def test_records_are_found_as_in_their_pinned_index(name):
    """A state's fingerprint of the data was made from this index."""
    data, index = fl.open(VERSION_1 / "data" / name), pinned(name, "records-1")
    offsets, lengths = index.arrays["offsets"], index.arrays["lengths"]
    assert all(data.locate(n).endswith(f"offset {at}") for n, at in enumerate(offsets))
    parts = Texts.pack([name]), np.array([0, len(lengths)]), lengths, index.texts.get("names")
    assert data.source.shards.fingerprint() == digest(*parts)
    assert np.array_equal(data.column("label"), pinned(name, "column-1").arrays["column"])


@pytest.mark.usefixtures("simd_level")
def test_a_pinned_cache_holds_the_seek_indexes_that_are_made_today(tmp_path):
    """Entry i is for the folder's file i, with a limit of 200 bytes and the stamp 2i + 1."""
    files = [sample["image"] for sample in fl.open(VERSION_1 / "data" / "folder")]
    cache = Blobs.at(shutil.copy(VERSION_1 / "seek-indexes", tmp_path / "cache"), 6, 1 << 20)
    found = cache.find(np.arange(6), np.arange(1, 13, 2, dtype=np.uint64))
    assert found.rows.tolist() == list(range(6))
    for file, start, length in zip(files, found.starts, found.lengths, strict=True):
        (index,) = index_jpegs(one_image(0, file), np.array([200]))
        assert index and found.buffer[start : start + length].tobytes() == index


@pytest.mark.usefixtures("simd_level")
def test_the_bytes_of_a_seek_index():
    """A 56x16 grey file in which each block is 0, a 1 bit (its DC is one more) and 0 (its end)."""
    one_code = b"\1" + bytes(15)
    segments = {
        0xDB: b"\0" + b"\1" * 64,
        0xC0: bytes([8, 0, 16, 0, 56, 1, 1, 0x11, 0]),
        0xC4: b"\0" + one_code + b"\1" + b"\x10" + one_code + b"\0",
        0xDA: bytes([1, 1, 0, 0, 63, 0]),
    }
    head = b"".join(bytes([255, key, 0, len(body) + 2]) + body for key, body in segments.items())
    file = b"\xff\xd8" + head + int("010" * 14 + "1" * 6, 2).to_bytes(6) + b"\xff\xd9"
    (index,) = index_jpegs(one_image(0, file), np.array([100]))
    marks = "".join(f"{3 * block:07b}{block:04b}" for block in (0, 1, 3, 7, 8, 10))
    assert _native.core.SEEK_INDEX_VERSION == 1
    assert index[:20].hex(" ", 2) == "0100 0300 0800 0000 0704 0000 0000 0000 0000 0700"
    assert index[20:-4] == int(marks + "0" * 6, 2).to_bytes(9) + bytes(8)
    assert index[-4:].hex() == "46cd3da9"
