"""The cells, structs and text in the small MATLAB files that list a dataset's labels.

SciPy reads these too, but one damaged byte can end its process with a segmentation fault.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.errors import FormatError
from feedline.formats.arrays.matlab import COMPRESSED, HEADER, MAGIC, NUMBERS, TAG, elements
from feedline.io import fs

_CELL, _STRUCT, _CHAR = 1, 2, 4
_ENCODINGS = {4: "utf-16-le", 17: "utf-16-le", 18: "utf-32-le"}
_MOST_BYTES = 1 << 28


def read_variables(path: str) -> dict[str, Any]:
    """Each is flat: a str, a list of numbers or of cells, or a list of dicts for a struct."""
    data, variables, at = fs.read_bytes(path), {}, HEADER
    try:
        if not data.startswith(MAGIC) or data[HEADER - 2 : HEADER] != b"IM":
            raise ValueError("it is not in the format of MATLAB 5 to 7")
        while at < len(data):
            type, length = struct.unpack_from("<II", data, at)
            matrix, at = data[at : at + TAG + length], at + TAG + length
            if type == COMPRESSED:
                matrix = (stream := zlib.decompressobj()).decompress(matrix[TAG:], _MOST_BYTES)
                if not stream.eof:
                    raise ValueError(f"a variable is cut short, or has over {_MOST_BYTES:,} bytes")
            name, value = _matrix(memoryview(matrix))
            variables[name] = value
    except (struct.error, zlib.error, ValueError, LookupError, RecursionError) as error:
        raise FormatError(f"{path} cannot be read ({error}). Download it again.") from None
    return variables


def _matrix(data: memoryview) -> tuple[str, Any]:
    """Its name and its value. `data` starts with its tag."""
    if len(data) == TAG:
        return "", []
    (_, flags), _, (_, name), *parts = _parts(data)
    kind, title = flags[TAG], bytes(name[TAG:]).decode()
    if kind == _CELL:
        return title, [_matrix(part)[1] for _, part in parts]
    type, content = parts[0][0], parts[0][1][TAG:]
    if kind == _CHAR:
        return title, bytes(content).decode(_ENCODINGS.get(type, "utf-8"))
    if kind != _STRUCT:
        return title, np.frombuffer(content, f"<{NUMBERS[type]}").tolist()
    names = np.frombuffer(parts[1][1][TAG:], f"S{int.from_bytes(content, 'little') % 256}")
    fields = [own.decode() for own in names]
    values = [_matrix(part)[1] for _, part in parts[2:]]
    rows = (values[start : start + len(fields)] for start in range(0, len(values), len(fields)))
    return title, [dict(zip(fields, row, strict=True)) for row in rows]


def _parts(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type of each part of a matrix, and its bytes after as many others as a tag has."""
    for type, start, length in elements(data, "<"):
        if start + length > len(data):
            raise ValueError("it ends within a variable")
        yield type, data[start - TAG : start + length]
        if start + length + (-(start + length) % TAG) >= len(data):
            return
