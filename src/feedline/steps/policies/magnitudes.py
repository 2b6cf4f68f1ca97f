"""torchvision's amounts for each edit and magnitude."""

import functools

import numpy as np

from feedline.ops.op import Sizes
from feedline.steps.policies.edits import FACTORS, Edit, by_edit
from feedline.steps.step import Params
from feedline.util.rng import Draws, Floats, Ints

_SHIFTS = (Edit.TranslateX, Edit.TranslateY)
_SIGNED = by_edit(dict.fromkeys((Edit.ShearX, Edit.ShearY, *_SHIFTS, Edit.Rotate, *FACTORS), 1))
_NEUTRAL = by_edit(dict.fromkeys(FACTORS, 1))


@functools.lru_cache(maxsize=64)
def _table(bins: int, wide: bool) -> Floats:
    """[edit, magnitude]. Shifts are in pixels if `wide`, and otherwise shares of the side."""
    shear, shift, angle, factor, bits = (
        (0.99, 32, 135, 0.99, 6) if wide else (0.3, 150 / 331, 30, 0.9, 4)
    )
    share = np.linspace(0, 1, bins)
    rows = {
        Edit.ShearX: shear * share,
        Edit.ShearY: shear * share,
        **dict.fromkeys(_SHIFTS, shift * share),
        Edit.Rotate: angle * share,
        **dict.fromkeys(FACTORS, factor * share),
        Edit.Posterize: np.rint(8 - np.arange(bins) / ((bins - 1) / bits)),
        Edit.Solarize: (255 * (1 - share)).round(9),
    }
    table: Floats = by_edit(rows, 0 * share)
    return table


def with_amounts(
    edit: Ints, magnitude: Ints | int, bins: int, rng: Draws, sizes: Sizes, wide: bool = False
) -> Params:
    """Gives each edit of [rounds, samples] its amount, in a random direction where it has one."""
    amount = _table(bins, wide)[edit, magnitude]
    for shift, side in zip(_SHIFTS, (sizes.width, sizes.height), strict=True):
        # The nudge keeps a whole number of pixels from falling to the one below.
        pixels = np.floor((amount if wide else amount * side) + 1e-9)
        amount = np.where(edit == shift, pixels, amount)
    amount[rng.uniform(count=len(edit)) < 0.5 * _SIGNED[edit]] *= -1
    return {"edit": edit, "amount": amount + _NEUTRAL[edit]}
