"""Hugging Face's image folders, whose metadata.jsonl has each image's boxes under "objects"."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline.data.classes import read_text
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.annotations.boxes import as_number
from feedline.formats.annotations.images import ids_of
from feedline.formats.annotations.options import OBJECTS, SHARED_OPTIONS, chosen_targets
from feedline.formats.annotations.source import open_annotations
from feedline.formats.annotations.splits import file_of_split, other_splits
from feedline.formats.annotations.table import Annotations, ObjectColumn
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.io.file_starts import first_bytes

OPTIONS = SHARED_OPTIONS | {"box_format", "extra"}

#: The keys of an object's box and class, also in Parquet and Arrow files.
BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
CLASS_KEYS = ("category", "categories", "category_id", "label", "labels", "class", "classes")
_OBJECTS = re.compile(rb'"objects"\s*:\s*[\[{].*"(%s)"' % "|".join(BOX_KEYS).encode())

Row = dict[str, Any]


def propose(survey: Survey) -> Iterator[Proposal]:
    if files := survey.once(_metadata_files):
        explains = (
            [IMAGES, OBJECTS, *survey.find(r"metadata\.jsonl")] if survey.folder else survey.paths
        )
        yield Proposal(f"the objects in {survey.relative(files[0])}", [*explains, *files])


def open_source(survey: Survey) -> Source:
    if not (files := survey.once(_metadata_files)):
        raise FormatError(f'{survey.where} holds no .jsonl file whose rows have "objects"')
    path = file_of_split(survey, files)
    chosen_targets(survey.where, survey.options, ())
    others = sorted({*files, *other_splits(path)} - {path})
    return open_annotations(survey, [path], partial(_read, path, others), "objects", others)


def _metadata_files(survey: Survey) -> list[str]:
    files = survey.find(r".*\.jsonl") if survey.folder else survey.files
    files = [file for file in files if file.lower().endswith(".jsonl")][:32]
    return [file for file in files if _OBJECTS.search(first_bytes(file, 1 << 14))]


def _read(path: str, others: list[str], table: Annotations) -> None:
    options = table.request.options
    rows, faults = _rows(path)
    lines = list(rows)
    paths, missing = table.finder.find_all(
        [rows[n]["file_name"] for n in lines], path, options.get("image")
    )
    ids: list[Any] = [row.get("image_id") for row in rows.values()]
    sizes = [[as_number(row.get(side)) for side in ("height", "width")] for row in rows.values()]
    has_ids = all(isinstance(own, int | str) for own in ids)
    table.set_images(paths, missing, ids if has_ids else ids_of(paths), [path], sizes)

    owners, objects = [], []
    for image, line in enumerate(lines):
        try:
            found = _objects(rows[line])
        except ValueError as error:
            found, faults[line] = [], faults.get(line, str(error))
        if line in faults:
            table.fault(image, f"{path}, line {line}: {faults[line]}")
        found = [own for own in found if options.get("crowd") or not own.get("iscrowd")]
        owners += [image] * len(found)
        objects += found
    images = np.array(owners, np.int64)
    numbers = np.array([_box(own) for own in objects]).reshape(-1, 4)
    format = options.get("box_format")
    boxes, causes = table.boxes_in_any_format(path, images, numbers, format, usual="xywh")
    fields: dict[str, ObjectColumn] = {"boxes": boxes}
    fields["box_labels"] = _labels(objects, others, table, causes)
    if options.get("crowd"):
        fields["iscrowd"] = np.array([bool(own.get("iscrowd")) for own in objects], np.int64)
        fields["area"] = table.areas(images, boxes, [as_number(own.get("area")) for own in objects])
    for name in [name for name in options.get("extra", ()) if name not in fields]:
        fields[name] = values = np.array([own.get(name) for own in objects])
        if values.dtype.kind not in "bif":
            raise ArgumentError(
                f"extra= takes keys with a number for every object, unlike {name!r}"
            )
    table.add_objects(images, fields, causes, lambda row: f"{path}, line {lines[owners[row]]}")


def _rows(path: str) -> tuple[dict[int, Row], dict[int, str]]:
    """By line: the rows, and why some are broken. A broken line must still name its image."""
    rows, faults = {}, {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            name = re.search(r'"file_name"\s*:\s*"([^"]+)"', line)
            rows[number], faults[number] = (
                {"file_name": name and name[1]},
                f"it is not JSON ({error})",
            )
        if not (isinstance(rows[number], dict) and isinstance(rows[number].get("file_name"), str)):
            raise FormatError(f'{path}, line {number} must be a JSON object with a "file_name"')
        for key in ("file_name", "image_id"):  # JSON can spell half of a character.
            if isinstance(text := rows[number].get(key), str):
                rows[number][key] = text.encode(errors="replace").decode()
    return rows, faults


def _objects(row: Row) -> list[Row]:
    """They are a list of objects, or one object with a list for each key."""
    objects = row.get("objects") or []
    if isinstance(objects, dict):
        lists = {key: own for key, own in objects.items() if isinstance(own, list)}
        count = len(_first(lists, BOX_KEYS) or ())
        if len(classes := _first(lists, CLASS_KEYS) or ()) not in (0, count):
            raise ValueError(f"it has {count} boxes and {len(classes)} classes")
        lists = {key: own for key, own in lists.items() if len(own) == count}
        objects = [{key: own[place] for key, own in lists.items()} for place in range(count)]
    if not isinstance(objects, list) or not all(isinstance(own, dict) for own in objects):
        raise ValueError('its "objects" are neither a list of objects nor an object of lists')
    return objects


def _first(row: Row, keys: tuple[str, ...]) -> Any:
    return next((row[key] for key in keys if key in row), None)


def _box(own: Row) -> list[float]:
    box = _first(own, BOX_KEYS)
    return list(map(as_number, box)) if isinstance(box, list) and len(box) == 4 else [np.nan] * 4


def _labels(
    objects: list[Row], others: list[str], table: Annotations, causes: dict[int, str]
) -> Any:
    found = [_first(own, CLASS_KEYS) for own in objects]
    table.classes = table.request.classes
    if all(own is None for own in found):
        return np.zeros(len(found), np.int64)
    if any(isinstance(own, str) for own in found):
        elsewhere = set()
        for other in others:  # So that all splits have the same classes.
            table.watch(other)
            for line in _rows(other)[0].values():
                with contextlib.suppress(ValueError):
                    elsewhere |= {str(_first(own, CLASS_KEYS) or "") for own in _objects(line)}
        known = next(own for own in found if isinstance(own, str))
        causes |= {row: "its object has no class" for row, own in enumerate(found) if own is None}
        return table.label([known if own is None else str(own) for own in found], elsewhere - {""})
    count = len(table.classes) if table.classes else 1 << 62
    labels = np.array([own if isinstance(own, int) and 0 <= own < count else -1 for own in found])
    for row in np.flatnonzero(labels < 0).tolist():
        causes[row] = f"its class {str(found[row])[:40]} is not among the classes"
    return labels
