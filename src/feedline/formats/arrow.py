"""Arrow files, above all the folders that Hugging Face's `save_to_disk` writes."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from feedline.data.source import Source
from feedline.errors import FormatError, NotFoundError
from feedline.formats.columnar import layout
from feedline.formats.columnar.streams import FILE_MAGIC, STREAM_MAGIC, ArrowTable
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, refuse_split
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.images.layout import splits_beside
from feedline.formats.records.finding import ShardFinder
from feedline.formats.tfds.lookup import read_json
from feedline.io import fs
from feedline.io.file_starts import first_bytes

OPTIONS = layout.OPTIONS

_STATE, _SPLITS = "state.json", "dataset_dict.json"
_FINDER = ShardFinder(
    "Arrow",
    re.compile(r"\.(arrows?|feather)$", re.IGNORECASE),
    lambda path: first_bytes(path, 8).startswith((FILE_MAGIC, STREAM_MAGIC)),
)


def propose(survey: Survey) -> Iterator[Proposal]:
    markers = survey.children.other_files
    has_arrow = any(map(_FINDER.usual_name.search, survey.files))
    if _SPLITS in markers or (_STATE in markers and has_arrow):
        yield Proposal("a dataset from Hugging Face's save_to_disk", survey.paths, final=True)
    elif has_arrow:
        yield from _FINDER.propose(survey, weak=bool(survey.children.folders))


def open_source(request: Request) -> Source:
    folder, markers = request.folder, request.children.other_files
    if folder and _SPLITS in markers:
        folder = fs.join(
            folder, choose_split(request.where, _listed(folder, _SPLITS), request.split)
        )
    elif folder and _STATE in markers:
        if request.split != read_json(fs.join(folder, _STATE)).get("_split"):
            refuse_split(request.where, request.split)
    else:
        files = _FINDER.of_split(request)
        others = map(ArrowTable, _FINDER.other_splits(request, files))
        return layout.open_table(request, ArrowTable(files), others)
    return layout.open_table(replace(request, where=folder), _saved(folder), _other_splits(folder))


def _saved(folder: str) -> ArrowTable:
    """Only the files that it lists: `map` and `filter` leave their caches beside those."""
    files = [fs.join(folder, name) for name in _listed(folder, _STATE)]
    fs.expect_files(files)
    if missing := [file for file in files if not fs.is_file(file)]:
        raise NotFoundError(f"{missing[0]} is missing. Copy or save the dataset again.")
    return ArrowTable(files)


def _other_splits(folder: str) -> Iterator[ArrowTable]:
    parent = fs.parent(folder)
    if fs.is_file(fs.join(parent, _SPLITS)):
        others = [fs.join(parent, split) for split in _listed(parent, _SPLITS)]
    else:
        others = splits_beside(folder)
    return (
        _saved(other) for other in others if other != folder and fs.is_file(fs.join(other, _STATE))
    )


def _listed(folder: str, description: str) -> list[str]:
    """The splits or the files that a description names, all of which must lie in its folder."""
    path = fs.join(folder, description)
    described = read_json(path)
    try:
        names = described.get("splits") or [file["filename"] for file in described["_data_files"]]
        if names and all(name == os.path.basename(name) and name.strip(".") for name in names):
            return list(names)
    except (KeyError, TypeError):
        pass
    raise FormatError(f"{path} is not as save_to_disk writes it: it names no files of its folder")
