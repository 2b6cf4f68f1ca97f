"""Which samples a mixture's datasets give to an epoch. It needs no table."""

import numpy as np

from feedline.data.shares import Shares
from feedline.util.rng import Bijection, Ints, unit


class MixtureDraw:
    """The `length` samples of one epoch, dataset after dataset, before they are shuffled together.

    Each dataset has its share of the places, rounded up or down. It fills them by cycling through
    one fixed shuffle of its samples, from where the previous epoch stopped, give or take one for
    the rounding. So all its samples come about equally often.
    """

    def __init__(self, shares: Shares, length: int, seed: int, lap: int, block: int) -> None:
        """`lap` counts the draws before this one. Runs of `block` neighbours stay together."""
        self._shares, self._seed, self._block = shares, seed, block
        expected = np.array([share.weight for share in shares]) * length
        ends = (expected.cumsum()[:-1] + unit(seed, lap, "mixture")).astype(np.int64)
        self._starts = np.concatenate([[0], np.minimum(ends, length)])
        self._taken = [round(lap * count) for count in expected.tolist()]

    def __call__(self, places: Ints) -> tuple[Ints, Ints]:
        """The sample at each place, and how often it stands at earlier places."""
        owners = self._starts.searchsorted(places, "right") - 1
        indices, copies = np.empty_like(places), np.empty_like(places)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            rows, samples = owners == owner, self._shares[owner].samples
            count, turns = len(samples), places[rows] - self._starts[owner]
            copies[rows] = turns // count
            block, within = np.divmod((turns + self._taken[owner] % count) % count, self._block)
            is_whole = block < count // self._block
            block_at = Bijection(self._seed, 0, count // self._block, f"dataset {owner}")
            block[is_whole] = block_at(block[is_whole])
            indices[rows] = samples[block * self._block + within]
        return indices, copies
