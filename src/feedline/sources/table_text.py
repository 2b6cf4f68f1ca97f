"""Finding the header and the rows in a CSV or TSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from feedline.errors import ArgumentError, FormatError
from feedline.sources.classes import read_text
from feedline.sources.listing import has_image_suffix
from feedline.sources.wording import some

_SEPARATORS = "\t;,|"
_SAMPLED_ROWS = 100

Row = tuple[int, list[str]]


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation: "File Name" is "file_name"."""
    return re.sub(r"[\W_]", "", name).casefold() or name


@dataclass(frozen=True)
class Table:
    """Cells are stripped text. A file without a header has the columns "1", "2" and so on."""

    path: str
    separator: str
    header: list[str]
    #: The line on which each row starts.
    lines: list[int]
    columns: list[list[str]]

    def find(self, name: str) -> int | None:
        exact = [n for n, title in enumerate(self.header) if title == name]
        found = exact or [n for n, title in enumerate(self.header) if plain(title) == plain(name)]
        if any(self.columns[n] != self.columns[found[0]] for n in found[1:]):
            raise FormatError(f"{self.path} has {len(found)} columns called {name!r}. Rename one.")
        return found[0] if found else None

    def cells(self, name: str) -> list[str]:
        if (position := self.find(name)) is None:
            raise ArgumentError(
                f"{self.path} has no column {name!r}. It has {some(self.header, 30)}."
            )
        return self.columns[position]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]:,}"

    def select(self, rows: list[int]) -> "Table":
        lines = [self.lines[row] for row in rows]
        columns = [[column[row] for row in rows] for column in self.columns]
        return Table(self.path, self.separator, self.header, lines, columns)


def read_table(
    path: str, expected: Collection[str], separator: str | None, encoding: str | None
) -> Table:
    """`expected` has names of columns, which tell the header from a title above it."""
    text = read_text(path, encoding, ', or pass encoding="cp1252" or "utf-16"')
    if stated := re.match(r'"?sep=(.)"?[,;\t]*$', text[:80].partition("\n")[0].strip("\r ")):
        separator, text = separator or stated[1], text[text.find("\n") :]
    separator = separator or _separator(path, text)
    rows = _rows(path, text, separator, strict=True)
    head = list(islice(rows, _SAMPLED_ROWS))
    header, start = _header(head, {plain(name) for name in expected})

    lines: list[int] = []
    columns: list[list[str]] = [[] for _ in header]
    for line, cells in chain(head[start:], rows):
        if any(cells[len(header) :]):
            raise FormatError(
                f"{path}, line {line:,} has more cells than the {len(header)} columns "
                f"{some(header)}. Put quotes around a value that holds {separator!r}."
            )
        cells = cells[: len(header)] + [""] * (len(header) - len(cells))
        if cells != header:  # Joining files repeats the header.
            lines.append(line)
            for column, cell in zip(columns, cells, strict=True):
                column.append(cell)
    if not lines:
        raise FormatError(f"{path} has no rows of data")
    return Table(path, separator, header, lines, columns)


def _rows(path: str, text: str, separator: str, strict: bool) -> Iterator[Row]:
    """The rows that hold something, without comments."""
    if separator == " ":
        numbered: Iterator[Row] = enumerate(map(_split_at_spaces, text.split("\n")), 1)
    else:
        numbered = _csv_rows(path, text, separator, strict)
    for line, cells in numbered:
        cells = [cell.strip().strip("\ufeff\u200b") for cell in cells]
        is_comment = cells and cells[0].startswith("# ") and not any(map(has_image_suffix, cells))
        if any(cells) and not (is_comment and not any(cells[1:])):
            yield line, cells


def _csv_rows(path: str, text: str, separator: str, strict: bool) -> Iterator[Row]:
    # A strict reader notices an open quote, but also objects to spaces after a closed one.
    text = re.sub(f'" +(?={re.escape(separator)}|$)', '"', text, flags=re.MULTILINE)
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(
            f"{path}, line {line:,}: {error}. Is a quotation mark left open or out of place?"
        ) from None


def _split_at_spaces(line: str) -> list[str]:
    """A line of a Caffe-style list, whose path may hold spaces itself."""
    for word in re.finditer(r"\S+", line):
        if has_image_suffix(word[0]):
            return [line[: word.end()], *line[word.end() :].split()]
    return line.split()


def _separator(path: str, text: str) -> str:
    """The one that splits the most rows, then frees a file name, then splits them most evenly."""
    sample = text[: 1 << 16]

    def score(separator: str) -> tuple[int, int, int]:
        rows = [cells for _, cells in islice(_rows(path, sample, separator, False), _SAMPLED_ROWS)]
        split = [cells for cells in rows if len(cells) > 1]
        names = sum(any(map(has_image_suffix, cells)) for cells in split)
        if separator == " ":  # Titles and class names hold spaces too.
            return (names if 2 * names > len(rows) - 2 else 0), names, 0
        even = max(Counter(map(len, split)).values(), default=0)
        return (len(split) if names or 2 * len(split) >= len(rows) else 0), names, even

    best = max(_SEPARATORS, key=score)
    if score(best)[0]:
        return best
    return " " if score(" ")[0] else "\t"


def _header(head: list[Row], expected: set[str]) -> tuple[list[str], int]:
    """The names of the columns, and the position of the first row of data."""
    rows = [cells for _, cells in head]
    if not rows:
        return [], 0
    filled = [sum(map(bool, cells)) for cells in rows]
    with_files = [n for n, cells in enumerate(rows) if any(map(has_image_suffix, cells))]
    numbered = {name for name in expected if name.isdigit()}

    # A title may end in a file name too, but it fills only one cell.
    body = next(
        (n for n in with_files if filled[n] > 1), with_files[0] if with_files else len(rows)
    )
    known = [len((expected - numbered) & set(map(plain, cells))) for cells in rows[:body]]
    if any(known):
        position = max(range(body), key=lambda n: (known[n], filled[n]))
        return rows[position], position + 1
    if with_files:
        start = with_files[0]
        has_header = start > 0 and filled[start - 1] >= min(filled[start], 2)
    else:
        start = filled.index(max(filled)) + (not numbered)
        has_header = not numbered
    return (rows[start - 1] if has_header else [str(n + 1) for n in range(len(rows[start]))]), start
