"""Hugging Face's Dataset and DatasetDict objects, whose images are taken as they are stored."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from feedline.data.classes import ClassesArgument, class_names
from feedline.data.dataset import Dataset
from feedline.data.fetched import Column, joined
from feedline.data.raw_samples import spread
from feedline.data.source import Source
from feedline.errors import ArgumentError
from feedline.fields.schema import Kinds, Schema, is_usual
from feedline.formats.columnar.layout import OPTIONS, Columns, open_table
from feedline.formats.columnar.row_groups import NO_BYTES, leaf_values
from feedline.formats.columnar.table import Table
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, refuse_split
from feedline.formats.records.shards import Shards
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.file_reader import FileTable, Read
from feedline.util.digest import digest
from feedline.util.texts import Texts
from feedline.util.wording import some

WHERE = "the Hugging Face dataset"
_ROWS_AT_ONCE, _IMAGES_AT_ONCE, _FINGERPRINTED_IMAGES = 10_000, 256, 16


def open_dataset(
    dataset: Any,
    split: str | None,
    classes: ClassesArgument | None,
    kinds: Kinds,
    options: Mapping[str, Any],
) -> Dataset:
    """Takes the arguments of `open`."""
    options = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(options.keys() - OPTIONS):
        raise ArgumentError(
            f"{WHERE} does not take {some(unknown)}. It takes {some(sorted(OPTIONS), 20)}."
        )
    if extras := [*options.get("extra", ()), *(name for name in kinds if not is_usual(name))]:
        options["extra"] = tuple(dict.fromkeys(extras))
    names = None if classes is None else class_names(classes)
    source = _source(dataset, split, Request(WHERE, (), None, names, options, kinds))
    source.kinds = {**source.kinds, **kinds}
    Schema(source.fields, source.kinds).require_consistent(kinds)
    return Dataset(source)


def as_open_takes_it(
    items: Any, image: str | None, label: str, kinds: Kinds
) -> dict[str, Any] | None:
    """For `from_sequence`: the options that give an item's keys as fields, with undecoded images.

    None where the items must be asked for one by one, as a format or a transform then applies.
    """
    if isinstance(items, Mapping) or items.format["type"] or not len(items):
        return None
    columns = Columns(Request(WHERE, ()), _DatasetTable(items))
    image = image or ("img" if "image" not in columns.names else "image")
    dense = [field.name for field in Schema(columns.names, kinds).dense]
    if image not in columns.binary or columns.binary.keys() - {image, *dense}:
        return None
    used = {image, label, "mask", "index", "valid"} | ({columns.objects()} - kinds.keys())
    rest = [name for name in columns.names if name not in used]
    options = {"image": image, "mask": "mask" in columns.names, "text": False, "extra": tuple(rest)}
    return options | ({"label": label} if label != "label" or label in columns.names else {})


def _source(dataset: Any, split: str | None, request: Request) -> Source:
    others: list[Any] = []
    if isinstance(dataset, Mapping):
        name = choose_split(WHERE, list(map(str, dataset)), split)
        dataset, others = dataset[name], [own for key, own in dataset.items() if key != name]
    elif split != str(dataset.split):
        refuse_split(WHERE, split)
    if not hasattr(dataset, "__len__"):
        raise ArgumentError(
            f"{WHERE} is a stream, which has no random access. Load it without streaming=True, or "
            'open its files where they lie: fl.open("hf://datasets/OWNER/NAME").'
        )
    if dataset.format["type"] == "custom":
        raise ArgumentError(
            f"{WHERE} has a transform, which open() would not run. Pass it to from_sequence(), or "
            "take the transform off with dataset.with_format(None)."
        )
    return open_table(request, _DatasetTable(dataset), map(_DatasetTable, others))


class _DatasetTable(Table):
    """The library maps the rows of a selection, a shuffle or a filter to those that it stores."""

    def __init__(self, dataset: Any) -> None:
        super().__init__([WHERE])
        self._dataset = dataset.with_format("arrow")

    @cached_property
    def schema(self) -> Any:
        return self._dataset.features.arrow_schema

    def pieces(self, column: str) -> Iterable[Any]:
        batches = self._only(column).iter(_ROWS_AT_ONCE)
        return (leaf_values(batch, column) for batch in batches)

    def cells(self, column: str) -> Shards:
        return _DatasetCells(self._only(column), column)

    def cached(self, shaped_by: Any, read: Callable[[], Column]) -> Column:
        return read()

    def _only(self, column: str) -> Any:
        name = column if column in self.schema.names else column.rpartition(".")[0]
        return self._dataset.select_columns([name])


class _DatasetCells(Shards):
    def __init__(self, dataset: Any, column: str) -> None:
        super().__init__([WHERE], FileTable("/", Texts.pack(["row"])), [len(dataset)])
        self._dataset, self._column = dataset, column

    def read(self, indices: Indices, arena: Arena) -> Read:
        rows = self._dataset[indices[:_IMAGES_AT_ONCE].tolist()]
        values, errors, held = dict[int, bytes](), dict[int, str](), 0
        for row, cell in enumerate(leaf_values(rows, self._column).cast("large_binary")):
            if row and held >= arena.budget:
                break
            try:
                values[row] = (
                    cell.as_py() if cell.is_valid else _file_of(rows.column(0)[row].as_py())
                )
                held += len(values[row])
            except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
                errors[row] = str(error)
        return Read(len(values) + len(errors), joined(values), errors)

    def stamps(self, indices: Indices) -> Stamps:
        return np.zeros(len(indices), np.uint64)

    def locate(self, index: int) -> str:
        return f"row {index:,} of {WHERE}"

    def fingerprint(self) -> str:
        spaced = spread(len(self), _FINGERPRINTED_IMAGES)
        return digest(len(self), self.read(spaced, Arena()).as_bytes())


def _file_of(cell: Any) -> bytes:
    """A dataset that was loaded from a folder has only the paths of its images."""
    import fsspec

    if not cell or not cell.get("path"):
        raise FileNotFoundError(NO_BYTES)
    # A path into an archive is a chain of URLs. A plain one must not be taken for a glob.
    with fsspec.open(cell["path"]) if "://" in cell["path"] else open(cell["path"], "rb") as file:
        return bytes(file.read())
