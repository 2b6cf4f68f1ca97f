"""RandAugment and AutoAugment as the tensorflow/models repository has them."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from feedline.ops.filters import Erase
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.colour.adjust import require_grey_or_rgb
from feedline.steps.options import MAX_SIDE, Fill
from feedline.steps.policies.edits import FACTORS, MAX_ROUNDS, Edit, by_edit, edit_ops
from feedline.steps.policies.torchvision import pairs_table, pick_pair
from feedline.steps.step import Check, Params, Refusal, Step
from feedline.util.arguments import number, whole
from feedline.util.rng import Draws, Floats, Ints

_V0 = pairs_table("""
    Equalize .8 1, ShearY .8 4; Color .4 9, Equalize .6 3; Color .4 1, Rotate .6 8;
    Solarize .8 3, Equalize .4 7; Solarize .4 2, Solarize .6 2; Color .2 0, Equalize .8 8;
    Equalize .4 8, SolarizeAdd .8 3; ShearX .2 9, Rotate .6 8; Color .6 1, Equalize 1 2;
    Invert .4 9, Rotate .6 0; Equalize 1 9, ShearY .6 3; Color .4 7, Equalize .6 0;
    Posterize .4 6, AutoContrast .4 7; Solarize .6 8, Color .6 9; Solarize .2 4, Rotate .8 9;
    Rotate 1 7, TranslateY .8 9; ShearX 0 0, Solarize .8 4; ShearY .8 0, Color .6 4;
    Color 1 0, Rotate .6 2; Equalize .8 4, Equalize 0 8; Equalize 1 4, AutoContrast .6 2;
    ShearY .4 7, SolarizeAdd .6 7; Posterize .8 2, Solarize .6 10; Solarize .6 8, Equalize .6 1;
    Color .8 6, Rotate .4 5
""")
_CUTOUT = len(Edit)
_PICKS = np.setdiff1d([*Edit, _CUTOUT], [Edit.GaussianBlur])
_AT_LEVEL_10 = by_edit(
    {Edit.ShearX: 0.3, Edit.ShearY: 0.3, Edit.Rotate: 30, **dict.fromkeys(FACTORS, 1.8)}
    | {Edit.Posterize: 4, Edit.Solarize: 256, Edit.SolarizeAdd: 110}
)
_GREY = 128
_Pixels = Annotated[float, Check(number, 0, MAX_SIDE)]


class _Policy(Step):
    translate: float
    fill: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fill != _GREY:
            self.settle(fill=Fill.of(self.fill))

    def output(self, spec: Spec) -> Spec:
        require_grey_or_rgb(spec)
        if spec.range != (0, 255):
            raise Refusal("values from 0 to 255", "Move it before the step that rescales.")
        Fill.of(self.fill).check(spec)
        return spec

    def amounts(self, edit: Ints, level: Any, rng: Draws) -> Floats:
        """What `edit_ops` takes for levels from 0 to 10."""
        slides = (edit == Edit.TranslateX) | (edit == Edit.TranslateY)
        amount = level / 10 * np.where(slides, self.translate, _AT_LEVEL_10[edit])
        amount = np.where(edit >= Edit.Posterize, np.floor(amount), amount)
        amount += 0.1 * ((edit >= Edit.Brightness) & (edit <= Edit.Sharpness))
        # TensorFlow shifts a byte by 7 bits at most, so one bit always stays.
        amount += (edit == Edit.Posterize) & (amount == 0)
        negative = (edit <= Edit.Rotate) & (rng.uniform(count=len(edit)) < 0.5)
        signed: Floats = np.where(negative, -amount, amount)
        return signed

    def edits(self, edit: Ints, amount: Floats, sizes: Sizes) -> list[Op]:
        fill, filters = Fill.of(self.fill), {"nearest": True}
        return edit_ops(edit, amount, [Edit.SolarizeAdd], sizes, (0, 255), filters, fill, 0.5)


@dataclass(frozen=True)
class TFRandAugment(_Policy):
    """Apply `num_ops` edits, each picked uniformly from 16 and none, at a magnitude up to 10.

    `translate` is a shift, and `cutout` half a covered square's side, in pixels at magnitude 10.
    """

    num_ops: Annotated[int, Check(whole, 1, MAX_ROUNDS)] = 2
    magnitude: Annotated[float, Check(number, 0, 10)] = 10.0
    translate: _Pixels = 100.0
    cutout: _Pixels = 40.0
    fill: Any = _GREY

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        pick = _PICKS[rng.below(len(_PICKS), count=self.num_ops)]
        edit = np.where(pick == _CUTOUT, Edit.Identity, pick)
        return {
            "edit": edit,
            "amount": self.amounts(edit, self.magnitude, rng),
            "cuts": pick == _CUTOUT,
            "y": rng.below(sizes.height, count=self.num_ops),
            "x": rng.below(sizes.width, count=self.num_ops),
        }

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        half, fill = int(self.magnitude / 10 * self.cutout), Fill.of(self.fill).image
        ops: list[Op] = []
        for turn, cuts in enumerate(params["cuts"]):
            ops += self.edits(params["edit"][turn, None], params["amount"][turn, None], sizes)
            top, left = params["y"][turn] - half, params["x"][turn] - half
            ops.append(Erase(top, left, 2 * half, 2 * half, fill, when=cuts))
        return ops


@dataclass(frozen=True)
class TFAutoAugment(_Policy):
    """Apply one of the 25 pairs of edits of policy v0. `translate` is a shift at magnitude 10."""

    translate: _Pixels = 250.0
    fill: Any = _GREY

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        edit, level = pick_pair(_V0, rng)
        return {"edit": edit, "amount": self.amounts(edit, level, rng)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        return self.edits(params["edit"], params["amount"], sizes)
