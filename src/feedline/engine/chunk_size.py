"""How large chunks are, how many are read at once and how, from what the last ones took."""

import functools
import math
import time
from typing import Any

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.fetched import Group, PackedPixels, Pixels
from feedline.data.ragged import RaggedArray
from feedline.engine.chunks import Chunk
from feedline.io.arena import Arena, Encoded
from feedline.io.deferred import LENGTH, Deferred
from feedline.order.cores import free_memory, local_ranks
from feedline.plan.chain import Chain

_MOST_FIRST_SAMPLES, _MOST_SAMPLES, _MOST_BATCHES = 128, 8192, 256
# Python works on each of these samples anyway, so longer chunks would only take memory.
_MOST_PYTHON_SAMPLES = 256
# Mosaics and padded batches take milliseconds a sample, beside which planning is little.
_MOST_COSTLY_SAMPLES = 128
# Planning takes Python about 2 ms for each chunk, which is 1 µs for each of this many photos.
_MOST_BYTES, _MOST_FIELD_BYTES = 224 << 20, 2 << 20
_MOST_FULL_CHUNKS = 4
# Unpacking counts as reading, and such work must be spread over the threads.
_LONGEST_READ_SECONDS = 0.5
_SMOOTHING = 0.7
# For smaller samples, opening them twice costs more than holding them.
_LEAST_DEFERRED_BYTES = 16 << 10
_MOST_DECLINED = 256


class ChunkSize:
    def __init__(self, threads: int, batch_size: int, chain: Chain, data: Dataset) -> None:
        self._threads = threads
        self._most_samples = min(_MOST_SAMPLES, max(_MOST_BATCHES * batch_size, 1))
        if chain.mosaic or chain.collate:
            self._most_samples = min(self._most_samples, max(_MOST_COSTLY_SAMPLES, 4 * batch_size))
        self._most_bytes = _most_chunk_bytes()
        #: The length of the next chunk. Zero until the first job is known.
        self.samples = 0
        #: How many chunks may be being read, or be waiting for their first job.
        self.ahead = threads
        #: Whether the next chunk reads only the images' headers, where the storage is quick.
        self.defers = False
        # A deferred sample may have to be fetched a second time, apart from its neighbours.
        self._may_defer = not (
            chain.mosaic or chain.collate or data.runs_users_code or data.uneven or data.accesses
        )
        self._planned = self._declined = 0
        self._sample_bytes = 0.0
        self._reading = self._elapsed = 0.0
        self._last_read = time.perf_counter()

    def start(self, job_samples: int) -> int:
        """The consumer can only wait for the first job, so every thread takes a part of it."""
        self.samples = min(math.ceil(job_samples / self._threads), _MOST_FIRST_SAMPLES)
        return self.samples

    def arena_bytes(self, samples: int) -> int:
        """In coarse steps, so that an arena's memory seldom has to be replaced."""
        steps = math.ceil(1.2 * samples * self._sample_bytes / Arena.budget)
        return Arena.budget if steps <= 1 else self._most_bytes + Arena.budget

    def count_declined(self, samples: int) -> None:
        """Many show that deferring does not pay, as when only the headers are in the page cache."""
        self._declined += samples
        self._may_defer &= self._declined < max(_MOST_DECLINED, self._planned // 16)

    def learn(self, chunk: Chunk, arena: Arena) -> None:
        count, groups = chunk.count, [g for own in chunk.fetched for g in own.images]
        sample_bytes = sum(map(_image_bytes, groups)) / count if arena.is_used else 0
        if chunk.unread and arena.is_used:
            # A record may hold much more than its image, or else the next file is a huge one.
            sample_bytes = max(sample_bytes, min(arena.budget / count, 2 * self._sample_bytes))
        self._sample_bytes = sample_bytes
        self._planned += count
        deferred = sum(int(g.places[:, LENGTH].sum()) for g in groups if isinstance(g, Deferred))
        is_large = sample_bytes + deferred / count >= _LEAST_DEFERRED_BYTES
        self.defers = self._may_defer and chunk.is_native and is_large
        field_bytes = sum(map(_first_row_bytes, chunk.fetched[0].fields.values()))

        job_samples = len(chunk.works[0].span.job.draws)
        # The chunks in flight share the memory of one full chunk for every two threads.
        share = min(min(max(self._threads / 2, 1), _MOST_FULL_CHUNKS) / self.ahead, 1)
        by_memory = share * self._most_bytes / max(self._sample_bytes, 1)
        if by_memory < 2 * job_samples:  # Python's cost is nothing beside such large files.
            by_memory = Arena.budget / 1.25 / self._sample_bytes
        limits = (
            2 * max(self.samples, count),  # A pass that is soon left has read little in vain.
            self._most_samples if chunk.is_native else _MOST_PYTHON_SAMPLES,
            by_memory,
            max(_MOST_FIELD_BYTES / max(field_bytes, 1), job_samples),
            _LONGEST_READ_SECONDS * count / max(chunk.read_seconds, 1e-6),
        )
        self.samples = max(int(min(limits)), 1)

        now = time.perf_counter()
        self._reading = _SMOOTHING * self._reading + chunk.read_seconds
        self._elapsed = _SMOOTHING * self._elapsed + now - self._last_read
        self._last_read = now
        # By Little's law, this ratio is how many reads were under way on average. A chunk within
        # one job is over as soon as it has begun, so the one after it must be ready too.
        wanted = math.ceil(1.25 * self._reading / self._elapsed) + (self.samples < 2 * job_samples)
        self.ahead = min(max(wanted, 1), self._threads + 1)


@functools.cache
def _most_chunk_bytes() -> int:
    return max(min(_MOST_BYTES, free_memory() // local_ranks() // 16), Arena.budget)


def _image_bytes(group: Group) -> int:
    if isinstance(group, Deferred):
        return 0
    if isinstance(group, Encoded):
        return int(group.lengths.sum())
    if isinstance(group, PackedPixels):
        return int(group.shapes.prod(1).sum()) * np.dtype(group.dtype).itemsize
    image = group.array[:1] if isinstance(group, Pixels) else group.raster.pixels
    return image.nbytes * len(group.rows)


def _first_row_bytes(column: Any) -> int:
    if isinstance(column, RaggedArray):
        return column.flat.nbytes // len(column)
    return len(first) if isinstance(first := column[0], bytes) else getattr(first, "nbytes", 0)
