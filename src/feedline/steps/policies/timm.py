"""timm's RandAugment, as its strings such as "rand-m9-mstd0.5-inc1" describe it."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.op import Sizes
from feedline.steps.policies.edits import MAX_ROUNDS, Edit
from feedline.steps.step import Params
from feedline.util.arguments import number, one_of, probability, whole
from feedline.util.rng import Draws, Floats


class _Rule(NamedTuple):
    """At a level of l tenths, the amount is start + slope * l, kept from low to high."""

    edit: Edit
    start: float = 0
    slope: float = 0
    #: The second term gets a random sign, or is cut to a whole number.
    signed: bool = False
    truncated: bool = False
    low: float = -np.inf
    high: float = np.inf


# In timm's order, which decides what a draw picks.
_FACTORS = (Edit.Color, Edit.Contrast, Edit.Brightness, Edit.Sharpness)
_PLAIN = (
    _Rule(Edit.AutoContrast),
    _Rule(Edit.Equalize),
    _Rule(Edit.Invert),
    _Rule(Edit.Rotate, 0, 30, signed=True),
    _Rule(Edit.Posterize, 0, 4, truncated=True, high=8),
    _Rule(Edit.Solarize, 0, 256, truncated=True, high=256),
    _Rule(Edit.SolarizeAdd, 0, 110, truncated=True, high=128),
    *(_Rule(edit, 0.1, 1.8) for edit in _FACTORS),
    *(_Rule(edit, 0, 0.3, signed=True) for edit in (Edit.ShearX, Edit.ShearY)),
    *(_Rule(edit, 0, 0.45, signed=True) for edit in (Edit.TranslateX, Edit.TranslateY)),
)
# In this set, every edit grows stronger with the level.
_INCREASING = {rule.edit.name: rule for rule in _PLAIN} | {
    "Posterize": _Rule(Edit.Posterize, 4, -4, truncated=True, low=0),
    "Solarize": _Rule(Edit.Solarize, 256, -256, truncated=True, low=0),
    **{edit.name: _Rule(edit, 1, 0.9, signed=True, low=0.1) for edit in _FACTORS},
}
_NAMED = _INCREASING | {
    "Desaturate": _Rule(Edit.Color, 0.5, -0.5, low=0),
    "GaussianBlur": _Rule(Edit.GaussianBlur, 0.1, 1.9, high=2),
}
# The sets that a string can name with "t", by weight.
_SETS = {
    "3a": {1: "Solarize Desaturate GaussianBlur"},
    "3aw": {
        6: "Solarize Desaturate GaussianBlur",
        3: "Rotate",
        2: "ShearX ShearY",
        1: "Posterize AutoContrast Color Sharpness Contrast Brightness Equalize Invert",
    },
    "weights": {
        60: "Rotate",
        40: "ShearX ShearY",
        20: "TranslateX TranslateY",
        5: "Color Sharpness AutoContrast",
        1: "Solarize SolarizeAdd Contrast Brightness Equalize Posterize Invert",
    },
}


@dataclass(frozen=True, eq=False)
class TimmPolicy:
    rounds: int
    level: float
    #: The level's standard deviation. Above 100, the level is uniform from 0 instead.
    spread: float
    highest_level: float
    p: float
    #: A column for each rule, with a row for each of its fields.
    rules: Floats
    #: With weights, a sample never gets the same rule twice.
    weights: Floats | None
    edits: frozenset[Edit]

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        rounds, choices = self.rounds, self.rules.shape[1]
        if self.weights is None:
            picks = rng.below(choices, count=rounds)
        else:
            # The first to finish of exponential waits is a weighted draw without replacement.
            waits = -np.log1p(-rng.uniform(count=choices)) / self.weights[:, None]
            picks = waits.argsort(0)[:rounds]
        if self.spread > 100:
            level = rng.uniform(0, self.level, rounds)
        else:
            level = self.level + self.spread * rng.normal(rounds)
        edit, start, slope, signed, truncated, low, high = self.rules[:, picks]
        change = np.minimum(np.maximum(level, 0), self.highest_level) / 10 * slope
        change = np.where(truncated, np.trunc(change), change)
        change[rng.uniform(count=rounds) < 0.5 * signed] *= -1
        amount = np.minimum(np.maximum(start + change, low), high)
        amount *= np.where(edit == Edit.TranslateX, sizes.width, 1)
        amount *= np.where(edit == Edit.TranslateY, sizes.height, 1)
        edit = edit.astype(np.int64) * (rng.uniform(count=rounds) < self.p)
        return {"edit": edit, "amount": amount}


@functools.lru_cache(maxsize=256)
def parse(text: str) -> TimmPolicy:
    first, *parts = text.strip().split("-")
    options = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 0.0, "inc": 0.0}
    set_name = None
    if first != "rand":
        raise ArgumentError(
            f'a timm string starts with "rand", as "rand-m9-mstd0.5-inc1" does, not {text!r}'
        )
    for part in parts:
        if part.startswith("t"):
            set_name = one_of(f"the name after t in {text!r}", part[1:], _SETS)
        elif (found := re.fullmatch(r"([a-z]+)(\d+(?:\.\d*)?)", part)) and found[1] in options:
            options[found[1]] = float(found[2])
        else:
            raise ArgumentError(
                f"{part!r} in {text!r} must be one of {', '.join(options)} and then a number"
            )
    rules, weights = list(_INCREASING.values() if options["inc"] else _PLAIN), None
    if set_name:
        named = {name: w for w, names in _SETS[set_name].items() for name in names.split()}
        rules = [_NAMED[name] for name in named]
        weights = None if set_name == "3a" else np.array(list(named.values()), np.float64)
    rounds = options["n"]
    most = MAX_ROUNDS if weights is None else len(weights)
    return TimmPolicy(
        rounds=whole(f"n in {text!r}", rounds if rounds % 1 else int(rounds), 0, most),
        level=number(f"m in {text!r}", options["m"]),
        spread=options["mstd"],
        highest_level=number(f"mmax in {text!r}", options["mmax"] or 10, 0, 1000),
        p=probability(f"p in {text!r}", options["p"]),
        rules=np.array(rules, np.float64).T,
        weights=weights,
        edits=frozenset(rule.edit for rule in rules),
    )
