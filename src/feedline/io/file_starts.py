"""The first bytes of files, which tell their format, in few requests."""

import os
import re
from collections.abc import Callable
from itertools import compress, repeat

import numpy as np
from numpy.typing import NDArray

from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.mapped import index_bytes

_SNIFFED_BYTES = 1 << 16
_TESTED_OF_A_FORM = 4


def first_bytes(path: str, count: int) -> bytes:
    """For telling a format. Every format looks at the same files, so a server is asked once."""
    if fs.is_url(path) and count <= _SNIFFED_BYTES and fs.is_file(path):
        return _cached_start(path, _SNIFFED_BYTES)[:count].tobytes()
    return fs.read_start(path, count)


def read_index_file(path: str) -> NDArray[np.uint8]:
    """All of a file that describes a dataset, in memory that processes share."""
    return _cached_start(path, fs.size(path)) if not fs.is_local(path) else index_bytes(path)


def files_that(test: Callable[[str], bool], paths: list[str]) -> list[str]:
    """Those whose content passes a test that no empty file passes.

    On a server that is a request a file, so a few speak for all whose names have the same form, if
    they agree.
    """
    if not paths or not fs.is_url(paths[0]):
        return list(filter(test, paths))
    forms: dict[str, list[str]] = {}
    for path in paths:
        if fs.size(path):
            forms.setdefault(re.sub("[0-9a-f]+", "0", os.path.basename(path)), []).append(path)
    few = [
        path for alike in forms.values() for path in alike[:: -(-len(alike) // _TESTED_OF_A_FORM)]
    ]
    verdicts = dict(zip(few, fs.each(test, few), strict=True))
    passed: list[str] = []
    for alike in forms.values():
        heard = {verdicts[path] for path in alike if path in verdicts}
        passed += compress(alike, fs.each(test, alike) if len(heard) > 1 else repeat(*heard))
    return passed


def _cached_start(url: str, count: int) -> NDArray[np.uint8]:
    """The first bytes of an object, which are fetched once for each of its versions."""

    def build(watch: Watch) -> Index:
        watch(url)
        return Index({"start": np.frombuffer(fs.read_start(url, count), np.uint8)})

    return cached_index("start-1", [url, count], build).arrays["start"]
