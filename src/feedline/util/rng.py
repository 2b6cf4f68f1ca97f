"""Counter-based random draws: each number is a hash of what it is for, so order never matters.

A draw depends on seed, epoch, sample index, the sample's occurrence in the epoch, the step's key
and the draw's number within the step. Stored loader state relies on these exact values.
"""

import functools
import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bits = NDArray[np.uint64]
Key = tuple[int | str, ...]

#: Up to this many samples, a table with an entry for each is quick to make. Saved states depend
#: on it, as it decides which shuffle a dataset gets.
MOST_IN_A_TABLE = 4_000_000
_ROUNDS = 8


def _hashed(numbers: Ints, salt: int) -> Bits:
    bits = numbers.astype(np.uint64)
    _native.core.hash_numbers(bits, salt)
    return bits


@functools.lru_cache(maxsize=4096)
def _salts(key: Key, first: int, count: int) -> Bits:
    salt = int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "little")
    return _hashed(np.arange(first, first + count), salt)


def _identities(seed: int, epoch: int, purpose: str, numbers: Ints) -> Bits:
    return _hashed(numbers, int(_salts((seed, epoch, purpose), 0, 1)[0]))


def permutation(seed: int, epoch: int, count: int, purpose: str = "order") -> Ints:
    """A uniform shuffle of 0..count-1."""
    numbers = np.arange(count)
    keys = _identities(seed, epoch, purpose, numbers)
    # Each key carries its number in the low bits: a plain sort is many times faster than argsort.
    low_bits = np.uint64((1 << count.bit_length()) - 1)
    keys &= ~low_bits
    keys |= numbers.view(np.uint64)
    keys.sort()
    keys &= low_bits
    return keys.view(np.int64)


class Bijection:
    """A shuffle of 0..count-1 that is computed for each place, in constant memory.

    It is a Feistel network: a number is a row and a column of a grid, and each round moves one of
    the two by a hash of the other. The grid is a little larger than `count`, so a result that lies
    beyond it is put through the network again.
    """

    def __init__(self, seed: int, epoch: int, count: int, purpose: str = "order") -> None:
        self._count, self._columns = count, math.isqrt(count) + 1
        self._rows = -(-count // self._columns)
        self._salts = _salts((seed, epoch, purpose, "bijection"), 0, _ROUNDS).tolist()

    def __call__(self, places: Ints, keys: Ints | None = None) -> Ints:
        """Each value in `keys` stands for a shuffle of its own."""
        tweaks = _hashed(np.zeros_like(places) if keys is None else keys, self._salts[0])
        values, pending = self._network(places.astype(np.uint64), tweaks), np.arange(len(places))
        while len(pending := pending[values[pending] >= self._count]):
            values[pending] = self._network(values[pending], tweaks[pending])
        return values.view(np.int64)

    def _network(self, values: Bits, tweaks: Bits) -> Bits:
        moved, fixed = np.divmod(values, np.uint64(self._columns))
        limit, other_limit, half = np.uint64(self._rows), np.uint64(self._columns), np.uint64(32)
        for salt in self._salts:
            bits = fixed ^ tweaks
            _native.core.hash_numbers(bits, salt)
            moved += (bits >> half) * limit >> half
            # The remainder, without a division: below the limit, the difference wraps round.
            moved, fixed = fixed, np.minimum(moved, moved - limit)
            limit, other_limit = other_limit, limit
        return moved * np.uint64(self._columns) + fixed


def sample(seed: int, count: int, wanted: int, purpose: str) -> Ints:
    """Up to `wanted` different numbers below `count`, in a random order."""
    if count <= MOST_IN_A_TABLE:
        return permutation(seed, 0, count, purpose)[:wanted]
    return Bijection(seed, 0, count, purpose)(np.arange(min(wanted, count)))


def unit(seed: int, epoch: int, purpose: str) -> float:
    """One number from 0 up to 1."""
    return float(Draws.of_samples(seed, epoch, np.zeros(1, np.int64)).child(purpose).uniform()[0])


class Draws:
    """One step's random numbers for a slice of samples.

    Each call gives an array with an entry for each sample, or `[count, samples]` of them.
    """

    def __init__(self, identities: Bits, key: Key = ()) -> None:
        self._identities, self._key, self._drawn = identities, key, 0

    @classmethod
    def of_samples(
        cls, seed: int, epoch: int, indices: Ints, occurrences: Ints | None = None
    ) -> "Draws":
        numbers = indices if occurrences is None else indices + (occurrences << 40)
        return cls(_identities(seed, epoch, "samples", numbers))

    @classmethod
    def end_to_end(cls, parts: "list[Draws]") -> "Draws":
        """The samples of all the parts, which must have one key."""
        return cls(np.concatenate([part._identities for part in parts]), parts[0]._key)

    def __len__(self) -> int:
        return len(self._identities)

    def child(self, *key: int | str) -> "Draws":
        """An independent stream for the same samples."""
        return Draws(self._identities, self._key + key)

    def take(self, rows: Any) -> "Draws":
        """The same stream, from its start, for some of the samples."""
        return Draws(np.ascontiguousarray(self._identities[rows]), self._key)

    def copies(self, rows: Ints, numbers: Ints) -> "Draws":
        """For several images of a sample. Copy 0 draws as the sample does, and the others apart."""
        others = np.where(numbers > 0, _hashed(numbers, 0), np.uint64(0))
        return Draws(self._identities[rows] ^ others, self._key)

    def for_samples(self, samples: "Draws") -> "Draws":
        """The same step's stream, for other samples."""
        return Draws(samples._identities, self._key)

    def together(self) -> "Draws":
        """A stream with one entry, which depends on all these samples and their order."""
        placed = _hashed((self._identities ^ _salts(("together",), 0, len(self))).view(np.int64), 0)
        return Draws(placed.sum(keepdims=True), self._key)

    def uniform(self, low: Any = None, high: Any = None, count: int | None = None) -> Floats:
        """From 0 or low, up to but not including high or 1."""
        samples = len(self._identities)
        values = np.empty((count, samples) if count else samples)
        salts = _salts(self._key, self._drawn, count or 1)
        _native.core.hash_to_unit(self._identities, salts, values)
        self._drawn += count or 1
        if low is not None:
            values = values * ((1 if high is None else high) - low) + low
        elif high is not None:
            values = values * high
        return values

    def below(self, limit: Any, count: int | None = None) -> Ints:
        """Whole numbers from 0 to limit - 1."""
        return self.uniform(None, limit, count).astype(np.int64)

    def normal(self, count: int | None = None) -> Floats:
        radius = np.sqrt(-2 * np.log1p(-self.uniform(count=count)))
        values: Floats = radius * np.cos(self.uniform(None, 2 * np.pi, count))
        return values

    def generator(self, row: int) -> "np.random.Generator":
        """A NumPy generator of one sample's own, for a user's function."""
        return np.random.default_rng(int(self._identities[row] ^ _salts(self._key, 0, 1)[0]))
