"""Tells what the keys of a dataset of tf.train.Examples mean."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline.codecs.in_memory import layout_name
from feedline.data.fetched import BOX_FRAME
from feedline.data.raw_samples import spread
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.listing import is_image_start
from feedline.formats.discovery.request import Request
from feedline.formats.records.columns import Checked, stored_labels, whole_column
from feedline.formats.records.fields import (
    Boxes,
    BoxLabels,
    Caption,
    EncodedImage,
    Field,
    ImageField,
    Numbers,
    RawPixels,
    Side,
    Size,
    Strings,
)
from feedline.formats.records.naming import (
    CAPTIONS,
    EXAMINED,
    LABELS,
    MASKS,
    NAMES,
    Layout,
    are_captions,
)
from feedline.formats.records.shards import Shards
from feedline.formats.records.source import RecordSource
from feedline.formats.records.tensors import TensorFiles, TensorPixels, Tensors, tensor_in
from feedline.formats.records.values import Key, Kind
from feedline.io.arena import Arena
from feedline.spec import ENCODED, Spec
from feedline.util.arguments import image_shape
from feedline.util.wording import warn

OPTIONS = frozenset(
    {"image", "label", "mask", "text", "extra", "boxes", "shape", "layout", "value_range"}
)

_IMAGES = (
    "image/encoded",
    "image",
    "image_raw",
    "img_raw",
    "image_bytes",
    "img",
    "jpg",
    "png",
    "webp",
)
_SIDES = (
    ("image/height", "height", "image_height"),
    ("image/width", "width", "image_width"),
    ("image/channels", "depth", "channels", "image_channels", "image/depth"),
)
_SHAPES = ("image/shape", "shape")
_BOX_PREFIXES = ("image/object/bbox/", "label/object/bbox/")
_CORNERS = ("ymin", "xmin", "ymax", "xmax")
# The channels and dtypes that raw pixels may have where no record states their channels. Four
# bytes a pixel could be RGBA or one float, so they are neither.
_UNSTATED = [(1, "uint8"), (3, "uint8"), (3, "float32"), (1, "uint16"), (3, "uint16")]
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
    layout, where, options = _Layout(request, shards, hints), request.where, request.options
    image = layout.choose_bytes("image", (*hints.images, *_IMAGES))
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
    label = layout.choose("label", filter(layout.has_values, (*hints.labels, *LABELS)))
    mask = layout.choose_bytes("mask", MASKS)
    if label and layout.holds_images(label) and "label" not in options:
        label, mask = None, mask or (None if "mask" in options else label)
    if label and "label" not in options and layout.holds_captions(label):
        text, label = layout.choose_caption([label], None), None
    else:
        text = layout.choose_caption(
            (n for n in CAPTIONS if layout.has_values(n, Kind.BYTES)), label
        )
    boxes = layout.boxes() if options.get("boxes", True) else {}
    if not (label or mask or text or boxes):
        label = layout.search_label(layout.spare(image))

    fields: dict[str, Field] = {}
    classes = request.classes
    if label:
        classes = classes or hints.classes.get(label)
        fields["label"] = names = layout.label(label)
        if isinstance(names, Strings):
            fields["label"], classes = stored_labels(where, shards, names, classes, other_splits)
    reader, spec = layout.image(image)
    if mask:
        fields["mask"] = layout.mask(mask)
    captions = {"text": layout.caption(text)} if text else {}
    fields |= boxes | captions
    fields |= {key: _extra(shards, key, layout.keys[key]) for key in layout.extras(fields)}
    source = RecordSource(shards, reader, fields, layout.name(), classes, spec)
    source.note_unasked(captions)
    source.others = _OtherKeys(shards, {n: key for n, key in layout.keys.items() if n != image})
    source.label_origin = f"the feature {label!r}" if label else ""
    return source


@dataclass(frozen=True)
class _OtherKeys:
    shards: Shards
    keys: Mapping[str, Key]

    def names(self) -> tuple[str, ...]:
        return tuple(self.keys)

    def quick_names(self) -> tuple[str, ...]:
        return ()

    def column(self, name: str) -> Checked:
        key = replace(self.keys[name], always=True)
        column, bad = whole_column(self.shards, _extra(self.shards, name, key))
        if isinstance(column, np.ndarray) and column.ndim == 1 and bad.any():
            column = np.where(bad, np.nan, column)
        return column, bad


class _Layout(Layout):
    def __init__(self, request: Request, shards: Shards, hints: Hints) -> None:
        self._shards, self._hints = shards, hints
        self.keys = {
            name: replace(key, count=None) if name in hints.ragged else key
            for name, key in shards.survey().items()
        }
        if not self.keys:
            cause = next(iter(shards.peek([]).errors.values()), "the record has no features")
            raise FormatError(
                f"{request.where} holds no readable tf.train.Example ({shards.locate(0)}: {cause})"
            )
        super().__init__(request, "feature", self.keys)
        shape = self.first(_SHAPES, Kind.INT64)
        stated = self.keys[shape].count or 0 if shape else 0
        self.sides: list[Side | None] = [
            (key, 0) if (key := self.first(usual, Kind.INT64)) else None for usual in _SIDES
        ]
        if shape and stated in (2, 3) and not any(self.sides):
            self.sides[:stated] = [(shape, axis) for axis in range(stated)]

    def has_values(self, name: str, kind: Kind | None = None) -> bool:
        """Whether some record has values, of this kind or of any, under the key."""
        found = self.keys[name].kind if name in self.keys else Kind.NONE
        return found is kind if kind else found is not Kind.NONE

    def first(self, usual: Iterable[str], kind: Kind | None = None) -> str | None:
        return next((name for name in usual if self.has_values(name, kind)), None)

    def choose_bytes(self, argument: str, usual: Iterable[str]) -> str | None:
        name = self.choose(argument, (name for name in usual if self.has_values(name, Kind.BYTES)))
        if name and not self.has_values(name, Kind.BYTES):
            raise ArgumentError(f"{argument}={name!r} does not hold bytes. {self.listing}")
        return name

    def image(self, key: str) -> tuple[ImageField, Spec]:
        """Tells image files from raw pixels by content: tutorials store both as "image_raw"."""
        shape = self.request.options.get("shape")
        height, width, channels = self.sides if shape is None else image_shape(shape)
        values = self._pixels(key, Size((height or 0, width or 0, channels or 1)))
        if shape is None and (not values or any(is_image_start(value) for value, _ in values)):
            return EncodedImage(key), ENCODED
        if tensors := self._tensors(key):
            return self._tensor_image(key, tensors)
        stated = [(1, dtype) for dtype in ("uint8", "uint16", "float32")]
        for depth, dtype in stated if channels else _UNSTATED:
            each = depth * np.dtype(dtype).itemsize
            fitting = [value for value, area in values if len(value) == area * each]
            if fitting and (dtype != "float32" or all(map(_look_like_floats, fitting))):
                size = Size((height or 0, width or 0, channels or depth))
                known, span = (
                    map(self._constant, size.sides),
                    self.request.options.get("value_range"),
                )
                return RawPixels(key, size, dtype), Spec(list(known), dtype, span)
        found = f"{len(values[0][0]):,}" if values else "no"
        if shape is not None:
            raise ArgumentError(f"shape={shape!r} does not fit {key!r}, which has {found} bytes")
        warn(
            f"{self.where}: {key!r} ({found} bytes) is not a common image file, nor pixels of a "
            "size that the record states. For raw pixels, pass shape=(height, width, channels). "
            "For any other coding, such as base64, convert it with a Map before Decode."
        )
        return EncodedImage(key), ENCODED

    def mask(self, key: str) -> Field:
        size = Size((self.sides[0] or 0, self.sides[1] or 0, 1))
        if self._tensors(key):
            return Tensors(key)
        if not self.holds_images(key):
            for value, area in self._pixels(key, size):
                for dtype in ("uint8", "uint16", "int32", "int64"):
                    if len(value) == area * np.dtype(dtype).itemsize:
                        return RawPixels(key, size, dtype)
        return Strings(key, as_text=False, required=True)

    def holds_images(self, key: str) -> bool:
        planes = (getattr(tensor, "ndim", 2) > 1 for tensor in self._tensors(key))
        return any(map(is_image_start, self._first_strings(key))) or any(planes)

    def holds_captions(self, key: str) -> bool:
        if not self.has_values(key, Kind.BYTES) or not isinstance(self.label(key), Strings):
            return False
        return are_captions(whole_column(self._shards, self.label(key))[0])

    def caption(self, key: str) -> Field:
        if not self.has_values(key, Kind.BYTES):
            raise ArgumentError(f"text={key!r} does not hold text. {self.listing}")
        return Caption(key, several=self.keys[key].count != 1)

    def spare(self, image: str) -> list[str]:
        """The keys that could be a label: one value in every record."""
        single = (name for name, key in self.keys.items() if key.count == 1 and key.always)
        return [name for name in single if name != image and "object" not in name]

    def examples(self, name: str) -> Sequence[Any]:
        field = _extra(self._shards, name, self.keys[name])
        indices = spread(len(self._shards), EXAMINED)
        values = field.build(self._shards.take(indices, Arena(), field.wanted))
        return values.tolist() if isinstance(values, np.ndarray) else list(values)

    def label(self, name: str) -> Field:
        key = self.keys[name]
        if key.kind is not Kind.BYTES:
            return Numbers(name, key.kind or Kind.INT64, key.count or None)
        if tensors := [one for one in self._tensors(name) if isinstance(one, np.ndarray)]:
            return Tensors(name, tensors[0].shape)
        if key.count != 1 or not all(map(_is_text, self._first_strings(name))):
            raise FormatError(
                f"{self.where}: the label {name!r} is neither numbers nor one class name. "
                f"Pass label=False and extra={name!r} to get it as it is. {self.listing}"
            )
        return Strings(name, as_text=True, required=True)

    def name(self) -> Field | None:
        name = self.first(NAMES)
        if name is None or self.keys[name].count != 1:
            return None
        kind = self.keys[name].kind
        return Strings(name, as_text=True) if kind is Kind.BYTES else Numbers(name, kind)

    def boxes(self) -> dict[str, Field]:
        size = Size(tuple(side or 0 for side in self.sides[:2]))
        for prefix in _BOX_PREFIXES:
            names = [prefix + corner for corner in _CORNERS]
            if all(name in self.keys for name in names):
                kinds = [
                    Kind.INT64 if self.has_values(n, Kind.INT64) else Kind.FLOAT for n in names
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

    def _first_strings(self, name: str) -> list[bytes]:
        return self._shards.first_strings(name) if self.has_values(name, Kind.BYTES) else []

    def _tensors(self, name: str) -> list[Any]:
        return [one for one in map(tensor_in, self._first_strings(name)) if one is not None]

    def _tensor_image(self, key: str, tensors: list[Any]) -> tuple[ImageField, Spec]:
        if isinstance(first := tensors[0], bytes):
            return TensorFiles(key), ENCODED
        layout, span = map(self.request.options.get, ("layout", "value_range"))
        if layout is None and first.ndim == 3 and first.shape[0] <= 4 < min(first.shape[1:]):
            layout = "CHW"
        field = TensorPixels(key, layout=layout_name(layout), value_range=span)
        pixels = field.pixels(first)
        spec = Spec([None, None, pixels.shape[2]], pixels.dtype, field.value_range)
        return replace(field, dtype=pixels.dtype.name), spec

    def _pixels(self, key: str, size: Size) -> list[tuple[bytes, float]]:
        """Some values that are not empty, and how many numbers their records' sizes call for."""
        taken = self._shards.peek([(key, Kind.BYTES), *size.wanted])
        values = taken.strings(taken[key, Kind.BYTES].fixed(1, 0)[:, 0])
        areas = size.build(taken).prod(1, dtype=float).tolist()
        return [(value, area) for value, area in zip(values, areas, strict=True) if value]

    def _constant(self, side: Side) -> int | None:
        if isinstance(side, int):
            return side
        constant = self.keys[side[0]].constant
        return constant if side[1] == 0 and constant and constant > 0 else None


def _extra(shards: Shards, name: str, key: Key) -> Field:
    # Lists about objects stay lists even where every image has one object.
    per_object = "/object/" in name
    if key.kind is Kind.BYTES:
        as_text = all(map(_is_text, shards.first_strings(name)))
        return Strings(name, as_text, several=per_object or key.count != 1)
    fixed = key.always and key.count and not per_object
    return Numbers(name, key.kind or Kind.INT64, key.count if fixed else None)


def _look_like_floats(value: bytes) -> bool:
    """Small int32s read as floats next to zero, which no picture is made of."""
    sizes = np.abs(np.frombuffer(value, np.float32))
    return bool(sizes.max() == 0 or sizes.max() > 1e-30)


def _is_text(value: bytes) -> bool:
    """Whether it is UTF-8 without control characters, line ends and tabs aside."""
    return not _NOT_TEXT.search(value.decode(errors="surrogateescape"))
