"""WebDataset tars, plain or gzipped."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline.data.raw_samples import spread
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.archives import are_numbered
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.outline import has_role
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.records.columns import stored_labels, whole_column
from feedline.formats.records.fields import Caption, EncodedImage, Field, Numbers, Strings
from feedline.formats.records.finding import ShardFinder
from feedline.formats.records.index.scanning import first_header, starts_as
from feedline.formats.records.naming import CAPTIONS, EXAMINED, Layout, are_captions
from feedline.formats.records.source import RecordSource
from feedline.formats.records.values import Framing, Kind
from feedline.formats.tars.fields import NUMBERS, JsonCaption, Label, Member, as_numbers, is_caption
from feedline.formats.tars.members import RegroupedShards, TarShards
from feedline.formats.tars.metadata import TarMetadata, json_entries
from feedline.io import fs
from feedline.io.arena import Arena
from feedline.util.wording import some, warn

OPTIONS = frozenset({"image", "label", "mask", "text", "extra"})

_FINDER = ShardFinder(
    "tar",
    re.compile(r"\.(tar|tar\.(gz|bz2|xz)|tgz)$", re.IGNORECASE),
    partial(starts_as, Framing.TAR),
)
_PREFERRED_IMAGES = ("jpg", "jpeg", "png", "webp")
_NAMED_IMAGES = ("image.jpg", "image.png")
_LABELS = ("cls", "class", "label", "cls.txt", "label.txt", "json.label")
_MASKS = ("mask.png", "seg.png", "segmentation.png")
_CAPTIONS = ("txt", "text", "caption", "caption.txt")


def propose(survey: Survey) -> Iterator[Proposal]:
    # Many a dataset lies beside the archive that it came in.
    tars = [file for file in survey.few_files if _FINDER.usual_name.search(file)]
    if not (survey.folder and tars and all(map(_is_unpacked_beside_itself, tars[:8]))):
        yield from _FINDER.propose(survey, weak=bool(survey.children.folders))


def open_source(request: Request) -> Source:
    files = _FINDER.of_split(request, checked=False)
    shards = _samples_in(files, request)
    layout = _Layout(request, shards)
    image, mask = layout.image(), layout.choose("mask", _MASKS)
    label, text = layout.label_and_caption()
    if not (label or mask or text):
        label = layout.search_label(layout.spare())

    fields: dict[str, Field] = {}
    classes = request.classes
    if label:
        fields["label"] = Numbers(label, Kind.INT64)
        if not layout.holds_whole_numbers(label):
            others = (_samples_in(f, request) for f in _FINDER.other_splits(request, files))
            fields["label"], classes = stored_labels(
                request.where, shards, layout.label(label), classes, others
            )
    elif not text and "label" not in request.options:
        _mention_folders(request.where, shards, has_sidecars=not mask and layout.has_sidecars)
    if mask:
        fields["mask"] = Strings(mask, as_text=False, required=True)
    captions = {"text": layout.caption(text)} if text else {}
    fields |= captions
    for name, field in layout.extras(fields).items():
        is_number = field in NUMBERS and layout.holds_whole_numbers(field)
        fields[name] = Numbers(field, Kind.INT64) if is_number else layout.member(field)
    source = RecordSource(shards, EncodedImage(image), fields, shards.names, classes)
    source.note_unasked(captions)
    assert shards.names is not None
    source.others = TarMetadata(shards, shards.names)
    source.label_origin = f"each sample's {label!r}" if label else ""
    return source


def _samples_in(files: list[str], request: Request) -> TarShards | RegroupedShards:
    """By WebDataset's rules, unless these would tear samples apart or lump them together."""
    shards, options = TarShards(files, _FINDER.require_shards), request.options
    named = [*map(options.get, ("image", "label", "mask", "text")), *options.get("extra", ())]
    known = {*_NAMED_IMAGES, *_LABELS, *_MASKS, *_CAPTIONS}
    known |= {part for name in named for part in str(name).lower().lstrip(".").split(";")}
    known = {field for field in known if "." in field}
    images = {f: key for f, key in shards.survey().items() if has_image_suffix(f".{f}")}
    dotted = [key for field, key in images.items() if "." in field and field not in known]
    # Several images that every sample has, such as left.jpg and right.jpg, are true fields.
    pictures = [field for field in images if not field.endswith(_MASKS)]
    are_fields = len(pictures) > 1 and len(shards) > 1 and all(key.always for key in dotted)
    # As where images/a.jpg has its label in labels/a.cls.
    are_apart = "cls" in shards.survey() and not any(key.always for key in shards.survey().values())
    if not (shards.scattered or are_apart) and (not dotted or are_fields):
        return shards
    regrouped = RegroupedShards(files, known)
    plain = any("." not in field and key.always for field, key in images.items())
    # A further image that only some samples have, such as depth.png, changes nothing.
    return shards if plain and len(regrouped) == len(shards) else regrouped


class _Layout(Layout):
    def __init__(self, request: Request, shards: TarShards | RegroupedShards) -> None:
        super().__init__(request, "field", dict.fromkeys(shards.survey()))
        self.listing += " 'json.KEY' names a value inside the JSON."
        self._shards = shards
        self.has_sidecars = not all(has_image_suffix(f".{field}") for field in self.names)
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
        if set(images) & set(_NAMED_IMAGES):
            return ";".join(_NAMED_IMAGES)
        if len(candidates := [field for field in images if field not in _MASKS]) == 1:
            return candidates[0]
        taken = self._shards.peek([("jpg;png", Kind.BYTES)])
        taken.exactly(("jpg;png", Kind.BYTES), 1)
        raise FormatError(
            f"{self._shards.locate(0)}: {taken.errors[0]}. Name the image's field with image=, or "
            f"rename the members. All the fields are {some(self.names, 20)}."
        )

    def label_and_caption(self) -> tuple[str | None, str | None]:
        label = self.choose("label", self._also_after_the_image(_LABELS))
        if "label" not in self.request.options:
            if label and not self.holds_whole_numbers(label) and self._holds_captions(label):
                return None, self.choose_caption([label], None)
            is_unused = not label and self.request.options.get("text", True) is True
            texts = self._shards.first_strings("txt") if is_unused and self.has("txt") else []
            if texts and all(text.strip().isdigit() for text in texts):
                label = "txt"
        return label, self.choose_caption(self._captions(label), label)

    def caption(self, name: str) -> Field:
        member = self.member(name)
        return JsonCaption(member.field, member.entry) if member.entry else Caption(name)

    def spare(self) -> list[str]:
        plain = (key for key, value in self._entries.items() if isinstance(value, int | str))
        return [f"json.{key}" for key in plain]

    def examples(self, name: str) -> Sequence[Any]:
        member, indices = self.member(name), spread(len(self._shards), EXAMINED)
        return member.values(self._shards.take(indices, Arena(), member.wanted))

    def has(self, name: str) -> bool:
        member = self.member(name)
        if member.entry:
            return member.field in self.names and bool(self._first_values(member))
        return any(alternative in self.names for alternative in name.split(";"))

    def named(self, argument: str, name: str) -> str:
        """Fields are in lower case, and entries of JSON are not. Those may go without "json."."""
        field = name if self.member(name).entry else name.lower().lstrip(".")
        in_json = not self.has(field) and name in self._entries
        return super().named(argument, f"json.{name}" if in_json else field)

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
        named = any(isinstance(value, str) and as_numbers(value) is None for value in values)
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

    @cached_property
    def _entries(self) -> dict[str, Any]:
        return json_entries(self._shards) if "json" in self.names else {}

    def _also_after_the_image(self, usual: Sequence[str]) -> list[str]:
        """A sidecar may keep the image's whole name, as cat.jpg.txt does."""
        suffixes = [suffix for suffix in _PREFERRED_IMAGES if suffix in self.names]
        each = ([f"{suffix}.{name}" for suffix in suffixes] for name in usual)
        return [*usual, *(";".join(names) for names in each if names and "json" not in names[0])]

    def _captions(self, label: str | None) -> Iterable[str]:
        for field in filter(self.has, self._also_after_the_image(_CAPTIONS)):
            # Beside labels, a text that few samples have is a note.
            taken = self._shards.peek([(field, Kind.BYTES)])
            if not label or 2 * taken[field, Kind.BYTES].counts.sum() >= taken.count:
                yield field
        yield from (f"json.{key}" for key in CAPTIONS if is_caption(self._entries.get(key)))

    def _holds_captions(self, name: str) -> bool:
        label = self.label(name)
        return label.named and are_captions(whole_column(self._shards, label)[0])

    def _first_values(self, member: Member) -> list[Any]:
        values = member.values(self._shards.peek(member.wanted))
        return [value for value in values if value is not None]


def _mention_folders(where: str, shards: TarShards | RegroupedShards, has_sidecars: bool) -> None:
    """A packed folder of classes is a valid WebDataset, but one without labels."""
    assert shards.names
    ends = shards.names.take(np.linspace(0, len(shards) - 1, 16, dtype=np.int64))
    if len(folders := sorted({os.path.dirname(name) for name in ends})) > 1:
        names = list(map(os.path.basename, folders))
        # Without sidecars, only format="webdataset" leads here.
        if has_sidecars and not are_numbered(names) and not any(map(has_role, names)):
            raise FormatError(
                f"{where} has no labels, unless its folders {some(folders, 3)} are the classes. If "
                f"they are, open it as a folder: fl.open({shards.paths[0] + '/'!r}). If not, pass "
                "label=False."
            )
        warn(
            f"{where} opens without labels: folders in a tar, here {some(folders, 3)}, are not "
            "classes. If they should be, pass format='folder'. label=False silences this."
        )


def _is_unpacked_beside_itself(path: str) -> bool:
    name = os.fsdecode(first_header(Framing.TAR, path)[:100].partition(b"\0")[0])
    first = os.path.normpath(name).partition(os.sep)[0]
    return first.strip(".") != "" and fs.exists(fs.join(fs.parent(path), first))
