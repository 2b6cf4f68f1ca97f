"""Lends the core the inflater of the isal package, so that PNGs are decoded without the GIL.

isal's Python functions would cost a tiny image more than its decoding. Its extension module also
exports ISA-L's own C functions, which isal does not promise, so pyproject.toml bounds its version.
"""

import ctypes
from typing import Any

from isal import isal_zlib

_FUNCTIONS = ("isal_inflate_init", "isal_inflate", "crc32_gzip_refl")


def lend_inflater(core: Any) -> None:
    """With a build of isal that hides the functions, the core leaves PNGs to Pillow."""
    library = ctypes.CDLL(isal_zlib.__file__)
    if all(hasattr(library, name) for name in _FUNCTIONS):
        core.use_isal(*(ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS))
