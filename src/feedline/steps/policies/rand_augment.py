"""Policies that pick their edits uniformly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.colour.values import known_range
from feedline.steps.options import NO_FILL, Fill, filter_name
from feedline.steps.policies import timm
from feedline.steps.policies.edits import MAX_ROUNDS, Edit, Policy, edit_ops
from feedline.steps.policies.magnitudes import with_amounts
from feedline.steps.step import Params
from feedline.util.arguments import whole
from feedline.util.rng import Draws

_UNIFORM = np.setdiff1d(list(Edit), [Edit.SolarizeAdd, Edit.GaussianBlur, Edit.Invert])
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
            self.settle(interpolation=filter_name(self.interpolation))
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

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = NO_FILL

    def __post_init__(self) -> None:
        super().__post_init__()
        bins = whole("num_magnitude_bins", self.num_magnitude_bins, 2, _MAX_BINS)
        self.settle(num_magnitude_bins=bins)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        edit, bins = _UNIFORM[rng.below(len(_UNIFORM), count=1)], self.num_magnitude_bins
        return with_amounts(edit, rng.below(bins, count=1), bins, rng, sizes, wide=True)
