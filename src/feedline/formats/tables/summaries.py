"""Which of a folder's files are tables about its images, judged from some rows of each."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline.errors import FeedlineError, StorageError
from feedline.formats.discovery.listing import list_tree
from feedline.formats.discovery.outline import has_role, image_splits, shows_images
from feedline.formats.discovery.splits import is_plain_split_name, split_kind
from feedline.formats.discovery.survey import Survey
from feedline.formats.images.class_lists import CLASS_LIST
from feedline.formats.images.listed import ClassFolders
from feedline.formats.images.partners import stem
from feedline.formats.tables.columns import (
    Columns,
    choose_columns,
    has_boxes,
    split_column,
    with_split_column,
)
from feedline.formats.tables.paths import table_split, template_columns
from feedline.formats.tables.reader import TableReader
from feedline.formats.tables.text import Table, has_image_name, plain, sample_table
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.util.digest import digest

_TABLE = (
    r"(?!.*(submission|prediction|readme|licen[cs]e|requirements))(?!\d+\.parquet).*"
    r"\.([ct]sv|tab|txt|lst|jsonl|ndjson|json|parquet)"
)
# A text file of bare ids is looked up only under such a name, as that takes the whole listing.
_LIST_NAME = re.compile(r"label|annot|list|truth|categor|attr|caption|^gt", re.IGNORECASE)
_MAX_TABLES = 100
# So many rows show which split folders a table reaches.
_PLACED_ROWS = 5_000


@dataclass
class TableSummary:
    """What some rows of a table say about it. Paths are relative to the dataset's folder."""

    #: Several where each subfolder has a table of one name.
    paths: list[str]
    #: The kind of split that its name or its folder states.
    split: str | None
    #: The splits in its own column, or else the kinds of the split folders that it names files in.
    splits: list[str]
    has_split_column: bool
    rows: int
    #: The fields that it gives: "label", "text" and "mask".
    gives: list[str]
    #: Whether a title or the form of its cells shows the label, or the user has named it.
    is_sure: bool = False
    #: Whether it has no header row.
    is_list: bool = False
    #: Its label beside the images' class folders: "equal" to them, a "rival" set of classes,
    #: "unrelated" (no classes at all), or "" if there are no such folders.
    folders: str = ""
    #: Whether it names most of the images.
    is_whole: bool = True
    #: The subfolders in which it names images.
    tops: list[str] = field(default_factory=list)
    #: Tables that have the label for its ids.
    joined: list[str] = field(default_factory=list)
    has_boxes: bool = False
    #: Equal for tables that have the same bytes and lead to the same images. Empty if none can.
    content: str = ""


def table_summaries(survey: Survey) -> list[TableSummary]:
    if not (paths := _candidates(survey)):
        return []

    def build(watch: Watch) -> Index:
        for path in [*survey.outline, *paths]:
            watch(path)
        return Index(facts={"tables": list(map(vars, _Summariser(survey, watch).summaries(paths)))})

    options = [pair for pair in survey.options_key if pair[0] != "table"]
    key = [survey.paths[0], survey.split, options, survey.dense, paths, survey.images_in]
    return [TableSummary(**own) for own in cached_index("tables-4", key, build).facts["tables"]]


def _candidates(survey: Survey) -> list[str]:
    images = {stem(name) for folder in survey.outline.values() for name in folder.images}
    found = []
    for path in survey.find(_TABLE):
        name, suffix = os.path.splitext(os.path.basename(path))
        is_sidecar = name in images or survey.outline[fs.parent(path)].suffixes[suffix.lower()] > 40
        # VOC has a list for each class there.
        is_of_one_class = "/ImageSets/" in path and not is_plain_split_name(name)
        if not (is_sidecar or is_of_one_class) or is_plain_split_name(name) or name == "metadata":
            found.append(path)
    return found[:_MAX_TABLES] if found and survey.has_images else []


class _Summariser:
    def __init__(self, survey: Survey, watch: Watch) -> None:
        self.survey, self.watch, self.root = survey, watch, survey.paths[0]
        self.reader = TableReader(survey, watch, lambda message: None, self.root)
        self.reader.finder.within = survey.images_in
        self.split_folders = image_splits(survey.outline)

    def summaries(self, paths: list[str]) -> Iterator[TableSummary]:
        samples = [
            own
            for path in paths
            if (own := sample_table(path, self.reader.expected, self.survey.options))
        ]
        sizes = [fs.size(table.path) for table, _ in samples]
        done: set[str] = set()
        for table, rows in samples:
            if table.path in done or not (family := self._family(table.path)):
                continue
            done.update(family)
            try:
                table = self.reader.with_label_apart(table)
                if template := self._template(table):
                    others = [other for other, _ in samples if other is not table]
                    summary = self._summary(table, template, rows * len(family), family, others)
                    if len(family) == 1 and sizes.count(fs.size(table.path)) > 1:
                        images = self.reader.finder.find(table.spaced(400), template)
                        summary.content = digest(fs.read_bytes(table.path), images, summary.joined)
                    yield summary
            except StorageError:
                raise
            except FeedlineError:  # Its names are in doubt, which opening it will explain.
                if not any("://" in cell for column in table.columns for cell in column[:1]):
                    split = table_split(table.path, self.root)
                    paths = list(map(self.survey.relative, family))
                    yield TableSummary(paths, split, [], False, rows, ["label"])

    def _family(self, path: str) -> list[str]:
        """A table in one of several like folders counts only if each has one of that name."""
        listed, folder, name = self.survey.outline, fs.parent(path), os.path.basename(path)
        if folder == self.root:
            return [path]
        parent = fs.parent(folder)
        beside = (fs.join(parent, own) for own in listed[parent].folders if not split_kind(own))
        alike = [own for own in beside if own not in listed or shows_images(listed, own)]
        if folder not in alike or len(alike) == 1 or os.path.basename(folder) == self.survey.split:
            return [path]
        for own in alike:
            self.watch(own)
        family = [own for folder in alike if fs.is_file(own := fs.join(folder, name))]
        return family if len(family) == len(alike) else [path] * has_role(os.path.basename(folder))

    def _template(self, table: Table) -> str | None:
        """The column or template that names the images, if the table is about them."""
        name, finder = os.path.basename(table.path), self.reader.finder
        if template := self.reader.templates.get("image"):
            fits = all(table.find(title) is not None for title in template_columns(template))
            return template if fits and any(finder.find(table.spaced(16), template)) else None
        if not any(has_image_name(cells[:20]) for cells in table.columns):
            is_split = table_split(table.path, self.root) or stem(name) == self.survey.split
            is_named = is_split or _LIST_NAME.search(name)
            is_of_classes = CLASS_LIST.fullmatch(name) and not name.lower().startswith("labels.")
            if is_of_classes or (table.header[0] == "1" and not is_named):
                return None
        return finder.image_column(table)

    def _summary(
        self, table: Table, template: str, rows: int, family: list[str], others: list[Table]
    ) -> TableSummary:
        templates = {template, *self.reader.templates.values()}
        partner = _label_table(table, template, others, self.survey.options)
        split = table_split(table.path, self.root)
        # Folders and the table's own name go before a column such as is_valid.
        wanted = None if split or self.split_folders else self.survey.split
        if partner:
            table = self.reader.read(table.path).joined(self.reader.read(partner.path))
        elif split_column(with_split_column(table, wanted)) is not None:
            table = self.reader.read(table.path)
        table = with_split_column(table, wanted)
        chosen = choose_columns(table, templates, self.survey.options)
        values = sorted({cell.lower() or "other" for cell in split_column(table) or ()})
        # A column such as "licence" is the label only if the user has named the table.
        has_label = chosen.doubt or chosen.is_sure or (chosen.label and chosen.candidates)
        gives = {"label": has_label, "text": chosen.text, "mask": chosen.mask or len(templates) > 1}
        found = TableSummary(
            list(map(self.survey.relative, family)),
            split if len(values) < 2 else None,
            values,
            bool(values),
            rows,
            [name for name, own in gives.items() if own],
            chosen.is_sure,
            table.header[0] == "1",
            joined=[self.survey.relative(partner.path)] if partner else [],
            has_boxes=has_boxes(table),
        )
        if found.split and self.survey.split and found.split != split_kind(self.survey.split):
            return found  # The images of another split need not be listed.
        sample = table.spaced(400)
        files = self.reader.finder.find(sample, template)
        sample, paths = sample.select(list(map(bool, files))), list(filter(None, files))
        if not (values or split) and self.split_folders:
            files = self.reader.finder.find(
                self.reader.read(table.path).spaced(_PLACED_ROWS), template
            )
            folders = filter(None, {self._split_folder(path) for path in files if path})
            found.splits = sorted({split_kind(os.path.basename(own)) or "" for own in folders})
        found.tops = sorted({self.survey.relative(path).split("/")[0] for path in files if path})
        if paths and not (len(family) > 1 and chosen.is_sure):  # One folder tells nothing of all.
            self._compare(found, sample, chosen, paths, sample.cells(template_columns(template)[0]))
        return found

    def _split_folder(self, path: str) -> str | None:
        return next((own for own in self.split_folders if path.startswith(f"{own}/")), None)

    def _compare(
        self,
        found: TableSummary,
        sample: Table,
        chosen: Columns,
        paths: list[str],
        names: list[str],
    ) -> None:
        """Fills in `folders` and `is_whole`, by comparing the table with the files."""
        folders = ClassFolders.around(self.survey, paths[0], self.watch)
        # Row numbers and class numbers can be the names of images too.
        may_be_chance = all(map(str.isdigit, names)) and not found.split
        if folders or may_be_chance:
            top = folders.root if folders else self._split_folder(paths[0]) or fs.parent(paths[0])
            found.is_whole = found.rows >= 0.8 * len(list_tree(top, self.watch).names)
        if (
            may_be_chance
            and not found.is_whole
            and plain(chosen.label[0] if chosen.label else "") == "name"
        ):
            found.gives = []
        if not folders:
            return
        if home := self._split_folder(f"{folders.root}/"):  # The other splits are laid out alike.
            paths = [path.replace(self._split_folder(path) or home, home, 1) for path in paths]
        own = [folders.class_of(path) for path in paths]
        labels = [
            str(folders.classes.index(name)) if name in folders.classes else "" for name in own
        ]
        columns = [
            sample.cells(title) for title in (chosen.label if chosen.is_sure else chosen.candidates)
        ]
        if found.is_list and len(columns) == 1:  # DTD adds lesser attributes to an image's class.
            named = zip(columns[0], own, strict=True)
            columns = [[name if name and name in cell.split() else cell for cell, name in named]]
        spelt = [] if all(map(str.isdigit, folders.classes)) and chosen.is_sure else own
        if any(cells in (spelt, labels) for cells in columns) and (
            len(columns) == 1 or not chosen.is_sure
        ):
            found.folders = "equal"
        elif chosen.is_sure or any(_may_be_classes(cells, own) for cells in columns):
            found.folders = "rival"
        else:
            found.folders = "unrelated"


def _may_be_classes(cells: list[str], folders: list[str | None]) -> bool:
    """Whether the values repeat, and are more than other names for the folders."""
    pairs = set(zip(cells, folders, strict=True))
    is_renaming = len(pairs) == len(set(cells)) == len(set(folders))
    return 1 < len(set(cells)) < 0.8 * len(cells) and not is_renaming


def _label_table(
    table: Table, template: str, others: list[Table], options: Mapping[str, Any]
) -> Table | None:
    """For a table of ids and files: the one that has the ids and the labels."""
    if options.get("label") is False or choose_columns(table, [template], {}).is_sure:
        return None
    wanted = options.get("label")
    for other in others:
        key = table.shared_title(other)
        if not key or key == template or has_image_name([cells[0] for cells in other.columns]):
            continue
        if table_split(other.path, "") == table_split(table.path, "") and (
            other.find(wanted) is not None
            if isinstance(wanted, str)
            else choose_columns(other, [key], {}).is_sure
        ):
            return other
    return None
