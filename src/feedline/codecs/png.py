"""A shorter way through the usual PNG: 8 bits a channel, neither interlaced nor animated.

Pillow spends a third of its time on undoing the row filters byte by byte.
"""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from feedline import _native

_FIRST_CHUNK, _SECOND_CHUNK = 8, 33
_FRAMING = 12  # A chunk's length, name and checksum.
# By bit depth, colour type, and the methods of compression, filtering and interlacing.
_RGB = bytes([8, 2, 0, 0, 0])
_CHANNELS = {_RGB: 3, bytes([8, 6, 0, 0, 0]): 4, bytes([8, 0, 0, 0, 0]): 1}
_PALETTE = bytes([8, 3, 0, 0, 0])
_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_IGNORED = (b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sBIT", b"sRGB", b"tIME")
_TEXTS, _TAG_KEYS = (b"tEXt", b"zTXt", b"iTXt"), (b"exif", b"xmp")


def stored_pixels(data: bytes, height: int, width: int, channels: int) -> NDArray[np.uint8] | None:
    """The values of a file whose header is sound, or None to leave it to Pillow.

    Asked for one channel, a file with a palette gives its indices.
    """
    from imagecodecs import DeflateError, deflate_decode

    header = struct.pack(">I4sII", 13, b"IHDR", width, height)
    form = data[_FIRST_CHUNK + len(header) : _SECOND_CHUNK - 4]
    usual = channels == (1 if form == _PALETTE else _CHANNELS.get(form))
    if not (usual and data.startswith(header, _FIRST_CHUNK) and (packed := _image_data(data))):
        return None
    size = height * (1 + width * channels)
    try:
        rows = deflate_decode(packed, out=size)
    except DeflateError:
        return None
    if len(rows) != size:
        return None
    pixels = np.empty((height, width, 1 if channels == 1 else 4), np.uint8)
    return pixels[..., :channels] if _native.core.unfilter_png(rows, channels, pixels) else None


def plain_size(data: bytes) -> tuple[int, int] | None:
    """The height and width of an 8-bit RGB file that has nothing for Pillow to interpret.

    Pillow takes longer to open a small file than to decode it.
    """
    if not data.startswith(_START) or data[_SECOND_CHUNK - 9 : _SECOND_CHUNK - 4] != _RGB:
        return None
    for name, at, end in _chunks(data, _FIRST_CHUNK):
        if name == b"IEND":
            width, height = struct.unpack_from(">II", data, len(_START))
            return (height, width) if height and width else None
        if name != b"IDAT":
            is_sound = zlib.crc32(data[at - 4 : end]).to_bytes(4) == data[end : end + 4]
            if not (is_sound and (name in _IGNORED or at == len(_START))):
                break
    return None


def may_have_orientation(data: bytes) -> bool:
    """To find the tag, which may follow the pixels, Pillow would decode them."""
    return any(
        name == b"eXIf" or (name in _TEXTS and any(key in data[at : at + 80] for key in _TAG_KEYS))
        for name, at, _ in _chunks(data, _SECOND_CHUNK)
    )


def _image_data(data: bytes) -> bytes | None:
    """The one run of IDAT chunks, if the chunks lead to IEND and none changes its meaning."""
    view, previous = memoryview(data), b""
    parts: list[memoryview] = []
    for name, at, end in _chunks(data, _SECOND_CHUNK):
        if name == b"IEND":
            return b"".join(parts)
        if name in (b"IHDR", b"acTL", b"fcTL", b"fdAT"):
            break
        if name == b"IDAT":
            if parts and previous != name:
                break
            parts.append(view[at:end])
        previous = name
    return None


def _chunks(data: bytes, at: int) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's name, and where its content starts and ends."""
    while at + _FRAMING <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        yield name, at + 8, at + 8 + length
        at += _FRAMING + length
