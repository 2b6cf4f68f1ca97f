"""The arrays of numbers in MATLAB's files up to version 7. Those of version 7.3 are HDF5.

SciPy reads an array whole, and one damaged byte can end its process with a segmentation fault.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.stored_array import mapped
from feedline.formats.arrays.named import Named, damaged, unpacked, unread_labels
from feedline.io import fs

MAGIC = b"MATLAB 5.0"
HEADER, TAG, _HEAD, _PIECE = 128, 8, 1 << 12, 1 << 15
# The types of elements. MATLAB stores an array of doubles in the smallest type that holds them.
NUMBERS = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_MATRIX, COMPRESSED = 14, 15
# In a matrix's flags.
_NUMERIC_CLASSES, _COMPLEX = range(6, 16), 0x800


def arrays_in_mat(path: str) -> list[Named]:
    arrays, at, size = [], HEADER, fs.size(path)
    try:
        with fs.open_file(path) as file:
            order = {b"IM": "<", b"MI": ">"}[fs.read_at(file, HEADER - 2, 2)]
            while at < size:
                head = fs.read_at(file, at, _HEAD)
                type, length = struct.unpack_from(order + "II", head)
                if at + TAG + length > size:
                    raise ValueError("it ends within an array")
                if type == COMPRESSED:
                    head = zlib.decompressobj().decompress(head[TAG:], _HEAD)
                key, shape, dtype, start = found = _matrix(head, order)
                if dtype.hasobject:
                    arrays += unread_labels(path, key, shape)
                else:
                    opener = partial(mapped, path, at + start, shape, dtype, order="F")
                    if type == COMPRESSED:
                        opener = partial(_inflated, path, at + TAG, length, *found)
                    arrays.append(Named(path, key, shape, dtype, opener, is_matlab=True))
                at += TAG + length
    except (struct.error, zlib.error, ValueError, KeyError) as error:
        raise damaged(path, error) from None
    return arrays


def _matrix(head: bytes, order: str) -> tuple[str, tuple[int, ...], np.dtype[Any], int]:
    """A matrix's name, shape, dtype and offset. The dtype is object unless it has real numbers."""
    if struct.unpack_from(order + "I", head)[0] != _MATRIX:
        raise ValueError("an element is no matrix")
    parts = elements(head, order)
    flags = struct.unpack_from(order + "I", head, next(parts)[1])[0]
    if flags & 255 not in range(_NUMERIC_CLASSES.stop):  # Handles and objects have no shape here.
        return "", (), np.dtype(object), 0
    sides, name = (head[start : start + length] for _, start, length in (next(parts), next(parts)))
    key, shape = name.decode(errors="replace"), tuple(np.frombuffer(sides, order + "u4").tolist())
    if flags & 255 not in _NUMERIC_CLASSES or flags & _COMPLEX:
        return key, shape, np.dtype(object), 0
    type, start, length = next(parts)
    dtype = np.dtype(order + NUMBERS[type])
    if length != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's size is not that of its shape")
    return key, shape, dtype, start


def elements(head: bytes | memoryview, order: str) -> Iterator[tuple[int, int, int]]:
    """The type, offset and length of each part of a matrix."""
    at = TAG
    while True:
        type, length = struct.unpack_from(order + "II", head, at)
        if type >> 16:  # Up to four bytes lie in the tag itself.
            yield type & 0xFFFF, at + 4, type >> 16
            at += TAG
        else:
            yield type, at + TAG, length
            at += TAG + -(-length // 8) * 8


def _inflated(
    path: str, at: int, length: int, key: str, shape: Any, dtype: np.dtype[Any], start: int
) -> NDArray[Any]:
    def pieces() -> Iterator[bytes]:
        stream, done = zlib.decompressobj(), 0
        end = start + math.prod(shape) * dtype.itemsize
        with fs.open_file(path, blocks_ahead=2) as file:
            for offset in range(at, at + length, _PIECE):
                try:
                    piece = stream.decompress(
                        fs.read_at(file, offset, min(_PIECE, at + length - offset))
                    )
                except zlib.error as error:
                    raise damaged(path, error) from None
                yield piece[max(start - done, 0) : max(end - done, 0)]
                if (done := done + len(piece)) > end + TAG:
                    raise damaged(path, f"{key!r} inflates to more than it states")

    return unpacked(path, key, shape, dtype, "F", pieces())
