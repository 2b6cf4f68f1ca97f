"""WebDataset tars, plain or gzipped."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.data.fetched import Column
from feedline.data.source import Source, gather
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records.columns import stored_labels
from feedline.formats.records.fields import EncodedImage, Field, Numbers, Strings
from feedline.formats.records.finding import ShardFinder
from feedline.formats.records.naming import Layout
from feedline.formats.records.scanned import ScannedShards, first_header, starts_as
from feedline.formats.records.source import RecordSource
from feedline.formats.records.values import Framing, Kind, Taken, Wanted
from feedline.io import fs
from feedline.util.wording import some, warn

OPTIONS = frozenset({"image", "label", "mask", "extra"})

_FINDER = ShardFinder(
    "tar", re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE), partial(starts_as, Framing.TAR)
)
_PREFERRED_IMAGES = ("jpg", "jpeg", "png", "webp")
_NUMBERS = ("cls", "class", "label", "cls2", "index", "id", "count")
_LABELS = ("cls", "class", "label", "cls.txt", "label.txt", "json.label")
_MASKS = ("mask.png", "seg.png", "segmentation.png")
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "json": json.loads,
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
}


def propose(survey: Survey) -> Iterator[Proposal]:
    # Many a dataset lies beside the archive that it came in.
    tars = [file for file in survey.files if _FINDER.usual_name.search(file)]
    if not (survey.folder and tars and all(map(_is_unpacked_beside_itself, tars[:8]))):
        yield from _FINDER.propose(survey, weak=bool(survey.children.folders))


def open_source(request: Request) -> Source:
    files = _FINDER.of_split(request)
    shards = ScannedShards(files, Framing.TAR)
    layout = _Layout(request, shards)
    image = layout.image()
    fields: dict[str, Field] = {}
    classes = request.classes
    if label := layout.choose("label", _LABELS):
        fields["label"] = Numbers(label, Kind.INT64)
        if not layout.holds_whole_numbers(label):
            others = (ScannedShards(f, Framing.TAR) for f in _FINDER.other_splits(request, files))
            fields["label"], classes = stored_labels(
                request.where, shards, layout.label(label), classes, others
            )
    elif "label" not in request.options:
        _mention_folders(request.where, shards)
    if mask := layout.choose("mask", _MASKS):
        fields["mask"] = Strings(mask, as_text=False, required=True)
    for name, field in layout.extras(fields).items():
        is_number = field in _NUMBERS and layout.holds_whole_numbers(field)
        fields[name] = Numbers(field, Kind.INT64) if is_number else layout.member(field)
    return RecordSource(shards, EncodedImage(image), fields, shards.names, classes)


@dataclass(frozen=True)
class Member:
    """A member, decoded as its last suffix says. `entry` leads to a value inside JSON."""

    field: str
    entry: tuple[str, ...] = ()

    @property
    def wanted(self) -> list[Wanted]:
        return [(self.field, Kind.BYTES)]

    def build(self, taken: Taken) -> Column:
        return self.values(taken)

    def values(self, taken: Taken) -> list[Any]:
        """None in the rows that are bad."""
        decode = self._decoder()
        values: list[Any] = [None] * taken.count
        for row, data in enumerate(taken.strings(taken.exactly(self.wanted[0], 1)[:, 0])):
            if row in taken.errors:
                continue
            try:
                value = decode(data)
                for key in self.entry:
                    value = value[key]
                values[row] = value
            except (ValueError, EOFError, RecursionError, MemoryError) as error:
                taken.errors[row] = f"its field {self.field!r} cannot be read: {error}"
            except (KeyError, TypeError):
                taken.errors[row] = f"its field {self.field!r} has no {'.'.join(self.entry)!r}"
        return values

    def _decoder(self) -> Callable[[bytes], Any]:
        suffix = self.field.rpartition(".")[2]
        if suffix in ("txt", "text", *_NUMBERS):
            return lambda data: data.decode("utf-8-sig")
        return _DECODERS.get(suffix, bytes)


@dataclass(frozen=True)
class Label(Member):
    """A member as a label: a class name if `named`, else numbers of any shape."""

    named: bool = False

    def build(self, taken: Taken) -> Column:
        values = self.values(taken)
        if self.named:
            return ["" if value is None else str(value).strip() for value in values]
        numbers = [_as_numbers(value) for value in values]
        missing = np.array([number is None for number in numbers])
        taken.refuse(missing, f"its label in {self.field!r} is not a number")
        return gather([-1 if number is None else number for number in numbers])


class _Layout(Layout):
    def __init__(self, request: Request, shards: ScannedShards) -> None:
        super().__init__(request, "field", dict.fromkeys(shards.survey()))
        self.listing += " 'json.KEY' names a value inside the JSON."
        self._shards = shards
        if not len(shards):
            raise FormatError(f"{request.where} holds no samples: no member's name has a suffix")

    def image(self) -> str:
        """Alternatives, since one dataset may mix JPEG and PNG."""
        if named := self.choose("image", ()):
            return named
        images = [field for field in self.names if has_image_suffix(f".{field}")]
        plain = [field for field in images if "." not in field]
        preferred = [field for field in _PREFERRED_IMAGES if field in plain]
        if plain:
            return ";".join(dict.fromkeys(preferred + plain))
        if "image.jpg" in images or "image.png" in images:
            return "image.jpg;image.png"
        taken = self._shards.peek([("jpg;png", Kind.BYTES)])
        taken.exactly(("jpg;png", Kind.BYTES), 1)
        raise FormatError(
            f"{self._shards.locate(0)}: {taken.errors[0]} Name the image's field with image=, or "
            f"rename the members. All the fields are {some(self.names, 20)}."
        )

    def has(self, name: str) -> bool:
        member = self.member(name)
        if member.entry:
            return member.field in self.names and bool(self._first_values(member))
        return any(alternative in self.names for alternative in name.split(";"))

    def named(self, argument: str, name: str) -> str:
        """Fields are in lower case, and entries of JSON are not."""
        return super().named(
            argument, name if self.member(name).entry else name.lower().lstrip(".")
        )

    def member(self, name: str) -> Member:
        field, found, entry = name.partition("json.")
        if found and name.lower() not in self.names:
            return Member(f"{field}json", tuple(entry.split(".")))
        return Member(name)

    def label(self, name: str) -> Label:
        member = self.member(name)
        values = self._first_values(member)
        if any(isinstance(value, dict | bytes) for value in values):
            raise ArgumentError(
                f"label={name!r} holds neither numbers nor class names. "
                "For a value inside JSON, write label='json.KEY'."
            )
        named = any(isinstance(value, str) and _as_numbers(value) is None for value in values)
        # In JSON a name has quotes, even one that is made of digits.
        quoted = bool(member.entry) and any(isinstance(value, str) for value in values)
        return Label(member.field, member.entry, named or quoted)

    def holds_whole_numbers(self, name: str) -> bool:
        """Whether most of the first samples do: one that does not is then a bad sample."""
        if self.member(name).entry:
            return False
        texts = self._shards.first_strings(name)
        whole = sum(re.fullmatch(rb"\s*-?\d+\s*", text) is not None for text in texts)
        fractions = any(re.fullmatch(rb"\s*-?\d*\.\d+\s*", text) for text in texts)
        return 2 * whole >= len(texts) and not fractions

    def _first_values(self, member: Member) -> list[Any]:
        values = member.values(self._shards.peek(member.wanted))
        return [value for value in values if value is not None]


def _mention_folders(where: str, shards: ScannedShards) -> None:
    """A packed folder of classes is a valid WebDataset, but one without labels."""
    assert shards.names
    ends = shards.names.take(np.linspace(0, len(shards) - 1, 16, dtype=np.int64))
    if len(folders := sorted({os.path.dirname(name) for name in ends})) > 1:
        warn(
            f"{where} opens without labels: folders in a tar, here {some(folders, 3)}, are not "
            "classes. If they should be, unpack it. label=False silences this."
        )


def _is_unpacked_beside_itself(path: str) -> bool:
    name = os.fsdecode(first_header(Framing.TAR, path)[:100].partition(b"\0")[0])
    first = os.path.normpath(name).partition(os.sep)[0]
    return first.strip(".") != "" and fs.exists(fs.join(fs.parent(path), first))


def _as_numbers(value: Any) -> Any:
    """A number or an array of them, also from text, or None."""
    try:
        numbers = np.asarray(json.loads(value) if isinstance(value, str) else value)
    except ValueError:
        return None
    if numbers.dtype.kind not in "biuf":
        return None
    return numbers if numbers.dtype.kind == "f" else numbers.astype(np.int64)
