"""Indexes kept in the user's cache folder, so that a dataset is scanned once."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import StorageError
from feedline.io import fs
from feedline.io.cache.folder import (
    cache_folder,
    label,
    locked,
    section,
    written_atomically,
)
from feedline.io.mapped import index_bytes
from feedline.util.digest import digest
from feedline.util.texts import Texts

FORMAT_VERSION = 1
_MAGIC = b"feedline index %d\n" % FORMAT_VERSION
_ALIGNMENT = 64

#: A builder calls this with each file or folder *before* it reads it.
Watch = Callable[[str], None]


@dataclass
class Index:
    """Arrays of numbers and texts, which come back read-only, and small JSON facts."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    texts: dict[str, Texts] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)


def cached_index(
    kind: str, key: list[Any], build: Callable[[Watch], Index], folder: Path | None = None
) -> Index:
    """The stored index for `key` if nothing that it watched has changed, else a new one.

    `key` holds an absolute path or a list of them, and then all else that shapes the index. `kind`
    carries a version of its own ("listing-1"). One process builds while the others wait. Where the
    cache folder cannot be written, the index lives in memory.
    """
    like = key[0] if isinstance(key[0], list) else [key[0]]
    path = section(folder or cache_folder(), "indexes") / f"{kind}-{digest(key)}"
    if found := _load(path, like):
        return found
    with locked(path):
        if found := _load(path, like):
            return found
        stamps: dict[str, list[int]] = {}
        index = build(lambda watched: stamps.update({watched: _settled_stamp(watched)}))
        try:
            with written_atomically(path) as file:
                _write(file, index, stamps)
        except OSError:
            return index
        label(path, next(iter(stamps), like[0]))
        # The mapped copy is shared with other processes, and the built one is not.
        return _load(path, like) or index


def _settled_stamp(path: str) -> list[int]:
    """Waits out the clock tick of the last change, in which another would leave no trace."""
    taken = fs.stamp(path)
    if fs.is_url(path):
        return taken
    tick = 0.012 if taken[0] % 10**9 else 2.0  # Some file systems count whole seconds.
    age = (time.time_ns() - taken[0]) / 1e9
    if 0 <= age < tick:
        time.sleep(tick - age)
    return taken


def _write(file: IO[bytes], index: Index, stamps: dict[str, list[int]]) -> None:
    def put(array: NDArray[Any]) -> list[Any]:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        place = [array.shape, array.dtype.str, file.tell()]
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return place

    file.write(_MAGIC)
    contents = {
        "arrays": {name: put(array) for name, array in index.arrays.items()},
        "texts": {name: [put(t.blob), put(t.bounds)] for name, t in index.texts.items()},
        "facts": index.facts,
        "stamps": stamps,
    }
    start = file.tell()
    file.write(json.dumps(contents).encode())
    file.write(start.to_bytes(8, "little"))


def _load(path: Path, like: list[str]) -> Index | None:
    """None where the file is missing, damaged, of another version or stale."""
    try:
        memory = index_bytes(path).data
        if memory[: len(_MAGIC)] != _MAGIC:
            return None
        contents = json.loads(bytes(memory[int.from_bytes(memory[-8:], "little") : -8]))
        stamps = contents["stamps"].items()
        own = {each: each for each in like}  # These URLs know the versions that were opened.
        if any(fs.stamp(own.get(p) or fs.restored(p, like[0])) != then for p, then in stamps):
            return None

        def get(place: list[Any]) -> NDArray[Any]:
            shape, dtype, offset = place
            return np.ndarray(shape, dtype, memory, offset)

        return Index(
            {name: get(place) for name, place in contents["arrays"].items()},
            {name: Texts(get(blob), get(ends)) for name, (blob, ends) in contents["texts"].items()},
            contents["facts"],
        )
    except StorageError:
        raise
    except (OSError, ValueError, TypeError, KeyError):
        return None
