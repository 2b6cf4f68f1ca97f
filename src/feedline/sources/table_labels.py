"""Turning a table's cells into labels: names, numbers, or several of them in one cell."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import FormatError
from feedline.sources.classes import labels_of
from feedline.sources.multi_hot import MultiHot
from feedline.sources.table_text import plain

MAX_NUMBERED_CLASSES = 1_000_000

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_COMMA_DECIMAL = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
_GROUPED = {
    ".": re.compile(r"[+-]?[0-9]{1,3}([, '][0-9]{3})+(\.[0-9]+)?"),
    ",": re.compile(r"[+-]?[0-9]{1,3}([. '][0-9]{3})+(,[0-9]+)?"),
}
_DRESSED_NUMBER = re.compile(r"[-+($€£'=\"]* ?[0-9][0-9.,'\u2019\xa0\u202f ]*[%$€£)\"-]?")
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "#value!", "#div/0!"}
_TRUTH = {"false": "0", "true": "1", "no": "0", "yes": "1"}
_PLURALS = {"labels", "tags", "classes", "categories", "targets", "attributes", "genres"}


@dataclass(frozen=True)
class Cells:
    """One column's text, and what it takes to read it."""

    title: str
    values: list[str]
    #: Names the file and line of a row.
    place: Callable[[int], str]
    #: The decimal mark, where the user or the table's separator settles it.
    decimal: str | None

    def refuse(self, value: str, cause: str) -> FormatError:
        place = self.place(self.values.index(value))
        return FormatError(f"{place}: {value!r} in the column {self.title!r} {cause}")

    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.values))


def numbers(cells: Cells, truth_values: bool = False) -> NDArray[Any] | None:
    """int64 if all are whole, else float64 with NaN for gaps. None for a column of text."""
    texts = {
        value: unicodedata.normalize("NFKC", value).replace("\u2212", "-")
        for value in cells.distinct()
        if value.lower() not in _NO_VALUE
    }
    if truth_values:
        texts = {value: _TRUTH.get(text.lower(), text) for value, text in texts.items()}
    if mark := _mark_after_grouping(texts.values()):
        for value, text in texts.items():
            if _GROUPED[mark].fullmatch(text):
                texts[value] = re.sub(f"[^-+0-9{mark}]", "", text)
    if (mark or cells.decimal) == "," and any(map(_COMMA_DECIMAL.fullmatch, texts.values())):
        if dotted := [value for value, text in texts.items() if "." in text]:
            raise cells.refuse(dotted[0], "has a point, where other rows have a decimal comma")
        texts = {value: text.replace(",", ".") for value, text in texts.items()}
    if not texts or not all(map(_FLOAT.fullmatch, texts.values())):
        return None
    if all(map(_INTEGER.fullmatch, texts.values())) and texts.keys() >= set(cells.values):
        return np.array([int(texts[value]) for value in cells.values], np.int64)
    return np.array([float(texts.get(value, "nan")) for value in cells.values])


def _mark_after_grouping(values: Iterable[str]) -> str | None:
    """The decimal mark, where a number such as 1,234.5 shows it beyond doubt."""
    for value in values:
        for mark, pattern in _GROUPED.items():
            if mark in value and pattern.fullmatch(value):
                return mark
    return None


def unlabelled_rows(cells: Cells) -> list[int]:
    """Rows without a value. "None" and the like are class names, except among numbers."""
    found = numbers(cells)
    if found is None:
        return [row for row, value in enumerate(cells.values) if not value]
    return list(np.flatnonzero(np.isnan(found)).tolist())


def target_matrix(columns: list[Cells]) -> NDArray[Any]:
    """Several numeric columns as [N, k]: int64 if all are whole, else float32."""
    arrays = []
    for cells in columns:
        if (array := numbers(cells, truth_values=True)) is None:
            text = next((v for v in cells.values if v and not _FLOAT.fullmatch(v)), "")
            raise cells.refuse(text, "is no number, which each of several label columns must be")
        arrays.append(array)
    matrix = np.stack(arrays, axis=1)
    return matrix if matrix.dtype.kind == "i" else matrix.astype(np.float32)


def label_separator(cells: Cells) -> str:
    """What separates several labels in a cell, or "" where each cell is one label."""
    values = [value for value in cells.distinct() if value]
    if all(value[0] == "[" and value[-1] == "]" for value in values):
        return ","
    if _mark_after_grouping(values):
        return ""
    for separator in "|;":
        if any(separator in value for value in values):
            return separator
    plural = plain(cells.title) in _PLURALS or plain(cells.title).endswith("ids")
    commas = [value for value in values if _COMMA_DECIMAL.fullmatch(value)]
    if commas and all(_COMMA_DECIMAL.fullmatch(v) or _INTEGER.fullmatch(v) for v in values):
        if cells.decimal == "," and not plural:
            return ""
        if cells.decimal is None and not plural:
            raise cells.refuse(
                commas[0], 'may be one number or two labels. Pass decimal="," or label_sep=",".'
            )
    for separator in ", ":
        if not (several := [value for value in values if separator in value]):
            continue
        words = set(split_labels(values, separator))
        if all(word.isascii() and word.isdigit() for word in words):
            return "" if any(re.search("[, ]0[0-9]", value) for value in values) else separator
        # Names of several words seldom share them, and labels in combination do.
        combined = len(values) >= len(words)
        also_alone = not set(values).isdisjoint(split_labels(several, separator))
        if plain(cells.title) == "tags" or (plural and combined):
            return separator
        if also_alone and (plural or len(values) > len(words)):
            raise cells.refuse(
                several[0],
                f"may be one class or several. Pass label_sep={separator!r} for several, "
                'or label_sep="" for one.',
            )
    return ""


def split_labels(values: Iterable[str], separator: str) -> list[str]:
    if not separator:
        return [value for value in values if value]
    parts = (part.strip(" '\"") for value in values for part in value.strip("[]").split(separator))
    return [part for part in parts if part]


def refuse_odd_numbers(cells: Cells) -> None:
    """A spreadsheet's formatting, or one slip, must not turn numbers into class names."""
    values = [value for value in cells.distinct() if value.lower() not in _NO_VALUE]
    odd = [value for value in values if not _FLOAT.fullmatch(value)]
    is_slip = len(odd) == 1 and cells.values.count(odd[0]) == 1 and len(cells.values) > 2
    if odd and (all(map(_DRESSED_NUMBER.fullmatch, odd)) or (is_slip and len(values) > 1)):
        raise cells.refuse(
            odd[0],
            "is not a plain number. Save numbers without grouping, % or currency signs; "
            "or, if these are class names, list them in classes=.",
        )


def near_twins(names: Iterable[str]) -> list[str]:
    """Class names that differ only in case, width or punctuation, as one typed twice does."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(plain(unicodedata.normalize("NFKC", name)), []).append(name)
    # Single letters are the classes of character recognition, where case counts.
    return [name for key, group in alike.items() if key[1:] and group[1:] for name in group]


def multi_hot(
    cells: Cells, separator: str, classes: tuple[str, ...] | None, names: list[str], where: str
) -> MultiHot:
    """`names` has the labels of all splits. Without `classes`, they are numbers."""
    if classes is not None and not (are_whole_numbers(names) and set(names) - set(classes)):
        places = labels_of(where, names, classes)
    else:
        places = [int(name) for name in names]
    limit = len(classes) if classes else MAX_NUMBERED_CLASSES
    if max(places) >= limit:
        raise FormatError(f"{where} has the label {max(places):,}; labels must be under {limit:,}")
    place_of = dict(zip(names, places, strict=True))
    rows = [split_labels([value], separator) for value in cells.values]
    labels = np.array([place_of[name] for row in rows for name in row], np.int64)
    bounds = np.cumsum([0, *map(len, rows)])
    return MultiHot(labels, bounds, len(classes) if classes else max(places) + 1)


def are_whole_numbers(names: Iterable[str]) -> bool:
    return all(name.isascii() and name.isdigit() and len(name) < 19 for name in names)


def extra_column(cells: Cells) -> NDArray[Any] | list[str]:
    """Numbers, unless they are ids, which stay text."""
    is_id = re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", cells.title) is not None
    if is_id or any(re.match("0[0-9]|[0-9]{19}", value) for value in cells.distinct()):
        return cells.values
    found = numbers(cells)
    return cells.values if found is None else found
