"""The ways to shuffle an epoch. Each gives the place that stands at any position."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feedline.util.arguments import whole
from feedline.util.rng import Bijection, Ints, permutation, unit

Shuffled = Callable[[Ints], Ints]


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


def shuffled(
    shuffle: bool | BlockShuffle, computed: bool, seed: int, epoch: int, count: int, purpose: str
) -> Shuffled:
    """A `computed` order needs no table. A sorted one is a table, made by sorting random keys."""
    if isinstance(shuffle, BlockShuffle):
        return (_computed_blocks if computed else _sorted_blocks)(
            shuffle, seed, epoch, count, purpose
        )
    if not shuffle:
        return lambda positions: positions
    if computed:
        return Bijection(seed, epoch, count, purpose)
    return permutation(seed, epoch, count, purpose).__getitem__


def _sorted_blocks(
    blocks: BlockShuffle, seed: int, epoch: int, count: int, purpose: str
) -> Shuffled:
    block_places = permutation(seed, epoch, -(-count // blocks.size), f"{purpose} of blocks")
    mixed = permutation(seed, epoch, count, purpose)
    places = block_places[mixed // blocks.size]
    if blocks.interleave:
        return mixed[np.lexsort((places, occurrences(places), places // blocks.window))].__getitem__
    return mixed[_stable_argsort(places // blocks.window)].__getitem__


def _computed_blocks(
    blocks: BlockShuffle, seed: int, epoch: int, count: int, purpose: str
) -> Shuffled:
    size = min(blocks.size, count)
    whole_blocks = count // size
    span = size * min(blocks.window, whole_blocks)
    block_at = Bijection(seed, epoch, whole_blocks, f"{purpose} of blocks")
    # The short block comes last, so each epoch puts it elsewhere in the data.
    shift = size * int(unit(seed, epoch, f"{purpose} of the short block") * whole_blocks)

    def in_windows(offsets: Ints, windows: Ints, length: int) -> Ints:
        """Shuffles within windows of one length."""
        if not blocks.interleave:
            return Bijection(seed, epoch, length, purpose)(offsets, windows)
        if not (turn_takers := length // size):
            return offsets
        turns, block = np.divmod(offsets, turn_takers)
        key = windows * (span // size) + block
        within = Bijection(seed, epoch, size, purpose)(turns % size, key)
        return np.where(turns < size, block * size + within, offsets)

    def at(positions: Ints) -> Ints:
        windows, offsets = np.divmod(positions, span)
        is_last = windows == count // span
        for rows, length in (~is_last, span), (is_last, count % span):
            if rows.any():
                offsets[rows] = in_windows(offsets[rows], windows[rows], length)
        block, within = np.divmod(windows * span + offsets, size)
        is_whole = block < whole_blocks
        block[is_whole] = block_at(block[is_whole])
        places: Ints = (block * size + within + shift) % count
        return places

    return at


def _stable_argsort(groups: Ints) -> Ints:
    """As in `permutation`: sorting keys that carry their place is many times faster."""
    bits = len(groups).bit_length()
    if int(groups.max()).bit_length() + bits > 63:
        return np.argsort(groups, kind="stable")
    places: Ints = np.sort(groups << bits | np.arange(len(groups))) & ((1 << bits) - 1)
    return places


def occurrences(indices: Ints) -> Ints:
    """How often each value came earlier."""
    by_sample = _stable_argsort(indices)
    places = np.arange(len(indices))
    is_first = np.diff(indices[by_sample], prepend=-1) != 0
    counts = np.empty_like(indices)
    counts[by_sample] = places - np.maximum.accumulate(places * is_first)
    return counts
