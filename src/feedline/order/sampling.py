"""Which sample stands at each position of an epoch. Batch size and ranks play no part."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.data.dataset import Dataset
from feedline.errors import ArgumentError
from feedline.util.arguments import number, whole
from feedline.util.digest import digest
from feedline.util.rng import Draws, Floats, Ints, permutation


@dataclass(frozen=True)
class BlockShuffle:
    """A shuffle that keeps reads close together, for spinning disks and network storage.

    The data is cut into blocks of `size` neighbours. The blocks are shuffled, and the samples of
    `window` blocks at a time are mixed. With `interleave` those blocks take turns, as ranks do,
    so each block goes to one rank wherever the number of ranks divides `window`.
    """

    size: int = 64
    window: int = 128
    interleave: bool = False

    def __post_init__(self) -> None:
        for name in ("size", "window"):
            object.__setattr__(self, name, whole(name, getattr(self, name), 1, 1 << 40))

    def __repr__(self) -> str:
        """Saved states hold it, so it names `interleave` only where that is set."""
        more = ", interleave=True" if self.interleave else ""
        return f"BlockShuffle(size={self.size}, window={self.window}{more})"

    def permutation(self, seed: int, epoch: int, count: int, purpose: str) -> Ints:
        windows = permutation(seed, epoch, -(-count // self.size), f"{purpose} of blocks")
        mixed = permutation(seed, epoch, count, purpose)
        if not self.interleave:
            return mixed[_stable_argsort((windows // self.window)[mixed // self.size])]
        places = windows[mixed // self.size]
        return mixed[np.lexsort((places, _occurrences(places), places // self.window))]


class Cycle(NamedTuple):
    """One time through the data. Only `steps_per_epoch` makes an epoch longer than a cycle."""

    indices: Ints
    #: How often each sample came earlier in the cycle; None where that is never.
    occurrences: Ints | None


class Sampling:
    def __init__(
        self,
        data: Dataset,
        seed: int = 0,
        shuffle: Any = False,
        weights: Any = None,
        order: Any = None,
        repeats: float = 1,
    ) -> None:
        if weights is not None and order is not None:
            raise ArgumentError("give weights or order, not both: each decides which samples come")
        self.seed = whole("seed", seed)
        self._samples = len(data)
        self._shuffle = _shuffle(shuffle)
        self._repeats = number("repeats", repeats, 1)
        self._weights = None if weights is None else _weights(weights, data)
        self._weighted = None if self._weights is None else np.flatnonzero(self._weights)
        self._order_of: Callable[[int], Any] | None = order if callable(order) else None
        self._first_list = (
            None if order is None else _indices(order(0) if callable(order) else order, len(data))
        )
        self._latest_list = (0, self._first_list)
        #: The positions in a cycle.
        self.length = len(data) if self._first_list is None else len(self._first_list)

    @functools.cached_property
    def description(self) -> str:
        """Everything but data and seed that decides the order."""
        parts = [f"shuffle={self._shuffle}"]
        if self._weights is not None:
            parts.append(f"weights {digest(self._weights)[:8]}")
        if self._first_list is not None:
            parts.append(f"order {digest(self._first_list)[:8]}")
        if self._repeats != 1:
            parts.append(f"repeats={self._repeats:g}")
        return ", ".join(parts)

    @property
    def block_window(self) -> int:
        """How many samples a shuffle of blocks mixes at a time; zero for any other order."""
        blocks = self._shuffle
        return blocks.size * blocks.window if isinstance(blocks, BlockShuffle) else 0

    def eligible(self, epoch: int) -> Ints | None:
        """The samples that may come in this epoch; None for all."""
        return self._listed(epoch) if self._weighted is None else self._weighted

    def cycle(self, epoch: int, cycle: int) -> Cycle:
        purpose = f"lap {cycle}" if cycle else "order"
        indices = self._listed(epoch)
        if self._weights is not None:
            indices = self._drawn(self._weights, epoch, f"{purpose} by weight")
        unique = indices is None and self._repeats == 1
        if isinstance(self._shuffle, BlockShuffle):
            places = self._shuffle.permutation(self.seed, epoch, self.length, purpose)
        elif self._shuffle or self._weights is not None:
            places = permutation(self.seed, epoch, self.length, purpose)
        else:
            places = np.arange(self.length)
        if self._repeats != 1:
            places = places[(np.arange(self.length) / self._repeats).astype(np.int64)]
        indices = places if indices is None else indices[places]
        return Cycle(indices, None if unique else _occurrences(indices))

    def _listed(self, epoch: int) -> Ints | None:
        # Keeping the answer makes peek() right even where the function is not repeatable.
        known, indices = self._latest_list
        if self._order_of and known != epoch:
            indices = _indices(self._order_of(epoch), self._samples)
            if len(indices) != self.length:
                raise ArgumentError(
                    f"order gives {len(indices):,} indices for epoch {epoch}, but {self.length:,} "
                    "for epoch 0. Every epoch needs as many: numpy.resize repeats or cuts a list."
                )
            self._latest_list = (epoch, indices)
        return indices

    def _drawn(self, weights: Floats, epoch: int, purpose: str) -> Ints:
        """Each sample its expected number of times, rounded up or down, in file order."""
        turns = permutation(self.seed, epoch, self.length, purpose)
        offset = Draws.of_samples(self.seed, epoch, np.zeros(1, np.int64)).child(purpose).uniform()
        totals = np.cumsum(weights[turns])
        reached = np.minimum(totals / totals[-1] * self.length + offset, self.length)
        counts = np.empty(self.length, np.int64)
        counts[turns] = np.diff(reached.astype(np.int64), prepend=0)
        return np.repeat(np.arange(self.length), counts)


def _shuffle(shuffle: Any) -> bool | BlockShuffle:
    if isinstance(shuffle, BlockShuffle):
        return shuffle
    if shuffle not in (True, False, None, "blocks"):
        raise ArgumentError(
            f'shuffle must be True, False, "blocks" or a BlockShuffle, not {shuffle!r}'
        )
    return BlockShuffle() if shuffle == "blocks" else bool(shuffle)


def _weights(weights: Any, data: Dataset) -> Floats:
    if isinstance(weights, str) and weights == "balanced":
        return _balanced(data)
    values = np.asarray(weights)
    if values.shape != (len(data),) or values.dtype.kind not in "biuf":
        found = repr(weights) if values.ndim == 0 else f"{values.dtype}{list(values.shape)}"
        raise ArgumentError(
            f'weights must be "balanced" or a number for each of the {len(data):,} samples, not '
            f'{found}. For a weight a class, pass class_weights[data.column("label")].'
        )
    if (bad := np.flatnonzero(~np.isfinite(values) | (values < 0))).size:
        raise ArgumentError(
            f"weights must be finite and not negative, but sample {bad[0]:,} has {values[bad[0]]}"
        )
    if not values.any():
        raise ArgumentError("weights are all zero, so no sample could be drawn")
    scaled: Floats = values.astype(np.float64) / float(values.max())
    return scaled


def _balanced(data: Dataset) -> Floats:
    labels = data.class_labels()
    if labels is None:
        raise ArgumentError(
            'weights="balanced" needs one whole-number label for each sample. '
            "Pass a weight for each sample instead."
        )
    classes, sizes = np.unique(labels, return_counts=True)
    weights: Floats = (1 / sizes)[np.searchsorted(classes, labels)]
    return weights


def _indices(order: Any, samples: int) -> Ints:
    if not isinstance(order, Sequence) and not hasattr(order, "__array__"):
        raise ArgumentError(
            f"order must be a list of indices or a function from the epoch to one, not a "
            f"{type(order).__name__}. For a sampler, write order=lambda epoch: list(sampler)."
        )
    indices = np.asarray(order)
    if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "iu":
        raise ArgumentError(
            f"order must hold one or more whole numbers, not {indices.dtype}{list(indices.shape)}"
        )
    if (outside := indices[(indices < 0) | (indices >= samples)]).size:
        raise ArgumentError(f"order holds {outside[0]:,}, outside a dataset of {samples:,} samples")
    return indices.astype(np.int64)


def _stable_argsort(groups: Ints) -> Ints:
    """As in `permutation`: sorting keys that carry their place is many times faster."""
    bits = len(groups).bit_length()
    places: Ints = np.sort(groups << bits | np.arange(len(groups))) & ((1 << bits) - 1)
    return places


def _occurrences(indices: Ints) -> Ints:
    by_sample = _stable_argsort(indices)
    places = np.arange(len(indices))
    is_first = np.diff(indices[by_sample], prepend=-1) != 0
    occurrences = np.empty_like(indices)
    occurrences[by_sample] = places - np.maximum.accumulate(places * is_first)
    return occurrences
