"""Which files hold arrays, and which of those belong together."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline.errors import FormatError
from feedline.formats.arrays import hdf5, matlab, numpy_files, pixel_tables
from feedline.formats.arrays.named import Named, context_of, stem_of
from feedline.formats.discovery.listing import children
from feedline.io import fs
from feedline.io.cache.copies import unpack_stream
from feedline.io.file_starts import first_bytes

_BINARY = re.compile(r"\.(npy|npz|mat|h5|hdf5?)(\.gz)?$", re.IGNORECASE)
_TABLE = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_SNIFFED_TABLES = 8
_READERS: dict[bytes, Callable[[str], list[Named]]] = {
    numpy_files.NPY_MAGIC: numpy_files.arrays_in_npy,
    numpy_files.ZIP_MAGIC: numpy_files.arrays_in_npz,
    matlab.MAGIC: matlab.arrays_in_mat,
    hdf5.MAGIC: hdf5.arrays_in_hdf5,
    hdf5.MATLAB_MAGIC: partial(hdf5.arrays_in_hdf5, is_matlab=True),
}
_HDF5 = _READERS[hdf5.MAGIC], _READERS[hdf5.MATLAB_MAGIC]


def array_files(files: Sequence[str]) -> list[str]:
    """Of a gzipped file and its unpacked twin, only the latter."""
    found = set(filter(_BINARY.search, files))
    # Many tables are notes on single images, unless the first ones show otherwise.
    tables = list(filter(_TABLE.search, files))
    if any(map(pixel_tables.holds_pixels, tables[:_SNIFFED_TABLES])):
        found.update(filter(pixel_tables.holds_pixels, tables))
    twins = {f"{file}.gz" for file in found}
    return [file for file in files if file in found and file not in twins]


def array_files_in(folder: str) -> list[str]:
    return array_files([fs.join(folder, name) for name in children(folder).other_files])


def relatives(file: str) -> Iterator[str]:
    """The files beside it whose names differ only in role, split and numbers."""
    own = dataset_words(context_of(stem_of(file)))
    folder = fs.parent(file)
    beside = [fs.join(folder, name) for name in children(folder).other_files]
    alike = [other for other in beside if dataset_words(context_of(stem_of(other))) <= own]
    return (other for other in array_files(alike) if other != file)


def dataset_words(context: frozenset[str]) -> frozenset[str]:
    return frozenset(word for word in context if not word.isdigit())


def arrays_in(files: Sequence[str]) -> list[list[Named]]:
    """Those of each file."""
    contents = {file: unpack_stream(file) if _is_gzipped(file) else file for file in files}
    readers = {file: _reader(file, content) for file, content in contents.items()}
    hdf5.require_parsable({file: contents[file] for file in files if readers[file] in _HDF5})
    return [
        [
            one
            if content == file
            else replace(one, file=file, opener=partial(_in_copy, file, one.key))
            for one in readers[file](content)
        ]
        for file, content in contents.items()
    ]


def _is_gzipped(file: str) -> bool:
    return file.endswith(".gz") and first_bytes(file, 16).startswith(b"\x1f\x8b")


def _reader(file: str, content: str) -> Callable[[str], list[Named]]:
    head = first_bytes(content, 16)
    for magic, read in _READERS.items():
        if head.startswith(magic):
            return read
    # A block of the writer's own may come before HDF5's signature.
    start = first_bytes(content, 8192)
    if any(start.startswith(hdf5.MAGIC, offset) for offset in (512, 1024, 2048, 4096)):
        return hdf5.arrays_in_hdf5
    if not _BINARY.search(file):
        return pixel_tables.arrays_in_table
    raise FormatError(
        f"{file} does not begin as a {os.path.splitext(file)[1]} file does, but with {head!r}. "
        "Download or write it again. If it is of a kind that feedline does not read, load it "
        "yourself and use from_arrays or from_sequence."
    )


def _in_copy(file: str, key: str) -> Any:
    """Another machine unpacks a copy of its own."""
    content = unpack_stream(file)
    return next(one for one in _reader(file, content)(content) if one.key == key).opener()
