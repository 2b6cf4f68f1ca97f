"""The parts of a COCO json file that feedline uses, and their parsing."""

import codecs
import json
import re
from typing import Any

import msgspec

from feedline.errors import FormatError
from feedline.io import fs

Id = int | str
Number = float | None

_ABSENT = msgspec.Raw(b"[]")
# Python's json module writes these, though JSON has no such numbers.
_NOT_NUMBERS = re.compile(rb"(?:NaN|Infinity|-Infinity)(?=\s*[,\]}])")


# `Any` is for the keys that exporters fill with whatever they like, and that few users need.
class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    filename: Any = None
    coco_url: str | None = None
    height: Any = None
    width: Any = None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    keypoints: Any = None


class CocoFile(msgspec.Struct, gc=False):
    images: list[Image]
    annotations: list[msgspec.Raw] | None = None
    categories: list[Category] | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    id: Id | None = None
    category_id: Id | None = None
    bbox: list[Number] | None = None
    area: Any = None
    iscrowd: int | bool | None = None
    segmentation: msgspec.Raw = _ABSENT
    keypoints: msgspec.Raw = _ABSENT
    caption: Any = None


ANNOTATIONS = msgspec.json.Decoder(list[Annotation], strict=False)
ANNOTATION = msgspec.json.Decoder(Annotation, strict=False)


def parse_file(path: str) -> CocoFile:
    text = fs.read_bytes(path)
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.")
    start = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
    decoder = msgspec.json.Decoder(CocoFile, strict=False)
    try:
        try:
            return decoder.decode(memoryview(text)[start:])
        except msgspec.DecodeError:
            return decoder.decode(memoryview(_NOT_NUMBERS.sub(b"null", text))[start:])
    except UnicodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"{path} is not a json file in COCO's format: {error}") from None


def as_python(text: msgspec.Raw) -> Any:
    """The value as Python objects. Unlike msgspec, this accepts any number and any text."""
    return json.loads(bytes(text).decode(errors="replace"))


def has_numbers(value: msgspec.Raw) -> bool:
    """Whether it holds a number. Exporters write null, [], [[]] or {} where there is none."""
    return len(value) > 40 or bool(re.search(rb"\d", bytes(value)))
