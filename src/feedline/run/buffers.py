"""Batch memory. Page faults on a fresh batch cost more than resizing into it, so it is reused."""

import contextlib
import math
import mmap
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes = NDArray[np.uint8]
Allocator = Callable[[int], Bytes]

ALIGNMENT = 64


def aligned(size: int) -> Bytes:
    if size >= 128 << 10:
        # From malloc, the blocks of dropped loaders would stay behind in each thread's heap.
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # Only Linux has huge pages to ask for.
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


@dataclass
class _Block:
    memory: Bytes
    lease: "weakref.ref[Bytes]"


class BufferPool:
    """Lends memory again only once no array, view or tensor refers to it."""

    def __init__(self, capacity: int, allocate: Allocator = aligned) -> None:
        self._capacity, self._allocate = capacity, allocate
        self._blocks: list[_Block] = []
        self._lock = threading.Lock()

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with self._lock:
            memory = self._free_block(size)
            # NumPy points every view at the first array whose base is no array: at this one.
            lease = np.frombuffer(memory.data, np.uint8)
            self._blocks.append(_Block(memory, weakref.ref(lease)))
            # A caller who keeps many batches owns the oldest ones outright.
            del self._blocks[: -self._capacity]
        return np.ndarray(shape, dtype, lease)

    def _free_block(self, size: int) -> Bytes:
        free = [
            (len(b.memory), -place) for place, b in enumerate(self._blocks) if b.lease() is None
        ]
        fitting = [block for block in free if block[0] >= size]
        if fitting:
            return self._blocks.pop(-min(fitting)[1]).memory
        return self._allocate(size)
