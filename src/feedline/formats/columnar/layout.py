"""Tells what the columns of a table mean."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice, tee
from typing import Any

import numpy as np

from feedline.data.arrays import as_labels
from feedline.data.fetched import Column
from feedline.data.ragged import MultiHot
from feedline.data.raw_samples import spread
from feedline.data.source import Source
from feedline.data.views import Selection
from feedline.errors import ArgumentError, FormatError
from feedline.formats.annotations.options import chosen_targets
from feedline.formats.columnar.objects import box_key, read_objects
from feedline.formats.columnar.source import TableSource
from feedline.formats.columnar.table import Table, class_names_of
from feedline.formats.discovery.request import Request
from feedline.formats.records.columns import are_numbers, is_text_column, numbered, plain_column
from feedline.formats.records.naming import (
    CAPTIONS,
    EXAMINED,
    LABELS,
    MASKS,
    NAMES,
    Layout,
    are_captions,
)
from feedline.formats.records.shards import Shards
from feedline.util.arguments import one_of

OPTIONS = frozenset(
    {"image", "label", "mask", "text", "extra", "boxes", "box_format", "crowd", "targets"}
)

_IMAGES = ("image", "img", "pixel_values", "jpg", "png", "webp")
_BYTES, _TEXT = ("binary", "large_binary", "binary_view"), ("string", "large_string", "string_view")
_OF_IMG2DATASET = {"key", "status", "error_message"}


def open_table(request: Request, table: Table, other_splits: Iterable[Table] = ()) -> Source:
    layout = Columns(request, table)
    image, mask = layout.image_and_mask()
    images = layout.cells("image", image)
    if not len(images):
        raise FormatError(f"{request.where} holds no rows")
    label, text = layout.label_and_caption()
    with_objects, (splits, splits_again) = layout.objects(), tee(other_splits)
    if not (label or mask or text or with_objects):
        label = layout.search_label(layout.plain_columns())

    columns: dict[str, Column | Shards] = {}
    classes = request.classes
    if label:
        classes = classes or layout.class_names(label)
        others = (_labels(split, label) for split in splits)
        columns["label"], classes = _numbered(request.where, _labels(table, label), classes, others)
    if mask:
        columns["mask"] = layout.cells("mask", mask)
    if text:
        columns["text"] = layout.captions(text)
    unasked: dict[str, object] = {"text": text} if text else {}
    objects = None
    if with_objects:
        objects, names = read_objects(request, table, with_objects, images, splits_again)
        classes = classes if label else names
        if "image_id" not in request.options.get("extra", ()):
            has_ids = layout.has("image_id")
            columns["image_id"] = table.column("image_id") if has_ids else np.arange(len(images))
            unasked["image_id"] = has_ids
        unasked |= dict.fromkeys(objects.columns) | {"boxes": objects}
    for name in layout.extras(columns, objects.columns if objects else ()):
        columns[name] = layout.cells("extra", name) if name in layout.binary else table.column(name)
    images.require_unchanged()
    metadata = [name for name in layout.names if name not in layout.binary]
    source = TableSource(
        table, images, columns, classes, layout.name_columns(image), metadata, objects
    )
    source.note_unasked(unasked)
    source.label_origin = f"the column {origin!r}" if (origin := label or with_objects) else ""
    if _OF_IMG2DATASET.issubset(layout.names):  # It gives a download that failed a row too.
        fetched = np.flatnonzero([status == "success" for status in table.column("status")])
        return source if len(fetched) == len(source) else Selection(source, fetched)
    return source


class Columns(Layout):
    def __init__(self, request: Request, table: Table) -> None:
        self.table = table
        self.types = dict(zip(table.schema.names, table.schema.types, strict=True))
        super().__init__(request, "column", self.types)
        #: For each column of bytes, the leaf that holds them.
        self.binary = {name: name for name in self.names if str(self.types[name]) in _BYTES}
        self.binary |= {n: f"{n}.bytes" for n in self.names if "bytes" in self._members(n)}

    def image_and_mask(self) -> tuple[str, str | None]:
        mask = self.choose("mask", [name for name in (*MASKS, "label") if name in self.binary])
        pictures = [name for name in self.binary if name != mask]
        only = pictures if len(pictures) == 1 else []
        if image := self.choose("image", [name for name in _IMAGES if name in pictures] + only):
            return image, mask
        raise FormatError(
            f"{self.where}: which column holds the images is not clear. {self.listing} "
            "Name it with image=. It must hold image files: for lists of pixels, use from_sequence."
        )

    def label_and_caption(self) -> tuple[str | None, str | None]:
        with_names = [name for name in self.names if self.class_names(name)]
        usual = [*LABELS, *(with_names if len(with_names) == 1 else [])]
        label = self.choose("label", [name for name in usual if name not in self.binary])
        if "label" not in self.request.options:
            if not label and with_names and "extra" not in self.request.options:
                raise self.label_in_doubt(with_names)
            is_text = label and self._holds_text(label) and not self._members(label)
            if label and is_text and are_captions(_labels(self.table, label)):
                return None, self.choose_caption([label], None)
        by_case = {name.lower(): name for name in reversed(self.names) if self._holds_text(name)}
        return label, self.choose_caption(filter(None, map(by_case.get, CAPTIONS)), label)

    def objects(self) -> str | None:
        """The column that has each image's boxes. As an extra, it stays as it is."""
        options = self.request.options
        found = [name for name, type in self.types.items() if box_key(type)]
        found = [name for name in found if name not in options.get("extra", ())]
        name = self.choose("boxes", sorted(found, key=lambda name: name != "objects"))
        if (name and name not in found) or (
            not name and {"targets", "box_format"} & options.keys()
        ):
            raise ArgumentError(
                f'{self.where} has no such column of objects with a "bbox". {self.listing}'
            )
        one_of("crowd", options.get("crowd", False), (True, False))
        chosen_targets(self.where, options, ())
        return name

    def plain_columns(self) -> list[str]:
        return [name for name in self.names if name not in self.binary and not self._members(name)]

    def examples(self, name: str) -> Sequence[Any]:
        pieces = list(islice(filter(len, self.table.pieces(name)), EXAMINED))
        each = EXAMINED // len(pieces)
        return [v for own in pieces for v in own.take(spread(len(own), each)).to_pylist()]

    def cells(self, argument: str, name: str) -> Shards:
        if name in self.binary:
            return self.table.cells(self.binary[name])
        raise ArgumentError(f"{argument}={name!r} does not hold image files. {self.listing}")

    def captions(self, name: str) -> Column | Shards:
        if str(self.types[name]) in (*_TEXT, *_BYTES):
            return self.table.cells(name)
        if not self._holds_text(name):
            raise ArgumentError(f"text={name!r} does not hold text. {self.listing}")
        values = self.table.values(name)
        return [list(filter(None, own)) if isinstance(own, list) else own or "" for own in values]

    def class_names(self, name: str) -> tuple[str, ...] | None:
        return class_names_of(self.table.features.get(name))

    def name_columns(self, image: str) -> list[str]:
        """Where a sample's name may be, best first."""
        paths = [f"{image}.path"] if "path" in self._members(image) else []
        keys = ["key"] if _OF_IMG2DATASET.issubset(self.names) else []
        return paths + [name for name in (*keys, *NAMES) if name in self.types][:1]

    def _holds_text(self, name: str) -> bool:
        """Also as a list, or as a dictionary, which is how pandas writes a category."""
        return str(getattr(self.types[name], "value_type", self.types[name])) in _TEXT

    def _members(self, name: str) -> list[str]:
        type = self.types[name]
        return [type.field(i).name for i in range(type.num_fields)]


def _numbered(
    where: str, labels: Column, classes: tuple[str, ...] | None, other_splits: Iterable[Column]
) -> tuple[Column, tuple[str, ...] | None]:
    """A list of class names for each sample becomes a row of 0 and 1."""
    if not isinstance(labels, list) or not isinstance(labels[0], list):
        return numbered(where, labels, classes, other_splits)
    others = (list(chain.from_iterable(split)) for split in other_splits if isinstance(split, list))
    flat, classes = numbered(where, list(chain.from_iterable(labels)), classes, others)
    counts = np.array(list(map(len, labels)))
    return MultiHot(counts, np.asarray(flat), len(classes or ())), classes


def _labels(table: Table, name: str) -> Column:
    def read() -> Column:
        values = table.values(name)
        # -1 is how Hugging Face marks a sample without a label.
        if are_numbers(numbers := [-1 if value is None else value for value in values]):
            return as_labels(np.array(numbers), None)[0]
        if all(is_text_column(own) and all(own) for own in values if own) and any(values):
            return [own or [] for own in values]
        are_lists = all(isinstance(own, list) and are_numbers(own) for own in values if own)
        if is_text_column(column := plain_column(values)) or are_lists:
            return column
        raise FormatError(
            f"{table.paths[0]}: the label {name!r} is neither numbers nor one class name. "
            f"Pass label=False and extra={name!r} to get it as it is."
        )

    return table.cached(["labels", name], read)
