"""The only importer of the compiled core, which is built once for each SIMD level."""

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, Any

from feedline._native.libraries import lend_libraries
from feedline.errors import ArgumentError

_LEVELS = ("avx512", "avx2", "neon", "plain")


@functools.cache
def _load(level: str) -> Any:
    module = importlib.import_module(f"{__name__}._core_{level}")
    lend_libraries(module)
    return module


def levels() -> list[str]:
    """The SIMD levels that this machine can run, best first."""
    built = [name for name in _LEVELS if importlib.util.find_spec(f"{__name__}._core_{name}")]
    if built and "plain" not in built:  # `make demo` builds only this machine's level.
        return built
    runnable = _LEVELS[_LEVELS.index(_load("plain").best_level()) :]
    return [name for name in built if name in runnable]


def use_level(name: str) -> None:
    """Run work that starts from now on at this SIMD level."""
    global level
    if name not in levels():
        raise ArgumentError(
            f"SIMD level {name!r} is not built for this machine, which has {levels()}"
        )
    level = name
    globals()["core"] = _load(name)


if TYPE_CHECKING:
    from feedline._native import _core as core

#: Goes up whenever a decoder or a kernel gives other bits, which outdates caches and stores.
KERNEL_VERSION = 1

__all__ = ["KERNEL_VERSION", "core", "level", "levels", "use_level"]

level: str
use_level(os.environ.get("FEEDLINE_SIMD") or levels()[0])
