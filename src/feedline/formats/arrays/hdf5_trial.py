"""A script that reads the tables of HDF5 files, so that a crash or a hang ends only its process.

Its input is JSON: `sys.path`, the files, and the CPU seconds that one read may take. It prints a
line as it starts on each file. It does not import feedline, which would take longer than its work.
"""

import contextlib
import json
import math
import resource
import signal
import sys
from collections.abc import Iterator
from typing import Any

_MOST_OBJECTS, _MOST_BYTES, _VALUES_AT_ONCE = 10_000, 64 << 20, 256


def _reads_of_file(file: Any) -> Iterator[None]:
    """Yields before each read. Like feedline, it follows only hard links."""
    groups, seen = [file], {file.id}
    for group in groups:
        for name in group:
            yield
            with contextlib.suppress(Exception):
                if type(group.get(name, getlink=True)).__name__ != "HardLink" or name == "#refs#":
                    continue
                if (member := group[name]).id not in seen and member.name:
                    seen.add(member.id)
                    if hasattr(member, "chunks"):
                        yield from _reads_of_array(member)
                    else:
                        groups.append(member)
            if len(seen) > _MOST_OBJECTS:
                return


def _reads_of_array(array: Any) -> Iterator[None]:
    if array.external or array.is_virtual or not array.shape:
        return
    array.attrs.get("MATLAB_class")
    array.id.get_storage_size()  # It walks through the index of all chunks.
    row = math.prod(array.shape[1:]) or 1
    if max(math.prod(array.chunks or ()), row) * array.dtype.itemsize > _MOST_BYTES:
        return
    with contextlib.suppress(Exception):
        array[0]
    # Strings and other values of any length lie in heaps, which have tables of their own.
    size, step = 0, max(_VALUES_AT_ONCE // row, 1)
    for start in range(0, len(array) if array.dtype.kind == "O" else 0, step):
        yield
        size += sum(len(value) + 16 for value in array[start : start + step].flat)
        if not 0 < size < _MOST_BYTES:
            return


if __name__ == "__main__":
    sys.path[:], paths, seconds = json.load(sys.stdin)
    import h5py

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for path in paths:
        print(flush=True)
        # The timer counts CPU time, so slow storage does not set it off. Its signal is fatal.
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        with contextlib.suppress(Exception), h5py.File(path, "r", locking=False) as file:
            for _ in _reads_of_file(file):
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
