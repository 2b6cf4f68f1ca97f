"""Small archives that unpack to gigabytes are refused within the caps of `isolated`."""

import struct
import zlib

import pytest
from archive_files import PETS, zipped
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
