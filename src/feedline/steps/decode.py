from dataclasses import dataclass

import numpy as np

from feedline.arguments import one_of, whole
from feedline.imaging import DEFAULT_MAX_PIXELS
from feedline.ops.geometry import Flip, Mirror, Transpose
from feedline.ops.op import Op, Sizes
from feedline.ops.values import Channels
from feedline.rng import Ints
from feedline.spec import Spec
from feedline.steps.step import Params, Refusal, Step

# By EXIF orientation, in the order applied.
_TURNS = {
    turn: np.isin(np.arange(9), orientations)
    for turn, orientations in {
        Transpose: (5, 6, 7, 8),
        Flip: (3, 4, 7, 8),
        Mirror: (2, 3, 6, 7),
    }.items()
}


@dataclass(frozen=True)
class Decode(Step):
    """Turn an image file into uint8 pixels, equal to Pillow's. Pixels pass through.

    Args:
        channels: 3 for RGB, 1 for grey. Alpha is dropped.
        exif: Turn the image upright, with its boxes and mask, as its EXIF tag says.
            "image" turns it alone, for boxes and masks that were drawn on the upright image.
        max_pixels: A file whose header states more is refused.
    """

    channels: int = 3
    exif: bool | str = False
    max_pixels: int = DEFAULT_MAX_PIXELS

    def __post_init__(self) -> None:
        self.settle(
            channels=one_of("channels", self.channels, (1, 3)),
            exif=one_of("exif", self.exif, (False, True, "image")),
            max_pixels=whole("max_pixels", self.max_pixels, 1),
        )

    def output(self, spec: Spec) -> Spec:
        if spec.is_encoded:
            return Spec([None, None, self.channels], "uint8")
        if (spec.shape[2] or 0) > 4:
            raise Refusal("files, or up to 4 channels", "Leave Decode out to keep them all.")
        return Spec([*spec.shape[:2], self.channels], spec.dtype, spec.range)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        if not spec.is_encoded:
            return [] if spec.shape[2] == self.channels else [Channels(self.channels)]
        return [Channels(self.channels), *(exif_turns(sizes.orientation) if self.exif else ())]


def exif_turns(orientation: Ints) -> list[Op]:
    return [turn(when=table[orientation]) for turn, table in _TURNS.items()]
