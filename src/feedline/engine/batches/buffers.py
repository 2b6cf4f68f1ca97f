"""Batch memory. Page faults on a fresh batch cost more than resizing into it, so it is reused."""

import contextlib
import ctypes
import functools
import math
import mmap
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
#: Gives an array of a shape and dtype, with any contents.
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

ALIGNMENT = 64
# A block is kept for this many times as many loans as the pool has blocks.
_PATIENCE = 8
# A block has room to grow to twice its size, but by no more than this.
_MOST_GROWTH = 256 << 20


def aligned(size: int) -> Bytes:
    if size >= 128 << 10:
        # From malloc, the blocks of dropped loaders would stay behind in each thread's heap.
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # Only Linux has huge pages to ask for.
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


def trim_heap() -> None:
    """Has glibc give back freed memory that lies between blocks in use. Others do so unasked."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


@dataclass(slots=True, eq=False)
class Block:
    #: A PickleBuffer. NumPy points every view at the first array whose base is no array, and would
    #: look through a memoryview.
    memory: Any
    #: The most that has been asked of it. Pages beyond that are untouched, and cost nothing.
    size: int
    room: int
    #: Gives the array that it is lent as, while anything refers to that.
    lease: Callable[[], object] = lambda: None
    #: The number of the last loan that filled a fair part of it.
    needed: int = 0

    @classmethod
    def over(cls, memory: Any) -> Self:
        # Not over `memory.data`: Python crashes when it collects a cycle with a memoryview in use.
        return cls(PickleBuffer(memory), len(memory), len(memory))

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        lease = np.ndarray(shape, dtype, self.memory)
        self.lease = weakref.ref(lease)
        return lease


def private_block(size: int) -> Block:
    return Block.over(aligned(size))


def best_fit(blocks: Iterable[Block], size: int) -> Block | None:
    """The smallest that is large enough and not lent. Of equals, the last."""
    best = None
    for block in blocks:
        if size <= block.size <= (best or block).size and block.lease() is None:
            best = block
    return best


class BufferPool:
    """Lends memory again only once no array, view or tensor refers to it."""

    def __init__(self, capacity: int, new_block: Callable[[int], Block] = private_block) -> None:
        self._capacity, self._new_block = capacity, new_block
        #: The one that was needed last comes last.
        self._blocks: list[Block] = []
        self._loans = 0
        self._lock = threading.Lock()

    @functools.cached_property
    def for_masks(self) -> "BufferPool":
        """Instance masks differ in size from batch to batch, and would push the images out."""
        return BufferPool(self._capacity, self._new_block)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size, blocks = math.prod(shape) * dtype.itemsize, self._blocks
        with self._lock:
            self._loans += 1
            best = best_fit(blocks, size) or self._grown(size)
            if 4 * size >= best.size:
                best.needed = self._loans
                blocks.remove(best)
                blocks.append(best)
            lease = best.lend(shape, dtype)
            # A caller who keeps many batches owns the oldest ones outright. What only a huge image
            # or a delay called for is given back.
            idle = self._loans - blocks[0].needed
            if len(blocks) > self._capacity or idle > _PATIENCE * self._capacity:
                del blocks[0]
        return lease

    def _grown(self, size: int) -> Block:
        """Where batches differ in size, a block that grows keeps the pages that it has touched."""
        free = (own for own in self._blocks if own.lease() is None)
        roomy = [own for own in free if own.room >= size]
        if not roomy:
            roomy.append(self._new_block(size + min(size, _MOST_GROWTH)))
            self._blocks += roomy
        best = max(roomy, key=lambda own: own.size)
        best.size = size
        return best
