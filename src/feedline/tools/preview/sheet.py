"""A contact sheet: a grid of captioned tiles."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from feedline.tools.preview.lettering import font_for, wrapped
from feedline.util.outputs import require_replaceable

_GAP, _LINE = 6, 16
_PAPER, _INK = (250, 250, 250), (30, 30, 30)
DEMO_SHEET, PREVIEW_SHEET = "feedline-demo.png", "feedline-preview.png"
# An EXIF tag, by which a later sheet knows that it may replace this one.
_SOFTWARE, _MARK = 0x0131, "feedline"
_IGNORED_INDEX = 255
_MASK_OPACITY = 128
_TEXT_LINES = 4
# For keypoints without a side, and for the first and the second of a pair.
_POINT_COLOURS = ("white", "lime", "red")


class Box(NamedTuple):
    #: (ymin, xmin, ymax, xmax) in 0..1.
    corners: Sequence[float]
    label: int = 1
    caption: str = ""


class Tile(NamedTuple):
    #: uint8 RGB, of any size.
    pixels: NDArray[np.uint8]
    #: Each item is a line.
    caption: Sequence[str] = ()
    mask: NDArray[Any] | None = None
    boxes: Sequence[Box] = ()
    #: bool [K, H, W]
    instances: Sequence[Any] = ()
    #: Each is x and y in 0..1, and its place in a pair: 1, 2, or 0 for none.
    points: Sequence[tuple[float, float, int]] = ()
    #: A caption of any length, which is wrapped.
    text: str = ""

    def lines(self, width: int) -> list[str]:
        own = [line for one in self.caption for line in wrapped(one, width, 1)]
        return own + wrapped(self.text, width, _TEXT_LINES) if self.text else own


def contact_sheet(
    rows: Sequence[Sequence[Tile]], side: int = 160, headings: Sequence[str] = ()
) -> Image.Image:
    """Each tile is scaled to fit a square of `side` pixels. `headings` go above the columns."""
    lines = max(len(tile.lines(side)) for tiles in rows for tile in tiles)
    pitch_x, pitch_y = side + _GAP, side + lines * _LINE + _GAP
    top = _GAP + 2 * _LINE * bool(headings)
    size = (_GAP + pitch_x * max(map(len, rows)), top + pitch_y * len(rows))
    sheet = Image.new("RGB", size, _PAPER)
    pen = ImageDraw.Draw(sheet)
    for column, heading in enumerate(headings):
        name, bracket, arguments = heading.partition("(")
        details = "" if arguments == ")" else bracket + arguments
        _write(
            pen, _GAP + column * pitch_x, _GAP, wrapped(name, side, 1) + wrapped(details, side, 1)
        )
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            x, y = _GAP + column * pitch_x, top + row * pitch_y
            picture = _picture(tile, side)
            corner = (x + (side - picture.width) // 2, y + (side - picture.height) // 2)
            sheet.paste(picture, corner)
            _write(pen, x, y + side + 2, tile.lines(side))
    return sheet


def _write(pen: ImageDraw.ImageDraw, x: int, y: int, lines: Sequence[str]) -> None:
    for number, line in enumerate(lines):
        pen.text((x, y + number * _LINE), line, _INK, font_for(line))


def require_sheet_path(path: Path) -> None:
    require_replaceable(path, _is_sheet, "a contact sheet")


def save_sheet(picture: Image.Image, path: Path, format: str | None = None) -> None:
    exif = Image.Exif()
    exif[_SOFTWARE] = _MARK
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, format, exif=exif.tobytes())


def _is_sheet(path: Path) -> bool:
    if path.name in (DEMO_SHEET, PREVIEW_SHEET):
        return True
    try:
        with Image.open(path) as picture:
            return picture.getexif().get(_SOFTWARE) == _MARK
    except (OSError, Image.DecompressionBombError):
        return False


def _picture(tile: Tile, side: int) -> Image.Image:
    picture = Image.fromarray(tile.pixels)
    scale = side / max(picture.size)
    width, height = size = (
        max(round(picture.width * scale), 1),
        max(round(picture.height * scale), 1),
    )
    # Small images are enlarged without smoothing, to show their real pixels.
    nearest = Image.Resampling.NEAREST
    picture = picture.resize(size, nearest if scale > 1 else Image.Resampling.BILINEAR)
    if tile.mask is not None:
        mask = np.asarray(Image.fromarray(tile.mask.astype(np.int32)).resize(size, nearest))
        indices, places = np.unique(mask, return_inverse=True)
        tints = [(*_colour(index), _MASK_OPACITY * bool(index)) for index in indices.tolist()]
        overlay = Image.fromarray(np.array(tints, np.uint8)[places.reshape(mask.shape)])
        picture.paste(overlay, mask=overlay)
    for number, instance in enumerate(tile.instances, 1):
        opacity = Image.fromarray(instance * np.uint8(_MASK_OPACITY)).resize(size, nearest)
        picture.paste(_colour(number), mask=opacity)
    pen = ImageDraw.Draw(picture)
    for corners, label, caption in tile.boxes:
        top, left, bottom, right = np.multiply(corners, [height - 1, width - 1] * 2).tolist()
        pen.rectangle((left, top, right, bottom), outline=_colour(label), width=2)
        (line,) = wrapped(caption, side, 1)
        pen.text(
            (left + 3, top + 1), line, "white", font_for(line), stroke_width=1, stroke_fill=_INK
        )
    for x, y, place in tile.points:
        pen.circle((x * width, y * height), 2.5, _POINT_COLOURS[place], _INK)
    return picture


def _colour(index: int) -> tuple[int, ...]:
    """Steps of the golden angle keep near indices far apart in hue."""
    if index == _IGNORED_INDEX or index < 0:
        return (255, 255, 255)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.9, 1))
