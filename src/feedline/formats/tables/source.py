"""CSV and TSV files that list images and their labels."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from feedline.data.image_files import cached_files
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import split_kind
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.images.mask_sizes import require_equal_sizes
from feedline.formats.tables.index import TableReader
from feedline.io.file_starts import first_bytes
from feedline.util.arguments import one_of
from feedline.util.wording import some

OPTIONS = frozenset(
    {"image", "label", "mask", "extra", "sep", "label_sep", "decimal", "encoding", "missing"}
)

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")


def propose(survey: Survey) -> Iterator[Proposal]:
    if survey.folder is None:
        files = survey.files[:8]
        if files and all(f.lower().endswith(_TABLE_SUFFIXES) or _names_images(f) for f in files):
            yield Proposal("a table", survey.paths, weak=True)
    elif tables := _tables_in(survey):
        asked = any(isinstance(survey.options.get(key), str | list) for key in ("image", "label"))
        if asked or any(map(_names_images, tables[:8])):
            yield Proposal("a table", tables, weak=not asked)


def open_source(request: Request) -> Source:
    _check_options(request.options)
    tables, split = request.files, request.split
    if request.folder:
        if not (tables := _tables_in(request)):
            raise FormatError(f"{request.where} holds no .csv or .tsv file")
        if len(tables) > 1:
            tables, split = request.files_of_split(tables), None
        if len(tables) > 1:
            raise FormatError(f"{request.where} has several tables: {some(tables)}. Name one.")
    elif len(tables) > 1 and split and any(split_kind(os.path.basename(t)) for t in tables):
        tables, split = request.files_of_split(tables), None
    key = [tables, split, request.classes, sorted(request.options.items()), *request.dense]
    source = cached_files("table-4", key, lambda *a: TableReader(request, *a).source(tables, split))
    if "mask" in source.others:
        require_equal_sizes(source.files, source.others["mask"])
    return source


def _tables_in(request: Request) -> list[str]:
    tables = [file for file in request.files if file.lower().endswith(_TABLE_SUFFIXES)]
    return [file for file in tables if "submission" not in os.path.basename(file).lower()]


def _names_images(path: str) -> bool:
    head = first_bytes(path, 4096)
    if b"\0" in head or head.lstrip()[:1] in (b"{", b"[", b"<"):
        return False
    return any(has_image_suffix(word.decode()) for word in re.findall(rb"\.[A-Za-z0-9]+", head))


def _check_options(options: Mapping[str, Any]) -> None:
    for key in ("image", "mask", "sep", "label_sep", "encoding"):
        if not isinstance(options.get(key, ""), str):
            raise ArgumentError(f"{key}= takes text, not {options[key]!r}")
    label = options.get("label", True)
    is_list = isinstance(label, list | tuple) and all(isinstance(name, str) for name in label)
    if not (is_list or isinstance(label, str | bool)):
        raise ArgumentError(f"label= names a column or a list of them, not {label!r}")
    if len(separator := options.get("sep", ",")) != 1 or separator in '"\r\n':
        raise ArgumentError(f"sep= is the one character between cells, not {separator!r}")
    one_of("missing", options.get("missing", "raise"), ("raise", "skip"))
    one_of("decimal", options.get("decimal", "."), (".", ","))
    if taken := {"image", "label", "mask", "index", "valid"} & set(options.get("extra", ())):
        raise ArgumentError(f"extra= cannot add {some(sorted(taken))}, which a batch has already")
