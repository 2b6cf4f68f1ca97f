"""Files that hold many records each, as one numbered run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from feedline import _native
from feedline.formats.records.values import Framing, Key, Kind, Taken, Wanted, keys_of
from feedline.io import fs
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.deferred import Contents, HeaderRead
from feedline.io.file_reader import FileTable, Read
from feedline.io.remote.ranges import Access, Need
from feedline.util.digest import digest

#: Enough records to tell what a key holds, even if a few are damaged.
PEEKED = 16


class Shards(ABC):
    framing = Framing.EXAMPLE

    def __init__(
        self, paths: Sequence[str], files: FileTable, counts: Sequence[int] | Indices
    ) -> None:
        self.paths, self.files = list(paths), files
        self.bounds: Indices = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @abstractmethod
    def read(self, indices: Indices, arena: Arena) -> Read:
        """The bytes of at least the first of these records."""

    def take(self, indices: Indices, arena: Arena, wanted: Sequence[Wanted]) -> Taken:
        return Taken(indices, self.read(indices, arena), self.framing, wanted)

    def read_headers(self, indices: Indices, contents: Contents) -> HeaderRead | None:
        """As `FileTable.read_headers`, where each record is one range of a file."""
        return None

    def peek(self, wanted: Sequence[Wanted]) -> Taken:
        return self.take(np.arange(min(PEEKED, len(self))), Arena(), wanted)

    def for_column(self, wanted: Sequence[Wanted]) -> Callable[[Indices, Arena], Taken]:
        """Like `take`, but reads as little else as possible."""
        return partial(self.take, wanted=wanted)

    def first_strings(self, key: str) -> list[bytes]:
        taken = self.peek([(key, Kind.BYTES)])
        return taken.strings(taken[key, Kind.BYTES].flat)

    def survey(self) -> dict[str, Key]:
        """The keys of the first records; of all, where the format's index has seen them."""
        data = self.read(np.arange(min(PEEKED, len(self))), Arena()).data
        return keys_of(_native.core.survey_examples(data.buffer, data.starts, data.lengths))

    @property
    def accesses(self) -> tuple[Access, ...]:
        return ()

    def needs(self, indices: Indices) -> list[Need]:
        """See `Source.needs`."""
        return []

    def require_unchanged(self) -> None:
        """Raises unless the files are still those that were opened."""
        self.files.require_unchanged()

    def stamps(self, indices: Indices) -> Stamps:
        return self.files.stamps(self.owners(indices))

    def owners(self, indices: Indices) -> Indices:
        return self.bounds.searchsorted(indices, "right") - 1

    def place(self, index: int) -> tuple[int, int]:
        """A record's file, and its number within that file."""
        file = int(self.owners(np.array([index]))[0])
        return file, index - int(self.bounds[file])

    def locate(self, index: int) -> str:
        file, number = self.place(index)
        return f"{self.paths[file]}, record {number}"

    def numbered_names(self) -> list[str]:
        """For samples that have no name of their own."""
        files = zip(self.files.names.tolist(), np.diff(self.bounds).tolist(), strict=True)
        return [f"{file}#{number}" for file, count in files for number in range(count)]

    def fingerprint(self) -> str:
        return digest(self.files.names, self.bounds, [fs.size(p) for p in self.paths])

    def first_fingerprint(self) -> str:
        """See `Source.first_fingerprint`."""
        return self.fingerprint()


def index_of_files(
    kind: str, paths: Sequence[str], shaped_by: Any, build: Callable[[], Index]
) -> Index:
    """An index that lasts until one of the files changes."""

    def watch_and_build(watch: Watch) -> Index:
        for path in paths:
            watch(path)
        return build()

    fs.expect_files(paths)
    return cached_index(kind, [list(paths), shaped_by], watch_and_build)
