"""Aspect buckets: which there are, and which one each sample belongs to."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.dataset import Dataset
from feedline.data.raw_samples import spread
from feedline.errors import ArgumentError
from feedline.io.cache.indexes import Index, cached_index
from feedline.order.sampling import Sampling
from feedline.steps.options import MAX_SIDE
from feedline.util.arguments import whole
from feedline.util.digest import digest
from feedline.util.rng import MOST_IN_A_TABLE, Floats, Ints
from feedline.util.wording import counted

# The ratios that group images without a size: from 1:2 to 2:1, each 12% above the last.
_GROUP_RATIOS = 2 ** (np.arange(-6, 7) / 6)
_AT_A_TIME = 1 << 20
_PROBED = 64


@dataclass(frozen=True)
class AspectBuckets:
    """Makes each batch from images of about one aspect ratio. docs/guides/buckets.md has more.

    Args:
        size: Buckets have up to `size` x `size` pixels, with sides from half to twice of it, and
            the pipeline resizes and crops each batch to its bucket. Without a size, images are
            only grouped, which leaves less to pad, and the pipeline stays as it is.
        step: Each side is a multiple of it.
    """

    size: int | None = None
    step: int = 64

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", whole("size", self.size, 1, MAX_SIDE // 2))
        object.__setattr__(self, "step", whole("step", self.step, 1, self.size or MAX_SIDE))

    def __repr__(self) -> str:
        return f"AspectBuckets({f'{self.size}, step={self.step}' if self.size else ''})"

    @functools.cached_property
    def sizes(self) -> tuple[tuple[int, int], ...]:
        """The height and width of each bucket, from the tallest shape to the widest."""
        if self.size is None:
            return ()
        size, step = self.size, self.step
        sides = range(-(-size // (2 * step)) * step, 2 * size + 1, step)
        pairs = {(size // step * step,) * 2}
        for side in sides:
            other = min(size * size // side // step * step, sides[-1])
            pairs |= {(side, other), (other, side)} if other >= sides[0] else set()
        # Of two with one ratio, the larger stays.
        by_ratio = {width / height: (height, width) for height, width in sorted(pairs)}
        return tuple(by_ratio[ratio] for ratio in sorted(by_ratio))

    @property
    def ratios(self) -> Floats:
        """Each bucket's width over its height."""
        return np.array([w / h for h, w in self.sizes]) if self.size else _GROUP_RATIOS

    def nearest(self, sizes: Ints) -> Ints:
        """The bucket of each (height, width). An image of unknown size counts as a square."""
        ratios, own = self.ratios, sizes[:, 1].clip(1) / sizes[:, 0].clip(1)
        nearest: Ints = ((ratios[:-1] + ratios[1:]) / 2).searchsorted(own)
        return nearest


def aspect_buckets(buckets: Any) -> AspectBuckets | None:
    """The loader's `buckets` argument."""
    if buckets is None or isinstance(buckets, AspectBuckets):
        return buckets
    raise ArgumentError(
        "buckets must be fl.AspectBuckets(1024) to give each batch a size, or fl.AspectBuckets() "
        f"to only group images by their shape, not {buckets!r}"
    )


class BucketTable:
    """The bucket of every sample. A large table lies in the cache folder, where ranks share it."""

    def __init__(self, data: Dataset, buckets: AspectBuckets, upright: bool) -> None:
        """`upright` is whether the pipeline turns images as their EXIF tags say."""
        self.buckets, self._data, self._upright = buckets, data, upright
        if len(data) <= MOST_IN_A_TABLE:
            index = self._build()
        else:
            probed = spread(len(data), _PROBED)
            facts = data.fingerprint(), data.stamps(probed), self._sizes(probed), buckets, upright
            index = cached_index("buckets-1", ["", *facts], lambda _: self._build())
        self.of_sample: NDArray[Any] = index.arrays["buckets"]
        self._counts: Ints = index.arrays["counts"]
        self._counted: dict[Sampling, Ints] = {}
        self.description = f"{buckets} {index.facts['digest'][:8]}"

    def counts_in(self, sampling: Sampling) -> Ints:
        """How many samples of each bucket the first epoch has; an estimate for a long drawn one."""
        if sampling.takes_each_once:
            return self._counts
        if sampling not in self._counted:
            self._counted = {sampling: self._count(sampling)}
        return self._counted[sampling]

    def explain(self) -> str:
        used = np.flatnonzero(self._counts)
        if not (sizes := self.buckets.sizes):
            return f"buckets: images are grouped by {counted(len(used), 'aspect ratio')}"
        listed = (f"{sizes[n][0]}x{sizes[n][1]} ({self._counts[n]:,})" for n in used)
        return f"buckets, with their samples, whose sizes the steps take: {', '.join(listed)}"

    def _count(self, sampling: Sampling) -> Ints:
        looked_at = min(sampling.length, _AT_A_TIME) if sampling.computed else sampling.length
        indices = sampling.of_epoch(0, False)(np.arange(looked_at)).indices
        counts = np.bincount(self.of_sample[indices], minlength=len(self._counts))
        return counts * sampling.length // looked_at

    def _sizes(self, indices: Ints) -> Ints:
        sizes = self._data.sizes(indices)
        if self._upright:
            return sizes
        return np.where(self._data.source.is_turned(indices)[:, None], sizes[:, ::-1], sizes)

    def _build(self) -> Index:
        length, kinds = len(self._data), len(self.buckets.ratios)
        table, counts = np.empty(length, np.min_scalar_type(kinds)), np.zeros(kinds, np.int64)
        for start in range(0, length, _AT_A_TIME):
            indices = np.arange(start, min(start + _AT_A_TIME, length))
            table[start:][:_AT_A_TIME] = found = self.buckets.nearest(self._sizes(indices))
            counts += np.bincount(found, minlength=kinds)
        return Index({"buckets": table, "counts": counts}, facts={"digest": digest(table)})
