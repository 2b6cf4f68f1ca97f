"""The arguments `palette`, `mask_ids` and `other_pixels`, which give masks their class numbers."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any

from feedline.codecs.mask_tables import MaskTable
from feedline.data.classes import read_names
from feedline.errors import ArgumentError, FormatError
from feedline.formats.tables.text import read_table
from feedline.io import fs
from feedline.util.arguments import one_of, several, whole
from feedline.util.wording import words_of

OPTIONS = frozenset({"palette", "mask_ids", "other_pixels"})
PALETTE_FILE = r".*(class_dict|label_?colou?rs|colou?r_?map|labelmap|palette).*\.(csv|txt)"
IGNORED = 255

_LARGEST = 1 << 24
_CITYSCAPES = {7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"}
_CITYSCAPES |= {19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain"}
_CITYSCAPES |= {23: "sky", 24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus"}
_CITYSCAPES |= {31: "train", 32: "motorcycle", 33: "bicycle"}
_COLOUR = re.compile(r"(?<![\w.])(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?![\s,;]*\d)")

Names = tuple[str, ...] | None


def mask_table(options: Mapping[str, Any], folder: str) -> tuple[MaskTable | None, Names]:
    """Also the names of the classes, where they are known. A file is relative to `folder`."""
    palette, ids, other = (options.get(key) for key in ("palette", "mask_ids", "other_pixels"))
    other = None if other is None else _class("other_pixels", other)
    colours, names = _palette(palette, folder) if palette is not None else ({}, None)
    if ids is None:
        if other is not None and not colours:
            raise ArgumentError("other_pixels= needs palette= or mask_ids=")
        return (MaskTable(colours, True, other) if colours else None), names
    classes, names = _ids(ids)
    rest = IGNORED if other is None else other
    if not colours:
        return MaskTable(classes, False, rest), names
    return MaskTable({c: classes.get(own, rest) for c, own in colours.items()}, True, other), names


def _class(argument: str, value: Any) -> int:
    return whole(argument, value, -_LARGEST, _LARGEST)


def _ids(given: Any) -> tuple[dict[int, int], Names]:
    if isinstance(given, str):
        one_of("mask_ids", given, ["cityscapes"])
        return {stored: n for n, stored in enumerate(_CITYSCAPES)}, tuple(_CITYSCAPES.values())
    if not isinstance(given, Mapping) or not given:
        raise ArgumentError(f"mask_ids= maps stored ids to classes, as {{255: 1}} does: {given!r}")
    return {_class("an id", k): _class("a class", v) for k, v in given.items()}, None


def _palette(given: Any, folder: str) -> tuple[dict[int, int], Names]:
    names = None
    if isinstance(given, str | os.PathLike):
        given = _read(palette_path(given, folder))
    if not isinstance(given, Mapping):
        pairs = list(enumerate(several(given)))
    elif all(isinstance(value, Integral) for value in given.values()):
        pairs = [(_class("a class", number), colour) for colour, number in given.items()]
    else:
        names, pairs = tuple(map(str, given)), list(enumerate(given.values()))
    colours = {_colour(colour): number for number, colour in pairs}
    if len(colours) < max(len(pairs), 1):
        raise ArgumentError("palette= needs a colour for each class, and none of them twice")
    return colours, names


def palette_path(given: str | os.PathLike[str], folder: str) -> str:
    inside = fs.resolve(folder, os.fspath(given))
    return inside if fs.is_file(inside) else os.path.abspath(os.path.expanduser(given))


def _colour(given: Any) -> int:
    if isinstance(given, str) and re.fullmatch("#[0-9a-fA-F]{6}", given):
        return int(given[1:], 16)
    if len(parts := several(given)) != 3:
        raise ArgumentError(f'a colour of palette= is (r, g, b) or "#rrggbb", not {given!r}')
    return int.from_bytes(bytes(whole("each of r, g and b", part, 0, 255) for part in parts))


def _read(path: str) -> dict[str, tuple[int, ...]]:
    """The colour of each class, in the file's order."""
    lines = [line for line in read_names(path) if not line.startswith("#")]
    has_titles = any({"r", "g", "b"} <= set(words_of(own)) for own in lines[:12])
    colours: dict[str, tuple[int, ...]] = {}
    for name, parts in _table_rows(path) if has_titles else map(_line_row, lines):
        numbers = [re.sub(r"[.,]0+$", "", part) for part in parts]
        if not numbers or not all(own.isdecimal() and int(own) < 256 for own in numbers):
            raise FormatError(f"{path}: {name!r} has no colour of three numbers up to 255")
        colour = tuple(map(int, numbers))
        if colours.setdefault(name or str(len(colours)), colour) != colour:
            raise FormatError(f"{path} gives {name!r} two colours")
    if not colours:
        raise FormatError(f"{path} has no lines of a name and a colour, such as Sky,128,128,128")
    return colours


def _table_rows(path: str) -> Iterator[tuple[str, Sequence[str]]]:
    table = read_table(path, ["r", "g", "b"], {})
    titles = (title for title in ("name", "class", "label") if table.find(title) is not None)
    others = (title for title in table.header if title.lower() not in ("", "r", "g", "b"))
    title = next(chain(titles, others), None)
    names = table.cells(title) if title else [""] * len(table.lines)
    return zip(names, zip(*map(table.cells, "rgb"), strict=True), strict=True)


def _line_row(line: str) -> tuple[str, Sequence[str]]:
    """From "Sky,128,128,128", "128 128 128 Sky" or "Sky:128,128,128::"."""
    if not (found := _COLOUR.search(line)):
        return line, ()
    return f"{line[: found.start()]} {line[found.end() :]}".strip(" \t,;:()[]"), found.groups()
