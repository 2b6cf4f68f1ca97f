"""Arrays that stay in their files: mapped ones, and HDF5 datasets."""

import math
import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.errors import FormatError, MissingExtraError, StorageError
from feedline.io.arena import Indices
from feedline.io.cache.copies import local_copy
from feedline.io.mapped import index_bytes
from feedline.util.arguments import is_from
from feedline.util.forks import PerProcess


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A column whose rows are read when they are wanted. A pickle holds only how to open it."""

    #: Gives a mapped array or an h5py.Dataset, with a row for each sample.
    opener: Callable[[], Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: Is applied to the rows that were read. It may add to the errors, which it also gets.
    convert: Callable[[NDArray[Any], dict[int, str]], Column] | None = None
    _opened: PerProcess[Any] = field(default_factory=PerProcess, repr=False)

    @staticmethod
    def behind(values: Any) -> "StoredArray | None":
        """For a user's array, if it is mapped from a file or lies in an HDF5 file."""
        if is_from(values, "h5py") and hasattr(values, "chunks") and values.shape:
            return _of_hdf5(values)
        return _of_mapped(values) if isinstance(values, np.ndarray) and values.size else None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> Any:
        return self.take(np.array([row]))[0]

    @property
    def row_bytes(self) -> int:
        return max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)

    def take(self, indices: Indices, errors: dict[int, str] | None = None) -> Column:
        """A copy of these rows. `errors` gains the bad ones, which hold filler."""
        errors = {} if errors is None else errors
        array = self._opened.get(self.opener)
        if isinstance(array, np.ndarray):
            rows = np.asarray(array[indices])
        else:
            rows = np.zeros((len(indices), *self.shape[1:]), self.dtype)
            for row, index in enumerate(indices.tolist()):
                try:
                    rows[row] = array[index]
                except OSError as error:
                    if error.errno:
                        raise StorageError(f"cannot read an HDF5 file: {error}") from error
                    errors[row] = f"its chunk of {array.name!r} cannot be read: {error}"
        if rows.dtype.kind in "iuf":  # In this machine's byte order, and without naming one.
            rows = rows.astype(rows.dtype.name, copy=False).view(rows.dtype.name)
        return self.convert(rows, errors) if self.convert else rows


def mapped(path: str, offset: int, shape: Any, dtype: Any, **order: Any) -> NDArray[Any]:
    """`order` is np.ndarray's `order` or `strides`."""
    content = index_bytes(local_copy(path))
    try:
        return np.ndarray(shape, dtype, content, offset, **order)
    except (TypeError, ValueError):
        raise FormatError(
            f"{path} is cut short: it has {len(content):,} bytes, too few for the "
            f"{np.dtype(dtype).name}{list(shape)} that it states. Download or write it again."
        ) from None


def hdf5_file(path: str) -> Any:
    try:
        import h5py
    except ImportError as error:
        raise MissingExtraError(
            f"{path} is an HDF5 file. To read it: pip install 'feedline[hdf5]'"
        ) from error
    # Shuffled rows hardly ever hit the chunk cache, and filling it reads whole chunks.
    opener = partial(h5py.File, local_copy(path), "r", rdcc_nbytes=0)
    try:
        return opener()
    except OSError as error:
        if "locking flag" not in str(error):
            raise
        return opener(locking=False)  # The user has it open like this, and all handles must agree.


def hdf5_array(path: str, key: str) -> Any:
    """Mapped where it lies in one piece, which is faster and needs none of the library's locks."""
    dataset = hdf5_file(path)[key]
    offset = dataset.id.get_offset()
    if offset is None or dataset.dtype.kind not in "biuf" or not dataset.id.get_storage_size():
        return dataset
    return mapped(path, offset, dataset.shape, dataset.dtype)


def _of_hdf5(dataset: Any) -> StoredArray:
    path = os.path.abspath(dataset.file.filename)
    if dataset.file.driver != "sec2" or not os.path.isfile(path):  # It has no file to reopen.
        return StoredArray(lambda: dataset, dataset.shape, dataset.dtype)
    dataset.file.flush()
    return StoredArray(partial(hdf5_array, path, dataset.name), dataset.shape, dataset.dtype)


def _of_mapped(array: NDArray[Any]) -> StoredArray | None:
    whole: Any = array
    while isinstance(whole.base, np.ndarray):  # A view does not know its own offset.
        whole = whole.base
    is_shared = isinstance(whole.base, mmap.mmap) and getattr(whole, "mode", "c") != "c"
    if not is_shared or not os.path.isfile(whole.filename or ""):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    place = os.fspath(whole.filename), offset, array.shape, array.dtype
    stored = StoredArray(partial(mapped, *place, strides=array.strides), array.shape, array.dtype)
    stored._opened.get(lambda: array)
    return stored
