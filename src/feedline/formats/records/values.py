"""Named values, taken natively from a slice of records, and a survey of the keys they have."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.data.ragged import RaggedArray
from feedline.io.arena import Indices
from feedline.io.deferred import HeaderRead
from feedline.io.file_reader import Read
from feedline.util.wording import some

_TFRECORD_HEADER, _TFRECORD_FOOTER = 12, 4


class Framing(IntEnum):
    """How the bytes of one record are laid out."""

    EXAMPLE = 0
    TFRECORD = 1
    UNCHECKED_TFRECORD = 2
    TAR = 3
    #: One member of a tar, without its header.
    TAR_MEMBER = 4

    @property
    def is_tar(self) -> bool:
        return self in (Framing.TAR, Framing.TAR_MEMBER)


class Kind(IntEnum):
    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3


#: A key, and the kind of values to expect under it.
Wanted = tuple[str, Kind]
#: The core's form: a record count, and per key (kind, records, fewest, most, first, varies).
RawSurvey = tuple[int, Mapping[str, Sequence[Any]]]


@dataclass(frozen=True)
class Key:
    kind: Kind
    #: How many values it has, where all records that have the key agree.
    count: int | None
    #: Whether every record has the key.
    always: bool
    #: Its first integer, where all records agree.
    constant: int | None

    def __str__(self) -> str:
        kind = self.kind.name.lower()
        return kind if self.count == 1 else f"{kind}[{'?' if self.count is None else self.count}]"


def merged(one: RawSurvey, other: RawSurvey) -> RawSurvey:
    keys = {**one[1], **other[1]}
    for name in one[1].keys() & other[1].keys():
        kinds, records, fewest, most, first, varies = zip(one[1][name], other[1][name], strict=True)
        kind = kinds[0] if most[0] or not kinds[1] else kinds[1]
        differs = any(varies) or first[0] != first[1]
        keys[name] = kind, sum(records), min(fewest), max(most), first[0], differs
    return one[0] + other[0], keys


def keys_of(survey: RawSurvey) -> dict[str, Key]:
    keys = {}
    for name, (kind, records, fewest, most, first, varies) in sorted(survey[1].items()):
        count = most if fewest == most else None
        keys[name] = Key(Kind(kind), count, records >= survey[0], None if varies else first)
    return keys


class Taken:
    """The wanted values of the records that were read. `errors` collects the rows that are bad."""

    def __init__(
        self, indices: Indices, read: Read, framing: Framing, wanted: Sequence[Wanted]
    ) -> None:
        self.count, self.indices = read.count, indices[: read.count]
        self.buffer, self._framing = read.data.buffer, framing
        self._starts, self._lengths = read.data.starts, read.data.lengths
        if read.errors:
            self._starts, self._lengths = np.zeros((2, read.count), np.int64)
            self._starts[read.data.rows] = read.data.starts
            self._lengths[read.data.rows] = read.data.lengths
        columns, self.errors = _native.core.take_fields(
            self.buffer, self._starts, self._lengths, int(framing), for_the_core(wanted)
        )
        self.errors.update(read.errors)
        self._values = _by_key(wanted, columns)

    @classmethod
    def of_headers(cls, indices: Indices, read: HeaderRead, wanted: Sequence[Wanted]) -> "Taken":
        """`buffer` lacks the images. Bad rows are read again later, which finds their causes."""
        taken = cls.__new__(cls)
        taken.count, taken.indices, taken.errors = read.count, indices[: read.count], read.errors
        taken.buffer, taken._framing = read.strings, Framing.EXAMPLE
        taken._starts = taken._lengths = np.zeros(read.count, np.int64)
        taken._values = _by_key(wanted, read.columns)
        return taken

    def __getitem__(self, wanted: Wanted) -> RaggedArray:
        """One key's values in each row. Bytes are given as (start, length) in `buffer`."""
        return self._values[wanted]

    def refuse(self, rows: NDArray[np.bool_], cause: str) -> None:
        for row in rows.nonzero()[0].tolist():
            self.errors.setdefault(row, cause)

    def exactly(self, wanted: Wanted, count: int, filler: float = 0) -> NDArray[Any]:
        """`count` values for each row. A row that has any other number is bad."""
        values = self[wanted]
        for row in (values.counts != count).nonzero()[0].tolist():
            if row not in self.errors:
                found = values.counts[row]
                surplus = f"{wanted[0]!r} has {found} values here, not {count}"
                self.errors[row] = surplus if found else self._lacks(row, wanted[0])
        return values.fixed(count, filler)

    def strings(self, spans: Indices) -> list[bytes]:
        memory = self.buffer.data
        return [bytes(memory[start : start + length]) for start, length in spans.tolist()]

    def _lacks(self, row: int, key: str) -> str:
        starts, lengths = self._starts[row : row + 1], self._lengths[row : row + 1]
        if self._framing is Framing.TAR:
            members = _native.core.tar_members(self.strings(np.stack([starts, lengths], 1))[0])
            fields = [os.path.basename(member).partition(".")[2].lower() for member in members]
            return lacks_field(key, members, fields)
        if self._framing is not Framing.EXAMPLE:
            starts = starts + _TFRECORD_HEADER
            lengths = lengths - _TFRECORD_HEADER - _TFRECORD_FOOTER
        _, keys = _native.core.survey_examples(self.buffer, starts, lengths)
        return f"it has no value for {key!r}. Its features are {some(keys, 20) or 'none'}."


def lacks_field(key: str, members: Sequence[str], fields: Sequence[str]) -> str:
    wanted = " or ".join(map(repr, key.split(";")))
    return f"it has no field {wanted}: its members {some(members)} give the fields {some(fields)}"


def for_the_core(wanted: Sequence[Wanted]) -> list[tuple[bytes, int]]:
    return [(os.fsencode(key), int(kind)) for key, kind in wanted]


def _by_key(
    wanted: Sequence[Wanted], columns: list[tuple[Indices, Indices]]
) -> dict[Wanted, RaggedArray]:
    return {
        want: RaggedArray(counts, _typed(flat, want[1]))
        for want, (counts, flat) in zip(wanted, columns, strict=True)
    }


def _typed(flat: Indices, kind: Kind) -> NDArray[Any]:
    if kind is Kind.FLOAT:
        return flat.astype(np.uint32).view(np.float32)
    return flat.reshape(-1, 2) if kind is Kind.BYTES else flat
