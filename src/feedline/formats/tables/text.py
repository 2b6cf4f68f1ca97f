"""A table's header and rows, also from CSV files as people and spreadsheets save them."""

import csv
import io
import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, compress, islice
from typing import Any

from feedline.data.classes import text_pieces
from feedline.errors import ArgumentError, FeedlineError, FormatError, StorageError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.tables import structured
from feedline.io import fs
from feedline.io.file_starts import first_bytes
from feedline.util.wording import some

_SAMPLED_ROWS, _CELLS_AT_ONCE = 100, 1 << 16
_PIECES, _PIECE_BYTES = 4, 1 << 14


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
    lines: Sequence[int]
    columns: list[list[str]]
    #: The decimal mark, where the user or the separator settles it.
    decimal: str | None = None
    #: By line, why a row is a bad sample. A broken line has the cells of a neighbour.
    faults: dict[int, str] = field(default_factory=dict)
    #: By field, the path of each row's file, once they have been looked for.
    files: dict[str, list[str | None]] = field(default_factory=dict)

    @classmethod
    def of_records(cls, path: str, records: structured.Records) -> "Table":
        good = [row for _, row in records if not isinstance(row, str)]
        faults = {n: f"{path}, line {n:,}, {row}" for n, row in records if isinstance(row, str)}
        if not good:
            raise FormatError(next(iter(faults.values()), f"{path} has no rows of data"))
        rows, last = [], good[0]
        for _, row in records:
            rows.append(last := last if isinstance(row, str) else row)
        header = list(dict.fromkeys(chain.from_iterable(good)))
        columns = [[structured.cell(row.get(title)) for row in rows] for title in header]
        return cls(path, header, [line for line, _ in records], columns, ".", faults)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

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
        files = {key: list(compress(paths, kept)) for key, paths in self.files.items()}
        return replace(
            self, lines=array("q", compress(self.lines, kept)), columns=columns, files=files
        )

    def without(self, plain_titles: Collection[str]) -> "Table":
        kept = [plain(title) not in plain_titles for title in self.header]
        header, columns = compress(self.header, kept), compress(self.columns, kept)
        return replace(self, header=list(header), columns=list(columns))

    def spaced(self, count: int) -> "Table":
        """About so many rows, from all over."""
        step = max(len(self.lines) // count, 1)
        return replace(self, lines=self.lines[::step], columns=[c[::step] for c in self.columns])

    def with_cells(self, title: str, change: Callable[[list[str]], list[str]]) -> "Table":
        own = self.cells(title)
        return replace(self, columns=[change(c) if c is own else c for c in self.columns])

    def shared_title(self, other: "Table") -> str | None:
        """The column of ids by which both can be joined."""
        ids = (title for title in self.header if plain(title).endswith("id"))
        return next((title for title in ids if other.find(title) is not None), None)

    def joined(self, other: "Table") -> "Table":
        """With the other's columns too. They are empty where it lacks the id."""
        key = self.shared_title(other) or ""
        row_of = {cell: row for row, cell in enumerate(other.cells(key))}
        if len(row_of) < len(other.lines):
            raise FormatError(f"{other.path} has several rows for one {key!r} of {self.name}")
        rows = list(map(row_of.get, self.cells(key)))
        titles = [title for title in other.header if self.find(title) is None]
        more = [["" if n is None else own[n] for n in rows] for own in map(other.cells, titles)]
        return replace(self, header=self.header + titles, columns=self.columns + more)


def read_table(
    path: str,
    expected: Collection[str],
    options: Mapping[str, Any],
    is_needed: Callable[[str], bool] | None = None,
    errors: str = "strict",
) -> Table:
    """`expected` has names of columns, which tell the header from a title above it.

    `is_needed` saves memory on a long CSV file whose cells repeat: only the columns whose titles
    pass it are kept, and equal cells share one string.
    """
    if path.lower().endswith(structured.SUFFIXES):
        return Table.of_records(path, structured.read_records(path))
    other_way = ', or pass encoding="cp1252" or "utf-16"'
    pieces = text_pieces(path, options.get("encoding"), other_way, errors)
    return _parsed(path, pieces, expected, options, strict=True, is_needed=is_needed)


def sample_table(
    path: str, expected: Collection[str], options: Mapping[str, Any]
) -> tuple[Table, int] | None:
    """Some rows from all over a file, and about how many it has. None if it is no table.

    It overlooks what is wrong with a table, so that reading it whole gets to say that.
    """
    try:
        is_lines = structured.is_json_lines(path)
        if path.lower().endswith(structured.SUFFIXES) and not is_lines:
            is_json = path.lower().endswith(".json")
            if is_json and not structured.starts_like_rows(first_bytes(path, 999)):
                return None
            records, count = structured.sample_records(path)
            return Table.of_records(path, records), count
        data, share = _pieces(path)
        if is_lines:
            records = structured.json_lines(data.splitlines())
            table = Table.of_records(path, [own for own in records if not isinstance(own[1], str)])
        else:
            text = data.replace(b"\0", b"").decode("utf-8-sig", "ignore").replace("\r", "\n")
            table = _parsed(path, iter([text]), expected, options, strict=False)
        return table, round(len(table.lines) / share)
    except StorageError:
        raise
    except (FeedlineError, ImportError, PermissionError):
        return None


def _pieces(path: str) -> tuple[bytes, float]:
    """Whole lines from the start, the middle and the end of a file, and their share of it."""
    if not fs.is_file(path) or (size := fs.size(path)) <= _PIECES * _PIECE_BYTES:
        return first_bytes(path, _PIECES * _PIECE_BYTES), 1
    with fs.open_file(path) as file:
        starts = ((size - _PIECE_BYTES) * n // (_PIECES - 1) for n in range(_PIECES))
        first, *rest = (fs.read_at(file, at, _PIECE_BYTES).rpartition(b"\n")[0] for at in starts)
    data = b"\n".join([first, *(piece.partition(b"\n")[2] for piece in rest)])
    return data, len(data) / size


def _parsed(
    path: str,
    pieces: Iterator[str],
    expected: Collection[str],
    options: Mapping[str, Any],
    strict: bool,
    is_needed: Callable[[str], bool] | None = None,
) -> Table:
    text = next(pieces, "")
    if stated := re.match(r'"?sep=(.)"?[,;\t]*$', text[:80].partition("\n")[0].strip("\r ")):
        text = text[text.find("\n") :]
    if re.match(r"\S+\.jpg#0\t", text):  # Flickr's lists number each image's captions.
        pieces = (re.sub(r"#\d+\t", "\t", piece) for piece in chain([text], pieces))
        text = next(pieces)
    separator = options.get("sep") or (stated[1] if stated else _separator(path, text))
    rows = _rows(path, chain([text], pieces), separator, strict)
    head = list(islice(rows, _SAMPLED_ROWS))
    header, start = _header([cells for _, cells in head], set(map(plain, expected)), _is_list(path))
    if separator == " " and {len(cells) for _, cells in head[start:]} == {len(header) + 1}:
        header = ["file", *header]  # CelebA and R give the first column no title.
    elif separator == " " and start == 0 and len({len(cells) for _, cells in head}) > 1:
        # The rest of each line is one cell, such as a name of several words or a caption.
        header, head = ["1", "2"], [(line, _rest_joined(cells)) for line, cells in head]
        rows = ((line, _rest_joined(cells)) for line, cells in rows)

    lines, body, width = array("q"), list[str](), len(header)
    kept = [not is_needed or is_needed(title) for title in header]
    shared, columns = cache(str), [list[str]() for _ in range(sum(kept))]
    # Joining files repeats the header. In a file without one, "1,2" is a row like any other.
    repeated = None if header == [str(n + 1) for n in range(width)] else header
    for line, cells in chain(head[start:], rows):
        if any(cells[width:]):
            if not strict:
                continue
            raise FormatError(
                f"{path}, line {line:,} has more cells than the {width} columns "
                f"{some(header)}. Put quotes around a value that holds {separator!r}."
            )
        if (cells := (cells + [""] * width)[:width]) != repeated:
            lines.append(line)
            body += map(shared, compress(cells, kept)) if is_needed else cells
            if len(body) > _CELLS_AT_ONCE:
                _move_to(columns, body)
    _move_to(columns, body)
    if not lines:
        raise FormatError(f"{path} has no rows of data")
    # Spreadsheets use semicolons just where the comma is the decimal mark.
    decimal = options.get("decimal", "," if separator == ";" else None)
    return Table(path, list(compress(header, kept)), lines, columns, decimal)


def _move_to(columns: list[list[str]], cells: list[str]) -> None:
    """`cells` are whole rows, end to end."""
    for place, column in enumerate(columns):
        column += cells[place :: len(columns)]
    cells.clear()


def _rest_joined(cells: list[str]) -> list[str]:
    return [cells[0], " ".join(cells[1:])]


def _is_list(path: str) -> bool:
    return path.lower().endswith((".txt", ".lst"))


def _rows(
    path: str, pieces: Iterable[str], separator: str, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something other than a comment, and the line on which it starts."""
    if separator == " ":
        reader: Iterator[list[str]] = map(_split_at_spaces, _lines(pieces))
    else:
        # A strict reader notices an open quote, but also objects to spaces after a closed one.
        file = _lines(re.sub(f'(?m)" +(?={re.escape(separator)}|$)', '"', own) for own in pieces)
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


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, pieces))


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
        rows = list(islice(_rows(path, [text[: 1 << 16]], separator, False), _SAMPLED_ROWS))
        split = [cells for _, cells in rows if len(cells) > 1]
        names = sum(map(has_image_name, split))
        if separator == " ":  # Titles and class names hold spaces too.
            if not names and _is_list(path) and len(split) == len(rows):
                names = sum(re.search(r"[\d/_]", cells[0]) is not None for cells in split)  # Ids.
            return (names if 2 * names > len(rows) - 2 else 0), names, 0
        even = max(Counter(map(len, split)).values(), default=0)
        return (len(split) if names or 2 * len(split) >= len(rows) else 0), names, even

    return next((s for s in (max("\t;,|", key=score), " ") if score(s)[0]), "\t")


def _header(rows: list[list[str]], expected: set[str], is_list: bool) -> tuple[list[str], int]:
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
        start = 0 if is_list else filled.index(max(filled))
        # A row of ids looks like the one after it, apart from its digits.
        forms = [re.sub(r"\d+", "0", cells[0]) for cells in rows[start : start + 2]]
        has_header = not (numbered or is_list or (forms[1:] == forms[:1] and "0" in forms[0]))
        start += has_header
    return (rows[start - 1] if has_header else [str(n + 1) for n in range(len(rows[start]))]), start
