"""Finds live objects of a framework that keeps no list of them, such as torch's device meshes."""

import gc
import sys
import weakref
from typing import Any

#: For each question, the classes' reference counts at the last search, and what that found.
_searches: dict[tuple[str, ...], tuple[list[int], list[weakref.ref[Any]]]] = {}


def instances(*names: str) -> list[Any]:
    """Of these classes, given as "module.Class", and their subclasses. Imports nothing."""
    kinds = _classes(names)
    # A search walks the whole heap. Each instance holds a reference to its class, so there is no
    # new one while the number of those stays and the known instances live.
    counts = [sys.getrefcount(kind) for kind in kinds]
    earlier, known = _searches.get(names, ([], []))
    found = [reference() for reference in known]
    if counts != earlier or any(one is None for one in found):
        found = [one for one in gc.get_referrers(*kinds) if type(one) in kinds]
        _searches[names] = (counts, [weakref.ref(one) for one in found])
    return found


def _classes(names: tuple[str, ...]) -> list[type]:
    parts = (name.rpartition(".") for name in names)
    named = (getattr(sys.modules.get(module), name, None) for module, _, name in parts)
    kinds = [kind for kind in named if isinstance(kind, type)]
    for kind in kinds:
        kinds.extend(type.__subclasses__(kind))
    return kinds
