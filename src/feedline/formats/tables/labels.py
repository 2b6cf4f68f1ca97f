"""Turning a table's cells into labels: names, numbers, or several of them in one cell."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.classes import composed, labels_of
from feedline.data.ragged import MultiHot
from feedline.errors import FormatError
from feedline.formats.tables.text import Table, plain

MAX_NUMBERED_CLASSES = 1_000_000
# A separator in no more than this share of the rows may be a slip.
_RARE = 0.05

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_COMMA_DECIMAL = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
#: Numbers with grouped digits, by their decimal mark.
_GROUPED = {
    ".": re.compile(r"[+-]?[0-9]{1,3}([, '][0-9]{3})+(\.[0-9]+)?"),
    ",": re.compile(r"[+-]?[0-9]{1,3}([. '][0-9]{3})+(,[0-9]+)?"),
}
_FORMATTED = re.compile(r"[-+($€£'=\"]* ?[0-9][0-9.,'\u2019\xa0\u202f ]*[%$€£)\"-]?")
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "#value!", "#div/0!"}
_TRUTH = {"false": "0", "true": "1", "no": "0", "yes": "1"}
_PLURALS = {"labels", "tags", "classes", "categories", "targets", "attributes", "genres"}

Classes = tuple[str, ...] | None


class Column:
    """The cells under one title in one or more tables. Each distinct value is parsed once."""

    def __init__(self, tables: list[Table], title: str) -> None:
        self.tables, self.title, self.decimal = tables, title, tables[0].decimal
        self.values = [composed(c.replace("\xa0", " ")) for t in tables for c in t.cells(title)]
        self.counts = Counter(self.values)
        self.stated = [value for value in self.counts if value.lower() not in _NO_VALUE]

    def error(self, value: str, cause: str) -> FormatError:
        rows = [(table, row) for table in self.tables for row in range(len(table.lines))]
        place = Table.place(*rows[self.values.index(value)])
        return FormatError(f"{place}: {value!r} in the column {self.title!r} {cause}")

    @cached_property
    def numbers(self) -> NDArray[Any] | None:
        """int64 if all are whole, else float64 with NaN for gaps. None for a column of text."""
        return self.parsed({})

    def parsed(self, words: Mapping[str, str]) -> NDArray[Any] | None:
        """`numbers`, where `words` stand for numbers too."""
        texts = [unicodedata.normalize("NFKC", v).replace("\u2212", "-") for v in self.stated]
        texts = [words.get(text.lower(), text) for text in texts]
        if mark := _mark_after_grouping(texts):
            is_grouped = _GROUPED[mark].fullmatch
            texts = [re.sub(f"[^-+0-9{mark}]", "", t) if is_grouped(t) else t for t in texts]
        if (mark or self.decimal) == "," and any(map(_COMMA_DECIMAL.fullmatch, texts)):
            if dotted := [v for v, text in zip(self.stated, texts, strict=True) if "." in text]:
                raise self.error(dotted[0], "has a point, where other rows have a decimal comma")
            texts = [text.replace(",", ".") for text in texts]
        if not texts or not _all(_FLOAT, texts):
            return None
        kind = int if len(texts) == len(self.counts) and _all(_INTEGER, texts) else float
        number_of = dict(zip(self.stated, map(kind, texts), strict=True))
        return np.array([number_of.get(value, np.nan) for value in self.values], kind)


def _all(pattern: re.Pattern[str] | str, values: Iterable[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, values))


def _mark_after_grouping(values: list[str]) -> str | None:
    """The decimal mark, where a number such as 1,234.5 shows it beyond doubt."""
    return next((m for v in values for m in ".," if m in v and _GROUPED[m].fullmatch(v)), None)


def _as_labels(numbers: NDArray[Any]) -> NDArray[Any]:
    return numbers if numbers.dtype.kind == "i" else numbers.astype(np.float32)


def target_matrix(columns: list[Column]) -> NDArray[Any]:
    """Several numeric columns as [N, k]: int64 if all are whole, else float32."""
    arrays = []
    for column in columns:
        if (array := column.parsed(_TRUTH)) is None:
            text = next((v for v in column.counts if v and not _FLOAT.fullmatch(v)), "")
            raise column.error(text, "is no number, which each of several label columns must be")
        arrays.append(array)
    return _as_labels(np.stack(arrays, axis=1))


def vectors(column: Column) -> NDArray[Any] | None:
    """Cells such as [0, 1, 1] or [0.3, 1.5] hold a value for each output, and no class numbers."""
    if not all(value.startswith("[") for value in column.counts):
        return None
    try:
        rows = np.array([json.loads(value) for value in column.values])
    except (ValueError, RecursionError):
        return None
    if rows.ndim != 2 or rows.dtype.kind not in "bif" or rows.shape[1] < 2:
        return None
    is_switches = np.isin(rows, (0, 1)).all()
    return rows.astype(np.float32) if rows.dtype.kind == "f" or is_switches else None


def label_separator(column: Column, classes: Classes) -> str:
    """What separates several labels in a cell, or "" where each cell is one label."""
    values, title = list(filter(None, column.counts)), plain(column.title)
    if classes and set(values) <= set(classes):
        return ""
    if all(value[0] == "[" and value[-1] == "]" for value in values):
        return ","
    if _mark_after_grouping(values):
        return ""
    plural = title in _PLURALS or title.endswith("ids")
    for separator in "|;":
        if several := [value for value in values if separator in value]:
            if _may_be_stray(separator, several, column, plural):
                raise _one_or_several(column, several[0], separator)
            return separator
    others = [value for value in values if not _INTEGER.fullmatch(value)]
    if others and _all(_COMMA_DECIMAL, others) and not plural and column.decimal != ".":
        if column.decimal == ",":
            return ""
        cause = 'may be one number or two labels. Pass decimal="," or label_sep=",".'
        raise column.error(others[0], cause)
    for separator in ", ":
        if not (several := [value for value in values if separator in value]):
            continue
        words = label_names(values, separator)
        if _all("[0-9]+", words):
            return "" if any(re.search("[, ]0[0-9]", value) for value in values) else separator
        # Names of several words seldom share them, and labels in combination do.
        if title == "tags" or (plural and len(values) >= len(words)):
            return separator
        also_alone = not set(values).isdisjoint(label_names(several, separator))
        if also_alone and (plural or len(values) > len(words)):
            raise _one_or_several(column, several[0], separator)
    return ""


def _may_be_stray(separator: str, several: list[str], column: Column, plural: bool) -> bool:
    """Whether too little shows that these cells list labels, as with "salt &amp; pepper"."""
    share = sum(column.counts[value] for value in several) / len(column.values)
    names = Counter(name for value in column.counts for name in set(_split(value, separator)))
    shared = [v for v in several if any(names[name] > 1 for name in _split(v, separator))]
    if share <= _RARE:
        return len(shared) < 2
    return share < 0.5 and not shared and not plural


def _one_or_several(column: Column, value: str, separator: str) -> FormatError:
    choice = f'Pass label_sep={separator!r} for several, or label_sep="" for one.'
    return column.error(value, f"may be one class or several. {choice}")


def _split(value: str, separator: str) -> list[str]:
    parts = [p.strip(" '\"") for p in value.strip("[]").split(separator)] if separator else [value]
    return list(filter(None, parts))


def label_names(values: Iterable[str], separator: str) -> list[str]:
    return sorted({name for value in values for name in _split(value, separator)})


def near_twins(names: Iterable[str]) -> list[str]:
    """Class names that differ only in case, width or punctuation, as one typed twice does."""
    alike = defaultdict(list)
    for name in names:
        alike[plain(unicodedata.normalize("NFKC", name))].append(name)
    # Single letters are the classes of character recognition, where case counts.
    return [name for key, group in alike.items() if key[1:] and group[1:] for name in group]


def single_labels(
    column: Column, all_splits: Column, classes: Classes, where: str
) -> tuple[NDArray[Any], Classes]:
    """A number or a class for each row."""
    are_classes = classes and column.counts.keys() <= set(classes)
    if not are_classes and column.numbers is not None and all_splits.numbers is not None:
        return _as_labels(column.numbers), classes
    if classes is None:
        _refuse_odd_numbers(all_splits)
        classes = tuple(label_names(all_splits.counts, ""))
    label_of = dict(zip(column.counts, labels_of(where, list(column.counts), classes), strict=True))
    return np.array([label_of[value] for value in column.values], np.int64), classes


def _refuse_odd_numbers(column: Column) -> None:
    """A spreadsheet's formatting, or one typo, must not turn numbers into class names."""
    odd = [value for value in column.stated if not _FLOAT.fullmatch(value)]
    is_typo = sum(column.counts[value] for value in odd) == 1 and len(column.values) > 2
    if odd and (_all(_FORMATTED, odd) or (is_typo and len(column.stated) > 1)):
        raise column.error(
            odd[0],
            "is not a plain number. Save numbers without grouping, % or currency signs; "
            "or, if these are class names, list them in classes=.",
        )


def multi_hot(
    column: Column, separator: str, names: list[str], classes: Classes, where: str
) -> tuple[MultiHot, Classes]:
    """`names` has the labels of all splits. Whole numbers are labels, unless they are `classes`."""
    if _all("[0-9]{1,18}", names) and not (classes and set(names) <= set(classes)):
        labels = list(map(int, names))
    else:
        labels = labels_of(where, names, classes := classes or tuple(names))
    top, limit = max(labels, default=0), len(classes) if classes else MAX_NUMBERED_CLASSES
    if top >= limit:
        raise FormatError(f"{where} has the label {top:,}; labels must be under {limit:,}")
    label_of = dict(zip(names, labels, strict=True))
    row_of = {v: [label_of[name] for name in _split(v, separator)] for v in column.counts}
    rows = [row_of[value] for value in column.values]
    flat, counts = np.fromiter(chain.from_iterable(rows), np.int64), np.array([*map(len, rows)])
    return MultiHot(counts, flat, limit if classes else top + 1), classes


def extra_column(column: Column) -> NDArray[Any] | list[str]:
    """Numbers, unless they are ids, which stay text."""
    is_id = re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", column.title)
    if is_id or any(re.match("0[0-9]|[0-9]{19}", value) for value in column.counts):
        return column.values
    return column.values if column.numbers is None else column.numbers
