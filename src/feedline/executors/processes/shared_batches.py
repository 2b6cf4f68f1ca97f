"""A worker makes batches in memory that the loader's process maps, so that no pixel is copied.

Each block is a file without a name. It takes no room in /dev/shm, and goes with its last user. The
worker leaves a block alone until the loader returns it, once nothing there refers to the batch.
"""

import ctypes
import functools
import io
import itertools
import mmap
import os
import pickle
import socket
import weakref
from collections import deque
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from feedline.engine.batches.buffers import Block, BufferPool, Bytes, private_block
from feedline.executors.processes.channel import MOST_FILES, receive, send
from feedline.io.mapped import memory_file
from feedline.util.forks import gate

# Smaller arrays go through the socket.
_SMALLEST_BLOCK = 128 << 10
# An array of a user's function is copied into a block from this size on.
_SMALLEST_COPIED = 1 << 20


class _SharedBlock(Block):
    number: int
    #: Until the loader has mapped it.
    file: IO[bytes] | None
    #: Keeps the pool from lending it while the loader has it.
    sent: list[object]


class SharedPool(BufferPool):
    """The worker's side."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, self._shared_block)
        self._numbers = itertools.count()
        #: A block that the pool gives up is the loader's for good.
        self._shared: weakref.WeakValueDictionary[int, _SharedBlock] = weakref.WeakValueDictionary()

    def _shared_block(self, size: int) -> Block:
        if size < _SMALLEST_BLOCK:
            return private_block(size)
        file = memory_file()
        file.truncate(size)
        block = _SharedBlock.over(_mapped(file.fileno()))
        block.number, block.file, block.sent = next(self._numbers), file, []
        self._shared[block.number] = block
        return block

    def take_back(self, numbers: list[int]) -> None:
        for block in filter(None, map(self._shared.get, numbers)):
            block.sent.pop()

    def send(self, channel: socket.socket, value: Any) -> None:
        """Pickles a value. Its arrays that lie in blocks go as their places there."""
        used: dict[_SharedBlock, NDArray[Any]] = {}

        def place(array: Any) -> Any:
            if type(array) is not np.ndarray or array.dtype.hasobject or len(used) == MOST_FILES:
                return None
            block = self._block_of(array)
            if not block and array.nbytes >= _SMALLEST_COPIED and array.flags.c_contiguous:
                array, original = self.array(array.shape, array.dtype), array
                array[...] = original
                block = self._block_of(array)
            if not block or not array.size:
                return None
            offset = array.ctypes.data - used.setdefault(block, _lease(array)).ctypes.data
            return block.number, array.shape, array.dtype, offset, array.strides

        _Pickler(body := io.BytesIO(), place).dump(value)
        new = {block.number: block.file for block in used if block.file}
        sizes = {block.number: lease.nbytes for block, lease in used.items()}
        head = pickle.dumps((list(new), sizes, set(self._shared)))
        send(channel, head + body.getvalue(), [file.fileno() for file in new.values()])
        for block, lease in used.items():
            block.sent.append(lease)
            if block.file:
                block.file.close()
                block.file = None

    def _block_of(self, array: NDArray[Any]) -> _SharedBlock | None:
        lease = _lease(array)
        return next((block for block in self._shared.values() if block.lease() is lease), None)


class MappedBlocks:
    """The loader's side, for one worker."""

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}
        self._returned: deque[int] = deque()

    def returned(self) -> list[int]:
        """The blocks that have become free since the last call."""
        return [self._returned.popleft() for _ in range(len(self._returned))]

    def receive(self, channel: socket.socket, copy_to: BufferPool | None) -> Any:
        """What `SharedPool.send` sent."""
        message, files = receive(channel)
        try:
            new, sizes, kept = pickle.load(stream := io.BytesIO(message))
            for number, file in zip(new, files, strict=True):
                self._blocks[number] = Block.over(_mapped(file))
        finally:
            for file in files:
                os.close(file)
        leases = {number: self._lend(number, size, copy_to) for number, size in sizes.items()}
        self._blocks = {number: own for number, own in self._blocks.items() if number in kept}
        return _Unpickler(stream, leases).load()

    def _lend(self, number: int, size: int, copy_to: BufferPool | None) -> Bytes:
        lease = self._blocks[number].lend((size,), np.dtype(np.uint8))
        weakref.finalize(lease, _give_back, self._returned, number, gate.forks).atexit = False
        if copy_to is None:
            return lease
        copy = copy_to.array(lease.shape, lease.dtype)
        copy[...] = lease
        return copy


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: IO[bytes], place: Callable[[Any], Any]) -> None:
        super().__init__(stream)
        self._place = place

    def persistent_id(self, value: Any) -> Any:
        return self._place(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], leases: dict[int, Bytes]) -> None:
        super().__init__(stream)
        self._leases = leases

    def persistent_load(self, place: Any) -> NDArray[Any]:
        number, shape, dtype, offset, strides = place
        return np.ndarray(shape, dtype, self._leases[number], offset, strides)


def _give_back(returned: deque[int], number: int, forks_before: int) -> None:
    if gate.forks == forks_before:  # Otherwise a forked child may still be looking at the batch.
        returned.append(number)


def _lease(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _mapped(descriptor: int) -> Any:
    """Python's mmap keeps a descriptor open, and a user may keep more batches than there are."""
    size, access = os.fstat(descriptor).st_size, mmap.PROT_READ | mmap.PROT_WRITE
    address = _libc().mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
    if address == ctypes.c_void_p(-1).value:
        raise MemoryError(f"cannot map a batch: {os.strerror(ctypes.get_errno())}")
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False
    return memory


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*libc.munmap.argtypes, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_void_p
    return libc
