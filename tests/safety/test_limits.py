"""Each limit refuses in little memory and time, and no small file gets what it claims."""

import gzip
import io
import json
import os
import pickle
import shutil
import signal
import struct
import tarfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zstandard
from PIL import Image
from record_files import (
    checked,
    example,
    framed,
    labelled,
    nested,
    picture,
    write,
    write_array_record,
    write_parquet,
    write_tar,
    write_tfds,
    write_tfrecord,
)
from safety import formats
from safety.isolation import Died, isolated, one_epoch

import feedline as fl
from feedline.errors import ArgumentError, FormatError, SampleError, StorageError
from feedline.formats import array_records
from feedline.formats.store import compression
from feedline.io import file_reader
from feedline.io.cache import copies

GIB = 1 << 30
OVER_A_SAMPLE = r"the limit for one sample is 1,073,741,824"


def refused(error, match, *arguments):
    with pytest.raises(error, match=match):
        isolated(one_epoch, *arguments)


def allocate():
    np.empty(GIB, np.uint8)


def spin():
    while True:
        pass


def test_the_caps_bite():
    with pytest.raises(MemoryError):
        isolated(allocate)
    with pytest.raises(Died, match=f"-{signal.SIGXCPU.value}"):
        isolated(spin, seconds=1)


def png_claiming(height, width):
    file = picture(0, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + zlib.crc32(header).to_bytes(4) + file[33:]


def claiming(format, side, **options):
    """A file of 12 x 16 pixels whose header states a square."""
    if format == "PNG":
        return png_claiming(side, side)
    Image.new("RGB", (16, 12)).save(file := io.BytesIO(), format, **options)
    layout, old, new = {
        "JPEG": (">HH", (12, 16), (side, side)),
        "GIF": ("<HH", (16, 12), (side, side)),
        "TGA": ("<HH", (16, 12), (side, side)),
        "BMP": ("<II", (16, 12), (side, side)),
        "JPEG2000": (">II", (12, 16), (side, side)),
        "TIFF": ("<IHHII", (16, 257, 4, 1, 12), (side, 257, 4, 1, side)),
    }[format]
    return file.getvalue().replace(struct.pack(layout, *old), struct.pack(layout, *new))


PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "TGA", "BMP", "JPEG2000", "TIFF")
HUGE_IMAGES = {
    **{name: claiming(name, 60_000) for name in PILLOW_FORMATS},
    "progressive": claiming("JPEG", 60_000, progressive=True),
    "PPM": b"P6 60000 60000 255 abc",
    "just over": png_claiming(1 << 15, (1 << 14) + 1),
}


@pytest.mark.parametrize("kind", HUGE_IMAGES)
def test_pixels(tmp_path, kind):
    write(tmp_path / "a" / "0.jpg", HUGE_IMAGES[kind])
    refused(SampleError, r"0\.jpg.* pixels, over the limit of 536,870,912", tmp_path)


def test_scans_of_a_progressive_jpeg(tmp_path):
    """libjpeg would pass over all the blocks for each."""
    Image.new("L", (4000, 4000)).save(file := io.BytesIO(), "JPEG", progressive=True)
    start, marker, last_scan = file.getvalue()[:-2].rpartition(b"\xff\xda")
    write(tmp_path / "a" / "0.jpg", start + (marker + last_scan) * 50_000 + b"\xff\xd9")
    refused(SampleError, r"0\.jpg.* over 1,000 scans", tmp_path)


def test_pixels_of_a_mask(tmp_path):
    sample = {"image": picture(0), "mask": png_claiming(60_000, 60_000)}
    refused(SampleError, "over the limit", write_tfrecord(tmp_path / "a.tfrecord", [sample]))


def test_pixels_are_a_setting(tmp_path):
    write(tmp_path / "a" / "0.jpg", picture(0))
    assert isolated(one_epoch, tmp_path, {}, fl.Pipeline(fl.Decode(max_pixels=192))) == 1
    refused(SampleError, "limit of 191", tmp_path, {}, fl.Pipeline(fl.Decode(max_pixels=191)))


def test_pixels_after_a_resize(tmp_path):
    write(tmp_path / "a" / "0.jpg", picture(0, size=(1, 60_000)))
    refused(
        SampleError, "too large an image", tmp_path, {}, fl.Pipeline(fl.Decode(), fl.Resize(256))
    )


def sparse(path, *parts):
    """Bytes are written, and a number is a hole of that size."""
    with write(path, b"").open("r+b") as file:
        for part in parts:
            file.write(part) if isinstance(part, bytes) else file.seek(part, os.SEEK_CUR)
        file.truncate()
    return path


def tar_header(name, size):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


GOOD = b"".join(framed(example(sample)) for sample in labelled(2))
GOOD_TAR = b"".join(tar_header(f"{n}.jpg", 1024) + picture(n).ljust(1024, b"\0") for n in (0, 1))


def length_field(length):
    return checked(struct.pack("<Q", length))


def test_size_of_a_file(tmp_path):
    sparse(tmp_path / "a" / "0.jpg", picture(0), GIB)
    refused(SampleError, OVER_A_SAMPLE, tmp_path)


def test_size_of_a_tfrecord(tmp_path):
    path = sparse(tmp_path / "a.tfrecord", GOOD + length_field(GIB), GIB + 4)
    refused(SampleError, f"record 2.*{OVER_A_SAMPLE}", path)


def test_size_of_a_tar_sample(tmp_path):
    path = sparse(tmp_path / "a.tar", GOOD_TAR + tar_header("2.jpg", GIB), GIB + 1024)
    refused(SampleError, f"record 2.*{OVER_A_SAMPLE}", path)


@pytest.mark.parametrize("label_bytes", [0, 1])
def test_size_of_a_fixed_record(tmp_path, label_bytes):
    layout = fl.RecordLayout((1 << 15, 1 << 15, 2), label_bytes=label_bytes)
    refused(FormatError, OVER_A_SAMPLE, sparse(tmp_path / "a", layout.size), {"record": layout})


def one_epoch_of_small_samples(path):
    file_reader.MAX_SAMPLE_BYTES = array_records.MAX_SAMPLE_BYTES = 5000
    one_epoch(path)


@pytest.mark.parametrize("format", ["parquet", "array_record"])
def test_size_of_a_record_that_a_library_unpacks(tmp_path, format):
    """The limit is lowered, since these libraries hold a value before its size is known."""
    files = [picture(0), picture(1, size=(200, 200))]
    if format == "parquet":
        write_parquet(tmp_path / "a.parquet", {"image": files})
    else:
        write_array_record(tmp_path / "a.array_record", [{"image": file} for file in files])
    with pytest.raises(SampleError, match=r"sample 1 .*limit for one sample is 5,000"):
        isolated(one_epoch_of_small_samples, tmp_path, megabytes=2000)  # For their threads.


@pytest.mark.parametrize("length", [GIB - 100, 1 << 40, (1 << 64) - 1])
def test_tfrecord_length_that_lies(tmp_path, length):
    path = write(tmp_path / "a.tfrecord", GOOD + length_field(length) + GOOD)
    refused(SampleError, f"record 2.*claims {length} bytes", path)


def test_tar_size_that_lies(tmp_path):
    path = write(tmp_path / "a.tar", GOOD_TAR + tar_header("2.jpg", GIB - 1024) + bytes(1024))
    refused(SampleError, "claims bytes that are not there", path)


def test_raw_pixels_whose_sides_lie(tmp_path):
    sample = {"image_raw": bytes(12), "height": 2, "width": 2, "depth": 3}
    samples = [sample, sample | {"height": 1 << 31, "width": 1 << 31}]
    refused(SampleError, "record 1", write_tfrecord(tmp_path / "a.tfrecord", samples))


def test_example_of_countless_features(tmp_path):
    empty_features = framed(nested(1, b"\x0a\x00" * 10_000_000))
    path = write(tmp_path / "a.tfrecord", gzip.compress(GOOD + empty_features, 1))
    refused(SampleError, "record 2", path)


def test_npy_member_whose_shape_lies(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (GIB,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    path = write_tar(tmp_path / "a.tar", [("0.jpg", picture(0)), ("0.npy", file.getvalue())])
    refused(SampleError, "npy", path, {"extra": "npy"})


def test_json_member_nested_without_end(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("0.jpg", picture(0)), ("0.json", "[" * 100_000)])
    refused(SampleError, "json", path, {"extra": "json"})


def test_tfds_counts_that_lie(tmp_path):
    folder = write_tfds(tmp_path / "set" / "1.0.0", "set", {"train": [labelled(2)]})
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] = [str(GIB)]
    (folder / "dataset_info.json").write_text(json.dumps(info))
    refused(FormatError, "holds 2 records, but its dataset lists 1,073,741,824", folder)


PICKLES = {
    "bytes": b"\x8e" + struct.pack("<Q", 4 * GIB),
    "bytearray": b"\x96" + struct.pack("<Q", 4 * GIB),
    "memo": b"r" + struct.pack("<I", GIB) + b".",
}


@pytest.mark.parametrize("claim", PICKLES)
def test_pickle_whose_sizes_lie(tmp_path, claim):
    path = write(tmp_path / "data_batch_1", pickle.PROTO + b"\x05}" + PICKLES[claim])
    refused(FormatError, r"not a whole pickle of plain data: .*\d", path)


@pytest.mark.parametrize(
    ("shape", "compress", "message"),
    [
        ((1 << 24, 28, 28), gzip.compress, "at most 8,589,934,592 are unpacked"),
        ((1 << 23, 28, 28), gzip.compress, "promises 6,576,668,672 bytes, but it holds only 784"),
        ((1 << 31, 28, 28), bytes, "holds 1 images, but its header says 2,147,483,648"),
    ],
)
def test_idx_header_that_lies(tmp_path, shape, compress, message):
    path = write(tmp_path / "images-idx3-ubyte", compress(formats.idx(shape, bytes(784))))
    refused(FormatError, message, path)


def zeros_packed(megabytes):
    """Gzip members, which readers join."""
    return gzip.compress(bytes(1 << 20)) * megabytes


def test_idx_that_unpacks_to_more_than_it_says(tmp_path):
    packed = gzip.compress(formats.idx((1, 28, 28))) + zeros_packed(4096)
    refused(FormatError, "it holds more", write(tmp_path / "images-idx3-ubyte.gz", packed))


def unpack_onto_a_small_disk(path):
    def cached():
        files = Path(os.environ["FEEDLINE_CACHE_DIR"], "unpacked").rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())

    shutil.disk_usage = lambda _: SimpleNamespace(free=copies.RESERVE + (100 << 20) - cached())
    with pytest.raises(StorageError, match="must be unpacked once"):
        fl.open(path)
    return cached()


def test_stream_that_would_fill_the_disk(tmp_path):
    path = write(tmp_path / "a.tfrecord", gzip.compress(GOOD) + zeros_packed(4096))
    assert isolated(unpack_onto_a_small_disk, path) == 0


def endless_zeros(coding):
    """4 GiB of zeros as one stream."""
    if coding.startswith("zstd"):
        size = 4 * GIB if coding == "zstd" else -1
        stream = zstandard.ZstdCompressor().compressobj(size)
        flush = zstandard.COMPRESSOBJ_FLUSH_BLOCK
    else:
        stream, flush = zlib.compressobj(wbits=31 if coding == "gzip" else 15), zlib.Z_FULL_FLUSH
    first, other = (stream.compress(bytes(1 << 20)) + stream.flush(flush) for _ in range(2))
    return first + other * 4095


@pytest.mark.parametrize(
    ("coding", "message"),
    [("gzip", OVER_A_SAMPLE), ("zstd", OVER_A_SAMPLE), ("zstd without a size", "is damaged")],
)
def test_unpacked_size_of_a_stored_record(tmp_path, monkeypatch, coding, message):
    bomb = endless_zeros(coding)
    monkeypatch.setattr("feedline.store.example.compress", lambda *_: bomb)
    fl.prepare(fl.from_arrays([picture(0)]), to=tmp_path, compression=coding[:4])
    refused(SampleError, f"record 0.*{message}", tmp_path)


def test_a_large_stored_record_is_measured_and_then_read(monkeypatch):
    monkeypatch.setattr(compression, "_PIECE_BYTES", 100)
    monkeypatch.setattr(compression, "MAX_SAMPLE_BYTES", 1000)
    assert compression.decompress(zlib.compress(bytes(1000)), "zlib") == bytes(1000)
    with pytest.raises(ValueError, match="damaged"):
        compression.decompress(zlib.compress(bytes(1000))[:-1], "zlib")
    with pytest.raises(ValueError, match="it has 1,001 bytes"):
        compression.decompress(zlib.compress(bytes(1001)), "zlib")
    with pytest.raises(ValueError, match="it has 1,001 bytes"):
        compression.compress(bytes(1001), "zlib")


def test_shards_of_a_store(tmp_path):
    manifest = formats.store(tmp_path) / "feedline-store.json"
    content = json.loads(manifest.read_text())
    content["job"]["shards"] = GIB
    manifest.write_text(json.dumps(content))
    refused(FormatError, "is damaged", manifest.parent)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1 999999999", "labels must be under 1,000,000"), ("a" * 200_000, "131,?072")],
    ids=["class number", "cell"],
)
def test_table(tmp_path, cell, message):
    write(tmp_path / "0.jpg", picture(0))
    table = write(tmp_path / "a.csv", f"file,labels\n0.jpg,0 1\n0.jpg,{cell}\n".encode())
    refused(FormatError, message, table, {"label": "labels", "label_sep": " "})


def test_globs_of_a_pattern(tmp_path):
    refused(ArgumentError, "more than 10,000 globs", f"{tmp_path}/{{0..999999999999}}*")


def build_with_huge_arguments():
    data, huge = fl.from_arrays([picture(0)]), 1 << 40
    for build, limit in [
        (lambda: fl.Resize(huge), 65_536),
        (lambda: fl.RandomCrop(huge), 65_536),
        (lambda: fl.Pad(huge), 65_536),
        (lambda: fl.GaussianBlur(huge + 1), 4095),
        (lambda: fl.OneHot(huge), 1 << 24),
        (lambda: fl.Views(huge, fl.Resize(8)), 1024),
        (lambda: fl.RandAugment(huge), 100),
        (lambda: fl.Loader(data, fl.Pipeline(fl.Decode()), batch_size=1, threads=huge), 4096),
    ]:
        with pytest.raises(ArgumentError, match=f"{limit:,}|{limit}"):
            build()
    return True


def test_arguments():
    assert isolated(build_with_huge_arguments)
