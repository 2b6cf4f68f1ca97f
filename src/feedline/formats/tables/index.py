"""Reading tables of paths and labels into a dataset."""

import contextlib
import os
import re
from collections.abc import Callable
from itertools import chain, compress
from typing import Any

import numpy as np

from feedline.data.image_files import ImageFiles
from feedline.errors import ArgumentError, FormatError, NotFoundError
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import (
    choose_split,
    refuse_split,
    split_kind,
    without_split_word,
)
from feedline.formats.tables import labels as table_labels
from feedline.formats.tables import paths as table_paths
from feedline.formats.tables.labels import Column
from feedline.formats.tables.paths import IMAGE_TITLES, template_columns
from feedline.formats.tables.text import Table, has_image_name, plain, read_table
from feedline.io import fs
from feedline.io.cache.indexes import Watch
from feedline.io.file_reader import FileTable
from feedline.util.arguments import several
from feedline.util.wording import some

_LABEL_TITLES = (
    *("label", "labels", "class", "target", "category", "classname", "labelname", "classid"),
    *("labelid", "categoryid", "classindex", "tags", "classes", "categories", "targets"),
)
_SPLIT_TITLES = ("split", "subset", "set", "dataset", "partition")
_WAY_OUT = 'missing="skip" leaves such rows out'


class TableReader:
    """Makes one dataset of some tables."""

    def __init__(self, request: Request, watch: Watch, warn: Callable[[str], None]) -> None:
        self.where, self.options, self.watch = request.where, request.options, watch
        self.classes, self.warn = request.classes, warn
        #: For each field that is a file: the column or the template that names the files.
        self.templates = {k: self.options[k] for k in ("image", "mask") if k in self.options}
        self.templates |= {name: self.templates.get(name, name) for name in request.dense}
        self.label = self.options.get("label", True)
        self.titles = [] if isinstance(self.label, bool) else list(several(self.label))
        named = filter(None, [*self.templates.values(), *self.titles])
        self.expected = [*chain(*map(template_columns, named)), *IMAGE_TITLES, *_LABEL_TITLES]

    def source(self, paths: list[str], split: str | None) -> ImageFiles:
        whole = [self._read(path) for path in paths]
        image = self.templates.pop("image", "") or table_paths.image_column(whole[0])
        self.templates = {"image": image, **self.templates}
        if self.label is True:
            self.titles = self._label_titles(whole[0])
        files: dict[str, list[str]] = {key: [] for key in self.templates}
        tables = [self._complete_rows(_rows_of_split(table, split), files) for table in whole]
        if not files["image"]:
            raise FormatError(f"{self.where} has no row with both a file and a label")

        columns: dict[str, Any] = {}
        if any(any(table.cells(title)) for title in self.titles for table in tables):
            columns["label"] = self._labels(tables, whole)
        elif self.titles:
            self.warn(f"{self.where} has no labels: {some(self.titles)} is empty")
        for name in self.options.get("extra", ()):
            if name not in files:
                columns[name] = table_labels.extra_column(Column(tables, name))

        listed = {key: FileTable.of(paths) for key, paths in files.items()}
        return ImageFiles(listed.pop("image"), columns, self.classes, listed)

    def _read(self, path: str) -> Table:
        self.watch(path)
        return read_table(path, self.expected, self.options)

    def _label_titles(self, table: Table) -> list[str]:
        """The column with a usual title, or else the only one that has no other use."""
        if known := [n for title in _LABEL_TITLES if (n := table.find(title)) is not None]:
            return [table.header[known[0]]]
        used = [title for name in self.templates.values() for title in template_columns(name)]
        taken = {*map(plain, [*used, *self.options.get("extra", ())]), "", "index"}
        taken |= set(IMAGE_TITLES) - {"name"}
        split = _split_column(table)
        others = [
            title
            for title, cells in zip(table.header, table.columns, strict=True)
            if plain(title) not in taken and not title.startswith("Unnamed: ")
            if cells is not split and any(cells) and not has_image_name(cells[:20])
        ]
        if len(others) > 1:
            raise FormatError(
                f"{table.path}: it is not clear which of the columns {some(others, 30)} is the "
                "label. Pass label= with one name or a list of them, or label=False."
            )
        return others

    def _complete_rows(self, table: Table, files: dict[str, list[Any]]) -> Table:
        """The rows that have their files and a label. Adds their paths to `files`."""
        found = {k: table_paths.file_paths(table, t, self.watch) for k, t in self.templates.items()}
        bad, refusing = np.zeros(len(table.lines), bool), self.options.get("missing") != "skip"
        for key, paths in found.items():
            bad |= [path is None for path in paths]
            if refusing and bad.any():
                name = table_paths.row_names(table, self.templates[key])[row := int(bad.argmax())]
                raise NotFoundError(
                    f"{table.place(row)}: the {key} {name!r} does not exist "
                    f"({bad.sum():,} of {len(bad):,} are missing). {_WAY_OUT}."
                )
        column = Column([table], self.titles[0]) if len(self.titles) == 1 else None
        # With several labels to a cell, an empty one means "none of them".
        if column and any(column.counts) and not self._separator(column):
            # "None" and the like are class names, except among numbers.
            numbers = column.numbers
            bad |= [not value for value in column.values] if numbers is None else np.isnan(numbers)
            if refusing and bad.any():
                raise column.error(column.values[bad.argmax()], f"is no label. {_WAY_OUT}.")
        if bad.any():
            self.warn(f"{table.path}: left out {bad.sum():,} incomplete rows")
        kept = (~bad).tolist()
        for key, paths in found.items():
            files[key] += compress(paths, kept)
        return table.select(kept) if bad.any() else table

    def _separator(self, column: Column) -> str:
        given = self.options.get("label_sep")
        return table_labels.label_separator(column, self.classes) if given is None else str(given)

    def _labels(self, tables: list[Table], whole: list[Table]) -> Any:
        """Also settles `classes`. `whole` has the rows of the other splits too."""
        columns, where = [Column(tables, title) for title in self.titles], self.where
        if len(columns) > 1:
            matrix = table_labels.target_matrix(columns)
            if gaps := np.isnan(matrix).sum():
                self.warn(f"{where}: {gaps:,} label cells are empty and read as NaN")
            self.classes = self.classes or tuple(self.titles)
            return matrix
        column = columns[0]
        all_splits = Column(whole + self._other_splits(whole, column.title), column.title)
        separator = self._separator(all_splits)
        names = table_labels.label_names(all_splits.counts, separator)
        if (twins := table_labels.near_twins(names)) and all_splits.numbers is None:
            self.warn(f"{where} has separate classes that look alike: {some(twins)}")
        labels, self.classes = (
            table_labels.multi_hot(column, separator, names, self.classes, where)
            if separator
            else table_labels.single_labels(column, all_splits, self.classes, where)
        )
        return labels

    def _other_splits(self, tables: list[Table], title: str) -> list[Table]:
        """val.csv beside train.csv, so that both number their classes alike."""
        folder, name = fs.parent(tables[0].path), os.path.basename(tables[0].path)
        if self.classes is not None or not split_kind(name):
            return []
        self.watch(folder)
        found, own_words = [], _words(tables, title)
        for other in children(folder).other_files:
            path = fs.join(folder, other)
            alike = split_kind(other) and without_split_word(other) == without_split_word(name)
            if alike and all(path != table.path for table in tables):
                with contextlib.suppress(ArgumentError, FormatError):  # test.csv may lack labels.
                    if own_words & _words([table := self._read(path)], title):
                        found.append(table)
        return found


def _words(tables: list[Table], title: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join({cell for t in tables for cell in t.cells(title)})))


def _split_column(table: Table) -> list[str] | None:
    columns = (table.cells(title) for title in _SPLIT_TITLES if table.find(title) is not None)
    return next((cells for cells in columns if any(map(split_kind, set(cells)))), None)


def _rows_of_split(table: Table, split: str | None) -> Table:
    if (column := _split_column(table)) is None:
        refuse_split(table.path, split)
        return table
    names = [cell.lower() or "other" for cell in column]
    chosen = choose_split(table.path, sorted(set(names)), split)
    return table.select([name == chosen for name in names])
