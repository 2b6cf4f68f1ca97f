"""Values that were written with tf.io.serialize_tensor, and so state their dtype and shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs.in_memory import as_pixels
from feedline.data.fetched import Column, PackedPixels, joined
from feedline.data.source import gather
from feedline.errors import ArgumentError
from feedline.formats.records.values import Kind, Taken, Wanted
from feedline.io.arena import Encoded
from feedline.spec import ValueRange

# The numbers of TensorFlow's DataType and of TensorProto's fields.
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 10: "?", 17: "<u2"}
_DTYPES |= {19: "<f2", 22: "<u4", 23: "<u8"}
_DTYPE, _SHAPE, _CONTENT, _STRING = 1, 2, 4, 8
_MOST_FIELDS = 8


def tensor_in(data: bytes) -> NDArray[Any] | bytes | None:
    """The numbers, or the one string, of a serialised tensor. None for any other bytes."""
    try:
        fields = dict(_fields(memoryview(data)))
        # An axis of size 0 has no field at all.
        shape = [dict(_fields(axis)).get(1, 0) for _, axis in _fields(fields[_SHAPE])]
        if _STRING in fields and not shape and isinstance(fields[_STRING], memoryview):
            return bytes(fields[_STRING])
        return np.frombuffer(fields.get(_CONTENT, b""), _DTYPES[fields[_DTYPE]]).reshape(shape)
    except (ValueError, IndexError, KeyError, TypeError, OverflowError):
        return None


@dataclass(frozen=True)
class Tensors:
    """A label, a mask or an extra."""

    key: str
    #: Where all samples share it, so that a batch has one array.
    shape: tuple[int, ...] | None = None

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, Kind.BYTES)]

    def build(self, taken: Taken) -> Column:
        values = self.values(taken)
        if self.shape is None:
            return [b"" if value is None else value for value in values]
        misfits = np.array([getattr(value, "shape", None) != self.shape for value in values])
        taken.refuse(misfits, f"{self.key!r} is not of shape {list(self.shape)}, as in the others")
        filler = np.full(self.shape, -1, np.int8)
        rows = np.asarray(
            gather([filler if bad else v for v, bad in zip(values, misfits, strict=True)])
        )
        return rows if rows.dtype.kind == "f" else rows.astype(np.int64)

    def values(self, taken: Taken) -> list[Any]:
        values = list(map(tensor_in, taken.strings(taken.exactly(self.wanted[0], 1)[:, 0])))
        unread = np.array([value is None for value in values])
        taken.refuse(unread, f"{self.key!r} is not a whole serialised tensor")
        return values


@dataclass(frozen=True)
class TensorFiles(Tensors):
    """Image files, each wrapped in a tensor."""

    def images(self, taken: Taken) -> Encoded:
        files = [value if isinstance(value, bytes) else b"" for value in self.values(taken)]
        taken.refuse(np.array([not file for file in files]), f"{self.key!r} holds no image file")
        return joined(dict(enumerate(files)))


@dataclass(frozen=True)
class TensorPixels(Tensors):
    #: What `pixels` gives for the dataset's first image.
    dtype: str = "uint8"
    layout: str | None = None
    value_range: ValueRange | None = None

    def pixels(self, value: NDArray[Any]) -> NDArray[Any]:
        # Whole numbers are int32 or int64 by TensorFlow's and NumPy's default, not for their size.
        is_wide = value.dtype.kind == "i" and value.itemsize > 2 and not self.value_range
        if is_wide and value.size and value.min() >= 0 and value.max() <= 255:
            value = value.astype(np.uint8)
        return as_pixels(value, False, self.layout, self.value_range)

    def images(self, taken: Taken) -> PackedPixels:
        shapes, contents = np.zeros((taken.count, 3), np.int64), [b""] * taken.count
        for row, value in enumerate(self.values(taken)):
            try:
                pixels = self.pixels(np.asarray(value))
                if pixels.dtype != self.dtype:
                    raise ArgumentError(f"it is {pixels.dtype}, and the others are {self.dtype}")
                shapes[row], contents[row] = pixels.shape, pixels.tobytes()
            except ArgumentError as error:
                taken.errors.setdefault(row, f"{self.key!r}: {error}")
        packed = joined(dict(enumerate(contents)))
        return PackedPixels(packed.rows, packed.buffer, packed.starts, shapes, self.dtype)


def _fields(message: Any) -> Iterator[tuple[int, Any]]:
    """The number of each field of a protobuf message, and its whole number or its bytes."""
    at = count = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        if (count := count + 1) > _MOST_FIELDS or tag & 7 not in (0, 2):
            raise ValueError
        if tag & 7:
            if at + value > len(message):
                raise ValueError
            yield tag >> 3, message[at : at + value]
            at += value
        else:
            yield tag >> 3, value


def _varint(message: Any, at: int) -> tuple[int, int]:
    value = 0
    for size in range(10):
        value |= (message[at + size] & 127) << 7 * size
        if message[at + size] < 128:
            return value, at + size + 1
    raise ValueError
