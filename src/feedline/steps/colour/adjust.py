"""Steps that change colours."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.ops.colour import Base, Blend, Hue, Solarize
from feedline.ops.op import Op, Sizes
from feedline.ops.values import Channels
from feedline.spec import Spec
from feedline.steps.colour.values import known_range
from feedline.steps.step import Check, Params, Probability, Refusal, Sometimes, Step
from feedline.util.arguments import interval, number, one_of, several
from feedline.util.rng import Draws

_BASES = {"brightness": Base.CONSTANT, "contrast": Base.MEAN, "saturation": Base.GREY}


def require_grey_or_rgb(spec: Spec) -> None:
    if spec.shape[2] not in (None, 1, 3):
        raise Refusal("1 or 3 channels", "Decode() gives RGB, and a Map can pick some bands.")


class ColourStep(Step):
    """Takes grey or RGB images whose black and white are known."""

    def output(self, spec: Spec) -> Spec:
        require_grey_or_rgb(spec)
        known_range(spec)
        return spec


def _spread(
    name: str, value: Any, neutral: float, low: float, high: float
) -> tuple[float, float] | None:
    if len(several(value)) == 1:
        reach = number(name, several(value)[0], 0, high)
        value = (max(neutral - reach, low), neutral + reach)
    ends = interval(name, value, low, high)
    return None if ends == (neutral, neutral) else ends


_Factors = Annotated[Any, Check(_spread, 1, 0, np.inf)]


@dataclass(frozen=True)
class ColorJitter(ColourStep):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is the range of its factor, or a number s for (1 - s, 1 + s). Hue is a shift in full
    circles, up to 0.5, and s means (-s, s).
    """

    brightness: _Factors = None
    contrast: _Factors = None
    saturation: _Factors = None
    hue: Annotated[Any, Check(_spread, 0, -0.5, 0.5)] = None

    @property
    def _names(self) -> list[str]:
        return [name for name in (*_BASES, "hue") if getattr(self, name)]

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        """An amount for each change, and a number for each that sorts them into their order."""
        amounts = {name: rng.uniform(*getattr(self, name)) for name in self._names}
        return {**amounts, "turn": rng.uniform(count=4)[: len(amounts)]}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        # The blends run in each sample's own order, with the hue in one of the gaps around them.
        names, value_range = [name for name in self._names if name != "hue"], known_range(spec)
        turns = params["turn"][: len(names)]
        blends: list[Op] = []
        if names:
            order = turns.argsort(0)
            bases = np.array([_BASES[name] for name in names])[order]
            factors = np.array([params[name] for name in names])[order, np.arange(order.shape[1])]
            blends = [
                Blend(base, factor, value_range[0], value_range)
                for base, factor in zip(bases, factors, strict=True)
            ]
        if not self.hue:
            return blends
        gap = (turns < params["turn"][-1]).sum(0)
        ops: list[Op] = [Hue(params["hue"], when=gap == 0)]
        for place, blend in enumerate(blends, 1):
            ops += [blend, Hue(params["hue"], when=gap == place)]
        return ops


@dataclass(frozen=True)
class Grayscale(Step):
    """Convert to grey, in one channel or in three equal ones."""

    num_output_channels: Annotated[int, Check(one_of, (1, 3))] = 1

    def output(self, spec: Spec) -> Spec:
        require_grey_or_rgb(spec)
        shape = [*spec.shape[:2], self.num_output_channels]
        return Spec(shape, spec.dtype, spec.range, centred=spec.centred)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Channels(1), Channels(3)] if self.num_output_channels == 3 else [Channels(1)]


@dataclass(frozen=True)
class RandomGrayscale(Sometimes):
    """Convert to grey with probability `p`, keeping the number of channels."""

    p: Probability = 0.1

    def output(self, spec: Spec) -> Spec:
        require_grey_or_rgb(spec)
        return spec

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        when, channels = params["apply"], spec.shape[2]
        if channels is None:
            return [Blend(Base.GREY, 0, 0, (-np.inf, np.inf), when=when)]
        return [Channels(1, when=when), Channels(channels, when=when)]


@dataclass(frozen=True)
class RandomSolarize(Step):
    """With probability `p`, invert the values from `threshold` up, given on the image's scale."""

    threshold: Annotated[float, Check(number)]
    p: Probability = 0.5

    def output(self, spec: Spec) -> Spec:
        white = known_range(spec)[1]
        if self.threshold > white and spec.dtype != "uint8":
            raise Refusal(
                f"values that reach {self.threshold:g}",
                f"Give threshold on the image's scale, on which white is {white:g}.",
            )
        return spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"apply": rng.uniform() < self.p}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return [Solarize(self.threshold, known_range(spec), when=params["apply"])]
