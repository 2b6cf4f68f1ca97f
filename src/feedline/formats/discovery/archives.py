"""Deciding when `open` looks into archives as folders. A tar may be a shard of WebDataset's."""

import contextlib
import os
import re
import tarfile
import zlib
from collections import Counter
from dataclasses import replace
from itertools import islice

from feedline.errors import FormatError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.outline import has_only_role, image_splits, shows_images
from feedline.formats.discovery.splits import split_kind
from feedline.formats.discovery.survey import Survey
from feedline.formats.images.partners import mask_ending
from feedline.io import fs
from feedline.io.archives.folders import (
    as_folder,
    has_archive_suffix,
    parts_as_folder,
    with_archives,
)
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_starts import first_bytes
from feedline.io.mounts import Mounted
from feedline.io.paths import is_clutter

_FIELDS = re.compile(r"(\.[A-Za-z][\w-]{0,15})+$")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
# Boxes in VOC's or YOLO's files lie beside their images as a sample's fields do.
_OF_DETECTION_SETS = re.compile(r"(\.xml|\.names|\.labels|(^|/)(data\w*\.ya?ml|_?classes\.txt))$")
_YOLO_ROW = re.compile(rb"\d+( [01](\.\d+)?){2} [01]")
_PEEKED_MEMBERS = 32


def inside_archives(survey: Survey) -> Survey | None:
    """The same survey with archives as folders, if the dataset lies in those."""
    if survey.folder:
        found = _archives_in(survey)
        has_table = bool(found) and any(file.endswith(_TABLE_SUFFIXES) for file in survey.files)
        if found and _hold_files(found, has_table):
            return replace(survey, paths=(with_archives(survey.folder),))
        return None
    paths = list(survey.paths)
    is_packed = all(map(has_archive_suffix, paths)) if paths[1:] else as_folder(paths[0])
    if not is_packed or len(survey.files) < len(paths) or not _hold_files(paths, False):
        return None
    if paths[1:] and (whole := parts_as_folder(paths)):
        return replace(survey, paths=(whole,))
    return replace(survey, paths=tuple(_folder_of(path, len(paths) > 1) for path in paths))


def beside_its_splits(survey: Survey) -> Survey:
    """val.zip/val as the folder "val" beside train.zip, so that both have one class list."""
    path = survey.folder
    if not isinstance(path, Mounted) or not has_archive_suffix(archive := path.mount.root):
        return survey
    alias = _folder_of(archive, False)
    if not f"{path}/".startswith(f"{fs.real(alias)}/") or alias == archive:
        return survey
    inner = path[len(fs.real(alias)) :].strip("/")
    return replace(survey, paths=(fs.join(alias, inner) if inner else alias,))


def _archives_in(survey: Survey) -> list[str]:
    """The archives that may hold the dataset, from the topmost folder that has any.

    An archive beside unpacked images is left out, as it is usually the download that they came in.
    """
    listed, wanted = survey.outline, split_kind(survey.split or "")
    if not any(has_archive_suffix(name) for folder in listed.values() for name in folder.files):
        return []
    has_images = any(
        shows_images(listed, fs.join(survey.paths[0], n)) for n in survey.children.folders
    )
    has_images |= survey.children.image_count > _PEEKED_MEMBERS
    unpacked = {split_kind(os.path.basename(path)) for path in image_splits(listed)}

    def is_needed(name: str) -> bool:
        # The other splits take their classes from train.zip, which is quick to list.
        is_of_use = split_kind(name) == wanted or name.lower() == "train.zip"
        return bool(unpacked and wanted) and is_of_use and split_kind(name) not in unpacked

    for path, folder in listed.items():
        names = list(filter(has_archive_suffix, folder.files))
        if has_images or survey.children.image_count > len(names):
            is_packed_split = split_kind(survey.relative(path)) and not shows_images(listed, path)
            names = [name for name in names if is_packed_split or is_needed(name)]
        if names:
            return [fs.join(path, name) for name in names]
    return []


def _folder_of(archive: str, has_company: bool) -> str:
    """Seen from the folder around it, train.zip has val.zip beside it, and cat.tar is a class."""
    parent, name = fs.parent(archive), _stem(archive)
    is_part = has_company or (split_kind(name) and has_only_role(name))
    if is_part and has_archive_suffix(archive) and not fs.exists(fs.join(parent, name)):
        return fs.join(with_archives(parent), name)
    return as_folder(archive) or archive


def _stem(archive: str) -> str:
    return re.sub(r"(?i)(\.tar)?\.\w+$", "", os.path.basename(archive))


def are_numbered(names: list[str]) -> bool:
    """Whether they count up, as shards do. ImageNet's synsets are classes, whatever they do."""
    if re.fullmatch("n[0-9]{8}", names[0]):
        return False
    last = [found[-1] for name in names if (found := re.findall(r"[0-9]{1,18}", name))]
    numbers = set(map(int, last))
    return len(last) == len(names) and max(numbers) - min(numbers) < 2 * len(numbers)


def _hold_files(archives: list[str], has_table: bool) -> bool:
    """Whether they are folders that were packed, and not shards. The first stands for all."""
    first, stems = archives[0], list(map(_stem, archives))
    if first.lower().endswith(".zip") or first_bytes(first, 2) == b"PK":
        return True

    def build(watch: Watch) -> Index:
        watch(first)
        return Index(facts=_tar_facts(first))

    facts = cached_index("tar-kind-3", [first], build).facts
    if facts["kind"] != "flat":
        return bool(facts["kind"] == "tree")
    if len(stems) == 1 or not are_numbered(stems):
        is_class = not re.search(r"\d", stems[0]) or facts["example"].startswith(stems[0])
        return has_table or (len(stems) > 1 and is_class)
    return False


def _tar_facts(path: str) -> dict[str, str]:
    """Its kind is "samples", "flat" for one folder of like files, or else "tree"."""
    names: list[str] = []
    has_boxes = False
    faults = (tarfile.TarError, EOFError, zlib.error, ValueError)
    with (
        contextlib.suppress(*faults),
        fs.open_file(path) as file,
        tarfile.open(fileobj=file) as tar,
    ):
        for member in islice(filter(tarfile.TarInfo.isfile, tar), _PEEKED_MEMBERS):
            names.append(os.path.normpath(member.name))
            if member.name.endswith(".txt") and member.size < 1 << 16:
                text = tar.extractfile(member)
                has_boxes |= bool(text and _YOLO_ROW.match(text.read(64)))
    if has_boxes:
        return {"kind": "tree"}
    if len(names) == _PEEKED_MEMBERS and _kind(names) != "samples":
        # The labels may all follow the images. Damage is left to whichever format reads it.
        with contextlib.suppress(FormatError):
            names = _members(as_folder(path) or path)
    return {"kind": _kind(names), "example": names[0] if names else ""}


def _members(root: str) -> list[str]:
    found: list[str] = []
    pending = [""]
    while pending:
        with fs.scan(fs.join(root, folder := pending.pop())) as entries:
            for entry in entries:
                (pending if entry.is_dir() else found).append(os.path.join(folder, entry.name))
    return found


def _kind(names: list[str]) -> str:
    names = [name for name in names if not any(map(is_clutter, name.split("/")))]
    sizes = Counter(_FIELDS.sub("", name) for name in names)
    if any(map(_OF_DETECTION_SETS.search, names)):
        return "tree"
    grouped = sum(size for size in sizes.values() if size > 1)
    if grouped >= 0.6 * len(names) or any(name.endswith(".cls") for name in names):
        return "samples"
    if mask_ending(list(filter(has_image_suffix, names))):
        return "tree"
    is_flat = len({os.path.dirname(name) for name in names}) == 1
    forms = {has_image_suffix(name) or os.path.splitext(name)[1] for name in names}
    # WebDataset would take cat.0.jpg and cat.1.jpg for one sample.
    is_plain = not any(map(has_archive_suffix, names)) and "." not in "".join(sizes)
    # Files such as x_train.npy and y_train.npy are a dataset, and not two of its samples.
    are_samples = forms == {True} or are_numbered(names)
    return "flat" if is_flat and len(forms) == 1 and is_plain and are_samples else "tree"
