"""Samples of tars that break WebDataset's rules: their names hold dots, or their members lie apart.

Such a sample is no single range of its file, so each of its members is indexed and read by itself.
"""

import copy
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from feedline.data.ragged import RaggedArray
from feedline.formats.records.scanned import ScannedShards
from feedline.formats.records.shards import Shards, index_of_files
from feedline.formats.records.values import Framing, Key, Kind, Taken, Wanted, lacks_field
from feedline.io.arena import Arena, Indices
from feedline.io.cache.indexes import Index
from feedline.io.file_reader import Read
from feedline.io.remote.ranges import Access, Need
from feedline.util.digest import digest
from feedline.util.texts import Texts

_DAMAGED = "a tar header is damaged here, or the file is cut short"
# images/a.jpg and labels/a.cls are one sample.
_FIELD_FOLDER = re.compile(r"(?<![^/])(images|labels)/", re.IGNORECASE)


class TarShards(ScannedShards):
    """Tars that keep to the rules."""

    def __init__(self, paths: Sequence[str], check: Callable[[list[str]], None]) -> None:
        super().__init__(paths, Framing.TAR, check=check)

    def for_column(self, wanted: Sequence[Wanted]) -> Callable[[Indices, Arena], Taken]:
        if not self.accesses:  # To find the members in an object, all of it must be read.
            apart = RegroupedShards(self.paths, [field for field in self.survey() if "." in field])
            if digest(apart.names) == digest(self.names):  # Damage can make the two disagree.
                return apart.for_column(wanted)
        return super().for_column(wanted)


class RegroupedShards(Shards):
    framing = Framing.TAR_MEMBER

    def __init__(self, paths: Sequence[str], known: Collection[str]) -> None:
        """`known` has the fields with a dot that are to be taken as such, like "mask.png"."""
        self.members = members = ScannedShards(paths, Framing.TAR_MEMBER)
        index = index_of_files(
            "tar-samples-1", paths, sorted(known), lambda: _group(members, known)
        )
        super().__init__(paths, members.files, index.arrays["counts"])
        self.names = index.texts["names"]
        #: Each sample's members, and each member's place in `fields`.
        self.samples = RaggedArray(index.arrays["sizes"], index.arrays["members"])
        self.field_numbers = index.arrays["field numbers"]
        self.fields: list[str] = index.facts["fields"]

    def read(self, indices: Indices, arena: Arena) -> Read:
        """Has a row for each member, and at least the first sample's."""
        samples = self.samples.take(indices)
        while (read := self.members.read(samples.flat, arena)).count < samples.counts[0]:
            arena = Arena(2 * len(read.data.buffer) + 1)
        return read

    def take(self, indices: Indices, arena: Arena, wanted: Sequence[Wanted]) -> Taken:
        return _TakenMembers(self, indices, self.read(indices, arena), wanted)

    def for_column(self, wanted: Sequence[Wanted]) -> Callable[[Indices, Arena], Taken]:
        fields = {field for key, _ in wanted for field in key.split(";")}
        numbers = [number for number, field in enumerate(self.fields) if field in fields]
        kept = np.isin(self.field_numbers[self.samples.flat], numbers)
        counts = np.bincount(self.samples.owners[kept], minlength=len(self))
        lean = copy.copy(self)
        lean.samples = RaggedArray(counts, self.samples.flat[kept])
        return partial(lean.take, wanted=wanted)

    def survey(self) -> dict[str, Key]:
        return {field: Key(Kind.BYTES, 1, False, None) for field in sorted(self.fields) if field}

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.members.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.members.needs(self.samples.take(indices).flat)

    def locate(self, index: int) -> str:
        return f"{super().locate(index)} {self.names[index]!r}"

    def fingerprint(self) -> str:
        return digest(self.members.fingerprint(), self.samples.flat, self.names)


class _TakenMembers(Taken):
    def __init__(
        self, shards: RegroupedShards, indices: Indices, read: Read, wanted: Sequence[Wanted]
    ) -> None:
        ends = shards.samples.counts[indices].cumsum()
        self.count = int(ends.searchsorted(read.count, "right"))
        self.indices, self.buffer = indices[: self.count], read.data.buffer
        self._shards, self._samples = shards, shards.samples.take(self.indices)
        owners = self._samples.owners
        self.errors = {int(owners[n]): cause for n, cause in read.errors.items() if n < len(owners)}
        self._spans = np.zeros((read.count, 2), np.int64)
        self._spans[read.data.rows] = np.stack([read.data.starts, read.data.lengths], 1)
        self._values = {want: self._take(*want) for want in wanted}

    def _take(self, key: str, kind: Kind) -> RaggedArray:
        fields, owners = self._shards.field_numbers[self._samples.flat], self._samples.owners
        chosen = np.full(self.count, -1)
        for field in reversed(key.split(";")):  # The first alternative wins.
            if field in self._shards.fields:
                members = np.flatnonzero(fields == self._shards.fields.index(field))
                chosen[owners[members]] = members
        has = chosen >= 0
        spans = self._spans[chosen[has]]
        if kind is Kind.BYTES:
            return RaggedArray(has.astype(np.int64), spans)
        texts = self.strings(spans)
        is_number = [re.fullmatch(rb"\s*-?\d{1,18}\s*", text) is not None for text in texts]
        for row in np.flatnonzero(has)[np.logical_not(is_number)].tolist():
            self.errors.setdefault(row, f"field {key!r} is not a whole number")
        numbers = [int(text) if ok else -1 for text, ok in zip(texts, is_number, strict=True)]
        return RaggedArray(has.astype(np.int64), np.array(numbers, np.int64))

    def _lacks(self, row: int, key: str) -> str:
        members, shards = self._samples[row], self._shards
        assert shards.members.names
        fields = [shards.fields[number] for number in shards.field_numbers[members]]
        names = shards.members.names.take(members)
        return lacks_field(key, names, fields) if any(names) else _DAMAGED


def _group(members: ScannedShards, known: Collection[str]) -> Index:
    assert members.names
    keys, sizes, order, counts, field_numbers = [], [], list[int](), [], []
    numbers: dict[str, int] = {}
    for first, end in pairwise(members.bounds.tolist()):
        samples: list[tuple[str, dict[str, int]]] = []
        latest: dict[str, dict[str, int]] = {}
        names = members.names.take(np.arange(first, end))
        for member, (key, field) in enumerate(_keys_and_fields(names, known), first):
            field_numbers.append(numbers.setdefault(field, len(numbers)))
            shared = _FIELD_FOLDER.sub("", key)
            # A member whose name comes again starts another sample.
            if shared not in latest or field in latest[shared]:
                latest[shared] = {}
                samples.append((key, latest[shared]))
            latest[shared][field] = member
        counts.append(len(samples))
        for key, own in samples:
            keys.append(key)
            sizes.append(len(own))
            order += own.values()
    arrays = {"counts": counts, "sizes": sizes, "members": order, "field numbers": field_numbers}
    return Index(
        {name: np.array(values, np.int64) for name, values in arrays.items()},
        {"names": Texts.pack(keys)},
        {"fields": list(numbers)},
    )


def _keys_and_fields(names: list[str], known: Collection[str]) -> list[tuple[str, str]]:
    """A member's field is its suffix, and the word before that if it tells a sample's parts apart.

    So "a.b.jpg" is the "jpg" of "a.b", and beside it "a.b.depth.png" is that sample's "depth.png".
    """
    stems = {name.rpartition(".")[0] for name in names}

    def split(name: str) -> tuple[str, str]:
        stem, _, suffix = name.rpartition(".")
        key, _, word = stem.rpartition(".")
        field = f"{word}.{suffix}".lower()
        if key and (field in known or (key in stems and word.replace("_", "").isalpha())):
            return key, field
        return stem, suffix.lower()

    return list(map(split, names))
