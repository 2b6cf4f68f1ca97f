from dataclasses import dataclass
from typing import Any

from feedline.ops.op import Op, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.options import height_and_width
from feedline.steps.step import Params, Refusal, Step, with_size

_REMEDY = "Resize or crop it first."


@dataclass(frozen=True)
class RequireSize(Step):
    """Change nothing, and treat an image of any other size as a bad sample."""

    size: Any

    def __post_init__(self) -> None:
        self.settle(size=height_and_width("size", self.size))

    def output(self, spec: Spec) -> Spec:
        if None not in spec.shape[:2] and spec.shape[:2] != self.size:
            raise Refusal("{}x{} pixels".format(*self.size), _REMEDY)
        return with_size(spec, *self.size)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        height, width = self.size
        cause = f"it has {{height}}x{{width}} pixels, not {height}x{width}. {_REMEDY}"
        return [Refuse(cause, when=(sizes.height != height) | (sizes.width != width))]
