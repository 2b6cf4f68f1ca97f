"""Tables and lists that name images: CSV, TSV, text, JSON and Parquet files."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from feedline.data.classes import labels_of
from feedline.data.fetched import Column
from feedline.data.image_files import ImageFiles, cached_files
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError, NotFoundError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.splits import split_kind
from feedline.formats.discovery.survey import IMAGES, MASKS, Proposal, Survey
from feedline.formats.images import palettes
from feedline.formats.images.listed import ClassFolders
from feedline.formats.images.mask_checks import number_masks, require_equal_sizes
from feedline.formats.tables import structured
from feedline.formats.tables.paths import table_split
from feedline.formats.tables.reader import TableReader, rows_of_split
from feedline.formats.tables.readings import Reading, readings
from feedline.formats.tables.summaries import table_summaries
from feedline.formats.tables.text import has_image_name, sample_table
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import FileTable
from feedline.io.file_starts import first_bytes
from feedline.util.arguments import one_of
from feedline.util.wording import some

OPTIONS = frozenset({"image", "label", "mask", "text", "extra", "table", "missing"})
OPTIONS |= {"sep", "label_sep", "decimal", "encoding", *palettes.OPTIONS}

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_LABEL_FILE = (
    r"(?!labels\.(txt|json)|.*(map|names|colou?rs))"  # Those name classes.
    r"(.*(labels?|annotations?|ground.?truth)|train|val|valid)\.([ct]sv|txt|jsonl?|xlsx?|mat|npy|pkl)"
    r"|metadata\.(csv|jsonl|parquet)"
)
_TAKEN_NAMES = {"image", "label", "mask", "index", "valid"}
_LABEL_HEADER = re.compile(
    rb"(?i)(?=.*(im(age|g)|file|path|url|(^|,)\W*id\b)).*[,;\t]\W*(labels?|class|target|category)\b"
)
Warn = Callable[[str], None]


def propose(survey: Survey) -> Iterator[Proposal]:
    if isinstance(survey.options.get("image"), Mapping):
        return
    if survey.folder is None:
        files = survey.files[:8]
        if files and all(file.lower().endswith(".parquet") for file in files):
            if len(survey.files) == 1 and _parquet_names_images(files[0]):
                yield Proposal("a table that names the images", survey.paths, final=True)
        elif files and all(f.lower().endswith(_TABLE_SUFFIXES) or _names_images(f) for f in files):
            yield Proposal("a table that names the images", survey.paths, weak=True)
        return
    check_options(survey.options)
    for reading in (found := survey.once(readings)):
        explains = [
            *reading.files(),
            *[IMAGES] * (not reading.is_rival),
            *[MASKS] * reading.has_masks,
        ]
        is_default = reading is found[0] and all(own.weak > reading.weak for own in found[1:])
        options = {} if is_default else {"table": reading.name}
        yield Proposal(
            reading.evidence, explains, options, reading.weak, refuses=bool(reading.refusal)
        )
    # Its images may lie elsewhere.
    if not found and (tables := _tables_in(survey)):
        is_asked = any(
            isinstance(survey.options.get(key), str | list) for key in ("image", "label")
        )
        if is_asked or (not survey.has_images and any(map(_names_images, tables[:8]))):
            yield Proposal("a table that names the images", [IMAGES, *tables], weak=True)
            return
    if not found and (unread := _unread_labels(survey)):
        evidence = f"labels in {survey.relative(unread)!r} that feedline cannot read"
        yield Proposal(evidence, [IMAGES, unread], weak=True, refuses=True)


def _unread_labels(survey: Survey) -> str | None:
    """A file that is named or titled like labels, where no table names the images."""
    if survey.options.keys() & {"label", "image", "mask", "table"}:
        return None
    root, wanted = survey.paths[0], split_kind(survey.split or "")
    if not survey.has_images or table_summaries(survey):
        return None
    tables = _tables_in(survey)[:8]
    titled = [path for path in tables if _LABEL_HEADER.match(first_bytes(path, 256))]
    files = [*survey.find(_LABEL_FILE), *titled]
    return next((p for p in files if not wanted or table_split(p, root) in (None, wanted)), None)


def open_source(survey: Survey) -> Source:
    source = _opened(survey)
    if isinstance(source, ImageFiles) and source.titles:
        names = [title for title in source.titles if title and title not in _TAKEN_NAMES]
        # The copy of the survey leaves its listings behind, as a dataset gets pickled.
        source.more = _OtherColumns(names, replace(survey), source.files)
    return source


@dataclass(frozen=True)
class _OtherColumns:
    """Each is read by opening the table with it as an extra, which the cache then remembers."""

    names: list[str]
    survey: Survey
    files: FileTable

    def column(self, name: str) -> Column:
        source = _opened(replace(self.survey, options={**self.survey.options, "extra": (name,)}))
        if source.column("name") != self.files.names.tolist():
            raise FormatError(
                f"{self.survey.where} has changed since it was opened. Open it again."
            )
        return source.column(name)


def _opened(survey: Survey) -> Source:
    check_options(survey.options)
    found = survey.once(readings) if survey.folder else []
    if name := survey.options.get("table"):
        found = [reading for reading in found if reading.name == os.path.normpath(name)]
    if not found and survey.folder and survey.has_images and (unread := _unread_labels(survey)):
        raise FormatError(
            f"{unread} seems to hold labels, but no rows were found in it that name the images. "
            "Save it as a CSV file with a column of file names, or give image= a template that "
            "makes each name from a row. Or pass label=False for the images alone."
        )
    if not found:
        tables, split = _named_tables(survey)
        return open_tables(survey, [tables, split], partial(_of_files, survey, tables, split))
    reading = found[0]
    if reading.refusal:
        raise reading.refusal
    if reading.borrows_from:
        return reading.borrowed(survey, open_source)
    key = [list(reading.home.paths), reading.files(), reading.split, reading.folders]
    return open_tables(survey, key, partial(_of_reading, survey, reading))


def open_tables(
    survey: Survey, key: list[Any], build: Callable[[Watch, Warn], ImageFiles]
) -> ImageFiles:
    """`key` starts with a list of paths, and has all that shapes the dataset but the arguments."""

    def with_numbered_masks(watch: Watch, warn: Warn) -> ImageFiles:
        source = build(watch, warn)
        if "mask" in source.others:
            folder = survey.folder or fs.parent(key[0][0])
            names = number_masks(source, survey, folder, "mask" not in survey.options, watch)
            source.classes = source.classes or (None if "label" in source.fields else names)
        return source

    key = [*key, survey.split, survey.classes, survey.options_key, survey.dense]
    source = cached_files("table-6", key, with_numbered_masks)
    if "mask" in source.others:
        require_equal_sizes(source.files, source.others["mask"])
    return source


def _of_files(
    survey: Survey, paths: list[str], split: str | None, watch: Watch, warn: Warn
) -> ImageFiles:
    reader = TableReader(survey, watch, warn)
    source = reader.source(tables := list(map(reader.read, paths)), split)
    if split_kind(tables[0].name):  # A list of one split's images, which may lie in class folders.
        home = Survey(survey.where, (reader.finder.dataset(tables[0]),))
        _add_folder_labels(source, survey, home, watch)
    return source


def _of_reading(survey: Survey, reading: Reading, watch: Watch, warn: Warn) -> ImageFiles:
    reader = TableReader(survey, watch, warn, reading.home.folder)
    tables = list(map(reader.read, reading.tables))
    for path in reading.joined:
        tables = [table.joined(reader.read(path)) for table in tables]
    listed: set[str] = set()
    if reading.listed:
        rows = reader.read(reading.listed)
        rows = rows_of_split(rows, reading.list_split) if reading.list_split else rows
        paths = reader.finder.require(rows, reader.finder.image_column(rows) or rows.header[0])
        if reader.is_strict and None in paths:
            raise NotFoundError(
                f"{rows.place(paths.index(None))} names an image that does not exist "
                f"({paths.count(None):,} of {len(paths):,} are missing). "
                'missing="skip" leaves them out.'
            )
        listed = set(filter(None, paths))
    folders = tuple(f"{folder}/" for folder in reading.folders)

    def is_of_split(path: str) -> bool:
        return path in listed if listed else not path or path.startswith(folders)

    source = reader.source(tables, reading.split, is_of_split if listed or folders else None)
    if len(source) < len(listed):
        warn(f"{survey.where}: leaving out {len(listed) - len(source):,} images that have no row")
    lacking = survey.children.image_count - len(source)
    if reading.home.images_in and not survey.split and lacking > 0:
        warn(
            f"{survey.where}: leaving out {lacking:,} images that have no row in "
            f"{reading.name!r}. label=False opens all of them."
        )
    _add_folder_labels(source, survey, reading.home, watch)
    return source


def _add_folder_labels(source: ImageFiles, survey: Survey, home: Survey, watch: Watch) -> None:
    if "label" in source.fields or source.others or survey.options.get("label", True) is not True:
        return
    paths = [source.files.path(row) for row in range(len(source))]
    images = list(filter(has_image_suffix, paths)) or paths
    if not (folders := ClassFolders.around(home, images[0], watch)):
        return
    # A broken line has no image, and is never delivered.
    paths = [
        path if source.faults is None or has_image_suffix(path) else images[0] for path in paths
    ]
    if len(names := list(filter(None, map(folders.class_of, paths)))) == len(source):
        source.classes = survey.classes or folders.classes
        source.add_column("label", np.array(labels_of(survey.where, names, source.classes)))
        source.label_origin = folders.rule.origin


def _named_tables(survey: Survey) -> tuple[list[str], str | None]:
    """The tables, and the split that is left for their own column to tell."""
    tables, split = survey.files, survey.split
    if survey.folder and (name := survey.options.get("table")):
        tables = [fs.resolve(survey.folder, name)]
    elif survey.folder:
        if not (tables := _tables_in(survey)):
            raise FormatError(f"{survey.where} holds no table that names its images")
        if len(tables) > 1:
            tables, split = survey.files_of_split(tables), None
        if len(tables) > 1:
            raise FormatError(f"{survey.where} has several tables: {some(tables)}. Name one.")
    elif len(tables) > 1 and split and any(split_kind(os.path.basename(t)) for t in tables):
        tables, split = survey.files_of_split(tables), None
    return tables, split


def _tables_in(survey: Survey) -> list[str]:
    tables = [file for file in survey.files if file.lower().endswith(_TABLE_SUFFIXES)]
    return [
        file
        for file in tables
        if not re.search("(?i)submission|prediction", os.path.basename(file))
    ]


def _names_images(path: str) -> bool:
    head, is_json = first_bytes(path, 4096), path.lower().endswith(structured.SUFFIXES)
    if b"\0" in head or (not is_json and head.lstrip()[:1] in (b"{", b"[", b"<")):
        return False
    if is_json or (path.lower().endswith(".txt") and split_kind(os.path.basename(path))):
        return not path.lower().endswith(".json") or structured.starts_like_rows(head)
    return any(has_image_suffix(word.decode()) for word in re.findall(rb"\.[A-Za-z0-9]+", head))


def _parquet_names_images(path: str) -> bool:
    def build(watch: Watch) -> Index:
        watch(path)
        sample = sample_table(path, (), {})
        return Index(facts={"names": bool(sample and any(map(has_image_name, sample[0].columns)))})

    return bool(cached_index("names-images-1", [path], build).facts["names"])


def check_options(options: Mapping[str, Any]) -> None:
    for key in ("image", "mask", "table", "sep", "label_sep", "encoding"):
        if not isinstance(value := options.get(key, ""), str) and (key, value) != ("mask", False):
            raise ArgumentError(f"{key}= takes text, not {value!r}")
    for key in ("label", "text"):
        names = options.get(key, True)
        is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        if not (is_list or isinstance(names, str | bool)):
            raise ArgumentError(f"{key}= names a column or a list of them, not {names!r}")
    if len(separator := options.get("sep", ",")) != 1 or separator in '"\r\n':
        raise ArgumentError(f"sep= is the one character between cells, not {separator!r}")
    one_of("missing", options.get("missing", "raise"), ("raise", "skip"))
    one_of("decimal", options.get("decimal", "."), (".", ","))
    if taken := _TAKEN_NAMES & set(options.get("extra", ())):
        raise ArgumentError(f"extra= cannot add {some(sorted(taken))}, which a batch has already")
