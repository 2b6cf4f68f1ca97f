"""Finding the header and the rows in a CSV or TSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, compress, islice
from typing import Any

from feedline.data.classes import read_text
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.util.wording import some

_SAMPLED_ROWS = 100


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation: "File Name" is "filename"."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def has_image_name(cells: list[str]) -> bool:
    return any(map(has_image_suffix, cells))


@dataclass(frozen=True)
class Table:
    """Cells are stripped text. A file without a header has the columns "1", "2" and so on."""

    path: str
    header: list[str]
    #: The line on which each row starts.
    lines: list[int]
    columns: list[list[str]]
    #: The decimal mark, where the user or the separator settles it.
    decimal: str | None

    def find(self, name: str) -> int | None:
        exact = [n for n, title in enumerate(self.header) if title == name]
        found = exact or [n for n, title in enumerate(self.header) if plain(title) == plain(name)]
        if any(self.columns[n] != self.columns[found[0]] for n in found[1:]):
            raise FormatError(f"{self.path} has {len(found)} columns called {name!r}. Rename one.")
        return found[0] if found else None

    def cells(self, name: str) -> list[str]:
        if (position := self.find(name)) is not None:
            return self.columns[position]
        raise ArgumentError(f"{self.path} has no column {name!r}. It has {some(self.header, 30)}.")

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]:,}"

    def select(self, kept: list[bool]) -> "Table":
        columns = [list(compress(column, kept)) for column in self.columns]
        return replace(self, lines=list(compress(self.lines, kept)), columns=columns)


def read_table(path: str, expected: Collection[str], options: Mapping[str, Any]) -> Table:
    """`expected` has names of columns, which tell the header from a title above it."""
    text = read_text(path, options.get("encoding"), ', or pass encoding="cp1252" or "utf-16"')
    if stated := re.match(r'"?sep=(.)"?[,;\t]*$', text[:80].partition("\n")[0].strip("\r ")):
        text = text[text.find("\n") :]
    separator = options.get("sep") or (stated[1] if stated else _separator(path, text))
    rows = _rows(path, text, separator, strict=True)
    head = list(islice(rows, _SAMPLED_ROWS))
    header, start = _header([cells for _, cells in head], set(map(plain, expected)))

    lines, body, width = [], [], len(header)
    for line, cells in chain(head[start:], rows):
        if any(cells[width:]):
            raise FormatError(
                f"{path}, line {line:,} has more cells than the {width} columns "
                f"{some(header)}. Put quotes around a value that holds {separator!r}."
            )
        if (cells := (cells + [""] * width)[:width]) != header:  # Joining files repeats the header.
            lines.append(line)
            body += cells
    if not lines:
        raise FormatError(f"{path} has no rows of data")
    # Spreadsheets use semicolons just where the comma is the decimal mark.
    decimal = options.get("decimal", "," if separator == ";" else None)
    return Table(path, header, lines, [body[n::width] for n in range(width)], decimal)


def _rows(path: str, text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something other than a comment, and the line on which it starts."""
    if separator == " ":
        reader: Iterator[list[str]] = map(_split_at_spaces, io.StringIO(text))
    else:
        # A strict reader notices an open quote, but also objects to spaces after a closed one.
        file = io.StringIO(re.sub(f'(?m)" +(?={re.escape(separator)}|$)', '"', text))
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
            is_comment = row and cells[0].startswith("# ") and not has_image_name(cells)
            if any(cells[1:] if is_comment else cells):
                yield line, cells
            line = getattr(reader, "line_num", line) + 1
    except csv.Error as error:
        cause = f"{error}. Is a quotation mark left open or out of place?"
        raise FormatError(f"{path}, line {line:,}: {cause}") from None


def _split_at_spaces(line: str) -> list[str]:
    """A line of a Caffe-style list, whose path may hold spaces itself."""
    for word in re.finditer(r"\S+", line):
        if has_image_suffix(word[0]):
            return [line[: word.end()], *line[word.end() :].split()]
    return line.split()


def _separator(path: str, text: str) -> str:
    """Unlike `csv.Sniffer`, this is not misled by titles, or by commas in labels and numbers."""

    def score(separator: str) -> tuple[int, int, int]:
        """The rows that it splits, those with a file name, and those of the usual width."""
        rows = list(islice(_rows(path, text[: 1 << 16], separator, False), _SAMPLED_ROWS))
        split = [cells for _, cells in rows if len(cells) > 1]
        names = sum(map(has_image_name, split))
        if separator == " ":  # Titles and class names hold spaces too.
            return (names if 2 * names > len(rows) - 2 else 0), names, 0
        even = max(Counter(map(len, split)).values(), default=0)
        return (len(split) if names or 2 * len(split) >= len(rows) else 0), names, even

    return next((s for s in (max("\t;,|", key=score), " ") if score(s)[0]), "\t")


def _header(rows: list[list[str]], expected: set[str]) -> tuple[list[str], int]:
    """The names of the columns, and the position of the first row of data."""
    if not rows:
        return [], 0
    filled = [sum(map(bool, cells)) for cells in rows]
    with_files = [n for n, cells in enumerate(rows) if has_image_name(cells)]
    numbered = {name for name in expected if name.isdigit()}

    # A title may end in a file name too, but it fills only one cell.
    body = ([n for n in with_files if filled[n] > 1] or with_files or [len(rows)])[0]
    known = [len((expected - numbered) & set(map(plain, cells))) for cells in rows[:body]]
    if any(known):
        start, has_header = max(range(body), key=lambda n: (known[n], filled[n])) + 1, True
    elif with_files:
        start = with_files[0]
        has_header = start > 0 and filled[start - 1] >= min(filled[start], 2)
    else:
        start, has_header = filled.index(max(filled)) + (not numbered), not numbered
    return (rows[start - 1] if has_header else [str(n + 1) for n in range(len(rows[start]))]), start
