"""Makes some samples again, and compares their records with those that a store holds."""

from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from feedline.store.blocks import Block, BlockEncoder
from feedline.store.summary import Written
from feedline.util.progress import progress
from feedline.util.rng import Draws, Ints

# The job already lists every setting of feedline's own steps, so a few samples are enough for them.
# Each sample can be costly: reading it may unpack a whole row group.
_SPREAD_WITH_USERS_CODE, _SPREAD = 128, 4


class Difference(NamedTuple):
    sample: int
    #: Why the sample is bad now, if it is.
    cause: str | None
    #: Whether making it twice gave one result.
    repeats: bool


def first_difference(written: Written, encoder: BlockEncoder, threads: int) -> Difference | None:
    count = _SPREAD_WITH_USERS_CODE if encoder.has_users_code else _SPREAD
    expected: dict[int, list[Any]] = {}
    names = {}
    for row in _rows(written, count):
        index, layout = int(written.indices[row]), written.columns["layout"][row]
        expected[index] = [(int(written.columns["checksum"][row]), written.layouts[layout])]
        names[index] = written.names[row]
    for index in _spread(np.array(list(written.skipped), np.int64), count // 4):
        expected[index], names[index] = [], written.skipped[index]

    spans = [range(i, i + 1) for i in expected]
    with (
        closing(encoder.make_in_order(spans, names, threads)) as made,
        progress("Checking the store", len(spans)) as advance,
    ):
        for span, (block, _) in zip(spans, made, strict=True):
            if _outcome(block) != expected[span.start]:
                cause = block.errors[0][1] if block.errors else None
                again, _ = encoder.make(span, names)
                return Difference(span.start, cause, _outcome(again) == _outcome(block))
            advance(1)
    return None


def _outcome(block: Block) -> list[Any]:
    """Of one sample. The checksum covers every field, and the layout has their types."""
    return list(zip(block.checksum, block.layouts, strict=True))


def _rows(written: Written, count: int) -> list[int]:
    """Spread over the records, with those that a setting may single out: by size, type or class."""
    if not len(lengths := written.columns["length"]):
        return []
    rows = {*_spread(np.arange(len(lengths)), count), 0, len(lengths) - 1}
    rows |= {int(lengths.argmin()), int(lengths.argmax())}
    for name in written.columns.keys() & {"layout", "label"}:
        _, firsts, sizes = np.unique(written.columns[name], return_index=True, return_counts=True)
        rows.update(firsts[sizes.argsort(kind="stable")[: count // 2]].tolist())
    return sorted(rows)


def _spread(items: Ints, count: int) -> list[int]:
    """One from each of `count` equal parts. Even steps could miss all of a periodic pattern."""
    parts = np.array_split(items, min(count, len(items))) if len(items) else []
    draws = Draws.of_samples(0, 0, np.arange(len(parts))).uniform()
    return [int(part[int(draw * len(part))]) for part, draw in zip(parts, draws, strict=True)]
