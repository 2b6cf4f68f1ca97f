"""Keeps Normalize from running on values of the wrong scale."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.errors import SpecError
from feedline.plan.chain import Chain, Link
from feedline.plan.check import check
from feedline.spec import Spec
from feedline.steps.colour.values import Normalize, Standardize, SubtractMean, ToDtype
from feedline.steps.python import Map
from feedline.util.rng import Key

#: A step's number and key, which together tell it from all others.
Place = tuple[str, Key]

_UNKNOWN = Spec([None, None, None], "float32")


class ScaleUse(NamedTuple):
    """What some steps would make of floats whose range nobody has stated."""

    #: The step that would take them to lie on 0..1.
    unit_reader: Link | None = None
    #: Whether their scale makes any difference.
    matters: bool = False


def scale_use(chain: Chain) -> ScaleUse:
    reader = next(filter(None, map(_unit_reader, chain.paths())), None)
    matters = any(isinstance(step, Normalize | ToDtype) for step in chain.every_step())
    return ScaleUse(reader, matters or any(map(_needs_a_range, chain.paths())))


def scale_uses(chain: Chain) -> dict[Place, ScaleUse]:
    """For what follows each function."""
    own = {
        (link.number, link.key): scale_use(replace(chain, links=chain.links[place:]))
        for place, link in enumerate(chain.links, 1)
        if isinstance(link.step, Map)
    }
    return own | {place: use for view in chain.views for place, use in scale_uses(view).items()}


def require_unit_scale(image: NDArray[Any], reader: Link, origin: str, remedy: str) -> None:
    """The bounds leave room for added noise and for a filter's overshoot.

    `remedy` says where `value_range` is to be passed.
    """
    low, high, mean = image.min(), image.max(), image.mean()
    is_centred = mean < -0.25 or (low < -0.5 and np.mean(image < -0.5) > 0.1)
    if high > 8 or mean > 1.5 or is_centred:
        advice = "If they are normalised already, leave that step out. Otherwise say"
        raise SpecError(
            f"{reader.label} takes floats of unknown range to lie on 0..1, but {origin} run from "
            f"{low:g} to {high:g}. {advice if is_centred else 'Say'} what black and white are, "
            + remedy.format("value_range=(-1, 1)" if is_centred else "value_range=(0, 255)")
        )


def scale_kept(given: NDArray[Any], result: NDArray[Any]) -> str | None:
    """What a function has made of floats on 0..255: "same", "unit", "unclear", or None if black."""
    before, after = float(given.max()), float(result.max())
    if before <= 0 or not result.any():
        return None
    ratio = after / before
    if ratio > 1 / 8 and (after > 1.01 or 0.9 < ratio < 1.1) and result.mean() >= 0:
        return "same"
    ratios = np.array([ratio, result.mean() / given.mean()]) * 255
    return "unit" if ((ratios > 1 / 4) & (ratios < 2)).all() else "unclear"


def _unit_reader(links: tuple[Link, ...]) -> Link | None:
    for link in links:
        step = link.step
        if isinstance(step, Normalize) and step.has_unit_constants:
            return link
        if isinstance(step, ToDtype) and step.needs_uint8:
            return link if step.scale else None
        if isinstance(step, Map | Normalize | Standardize | SubtractMean):
            break
    return None


def _needs_a_range(links: tuple[Link, ...]) -> bool:
    try:
        check(Chain(tuple(link for link in links if not isinstance(link.step, Map))), _UNKNOWN)
    except SpecError:
        return True
    return False
