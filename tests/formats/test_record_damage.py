"""Damage is named, and costs only the samples that it touches."""

import gzip
import itertools
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from record_files import (
    checked,
    example,
    framed,
    labelled,
    outcomes,
    picture,
    write,
    write_array_record,
    write_parquet,
    write_tar,
    write_tfds,
    write_tfrecord,
)

import feedline as fl
from feedline.errors import DataWarning, FormatError, StorageError
from feedline.io.arena import Arena

RECORDS = [framed(example(sample)) for sample in labelled(5)]
OFFSETS = [0, *itertools.accumulate(map(len, RECORDS))]
SOUND = b"".join(RECORDS)
MEMBERS = [m for i in range(5) for m in [(f"{i}.cls", str(i)), (f"{i}.jpg", picture(i))]]
SAMPLE_BLOCKS = 5 * 512


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]


def assert_only_bad(data, index, *phrases, count=5):
    found = outcomes(data)
    message = found.pop(index)
    assert found == [label for label in range(count) if label != index]
    assert all(phrase in message for phrase in phrases), message


@pytest.mark.parametrize("record", [0, 2, 4])
@pytest.mark.parametrize(
    ("at", "part"), [(1, "length"), (9, "length"), (200, "data"), (-1, "data")]
)
def test_both_checksums_are_checked(tmp_path, record, at, part, simd_level):
    content = flipped(SOUND, OFFSETS[record + (at < 0)] + at)
    path = write(tmp_path / "a.tfrecord", content)
    place = f"{path}, record {record}, offset {OFFSETS[record]}"
    assert_only_bad(fl.open(tmp_path), record, place, f"{part} does not match its checksum")


def test_checksums_can_be_left_unchecked(tmp_path):
    unsummed = b"".join(r[:8] + bytes(4) + r[12:-4] + bytes(4) for r in RECORDS)
    path = write(tmp_path / "a.tfrecord", unsummed)
    assert list(fl.open(path, check_crc=False)) == labelled(5)
    with pytest.raises(FormatError, match=r"record 0, offset 0.*checksum"):
        fl.open(path)


@pytest.mark.parametrize("kept", [3, 12, 100, len(RECORDS[4]) - 1])
def test_a_file_that_is_cut_short(tmp_path, kept):
    data = fl.open(write(tmp_path / "a", SOUND[: OFFSETS[4] + kept]))
    assert_only_bad(data, 4, f"record 4, offset {OFFSETS[4]}", "the file ")


@pytest.mark.parametrize("claimed", [2000, 2**30, 2**40, 2**64 - 1])
def test_a_lying_length_is_refused_before_allocation(tmp_path, claimed):
    lie = checked(struct.pack("<Q", claimed))
    path = write(tmp_path / "a", SOUND[: OFFSETS[1]] + lie + SOUND[OFFSETS[1] + 12 :])
    data = fl.open(path)
    tracemalloc.start()
    assert_only_bad(data, 1, f"claims {claimed} bytes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_lying_length_inside_an_example(tmp_path):
    records = [*RECORDS[:4], framed(b"\x0a\xff\xff\xff\xff\x7f" + bytes(20))]
    assert_only_bad(fl.open(write(tmp_path / "a", b"".join(records))), 4, "not a tf.train.Example")


def test_damage_does_not_change_what_the_keys_mean(tmp_path):
    content = flipped(SOUND, SOUND.index(b"label"))
    with pytest.raises(fl.FeedlineError, match=r"are 'image' \(bytes\), 'label' \(int64\)\.$"):
        fl.open(write(tmp_path / "a", content), extra="nothing")


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"image": b"", "label": 2}, "image is empty"),
        ({"label": 2}, "no value for 'image'. Its features are 'label'"),
        ({"image": picture(2)}, "no value for 'label'"),
        ({"image": picture(2), "label": "cat"}, "another type"),
    ],
)
def test_a_record_that_lacks_something(tmp_path, change, phrase):
    data = fl.open(write_tfrecord(tmp_path / "a", [*labelled(2), change, *labelled(2, 3)]))
    assert_only_bad(data, 2, "record 2", phrase)


def test_columns_say_what_they_leave_out(tmp_path):
    data = fl.open(write(tmp_path / "a", flipped(SOUND, OFFSETS[3] + 200)))
    with pytest.warns(DataWarning, match=r"1 bad samples.*record 3"):
        assert data.column("label").tolist() == [0, 1, 2, -1, 4]


@pytest.mark.parametrize("wbits", [15, 31])
@pytest.mark.parametrize("ending", [b"", b"\xff" * 50], ids=["cut", "garbled"])
def test_a_compressed_stream_that_breaks_between_records(tmp_path, wbits, ending):
    stream = zlib.compressobj(wbits=wbits)
    content = stream.compress(SOUND[: OFFSETS[4]]) + stream.flush(zlib.Z_FULL_FLUSH) + ending
    data = fl.open(write(tmp_path / "a.tfrecord", content))
    assert_only_bad(data, 4, "a.tfrecord, record 4", f"offset {OFFSETS[4]} after unpacking")


def test_a_shard_of_noise_is_not_left_out(tmp_path):
    write_tfrecord(tmp_path / "0.tfrecord", labelled(4))
    write(tmp_path / "1.tfrecord", np.random.default_rng(0).bytes(5000))
    assert_only_bad(fl.open(tmp_path), 4, "1.tfrecord, record 0, offset 0")


def test_files_that_change_after_opening(tmp_path):
    data = fl.open(path := write(tmp_path / "a", SOUND))
    write(path, SOUND[:-10])
    with pytest.raises(StorageError, match="has changed since"):
        data[0]
    path.unlink()
    with pytest.raises(StorageError):
        data[0]


def test_a_short_tfds_shard_keeps_later_samples_in_place(tmp_path):
    folder = write_tfds(tmp_path / "toy/1.0.0", "toy", {"train": [labelled(2), labelled(3, 2)]})
    shard = write(folder / "toy-train.tfrecord-00000-of-00002", RECORDS[0])
    assert_only_bad(fl.open(folder), 1, "ends before this record")
    write(shard, SOUND)
    with pytest.raises(FormatError, match=r"holds 5 records.*lists 2"):
        fl.open(folder)


@pytest.mark.parametrize("block", [0, 2])
def test_a_damaged_tar_header(tmp_path, block):
    path = write_tar(tmp_path / "a.tar", MEMBERS)
    write(path, flipped(path.read_bytes(), 2 * SAMPLE_BLOCKS + 512 * block))
    assert_only_bad(fl.open(path), 2, "a.tar, record 2", f"offset {2 * SAMPLE_BLOCKS}", "checksum")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("kept", [100, 600, 1024, 1100, 1700])
def test_a_tar_that_is_cut_short(tmp_path, kept, compress):
    path = write_tar(tmp_path / "a.tar", MEMBERS, lambda t: compress(t[: 4 * SAMPLE_BLOCKS + kept]))
    assert_only_bad(fl.open(path), 4, "a.tar, record 4")


def test_a_tar_member_that_lies_about_its_size(tmp_path):
    content = bytearray(write_tar(tmp_path / "a.tar", MEMBERS).read_bytes())
    header = memoryview(content)[SAMPLE_BLOCKS + 1024 :][:512]
    header[124:135], header[148:156] = b"7" * 11, b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    assert_only_bad(fl.open(write(tmp_path / "a.tar", content)), 1, "'1.jpg' claims bytes")


def test_a_damaged_array_record(tmp_path):
    path = write_array_record(tmp_path / "a.array_record", labelled(5), "group_size:1,uncompressed")
    content = path.read_bytes()
    write(path, flipped(content, content.index(picture(3)) + 400))
    assert_only_bad(fl.open(path), 3, "a.array_record, record 3", "at byte")
    with pytest.raises(FormatError, match="cannot be opened"):
        fl.open(write(path, content[:3000]))


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_damaged_row_group(tmp_path, compression):
    columns = {"image": [picture(i) for i in range(5)], "label": range(5)}
    options = {"row_group_size": 1, "write_page_checksum": True, "write_statistics": False}
    path = write_parquet(tmp_path / "a.parquet", columns, compression=compression, **options)
    content = path.read_bytes()
    write(path, flipped(content, content.index(picture(3)[-40:-20])))
    assert_only_bad(fl.open(path), 3, "a.parquet, record 3, in row group 3 at offset", "damaged")
    with pytest.raises(FormatError, match="cut short"):
        fl.open(write(path, content[:-100]))


@pytest.mark.parametrize(("value", "phrase"), [(None, "no bytes"), (b"", "empty")])
def test_a_row_without_an_image(tmp_path, value, phrase):
    images = [{"bytes": value if i == 1 else picture(i), "path": "a.jpg"} for i in range(5)]
    data = fl.open(write_parquet(tmp_path / "a.parquet", {"image": images, "label": range(5)}))
    assert_only_bad(data, 1, phrase)
    fetched = data.fetch(np.arange(5), Arena())
    assert (fetched.images[0].rows.tolist(), list(fetched.errors)) == ([0, 2, 3, 4], [1])


def test_a_damaged_shard_with_an_unusual_name_is_not_left_out(tmp_path):
    write_tfrecord(tmp_path / "part1", labelled(4))
    write(tmp_path / "part2", flipped(RECORDS[4], 0))
    write(tmp_path / "notes", b"Made on a Tuesday.")
    assert_only_bad(fl.open(tmp_path), 4, "part2, record 0")
    with pytest.warns(DataWarning, match="leaving out.*notes"):
        assert len(fl.open(tmp_path / "*")) == 5
