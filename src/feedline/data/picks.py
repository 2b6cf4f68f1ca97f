"""Which samples a selection holds, in as little memory as their pattern allows."""

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.io.arena import Indices
from feedline.util.digest import Digestible
from feedline.util.rng import MOST_IN_A_TABLE

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_BIT_COUNTS = _BITS.sum(1, np.uint8)
#: For each byte, the places of its set bits, and then the others.
_BIT_PLACES = np.argsort(1 - _BITS, axis=1, kind="stable")
_GROUP_BYTES = 64
_AT_A_TIME = 1 << 14


@dataclass(frozen=True)
class Slice(Digestible):
    """Evenly spaced samples."""

    range: range

    def __len__(self) -> int:
        return len(self.range)

    def __getitem__(self, places: Indices) -> Indices:
        return places * (self.range.step if len(self) > 1 else 0) + self.range.start

    def digested(self) -> Any:
        return self.range.start, len(self), self.range.step


class Mask(Digestible):
    """The true places of a mask, at 1.125 bits for each place."""

    def __init__(self, mask: NDArray[np.bool_]) -> None:
        span = 8 * _GROUP_BYTES
        self._groups = np.zeros((-(-len(mask) // span), _GROUP_BYTES), np.uint8)
        #: How many places are true before each group.
        self._before = np.zeros(len(self._groups) + 1, np.int64)
        for first in range(0, len(self._groups), _AT_A_TIME):
            groups = self._groups[first:][:_AT_A_TIME]
            packed = np.packbits(mask[first * span :][: _AT_A_TIME * span])
            groups.reshape(-1)[: len(packed)] = packed
            counts = _BIT_COUNTS[groups].sum(1, np.int64).cumsum()
            self._before[first + 1 :][:_AT_A_TIME] = self._before[first] + counts

    def __len__(self) -> int:
        return int(self._before[-1])

    def __getitem__(self, places: Indices) -> Indices:
        pieces = np.array_split(places, len(places) // _AT_A_TIME + 1)
        return np.concatenate([self._find(piece) for piece in pieces])

    def digested(self) -> Any:
        return self._groups

    def _find(self, places: Indices) -> Indices:
        group, rows = self._before.searchsorted(places, "right") - 1, np.arange(len(places))
        left, bytes_ = places - self._before[group], self._groups[group]
        reached = _BIT_COUNTS[bytes_].cumsum(1, np.int16)
        byte = (reached > left[:, None]).argmax(1)
        value = bytes_[rows, byte]
        bit = _BIT_PLACES[value, left - reached[rows, byte] + _BIT_COUNTS[value]]
        found: Indices = (group * _GROUP_BYTES + byte) * 8 + bit
        return found


Picks = Indices | Slice | Mask


def where(mask: NDArray[np.bool_]) -> Picks:
    count = np.count_nonzero(mask)
    is_few = count <= max(MOST_IN_A_TABLE, len(mask) // 64)
    return np.flatnonzero(mask) if is_few else Mask(mask)


def listed(picks: Picks) -> Indices:
    return picks if isinstance(picks, np.ndarray) else picks[np.arange(len(picks))]


def composed(outer: Picks, inner: Picks) -> Picks | None:
    """`outer[inner]`, unless that would need a long table."""
    if isinstance(outer, Slice) and isinstance(inner, Slice) and len(inner):
        first, step = outer.range[inner.range.start], outer.range.step * inner.range.step
        return Slice(range(first, first + step * len(inner), step))
    is_short = isinstance(inner, np.ndarray) or len(inner) <= MOST_IN_A_TABLE
    return outer[listed(inner)] if is_short else None


def places_among(picks: Picks, wanted: Slice | Indices) -> Slice | Indices:
    """The places in `picks` that hold a `wanted` sample. If `wanted` is a slice, its step is 1."""
    if not isinstance(wanted, Slice):
        return np.flatnonzero(np.isin(listed(picks), wanted))
    low, high = wanted.range.start, wanted.range.stop
    if isinstance(picks, np.ndarray):
        return np.flatnonzero((picks >= low) & (picks < high))
    sign = -1 if isinstance(picks, Slice) and picks.range.step < 0 else 1

    def ascending(place: int) -> int:
        return sign * int(picks[np.array([place])][0])

    ends = (low, high) if sign > 0 else (1 - high, 1 - low)
    return Slice(range(*(bisect.bisect_left(range(len(picks)), e, key=ascending) for e in ends)))
