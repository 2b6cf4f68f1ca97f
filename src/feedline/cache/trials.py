"""A quick measurement of each way to cache, on a few samples and one thread."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from feedline.cache.blobs import ENTRY_BYTES, Blobs, empty_size
from feedline.cache.choose import ONLINE, Trial
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import BatchBuilder
from feedline.engine.reader import Reader
from feedline.errors import SpecError
from feedline.order.epochs import Cursor, IndexBatch
from feedline.util.rng import Ints, sample

_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 64
_SECONDS_A_RUN = 0.04
_MOST_BYTES = 4 << 30


class Trials:
    def __init__(self, builder: BatchBuilder) -> None:
        self._builder = replace(builder, last="keep", skip_errors=False, pool=BufferPool(16))
        self._reader = Reader(builder.data, builder.plans)
        order = sample(0, len(builder.data), _MOST_SAMPLES, "trial")
        self._seconds(self._reader, order[:1])
        pilot = self._seconds(self._reader, order[:_FEWEST_SAMPLES])
        self.indices = order[: int(np.clip(_SECONDS_A_RUN / pilot, _FEWEST_SAMPLES, _MOST_SAMPLES))]

    def online(self) -> Trial:
        return Trial(ONLINE, self._best_seconds(self._reader), 0)

    def of(self, strategy: str, reader_over: Callable[[Blobs], Reader]) -> Trial:
        samples = len(self._builder.data)
        blobs = Blobs.in_memory(samples, empty_size(samples) + _MOST_BYTES)
        seconds = self._best_seconds(reader_over(blobs))
        size = (blobs.size() - empty_size(samples)) / max(len(blobs.filled()), 1)
        return Trial(strategy, seconds, size + ENTRY_BYTES)

    def _best_seconds(self, reader: Reader) -> float:
        """The first run fills the cache and takes the page faults."""
        return min([self._seconds(reader, self.indices) for _ in range(3)][1:])

    def _seconds(self, reader: Reader, indices: Ints) -> float:
        # These samples may differ in size, though the loader's own batches do not: then one by one.
        if self._builder.batch_size > 1:
            with contextlib.suppress(SpecError):
                return self._seconds_in_batches(reader, indices[None])
        return self._seconds_in_batches(reader, indices[:, None])

    def _seconds_in_batches(self, reader: Reader, batches: Ints) -> float:
        # CPU time, since the other ranks of the machine may be starting up beside this one.
        started = time.thread_time()
        builder = replace(self._builder, reader=reader)
        for batch in batches:
            builder.fill(
                builder.start([IndexBatch(0, batch, None, Cursor(1))]), np.arange(len(batch))
            )
        return max(time.thread_time() - started, 1e-9) / batches.size
