"""The features of a store's records, and how they become a sample's fields again."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.data.source import gather
from feedline.fields.field import DenseField, Field, ObjectField
from feedline.formats.records.values import Kind, Taken, Wanted

ENCODED_IMAGE, RAW_IMAGE, NAME = "image/encoded", "image_raw", "image/filename"
SIDES = ("image/height", "image/width", "image/channels")
ENCODED_MASK, RAW_MASK = "mask", "mask_raw"
CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax"))
_DENSE = "pixels/"
EXACT_BOXES = "float64/boxes"
#: The types of values that are not numbers. Any other type is the name of a NumPy dtype.
STRING_TYPES = ("text", "bytes", "texts", "blobs", "json")


def value_key(field: Field, type: str) -> str:
    """A field with a usual name gets the key that other readers of tf.train.Example look for."""
    if isinstance(field, DenseField):
        usual = {"mask": ENCODED_MASK if type == "bytes" else RAW_MASK}
        return usual.get(field.name, _DENSE + field.name)
    usual = {"label": "label", "box_labels": "image/object/class/label"}
    return usual.get(field.name, f"extra/{field.name}")


def is_compressed(key: str) -> bool:
    return key in (ENCODED_IMAGE, RAW_IMAGE, ENCODED_MASK, RAW_MASK) or key.startswith(_DENSE)


def shape_key(name: str) -> str:
    return f"shape/{name}"


def exact_key(name: str) -> str:
    """tf.train.Example has no float64, so such values are there a second time, as bytes."""
    return f"float64/{name}"


@dataclass(frozen=True)
class StoredStrings:
    field: Field
    type: str
    #: Records of each layout are read apart, and their cached columns must not be confused.
    layout: int

    @property
    def wanted(self) -> list[Wanted]:
        return [(value_key(self.field, self.type), Kind.BYTES)]

    def build(self, taken: Taken) -> list[Any]:
        values, several = taken[self.wanted[0]], self.type in ("texts", "blobs")
        strings: list[Any] = taken.strings(values.flat if several else values.fixed(1, 0)[:, 0])
        if self.type == "json":
            return [json.loads(string or "null") for string in strings]
        if self.type in ("text", "texts"):
            strings = [string.decode(errors="surrogatepass") for string in strings]
        return values.by_row(strings) if several else strings


@dataclass(frozen=True)
class StoredNumbers:
    field: Field
    type: str
    layout: int
    #: None where it differs between samples.
    shape: tuple[int, ...] | None
    #: Whether the source gave a list even where the shapes agree.
    listed: bool

    @property
    def wanted(self) -> list[Wanted]:
        key = value_key(self.field, self.type)
        if isinstance(self.field, DenseField):
            values = key, Kind.BYTES
        elif self.type == "float64":
            values = exact_key(self.field.name), Kind.BYTES
        else:
            values = key, Kind.FLOAT if self.type.startswith("float") else Kind.INT64
        shapes = shape_key(self.field.name), Kind.INT64
        return [values, shapes] if self.shape is None else [values]

    def build(self, taken: Taken) -> Column:
        wanted = self.wanted[0]
        if wanted[1] is not Kind.BYTES and self.shape is not None and not self.listed:
            rows = taken.exactly(wanted, int(np.prod(self.shape)), filler=-1)
            return rows.reshape(taken.count, *self.shape).astype(self.type, copy=False)
        values = taken[wanted]
        if wanted[1] is Kind.BYTES:
            strings = taken.strings(values.fixed(1, 0)[:, 0])
            flats = [np.frombuffer(string, self.type).copy() for string in strings]
        else:
            flats = values.by_row(values.flat.astype(self.type))
        arrays = [
            np.zeros(self.shape or (), self.type) if row in taken.errors else flat.reshape(shape)
            for row, (flat, shape) in enumerate(zip(flats, self._shapes(taken), strict=True))
        ]
        if isinstance(self.field, ObjectField):  # The filler of a bad row has no objects.
            return [array if array.ndim else array.reshape(-1)[:0] for array in arrays]
        return [array[()] for array in arrays] if self.listed else gather(arrays)

    def _shapes(self, taken: Taken) -> list[Any]:
        if self.shape is not None:
            return [self.shape] * taken.count
        shapes = taken[self.wanted[1]]
        return shapes.by_row(shapes.flat)


@dataclass(frozen=True)
class StoredBoxes:
    """Steps move boxes in float64, which is kept wherever float32 would round it."""

    layout: int

    @property
    def wanted(self) -> list[Wanted]:
        return [*((key, Kind.FLOAT) for key in CORNERS), (EXACT_BOXES, Kind.BYTES)]

    def build(self, taken: Taken) -> list[NDArray[Any]]:
        *corners, exact = (taken[wanted] for wanted in self.wanted)
        boxes = corners[0].by_row(np.stack([corner.flat for corner in corners], 1))
        rows = np.flatnonzero(exact.counts).tolist()
        for row, string in zip(rows, taken.strings(exact.flat), strict=True):
            boxes[row] = np.frombuffer(string, np.float64).reshape(-1, 4).copy()
        return boxes
