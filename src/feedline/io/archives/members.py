"""Where a member lies in its archive, and how its bytes are unpacked and checked."""

import bz2
import io
import lzma
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from feedline.errors import FormatError
from feedline.io.cache.copies import LEAST_REFUSED_BYTES, MOST_EXPANSION
from feedline.io.urls.reading import RangedFile

#: The methods, by zip's numbers. A tar's member has neither a header of that kind nor a checksum.
STORED, DEFLATED, BZIP2, LZMA = 0, 8, 12, 14
IN_TAR, MISSING, LOOSE = -1, -2, -3

#: The fixed part of the header before a zip member's data. A name and an extra field follow it.
HEADER_BYTES = 30
HEADER_START = b"PK\3\4"
BAD_HEADER = "its header in the archive is damaged"
BAD_CHECKSUM = "it does not match its checksum (CRC), so the archive is damaged"

_STEP = 1 << 16
_LZMA_MEMORY = 512 << 20


class Member(NamedTuple):
    """Also a row of an index. Each field may then be a column."""

    #: Of the bytes to read. In a zip these are a header of unknown length, and then the data.
    start: Any
    length: Any
    #: The bytes of the data as it is stored, and once it is unpacked.
    packed: Any
    size: Any
    method: Any
    crc: Any = 0


NO_MEMBER = Member(0, 0, 0, 0, MISSING)


class Damage(Exception):
    """The cause, without the member's name."""


def inflates_too_far(member: Member) -> Any:
    return (member.size > LEAST_REFUSED_BYTES) & (member.size // MOST_EXPANSION > member.packed)


def too_far(member: Member) -> str:
    return (
        f"its {member.packed:,} bytes claim to unpack to {member.size:,}. Above "
        f"{LEAST_REFUSED_BYTES >> 20} MiB, the limit is {MOST_EXPANSION} times the packed size. "
        "If you trust the archive, unpack it"
    )


def header_length(header: bytes, member: Member) -> int:
    if len(header) < HEADER_BYTES or not header.startswith(HEADER_START):
        raise Damage(BAD_HEADER)
    length: int = HEADER_BYTES + sum(struct.unpack_from("<HH", header, HEADER_BYTES - 4))
    if length + member.packed > member.length:
        raise Damage(BAD_HEADER)
    return length


def unpacked(file: IO[bytes], member: Member) -> Iterator[bytes]:
    """The content of a compressed member whose data `file` is at. Never more than it claims."""
    if inflates_too_far(member):
        raise Damage(too_far(member))
    unread, left, crc, data = member.packed, member.size, 0, b""
    stream: Any
    if member.method == LZMA:
        # Zip has four bytes of its own before the properties, and leaves out the size after them.
        data, unread = file.read(9)[4:] + b"\xff" * 8, unread - 9
        stream = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY)
    else:
        stream = bz2.BZ2Decompressor() if member.method == BZIP2 else zlib.decompressobj(-15)
    while left:
        try:
            piece = stream.decompress(data, min(left, _STEP))
        except (zlib.error, lzma.LZMAError, OSError, EOFError) as error:
            raise Damage(f"its compressed data is damaged ({error})") from None
        data = getattr(stream, "unconsumed_tail", b"")  # The others keep it themselves.
        if not piece:
            if stream.eof or not (data := file.read(min(max(unread, 0), _STEP))):
                raise Damage("its compressed data ends early")
            unread -= len(data)
        left, crc = left - len(piece), zlib.crc32(piece, crc)
        if not left and crc != member.crc:
            raise Damage(BAD_CHECKSUM)
        yield piece


def stored_file(path: str, whole: IO[bytes], start: int, member: Member) -> IO[bytes]:
    return io.BufferedReader(_StoredFile(path, whole, start, member))


class _StoredFile(RangedFile):
    """A part of another file. Reading it from start to end checks the checksum."""

    def __init__(self, path: str, whole: IO[bytes], start: int, member: Member) -> None:
        super().__init__(path, member.size)
        self._whole, self._start, self._member = whole, start, member
        self._summed = self._crc = 0

    def _range(self, start: int, end: int) -> bytes:
        self._whole.seek(self._start + start)
        data = self._whole.read(end - start)
        if self._member.method == STORED and start <= self._summed < end:
            self._summed, self._crc = end, zlib.crc32(data[self._summed - start :], self._crc)
            if end == self._member.size and self._crc != self._member.crc:
                raise FormatError(f"{self.name}: {BAD_CHECKSUM}. Download it again.")
        return data

    def close(self) -> None:
        self._whole.close()
        super().close()
