"""Tells COCO's json files from others, and chooses the one that a folder and a split mean."""

import os
import re
from collections.abc import Iterator

from feedline.data.source import Source
from feedline.errors import FormatError
from feedline.formats.annotations.options import OBJECTS, SHARED_OPTIONS, requested_targets
from feedline.formats.annotations.source import open_annotations
from feedline.formats.annotations.splits import file_of_split, split_name, split_of
from feedline.formats.annotations.table import Annotations
from feedline.formats.discovery.outline import image_splits
from feedline.formats.discovery.splits import split_kind, split_word
from feedline.formats.discovery.survey import IMAGES, MASKS, Proposal, Survey
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_starts import first_bytes

OPTIONS = SHARED_OPTIONS | {"extra", "box_format"}

_SNIFFED_BYTES, _SNIFFED_IN_A_FOLDER = 1 << 16, 32
# The images may come after a long description, or a licence for each of them.
_PREAMBLE, _LONGEST_PREAMBLE = re.compile(rb'"(info|licen[cs]es?)"\s*:'), 64 << 20
_OWN_NAME = re.compile(r"(instances_.*|lvis_v[\d.]+_(train|val)|_annotations\.coco)\.json")
_SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_KEY = re.compile(
    rb'"(file_name|coco_url|category_id|image_id|segmentation|supercategory|categories)"\s*:'
)
#: How the names of COCO's own files start, by how usual a choice each is. Others rank at "".
_FAMILIES = ("instances", "", "person_keypoints", "captions", "stuff", "panoptic")
_PREFIX = re.compile(r"^(instances|person_keypoints|captions|stuff|panoptic|image_info)_")
_AFFIXES = re.compile(r"^lvis_v[\d.]+_(image_info_)?|^annotations?[_-]|[_.-](annotations?|coco)\b")


def propose(survey: Survey) -> Iterator[Proposal]:
    if not (files := survey.once(_coco_files)):
        return
    if not survey.folder:
        yield Proposal("a COCO json file", survey.paths)
        return
    usual = _usual(survey, files)
    # A test set often comes as a folder of images, and nothing else.
    if (
        split_kind(survey.split or "") == "test"
        and not any(split_kind(_split(survey, file)) == "test" for file in files)
        and any(split_of(path) == "test" for path in image_splits(survey.outline))
    ):
        return
    # A file whose name says what it is settles the layout. Another explains only its folder.
    is_known = any(_OWN_NAME.fullmatch(os.path.basename(file)) for file in usual)
    explains = survey.paths if is_known else [IMAGES, OBJECTS, MASKS, *files]
    yield Proposal(f"COCO annotations, such as {survey.relative(usual[0])}", explains)
    for file in files:
        if file not in usual:
            yield Proposal(
                f"the {_family(file) or 'annotations'} of COCO", [file], {"path": file}, True
            )


def open_source(survey: Survey) -> Source:
    if not (files := _usual(survey, survey.once(_coco_files)) if survey.folder else survey.files):
        raise FormatError(f"{survey.where} holds no json file in COCO's format")
    file = file_of_split(survey, files, _split)

    def read(table: Annotations) -> None:
        from feedline.formats.annotations.coco_json import read_coco  # Slow to import.

        read_coco(file, table)

    return open_annotations(survey, [file], read, "coco")


def _coco_files(survey: Survey) -> list[str]:
    if not survey.folder:
        return survey.files if survey.files and all(map(_is_coco, survey.files[:8])) else []
    # Where there are many, they are sidecars of the images.
    files = survey.find(r".*\.json")
    files = [
        f for f in files if survey.outline[fs.parent(f)].suffixes[".json"] <= _SNIFFED_IN_A_FOLDER
    ]
    return [file for file, fits in zip(files, fs.each(_is_coco, files), strict=True) if fits]


def _is_coco(path: str) -> bool:
    if _OWN_NAME.fullmatch(os.path.basename(path)):  # Even if it is damaged, to be refused.
        return True
    start = first_bytes(path, _SNIFFED_BYTES) if path.lower().endswith(".json") else b""
    if _starts_like_coco(start, len(start) < _SNIFFED_BYTES):
        return True
    if len(start) < _SNIFFED_BYTES or not _PREAMBLE.search(start.replace(b"\0", b"")):
        return False

    def build(watch: Watch) -> Index:
        watch(path)
        more = fs.read_start(path, min(fs.size(path), _LONGEST_PREAMBLE))
        return Index(facts={"fits": _starts_like_coco(more, len(more) < _LONGEST_PREAMBLE)})

    return bool(cached_index("is-coco-1", [path], build).facts["fits"])


def _starts_like_coco(start: bytes, is_whole: bool) -> bool:
    start = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    # Label Studio puts a file with only categories beside its YOLO labels.
    if is_whole and b'"images"' not in start and b'"annotations"' not in start:
        return False
    return start[:1] == b"{" and bool(_SECTION.search(start) and _KEY.search(start))


def _family(path: str) -> str:
    return found[1] if (found := _PREFIX.match(os.path.basename(path))) else ""


def _usual(survey: Survey, files: list[str]) -> list[str]:
    """Those that a folder means: its instances, and its test sets, which have only images."""
    families: tuple[str, ...] = _FAMILIES
    if "keypoints" in requested_targets(survey.options):
        families = ("person_keypoints", *families)
    found = set(map(_family, files))
    best = next((family for family in families if family in found), None)
    usual = [file for file in files if _family(file) == best]
    taken = {_split(survey, file) for file in usual}
    return usual + [
        f for f in files if _family(f) == "image_info" and _split(survey, f) not in taken
    ]


def _split(survey: Survey, path: str) -> str:
    name = os.path.splitext(os.path.basename(path))[0]
    own = _AFFIXES.sub("", _PREFIX.sub("", name))
    if split_word(own):
        return own
    return split_name(survey, path) or (own if _family(path) and own != "default" else "")
