"""Tells the core where ISA-L and libwebp are, which it needs for PNGs and for some WebPs.

The core calls their C functions through the extension modules of isal and Pillow. Neither package
promises to export them, so pyproject.toml bounds both versions. Without them, Pillow decodes.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any


def lend_libraries(core: Any) -> None:
    core.use_libraries(_path_of("isal", "isal_zlib"), _path_of("PIL", "_webp"))


def _path_of(package: str, module: str) -> str:
    """Imports nothing: the core loads a library when the first file needs it."""
    parent = find_spec(package)
    spec = parent and PathFinder.find_spec(module, parent.submodule_search_locations)
    return (spec and spec.origin) or ""
