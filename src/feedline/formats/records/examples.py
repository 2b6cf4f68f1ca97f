"""Tells what the keys of a dataset of tf.train.Examples mean."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from feedline.data.fetched import BOX_FRAME
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import is_image_start
from feedline.formats.discovery.request import Request
from feedline.formats.records.columns import stored_labels
from feedline.formats.records.fields import Boxes, BoxLabels, Field, Numbers, Side, Size, Strings
from feedline.formats.records.naming import LABELS, MASKS, NAMES, check_extras, key_argument
from feedline.formats.records.pixels import stored_image, stored_mask
from feedline.formats.records.shards import Shards
from feedline.formats.records.source import RecordSource
from feedline.formats.records.survey import Key
from feedline.formats.records.values import Kind, Taken

OPTIONS = frozenset({"image", "label", "mask", "extra", "boxes", "shape", "value_range"})

_IMAGES = ("image/encoded", "image", "image_raw", "img_raw", "image_bytes", "img")
_SIDES = (
    ("image/height", "height", "image_height"),
    ("image/width", "width", "image_width"),
    ("image/channels", "depth", "channels", "image_channels", "image/depth"),
)
_SHAPES = ("image/shape", "shape")
_BOX_PREFIXES = ("image/object/bbox/", "label/object/bbox/")
_CORNERS = ("ymin", "xmin", "ymax", "xmax")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\udc80-\udcff]")


@dataclass(frozen=True)
class Hints:
    """What a dataset's own description says. The user's arguments win over it."""

    images: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    #: Keys whose number of values may vary.
    ragged: frozenset[str] = frozenset()
    #: Keys that hold whole boxes, and whether x comes first in them.
    boxes: Mapping[str, bool] = field(default_factory=dict)
    #: The class names of each key that has some.
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


_NO_HINTS = Hints()


def open_examples(
    request: Request,
    shards: Shards,
    other_splits: Iterable[Shards] = (),
    hints: Hints = _NO_HINTS,
) -> RecordSource:
    if not len(shards):
        raise FormatError(f"{request.where} holds no records")
    layout, options = _Layout(request, shards, hints), request.options
    image = layout.choose("image", (*hints.images, *_IMAGES), Kind.BYTES)
    if image is None and (numbers := layout.first(_IMAGES)):
        raise FormatError(
            f"{request.where}: {numbers!r} is a list of numbers, and feedline reads an image only "
            f"from bytes: an image file, or pixels written with .tobytes(). {layout.listing}"
        )
    if image is None:
        raise FormatError(
            f"{request.where}: no feature has a usual name for an image. {layout.listing} "
            "Name the one that holds the image with image=, and the label with label=."
        )
    fields: dict[str, Field] = {}
    classes = request.classes
    label = layout.choose("label", (*hints.labels, *LABELS))
    mask = layout.choose("mask", MASKS, Kind.BYTES)
    if label and layout.holds_images(label) and "label" not in options:
        label, mask = None, mask or (None if "mask" in options else label)
    if label:
        classes = classes or hints.classes.get(label)
        fields["label"] = layout.label(label)
        if isinstance(fields["label"], Strings):
            fields["label"], classes = stored_labels(
                request.where, shards, fields["label"], classes, other_splits
            )
    reader, spec = stored_image(request, shards, layout.keys, image, layout.sides)
    if mask:
        fields["mask"] = stored_mask(shards, mask, layout.sides)
    if options.get("boxes", True):
        fields |= layout.boxes()
    for key in check_extras(options.get("extra", ()), fields):
        fields[key] = layout.extra(key)
    name = layout.first(NAMES)
    return RecordSource(shards, reader, fields, layout.name(name), classes, spec)


class _Layout:
    def __init__(self, request: Request, shards: Shards, hints: Hints) -> None:
        self._request, self._shards, self._hints = request, shards, hints
        self.keys: dict[str, Key] = {
            name: replace(key, count=None) if name in hints.ragged else key
            for name, key in shards.survey().items()
        }
        if not self.keys:
            cause = next(iter(shards.peek([]).errors.values()), "the record has no features")
            raise FormatError(
                f"{request.where} holds no readable tf.train.Example ({shards.locate(0)}: {cause})"
            )
        listed = ", ".join(f"{name!r} ({key})" for name, key in list(self.keys.items())[:200])
        self.listing = f"The features are {listed}."
        shape = self.first(_SHAPES, Kind.INT64)
        stated = self.keys[shape].count or 0 if shape else 0
        self.sides: list[Side | None] = [
            (key, 0) if (key := self.first(usual, Kind.INT64)) else None for usual in _SIDES
        ]
        if shape and stated in (2, 3) and not any(self.sides):
            self.sides[:stated] = [(shape, axis) for axis in range(stated)]

    def first(self, usual: Iterable[str], kind: Kind | None = None) -> str | None:
        kinds = [kind] if kind else [Kind.BYTES, Kind.FLOAT, Kind.INT64]
        return next((n for n in usual if n in self.keys and self.keys[n].kind in kinds), None)

    def choose(self, argument: str, usual: Iterable[str], kind: Kind | None = None) -> str | None:
        """The key that the user named, or else the first of the usual ones that is there."""
        named = key_argument(self._request, argument)
        if named is None:
            return self.first(usual, kind)
        if named and kind not in (None, self._named(argument, named).kind):
            raise ArgumentError(f"{argument}={named!r} does not hold bytes. {self.listing}")
        return named or None

    def holds_images(self, key: str) -> bool:
        return any(map(is_image_start, self._first_strings(key)))

    def label(self, name: str) -> Field:
        key = self.keys[name]
        if key.kind is not Kind.BYTES:
            return Numbers(name, key.kind or Kind.INT64, key.count or None)
        if key.count != 1 or not all(map(_is_text, self._first_strings(name))):
            raise FormatError(
                f"{self._request.where}: the label {name!r} is neither numbers nor one class name. "
                f"Pass label=False and extra={name!r} to get it as it is. {self.listing}"
            )
        return Strings(name, as_text=True, required=True)

    def extra(self, name: str) -> Field:
        key = self._named("extra", name)
        # Lists about objects stay lists even where every image has one object.
        per_object = "/object/" in name
        if key.kind is Kind.BYTES:
            as_text = all(map(_is_text, self._first_strings(name)))
            return Strings(name, as_text, several=per_object or key.count != 1)
        fixed = key.always and key.count and not per_object
        return Numbers(name, key.kind or Kind.INT64, key.count if fixed else None)

    def name(self, name: str | None) -> Field | None:
        if name is None or self.keys[name].count != 1:
            return None
        kind = self.keys[name].kind
        return Strings(name, as_text=True) if kind is Kind.BYTES else _Digits(name, kind)

    def boxes(self) -> dict[str, Field]:
        size = Size(tuple(side or 0 for side in self.sides[:2]))
        for prefix in _BOX_PREFIXES:
            names = [prefix + corner for corner in _CORNERS]
            if all(name in self.keys for name in names):
                kinds = [
                    Kind.INT64 if self.keys[n].kind is Kind.INT64 else Kind.FLOAT for n in names
                ]
                boxes = Boxes(tuple(zip(names, kinds, strict=True)), size)
                return self._labelled(
                    boxes, [prefix.replace("bbox/", "class/label"), prefix + "label"]
                )
        if name := self.first([*self._hints.boxes, "objects/bbox"], Kind.FLOAT):
            boxes = Boxes(((name, Kind.FLOAT),), size, self._hints.boxes.get(name, False))
            group = name.rpartition("/")[0]
            return self._labelled(boxes, [f"{group}/label", f"{group}/category_id"])
        return {}

    def _labelled(self, boxes: Boxes, usual: list[str]) -> dict[str, Field]:
        # Some writers add an empty list of labels to boxes that have none.
        no_boxes = self.keys[boxes.keys[0][0]].count == 0
        filled = [n for n in usual if n in self.keys and (no_boxes or self.keys[n].count != 0)]
        label = self.first(filled, Kind.INT64)
        fields: dict[str, Field] = {"boxes": boxes}
        if label:
            fields["box_labels"] = BoxLabels(label, boxes)
        return fields | ({BOX_FRAME: boxes.size} if boxes.size.wanted else {})

    def _named(self, argument: str, name: str) -> Key:
        if name not in self.keys:
            raise ArgumentError(
                f"{argument}={name!r} is not a feature of {self._request.where}. {self.listing}"
            )
        return self.keys[name]

    def _first_strings(self, name: str) -> list[bytes]:
        if self.keys[name].kind is not Kind.BYTES:
            return []
        taken = self._shards.peek([(name, Kind.BYTES)])
        return taken.strings(taken[name, Kind.BYTES].flat)


class _Digits(Numbers):
    """A number that serves as a sample's name."""

    def build(self, taken: Taken) -> list[str]:
        return [str(number) for number in super().build(taken)]


def _is_text(value: bytes) -> bool:
    """Whether it is UTF-8 without control characters, line ends and tabs aside."""
    return not _NOT_TEXT.search(value.decode(errors="surrogateescape"))
