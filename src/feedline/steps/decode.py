from dataclasses import dataclass
from typing import Annotated, Any

from feedline.codecs import DEFAULT_MAX_PIXELS, Conversion
from feedline.codecs.conversion import KEEP_THE_BANDS
from feedline.errors import ArgumentError
from feedline.ops.op import Op, Sizes
from feedline.ops.values import Channels, Draft
from feedline.spec import Spec
from feedline.steps.options import Flag
from feedline.steps.step import Check, Params, Refusal, Step
from feedline.util.arguments import number, one_of, several, whole

#: The defaults under which stores and loader states of format version 1 may have been written.
FIRST_DEFAULTS: dict[str, Any] = {"exif": False, "background": None}


@dataclass(frozen=True)
class Decode(Step):
    """Turn an image file into the pixels that a viewer shows. Arrays and Pillow images pass too.

    An image of more than 8 bits keeps them, as floats on 0..255, if the pipeline ends in floats.

    Args:
        channels: 3 for RGB, 1 for grey, 4 for RGBA, or "all" for every band that the image has.
        exif: "auto" turns the image upright as its EXIF tag says, and tells from the size of its
            mask or the stated size of its boxes whether those must turn too. True always turns
            them, "image" never does, and False leaves all as stored.
        max_pixels: A file whose header states more is refused.
        background: What shows through transparent pixels: a grey level or (red, green, blue) on
            0..255. None drops the alpha channel instead.
        white: The value of white in images of more than 8 bits, such as 4095.
        draft: Decode a JPEG at 1/2, 1/4 or 1/8 of its size where the next resize shrinks it at
            least that much. This is faster and approximate. Only pixel values change.
    """

    channels: Annotated[int | str, Check(one_of, (1, 3, 4, "all"))] = 3
    exif: Annotated[bool | str, Check(one_of, ("auto", False, True, "image"))] = "auto"
    max_pixels: Annotated[int, Check(whole, 1)] = DEFAULT_MAX_PIXELS
    background: Any = 255
    white: Annotated[float | None, Check(number, 1e-30)] = None
    draft: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.background is not None:
            levels = tuple(whole("background", level, 0, 255) for level in several(self.background))
            if len(levels) not in (1, 3):
                raise ArgumentError(f"background is one number or three, not {self.background!r}")
            self.settle(background=levels[0] if len(set(levels)) == 1 else levels)

    @property
    def conversion(self) -> Conversion:
        background = None if self.background is None else several(self.background)
        channels = 3 if self.channels == 1 else self.channels
        return Conversion(channels, self.exif, self.max_pixels, background, self.white)

    def output(self, spec: Spec) -> Spec:
        count = None if isinstance(self.channels, str) else self.channels
        if spec.is_encoded:
            return Spec([None, None, count], "uint8")
        height, width, bands = spec.shape
        if count and bands not in (None, 1, 3, count):
            raise Refusal(f"grey or RGB and not {bands} bands", f"{KEEP_THE_BANDS}.")
        # Pillow images, whose sizes are not known beforehand, may bring an alpha channel.
        count = count or (height and bands)
        stated = (0, self.white) if self.white else None
        return Spec([height, width, count], spec.dtype, spec.range or stated, centred=spec.centred)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        ops: list[Op] = [Draft()] if self.draft and spec.is_encoded else []
        if isinstance(self.channels, str) or spec.shape[2:] == (self.channels,):
            return ops
        return [*ops, Channels(self.channels, (self.output(spec).range or (0, 1))[1])]
