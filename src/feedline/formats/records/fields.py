"""The ways in which a record's values become an image, or a field of a sample.

Each has `wanted`, the keys that it needs, and `build`, which works on a whole slice at once.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column, PackedPixels
from feedline.data.ragged import RaggedArray
from feedline.fields.text import caption_in
from feedline.formats.records.values import Kind, Taken, Wanted
from feedline.io.arena import Encoded, Indices

#: A side of an image: a number, or the key and position of the integer that gives it.
Side = int | tuple[str, int]

# Exporters leave boxes a little outside 0..1. Beyond this, they are in pixels.
_LARGEST_FRACTION = 2


class Field(Protocol):
    """Its repr identifies it in the cache."""

    @property
    def wanted(self) -> list[Wanted]: ...

    def build(self, taken: Taken) -> Column: ...


class ImageField(Protocol):
    @property
    def wanted(self) -> list[Wanted]: ...

    def images(self, taken: Taken) -> Encoded | PackedPixels:
        """Of all rows, with filler in the bad ones."""


@dataclass(frozen=True)
class Numbers:
    """One number a sample, a row of `count` of them, or with None an array of any length."""

    key: str
    kind: Kind
    count: int | None = 1

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, self.kind)]

    def build(self, taken: Taken) -> Column:
        if self.count is None:
            return list(taken[self.wanted[0]])
        rows = taken.exactly(self.wanted[0], self.count, filler=-1)
        return rows[:, 0] if self.count == 1 else rows


@dataclass(frozen=True)
class Strings:
    """Text or bytes: one a sample, or with `several` a list. Empty if not `required` and absent."""

    key: str
    as_text: bool
    several: bool = False
    required: bool = False

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, Kind.BYTES)]

    def build(self, taken: Taken) -> list[Any]:
        values = taken[self.wanted[0]]
        if self.required:
            taken.exactly(self.wanted[0], 1)
        spans = values.flat if self.several else values.fixed(1, 0)[:, 0]
        strings: list[Any] = taken.strings(spans)
        if self.as_text:
            strings = [string.decode(errors="surrogateescape") for string in strings]
        return values.by_row(strings) if self.several else strings


@dataclass(frozen=True)
class Caption:
    """One caption a sample, or with `several` a list of them."""

    key: str
    several: bool = False

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, Kind.BYTES)]

    def build(self, taken: Taken) -> list[Any]:
        values = taken[self.wanted[0]]
        if not self.several:
            return captions_at(taken.buffer, taken.exactly(self.wanted[0], 1)[:, 0], taken.errors)
        taken.refuse(values.counts == 0, f"it has no caption under {self.key!r}")
        causes: dict[int, str] = {}
        captions = captions_at(taken.buffer, values.flat, causes)
        for number, cause in causes.items():
            taken.errors.setdefault(int(values.owners[number]), cause)
        return values.by_row(captions)


def captions_at(buffer: NDArray[np.uint8], spans: Indices, errors: dict[int, str]) -> list[str]:
    """From rows of (start, length). `errors` gains the bad rows."""
    memory, captions = buffer.data, list[str]()
    for start, end in zip(spans[:, 0].tolist(), spans.sum(axis=1).tolist(), strict=True):
        try:
            captions.append(caption_in(memory[start:end]))
        except UnicodeDecodeError as error:
            errors.setdefault(len(captions), f"its caption is not UTF-8 (at byte {error.start})")
            captions.append("")
    return captions


@dataclass(frozen=True)
class Size:
    sides: tuple[Side, ...]

    @property
    def wanted(self) -> list[Wanted]:
        return [(side[0], Kind.INT64) for side in self.sides if not isinstance(side, int)]

    def build(self, taken: Taken) -> Indices:
        """[rows, sides], with 0 where a record does not say."""
        sizes = np.zeros((taken.count, len(self.sides)), np.int64)
        for axis, side in enumerate(self.sides):
            if isinstance(side, int):
                sizes[:, axis] = side
                continue
            values, position = taken[side[0], Kind.INT64], side[1]
            has = values.counts > position
            sizes[has, axis] = values.flat[(values.counts.cumsum() - values.counts + position)[has]]
        return sizes


@dataclass(frozen=True)
class Boxes:
    """From four lists, or from one in which the coordinates take turns."""

    #: In the order ymin, xmin, ymax, xmax.
    keys: tuple[Wanted, ...]
    #: Height and width, for boxes that are stored in pixels.
    size: Size
    x_first: bool = False

    @property
    def wanted(self) -> list[Wanted]:
        return [*self.keys, *self.size.wanted]

    def counts(self, taken: Taken) -> Indices:
        return taken[self.keys[0]].counts * len(self.keys) // 4

    def build(self, taken: Taken) -> RaggedArray:
        lists, counts = [taken[key] for key in self.keys], self.counts(taken)
        each = 4 // len(lists)
        uneven = np.zeros(taken.count, bool)
        for values in lists:
            uneven |= values.counts != counts * each
        flats = [values.flat for values in lists]
        if uneven.any():
            taken.refuse(uneven, "its boxes lack coordinates. boxes=False leaves the boxes out.")
            flats = [values.flat[np.repeat(~uneven, values.counts)] for values in lists]
            counts = np.where(uneven, 0, counts)
        boxes = np.array(flats, np.float32).T.reshape(-1, 4)
        if self.x_first:
            boxes = boxes[:, [1, 0, 3, 2]]
        whole_numbers = self.keys[0][1] is Kind.INT64
        if whole_numbers or boxes.max(initial=0) > _LARGEST_FRACTION:
            owners = RaggedArray(counts, boxes).owners
            in_pixels = np.full(taken.count, whole_numbers) & (counts > 0)
            in_pixels[owners[boxes.max(axis=1) > _LARGEST_FRACTION]] = True
            sizes = np.where(in_pixels[:, None], self.size.build(taken), 1)
            unknown = sizes.min(axis=1) <= 0
            taken.refuse(unknown, "its boxes are in pixels, and it states no height and width")
            boxes /= np.tile(sizes.clip(min=1), 2)[owners]
        return RaggedArray(counts, np.ascontiguousarray(boxes))


@dataclass(frozen=True)
class BoxLabels:
    key: str
    boxes: Boxes

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, Kind.INT64), self.boxes.keys[0]]

    def build(self, taken: Taken) -> RaggedArray:
        labels = taken[self.wanted[0]]
        taken.refuse(
            labels.counts != self.boxes.counts(taken),
            f"{self.key!r} has not one label for each box. boxes=False leaves the boxes out.",
        )
        return labels


@dataclass(frozen=True)
class EncodedImage:
    key: str

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, Kind.BYTES)]

    def images(self, taken: Taken) -> Encoded:
        starts, lengths = taken.exactly(self.wanted[0], 1)[:, 0].T.copy()
        taken.refuse(lengths == 0, "its image is empty")
        return Encoded(np.arange(taken.count), taken.buffer, starts, lengths)


@dataclass(frozen=True)
class RawPixels:
    """Bytes that are pixels, row by row, with the channels last."""

    key: str
    size: Size
    dtype: str

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.key, Kind.BYTES), *self.size.wanted]

    def build(self, taken: Taken) -> list[NDArray[Any]]:
        """As a mask."""
        masks, none = self.images(taken), np.empty((0, 0), self.dtype)
        rows = range(taken.count)
        return [none if row in taken.errors else masks.image(row)[..., 0].copy() for row in rows]

    def images(self, taken: Taken) -> PackedPixels:
        starts, lengths = taken.exactly(self.wanted[0], 1)[:, 0].T.copy()
        shapes = self.size.build(taken)
        # In floats, since the product of false sizes can wrap around to the true length.
        needed = shapes.prod(axis=1, dtype=float) * np.dtype(self.dtype).itemsize
        for row in np.flatnonzero((needed != lengths) | (shapes <= 0).any(axis=1)).tolist():
            shape = " x ".join(map(str, shapes[row]))
            cause = f"{self.key!r} has {lengths[row]:,} bytes, not {shape} of {self.dtype}"
            taken.errors.setdefault(row, cause)
        return PackedPixels(np.arange(taken.count), taken.buffer, starts, shapes, self.dtype)
