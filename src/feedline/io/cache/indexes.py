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
MAGIC = b"feedline index %d\n" % FORMAT_VERSION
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
    kind: str,
    key: list[Any],
    build: Callable[[Watch], Index],
    folder: Path | None = None,
    is_current: Callable[[Index], bool] = lambda index: True,
) -> Index:
    """The stored index for `key` if nothing that it watched has changed, else a new one.

    `key` holds an absolute path or a list of them, and then all else that shapes the index. `kind`
    carries a version of its own ("listing-1"). One process builds while the others wait. Where the
    cache folder cannot be written, the index lives in memory. `is_current` is a further check, for
    more files than `watch` could stamp quickly.
    """
    like = key[0] if isinstance(key[0], list) else [key[0]]
    path = section(folder or cache_folder(), "indexes") / f"{kind}-{digest(key)}"
    if (found := _load(path, like)) and is_current(found):
        return found
    with locked(path):
        if (found := _load(path, like)) and is_current(found):
            return found
        stamps: dict[str, list[int]] = {}
        index = build(lambda watched: stamps.update({watched: settled_stamp(watched)}))
        try:
            with written_atomically(path) as file:
                write_index(file, index, stamps)
        except OSError:
            return index
        label(path, next(iter(stamps), like[0]))
        # The mapped copy is shared with other processes, and the built one is not.
        return _load(path, like) or index


def settled_stamp(path: str) -> list[int]:
    """Waits out the clock tick of the last change, in which another would leave no trace."""
    taken = fs.stamp(path)
    if fs.is_url(path):
        return taken
    tick = 0.012 if taken[0] % 10**9 else 2.0  # Some file systems count whole seconds.
    age = (time.time_ns() - taken[0]) / 1e9
    if 0 <= age < tick:
        time.sleep(tick - age)
    return taken


def write_index(file: IO[bytes], index: Index, stamps: dict[str, list[int]] | None = None) -> None:
    def put(array: NDArray[Any]) -> list[Any]:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        place = [array.shape, array.dtype.str, file.tell()]
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return place

    file.write(MAGIC)
    contents = {
        "arrays": {name: put(array) for name, array in index.arrays.items()},
        "texts": {name: [put(t.blob), put(t.bounds)] for name, t in index.texts.items()},
        "facts": index.facts,
        "stamps": stamps or {},
    }
    start = file.tell()
    file.write(json.dumps(contents).encode())
    file.write(start.to_bytes(8, "little"))


def parse_index(content: NDArray[np.uint8]) -> Index:
    """Its facts also have the "stamps". Damage raises a ValueError, TypeError or KeyError."""
    memory = content.data
    if memory[: len(MAGIC)] != MAGIC:
        raise ValueError("it is no index of this version")
    contents = json.loads(bytes(memory[int.from_bytes(memory[-8:], "little") : -8]))

    def get(place: list[Any]) -> NDArray[Any]:
        shape, dtype, offset = place
        if np.dtype(dtype).hasobject:
            raise ValueError("it holds more than numbers")
        return np.ndarray(shape, dtype, memory, offset)

    return Index(
        {name: get(place) for name, place in contents["arrays"].items()},
        {name: Texts(get(blob), get(ends)) for name, (blob, ends) in contents["texts"].items()},
        contents["facts"] | {"stamps": contents["stamps"]},
    )


def _load(path: Path, like: list[str]) -> Index | None:
    """None where the file is missing, damaged, of another version or stale."""
    try:
        index = parse_index(index_bytes(path))
        stamps = index.facts.pop("stamps").items()
        own = {each: each for each in like}  # These URLs know the versions that were opened.
        if any(fs.stamp(own.get(p) or fs.restored(p, like[0])) != then for p, then in stamps):
            return None
        return index
    except StorageError:
        raise
    except (OSError, ValueError, TypeError, KeyError):
        return None
