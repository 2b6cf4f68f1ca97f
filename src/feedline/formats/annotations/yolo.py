"""Finds the images, label files and class names of a YOLO dataset, with or without a yaml file."""

import codecs
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import compress, islice
from typing import Any

from feedline.data.classes import composed, read_names, read_text
from feedline.data.source import Source
from feedline.errors import FormatError, NotFoundError
from feedline.formats.annotations.images import ids_of, stem
from feedline.formats.annotations.options import OBJECTS, SHARED_OPTIONS
from feedline.formats.annotations.source import open_annotations
from feedline.formats.annotations.splits import of_split, split_name, split_of
from feedline.formats.annotations.table import Annotations, numbered_classes
from feedline.formats.annotations.yolo_labels import Pose, read_labels
from feedline.formats.discovery.listing import children, has_image_suffix, list_tree
from feedline.formats.discovery.outline import has_role
from feedline.formats.discovery.splits import choose_split, split_kind, split_word
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.io import fs
from feedline.io.file_starts import first_bytes
from feedline.util.wording import counted, some

OPTIONS = SHARED_OPTIONS - {"image"}

Settings = dict[str, Any]

# The list of Open Images' 601 classes takes 12 kB.
_LARGEST_YAML, _SNIFFED_FILES = 1 << 19, 12
_CLASS_KEYS, _SPLIT_KEYS = "names|nc", "train|val|valid|validation|test"
_NOTHING: tuple[Any, ...] = ("", "null", "~", "None", [])
_ROW = re.compile(rb"\s*\d+(\.0*)?([ \t]+[-+]?\d*\.?\d+([eE][-+]?\d+)?){4}")
_NAME_FILE = re.compile(r"(classes|labels|obj)\.txt|.*\.(names|labels)", re.IGNORECASE)
_OTHER_TEXT = rf"readme|licen[cs]e|(autosplit_)?({_SPLIT_KEYS})\.txt"
_IMAGE_FOLDER = re.compile(r"(jpeg)?images", re.IGNORECASE)


def propose(survey: Survey) -> Iterator[Proposal]:
    if files := survey.once(_yaml_files):
        # Without label files, it describes class folders.
        is_weak = bool(survey.folder) and not survey.find(r".*\.txt")
        for file in files:
            evidence = f"the YOLO dataset in {survey.relative(file)}"
            yield Proposal(evidence, survey.paths, {"path": file} if files[1:] else {}, is_weak)
    elif folders := survey.once(_labelled_folders):
        evidence = f"YOLO labels in {survey.relative(next(iter(folders.values())))}"
        lists = [*_image_lists(survey), *survey.find(_NAME_FILE.pattern)]
        yield Proposal(evidence, [IMAGES, OBJECTS, *folders, *folders.values(), *lists])


def open_source(survey: Survey) -> Source:
    files = survey.once(_yaml_files) if survey.folder else survey.files
    if len(files) > 1:
        raise FormatError(
            f"{survey.where} has several yaml files: {some(files)}. Open one by name."
        )
    if files:
        settings, origin = _read_yaml(files[0]), files[0]
        places = _split_in_yaml(survey, files[0], settings)
    elif folders := survey.once(_labelled_folders):
        if lists := _image_lists(survey):
            places = of_split(survey, lists, partial(split_name, survey))
        else:
            places = of_split(survey, folders, partial(split_name, survey))
        labels = folders.get(places[0]) or next(iter(folders.values()))
        settings, origin = _settings_near(labels, survey.paths[0])
    else:
        raise FormatError(f"{survey.where} holds no yaml file and no label files in YOLO's format")
    names, pose = _class_names(origin, settings), Pose.of(origin, settings)

    def read(table: Annotations) -> None:
        paths, missing = _images(table, places)
        labels = _label_files(table, paths, all(map(fs.is_dir, places)))
        if not files and places == list(map(folders.get, places)):
            # Labels lie beside their images, so a folder without any holds other pictures.
            used = {fs.parent(label) for label in labels if label}
            kept = [not used or fs.parent(path) in used for path in paths]
            paths, labels = list(compress(paths, kept)), list(compress(labels, kept))
        table.set_images(paths, missing, ids_of(paths), places[:1], None)
        is_test = "test" in (split_kind(survey.split or ""), split_of(places[0]))
        if not (any(labels) or is_test):
            raise FormatError(
                f"no image in {places[0]} has a label file, such as "
                f"{fs.join(_label_folder(fs.parent(paths[0])), stem(paths[0]))}.txt. The labels of "
                "x/images/y lie in x/labels/y, or beside the images. For class folders, pass "
                'format="folder".'
            )
        table.classes = survey.classes or (
            None if names is None else numbered_classes(origin, names)
        )
        known = range(len(survey.classes)) if survey.classes else names
        read_labels(table, labels, known, pose)

    return open_annotations(survey, places, read, "yolo", names, pose)


def _yaml_files(survey: Survey) -> list[str]:
    """Those that name classes and splits. Only the topmost count, as training runs keep copies."""
    files = survey.find(r".*\.ya?ml") if survey.folder else survey.few_files
    found = [file for file in files if _has_keys(file, _CLASS_KEYS, _SPLIT_KEYS)]
    found = [file for file in found if file.count("/") == found[0].count("/")]
    return [file for file in found if stem(file) in ("data", "dataset")][:1] or found


def _has_keys(path: str, *keys: str) -> bool:
    """Whether it is a yaml file with these keys. One in UTF-16 counts, to be refused as such."""
    start = first_bytes(path, 1 << 16) if path.lower().endswith((".yaml", ".yml")) else b""
    text = start.replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")
    return all(re.search(rf"""(?m)(^|[{{,] ?)["']?({key})["']? *:""", text) for key in keys)


def _read_yaml(path: str) -> Settings:
    """Every value stays text, so that a class may be called "no", and no tag can run code."""
    import yaml

    if (size := fs.size(path)) > _LARGEST_YAML:
        raise FormatError(f"{path} has {size:,} bytes, and the limit is {_LARGEST_YAML:,}")
    text = read_text(path)
    try:
        settings = yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply to describe a dataset") from None
    except yaml.YAMLError as error:
        raise FormatError(f"{path} is not valid yaml: {error}") from None
    if not isinstance(settings, dict):
        raise FormatError(f"{path} must have keys such as train: and names:")
    return {key: value for key, value in settings.items() if value not in _NOTHING}


def _class_names(origin: str, settings: Settings) -> dict[int, str] | None:
    names, count = settings.get("names"), settings.get("nc")
    if names is None and isinstance(count, str) and re.fullmatch("[0-9]{1,6}", count):
        names = list(map(str, range(int(count))))
    names = dict(enumerate(names)) if isinstance(names, list | tuple) else names
    if names is None:
        return None
    if not isinstance(names, dict) or not all(
        re.fullmatch("-?[0-9]{1,18}", str(key)) and isinstance(name, str)
        for key, name in names.items()
    ):
        raise FormatError(f"{origin}: names must be a list of names, or give a name to each number")
    return {int(number): name for number, name in names.items()}


def _split_in_yaml(survey: Survey, file: str, settings: Settings) -> list[str]:
    """The folders of images, and the lists of them, that make up the split."""
    entries: dict[str, list[str]] = {}
    for split in [key for key in settings if split_kind(key) or key == survey.split]:
        entries[split] = own if isinstance(own := settings[split], list) else [own]
        if not all(isinstance(entry, str) for entry in entries[split]):
            raise FormatError(f"{file}: {split} must be a path, or a list of paths")
    if not entries:
        raise FormatError(f"{file} names no images. It needs a line such as train: images/train")
    root = settings.get("path", ".")
    found = {
        split: [_located(file, root, entry) for entry in own] for split, own in entries.items()
    }
    # A yaml file often lists splits that were never downloaded.
    present = [split for split, own in found.items() if any(own)]
    splits = list(found) if survey.split else present or list(found)[:1]
    split = choose_split(survey.where, splits, survey.split)
    for entry, path in zip(entries[split], found[split], strict=True):
        if not path:
            raise NotFoundError(
                f"{file} has {entry!r} for {split}, which does not exist. Correct that line, or "
                "the one with path:. feedline downloads nothing."
            )
    return list(dict.fromkeys(filter(None, found[split])))


def _located(file: str, root: Any, entry: str) -> str | None:
    """Paths are often those of the machine that the file was written on."""
    folder, entry = fs.parent(file), entry.replace("\\", "/")
    root = root.replace("\\", "/") if isinstance(root, str) else "."
    roots = [fs.resolve(folder, root), folder, fs.resolve(folder, os.path.basename(root) or ".")]
    # Roboflow writes "../train/images" for a folder that lies beside the file.
    paths = [fs.resolve(top, own) for top in roots for own in (entry.removeprefix("../"), entry)]
    parts = entry.split("/")
    tails = ["/".join(parts[dropped:]) for dropped in range(1, len(parts))]
    named = split_word("/".join(parts[-2:]))
    paths += [fs.resolve(folder, own) for own in tails if own and split_word(own) == named]
    return next(filter(fs.exists, paths), None)


def _labelled_folders(survey: Survey) -> dict[str, str]:
    """Without a yaml file: each topmost folder of images, and the folder of its label files."""
    root = survey.folder
    # A folder such as images/train means only its images, unless their objects are asked for.
    if root and "targets" in survey.options and (labels := _label_folder(root)) != root:
        return {root: labels}
    texts = {
        path: [fs.join(path, name) for name in folder.files if name.lower().endswith(".txt")]
        for path, folder in survey.outline.items()
        if folder.suffixes[".txt"]
    }
    shown = [path for path, folder in survey.outline.items() if folder.image_count and texts]
    labelled = [path for path in shown if _label_folder(path) in texts]
    if not any(_has_rows(texts[_label_folder(path)]) for path in labelled[:_SNIFFED_FILES]):
        return {}
    tops = []
    for path in shown:
        parts = survey.relative(path).split("/")
        # A test set may have no labels.
        if path in labelled or (any(map(_IMAGE_FOLDER.fullmatch, parts)) and split_of(path)):
            while parts and not has_role(parts[-1]):
                parts.pop()
            tops.append(fs.join(survey.paths[0], *parts))
    tops = [top for top in tops if not any(other.startswith(f"{top}/") for other in tops)]
    return {top: _label_folder(top) for top in tops}


def _image_lists(survey: Survey) -> list[str]:
    """Darknet's: a file for each split, with an image's path on each line."""
    files = survey.find(r"(autosplit_)?(train|val|valid|test)\d*\.txt")
    lines = (first_bytes(file, 4096).decode(errors="ignore").strip().split("\n") for file in files)
    return [
        file for file, own in zip(files, lines, strict=True) if has_image_suffix(own[0].strip())
    ]


def _may_be_labels(file: str) -> bool:
    """False for the lists of classes and images, and the notes, that lie among label files."""
    name = os.path.basename(file)
    return not (_NAME_FILE.fullmatch(name) or re.match(_OTHER_TEXT, name, re.IGNORECASE))


def _has_rows(files: list[str]) -> bool:
    filled = islice(filter(fs.size, files), _SNIFFED_FILES)
    return any(_ROW.match(first_bytes(file, 256).removeprefix(codecs.BOM_UTF8)) for file in filled)


def _label_folder(images: str) -> str:
    """The last "images" in the path becomes "labels". Without that, labels lie beside images."""
    top, below = images, list[str]()
    while (name := os.path.basename(top)) and not _IMAGE_FOLDER.fullmatch(name):
        top, below = fs.parent(top), [name, *below]
    paths = [fs.join(fs.parent(top), own, *below) for own in ("labels", "Labels")] if name else []
    # On a web server that lists nothing, no folder seems to exist.
    return next((path for path in paths if fs.is_dir(path) or not fs.is_dir(images)), images)


def _settings_near(labels: str, root: str) -> tuple[Settings, str]:
    """The class names in a file that lies in the label folder or above it, and that file."""
    folder, top = labels, fs.parent(root) if split_word(os.path.basename(root)) else root
    top = fs.common_folder([fs.join(own, "file") for own in (top, labels)])
    for _ in range(labels.count("/") - top.count("/") + 1):
        for name in children(folder).other_files:
            if _NAME_FILE.fullmatch(name):
                return {"names": read_names(file := fs.join(folder, name)) or None}, file
            if name.endswith((".yaml", ".yml")) and _has_keys(fs.join(folder, name), _CLASS_KEYS):
                return _read_yaml(file := fs.join(folder, name)), file
        folder = fs.parent(folder)
    return {}, labels


def _images(table: Annotations, places: list[str]) -> tuple[list[str], list[int]]:
    paths: list[str] = []
    missing: list[int] = []
    for place in places:
        if fs.is_dir(place):
            found = [fs.join(place, name) for name in list_tree(place).names.tolist()]
            for name in children(place).folders:
                table.watch(fs.join(place, name))
        else:
            if not (names := read_names(place)):
                continue
            found, lacking = table.finder.find_all(names, place)
            missing += [len(paths) + row for row in lacking]
        paths += found
    if not paths:
        raise FormatError(f"{places[0]} holds no images")
    return paths, missing


def _label_files(table: Annotations, images: list[str], is_whole: bool) -> list[str | None]:
    """Each image's, or None. `is_whole` says that these are all the images of their folders."""
    listings: dict[str, dict[str, str]] = {}
    for folder in set(map(fs.parent, images)):
        table.watch(folder)
        table.watch(own := _label_folder(folder))
        names = fs.names_in(own) if fs.is_dir(own) else []
        if fs.is_url(own) and not names:
            names = [f"{stem(image)}.txt" for image in images if fs.parent(image) == folder]
            fs.expect_names(own, names)
            names = [name for name in names if fs.is_file(fs.join(own, name))]
        names = [name for name in names if name.lower().endswith(".txt")]
        listings[folder] = {composed(name[:-4]): fs.join(own, name) for name in names}

    def label_file(image: str) -> str | None:
        """Some tools write a.jpg.txt. macOS may spell the accents of one name in two ways."""
        files, name = listings[fs.parent(image)], composed(os.path.basename(image))
        return files.get(stem(name)) or files.get(name)

    found = list(map(label_file, images))
    unused = {file for files in listings.values() for file in files.values()} - set(found)
    if is_whole and (lost := sorted(filter(_may_be_labels, unused))):
        table.warnings.append(
            f"leaving out {counted(len(lost), 'label file')} without an image: {some(lost)}"
        )
    return found
