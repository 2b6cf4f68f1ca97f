"""HDF5 files, and MATLAB's of version 7.3, which are the same with the axes reversed."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline.data.stored_array import hdf5_array, hdf5_file
from feedline.errors import FeedlineError, FormatError
from feedline.formats.arrays.named import Named, damaged, unpacked, unread_labels
from feedline.formats.records.shards import index_of_files
from feedline.io.cache.copies import local_copy
from feedline.io.cache.indexes import Index
from feedline.io.file_reader import MAX_SAMPLE_BYTES, size_fault

MAGIC, MATLAB_MAGIC = b"\x89HDF\r\n\x1a\n", b"MATLAB 7.3"
_MOST_OBJECTS = 10_000
_PIECE = 1 << 24
_TRIAL_SECONDS = 3.0


def require_parsable(files: dict[str, str]) -> None:
    """Damaged tables can crash or hang the HDF5 library, so another process reads them first.

    `files` gives each file's unpacked content. Damage that raises an error is left to the caller.
    """

    def try_them() -> Index:
        script = os.path.join(os.path.dirname(__file__), "hdf5_trial.py")
        task = json.dumps(
            [sys.path, list(map(local_copy, files.values())), _TRIAL_SECONDS], default=str
        )
        run = subprocess.run(
            [sys.executable, "-P", script], input=task.encode(), capture_output=True
        )
        if run.returncode < 0 and run.stdout:
            fate = "hangs" if run.returncode == -signal.SIGVTALRM else "crashes"
            raise damaged(
                list(files)[run.stdout.count(b"\n") - 1], f"the HDF5 library {fate} on it"
            )
        return Index()

    if files:
        index_of_files("hdf5-1", list(files), None, try_them)


def arrays_in_hdf5(path: str, is_matlab: bool = False) -> list[Named]:
    arrays = []
    with _own_errors(path), hdf5_file(path) as file:
        for key, dataset in _datasets(path, file):
            if dataset.external or dataset.is_virtual:
                raise _leaves_the_file(path, key)
            if not dataset.shape:
                continue
            if is_matlab and not _is_numeric_matrix(dataset):
                arrays += unread_labels(path, key, dataset.shape[::-1])
                continue
            if (
                size := math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
            ) > MAX_SAMPLE_BYTES:
                raise FormatError(f"{path}, a chunk of {key!r}: {size_fault(size, too_large=True)}")
            shape = dataset.shape[::-1] if is_matlab else dataset.shape
            opener = partial(_opened, path, key, is_matlab)
            arrays.append(Named(path, key, shape, dataset.dtype, opener, is_matlab))
    return arrays


def _datasets(path: str, file: Any) -> Iterator[tuple[str, Any]]:
    """Only through hard links. A soft one names what has a hard one too, or else nothing here."""
    import h5py

    groups, seen = [file], {file.id}
    for group in groups:
        for name in group:
            link, key = group.get(name, getlink=True), f"{group.name}/{name}".lstrip("/")
            if isinstance(link, h5py.ExternalLink):
                raise _leaves_the_file(path, key)
            # MATLAB keeps the contents of cells in "#refs#".
            if not isinstance(link, h5py.HardLink) or name == "#refs#" or group[name].id in seen:
                continue
            seen.add((member := group[name]).id)
            if len(seen) > _MOST_OBJECTS:
                raise FormatError(
                    f"{path} holds more than {_MOST_OBJECTS:,} arrays, and feedline reads images "
                    "from one array with a row for each. Use from_sequence for an array an image."
                )
            if isinstance(member, h5py.Group):
                groups.append(member)
            elif isinstance(member, h5py.Dataset):
                yield key, member


def _is_numeric_matrix(dataset: Any) -> bool:
    return dataset.dtype.kind in "biuf" and dataset.attrs.get("MATLAB_class") not in (
        b"char",
        "char",
    )


def _leaves_the_file(path: str, key: str) -> FormatError:
    return FormatError(
        f"{path}: {key!r} is a link or external storage that leads outside the file. feedline "
        "does not follow it. If you trust the file, open it with h5py and use from_arrays."
    )


def _opened(path: str, key: str, is_matlab: bool) -> Any:
    with _own_errors(path):
        array = hdf5_array(path, key)
        if not isinstance(array, np.ndarray) and (is_matlab or _has_slow_rows(array)):
            array = unpacked(path, key, array.shape, array.dtype, "C", _pieces(path, array))
    return array.T if is_matlab else array


def _has_slow_rows(dataset: Any) -> bool:
    """Whether reading one row would inflate many others, or gather it from many chunks."""
    chunks = dataset.chunks
    if not chunks or chunks[0] == 1 or dataset.dtype.kind not in "biuf" or dataset.ndim < 2:
        return False
    return bool(dataset.id.get_create_plist().get_nfilters() or chunks[1:] != dataset.shape[1:])


def _pieces(path: str, dataset: Any) -> Iterator[bytes]:
    """In whole chunks along the first axis, so that each is inflated once."""
    row = max(math.prod(dataset.shape[1:]) * dataset.dtype.itemsize, 1)
    rows = (dataset.chunks or (1,))[0]
    step = min(rows * max(_PIECE // (rows * row), 1), max(16 * _PIECE // row, 1))
    with _own_errors(path):
        for start in range(0, len(dataset), step):
            yield dataset[start : start + step].tobytes()


@contextlib.contextmanager
def _own_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FeedlineError:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
        if getattr(error, "errno", None):
            raise
        raise damaged(path, error) from None
