"""One sample as a framed tf.train.Example."""

import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import ArgumentError
from feedline.fields.boxes import BoxesField
from feedline.fields.field import DenseField, Field
from feedline.fields.schema import Schema
from feedline.formats.store import features
from feedline.formats.store.compression import compress
from feedline.steps.foreign import Sample

#: A message in pieces, so that an image is copied once however deeply it is nested.
Pieces = list[bytes | memoryview]
Features = dict[str, Pieces]
_START = np.zeros(1, np.int64)


def to_record(
    sample: Sample, schema: Schema, name: str, compression: str
) -> tuple[bytes, dict[str, Any]]:
    """The framed record, and its layout: the type of the image, and of each field."""
    image = sample["image"]
    found: Features = {features.NAME: _strings([os.fsencode(name)])}
    types = {}
    for field, value in sample.items():
        if field not in ("image", "index"):
            types[field], own = _field(schema[field], value, compression)
            found |= own
    if isinstance(image, bytes):
        found[features.ENCODED_IMAGE] = _strings([compress(image, compression)])
    else:
        found |= {key: _integers([n]) for key, n in zip(features.SIDES, image.shape, strict=True)}
        found[features.RAW_IMAGE] = _strings([compress(_memory(image), compression)])
    entries = [
        piece
        for key, feature in found.items()
        for piece in _nested(1, _nested(1, [os.fsencode(key)]) + _nested(2, feature))
    ]
    image_type = "bytes" if isinstance(image, bytes) else image.dtype.name
    return _framed(b"".join(_nested(1, entries))), {"image": image_type, "fields": types}


def masked_crc(data: bytes) -> bytes:
    buffer = np.frombuffer(data, np.uint8)
    (crc,) = _native.core.checksums(buffer, _START, np.array([len(data)]))
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _framed(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return b"".join([length, masked_crc(length), payload, masked_crc(payload)])


def _field(field: Field, value: Any, compression: str) -> tuple[str, Features]:
    if isinstance(field, BoxesField):
        return field.kind, _boxes(np.asarray(value, np.float64).reshape(-1, 4))
    is_dense = isinstance(field, DenseField)
    if is_dense and isinstance(value, bytes):
        value = compress(value, compression)
    elif is_dense or (isinstance(value, np.ndarray | np.generic) and _is_number(value)):
        return _numbers(field, np.asarray(value), compression)
    type, strings = _as_strings(field.name, value)
    return type, {features.value_key(field, type): _strings(strings)}


def _is_number(value: NDArray[Any] | np.generic) -> bool:
    return value.dtype.kind in "biuf" and value.dtype.itemsize <= 8


def _boxes(boxes: NDArray[np.float64]) -> Features:
    found = {key: _floats(boxes[:, n]) for n, key in enumerate(features.CORNERS)}
    if (boxes.astype(np.float32) != boxes).any():
        found[features.EXACT_BOXES] = _strings([boxes.tobytes()])
    return found


def _numbers(field: Field, array: NDArray[Any], compression: str) -> tuple[str, Features]:
    name, type, is_dense = field.name, array.dtype.name, isinstance(field, DenseField)
    array = array.astype(type, copy=False)  # In this machine's byte order.
    if is_dense:
        values = _strings([compress(_memory(array), compression)])
    elif array.dtype.kind == "f":
        values = _floats(array)
    else:
        values = _integers(array.astype(np.int64).reshape(-1).tolist())
    found = {features.value_key(field, type): values}
    if array.ndim:
        found[features.shape_key(name)] = _integers(array.shape)
    if type == "float64" and not is_dense:
        found[features.exact_key(name)] = _strings([array.tobytes()])
    return type, found


def _as_strings(name: str, value: Any) -> tuple[str, list[bytes]]:
    several = isinstance(value, list)
    items = value if several else [value]
    if all(isinstance(item, str) for item in items):
        return "texts" if several else "text", [s.encode(errors="surrogatepass") for s in items]
    if all(isinstance(item, bytes) for item in items):
        return "blobs" if several else "bytes", items
    try:
        return "json", [json.dumps(value).encode()]
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"a store cannot keep the field {name!r} ({error}). It keeps numbers, arrays, text, "
            "bytes and what JSON can hold: convert the field, or leave it out."
        ) from None


def _memory(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _strings(strings: Iterable[bytes | memoryview]) -> Pieces:
    return _nested(1, [piece for string in strings for piece in _nested(1, [string])])


def _floats(array: NDArray[Any]) -> Pieces:
    with np.errstate(over="ignore"):
        return _nested(2, _nested(1, [array.astype("<f4").tobytes()]))


def _integers(numbers: Iterable[int]) -> Pieces:
    return _nested(3, _nested(1, [b"".join(_varint(n % (1 << 64)) for n in numbers)]))


def _nested(field_number: int, pieces: Pieces) -> Pieces:
    """A length-delimited protobuf field."""
    return [bytes([field_number << 3 | 2]) + _varint(sum(map(len, pieces))), *pieces]


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)
