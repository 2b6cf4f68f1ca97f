"""Parquet as Hugging Face writes it, and any other with a column of image files."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feedline.data.source import Source
from feedline.data.views import Selection
from feedline.errors import FormatError, MissingExtraError, SplitError
from feedline.formats.columnar import layout
from feedline.formats.columnar.row_groups import ParquetCells
from feedline.formats.columnar.table import ParquetTable, partition_of
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.images.layout import splits_beside
from feedline.formats.records import examples
from feedline.formats.records.finding import ShardFinder
from feedline.formats.records.naming import LABELS
from feedline.io import fs
from feedline.io.file_starts import first_bytes

OPTIONS = layout.OPTIONS
#: The only column of TFDS's Parquet, which holds serialised tf.train.Examples.
EXAMPLES = "data"

_FINDER = ShardFinder(
    "Parquet",
    re.compile(r"\.parquet(-\d+-of-\d+)?$", re.IGNORECASE),
    lambda path: first_bytes(path, 4) == b"PAR1",
    has_sidecars=False,
)
_SPLIT_KEYS = ("split", "set", "subset")


def propose(survey: Survey) -> Iterator[Proposal]:
    request = _in_data_folder(survey)
    if any("=" in name for name in request.children.folders):
        first = next(_in_partitions(request.paths[0]), None)
        if first and _FINDER.has_usual_content(first):
            yield Proposal("Parquet files in Hive partitions", survey.paths)
    # Beside folders of images, Parquet is more likely to be notes about them.
    for proposal in _FINDER.propose(request, weak=bool(request.children.folders)):
        if not (proposal.weak and survey.has_images and _holds_no_bytes(min(proposal.explains))):
            yield proposal


def _holds_no_bytes(file: str) -> bool:
    try:
        return not any("binary" in str(type) for type in ParquetTable([file]).schema.types)
    except (FormatError, MissingExtraError):
        return False


def open_source(request: Request) -> Source:
    request = _in_data_folder(request)
    try:
        files, others = _partitioned(request) or _plain(request)
    except SplitError as error:
        if error.splits or not (rows := _split_by_column(request)):
            raise
        return rows
    table = ParquetTable(files)
    if table.schema.names == [EXAMPLES] and "binary" in str(table.schema.types[0]):
        cells = ParquetCells(files, EXAMPLES)
        if cells.survey():
            elsewhere = (ParquetCells(split, EXAMPLES) for split in others)
            return examples.open_examples(request, cells, elsewhere)
    return layout.open_table(request, table, map(ParquetTable, others))


def _split_by_column(request: Request) -> Source | None:
    """For files without splits, whose rows may each name their own."""
    whole = open_source(replace(request, split=None))
    for key in (name for name in whole.metadata() if name.lower() in _SPLIT_KEYS):
        splits = list(map(str, whole.column(key)))
        chosen = choose_split(request.where, sorted(set(splits)), request.split)
        return Selection(whole, np.flatnonzero([split == chosen for split in splits]))
    return None


def _plain(request: Request) -> tuple[list[str], Iterator[list[str]]]:
    """The files to open, and those of each other split."""
    files = _FINDER.of_split(request)
    return files, _FINDER.other_splits(request, files)


def _partitioned(request: Request) -> tuple[list[str], Iterator[list[str]]] | None:
    """The same where they lie in Hive's folders, such as split=train/label=cat."""
    files = list(_in_partitions(request.folder)) if request.folder else request.files
    partitions = [partition_of(fs.parent(file)) for file in files]
    if not files or not all(partitions):
        return None
    # A folder above the data may be called run=3 for other reasons.
    is_meant = any(key.lower() in (*LABELS, *_SPLIT_KEYS) for key in partitions[0])
    if not is_meant and (not request.folder or fs.parent(files[0]) == request.folder):
        return None
    split = request.split
    if key := next((key for key in partitions[0] if key.lower() in _SPLIT_KEYS), None):
        splits = [str(own.get(key)) for own in partitions]
        if request.folder or split:
            chosen, split = choose_split(request.where, sorted(set(splits)), split), None
            files = [file for file, own in zip(files, splits, strict=True) if own == chosen]
    files = _FINDER.of_split(Request(request.where, tuple(files), split))

    def others() -> Iterator[list[str]]:
        root = fs.parent(files[0])
        while partition_of(root):
            root = fs.parent(root)
        for folder in splits_beside(root) or [root]:
            yield from filter(None, [list(_in_partitions(folder))])

    return files, others()


def _in_partitions(folder: str) -> Iterator[str]:
    found = children(folder)
    if partition_of(folder):
        # Spark leaves _SUCCESS and _metadata beside the data.
        yield from (fs.join(folder, name) for name in found.other_files if name[0] != "_")
    for name in found.folders:
        if "=" in name:
            yield from _in_partitions(fs.join(folder, name))


def _in_data_folder(request: Request) -> Request:
    """A repository keeps its files in data/, beside a README and perhaps pictures for it."""
    if "data" not in request.children.folders or any(_FINDER.propose(request)):
        return request
    where, folder = (fs.join(parent, "data") for parent in (request.where, request.paths[0]))
    return replace(request, where=where, paths=(folder,))
