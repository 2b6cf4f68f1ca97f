"""Deferred reads: images whose headers are known, and which the core reads when it runs them.

A source may give these only where `Arena.defers` is set. See native/deferred.h.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.io.arena import Arena, Indices

#: The root, and the blob and bounds of the names below it.
Paths = tuple[bytes, NDArray[np.uint8], Indices]

#: Some columns of `Deferred.places`, each row of which is a `Place` of the core.
LENGTH, IMAGE_LENGTH, FOOTER, CHECKSUM = 3, 5, 10, 11
#: Height, width, channels and EXIF orientation.
HEADER = slice(6, 10)
_PLACE_COLUMNS = 12

#: The page cache serves a header in a fifth of this. A disk or a server needs more.
QUICK_SECONDS = 50e-6


class Contents(NamedTuple):
    """What a sample's bytes hold. By default they are an image file."""

    #: The key and `Kind` of each value to take from a record, its image first.
    wanted: Sequence[tuple[bytes, int]] = ()
    framing: int = 0
    #: Or else the image is uint8 pixels, whose header the caller must fill in.
    is_encoded: bool = True
    #: Whether it is a TFRecord whose checksums have to be tested.
    is_checked: bool = False


@dataclass(frozen=True)
class Deferred:
    """Images that have yet to be read: row `rows[i]` lies at `places[i]`."""

    rows: Indices
    places: Indices
    paths: Paths
    contents: Contents

    def add_to(self, inputs: "_native.core.Inputs") -> None:
        facts = self.contents.is_encoded, self.contents.is_checked, QUICK_SECONDS
        inputs.add_deferred(self.rows, self.places, *self.paths, *facts)


@dataclass(frozen=True)
class IndexedDeferred(Deferred):
    """With seek indexes, as in `Indexed`."""

    seek_buffer: NDArray[np.uint8]
    seek_starts: Indices
    seek_lengths: Indices


@dataclass(frozen=True)
class HeaderRead:
    """The first `count` samples. Those in `errors` have to be read in the usual way."""

    count: int
    #: Of all rows, with filler in the bad ones.
    data: Deferred
    errors: dict[int, str]
    #: The counts and values for each of `Contents.wanted`. Bytes lie in `strings`.
    columns: list[tuple[Indices, Indices]]
    strings: NDArray[np.uint8]


def read_headers(
    paths: Paths, reads: tuple[Indices, Indices, Indices], contents: Contents
) -> HeaderRead | None:
    """`reads` are files, offsets and lengths. Gives None if the storage is slow."""
    wanted = contents.framing, list(contents.wanted), contents.is_encoded
    found = _native.core.read_headers(*paths, *reads, *wanted, Arena.budget, QUICK_SECONDS)
    if found is None:
        return None
    cells, strings, (columns, errors) = found
    places = cells.reshape(-1, _PLACE_COLUMNS)
    data = Deferred(np.arange(len(places)), places, paths, contents)
    return HeaderRead(len(places), data, errors, columns, strings)
