"""Making a dataset of the rows of tables."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data.image_files import CAPTION, ImageFiles
from feedline.errors import FormatError, NotFoundError
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, refuse_split
from feedline.formats.tables import labels as table_labels
from feedline.formats.tables.class_list import ClassList
from feedline.formats.tables.columns import (
    USUAL_TITLES,
    Columns,
    choose_columns,
    class_of_boxes,
    split_column,
    with_split_column,
)
from feedline.formats.tables.labels import Column
from feedline.formats.tables.paths import FileFinder, image_column, row_names, template_columns
from feedline.formats.tables.structured import StatedEmpty
from feedline.formats.tables.text import Table, has_image_name, plain, read_table
from feedline.io.cache.indexes import Watch
from feedline.io.file_reader import FileTable
from feedline.util.arguments import several
from feedline.util.texts import TextLists, Texts
from feedline.util.wording import some

_PROBED_ROWS = 16
_WAY_OUT = 'missing="skip" leaves such rows out'
# What errors="surrogateescape" makes of a byte that is not UTF-8.
_BAD_BYTE = re.compile("[\udc80-\udcff]")
# With more than this share of such rows, the whole table has another encoding.
_FEW_ROWS = 0.01


class TableReader:
    """`root` is the dataset's folder, where the user named that and not the table."""

    def __init__(
        self, request: Request, watch: Watch, warn: Callable[[str], None], root: str | None = None
    ) -> None:
        self.where, self.options, self.classes = request.where, request.options, request.classes
        self.watch, self.warn, self.root = watch, warn, root
        self.finder = FileFinder(watch, root)
        self.is_strict = self.options.get("missing") != "skip"
        #: For each field that is a file: the column or the template that names the files.
        self.templates = {k: v for k in ("image", "mask") if (v := self.options.get(k))}
        self.templates |= {name: self.templates.get(name, name) for name in request.dense}
        titles = (self.options.get(key, True) for key in ("label", "text"))
        named = [name for own in titles if not isinstance(own, bool) for name in several(own)]
        named += self.templates.values()
        self.expected = [*(title for name in named for title in template_columns(name))]
        self.expected += USUAL_TITLES

    def read(self, path: str) -> Table:
        self.watch(path)
        try:
            return self.with_label_apart(read_table(path, self.expected, self.options))
        except FormatError:
            with contextlib.suppress(FormatError):
                if "encoding" not in self.options and (table := self._with_bad_captions(path)):
                    return table
            raise

    def _with_bad_captions(self, path: str) -> Table | None:
        """The table, if all that is wrong with it is a few captions that are not UTF-8."""
        table = read_table(path, self.expected, self.options, errors="surrogateescape")
        lines, titles = set(), set()
        for title, cells in zip(table.header, table.columns, strict=True):
            if own := [n for n, c in zip(table.lines, cells, strict=True) if _BAD_BYTE.search(c)]:
                lines.update(own)
                titles.add(title)
        is_few = 0 < len(lines) <= max(_FEW_ROWS * len(table.lines), 1)
        if not is_few or _BAD_BYTE.search("".join(table.header)):
            return None
        text = self.options.get("text", True)
        captions = choose_columns(table, [self.image_template(table)], {"text": text or True}).text
        if not set(map(plain, titles)) <= set(map(plain, captions)):
            return None
        for title in titles:
            table = table.with_cells(title, lambda own: [_BAD_BYTE.sub("?", c) for c in own])
        cause = "is not UTF-8 text. If the table has another encoding, pass encoding="
        return replace(table, faults={n: f"{path}, line {n:,}, {cause}" for n in lines if text})

    def with_label_apart(self, table: Table) -> Table:
        """Only the files can tell whether "cat 7.jpg" is one name, or a label and a name."""
        if len(table.header) > 1 or not all(" " in cell for cell in table.columns[0]):
            return table

        def count_found(own: Table) -> int:
            few = own.spaced(_PROBED_ROWS)
            found = zip(few.columns[-1], self.finder.find(few, few.header[-1]), strict=True)
            return sum(f"{path}".endswith("/" + name.lstrip("./")) for name, path in found)

        ways = [table]
        for cut in (str.partition, str.rpartition):  # Either part may hold spaces itself.
            parts = [cut(cell, " ") for cell in table.columns[0]]
            columns = [[own[n].strip() for own in parts] for n in (0, 2)]
            if not _are_ids(columns[0]):
                ways.append(replace(table, header=["1", "2"], columns=columns))
        return max(ways, key=count_found) if has_image_name(table.columns[0][:20]) else table

    def image_template(self, table: Table) -> str:
        return self.templates.get("image") or self.finder.image_column(table) or image_column(table)

    def source(
        self, whole: list[Table], split: str | None, keeps: Callable[[str], bool] | None = None
    ) -> ImageFiles:
        """`split` is a value of the tables' own column, and `keeps` tells by an image's path."""
        whole = [with_split_column(table, split) for table in whole]
        templates = {"image": self.image_template(whole[0]), **self.templates}
        chosen = choose_columns(whole[0], templates.values(), self.options)
        if chosen.doubt:
            raise FormatError(f"{whole[0].path}: {chosen.doubt}")
        if len(chosen.label) == 1:
            whole = [table.with_cells(chosen.label[0], class_of_boxes) for table in whole]
        tables = [rows_of_split(table, split) for table in whole]
        if chosen.mask and any(any(table.cells(chosen.mask)) for table in tables):
            templates["mask"] = chosen.mask
        tables = [self._complete_rows(table, templates, chosen, keeps) for table in tables]
        if not any(table.lines for table in tables):
            raise FormatError(f"{self.where} has no row with both a file and a label")

        if self.root and len(chosen.label) == 1 and not chosen.text:
            tables = [self._one_row_each(table, chosen.label[0]) for table in tables]
        captions = None
        if any(any(table.cells(title)) for title in chosen.text for table in tables):
            tables, captions = _grouped_captions(tables, chosen.text)
        files = {key: [p for table in tables for p in table.files[key]] for key in templates}
        listed = {key: FileTable.of(filter(None, paths)) for key, paths in files.items()}
        source = ImageFiles(listed.pop("image"), {}, self.classes, listed)
        if any(any(table.cells(title)) for title in chosen.label for table in tables):
            self._add_labels(source, tables, whole, chosen.label)
        elif chosen.label:
            self.warn(f"{self.where} has no labels: {some(chosen.label)} is empty")
        source.titles = [t for t in tables[0].header if all(t in own.header for own in tables)]
        if captions:
            source.add_column(CAPTION, captions)
        for name in self.options.get("extra", ()):
            if name not in source.fields:
                source.add_column(name, table_labels.extra_column(Column(tables, name)))
        if any(table.faults for table in tables):
            faults = (table.faults.get(line, "") for table in tables for line in table.lines)
            source.faults = Texts.pack(faults)
        return source

    def _complete_rows(
        self,
        table: Table,
        templates: dict[str, str],
        chosen: Columns,
        keeps: Callable[[str], bool] | None,
    ) -> Table:
        """The rows that have their files and a label, with the paths of those files."""
        found = {k: self.finder.require(table, t, k == "image") for k, t in templates.items()}
        table = replace(table, files=found)
        if keeps:
            table = table.select([keeps(path or "") for path in found["image"]])
        bad = np.zeros(len(table.lines), bool)
        for key, paths in table.files.items():
            bad |= np.array([path is None for path in paths], bool)
            if self.is_strict and bad.any():
                name = row_names(table, templates[key])[row := int(bad.argmax())]
                raise NotFoundError(
                    f"{table.place(row)}: the {key} {name!r} does not exist "
                    f"({bad.sum():,} of {len(bad):,} are missing). {_WAY_OUT}."
                )
        column = Column([table], chosen.label[0]) if len(chosen.label) == 1 else None
        # With several labels to a cell, an empty one means "none of them".
        if column and any(column.counts) and not self._separator(column):
            # "None" and the like are class names, except among numbers.
            numbers = column.numbers
            bad |= [not value for value in column.values] if numbers is None else np.isnan(numbers)
            if self.is_strict and bad.any():
                raise column.error(column.values[bad.argmax()], f"is no label. {_WAY_OUT}.")
        if bad.any():
            self.warn(f"{table.path}: left out {bad.sum():,} incomplete rows")
            table = table.select((~bad).tolist())
        # A broken line has a neighbour's cells, but must not be taken for that image.
        for row, line in enumerate(table.lines if table.faults else ()):
            if line in table.faults:
                table.files["image"][row] = table.path
        return table

    def _one_row_each(self, table: Table, title: str) -> Table:
        """Some tables have a row for each of an image's labels."""
        paths, cells = table.files["image"], table.cells(title)
        if table.faults or len(set(paths)) == len(set(zip(paths, cells, strict=True))):
            return table
        labels: dict[str | None, dict[str, None]] = {}
        is_first = []
        for path, cell in zip(paths, cells, strict=True):
            is_first.append(path not in labels)
            labels.setdefault(path, {})[cell] = None
        if not (separator := self.options.get("label_sep")):
            path = next(path for path, own in labels.items() if len(own) > 1)
            raise FormatError(
                f"{table.path} has rows with different labels for {path}: {some(labels[path])}. "
                'Pass label_sep="|" to give each image all its labels, or open the table itself '
                "for a sample from each row."
            )
        joined = [separator.join(own) for own in labels.values()]
        return table.select(is_first).with_cells(title, lambda _: joined)

    def _separator(self, column: Column) -> str:
        given = self.options.get("label_sep")
        return table_labels.label_separator(column, self.classes) if given is None else str(given)

    def _add_labels(
        self, source: ImageFiles, tables: list[Table], whole: list[Table], titles: list[str]
    ) -> None:
        """`whole` has the rows of the other splits too."""
        shared = ClassList(whole, source.files.path(0), self.read, self.watch, self.root)
        names = some([table.name for table in tables], 3)
        source.label_origin = f"the column{'s' * (len(titles) > 1)} {some(titles, 5)} of {names}"
        if len(titles) > 1:
            labels, source.classes = self._label_matrix(tables, titles, shared)
        elif (labels := table_labels.vectors(column := Column(tables, titles[0]))) is None:
            labels, source.classes = self._label_column(column, whole, shared)
        source.add_column("label", labels)

    def _label_matrix(
        self, tables: list[Table], titles: list[str], shared: ClassList
    ) -> tuple[Any, tuple[str, ...]]:
        matrix = table_labels.target_matrix([Column(tables, title) for title in titles])
        if gaps := np.isnan(matrix).sum():
            self.warn(f"{self.where}: {gaps:,} label cells are empty and read as NaN")
        if self.options.get("label", True) is not True:
            return matrix, self.classes or tuple(titles)
        # Nobody named these columns, so they are attributes, with -1 or 0 for "no".
        classes = self.classes or shared.attributes(titles)
        if not set(titles) <= set(classes):
            return (matrix > 0).astype(np.int64), classes
        rows = np.zeros((len(matrix), len(classes)), np.int64)
        rows[:, [classes.index(title) for title in titles]] = matrix > 0
        return rows, classes

    def _label_column(
        self, column: Column, whole: list[Table], shared: ClassList
    ) -> tuple[Any, tuple[str, ...] | None]:
        classes, where = self.classes, self.where
        others = [] if classes else shared.other_tables(column.title)
        all_splits = Column(whole + others, column.title)
        separator = self._separator(all_splits)
        names = table_labels.label_names(all_splits.counts, separator)
        if (twins := table_labels.near_twins(names)) and all_splits.numbers is None:
            self.warn(f"{where} has separate classes that look alike: {some(twins)}")
        if separator:
            return table_labels.multi_hot(column, separator, names, classes, where)
        if not classes and not others and (of_folders := shared.of_folders(names)):
            classes, label_of = of_folders
            return np.array([label_of[value] for value in column.values], np.int64), classes
        labels, classes = table_labels.single_labels(column, all_splits, classes, where)
        return labels, classes or shared.names_of_numbers(all_splits)


def _are_ids(cells: list[str]) -> bool:
    """Row numbers and checksums stand in front of file names too."""
    are_unique = len(set(cells)) == len(cells) and all(re.search(r"\d", own) for own in cells)
    return are_unique or all(re.fullmatch(r"[0-9a-fA-F]{16,}", own) for own in cells)


def rows_of_split(table: Table, split: str | None) -> Table:
    if (column := split_column(table := with_split_column(table, split))) is None:
        refuse_split(table.path, split)
        return table
    names = [cell.lower() or "other" for cell in column]
    chosen = choose_split(table.path, sorted(set(names)), split)
    return table.select([name == chosen for name in names])


def _grouped_captions(
    tables: list[Table], titles: Sequence[str]
) -> tuple[list[Table], list[str] | TextLists]:
    """The first row for each image, and the captions of all its rows."""
    captions: dict[object, list[str]] = {}
    firsts = []
    for table in tables:
        paths = zip(table.lines, table.files["image"], strict=True)
        keys = [(path, line) if line in table.faults else path for line, path in paths]
        is_first = []
        for key, *cells in zip(keys, *map(table.cells, titles), strict=True):
            is_first.append(key not in captions)
            captions.setdefault(key, []).extend(own for cell in cells for own in _captions_in(cell))
        lacking = (line for line, key in zip(table.lines, keys, strict=True) if not captions[key])
        faults = {line: f"{table.path}, line {line:,}, has no caption for it" for line in lacking}
        firsts.append(replace(table, faults=faults | table.faults).select(is_first))
    lists = [own or [""] for own in captions.values()]
    return firsts, TextLists.pack(lists) if max(map(len, lists)) > 1 else [own[0] for own in lists]


def _captions_in(cell: str) -> list[str]:
    if cell.startswith('["') or cell == "[]":
        with contextlib.suppress(ValueError):
            return [own for own in json.loads(cell) if isinstance(own, str)]
    return [str(cell)] if cell or isinstance(cell, StatedEmpty) else []
