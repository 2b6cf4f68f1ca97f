"""Files mapped so that one that shrinks is an error, not a SIGBUS: see native/records/mapping.h."""

import itertools
import os
import tempfile
from typing import IO

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import StorageError

#: A smaller index is copied, and then nothing that happens to its file matters.
LEAST_MAPPED_BYTES = 4 << 20

# Each SIMD level has a list of maps of its own, so all maps are made by one.
_core = _native.core
_tags = itertools.count()
_index_paths: dict[int, str] = {}


class MappedFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._handle, self.tag = file.fileno(), next(_tags)
        self._largest = 0

    def map(self) -> NDArray[np.uint8]:
        """The file as long as it has ever been."""
        self._has_shrunk()
        return _core.map_file(self._handle, self._largest, self.tag)

    def has_reached(self, size: int) -> None:
        if size > self._largest:
            self._largest = size

    def is_lost(self) -> bool:
        """Whether what was read from the maps may have been zeros in the place of the file."""
        # The rest of the page in which a file now ends reads as zeros, with no signal.
        return self._has_shrunk() or self.tag in _core.lost_maps()

    def _has_shrunk(self) -> bool:
        largest = self._largest  # First, as another thread may see the file grow meanwhile.
        size = os.fstat(self._handle).st_size
        self.has_reached(size)
        return size < largest


def index_bytes(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """A file that describes a dataset. A large one is mapped, so that processes share it."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < LEAST_MAPPED_BYTES:
            return np.frombuffer(file.read(), np.uint8)
        mapped = MappedFile(file)
        _index_paths[mapped.tag] = os.fspath(path)
        return mapped.map()


def require_indexes() -> None:
    """To be called after an index was read, and before the result is used."""
    for tag in _core.lost_maps() if _index_paths else ():
        if tag in _index_paths:
            raise StorageError(
                f"the index {_index_paths[tag]} shrank or became unreadable while it was in use. "
                "Drop the datasets that use it, and open the data again."
            )


def memory_file() -> IO[bytes]:
    """An empty file without a name. On Linux it is in memory, but takes no room in /dev/shm."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("feedline"), "r+b")
    return tempfile.TemporaryFile()
