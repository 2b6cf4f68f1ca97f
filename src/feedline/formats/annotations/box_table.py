"""A CSV file with a row for each box, as TensorFlow's, Roboflow's, Open Images' and Kaggle's."""

import csv
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedline.data.classes import labels_of, read_names
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.annotations.images import ids_of
from feedline.formats.annotations.options import OBJECTS, SHARED_OPTIONS, chosen_targets
from feedline.formats.annotations.source import open_annotations
from feedline.formats.annotations.splits import file_of_split, other_splits, split_of
from feedline.formats.annotations.table import Annotations, ObjectColumn, numbered_classes
from feedline.formats.discovery.splits import split_word
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.formats.tables.columns import split_column
from feedline.formats.tables.paths import IMAGE_TITLES, image_column, row_names
from feedline.formats.tables.reader import rows_of_split
from feedline.formats.tables.text import Table, has_image_name, plain, read_table
from feedline.io import fs
from feedline.io.file_starts import first_bytes
from feedline.util.arguments import several
from feedline.util.rng import Floats, Ints
from feedline.util.wording import some

OPTIONS = SHARED_OPTIONS | {"boxes", "box_format", "label", "extra", "sep", "decimal", "encoding"}

#: The titles of a box's columns, and the format that they imply.
_COLUMNS: dict[tuple[str, ...], str | None] = {
    tuple(prefix + title for title in titles.split()): format
    for prefix in ("", "bbox", "box")
    for titles, format in {
        "xmin ymin xmax ymax": "xyxy",
        "x1 y1 x2 y2": "xyxy",
        "x0 y0 x1 y1": "xyxy",
        "left top right bottom": "xyxy",
        "xmin ymin w h": "xywh",
        "xmin ymin width height": "xywh",
        "left top width height": "xywh",
        "xcenter ycenter w h": "cxcywh",
        "xcenter ycenter width height": "cxcywh",
        "centerx centery width height": "cxcywh",
        "cx cy w h": "cxcywh",
        "x y w h": "xywh?",
        "x y width height": "xywh?",
    }.items()
} | {("bbox",): None, ("box",): None, ("boundingbox",): None}
_NAME_TITLES = (
    *("class", "classname", "labelname", "label", "category", "categoryname", "classes", "labels"),
    *("objectclass", "species", "type", "tag", "target", "name"),
)
_CLASS_WORD = re.compile(r"class|label|categor|type|species|kind")
_OTHER_WORD = re.compile(
    r"split|set$|partition|fold|file|path|im(age|g)|id$|conf|score|box|geometry|source|url|licen"
    r"|author|annotator|user|date|time|md5|sha\d|hash"
)
_NUMBER_TITLES = ("classid", "categoryid", "labelid")
_SIZE_TITLES = (("imageheight", "imagewidth"), ("imgheight", "imgwidth"), ("height", "width"))
_CROWD_TITLES = ("iscrowd", "isgroupof")
_EMPTY = ("", "nan", "na", "n/a", "none", "null", "[]")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
# keras-retinanet's tables have no titles: an image, its corners and its class.
_UNTITLED_ROW = re.compile(r"[^,]+(,[0-9.]+){4},[^,0-9][^,]*")
_SNIFFED_TABLES = 32
# Two thirds of Open Images' columns, which would take gigabytes for its 14 million boxes.
_SELDOM_USED = re.compile(r"source|confidence|xclick\d[xy]|is(occluded|truncated|depiction|inside)")


def propose(survey: Survey) -> Iterator[Proposal]:
    if tables := survey.once(_box_tables):
        # Such as Open Images' class names and labels for whole images.
        beside = survey.find(r".*(class|label|submission).*\.csv")
        explains = [IMAGES, OBJECTS, *tables, *beside] if survey.folder else survey.paths
        # With several columns as `label=`, the numbers are a regression's targets.
        is_weak = isinstance(survey.options.get("label"), list | tuple)
        evidence = f"a row for each box in {survey.relative(tables[0])}"
        yield Proposal(evidence, [] if is_weak else explains, weak=is_weak)


def open_source(survey: Survey) -> Source:
    if not (tables := survey.once(_box_tables) if survey.folder else survey.files):
        raise FormatError(f"{survey.where} holds no .csv or .tsv file with the columns of a box")
    # The only table may have a column of splits.
    has_all_splits = len(tables) == 1 and not split_of(survey.relative(tables[0]))
    path = tables[0] if has_all_splits else file_of_split(survey, tables)
    split = survey.split if has_all_splits else None
    chosen_targets(survey.where, survey.options, ())
    others = sorted({*tables, *filter(_has_boxes, other_splits(path))} - {path})
    read = partial(_read, path, others, split)
    return open_annotations(survey, [path], read, "boxes", others, split)


def _box_tables(survey: Survey) -> list[str]:
    files = survey.find(r"(?!.*submission).*\.[ct]sv") if survey.folder else survey.few_files
    if survey.folder and not files and split_word(os.path.basename(survey.folder)):
        files = list(filter(fs.is_file, [fs.restored(f"{survey.folder}.csv", survey.folder)]))
    files = [file for file in files if file.lower().endswith((".csv", ".tsv"))][:_SNIFFED_TABLES]
    return files if "boxes" in survey.options else list(filter(_has_boxes, files))


def _has_boxes(path: str) -> bool:
    """Whether its start has the titles of a box, and names or a title of images."""
    start = first_bytes(path, 4096).replace(b"\0", b"").decode(errors="ignore")
    rows = [re.split(r'"?[,;\t|]"?', line.strip('" ')) for line in start.splitlines()[:12]]
    titles = [set(map(plain, cells)) for cells in rows]
    has_images = any(map(has_image_name, rows)) or any(own & {*IMAGE_TITLES} for own in titles)
    has_titles = any(own >= set(box) for own in titles for box in _COLUMNS)
    return has_images and (has_titles or any(map(_UNTITLED_ROW.fullmatch, start.splitlines()[:1])))


def _table(path: str, options: Mapping[str, Any]) -> Table:
    titles = [title for own in _COLUMNS for title in own]
    expected = [*titles, *IMAGE_TITLES, *several(options.get("boxes", ()))]
    asked_for = plain(str([options.get(key) for key in ("extra", "label", "image")]))

    def is_needed(title: str) -> bool:
        return not _SELDOM_USED.fullmatch(plain(title)) or plain(title) in asked_for

    table = read_table(path, expected, options, is_needed)
    if table.header == list("123456") and not {"boxes", "label", "image"} & options.keys():
        return replace(table, header=["image", "x1", "y1", "x2", "y2", "class"])
    return table


def _read(path: str, others: list[str], split: str | None, annotations: Annotations) -> None:
    options = annotations.request.options
    table = _table(path, options)
    if split or len(set(split_column(table) or ())) > 1:
        table, others = rows_of_split(table, split), [*others, path]
    titles, implied = _box_columns(table, options)
    numbers, has_box = _numbers(table, titles)
    images = _set_images(table, titles, numbers, annotations)
    if isinstance(label := options.get("label"), str):
        table.cells(label)  # If it is missing, the error can still list every column.
    # The boxes' cells take as much memory as all the others.
    table = table.without(set(map(plain, titles)) - set(map(plain, options.get("extra", ()))))
    crowd = _first(table, _CROWD_TITLES)
    is_crowd = (
        np.isin(table.cells(crowd), ("1", "True", "true", "TRUE")) if crowd else has_box & False
    )
    is_kept = has_box & (~is_crowd | options.get("crowd", False))
    table = table.select(is_kept.tolist())
    images, numbers = images[is_kept], numbers[is_kept]

    usual = "xywh" if implied == "xywh?" else None
    format = options.get("box_format", None if usual else implied)
    boxes, causes = annotations.boxes_in_any_format(path, images, numbers, format, usual)
    fields: dict[str, ObjectColumn] = {"boxes": boxes}
    fields["box_labels"] = _labels(table, others, annotations, causes)
    if options.get("crowd"):
        fields["iscrowd"] = is_crowd[is_kept].astype(np.int64)
        fields["area"] = annotations.areas(images, boxes)
    for name in options.get("extra", ()):
        if name not in fields:
            fields[name] = _extra(table, name)
    annotations.add_objects(images, fields, causes, table.place)


def _box_columns(table: Table, options: Mapping[str, Any]) -> tuple[Sequence[str], str | None]:
    if "boxes" in options:
        given = tuple(map(str, several(options["boxes"])))
        if len(given) not in (1, 4):
            raise ArgumentError(f"boxes= names one column or four, not {options['boxes']!r}")
        return given, _COLUMNS.get(tuple(map(plain, given)))
    for titles, format in _COLUMNS.items():
        if all(table.find(title) is not None for title in titles):
            return titles, format
    raise FormatError(
        f"{table.path}: it is not clear which columns hold the boxes. It has "
        f'{some(table.header, 30)}. Name one column or four, as in boxes=["x1", "y1", "x2", "y2"].'
    )


def _first(table: Table, titles: Sequence[str]) -> str | None:
    return next((title for title in titles if table.find(title) is not None), None)


def _set_images(
    table: Table, box_titles: Sequence[str], numbers: Floats, annotations: Annotations
) -> Ints:
    """Gives each row's image. `image=` may be a column, a template or a folder."""
    given, folder = annotations.request.options.get("image"), None
    if given is not None and "{" not in given and table.find(given) is None:
        given, folder = None, given
    names = row_names(table, given or image_column(table))
    if "" in names:
        raise FormatError(f"{table.place(names.index(''))} names no image")
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    images = np.array([places[name] for name in names], np.int64)
    sizes = np.zeros((len(places), 2))
    for titles in _SIZE_TITLES:
        if all(table.find(own) is not None and own not in map(plain, box_titles) for own in titles):
            stated = np.column_stack([_floats(table, own) for own in titles])
            sizes[images[::-1]] = stated[::-1]
            # The columns may have the size of each box, and not that of its image.
            varies = (sizes[images] != stated) & np.isfinite(stated)
            is_of_box = np.isclose(stated, numbers[:, [3, 2]] - numbers[:, [1, 0]], atol=1).all(1)
            if varies.mean() > 0.2 or is_of_box.mean() > 0.5 or not (sizes > 1).any():
                sizes[:] = 0
            break
    paths, missing = annotations.finder.find_all(list(places), table.path, folder)
    annotations.set_images(paths, missing, ids_of(paths), [table.path], sizes)
    return images


def _numbers(table: Table, titles: Sequence[str]) -> tuple[Floats, Any]:
    """Each row's four numbers, and whether it has a box. An image without objects has none."""
    cells = [table.cells(title) for title in titles]
    has_box = np.array(
        [any(own.lower() not in _EMPTY for own in row) for row in zip(*cells, strict=True)]
    )
    if len(titles) == 4:
        return np.column_stack([_floats(table, title) for title in titles]), has_box
    # pandas writes a list of NumPy's numbers as "[np.int64(8), ...]".
    texts = (re.sub(r"np\.\w+", "", cell) for cell in cells[0])
    found = (_NUMBER.findall(text) if "{" not in text else [] for text in texts)
    return np.array([own if len(own) == 4 else ["nan"] * 4 for own in found], np.float64), has_box


def _floats(table: Table, title: str) -> Floats:
    """NaN for a cell that is no number."""
    cells = table.cells(title)
    if table.decimal == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    return np.fromiter((float(c) if _NUMBER.fullmatch(c) else np.nan for c in cells), np.float64)


def _extra(table: Table, title: str) -> Any:
    values = _floats(table, title)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise FormatError(
            f"{table.place(row)}: {table.cells(title)[row]!r} in {title!r} is no number"
        )
    return values.astype(np.int64 if (values == values.round()).all() else np.float32)


def _label_title(table: Table, options: Mapping[str, Any]) -> str | None:
    if isinstance(label := options.get("label", True), str):
        return label
    images = plain(options.get("image") or image_column(table))
    titles = [title for title in (*_NUMBER_TITLES, *_NAME_TITLES) if title != images]
    if not label:
        return None
    if usual := _first(table, titles):
        return usual
    others = [own for own in table.header if plain(own) != images and _may_be_class(table, own)]
    named = [own for own in others if _CLASS_WORD.search(plain(own))]
    if len(named) == 1 or not others:
        return next(iter(named), None)
    raise FormatError(
        f"{table.path}: it is not clear whether {some(others)} holds the class of each box. Pass "
        f"label={others[0]!r}, or label=False if all objects are of one class."
    )


def _may_be_class(table: Table, title: str) -> bool:
    """Whether its title speaks of classes, or it has several names and no title such as "url"."""
    if _OTHER_WORD.search(plain(title)):
        return False
    distinct = {
        cell for cell in set(table.cells(title)) if cell.lower() not in (*_EMPTY, "true", "false")
    }
    if _CLASS_WORD.search(plain(title)):
        return bool(distinct)
    return len(distinct) > 1 and all(cell[0].isalpha() for cell in distinct)


def _labels(
    table: Table, others: list[str], annotations: Annotations, causes: dict[int, str]
) -> Ints:
    request = annotations.request
    if not (title := _label_title(table, request.options)):
        annotations.classes = request.classes or ("object",)
        return np.zeros(len(table.lines), np.int64)
    cells = table.cells(title)
    filled = next(filter(None, cells), "0")
    for row in [row for row, cell in enumerate(cells) if not cell]:
        causes[row] = "it has no class"
    cells = [cell or filled for cell in cells]
    if described := _described_classes(table, cells, annotations):
        annotations.classes = request.classes or tuple(described.values())
        labels = dict(zip(described, range(len(described)), strict=True))
        if request.classes:
            used = list(set(cells))
            found = labels_of(table.path, [described[code] for code in used], request.classes)
            labels = dict(zip(used, found, strict=True))
        return np.array([labels[cell] for cell in cells], np.int64)

    tables = [table]
    for other in others:  # So that all splits have the same classes.
        annotations.watch(other)
        own = _table(other, request.options)
        if own.find(title) is not None:
            tables.append(
                own.select(_numbers(own, _box_columns(own, request.options)[0])[1].tolist())
            )
    everywhere = {cell for own in tables for cell in own.cells(title) if cell}
    if not all(re.fullmatch(r"[0-9]{1,18}(\.0)?", cell) for cell in everywhere):
        return annotations.label(cells, everywhere)
    names = {}
    if name := _first(table, [own for own in _NAME_TITLES[:-1] if own != plain(title)]):
        named = [own for own in tables if own.find(name) is not None]
        pairs = (
            pair for own in named for pair in zip(own.cells(title), own.cells(name), strict=True)
        )
        names = {int(number.removesuffix(".0")): own for number, own in pairs if number}
    annotations.classes = request.classes or numbered_classes(table.path, names) or None
    return np.array([int(cell.removesuffix(".0")) for cell in cells], np.int64)


def _described_classes(table: Table, cells: list[str], annotations: Annotations) -> dict[str, str]:
    """Open Images has codes such as "/m/01yrx", and their names in a file of its own."""
    folder = fs.parent(table.path)
    if not cells or not cells[0].startswith(("/m/", "/g/")):
        return {}
    for top, pattern in (
        (folder, "*class*.csv"),
        (fs.parent(folder), "*class*.csv"),
        (fs.parent(folder), "*/*class*.csv"),
    ):
        for name in sorted(fs.glob(top, pattern), key=lambda name: "boxable" not in name):
            annotations.watch(path := fs.join(top, name))
            rows = [
                row for row in csv.reader(read_names(path)) if len(row) == 2 and row[0][:1] == "/"
            ]
            if (described := dict(rows)).keys() >= set(cells):
                return described
    return {}
