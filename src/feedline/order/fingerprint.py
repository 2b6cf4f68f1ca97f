"""Tells pipelines apart, in any process: no memory address or absolute path takes part."""

import dataclasses
import enum
import functools
import os
import re
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from feedline.steps.decode import FIRST_DEFAULTS, Decode
from feedline.steps.step import Step
from feedline.util.arguments import plain
from feedline.util.digest import digest

# Their transforms state their settings, and nothing that changes, in their repr.
_LIBRARIES_WITH_STABLE_REPR = ("albumentations", "kornia", "timm", "torchvision")


def step_fingerprint(step: Step, first_defaults: bool = False) -> str:
    """The kind of step, and a digest of its arguments.

    With `first_defaults`, it is the fingerprint that 0.1.0 gave this step. Decode had other
    defaults then, and fingerprints leave defaults out.
    """
    return f"{type(step).__name__}:{digest(_described(step, first_defaults))[:8]}"


def _described(value: Any, first_defaults: bool = False) -> Any:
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
        return [_described(item, first_defaults) for item in value]
    if isinstance(value, Mapping):
        return _described(sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords])
    if dataclasses.is_dataclass(kind) and isinstance(value, Step | Hashable):
        # Without the defaults, a step can gain an argument and still accept older states.
        defaults = {
            field.name: field.default for field in dataclasses.fields(kind) if field.compare
        }
        if first_defaults and isinstance(value, Decode):
            defaults |= {k: v for k, v in FIRST_DEFAULTS.items() if getattr(value, k) is v}
        given = {
            name: own
            for name, default in defaults.items()
            if digest(own := _described(getattr(value, name), first_defaults))
            != digest(_described(default))
        }
        return [kind.__name__, *map(list, given.items())]
    if kind.__module__.split(".")[0] in _LIBRARIES_WITH_STABLE_REPR:
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    # Any other object may count its calls or hold a cache, so only its name is stable.
    return getattr(value, "__name__", kind.__name__)
