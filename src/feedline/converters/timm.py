"""Native steps for timm's own transforms."""

import math
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.steps.choice import RandomChoice
from feedline.steps.colour.filters import RandomErasing
from feedline.steps.geometry.crop import CenterCrop, Pad
from feedline.steps.geometry.fit import ResizeToFit
from feedline.steps.geometry.random_window import RandomResizedCrop
from feedline.steps.options import filter_name
from feedline.steps.policies.torchvision import RandAugment
from feedline.steps.step import Step
from feedline.util.arguments import several

#: What a RandAugment's string may say about its set of edits.
_SETS = ("", "-inc1", "-t3a", "-t3aw", "-tweights")


def steps_for(transform: Any) -> list[Step]:
    """Raises ArgumentError where no step does all that the transform does."""
    name = type(transform).__name__
    if name == "RandomResizedCropAndInterpolation":
        size, scale, ratio = transform.size, transform.scale, transform.ratio
        modes = several(transform.interpolation)
        return _one_of([RandomResizedCrop(size, scale, ratio, mode) for mode in modes])
    if (
        name == "ResizeKeepRatio"
        and transform.longest in (0, 1)
        and not (transform.random_scale_prob or transform.random_aspect_prob)
    ):
        size, modes = transform.size, several(transform.interpolation)
        return _one_of([ResizeToFit(size, not transform.longest, mode) for mode in modes])
    if name == "CenterCropOrPad" and transform.padding_mode == "constant":
        return [CenterCrop(transform.size, transform.fill)]
    if name == "TrimBorder":
        return [Pad(-transform.border_size)]
    if (
        name == "RandomErasing"
        and transform.min_count == transform.max_count == 1
        and not transform.rand_color
    ):
        scale, ratio = (transform.min_area, transform.max_area), np.exp(transform.log_aspect_ratio)
        value = "random" if transform.per_pixel else 0
        return [RandomErasing(transform.probability, scale, ratio, value)]
    if name == "RandAugment":
        return [_rand_augment(transform)]
    raise ArgumentError("it has no step")


def _one_of(steps: list[Step]) -> list[Step]:
    return steps if len(steps) == 1 else [RandomChoice(steps)]


def _rand_augment(policy: Any) -> Step:
    """timm does not keep the string that a policy was made from, so this works it out again."""
    from timm.data.auto_augment import rand_augment_transform

    def edits(one: Any) -> Any:
        return [op.name for op in one.ops], several(one.choice_weights)

    named = [
        text for text in _SETS if edits(rand_augment_transform(f"rand{text}")) == edits(policy)
    ]
    settings = [
        (
            op.magnitude,
            op.magnitude_std,
            op.magnitude_max,
            op.prob,
            op.kwargs,
            op.hparams.get("translate_pct", 0.45),
        )
        for op in policy.ops
    ]
    if not named or any(own != settings[0] for own in settings) or settings[0][-1] != 0.45:
        raise ArgumentError("no string describes it")
    level, spread, highest, p, drawing, _ = settings[0]
    if 100 < spread < math.inf:
        raise ArgumentError("in a string, such a deviation means a uniform level")
    text = f"rand-m{level:g}-n{policy.num_layers}-p{p:g}-mstd{min(spread, 101):g}"
    text += f"-mmax{highest:g}" if highest else ""
    filters = sorted(filter_name("interpolation", mode) for mode in several(drawing["resample"]))
    interpolation = "random" if filters == ["bicubic", "bilinear"] else "+".join(filters)
    return RandAugment(text + named[0], interpolation=interpolation, fill=drawing["fillcolor"])
