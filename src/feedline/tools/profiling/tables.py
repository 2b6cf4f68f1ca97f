"""Tables as CSV files, in which text stays text for a spreadsheet and comes back as it was."""

import csv
import dataclasses
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from feedline.errors import FormatError, NotFoundError
from feedline.util.outputs import require_replaceable
from feedline.util.wording import some

Row = TypeVar("Row")
File = str | os.PathLike[str]

# A spreadsheet takes these as the start of a formula. The quote is there to be undone safely.
_NEEDS_QUOTE = re.compile(r"\s*[=+\-@']|[\t\r\n]")
_STARTS = {
    "table of results": rb"rank,name,after,",
    "table of runs": rb"id,name,run,images,",
    "log of the machine": rb"id,run,second,cpu_user,",
    "JSON": rb'\{\s*"version": \d+,\s*"ranking": ',
    "page": rb"(?s)<!doctype html>.*<title>feedline profile</title>",
}
_NOT_ZERO = ("images_per_s", "samples", "dataset_samples")


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_inert(row[column]) for column in columns] for row in rows)


def read_csv(path: File, kind: type[Row]) -> list[Row]:
    try:
        with existing_file(path).open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if any(row.values())]
    except (UnicodeError, csv.Error) as error:
        raise FormatError(f"{path} cannot be read ({error}). Save it as CSV in UTF-8.") from None
    return [
        record(kind, {key: _revived(cell) for key, cell in row.items()}, f"{path}, row {number}")
        for number, row in enumerate(rows, 2)
    ]


def record(kind: type[Row], values: Mapping[str, Any], where: str) -> Row:
    """A row of a table from its saved values. Columns that are derived, or unknown, are ignored."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    if missing := [field.name for field in fields if field.name not in values]:
        raise FormatError(
            f"{where} lacks {some(missing, 4)}. Load the table as the profile saved it, with "
            "commas between its columns."
        )
    return kind(**{field.name: _parsed(field, values[field.name], where) for field in fields})


def report_path(path: File, kind: str) -> Path:
    """Refuses a file that is anything but an earlier report of this kind."""

    def is_ours(file: Path) -> bool:
        with file.open("rb") as content:
            return re.match(_STARTS[kind], content.read(256)) is not None

    require_replaceable(file := Path(path).expanduser(), is_ours, f"a profile's {kind}")
    return file


def new_file(path: File, kind: str) -> Path:
    file = report_path(path, kind)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def existing_file(path: File) -> Path:
    if not (file := Path(path).expanduser()).is_file():
        raise NotFoundError(f"there is no file {path}")
    return file


def _parsed(field: "dataclasses.Field[Any]", value: Any, where: str) -> Any:
    if field.type is str:
        return str(value or "")
    if field.default is None and value in (None, ""):
        return None
    try:
        amount = float(value)
        amount = amount if field.type is float else round(amount)
        if 0 <= amount < math.inf and (amount or field.name not in _NOT_ZERO):
            return amount
    except (TypeError, ValueError, OverflowError):
        pass
    raise FormatError(f"{where}: {field.name} must be a positive number, not {value!r}")


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _NEEDS_QUOTE.match(value) else value


def _revived(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) else cell
