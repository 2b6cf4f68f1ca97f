"""The one description of a step, by which loader states, stores and caches tell steps apart.

It is the same in any process: no memory address or absolute path takes part.
"""

import dataclasses
import enum
import functools
import os
import re
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from feedline.steps.decode import FIRST_DEFAULTS, Decode
from feedline.steps.step import Step
from feedline.util.arguments import plain
from feedline.util.digest import digest

# Their transforms state their settings, and nothing that changes, in their repr.
_LIBRARIES_WITH_STABLE_REPR = ("albumentations", "kornia", "timm", "torchvision")


def step_fingerprint(step: Step, first_defaults: bool = False) -> str:
    """For a loader's state: the kind of step, and a short digest of its arguments."""
    arguments = describe(step, "first defaults" if first_defaults else "defaults")
    return f"{type(step).__name__}:{digest(arguments)[:8]}"


def describe(value: Any, without: Literal["defaults", "first defaults", None] = "defaults") -> Any:
    """A step, or an argument of one, as plain values that `digest` takes.

    Without the arguments that are at their defaults, a step can gain an argument and still accept
    older states and stores. "first defaults" gives the description of 0.1.0, in which Decode had
    other defaults. With None all arguments count, so that a changed default outdates a cache.
    """
    value = plain(value)
    kind = type(value)
    if isinstance(value, str | os.PathLike):
        path = os.fspath(value)
        return os.path.basename(path) if os.path.isabs(path) else path
    if value is None or isinstance(value, bytes | enum.Enum):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, list | tuple):
        return [describe(item, without) for item in value]
    if isinstance(value, Mapping):
        return describe(sorted(value.items(), key=lambda item: str(item[0])), without)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords], without)
    if dataclasses.is_dataclass(kind) and isinstance(value, Step | Hashable):
        defaults = {own.name: own.default for own in dataclasses.fields(kind) if own.compare}
        if without == "first defaults" and isinstance(value, Decode):
            defaults |= {k: v for k, v in FIRST_DEFAULTS.items() if getattr(value, k) is v}
        given = [[name, describe(getattr(value, name), without)] for name in defaults]
        if without:
            given = [own for own in given if digest(own[1]) != digest(describe(defaults[own[0]]))]
        return [kind.__name__, *given]
    if kind.__module__.split(".")[0] in _LIBRARIES_WITH_STABLE_REPR:
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    # Any other object may count its calls or hold a cache, so only its name is stable.
    return getattr(value, "__name__", kind.__name__)
