"""Draws instance masks, and takes them through the ops that their image went through.

Eight objects share a plane of bytes, with a bit for each. The core moves that plane as it moves
any mask, so that every geometric op serves, and the pixels are those of a field of that kind.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.data.fetched import one_image
from feedline.engine.slices.images import Program
from feedline.fields.instances import Words, joined, of_bitmaps

_BITS = 8


def draw(objects: NDArray[Any], masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Fills [K, H, W] from one sample's rows. An empty row gives an empty mask."""
    planes, start = masks.view(np.uint8), 0
    for route, run in itertools.groupby(objects, lambda one: one and one.route):
        words = [one and one.words for one in run]
        own, start = planes[start : start + len(words)], start + len(words)
        if not route:
            own.fill(0)
            continue
        ops = route.to_size(masks.shape[1:])
        for first in range(0, len(words), _BITS):
            bits = np.zeros((1, *route.start), np.uint8)
            _native.core.draw_instances(joined(words[first : first + _BITS]), bits)
            program = Program(ops, [own[first, ..., None]], np.zeros(1, np.int64))
            program.run([one_image(0, bits[0, ..., None])], 1)
            _native.core.unpack_instances(own[first : first + _BITS])
    return masks


def bitmaps(objects: NDArray[Any], size: tuple[int, ...]) -> NDArray[np.bool_]:
    return draw(objects, np.empty((len(objects), *size), bool))


def words_of(objects: NDArray[Any], size: tuple[int, ...]) -> Words:
    """As a dataset holds them. Polygons stay polygons unless they have been moved."""
    if any(one.route and one.route.ops for one in objects):
        return of_bitmaps(bitmaps(objects, size))
    return joined([one.words for one in objects])
