from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.batch.collate import IGNORED_CLASS, fill_that_ignores
from feedline.steps.options import MAX_SIDE, Fill, Filter, Flag
from feedline.steps.step import Check, Params, Probability, Step, with_size
from feedline.util.arguments import whole
from feedline.util.rng import Draws

#: The `corner` of an image that has no partners. The others are 0 to 3, row by row.
ALONE = -1
_GREY = Fill((114.0,), IGNORED_CLASS)


@dataclass(frozen=True)
class Mosaic(Step):
    """Put a sample and three others on a canvas of twice `size`, where they meet at a random point.

    Each image first goes through the steps before this one, and its longer side is resized to
    `size`. The point lies in the middle half of each axis. Objects and masks of all four come
    along, and the other fields are the first sample's. A sample that gets no mosaic is centred on a
    canvas of `size` by `size`.

    Args:
        p: The probability of a mosaic.
        until_epoch: The first epoch without mosaics, counting from 0.
        fill: What the images leave uncovered. Masks get 255, the ignored class, unless it is a dict
            that names them. The default is the same grey whatever range the pixels have.
    """

    size: Annotated[int, Check(whole, 1, MAX_SIDE // 8)] = 640
    p: Probability = 1.0
    _: KW_ONLY
    until_epoch: Annotated[int | None, Check(whole)] = None
    fill: Annotated[Any, Check(fill_that_ignores)] = _GREY
    interpolation: Filter = "bilinear"
    antialias: Flag = True

    def output(self, spec: Spec) -> Spec:
        self.fill.check(spec)
        side = 2 * self.size if self.p == 1 and self.until_epoch is None else None
        return with_size(spec, side, side)

    def applies(self, rng: Draws, epoch: int) -> Any:
        """Which samples get partners. The engine asks before it reads them."""
        is_on = self.until_epoch is None or epoch < self.until_epoch
        return rng.child("apply").uniform() < self.p * is_on

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        """The engine gives each of a sample's images these, with a `corner` of its own."""
        y, x = rng.uniform(self.size / 2, 3 * self.size / 2, count=2).astype(np.int64)
        return {"y": y, "x": x, "corner": np.zeros_like(y)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        """For one of the images. The last op puts it in its place on the canvas."""
        sides, corner = np.array(sizes[:2]), params["corner"]
        sides = -(-sides * self.size // sides.max(0))
        meeting = np.array([params["y"], params["x"]])
        starts = np.where([corner < 2, corner % 2 == 0], meeting - sides, meeting)
        top, left = np.where(corner == ALONE, (self.size - sides) // 2, starts)
        canvas = np.where(corner == ALONE, self.size, 2 * self.size)
        return [
            Resample(sides[0], sides[1], self.interpolation, self.antialias),
            Crop(-top, -left, canvas, canvas, "constant", *self._fill_for(spec)),
        ]

    def _fill_for(self, spec: Spec) -> Fill:
        if self.fill.image != _GREY.image or spec.dtype == "uint8":
            return Fill.of(self.fill)
        black, white = spec.range or (0, 0)  # After Normalize, 0 is the mean colour.
        return Fill((black + (white - black) * _GREY.image[0] / 255,), self.fill.mask)
