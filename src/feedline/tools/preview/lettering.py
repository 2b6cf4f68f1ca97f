"""Users' text on a picture: a font that has its letters, and lines that fit."""

import contextlib
import functools
from typing import Any

from PIL import ImageFont

from feedline.util.wording import printable

_SIZE = 12
# Pillow's own font has only Latin letters. It finds these where the system has them.
_FONT_FILES = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "DroidSansFallbackFull.ttf",
    "FreeSerif.ttf",
    "Arial Unicode.ttf",
)
_NO_LETTER = "\uffff"


def font_for(text: str) -> Any:
    """The first of the fonts that lack the fewest of its letters."""
    return min(_fonts(), key=lambda font: sum(_lacks(font, letter) for letter in set(text)))


def wrapped(text: str, width: int, most: int) -> list[str]:
    """Lines of up to `width` pixels. If `most` of them are too few, the last ends in dots."""
    rest = printable(" ".join(text.split())[: width * most])
    lines: list[str] = []
    while len(lines) < most - 1 and (end := _fitting(rest, width)) < len(rest):
        space = rest.rfind(" ", 0, end + 1)
        end = space if space > 0 else end  # Some scripts have no spaces.
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    if _fitting(rest, width) < len(rest):
        rest = rest[: _fitting(rest, width - _SIZE)] + "…"
    return [*lines, rest]


def _fitting(text: str, width: int) -> int:
    """How many of its first letters fit."""
    font = font_for(text := text[:width])
    ends = range(1, len(text) + 1)
    return next((end - 1 for end in ends if font.getlength(text[:end]) > width), len(text))


@functools.cache
def _fonts() -> list[Any]:
    found = [ImageFont.load_default(_SIZE)]
    for name in _FONT_FILES:
        with contextlib.suppress(OSError):
            found.append(ImageFont.truetype(name, _SIZE))
    return found


@functools.cache
def _lacks(font: Any, letter: str) -> bool:
    """A font draws the same box for every letter that it does not have."""
    return letter != " " and bytes(font.getmask(letter)) == bytes(font.getmask(_NO_LETTER))
