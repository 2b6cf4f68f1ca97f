"""Which sample stands at each position of an epoch. Batch size and ranks play no part."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.picks import listed
from feedline.data.raw_samples import spread
from feedline.data.shares import Shares
from feedline.errors import ArgumentError
from feedline.order.mixture import MixtureDraw
from feedline.order.shuffles import BlockShuffle, occurrences, shuffled
from feedline.util.arguments import number, whole
from feedline.util.digest import digest
from feedline.util.rng import MOST_IN_A_TABLE, Floats, Ints, permutation, unit

#: In a description, and so in a state. An order without it is a sorted one.
COMPUTED_ORDER = "computed order"
_MIXTURE_SPARES = 4096


class Samples(NamedTuple):
    indices: Ints
    #: Tells each from the other copies of its sample in the epoch; None where there are none.
    occurrences: Ints | None

    def take(self, rows: Ints | slice) -> "Samples":
        counts = self.occurrences
        return Samples(self.indices[rows], None if counts is None else counts[rows])


#: Gives the samples at some positions, which must ascend.
SamplesAt = Callable[[Ints], Samples]


class Sampling:
    """A cycle is one time through the data. Only `steps_per_epoch` makes an epoch take several."""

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
        self._shares: Shares = data.source.shares if weights is None and order is None else ()
        self._weighted = None if self._weights is None else np.flatnonzero(self._weights)
        self._order_of: Callable[[int], Any] | None = order if callable(order) else None
        self._first_list = (
            None if order is None else _indices(order(0) if callable(order) else order, len(data))
        )
        self._latest_list = (0, self._first_list)
        #: The positions in a cycle.
        self.length = len(data) if self._first_list is None else len(self._first_list)
        #: Whether the shuffle is computed for each position. Weights and lists are tables anyway.
        self.computed = weights is None and order is None and len(data) > MOST_IN_A_TABLE

    def with_order(self, computed: bool) -> Self:
        if computed == self.computed:
            return self
        other = copy.copy(self)
        other.computed = computed
        return other

    @property
    def is_shuffled(self) -> bool:
        return bool(self._shuffle or self._shares) or self._weights is not None

    @property
    def takes_each_once(self) -> bool:
        """Whether a cycle has every sample exactly once."""
        is_drawn = self._shares or self._weights is not None
        return not is_drawn and self._first_list is None and self._repeats == 1

    @property
    def description(self) -> str:
        """Everything but data and seed that decides the order."""
        return self._arguments + f", {COMPUTED_ORDER}" * self.computed

    @functools.cached_property
    def _arguments(self) -> str:
        parts = [f"shuffle={self._shuffle}"]
        if self._weights is not None:
            parts.append(f"weights {digest(self._weights)[:8]}")
        if self._first_list is not None:
            parts.append(f"order {digest(self._first_list)[:8]}")
        if self._shares:
            # Rounded, so that weights of 7 and 3 are those of 0.7 and 0.3.
            shares = [(f"{weight:.9g}", len(samples)) for weight, samples in self._shares]
            parts.append(f"mixture {digest(shares)[:8]}")
        if self._repeats != 1:
            parts.append(f"repeats={self._repeats:g}")
        return ", ".join(parts)

    @property
    def block_window(self) -> int:
        """How many samples a shuffle of blocks mixes at a time; zero for any other order."""
        blocks = self._shuffle
        return blocks.size * blocks.window if isinstance(blocks, BlockShuffle) else 0

    def eligible(self, epoch: int) -> Ints | None:
        """The samples that may stand in for a bad one in this epoch; None for all."""
        if self._shares:
            return self._mixture(epoch)(spread(self.length, _MIXTURE_SPARES))[0]
        return self._listed(epoch) if self._weighted is None else self._weighted

    def of_epoch(self, epoch: int, several_cycles: bool) -> SamplesAt:
        cycle = functools.lru_cache(1)(functools.partial(self._cycle, epoch))

        def across_cycles(positions: Ints) -> Samples:
            numbers, places = np.divmod(positions, self.length)
            # After the first cycle the position tells copies apart.
            indices, counts = np.empty_like(positions), positions.copy()
            bounds = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
            for rows in map(slice, bounds, bounds[1:]):
                indices[rows], own = cycle(int(numbers[rows.start]))(places[rows])
                if numbers[rows.start] == 0:
                    counts[rows] = 0 if own is None else own
            return Samples(indices, counts)

        return across_cycles if several_cycles else cycle(0)

    def _cycle(self, epoch: int, cycle: int) -> SamplesAt:
        purpose = f"lap {cycle}" if cycle else "order"
        shuffle = self._shuffle or self.is_shuffled
        place_at = shuffled(shuffle, self.computed, self.seed, epoch, self.length, purpose)
        table = self._listed(epoch)
        if self._weights is not None:
            table = self._drawn(self._weights, epoch, f"{purpose} by weight")
        if table is not None:
            indices = table[place_at(self._repeated(np.arange(self.length))[0])]
            return Samples(indices, occurrences(indices)).take
        mixture = self._mixture(epoch + cycle) if self._shares else None

        def at(positions: Ints) -> Samples:
            turns, repeats = self._repeated(positions)
            if not mixture:
                return Samples(place_at(turns), repeats)
            indices, copies = mixture(place_at(turns))
            copies *= math.ceil(self._repeats)
            return Samples(indices, copies if repeats is None else copies + repeats)

        return at

    def _mixture(self, lap: int) -> MixtureDraw:
        block = self._shuffle.size if isinstance(self._shuffle, BlockShuffle) else 1
        return MixtureDraw(self._shares, self.length, self.seed, lap, block)

    def _repeated(self, positions: Ints) -> tuple[Ints, Ints | None]:
        """Whose turn it is at each position, and how many positions earlier that turn began."""
        if self._repeats == 1:
            return positions, None
        turns = np.floor(positions / self._repeats)
        firsts = np.ceil(turns * self._repeats)
        # The product may round the other way than the quotient did.
        firsts -= np.floor((firsts - 1) / self._repeats) >= turns
        firsts += np.floor(firsts / self._repeats) < turns
        return turns.astype(np.int64), positions - firsts.astype(np.int64)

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
        offset = unit(self.seed, epoch, purpose)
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
    """In a mixture, they divide each dataset's share among its samples."""
    own = _checked_weights(weights, data)
    if not data.source.shares:
        return own
    shared = np.zeros_like(own)
    for share, samples in data.source.shares:
        rows = listed(samples)
        shared[rows] = own[rows] * (share / (own[rows].sum() or 1))
    return _checked_weights(shared, data)


def _checked_weights(weights: Any, data: Dataset) -> Floats:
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
