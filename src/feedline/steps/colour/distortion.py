from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.ops.colour import Base, Blend, Hue, Lift, Saturate
from feedline.ops.op import Op, Sizes
from feedline.ops.values import Linear, ToBytes
from feedline.spec import Spec, ValueRange
from feedline.steps.colour.adjust import ColourStep
from feedline.steps.colour.values import known_range, rounding
from feedline.steps.step import Check, Params
from feedline.util.arguments import interval, number, one_of, several
from feedline.util.rng import Draws

_NAMES = {"B": "brightness", "C": "contrast", "S": "saturation", "H": "hue"}
_BLENDS = {"B": Base.CONSTANT, "C": Base.MEAN, "S": Base.GREY}
_UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class ColorDistortion(ColourStep):
    """Change brightness, contrast, saturation and hue by random amounts, as `tf.image` does.

    Each is the range of its amount, or a number s: (1 - s, 1 + s) for a factor and (-s, s) for a
    shift. uint8 goes to floats and back once, as in `convert_image_dtype`.

    Args:
        style: Under "tf", brightness is a shift, as a share of the way from black to white;
            contrast is about each channel's mean, and saturation is HSV's. Under "torch", all
            three are factors, which blend with black, the mean grey and the pixel's grey.
        order: "random", or the orders to pick from, each of initials as in "BSHC".
        clip: Clamp to the range after "each" change, at the "end", or None for never.
    """

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0
    style: Annotated[str, Check(one_of, ("tf", "torch"))] = "tf"
    order: Any = "random"
    clip: Annotated[str | None, Check(one_of, ("each", "end", None))] = "each"

    def __post_init__(self) -> None:
        super().__post_init__()
        for letter, name in _NAMES.items():
            self.settle(**{name: self._amounts(letter, getattr(self, name))})
        if self.order != "random":
            self.settle(order=several(self.order))
            if not self.order or any(sorted(str(o)) != sorted(self._letters) for o in self.order):
                raise ArgumentError(
                    f'order must be "random", or name each of {self._letters!r} once in every '
                    f"order, not {self.order}"
                )

    def _amounts(self, letter: str, value: Any) -> ValueRange | int:
        name, shifts = _NAMES[letter], letter == "H" or (letter == "B" and self.style == "tf")
        high = 0.5 if letter == "H" else np.inf
        if len(several(value)) != 1:
            return interval(name, value, -high if shifts else 0, high)
        capped = self.style == "tf" and not shifts
        if not (spread := number(name, several(value)[0], 0, 1 if capped else high)):
            return 0
        return (-spread, spread) if shifts else (max(1 - spread, 0), 1 + spread)

    @property
    def _letters(self) -> str:
        return "".join(letter for letter, name in _NAMES.items() if getattr(self, name))

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        if not (letters := self._letters):
            return {}
        amounts = {letter: rng.uniform(*getattr(self, _NAMES[letter])) for letter in letters}
        if self.order == "random":
            turns = rng.uniform(count=len(letters)).argsort(0)
        else:
            orders = np.array([[letters.index(c) for c in order] for order in self.order])
            turns = orders[rng.below(len(orders))].T
        return {"amounts": amounts, "turns": turns}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if not params:
            return []
        black, white = scale = (0.0, 1.0) if spec.dtype == "uint8" else known_range(spec)
        ops: list[Op] = []
        for turn, picks in enumerate(params["turns"]):
            last = turn == len(params["turns"]) - 1
            clips = self.clip == "each" or (self.clip == "end" and last)
            bounds = scale if clips else _UNBOUNDED
            for place, (letter, amount) in enumerate(params["amounts"].items()):
                if self.order != "random" and all(order[turn] != letter for order in self.order):
                    continue
                when = picks == place
                if letter == "H":
                    ops.append(Hue(amount, when=when))
                    # A turn of hue stays within its input's range, which may not be clipped yet.
                    if clips and self.clip == "end":
                        ops.append(Lift(0, np.inf, bounds, when=when))
                elif self.style == "torch":
                    ops.append(Blend(_BLENDS[letter], amount, black, bounds, when=when))
                elif letter == "B":
                    ops.append(Lift(amount * (white - black), np.inf, bounds, when=when))
                elif letter == "C":
                    ops.append(Blend(Base.CHANNEL_MEAN, amount, 0, bounds, when=when))
                else:
                    ops.append(Saturate(amount, black, bounds, when=when))
        if spec.dtype == "uint8":
            back = [Linear(gain=255, when=sizes.deep), ToBytes(255.5, when=~sizes.deep)]
            return [Linear(gain=1 / 255), *ops, *back]
        return ops + rounding(spec.dtype)
