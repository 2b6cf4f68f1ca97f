"""The affine warp, and the matrices that it takes."""

from dataclasses import dataclass, replace

import numpy as np

from feedline.ops.op import Op, Param, Sizes
from feedline.util.rng import Floats, Ints


@dataclass(frozen=True, eq=False)
class Warp(Op):
    """An affine warp to `height` by `width` pixels, by Pillow's rules.

    `matrix` has a row (a, b, c, d, e, f) for each sample: the output's point (x, y) comes from
    (a x + b y + c, d x + e y + f) of the input, where the first pixel's centre is (0.5, 0.5).
    """

    matrix: Floats
    height: Param
    width: Param
    filter: str = "nearest"
    fill: Param = 0
    mask_fill: int = 0

    def move(self, sizes: Sizes) -> Sizes:
        if sizes.boxes is None:
            unchanged = self.height is sizes.height and self.width is sizes.width
            return sizes if unchanged else sizes.resized(self.height, self.width, None)
        # A box becomes the upright box around its four corners.
        a, b, c, d, e, f = self.matrix.T[..., None, None]
        x = sizes.boxes[..., [1, 3, 1, 3]] * sizes.width[:, None, None] - c
        y = sizes.boxes[..., [0, 0, 2, 2]] * sizes.height[:, None, None] - f
        determinant = a * e - b * d
        across = (e * x - b * y) / determinant / np.reshape(self.width, (-1, 1, 1))
        down = (a * y - d * x) / determinant / np.reshape(self.height, (-1, 1, 1))
        boxes = np.stack([down.min(-1), across.min(-1), down.max(-1), across.max(-1)], -1)
        # Turning a box that was cropped to a line would give it an area again.
        gone = (sizes.boxes[..., 2:] <= sizes.boxes[..., :2]).any(-1, keepdims=True)
        return sizes.resized(self.height, self.width, np.where(gone, 0, boxes.clip(0, 1)))

    def for_mask(self) -> Op:
        return replace(self, filter="nearest", fill=self.mask_fill)

    def at_scale(self, scale: Ints) -> Op:
        matrix = self.matrix * np.where([0, 0, 1] * 2, scale[:, None], 1)
        return replace(self, matrix=matrix, height=self.height * scale, width=self.width * scale)


def matrices(
    linear: tuple[Param, Param, Param, Param],
    centre: tuple[Param, Param],
    shift: tuple[Param, Param],
) -> Floats:
    """A Warp's matrix from its (a, b, d, e), such that the input's `centre` moves by `shift`.

    Both are (x, y). One of the values must be an array.
    """
    a, b, d, e = linear
    x, y = centre[0] + shift[0], centre[1] + shift[1]
    entries = (a, b, centre[0] - a * x - b * y, d, e, centre[1] - d * x - e * y)
    matrix = np.empty((*np.broadcast(*entries).shape, 6))
    for place, entry in enumerate(entries):
        matrix[..., place] = entry
    return matrix
