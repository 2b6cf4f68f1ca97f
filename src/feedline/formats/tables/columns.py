"""Telling which columns of a table hold the label, the captions and the masks."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from feedline.formats.discovery.splits import split_kind
from feedline.formats.images.layout import is_masks_name
from feedline.formats.tables.paths import IMAGE_TITLES, template_columns
from feedline.formats.tables.text import Table, has_image_name, plain
from feedline.util.arguments import several
from feedline.util.wording import some, words_of

_LABEL_TITLES = (
    *("label", "labels", "class", "target", "category", "classname", "labelname", "classid"),
    *("labelid", "categoryid", "classindex", "tags", "classes", "categories", "targets"),
)
# These name the label only where no other of them is there.
_FIELD_TITLES = ("dx", "diagnosis", "findinglabels", "breed", "species", "classlabel", "emotion")
_CAPTION_TITLES = ("text", "caption", "captions", "prompt", "sentence", "sentences", "alttext")
_SPLIT_TITLES = ("split", "subset", "set", "dataset", "partition", "usage", "phase", "stage")
_SPLIT_FLAG = re.compile(r"is(train(?:ing)?|val(?:id(?:ation)?)?|test)(?:set|image|img)?")
USUAL_TITLES = (*IMAGE_TITLES, *_LABEL_TITLES, *_FIELD_TITLES, *_CAPTION_TITLES)

_ABOUT_THE_FILE = re.compile(
    r"licen[cs]e.*|source|.*url|author|photographer|credits?|copyright|attribution|(image|img|file)?"
    r"(width|height|size)|md5|sha\d*|(check)?sum|hash|date|timestamp|(k?fold)"
)
_COORDINATE = re.compile(r"(roi|bbox|box)?([xy](min|max|center|\d*)|left|top|right|bottom)")
_GEOMETRY = re.compile(
    r"box|coord|point|polygon|rle|encodedpixels|segment|mask|landmarks|geometry|wkt|cent(er|re)|xy"
)
_NUMBER = re.compile(r"(?<![\w.])-?[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?(?![\w.])")
_NAMED_BOXES = re.compile(r"([^\W\d]\S*( -?[0-9.]+){4,5} ?)+")
_SMALL_WORDS = re.compile(r"\b(a|an|the|of|in|on|with|is|are|at)\b .|[\u3002\uff0c]", re.IGNORECASE)
_SWITCHES = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"})
_SAMPLED = 200


@dataclass
class Columns:
    """The titles of the columns that become fields."""

    label: list[str] = field(default_factory=list)
    #: Whether they were asked for or are plainly labels, and not just all that is left.
    is_sure: bool = False
    #: Why no label was chosen although the table seems to have one, and what to pass.
    doubt: str = ""
    #: Those that were not ruled out as labels.
    candidates: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    mask: str | None = None


def split_column(table: Table) -> list[str] | None:
    columns = (table.cells(title) for title in _SPLIT_TITLES if table.find(title) is not None)
    return next((cells for cells in columns if any(map(split_kind, set(cells)))), None)


def with_split_column(table: Table, wanted: str | None) -> Table:
    """Turns columns such as is_train and is_valid into a column of splits, if one is asked for."""
    flags = {
        title: split_kind(found[1]) or ""
        for title in table.header
        if (found := _SPLIT_FLAG.fullmatch(plain(title))) and _is_switch(table.cells(title))
    }
    if not (wanted and flags) or table.find("split") is not None or split_column(table):
        return table
    # The rows without a flag: with only is_train, people call them either "test" or "val".
    unflagged = ("train", split_kind(wanted), "test", "other")
    rest = next(kind for kind in unflagged if kind and kind not in flags.values())
    splits = [rest] * len(table.lines)
    for title, kind in flags.items():
        for row, cell in enumerate(table.cells(title)):
            if cell.lower() in ("1", "1.0", "true", "yes"):
                splits[row] = kind
    kept = [n for n, title in enumerate(table.header) if title not in flags]
    header, columns = [table.header[n] for n in kept], [table.columns[n] for n in kept]
    return replace(table, header=[*header, "split"], columns=[*columns, splits])


def has_boxes(table: Table) -> bool:
    columns = zip(table.header, table.columns, strict=True)
    in_cells = any(_is_geometry(title, cells[:20]) for title, cells in columns)
    return in_cells or sum(map(_is_coordinate, table.header)) > 1


def choose_columns(table: Table, templates: Collection[str], options: Mapping[str, Any]) -> Columns:
    """`templates` name the files: the image, and any other that the user has asked for."""
    label, text = options.get("label", True), options.get("text", True)
    found = Columns(text=[] if isinstance(text, bool) else list(several(text)))
    if not isinstance(label, bool):
        found.label, found.is_sure = list(several(label)), True
    used = [title for template in templates for title in template_columns(template)]
    taken = {*map(plain, [*used, *found.label, *found.text]), "", "index"}
    split = split_column(table)
    others = {
        title: list(filter(None, cells[:: max(len(cells) // _SAMPLED, 1)]))
        or list(filter(None, cells))
        for title, cells in zip(table.header, table.columns, strict=True)
        if plain(title) not in taken and not title.startswith("Unnamed: ") and cells is not split
    }
    of_files = [title for title, cells in others.items() if has_image_name(cells[:20])]
    if "mask" not in options and len(masks := list(filter(is_masks_name, of_files))) == 1:
        found.mask = masks[0]
    others = {title: cells for title, cells in others.items() if title not in of_files}

    captions = [title for title, cells in others.items() if _are_captions(title, cells)]
    extras = set(map(plain, options.get("extra", ()))) - {"text"}  # These keep their own names.
    if text is True and (unasked := [title for title in captions if plain(title) not in extras]):
        # caption_1 to caption_5 are all used.
        first = min(unasked, key=lambda title: plain(title) not in _CAPTION_TITLES)
        found.text = [title for title in unasked if words_of(title) == words_of(first)]
    if label is True:
        others = {title: cells for title, cells in others.items() if title not in captions}
        _choose_label(found, table, others, options)
    return found


def _choose_label(
    found: Columns, table: Table, others: dict[str, list[str]], options: Mapping[str, Any]
) -> None:
    is_list = table.header[0] == "1"
    shapes = [title for title, cells in others.items() if _is_geometry(title, cells)]
    if options.get("label_sep") is not None:
        shapes = []
    points = [title for title in others if _is_coordinate(title)]
    shapes += points * (len(points) > 1)
    by_name = {plain(title): title for title in reversed(others) if title not in shapes}
    usual = [by_name[name] for name in _LABEL_TITLES if name in by_name][:1]
    usual = usual or [by_name[name] for name in _FIELD_TITLES if name in by_name]
    skipped = {*map(plain, options.get("extra", ())), *IMAGE_TITLES} - {"name"}
    if len(table.header) == 2 and any(len(set(cells)) < len(cells) for cells in table.columns):
        skipped -= {"id"}  # An id that several images share is that of a person or an animal.
    left = [
        t for t, cells in others.items() if cells and plain(t) not in skipped and t not in shapes
    ]
    found.candidates = [title for title in left if not _ABOUT_THE_FILE.fullmatch(plain(title))]
    words = [title for title in left if not all(map(_NUMBER.fullmatch, others[title]))]
    switches = [title for title in found.candidates if _is_switch(table.cells(title))]
    with_gaps = [title for title in found.candidates if _is_switch(others[title], "-1")]

    if len(usual) == 1:
        found.label, found.is_sure = usual, True
    elif len(switches) == len(found.candidates) > 1:
        found.label, found.is_sure = switches, not is_list
    elif is_list and (len(left), len(words)) in ((1, 0), (1, 1), (5, 1)):  # Perhaps with a box.
        found.label, found.is_sure = words or left, True
    elif shapes and not found.candidates:
        way = "keep them" if shapes == points else "take the class in each cell"
        is_usable = shapes == points or all(map(_NAMED_BOXES.fullmatch, others[shapes[0]]))
        label = shapes if len(shapes) > 1 else shapes[0]
        found.doubt = (
            f"{some(shapes, 30)} holds coordinates or run lengths, which are no classes. Pass "
            + f"label={label!r} to {way}, or " * is_usable
            + "label=False for the images alone."
        )
    elif found.text or found.mask:
        return
    elif 1 in (len(left), len(found.candidates)):
        found.label = found.candidates or left
    elif found.candidates:
        found.is_sure = len(with_gaps) > 1  # CheXpert's findings may also be -1 or empty.
        example = with_gaps if found.is_sure else found.candidates[0]
        found.doubt = (
            f"it is not clear which of the columns {some(found.candidates, 30)} is the label. Pass "
            f"one name or a list of them, such as label={example!r}; or label=False."
        )


def _is_switch(cells: list[str], *more: str) -> bool:
    values = {cell.lower().removesuffix(".0") for cell in set(cells)} - {*more}
    return any(values <= pair for pair in _SWITCHES)


def _are_captions(title: str, cells: list[str]) -> bool:
    name = plain(title)
    if name.rstrip("0123456789") in _CAPTION_TITLES:
        return not cells or not all(map(_NUMBER.fullmatch, cells))
    if not cells or "{" in cells[0] or len(set(cells)) < 0.8 * len(cells):
        return False
    sentences = sum(_SMALL_WORDS.search(cell) is not None for cell in cells) / len(cells)
    words = median(len(re.findall(r"[^\W\d][.,]?\s|[\u3040-\u9fff]{2}", f"{c} ")) for c in cells)
    if name in (*_LABEL_TITLES, *_FIELD_TITLES):
        return sentences >= 0.8 and words >= 3
    is_prose = words >= 6 or (sentences >= 0.5 and words >= 2)
    return is_prose and not _ABOUT_THE_FILE.fullmatch(name) and not _is_geometry(title, cells)


def _is_coordinate(title: str) -> bool:
    return bool(_COORDINATE.fullmatch(plain(title))) or words_of(title)[-1:] in (["x"], ["y"])


def _is_geometry(title: str, cells: list[str]) -> bool:
    """Points, boxes and run lengths come in pairs of numbers, or in fives with a class or score."""
    counts = [len(_NUMBER.findall(cell)) for cell in cells]
    if not counts or max(counts) < 2:
        return False
    if all(map(_NAMED_BOXES.fullmatch, cells)) or _GEOMETRY.search(plain(title)):
        return True
    if plain(title) in _LABEL_TITLES and (min(counts) < 4 or cells[0].startswith("[0")):
        return False
    numbers = {number for cell in cells for number in _NUMBER.findall(cell)}
    in_groups = any(all(count % size == 0 for count in counts) for size in (2, 5))
    return max(counts) >= 4 and len(numbers) > 2 and (in_groups or "{" in "".join(cells))


def class_of_boxes(cells: list[str]) -> list[str]:
    """ImageNet's cells such as "n01 4 8 20 30 n01 6 9 11 14" name one class. Others stay."""
    if not all(_NAMED_BOXES.fullmatch(cell) for cell in cells):
        return cells
    return ["|".join(dict.fromkeys(re.findall(r"(?<!\S)[^\W\d]\S*", cell))) for cell in cells]
