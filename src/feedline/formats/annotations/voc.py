"""Pascal VOC: an XML file for each image, in a folder of its own or beside the image."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.data.classes import read_names
from feedline.data.source import Source
from feedline.data.views import Concatenation
from feedline.errors import ArgumentError, FormatError, NotFoundError
from feedline.formats.annotations.boxes import BoxLayout, as_number
from feedline.formats.annotations.images import ids_of, stem
from feedline.formats.annotations.options import OBJECTS, SHARED_OPTIONS, chosen_targets
from feedline.formats.annotations.source import open_annotations
from feedline.formats.annotations.splits import of_split, other_splits, split_name
from feedline.formats.annotations.table import Annotations, ObjectColumn
from feedline.formats.discovery.listing import children, has_image_suffix
from feedline.formats.discovery.outline import has_role
from feedline.formats.discovery.splits import choose_split, is_plain_split_name
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.io import fs
from feedline.io.file_starts import first_bytes
from feedline.util.arguments import one_of
from feedline.util.wording import some

OPTIONS = SHARED_OPTIONS | {"extra", "difficult", "encoding"}

_FLAGS = ("difficult", "truncated", "occluded")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# A thousand objects take 300 kB.
_LARGEST_XML, _SNIFFED_FILES = 16 << 20, 4
_ROOT_TAG = re.compile(rb"<annotation[\s>]")
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


class _Object(NamedTuple):
    name: str
    corners: list[float]
    flags: list[bool]


class _Xml(NamedTuple):
    file_name: str = ""
    size: tuple[float, float] = (0, 0)
    objects: tuple[_Object, ...] = ()
    fault: str | None = None


def propose(survey: Survey) -> Iterator[Proposal]:
    if _are_roots(survey.paths):
        yield Proposal("Pascal VOC boxes in each folder", survey.paths)
    folders = survey.once(_xml_folders)
    roots = _roots(survey, folders)
    for root in roots:
        options: dict[str, Any] = {} if root == survey.folder else {"path": root}
        # A root with class masks means those, unless boxes are asked for.
        has_masks = any(
            name.startswith("SegmentationClass") for name in survey.outline[root].folders
        )
        options |= {"targets": "boxes"} if has_masks else {}
        evidence = f"Pascal VOC boxes in {survey.relative(fs.join(root, 'Annotations'))}"
        yield Proposal(evidence, survey.paths, options, weak=has_masks)
    if folders and not roots:
        explains = [IMAGES, OBJECTS, *folders, *_lists(survey.paths[0]).values()]
        yield Proposal(f"Pascal VOC files in {survey.relative(folders[0])}", explains)


def open_source(survey: Survey) -> Source:
    if _are_roots(survey.paths):
        each = (replace(survey, where=path, paths=(path,)) for path in survey.paths)
        return Concatenation(list(map(open_source, each)))
    if not (folders := survey.once(_xml_folders)):
        raise FormatError(f"{survey.where} holds no XML files in Pascal VOC's format")
    chosen_targets(survey.where, survey.options, ())
    one_of("difficult", survey.options.get("difficult", True), (True, False))
    try:
        b" ".decode(survey.options.get("encoding", "utf-8"), "ignore")
    except (LookupError, TypeError):
        raise ArgumentError(f"there is no text encoding {survey.options['encoding']!r}") from None
    if odd := set(survey.options.get("extra", ())) - set(_FLAGS):
        raise ArgumentError(f"extra= takes {some(_FLAGS)} for Pascal VOC, not {some(sorted(odd))}")
    lists, listed = _lists(survey.paths[0]), None
    if lists:
        own, listed = folders, lists[choose_split(survey.where, list(lists), survey.split)]
    else:
        own = of_split(survey, folders, partial(split_name, survey))
    siblings = [other for folder in own for other in other_splits(folder)]
    others = [folder for folder in dict.fromkeys(folders + siblings) if folder not in own]
    read = partial(_read, own, others, listed)
    return open_annotations(survey, own, read, "voc", others, listed)


def _are_roots(paths: tuple[str, ...]) -> bool:
    """Whether several were named, as VOC2007 and VOC2012 often are."""
    has_boxes = (fs.is_dir(path) and fs.is_dir(fs.join(path, "Annotations")) for path in paths)
    return len(paths) > 1 and all(has_boxes)


def _xml_folders(survey: Survey) -> list[str]:
    """The topmost ones. Below such a folder, the files may be sorted by class or by video."""
    tops = []
    for path, folder in survey.outline.items():
        files = [fs.join(path, name) for name in folder.files if name.lower().endswith(".xml")]
        starts = (first_bytes(file, 4096).replace(b"\0", b"") for file in files[:_SNIFFED_FILES])
        # LabelMe's files have the same root, and polygons in the place of boxes.
        if any(_ROOT_TAG.search(start) and b"<pt>" not in start for start in starts):
            parts = survey.relative(path).split("/")
            while parts and not has_role(parts[-1]):
                parts.pop()
            tops.append(fs.join(survey.paths[0], *parts))
    return [top for top in dict.fromkeys(tops) if not any(top.startswith(f"{t}/") for t in tops)]


def _roots(survey: Survey, folders: list[str]) -> list[str]:
    """Those with VOC's own folder names, unless they are the splits of one dataset."""
    parents = [fs.parent(path) for path in folders if os.path.basename(path) == "Annotations"]
    return [
        parent
        for parent in parents
        if parent in survey.outline
        and {"JPEGImages", "ImageSets"} & {*survey.outline[parent].folders}
        if not split_name(survey, parent) or "ImageSets" in survey.outline[parent].folders
    ]


def _lists(root: str) -> dict[str, str]:
    """By split. "cat_train.txt" beside "train.txt" only says which images show a cat."""
    folders = [fs.join(root, "ImageSets", "Main"), fs.join(root, "ImageSets"), root]
    for folder in filter(fs.is_dir, folders):
        names = [stem(name) for name in children(folder).other_files if name.endswith(".txt")]
        names = [name for name in names if "_" not in name or name.split("_")[-1] not in names]
        names = [name for name in names if folder != root or is_plain_split_name(name)]
        if names:
            return {name: fs.join(folder, f"{name}.txt") for name in names}
    return {}


def _read(folders: list[str], others: list[str], listed: str | None, table: Annotations) -> None:
    own = {folder: _xml_files(table, folder) for folder in folders}
    paths = [path for files in own.values() for path in files.values()]
    paths += [path for folder in others for path in _xml_files(table, folder).values()]
    # Those of the other splits too, so that all splits number their classes alike.
    parse = partial(_parse, table.request.options.get("encoding"))
    parsed = dict(zip(paths, map(parse, table.read_files(paths)), strict=True))

    images: list[str] = []
    missing: list[int] = []
    sources: list[str] = []
    for folder, files in own.items():
        names = list(files) if listed is None else _listed(table, listed, files, len(own) > 1)
        if names:
            stated = [parsed.get(files.get(name, ""), _Xml()).file_name for name in names]
            found, lacking = _images(table, folder, names, stated)
            missing += [len(images) + row for row in lacking]
            images += found
            sources += [files.get(name) or fs.join(folder, f"{name}.xml") for name in names]
    if not images:
        raise FormatError(f"{listed or folders[0]} names no image")
    # A test set may have no files at all.
    absent = _Xml(fault="the file does not exist" if parsed.keys() & set(sources) else None)
    contents = [parsed.get(path, absent) for path in sources]
    table.set_images(images, missing, ids_of(sources), sources, [xml.size for xml in contents])
    for row, xml in enumerate(contents):
        if xml.fault:
            table.fault(row, f"{sources[row]}: {xml.fault}")
    _add_objects(table, contents, sources, {o.name for x in parsed.values() for o in x.objects})


def _add_objects(
    table: Annotations, contents: list[_Xml], sources: list[str], names: set[str]
) -> None:
    options = table.request.options
    found = [
        (image, number, own)
        for image, xml in enumerate(contents)
        for number, own in enumerate(xml.objects, 1)
        if options.get("difficult", True) or not own.flags[_FLAGS.index("difficult")]
    ]
    images, objects = np.array([row[0] for row in found], np.int64), [row[2] for row in found]
    corners = np.array([own.corners for own in objects]).reshape(-1, 4)
    layout = BoxLayout("xyxy", in_pixels=True)
    _, causes = layout.boxes(corners, table.sizes[images])
    # Pixels count from 1, and a box includes its last row and column.
    boxes, _ = layout.boxes(corners - [1, 1, 0, 0], table.sizes[images])
    labels = table.label([own.name for own in objects], names)
    fields: dict[str, ObjectColumn] = {"boxes": boxes, "box_labels": labels}
    for flag in options.get("extra", ()):
        fields[flag] = np.array([own.flags[_FLAGS.index(flag)] for own in objects], np.int64)
    table.add_objects(
        images, fields, causes, lambda n: f"{sources[images[n]]}, object {found[n][1]}"
    )


def _xml_files(table: Annotations, top: str) -> dict[str, str]:
    """The paths at any depth, by their names from `top` on, without the suffix."""
    files: dict[str, str] = {}
    pending, seen = [""], set()
    for inner in pending:
        if (identity := fs.identity(folder := fs.join(top, inner))) not in seen:
            seen.add(identity)
            table.watch(folder)
            inside = children(folder)
            pending += [f"{inner}{name}/" for name in inside.folders]
            names = [name for name in inside.other_files if name.lower().endswith(".xml")]
            files |= {inner + name[:-4]: fs.join(folder, name) for name in names}
    return files


def _listed(table: Annotations, path: str, files: dict[str, str], only_known: bool) -> list[str]:
    """A line is a stem, or starts with one. Some tools write the image's path."""
    table.watch(path)
    names = []
    for line in read_names(path):
        name = line if line in files or has_image_suffix(line) else line.split()[0]
        names.append(stem(name) if name not in files and has_image_suffix(name) else name)
    return [name for name in names if name in files or not only_known]


def _images(
    table: Annotations, folder: str, names: list[str], stated: list[str]
) -> tuple[list[str], list[int]]:
    """By the XML files' own names, since <filename> is often stale, and else by that."""
    given = table.request.options.get("image")
    try:
        paths, missing = table.finder.find_all(names, folder, given)
    except NotFoundError:
        if not any(stated):
            raise
        missing = list(range(len(names)))
    if renamed := {row for row in missing if stated[row]}:
        names = [stated[row] if row in renamed else name for row, name in enumerate(names)]
        paths, missing = table.finder.find_all(names, folder, given)
    return paths, missing


def _parse(encoding: str | None, content: bytes | str) -> _Xml:
    from defusedxml import DefusedXmlException, ElementTree

    if isinstance(content, str):
        return _Xml(fault=content)
    if len(content) > _LARGEST_XML:
        return _Xml(fault=f"it has {len(content):,} bytes, and the limit is {_LARGEST_XML:,}")
    # The XML parser itself reads no encoding like GBK, with several bytes to a character.
    if not encoding and (declared := _DECLARED.match(content)):
        encoding = declared[1].decode()
    try:
        text = content.decode(encoding).lstrip("\ufeff") if encoding else content
        root = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        return _Xml(fault="it declares an XML entity, and feedline expands none")
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        is_utf8 = "\ufffd" not in content.decode(errors="replace")
        remedy = (
            ""
            if is_utf8
            else '. Save it with the UTF-8 encoding, or pass encoding="gbk" or "cp1252"'
        )
        return _Xml(fault=f"its XML is broken ({error}){remedy}")
    if root.tag.startswith("{"):  # With xmlns=, every tag starts with that namespace.
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    # Only an object's own box: a person's head and hands are parts, with boxes of theirs.
    objects = tuple(
        _Object(
            own.findtext("name", "").strip(),
            [as_number(own.findtext(f"bndbox/{corner}")) for corner in _CORNERS],
            [own.findtext(flag, "").strip().lower() in ("1", "true", "yes") for flag in _FLAGS],
        )
        for own in [*root.iterfind("object"), *root.iterfind("objects/object")]
    )
    size = as_number(root.findtext("size/height")), as_number(root.findtext("size/width"))
    fault = None if all(own.name for own in objects) else "an object has no <name>"
    named = tuple(own for own in objects if own.name)
    return _Xml(root.findtext("filename", "").strip(), size, named, fault)
