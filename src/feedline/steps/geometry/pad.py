from dataclasses import dataclass
from typing import Any

from feedline.ops.geometry import Crop
from feedline.ops.op import Op, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.options import BORDERS, MAX_SIDE, NO_FILL, Fill, margins
from feedline.steps.step import Params, Refusal, Step, with_size
from feedline.util.arguments import one_of


@dataclass(frozen=True)
class Pad(Step):
    """Add a border. Negative padding crops.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    padding: Any
    fill: Any = NO_FILL
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.settle(
            padding=margins("padding", self.padding, -MAX_SIDE),
            fill=Fill.of(self.fill),
            padding_mode=one_of("padding_mode", self.padding_mode, BORDERS),
        )

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        if None in spec.shape[:2]:
            return with_size(spec, None, None)
        height, width = _padded(self.padding, *spec.shape[:2])
        if min(height, width) < 1:
            raise Refusal("more pixels than it crops")
        return with_size(spec, height, width)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        parts = [self.padding]
        if min(self.padding) < 0 < max(self.padding) and self.padding_mode != "constant":
            # What is cropped away must not come back in the border.
            parts = [tuple(end(0, side) for side in self.padding) for end in (min, max)]
        cause = f"{self} leaves nothing of its {{height}}x{{width}} pixels."
        ops: list[Op] = []
        height, width = sizes.height, sizes.width
        for part in parts:
            height, width = _padded(part, height, width)
            ops.append(Refuse(cause, when=(height < 1) | (width < 1)))
            height, width = height.clip(1), width.clip(1)
            ops.append(Crop(-part[1], -part[0], height, width, self.padding_mode, *self.fill))
        return ops


def _padded(padding: tuple[int, ...], height: Any, width: Any) -> tuple[Any, Any]:
    left, top, right, bottom = padding
    return height + top + bottom, width + left + right
