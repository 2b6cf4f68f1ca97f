"""Byte counts as people write and read them."""

import math
import re
from numbers import Real
from typing import Any

from feedline.errors import ArgumentError

_PREFIXES = "kmgt"


def byte_count(name: str, value: Any) -> int:
    """From a number, or text such as "50GB", "1.5 TiB" or "200M"."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return int(float(value))
    written = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not written:
        raise ArgumentError(f'{name} must be a number of bytes or text like "50GB", not {value!r}')
    amount, prefix, binary = written.groups()
    return int(
        float(amount) * (1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1 if prefix else 0)
    )


def shown(count: float) -> str:
    power = min(int(math.log10(max(count, 1)) // 3), len(_PREFIXES))
    return (
        f"{count / 1000**power:.1f} {_PREFIXES[power - 1].upper()}B" if power else f"{count:.0f} B"
    )
