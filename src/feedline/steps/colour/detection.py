"""The colour changes of SSD and YOLO."""

from dataclasses import dataclass
from typing import Annotated, Any

from feedline.ops.colour import Base, Blend, Hue, Permute, ScaleHsv
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.colour.adjust import ColourStep
from feedline.steps.colour.values import known_range
from feedline.steps.step import Check, Params, Probability
from feedline.util.arguments import interval
from feedline.util.rng import Draws

_Factors = Annotated[Any, Check(interval, 0)]


@dataclass(frozen=True)
class RandomPhotometricDistort(ColourStep):
    """Change brightness, contrast, saturation, hue and the order of the channels.

    Each change happens with probability `p`, by an amount from its range. Half of the time the
    contrast changes after the hue.
    """

    brightness: _Factors = (0.875, 1.125)
    contrast: _Factors = (0.5, 1.5)
    saturation: _Factors = (0.5, 1.5)
    hue: Annotated[Any, Check(interval, -0.5, 0.5)] = (-0.05, 0.05)
    p: Probability = 0.5

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        names = ("brightness", "contrast", "saturation", "hue")
        return {
            **{name: rng.uniform(*getattr(self, name)) for name in names},
            "order": rng.uniform(count=3).argsort(0).T,
            "apply": rng.uniform(count=5) < self.p,
            "contrast_first": rng.uniform() < 0.5,
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        brightens, contrasts, saturates, turns, permutes = params["apply"]
        first, value_range = params["contrast_first"], known_range(spec)

        def blend(base: Base, name: str, when: Any) -> Op:
            return Blend(base, params[name], value_range[0], value_range, when=when)

        return [
            blend(Base.CONSTANT, "brightness", brightens),
            blend(Base.MEAN, "contrast", contrasts & first),
            blend(Base.GREY, "saturation", saturates),
            Hue(params["hue"], when=turns),
            blend(Base.MEAN, "contrast", contrasts & ~first),
            Permute(params["order"], when=permutes),
        ]


@dataclass(frozen=True)
class RandomHSV(ColourStep):
    """Change hue, saturation and value by random amounts, as YOLO models are trained.

    The hue turns by up to `hue` full circles either way. The saturation is multiplied by a factor
    from 1 - `saturation` to 1 + `saturation`, and likewise the value.
    """

    hue: Probability = 0.015
    saturation: Probability = 0.7
    value: Probability = 0.4

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {
            "hue": rng.uniform(-self.hue, self.hue),
            "saturation": 1 + rng.uniform(-self.saturation, self.saturation),
            "value": 1 + rng.uniform(-self.value, self.value),
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        scale = ScaleHsv(params["saturation"], params["value"], known_range(spec))
        return [scale, Hue(params["hue"])] if self.hue else [scale]
