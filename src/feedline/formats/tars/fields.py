"""The ways in which the members of a tar become the fields of a sample."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from feedline.data.fetched import Column
from feedline.data.source import gather
from feedline.formats.records.values import Kind, Taken, Wanted

#: The suffixes of members that hold a number as text.
NUMBERS = ("cls", "class", "label", "cls2", "index", "id", "count")


def _parse_json(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:  # Python's slower parser also takes the NaN that Python writes.
        return json.loads(data)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "json": _parse_json,
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
}


@dataclass(frozen=True)
class Member:
    """A member, decoded as its last suffix says. `entry` leads to a value inside JSON."""

    field: str
    entry: tuple[str, ...] = ()

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.field, Kind.BYTES)]

    def build(self, taken: Taken) -> Column:
        return self.values(taken)

    def values(self, taken: Taken) -> list[Any]:
        """None in the rows that are bad."""
        decode = self._decoder()
        values: list[Any] = [None] * taken.count
        for row, data in enumerate(taken.strings(taken.exactly(self.wanted[0], 1)[:, 0])):
            if row in taken.errors:
                continue
            try:
                value = decode(data)
                for key in self.entry:
                    value = value[key]
                values[row] = value
            except (ValueError, EOFError, RecursionError, MemoryError) as error:
                taken.errors[row] = f"its field {self.field!r} cannot be read: {error}"
            except (KeyError, TypeError):
                taken.errors[row] = f"its field {self.field!r} has no {'.'.join(self.entry)!r}"
        return values

    def _decoder(self) -> Callable[[bytes], Any]:
        suffix = self.field.rpartition(".")[2]
        if suffix in ("txt", "text", *NUMBERS):
            return lambda data: data.decode("utf-8-sig")
        return _DECODERS.get(suffix, bytes)


@dataclass(frozen=True)
class Label(Member):
    """A member as a label: a class name if `named`, else numbers of any shape."""

    named: bool = False

    def build(self, taken: Taken) -> Column:
        values = self.values(taken)
        if self.named:
            return ["" if value is None else str(value).strip() for value in values]
        numbers = [as_numbers(value) for value in values]
        missing = np.array([number is None for number in numbers])
        taken.refuse(missing, f"its label in {self.field!r} is not a number")
        return gather([-1 if number is None else number for number in numbers])


@dataclass(frozen=True)
class JsonCaption(Member):
    """A caption, or a list of them, inside JSON."""

    def build(self, taken: Taken) -> Column:
        values = self.values(taken)
        fits = list(map(is_caption, values))
        where = f"{'.'.join(self.entry)!r} in its field {self.field!r}"
        taken.refuse(np.logical_not(fits), f"it has no caption: {where} is not text")
        return [value if fit else "" for value, fit in zip(values, fits, strict=True)]


def is_caption(value: Any) -> bool:
    texts = value if isinstance(value, list) else [value]
    try:
        "".join(texts).encode()  # JSON can spell half a surrogate pair, which is no UTF-8.
    except (TypeError, UnicodeError):
        return False
    return bool(texts)


def as_numbers(value: Any) -> Any:
    """A number or an array of them, also from text, or None."""
    try:
        numbers = np.asarray(json.loads(value) if isinstance(value, str) else value)
    except ValueError:
        return None
    if numbers.dtype.kind not in "biuf":
        return None
    return numbers if numbers.dtype.kind == "f" else numbers.astype(np.int64)
