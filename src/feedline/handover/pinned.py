"""Page-locked batch memory. Only the consumer's thread allocates it, while it asks for a batch.

An allocation on a worker could come at any time, and would end a CUDA graph capture with an error.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.engine.batches.buffers import Block, BufferPool, Bytes, best_fit


class PinnedPool(BufferPool):
    """Workers get ordinary memory while no page-locked block fits, which costs a copy later."""

    def __init__(self, jobs: int, sizes: Sequence[int | None], pin: Callable[[int], Bytes]) -> None:
        """`sizes` has the bytes of each large array of a job, or None where they are not known."""
        super().__init__(jobs * len(sizes))
        self._pin = pin
        self._wanted = [size for size in sizes if size] * jobs
        self._pinned: list[Block] = []
        #: For the arrays of unknown size, each as large as the largest so far.
        self._learned: list[Block] = []
        self._learned_count = jobs * (sizes.count(None) or 1)
        self._largest_known, self._largest = max(self._wanted, default=0), 0
        self._all_known = None not in sizes

    def reserve(self) -> None:
        """Allocates what is missing. Where sizes are known, only the first call does."""
        while self._wanted:
            self._pinned.append(Block.over(self._pin(self._wanted[-1])))
            self._wanted.pop()
        if self._largest > (self._learned[0].size if self._learned else 0):
            # torch rounds up to a power of two anyway, and so the blocks seldom have to grow.
            size = 1 << (self._largest - 1).bit_length()
            self._learned = [Block.over(self._pin(size)) for _ in range(self._learned_count)]

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        with self._lock:
            if block := best_fit([*self._pinned, *self._learned], size):
                return block.lend(shape, dtype)
            if not self._all_known or size > self._largest_known:
                self._largest = max(self._largest, size)
        return super().array(shape, dtype)
