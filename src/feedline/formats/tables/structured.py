"""The rows of JSON and Parquet files, whose cells become text like those of a CSV file."""

import json
import re
from collections.abc import Iterable
from typing import Any

from feedline.data.classes import read_text
from feedline.errors import FormatError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.splits import is_plain_split_name
from feedline.io import fs
from feedline.io.file_starts import first_bytes

JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*JSON_LINES, ".json", ".parquet")
_SAMPLED_ROWS = 400

#: Each row with its line, or its place in the file. Text in place of a row says why it is broken.
Records = list[tuple[int, dict[str, Any] | str]]


class StatedEmpty(str):
    """The cell of "", which unlike that of null is a caption."""


def cell(value: Any) -> str:
    if value is None or value == "":
        return "" if value is None else StatedEmpty()
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value).strip()


def is_json_lines(path: str) -> bool:
    """Some files of that name hold one list."""
    return path.lower().endswith(JSON_LINES) and not re.match(rb"\W*\[\s*\{", first_bytes(path, 64))


def read_records(path: str) -> Records:
    if is_json_lines(path):
        return json_lines(fs.read_bytes(path).splitlines())
    is_parquet = path.lower().endswith(".parquet")
    return _numbered(_parquet_rows(path, None)[0] if is_parquet else _json_rows(path))


def sample_records(path: str) -> tuple[Records, int]:
    """Some rows of a JSON or Parquet file, and how many it has."""
    if path.lower().endswith(".parquet"):
        rows, count = _parquet_rows(path, _SAMPLED_ROWS)
        return _numbered(rows), count
    rows = _json_rows(path)
    return _numbered(rows[:: max(len(rows) // _SAMPLED_ROWS, 1)]), len(rows)


def starts_like_rows(start: bytes) -> bool:
    """Other JSON files, such as COCO's, may be large and are not read."""
    text = start.decode("utf-8-sig", "ignore").lstrip()
    # The first key of an object, and the first text in the list that follows it.
    found = re.match(r'\{\s*"([^"]*)"(?:\s*:\s*\[[\s\[]*"([^"]*)")?', text)
    return (
        any(map(has_image_suffix, found.groups(""))) if found else bool(re.match(r"\[\s*\{", text))
    )


def _numbered(rows: list[Any]) -> Records:
    return [(number, _checked(row)) for number, row in enumerate(rows, 1)]


def json_lines(lines: Iterable[bytes]) -> Records:
    return [(number, _parsed(line)) for number, line in enumerate(lines, 1) if line.strip()]


def _parsed(line: bytes) -> dict[str, Any] | str:
    try:
        row = json.loads(line.decode("utf-8-sig"))
        if b"\\ud" in line.lower():  # Half of an emoji's pair of escapes is no text.
            json.dumps(row, ensure_ascii=False).encode()
    except UnicodeError:
        return "is not UTF-8 text"
    except (ValueError, RecursionError) as error:
        return f"is not valid JSON ({getattr(error, 'msg', error)})"
    return _checked(row)


def _checked(row: Any) -> dict[str, Any] | str:
    return row if isinstance(row, dict) else "is no JSON object"


def _json_rows(path: str) -> list[Any]:
    """A list of objects, or an object whose keys are files, classes or splits."""
    try:
        stored = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise FormatError(f"{path} is not valid JSON: {error}") from None
    if isinstance(stored, dict) and any(map(has_image_suffix, stored)):
        named = ((name, v if isinstance(v, dict) else {"label": v}) for name, v in stored.items())
        return [{"file": name, **values} for name, values in named]
    if isinstance(stored, dict) and all(isinstance(own, list) for own in stored.values()):
        return [_listed_row(key, item) for key, items in stored.items() for item in items]
    if not isinstance(stored, list):
        raise FormatError(f"{path} holds no list of rows, and no object with a key for each file")
    return stored


def _listed_row(key: str, item: Any) -> Any:
    """From {"cat": ["1.jpg"]}, {"train": ["1.jpg"]} or StyleGAN's {"labels": [["1.jpg", 0]]}."""
    split = {"split": key} if is_plain_split_name(key) else {}
    if isinstance(item, list) and len(item) == 2:
        return {"file": item[0], "label": item[1], **split}
    if not isinstance(item, str) or key.lower() in ("images", "files", "paths"):
        return {"file": item}
    return {"file": item, **(split or {"label": key})}


def _parquet_rows(path: str, limit: int | None) -> tuple[list[Any], int]:
    from feedline.formats.columnar.row_groups import parquet_file

    with parquet_file(path) as file:
        if any("binary" in str(column.type) for column in file.schema_arrow):
            raise FormatError(f"{path} holds the images themselves. Pass format='parquet'.")
        rows = next(file.iter_batches(limit), None) if limit else file.read()
        return ([] if rows is None else rows.to_pylist()), file.metadata.num_rows
