"""torchvision's policies, and its amounts for each edit and magnitude."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.colour.values import known_range
from feedline.steps.options import (
    NO_FILL,
    WARP_FILTERS,
    Fill,
    Filling,
    WarpFilter,
    filter_name,
)
from feedline.steps.policies import timm
from feedline.steps.policies.edits import FACTORS, MAX_ROUNDS, Edit, Policy, by_edit, edit_ops
from feedline.steps.policies.learned import POLICIES
from feedline.steps.step import Check, Params
from feedline.util.arguments import one_of, whole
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


def pairs_table(text: str) -> Floats:
    """[edit, probability or magnitude; first or second; pair]."""
    pairs = [[half.split() for half in pair.split(",")] for pair in text.split(";")]
    return np.array([[(Edit[name], float(p), int(m)) for name, p, m in pair] for pair in pairs]).T


def pick_pair(table: Floats, rng: Draws) -> tuple[Ints, Ints]:
    """Two edits and their magnitudes for each sample. Each edit happens with its probability."""
    edit, p, magnitude = table[:, :, rng.below(table.shape[2])]
    return edit.astype(np.int64) * (rng.uniform(count=2) < p), magnitude.astype(np.int64)


_TABLES = {name: pairs_table(text) for name, text in POLICIES.items()}


def _policy_name(name: str, value: Any) -> str:
    return one_of(name, str(getattr(value, "value", value)).lower(), _TABLES)


@dataclass(frozen=True)
class AutoAugment(Policy):
    """Apply one of the 25 pairs of edits that were learned on "imagenet", "cifar10" or "svhn"."""

    policy: Annotated[Any, Check(_policy_name)] = "imagenet"
    interpolation: WarpFilter = "nearest"
    fill: Filling = NO_FILL

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return with_amounts(*pick_pair(_TABLES[self.policy], rng), 10, rng, sizes)


_UNIFORM = np.array(sorted(set(Edit) - {Edit.SolarizeAdd, Edit.GaussianBlur, Edit.Invert}))
_MAX_BINS = 10_000


@dataclass(frozen=True)
class RandAugment(Policy):
    """Apply `num_ops` edits, each picked uniformly from 14, at one magnitude.

    `RandAugment("rand-m9-mstd0.5-inc1")` is timm's instead, with its edits and magnitudes.

    Args:
        interpolation: "nearest" by default. timm's default is "random": bilinear or bicubic.
        fill: 0 by default. timm's default is mid grey.
    """

    num_ops: int | str = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = None
    fill: Any = None

    def __post_init__(self) -> None:
        if self.interpolation not in (None, "random"):
            self.settle(
                interpolation=filter_name("interpolation", self.interpolation, WARP_FILTERS)
            )
        if self.fill is not None:
            fill = Fill.of(self.fill)
            only_mask = isinstance(self.fill, Mapping) and len(self.fill) == 1 and fill.mask
            self.settle(fill=fill._replace(image=()) if only_mask else fill)
        if isinstance(self.num_ops, str):
            timm.parse(self.num_ops)
            if (self.magnitude, self.num_magnitude_bins) != (9, 31):
                raise ArgumentError(f"{self.num_ops!r} sets the magnitude itself, after its m")
            return
        bins = whole("num_magnitude_bins", self.num_magnitude_bins, 2, _MAX_BINS)
        self.settle(
            num_ops=whole("num_ops", self.num_ops, 0, MAX_ROUNDS),
            magnitude=whole("magnitude", self.magnitude, 0, bins - 1),
            num_magnitude_bins=bins,
        )

    @property
    def _timm(self) -> timm.TimmPolicy | None:
        return timm.parse(self.num_ops) if isinstance(self.num_ops, str) else None

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        policy = self._timm
        if not (rounds := policy.rounds if policy else int(self.num_ops)):
            return {}
        if policy:
            params = policy.draw(rng, sizes)
        else:
            edit = _UNIFORM[rng.below(len(_UNIFORM), count=rounds)]
            params = with_amounts(edit, self.magnitude, self.num_magnitude_bins, rng, sizes)
        name = self.interpolation or ("random" if policy else "nearest")
        if name != "random":
            return params | {"filters": {name: True}}
        cubic = rng.uniform(count=rounds) < 0.5
        return params | {"filters": {"bilinear": ~cubic, "bicubic": cubic}}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if not params:
            return []
        policy, (black, white) = self._timm, known_range(spec)
        fill = self.fill or Fill(())
        if not fill.image:
            fill = fill._replace(image=(black + (white - black) * 128 / 255 if policy else 0,))
        possible = policy.edits if policy else ()
        return edit_ops(
            **params, possible=possible, sizes=sizes, value_range=(black, white), fill=fill
        )


@dataclass(frozen=True)
class TrivialAugmentWide(Policy):
    """Apply one edit, picked uniformly from 14, at a uniformly drawn magnitude."""

    num_magnitude_bins: Annotated[int, Check(whole, 2, _MAX_BINS)] = 31
    interpolation: WarpFilter = "nearest"
    fill: Filling = NO_FILL

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        edit, bins = _UNIFORM[rng.below(len(_UNIFORM), count=1)], self.num_magnitude_bins
        return with_amounts(edit, rng.below(bins, count=1), bins, rng, sizes, wide=True)
