"""What makes a dataset a mixture: each of its parts has a share of the samples delivered."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from feedline.data.picks import Picks, Slice, places_among
from feedline.io.arena import Indices


class Share(NamedTuple):
    #: Above zero. Those of a mixture add up to 1.
    weight: float
    #: In ascending order. A sample that is in no share is never delivered.
    samples: Slice | Indices


#: Empty for a dataset that is no mixture.
Shares = tuple[Share, ...]


def joined(parts: Sequence[tuple[int, Shares]], weights: Sequence[float]) -> Shares:
    """For datasets end to end, each given by its length and its own shares."""
    shares, start = [], 0
    for (length, inner), weight in zip(parts, weights, strict=True):
        for share in inner or [Share(1, Slice(range(length)))]:
            shares.append(Share(weight * share.weight, _moved(share.samples, start)))
        start += length
    return _settled(shares, start)


def selected(shares: Shares, picks: Picks) -> Shares:
    """Each part keeps its weight, as long as it keeps a sample."""
    kept = (Share(weight, places_among(picks, samples)) for weight, samples in shares)
    return _settled(kept, len(picks))


def _moved(samples: Slice | Indices, offset: int) -> Slice | Indices:
    if isinstance(samples, Slice):
        return Slice(range(samples.range.start + offset, samples.range.stop + offset))
    return samples + offset


def _settled(shares: Iterable[Share], length: int) -> Shares:
    kept = [share for share in shares if share.weight and len(share.samples)]
    if len(kept) == 1 and len(kept[0].samples) == length:
        return ()
    total = sum(share.weight for share in kept)
    return tuple(Share(weight / total, samples) for weight, samples in kept)
