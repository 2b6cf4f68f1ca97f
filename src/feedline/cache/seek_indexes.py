"""Reads straight from the data, and hands each JPEG to the decoder with its seek index."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.cache.blobs import Blobs, Found, empty_size
from feedline.data.dataset import Dataset
from feedline.data.fetched import inputs_of, kept
from feedline.engine.reader import Part, Reader
from feedline.io.arena import Arena, Encoded, Indexed, Stamps
from feedline.io.deferred import CHECKSUM, IMAGE_LENGTH, Deferred, IndexedDeferred
from feedline.plan.planner import Plans
from feedline.util.rng import Ints

_FILE_BYTES_FOR_EACH_INDEX_BYTE = 50


class SeekIndexReader(Reader):
    """A file that can have no index gets an empty blob, so that it is not tried again."""

    is_cache = True

    def __init__(self, data: Dataset, plans: Plans, blobs: Blobs) -> None:
        super().__init__(data, plans)
        self._blobs = blobs
        self._overhead = -(-empty_size(len(data)) // len(data))

    def read(self, indices: Ints, arena: Arena) -> list[Part]:
        (part,) = super().read(indices, arena)
        groups, hits = list(part.fetched.images), np.zeros(len(part.rows), bool)
        for place, group in enumerate(groups):
            if isinstance(group, Encoded):
                groups[place], hits[group.rows] = self._with_indexes(group, indices[group.rows])
            elif isinstance(group, Deferred) and group.contents.is_encoded:
                if not (indexed := self._with_known_indexes(group, indices[group.rows])):
                    arena.defers = False  # An index is made from the whole file.
                    return self.read(indices, arena)
                groups[place], hits[group.rows] = indexed, indexed.seek_lengths > 0
        return [part._replace(fetched=replace(part.fetched, images=groups), hits=hits)]

    def require_intact(self) -> None:
        self._blobs.require_intact()

    def _with_known_indexes(self, files: Deferred, indices: Ints) -> IndexedDeferred | None:
        """The core checks each file against its index's stamp. None if an index must be made."""
        lengths = files.places[:, IMAGE_LENGTH].astype(np.uint64)
        sums = self._blobs.stamps(indices) & np.uint64(0xFFFFFFFF)
        found = self._blobs.find(indices, lengths << np.uint64(32) | sums)
        if len(found.rows) < len(indices) and not self._blobs.full:
            return None
        files.places[found.rows, CHECKSUM] = sums[found.rows]
        seeks = found.buffer, *_places(found, len(indices))
        return IndexedDeferred(files.rows, files.places, files.paths, files.contents, *seeks)

    def _with_indexes(self, files: Encoded, indices: Ints) -> tuple[Indexed, NDArray[np.bool_]]:
        """Also which of the indexes were there already."""
        stamps = _stamps_of(files)
        found = self._blobs.find(indices, stamps)
        starts, lengths = _places(found, len(indices))
        is_new = np.zeros(len(indices), bool)
        if len(found.rows) < len(indices) and not self._blobs.full:
            is_new[np.unique(indices, return_index=True)[1]] = True
            is_new[found.rows] = False
            limits = files.lengths[is_new] // _FILE_BYTES_FOR_EACH_INDEX_BYTE - self._overhead
            made = index_jpegs(kept(files, is_new), np.maximum(limits, 0))
            for index, stamp, blob in zip(
                indices[is_new].tolist(), stamps[is_new].tolist(), made, strict=True
            ):
                self._blobs.add(index, stamp, blob)
            found = self._blobs.find(indices, stamps)
            starts, lengths = _places(found, len(indices))
        return Indexed(
            files.rows, files.buffer, files.starts, files.lengths, found.buffer, starts, lengths
        ), (lengths > 0) & ~is_new


def index_jpegs(files: Encoded, limits: Ints) -> list[bytes]:
    """A seek index for each file, of at most so many bytes. Empty where there can be none."""
    return _native.core.index_jpegs(inputs_of([files], int(files.rows.max(initial=0)) + 1), limits)


def _places(found: Found, count: int) -> tuple[Ints, Ints]:
    """The start and length of each sample's index, which are zero where it has none."""
    starts, lengths = np.zeros((2, count), np.int64)
    starts[found.rows], lengths[found.rows] = found.starts, found.lengths
    return starts, lengths


def content_stamps(data: Dataset, indices: Ints) -> Stamps:
    """What the indexes of these samples must have been made from; zero for what is no file."""
    stamps, arena, start = np.zeros(len(indices), np.uint64), Arena(), 0
    while start < len(indices):
        fetched = data.fetch(indices[start:], arena)
        for group in fetched.images:
            if isinstance(group, Encoded):
                stamps[start + group.rows] = _stamps_of(group)
        start += fetched.count
    return stamps


def _stamps_of(files: Encoded) -> Stamps:
    """From the bytes about to be decoded, so that no change to a file can slip past."""
    starts, lengths = np.ascontiguousarray(files.starts), np.ascontiguousarray(files.lengths)
    sums = np.array(_native.core.checksums(files.buffer, starts, lengths), np.uint64)
    return lengths.astype(np.uint64) << np.uint64(32) | sums
