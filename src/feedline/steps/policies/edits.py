"""The edits that policies pick from, and the ops that carry them out."""

import enum
from collections.abc import Collection
from typing import Any

import numpy as np

from feedline.ops.colour import AutoContrast, Base, Blend, Equalize, Lift, Posterize, Solarize
from feedline.ops.filters import Blur, gaussian_taps
from feedline.ops.op import Op, Sizes
from feedline.ops.warp import Warp, matrices
from feedline.spec import Spec, ValueRange
from feedline.steps.colour.adjust import ColourStep
from feedline.steps.colour.values import known_range
from feedline.steps.geometry.warp import cos_and_sin
from feedline.steps.options import Fill
from feedline.steps.step import Params
from feedline.util.rng import Floats, Ints

#: The most edits that one sample may get.
MAX_ROUNDS = 100
# Four times the largest sigma that a policy asks for.
_BLUR_RADIUS = 8


class Edit(enum.IntEnum):
    """Each comes with an amount, whose meaning is given here."""

    Identity = 0
    #: The slope, about the top left corner.
    ShearX, ShearY = 1, 2
    #: Pixels.
    TranslateX, TranslateY = 3, 4
    #: Degrees, anticlockwise.
    Rotate = 5
    #: A factor, of which 1 changes nothing.
    Brightness, Color, Contrast, Sharpness = 6, 7, 8, 9
    #: The bits to keep.
    Posterize = 10
    #: The threshold, and what is added below mid grey, both on the scale of 0 to 255.
    Solarize, SolarizeAdd = 11, 12
    #: Sigma.
    GaussianBlur = 13
    Invert, AutoContrast, Equalize = 14, 15, 16


#: The edits whose amount is a factor.
FACTORS = (Edit.Brightness, Edit.Color, Edit.Contrast, Edit.Sharpness)


def by_edit(values: dict[Edit, Any], default: Any = 0) -> Any:
    """An array to look up by Edit."""
    return np.array([values.get(edit, default) for edit in Edit])


_EDITS = np.arange(len(Edit))[:, None, None]
_BASES = by_edit(
    {
        Edit.Brightness: Base.CONSTANT,
        Edit.Color: Base.GREY,
        Edit.Contrast: Base.MEAN,
        Edit.Sharpness: Base.SMOOTH,
    },
    -1,
)


class Policy(ColourStep):
    """Draws an "edit" and an "amount" for each round and sample."""

    interpolation: Any
    fill: Any

    def output(self, spec: Spec) -> Spec:
        super().output(spec)
        Fill.of(self.fill).check(spec)
        return spec

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        edit, amount, filters = params["edit"], params["amount"], {self.interpolation: True}
        return edit_ops(edit, amount, (), sizes, known_range(spec), filters, self.fill)


def edit_ops(
    edit: Ints,
    amount: Floats,
    possible: Collection[Edit],
    sizes: Sizes,
    value_range: ValueRange,
    filters: dict[str, Any],
    fill: Fill,
    corner: float = 0.0,
) -> list[Op]:
    """The ops for edits and amounts of shape [rounds, samples].

    `filters` says which of them each kind of interpolation is for. SolarizeAdd and GaussianBlur
    get ops only if they are `possible`. Shears are about the point (`corner`, `corner`).
    """
    picked = edit == _EDITS
    black, level = value_range[0], (value_range[1] - value_range[0]) / 255
    matrix = _matrices(picked[: Edit.Rotate + 1] * amount, picked[Edit.Rotate], sizes, corner)
    moves = picked[Edit.ShearX : Edit.Rotate + 1].any(0)
    warps = {name: moves & chosen for name, chosen in filters.items()}
    base = _BASES[edit]
    blends, inverts = base >= 0, picked[Edit.Solarize] | picked[Edit.Invert]
    threshold = np.where(picked[Edit.Invert], -np.inf, black + amount * level)
    ops: list[Op] = []
    for turn, amounts in enumerate(amount):
        now = picked[:, turn]
        ops += [
            Warp(matrix[turn], sizes.height, sizes.width, name, *fill, when=when[turn])
            for name, when in warps.items()
        ]
        ops += [
            Blend(base[turn], amounts, black, value_range, when=blends[turn]),
            Posterize(amounts, value_range, when=now[Edit.Posterize]),
            Solarize(threshold[turn], value_range, when=inverts[turn]),
            AutoContrast(value_range, when=now[Edit.AutoContrast]),
            Equalize(value_range, when=now[Edit.Equalize]),
        ]
        if Edit.SolarizeAdd in possible:
            below = black + 127.5 * level
            ops.append(Lift(amounts * level, below, value_range, when=now[Edit.SolarizeAdd]))
        if Edit.GaussianBlur in possible:
            taps = gaussian_taps(np.maximum(amounts, 0.1), _BLUR_RADIUS)
            ops.append(Blur(taps, taps, "edge", when=now[Edit.GaussianBlur]))
    return ops


def _matrices(amounts: Floats, rotates: Any, sizes: Sizes, corner: float) -> Floats:
    """`amounts` has a row for each geometric edit, which is zero where it was not picked."""
    _, shear_x, shear_y, across, down, angle = amounts
    cos, sin = cos_and_sin(angle)
    centre = (
        np.where(rotates, sizes.width / 2, corner),
        np.where(rotates, sizes.height / 2, corner),
    )
    return matrices((cos, shear_x - sin, shear_y + sin, cos), centre, (across, down))
