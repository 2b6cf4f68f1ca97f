"""Datasets that TensorFlow Datasets has prepared, in tfrecord, array_record or parquet."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data.source import Source
from feedline.data.views import Concatenation, Selection
from feedline.errors import FormatError, NotFoundError
from feedline.formats import parquet, tfrecord
from feedline.formats.array_records import ArrayRecordShards
from feedline.formats.columnar.row_groups import ParquetCells
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records.examples import open_examples
from feedline.formats.records.scanned import ScannedShards
from feedline.formats.records.shards import Shards
from feedline.formats.tfds.features import read_hints
from feedline.formats.tfds.lookup import GLANCE, INFO, locate, prepared_under, read_json
from feedline.formats.tfds.splits import resolve
from feedline.io import fs

OPTIONS = tfrecord.OPTIONS | {"name"}

_FILE_FORMATS = ("tfrecord", "array_record", "parquet")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def propose(survey: Survey) -> Iterator[Proposal]:
    if survey.folder and "name" in survey.options:
        yield Proposal("a TFDS data folder", survey.paths, final=True)
    prepared = prepared_under(survey.folder, GLANCE) if survey.folder else []
    # Hugging Face has a file of the same name, whose splits are a mapping.
    if prepared and b'"shardLengths"' in fs.read_bytes(fs.join(prepared[0], INFO)):
        yield Proposal(f"TFDS's {INFO}", prepared)


def open_source(request: Request) -> Source:
    if request.folder is None:
        raise FormatError(f"{request.where} is not a folder, as a prepared TFDS dataset is")
    folder = locate(request.folder, request.options.get("name"))
    request = replace(request, where=folder)
    info = read_json(fs.join(folder, INFO))
    try:
        splits = {split["name"]: split for split in info["splits"]}
        lengths = {name: [int(n) for n in s.get("shardLengths", [])] for name, s in splits.items()}
        hints = read_hints(folder, info)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(
            f"{folder}: {INFO} or features.json is not as TFDS writes it ({error!r})"
        ) from None

    terms = resolve(
        request.where, request.split or choose_split(request.where, splits, None), lengths
    )
    sources = {
        name: open_examples(request, _shards(request, info, splits[name], lengths[name]), (), hints)
        for name in dict.fromkeys(name for name, positions in terms if positions)
    }
    parts = [
        sources[name]
        if len(positions) == len(sources[name])
        else Selection(sources[name], np.arange(positions.start, positions.stop))
        for name, positions in terms
        if positions
    ]
    joined = parts[0] if len(parts) == 1 else Concatenation(parts)
    joined.label_origin = parts[0].label_origin
    return joined


def _shards(
    request: Request, info: dict[str, Any], split: dict[str, Any], lengths: list[int]
) -> Shards:
    stated = [info.get("fileFormat") or "tfrecord", *info.get("alternativeFileFormats", [])]
    readable = [format for format in stated if format in _FILE_FORMATS]
    if not readable:
        raise FormatError(
            f"{request.where} was prepared as {stated[0]}, and feedline reads "
            f"{', '.join(_FILE_FORMATS)}. Prepare it again with --file_format=tfrecord."
        )
    choices = {f: _shard_paths(request.where, info, split, f, len(lengths)) for f in readable}
    format = next((f for f in readable if fs.is_file(choices[f][0])), readable[0])
    paths = choices[format]
    fs.expect_files(paths)
    if missing := [path for path in paths if not fs.is_file(path)]:
        raise NotFoundError(
            f"{missing[0]} is missing ({len(missing):,} of the split's {len(paths):,} shards are). "
            "Copy or prepare the dataset again."
        )
    if format == "tfrecord":
        return ScannedShards(paths, tfrecord.framing_for(request), lengths)
    if format == "array_record":
        return ArrayRecordShards(paths, lengths)
    cells = ParquetCells(paths, parquet.EXAMPLES)
    for path, found, listed in zip(paths, np.diff(cells.bounds), lengths, strict=True):
        if found != listed:
            raise FormatError(f"{path} holds {found:,} records, but {INFO} lists {listed:,}")
    return cells


def _shard_paths(
    folder: str, info: dict[str, Any], split: dict[str, Any], format: str, count: int
) -> list[str]:
    template = split.get("filepathTemplate") or _TEMPLATE
    digits = max(len(str(count)), 5)
    known = {"DATASET": info.get("name", ""), "SPLIT": split["name"], "FILEFORMAT": format}
    known |= {"SHARD_X_OF_Y": "{SHARD_INDEX}-of-{NUM_SHARDS}", "NUM_SHARDS": f"{count:0{digits}}"}
    for name, value in known.items():
        template = template.replace(f"{{{name}}}", value)
    names = (template.replace("{SHARD_INDEX}", f"{n:0{digits}}") for n in range(count))
    return [fs.join(folder, name) for name in names]
