"""Many strings in two arrays, at 8 bytes each beyond their text."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.util.digest import Digestible
from feedline.util.rng import Ints


@dataclass(frozen=True, eq=False)
class Texts(Digestible):
    """String i is `blob[bounds[i]:bounds[i + 1]]`, encoded as the file system encodes names."""

    blob: NDArray[np.uint8]
    bounds: Ints

    def digested(self) -> Any:
        return list(vars(self).values())

    @classmethod
    def pack(cls, strings: Iterable[str]) -> "Texts":
        blob = bytearray()

        def append(string: str) -> int:
            blob.extend(os.fsencode(string))
            return len(blob)

        ends = np.fromiter(map(append, strings), np.int64)
        return cls(np.frombuffer(blob, np.uint8), np.concatenate([[0], ends]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.blob[self.bounds[index] : self.bounds[index + 1]].tobytes())

    def take(self, indices: Ints) -> list[str]:
        blob = self.blob.data
        spans = zip(self.bounds[indices].tolist(), self.bounds[indices + 1].tolist(), strict=True)
        return [os.fsdecode(bytes(blob[start:end])) for start, end in spans]

    def tolist(self) -> list[str]:
        return self.take(np.arange(len(self)))


@dataclass(frozen=True, eq=False)
class TextLists(Digestible):
    """List i has the strings from `starts[i]` up to `starts[i + 1]`, such as captions."""

    texts: Texts
    starts: Ints

    def digested(self) -> Any:
        return list(vars(self).values())

    @classmethod
    def pack(cls, lists: Sequence[Sequence[str]]) -> "TextLists":
        return cls(Texts.pack(chain.from_iterable(lists)), np.cumsum([0, *map(len, lists)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, indices: Ints) -> list[list[str]]:
        spans = zip(self.starts[indices].tolist(), self.starts[indices + 1].tolist(), strict=True)
        return [self.texts.take(np.arange(start, end)) for start, end in spans]
