"""npy and npz files. np.load would read a member of an npz whole, and trust the sizes it states."""

import contextlib
import errno
import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.stored_array import mapped
from feedline.errors import FeedlineError
from feedline.formats.arrays.named import Named, damaged, unpacked
from feedline.io import fs

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK"
_LOCAL_HEADER = struct.Struct("<26xHH")
_PIECE = 1 << 22
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, struct.error)
_DAMAGE += (RuntimeError, SyntaxError, tokenize.TokenError, KeyError)  # type: ignore[assignment]

Header = tuple[tuple[int, ...], np.dtype[Any], str]


def arrays_in_npy(path: str) -> list[Named]:
    with _opened(path) as file:
        shape, dtype, order = _header(file)
        opener = partial(mapped, path, file.tell(), shape, dtype, order=order)
    return [Named(path, "", shape, dtype, opener, is_pickled=dtype.hasobject)]


def arrays_in_npz(path: str) -> list[Named]:
    arrays = []
    with _opened(path) as file, zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if not info.filename.endswith(".npy"):
                continue
            # NumPy writes no others, and zipfile would inflate them without a bound.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{info.filename} is neither stored nor deflated")
            with archive.open(info) as member:
                shape, dtype, order = _header(member)
                start = member.tell()
            opener = partial(_inflated, path, info.filename, (shape, dtype, order))
            if info.compress_type == zipfile.ZIP_STORED:
                if not dtype.hasobject and info.file_size - start < dtype.itemsize * math.prod(
                    shape
                ):
                    raise ValueError(f"{info.filename} is shorter than its header says")
                header = fs.read_at(file, info.header_offset, _LOCAL_HEADER.size)
                start += info.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
                opener = partial(mapped, path, start, shape, dtype, order=order)
            key = info.filename.removesuffix(".npy")
            arrays.append(Named(path, key, shape, dtype, opener, is_pickled=dtype.hasobject))
    return arrays


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    with fs.open_file(path) as file:
        try:
            yield file
        except FeedlineError:
            raise
        except _DAMAGE as error:
            raise damaged(path, error) from None
        except OSError as error:
            if error.errno not in (None, errno.EINVAL):  # A false offset gives the latter.
                raise
            raise damaged(path, error) from None


def _header(file: IO[bytes]) -> Header:
    format: Any = np.lib.format
    is_first = format.read_magic(file) == (1, 0)
    # The library checks a header's length only once it has read that much.
    length = file.read(2 if is_first else 4)
    head = io.BytesIO(length + file.read(min(int.from_bytes(length, "little"), 1 << 16)))
    read = format.read_array_header_1_0 if is_first else format.read_array_header_2_0
    shape, is_fortran, dtype = read(head)
    if min(shape, default=0) < 0:
        raise ValueError(f"it states the shape {shape}")
    return shape, dtype, "F" if is_fortran else "C"


def _inflated(path: str, name: str, header: Header) -> NDArray[Any]:
    def pieces() -> Iterator[bytes]:
        with _opened(path) as file, zipfile.ZipFile(file) as archive, archive.open(name) as member:
            _header(member)
            yield from iter(partial(member.read, _PIECE), b"")

    return unpacked(path, name.removesuffix(".npy"), *header, pieces())
