"""A contact sheet: a grid of captioned tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_GAP, _CAPTION = 6, 18
_PAPER, _INK = (250, 250, 250), (30, 30, 30)


class Tile(NamedTuple):
    #: uint8 RGB, of any size.
    pixels: NDArray[np.uint8]
    caption: str = ""


def contact_sheet(rows: Sequence[Sequence[Tile]], side: int = 160) -> Image.Image:
    """Each tile is scaled to fit a square of `side` pixels."""
    pitch_x, pitch_y = side + _GAP, side + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (_GAP + pitch_x * max(map(len, rows)), _GAP + pitch_y * len(rows)), _PAPER
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for row, tiles in enumerate(rows):
        for column, (pixels, caption) in enumerate(tiles):
            x, y = _GAP + column * pitch_x, _GAP + row * pitch_y
            picture = _fitted(Image.fromarray(pixels), side)
            sheet.paste(
                picture, (x + (side - picture.width) // 2, y + (side - picture.height) // 2)
            )
            caption = " ".join(caption.split())[:side]
            while pen.textlength(caption, font) > side:
                caption = caption[:-2] + "…"
            pen.text((x, y + side + 2), caption, _INK, font)
    return sheet


def _fitted(picture: Image.Image, side: int) -> Image.Image:
    scale = side / max(picture.size)
    size = (max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))
    # Small images are enlarged without smoothing, to show their real pixels.
    return picture.resize(
        size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    )
