"""The sizes of a source's images, read from their headers once and kept in the cache folder."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import Context
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs import ImageFile
from feedline.codecs.raster import TRANSPOSED
from feedline.data.fetched import Group, PackedPixels, Pixels, Unconverted, inputs_of
from feedline.errors import ImageError
from feedline.io.arena import Arena, Encoded, Indices
from feedline.io.cache.indexes import Index, cached_index
from feedline.io.deferred import HEADER, Deferred
from feedline.util.digest import digest
from feedline.util.progress import progress

if TYPE_CHECKING:
    from feedline.data.source import Source

#: A row for each image: its stored height and width, and 1 if being turned upright swaps them.
#: All are 0 for an image that cannot be read.
Headers = NDArray[np.int32]

_HEADER_BYTES = 32 << 10
# Each block of samples has an index file, so a slice of a large dataset pays only for its blocks.
_BLOCK = 4096
# Less than this part of a block is read without making its index.
_LEAST_SHARE = 1 / 64
# Whether files have changed is asked of all up to this many, and else of some in each block.
_MOST_STAMPED, _STAMPED_A_BLOCK = 250_000, 64
_BLOCKS_IN_MEMORY = 1024


class HeaderIndex:
    def __init__(self) -> None:
        self._blocks: dict[int, Headers] = {}
        self._first_image: str | None = None

    def take(self, source: "Source", indices: Indices) -> Headers:
        headers = np.zeros((len(indices), 3), np.int32)
        rows = np.argsort(indices // _BLOCK, kind="stable")
        groups = np.split(rows, np.flatnonzero(np.diff(indices[rows] // _BLOCK)) + 1)
        # Ranks start at different blocks, and so divide the work between them.
        first = int(digest(os.getpid()), 16) % len(groups)
        with progress("Reading the sizes of images", len(indices)) as advance:
            for own in filter(len, groups[first:] + groups[:first]):
                # Apart from any pass, so as not to use up what it has read ahead.
                headers[own] = Context().run(self._within_block, source, indices[own])
                advance(len(own))
        return headers

    def _within_block(self, source: "Source", indices: Indices) -> Headers:
        start = int(indices[0]) // _BLOCK * _BLOCK
        if (block := self._blocks.get(start)) is None:
            everything = np.arange(start, min(start + _BLOCK, len(source)))
            if len(indices) < _LEAST_SHARE * len(everything):
                return read_headers(source, indices)
            block = self._block(source, everything)
            if len(self._blocks) < _BLOCKS_IN_MEMORY:
                self._blocks[start] = block
        return block[indices - start]

    def _block(self, source: "Source", indices: Indices) -> Headers:
        step = 1 if len(source) <= _MOST_STAMPED else _BLOCK // _STAMPED_A_BLOCK
        stamps = source.stamps(indices[::step].copy())
        if stamps is None or not stamps.all():  # Nothing would tell that the index is outdated.
            return read_headers(source, indices)
        if self._first_image is None:  # It tells which of a record's images is the main one.
            image = source.fetch(np.zeros(1, np.int64), Arena(0)).copied_images().get(0)
            self._first_image = digest(isinstance(image, bytes) and image)
        # Nothing of the whole source is in the key, so a shard added at its end costs only itself.
        ends = [source.locate(int(index)) for index in indices[[0, -1]]]
        key = ["", self._first_image, ends, len(indices), stamps]
        index = cached_index("sizes-1", key, lambda _: Index({"": read_headers(source, indices)}))
        return index.arrays[""]


def read_headers(source: "Source", indices: Indices) -> Headers:
    headers, arena = np.zeros((len(indices), 3), np.int32), Arena()
    done = 0
    while done < len(indices):
        if (read := source.image_starts(indices[done:], _HEADER_BYTES, arena)) is None:
            break
        headers[done:][: read.count] = headers_of([read.data], read.count)
        done += read.count
    # Left are files that are shorter than that, or whose header is longer or lies at their end.
    rows = np.flatnonzero(headers[:, 0] == 0)
    while len(rows):
        fetched = source.fetch(indices[rows[:256]], arena)
        headers[rows[: fetched.count]] = headers_of(fetched.images, fetched.count)
        rows = rows[fetched.count :]
    return headers


def headers_of(groups: list[Group], count: int) -> Headers:
    table = np.zeros((4, count), np.int64)  # Height, width, channels and EXIF orientation.
    for group in groups:
        if isinstance(group, Pixels):
            table.T[group.rows, :2] = group.array.shape[1:3]
        elif isinstance(group, PackedPixels):
            table.T[group.rows, :3] = group.shapes
        elif isinstance(group, Deferred):
            table.T[group.rows] = group.places[:, HEADER]
        elif isinstance(group, Unconverted):
            table.T[group.rows] = (*group.raster.shape[:2], 0, group.raster.orientation)
        else:
            _native.core.probe(inputs_of([group], count), table)
            for row, file in _files(group, table[0, group.rows] == 0):
                with contextlib.suppress(ImageError):  # The loader will name it.
                    image = ImageFile(file)
                    table[:, row] = image.height, image.width, 0, image.orientation()
    return np.stack([table[0], table[1], np.isin(table[3], list(TRANSPOSED))], 1).astype(np.int32)


def _files(group: Encoded, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, bytes]]:
    for n in np.flatnonzero(wanted):
        yield int(group.rows[n]), group.buffer[group.starts[n] :][: group.lengths[n]].tobytes()
