"""Damaged archives, and small ones that unpack to gigabytes, are refused within a memory cap."""

import io
import struct
import zlib

import numpy as np
import pytest
from archive_files import PETS, tarred, zipped
from record_files import write
from safety.isolation import isolated

import feedline as fl

MEBIBYTES = 900


def bomb(name, claimed):
    """A zip whose last member is 900 MiB of zeros, deflated."""
    stream = zlib.compressobj(wbits=-15)
    block = stream.compress(bytes(1 << 20)) + stream.flush(zlib.Z_FULL_FLUSH)
    content = bytearray(zipped(PETS | {name: block * MEBIBYTES + stream.flush()}))
    entry = content.rindex(b"PK\1\2")
    struct.pack_into("<H", content, entry + 10, 8)
    struct.pack_into("<I", content, entry + 24, claimed)
    return content


def read_all(path):
    return len(list(fl.open(path)))


@pytest.mark.parametrize(
    ("name", "part", "claimed", "cause"),
    [
        ("owl/9.jpg", "", MEBIBYTES << 20, "limit is 500 times"),
        ("owl/9.jpg", "", 5000, "more than it claims"),
        ("more.tar", "more.tar", MEBIBYTES << 20, "limit is 500 times"),
        ("labels.csv", "labels.csv", MEBIBYTES << 20, "limit is 500 times"),
    ],
)
def test_a_member_that_unpacks_too_far(tmp_path, name, part, claimed, cause):
    with pytest.raises(fl.FeedlineError, match=cause):
        isolated(read_all, write(tmp_path / "a.zip", bomb(name, claimed)) / part)


def npy_header(shape, dtype):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def miscounted(content):
    """A zip that claims 65,000 members in a list of 4 GB."""
    return content[:-14] + struct.pack("<HHI", 65000, 65000, 0xFFFFFF00) + content[-6:]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", lambda: zipped(PETS)[:-40], "damaged"),
        ("a.zip", lambda: miscounted(zipped(PETS)), "damaged"),
        ("a.zip", lambda: zipped(PETS | {"../owl/9.jpg": b"x"}), "leads out"),
        ("a.tar", lambda: tarred(PETS | {"/owl/9.jpg": b"x"}), "leads out"),
        (
            "a.npz",
            lambda: zipped({"x.npy": npy_header((9,), "|O") + b"cos\nabort\n(tR."}),
            "pickled",
        ),
        ("a.npz", lambda: zipped({"x.npy": npy_header((10**6, 99, 99), "|u1")}, 8), "The limit is"),
    ],
)
def test_other_refusals(tmp_path, name, content, cause):
    with pytest.raises(fl.FeedlineError, match=cause):
        isolated(read_all, write(tmp_path / name, content()))
