"""Checks of users' arguments. Each returns the value in its plain Python form."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from feedline.errors import ArgumentError

T = TypeVar("T")


def whole(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"from {low} up" if high == math.inf else f"from {low} to {high:,}"
        raise ArgumentError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        bounds = f" from {low:g}" * (low > -math.inf) + f" up to {high:g}" * (high < math.inf)
        raise ArgumentError(f"{name} must be a number{bounds}, not {value!r}")
    return float(value)


def probability(name: str, value: Any) -> float:
    return number(name, value, 0, 1)


def plain(value: Any) -> Any:
    """NumPy's scalars as Python's, also in tuples. Their repr depends on NumPy's version."""
    if type(value) is tuple:
        return tuple(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def several(value: Any) -> tuple[Any, ...]:
    """The items of a list, array or tensor; anything else as the only item."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def numbers(name: str, value: Any, low: float = -math.inf) -> tuple[float, ...]:
    """One number, or one for each channel."""
    return tuple(number(name, item, low) for item in several(value) or (value,))


def interval(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> tuple[float, float]:
    ends = [number(name, end, low, high) for end in several(value)]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ArgumentError(f"{name} must be a pair (lowest, highest), not {value!r}")
    return ends[0], ends[1]


def image_shape(shape: Any) -> tuple[int, ...]:
    """Height, width and channels, from a shape= that may leave out one channel."""
    sides = several(shape)
    if len(sides) in (2, 3) and all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        return (*map(int, sides), 1)[:3]
    raise ArgumentError(f"shape= is (height, width) or (height, width, channels), not {shape!r}")


def one_of(name: str, value: Any, choices: Iterable[T]) -> T:
    choices = list(choices)
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[choices.index(value)]


def is_from(value: object, package: str) -> bool:
    """Whether its class, or a base class, is that of a library, which need not be imported."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(value).__mro__)
