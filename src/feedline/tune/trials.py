"""A quick measurement of each way to cache, on a few samples and one thread."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from feedline.cache.blobs import ENTRY_BYTES, Blobs, empty_size
from feedline.errors import SpecError
from feedline.plan.choose import ONLINE, Trial
from feedline.rng import Ints, permutation
from feedline.run.buffers import BufferPool
from feedline.run.feeds import Feed
from feedline.run.maker import Maker
from feedline.run.order import Cursor, Ticket

_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 64
_SECONDS_A_RUN = 0.04
_MOST_BYTES = 4 << 30


class Trials:
    def __init__(self, maker: Maker) -> None:
        self._maker = replace(maker, last="keep", skip_errors=False, pool=BufferPool(16))
        self._feed = Feed(maker.data, maker.plans)
        order = permutation(0, 0, len(maker.data), "trial")
        self._seconds(self._feed, order[:1])
        pilot = self._seconds(self._feed, order[:_FEWEST_SAMPLES])
        self.indices = order[: int(np.clip(_SECONDS_A_RUN / pilot, _FEWEST_SAMPLES, _MOST_SAMPLES))]

    def online(self) -> Trial:
        return Trial(ONLINE, self._best_seconds(self._feed), 0)

    def of(self, strategy: str, feed_over: Callable[[Blobs], Feed]) -> Trial:
        samples = len(self._maker.data)
        blobs = Blobs.in_memory(samples, empty_size(samples) + _MOST_BYTES)
        seconds = self._best_seconds(feed_over(blobs))
        size = (blobs.size() - empty_size(samples)) / max(len(blobs.filled()), 1)
        return Trial(strategy, seconds, size + ENTRY_BYTES)

    def _best_seconds(self, feed: Feed) -> float:
        """The first run fills the cache and takes the page faults."""
        return min([self._seconds(feed, self.indices) for _ in range(3)][1:])

    def _seconds(self, feed: Feed, indices: Ints) -> float:
        # These samples may differ in size, though the loader's own batches do not: then one by one.
        if self._maker.batch_size > 1:
            with contextlib.suppress(SpecError):
                return self._seconds_in_batches(feed, indices[None])
        return self._seconds_in_batches(feed, indices[:, None])

    def _seconds_in_batches(self, feed: Feed, batches: Ints) -> float:
        # CPU time, since the other ranks of the machine may be starting up beside this one.
        started = time.thread_time()
        maker = replace(self._maker, feed=feed)
        for batch in batches:
            maker.fill(maker.start([Ticket(0, batch, None, Cursor(1))]), np.arange(len(batch)))
        return max(time.thread_time() - started, 1e-9) / batches.size
