"""A shorter way through the usual PNG: 8-bit colour, neither interlaced nor animated.

Pillow spends a third of its time on undoing the row filters byte by byte.
"""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from feedline import _native

_FIRST_CHUNK, _SECOND_CHUNK = 8, 33
_FRAMING = 12  # A chunk's length, name and checksum.
# By bit depth, colour type, and the methods of compression, filtering and interlacing.
_CHANNELS = {bytes([8, 2, 0, 0, 0]): 3, bytes([8, 6, 0, 0, 0]): 4}


def colour_pixels(data: bytes, height: int, width: int, channels: int) -> NDArray[np.uint8] | None:
    """RGB or RGBA for a file whose header Pillow has accepted, or None to leave it to Pillow."""
    header = struct.pack(">I4sII", 13, b"IHDR", width, height)
    usual = channels == _CHANNELS.get(data[_FIRST_CHUNK + len(header) : _SECOND_CHUNK - 4])
    if not (usual and data.startswith(header, _FIRST_CHUNK) and (packed := _image_data(data))):
        return None
    size, stream = height * (1 + width * channels), zlib.decompressobj()
    try:
        rows = stream.decompress(packed, size + 1)
    except zlib.error:
        return None
    if len(rows) != size or not stream.eof:
        return None
    pixels = np.empty((height, width, 4), np.uint8)
    return pixels[..., :channels] if _native.core.unfilter_png(rows, channels, pixels) else None


def _image_data(data: bytes) -> bytes | None:
    """The one run of IDAT chunks, if the chunks lead to IEND and none changes its meaning."""
    view, at, previous = memoryview(data), _SECOND_CHUNK, b""
    parts: list[memoryview] = []
    while at + _FRAMING <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"IEND":
            return b"".join(parts)
        if name in (b"IHDR", b"acTL", b"fcTL", b"fdAT"):
            break
        if name == b"IDAT":
            if parts and previous != name:
                break
            parts.append(view[at + 8 : at + 8 + length])
        at, previous = at + _FRAMING + length, name
    return None
