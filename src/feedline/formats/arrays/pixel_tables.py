"""Tables of pixels: in a column for each, as Kaggle's MNIST has, or all in one cell, as FER2013."""

import contextlib
import csv
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import FormatError
from feedline.formats.arrays.named import Named
from feedline.formats.arrays.pixels import side_of
from feedline.formats.discovery.listing import has_image_suffix
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_starts import first_bytes

_LEAST_PIXELS, _HEAD, _MOST_TITLES = 64, 1 << 16, 10
_NUMBER = re.compile(r"-?\d+([.,]\d*)?([eE][-+]?\d+)?")
# "pixel12", "3x28" or a bare number. Columns of features or classes are numbered too.
_PIXEL_TITLE = re.compile(r"(pix(el)?|px?)?[-_ .]?\d+([x_]\d+)*", re.IGNORECASE)
_PIXEL_CELL = re.compile(rf"\[?\s*(\d{{1,3}}(\.0)?[\s,]+){{{_LEAST_PIXELS - 1}}}")
_CELL_TITLES = ("pixels", "pixel", "image", "img", "data")


@dataclass(frozen=True)
class _Columns:
    encoding: str
    separator: str
    #: Empty where the file has none.
    header: list[str]
    width: int
    #: One column with all the pixels, or a run of them.
    pixels: range


def holds_pixels(path: str) -> bool:
    return _columns(path) is not None


def arrays_in_table(path: str) -> list[Named]:
    return [
        Named(path, key, array.shape, array.dtype, partial(_array, path, key))
        for key, array in _index(path).arrays.items()
    ]


def _array(path: str, key: str) -> NDArray[Any]:
    return _index(path).arrays[key]


def _index(path: str) -> Index:
    def build(watch: Watch) -> Index:
        watch(path)
        if not (columns := _columns(path)):
            raise FormatError(f"{path} has no columns of pixels, and no cells of them")
        with fs.open_file(path, blocks_ahead=4) as file:
            return Index(_read(path, file, columns))

    return cached_index("pixel-table-2", [path], build)


def _columns(path: str) -> _Columns | None:
    head = first_bytes(path, _HEAD)
    if path.endswith(".gz"):
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, _HEAD)
    encoding = "utf-16" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    for separator in ",;\t":
        text = io.StringIO(head.decode(encoding, "replace").replace("\0", ""), newline=None)
        rows = [cells for _, cells in islice(_rows(path, text, separator), _MOST_TITLES)]
        for first, second in zip(rows, [*rows[1:], []], strict=False):
            if found := _pixels_in(first, second):
                return _Columns(encoding, separator, found[0], len(first), found[1])
    return None


def _pixels_in(first: list[str], second: list[str]) -> tuple[list[str], range] | None:
    """The header and the columns of pixels, if `first` is the table's first row."""
    counts_up = first[-_LEAST_PIXELS:] == [str(n) for n in range(len(first))][-_LEAST_PIXELS:]
    counts_up |= len(set(first)) == len(first) > 256  # No row of bytes is without a repeat.
    if len(first) >= _LEAST_PIXELS and not counts_up and all(cell.isdigit() for cell in first):
        # There is a label, unless the numbers make a square picture without one.
        labels = 0 if side_of(len(first)) else 1
        return ([], range(labels, len(first))) if side_of(len(first) - labels) else None
    start = 0
    for is_pixel, titles in groupby(first, lambda title: bool(_PIXEL_TITLE.fullmatch(title))):
        run = range(start, start := start + len(list(titles)))
        is_named = not first[run[-1]].isdigit() or side_of(len(run))
        if (
            is_pixel
            and len(run) >= _LEAST_PIXELS
            and is_named
            and not any(map(has_image_suffix, second))
        ):
            return first, run
    for number, (title, cell) in enumerate(zip(first, second, strict=False)):
        if title.lower() in _CELL_TITLES and _PIXEL_CELL.match(cell):
            return first, range(number, number + 1)
    return None


def _rows(path: str, text: IO[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, without empty cells at its end, and its line."""
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise FormatError(f"{path}, line {reader.line_num:,}: {error}") from None


def _read(path: str, file: IO[bytes], columns: _Columns) -> dict[str, NDArray[Any]]:
    run, header = columns.pixels, columns.header
    others = [number for number in range(columns.width) if number not in run]
    cells: dict[int, list[str]] = {number: [] for number in others}
    images: list[NDArray[Any]] = []
    text = io.TextIOWrapper(file, columns.encoding, "replace", newline="")
    has_begun = False
    for line, row in _rows(path, text, columns.separator):
        # Titles may stand above the header, and joining files repeats it.
        has_begun |= row == header if header else len(row) == columns.width
        if not has_begun or row == header or row[0].startswith("# "):
            continue
        if not run.stop <= len(row) <= columns.width:
            raise FormatError(
                f"{path}, line {line:,} has {len(row):,} cells, not {columns.width:,}"
            )
        images.append(_pixels(f"{path}, line {line:,}", row[run.start : run.stop]))
        if len(images[-1]) != len(images[0]):
            raise FormatError(
                f"{path}, line {line:,} has {len(images[-1]):,} pixels, and the first image has "
                f"{len(images[0]):,}"
            )
        for number in others:
            cells[number].append(row[number] if number < len(row) else "")
    if not images:
        raise FormatError(f"{path} has no rows of data")
    titles = header or ["label"]
    arrays = {titles[number]: typed_cells(cells[number]) for number in others if titles[number]}
    pixels = np.stack(images)
    if not header and arrays and _ends_in_labels(arrays["label"], pixels):
        first = arrays["label"].astype(pixels.dtype)
        return {"label": pixels[:, -1].copy(), "pixels": np.column_stack([first, pixels[:, :-1]])}
    return arrays | {header[run.start] if len(run) == 1 else "pixels": pixels}


def _ends_in_labels(first: NDArray[Any], rest: NDArray[Any]) -> bool:
    """Whether a table without a header has its labels in the last column, and not in the first.

    Labels count up without gaps, and a pixel is closer to the pixel beside it than a label is.
    """
    if first.dtype.kind != "f" or not _counts_up(last := rest[:, -1].astype(np.float64)):
        return False
    jumps = abs(last - rest[:, -2]).mean() > abs(first - rest[:, 0]).mean()
    return bool(jumps and not _counts_up(first) and first.max() <= 255)


def _counts_up(column: NDArray[Any]) -> bool:
    """Whether it has several values, and every number from 0 or 1 to its largest."""
    values = np.unique(column)
    return bool(1 < len(values) == np.ptp(values) + 1 and values[0] in (0, 1))


def _pixels(place: str, cells: list[str]) -> NDArray[Any]:
    numbers = cells if len(cells) > 1 else cells[0].strip("[]").replace(",", " ").split()
    with contextlib.suppress(ValueError):
        return np.frombuffer(bytes(map(int, numbers)), np.uint8)
    try:
        pixels = np.array(numbers, np.float32)
    except ValueError as error:
        raise FormatError(f"{place}: a pixel is not a number ({error})") from None
    are_bytes = (pixels == pixels.clip(0, 255).round()).all()
    return pixels.astype(np.uint8) if are_bytes else pixels


def typed_cells(cells: list[str]) -> NDArray[Any]:
    """Numbers if all the filled cells are numbers, and otherwise text."""
    cells = ["" if cell.lower() in ("nan", "n/a", "na", "null") else cell for cell in cells]
    if any(cells) and all(map(_NUMBER.fullmatch, filter(None, cells))):
        return np.array([cell.replace(",", ".") or "nan" for cell in cells], np.float64)
    return np.array(cells)
