"""Reads a json file in COCO's format: objects, captions, or one class for each image."""

import codecs
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.data.classes import labels_of
from feedline.data.image_files import CAPTION
from feedline.data.ragged import RaggedArray
from feedline.errors import ArgumentError, FormatError
from feedline.fields import instances, keypoints
from feedline.formats.annotations.boxes import BoxLayout
from feedline.formats.annotations.options import ALL, chosen_targets, requested_targets
from feedline.formats.annotations.table import (
    LARGEST_CLASS,
    Annotations,
    ObjectColumn,
    numbered_classes,
)
from feedline.io import fs
from feedline.util.progress import progress
from feedline.util.rng import Floats, Ints
from feedline.util.texts import TextLists
from feedline.util.wording import counted, some

Id = int | str
Number = float | None

# Parsed, annotations take ten times the memory of their text. So few stay in the CPU's cache.
_AT_ONCE = 2048
_LARGEST_COORDINATE = 1e8
_ABSENT = msgspec.Raw(b"[]")
_NO_BOX = [np.nan] * 4
# Python's json module writes these, though JSON has no such numbers.
_NOT_NUMBERS = re.compile(rb"(?:NaN|Infinity|-Infinity)(?=\s*[,\]}])")
_NUMBER, _WHOLE = re.compile("[0-9]{1,18}"), re.compile("-?[1-9][0-9]{,4000}|0")


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    height: Number = None
    width: Number = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    keypoints: list[Id] | None = None


class _File(msgspec.Struct, gc=False):
    images: list[_Image]
    annotations: list[msgspec.Raw] | None = None
    categories: list[_Category] | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    id: Id | None = None
    category_id: Id | None = None
    bbox: list[Number] | None = None
    area: Number = None
    iscrowd: int | bool | None = None
    segmentation: msgspec.Raw = _ABSENT
    keypoints: msgspec.Raw = _ABSENT
    caption: str | None = None


_ANNOTATION = msgspec.json.Decoder(_Annotation, strict=False)


def read_coco(path: str, table: Annotations) -> None:
    content = _parsed(path)
    images = list({(str(one.id), one.file_name): one for one in content.images}.values())
    if not images:
        raise FormatError(f'{path} has nothing under "images"')
    reader = _Reader(path, table, images, content)
    texts = content.annotations or []
    first = next(reader.batches(_spread(texts), quietly=True))
    if any(one.caption is not None and not one.bbox for one in first.annotations):
        reader.read_captions(texts)
    elif first.annotations and not any(map(_is_object, first.annotations)):
        reader.read_labels(texts)
    else:
        reader.read_objects(texts)
    if reader.strays:
        table.warnings.append(
            f"{path}: leaving out {counted(len(reader.strays), 'annotation')} of images that it "
            f"does not list, with the ids {some(reader.strays)}"
        )


def _parsed(path: str) -> _File:
    text = fs.read_bytes(path)
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.")
    start = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
    decoder = msgspec.json.Decoder(_File, strict=False)
    try:
        try:
            return decoder.decode(memoryview(text)[start:])
        except msgspec.DecodeError:
            return decoder.decode(memoryview(_NOT_NUMBERS.sub(b"null", text))[start:])
    except UnicodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"{path} is not a json file in COCO's format: {error}") from None


def _plain(text: msgspec.Raw) -> Any:
    """Whatever it holds. Unlike msgspec, this takes any number and any text."""
    return json.loads(bytes(text).decode(errors="replace"))


def _by_id(values: dict[str, int]) -> dict[Id | None, int]:
    """An id may be a number in one place and text in another."""
    numbered = {int(key): own for key, own in values.items() if _WHOLE.fullmatch(key)}
    return dict([*values.items(), *numbered.items()])


def _spread(texts: list[msgspec.Raw]) -> list[msgspec.Raw]:
    """Enough to tell what kind of annotations the file has."""
    return texts[:: len(texts) // _AT_ONCE + 1]


def _is_object(one: _Annotation) -> bool:
    return bool(one.bbox) or _has(one.segmentation) or _has(one.keypoints)


def _has(value: msgspec.Raw) -> bool:
    """Exporters spell "none" in several ways."""
    return len(value) > 40 or bool(re.search(rb"\d", bytes(value)))


class _Batch(msgspec.Struct):
    """Some annotations, each with its text and the row of its image."""

    annotations: list[_Annotation]
    texts: list[msgspec.Raw]
    images: Ints

    def where(self, is_kept: Sequence[bool]) -> "_Batch":
        annotations, texts = compress(self.annotations, is_kept), compress(self.texts, is_kept)
        return _Batch(list(annotations), list(texts), self.images[np.array(is_kept, bool)])


class _Reader:
    def __init__(self, path: str, table: Annotations, images: list[_Image], content: _File) -> None:
        self.path, self.table, self.options = path, table, table.request.options
        self.images, self.categories = images, content.categories or []
        self.names = {
            str(c.id): str(c.id if c.name is None else c.name).strip() for c in self.categories
        }
        self.rows = _by_id({str(image.id): row for row, image in enumerate(images)})
        self.strays: list[Id | None] = []

    def read_objects(self, texts: list[msgspec.Raw]) -> None:
        self._set_images([(one.height, one.width) for one in self.images])
        labels, wanted = self._labels(), requested_targets(self.options)
        found, points = self._targets_in(texts) if wanted else ((), 0)
        targets = chosen_targets(self.path, self.options, found)
        crowd = self.options.get("crowd", False)
        extras = dict.fromkeys([*("iscrowd", "area") * crowd, *self.options.get("extra", ())])
        for batch in self.batches(texts):
            if not crowd:
                batch = batch.where([not one.iscrowd for one in batch.annotations])
            sizes = self.table.sizes[batch.images]
            each = chain.from_iterable(map(_box, batch.annotations))
            numbers = np.fromiter(each, np.float64).reshape(-1, 4)
            boxes, causes = BoxLayout("xywh", True).boxes(numbers, sizes)
            fields: dict[str, ObjectColumn] = {"boxes": boxes}
            fields["box_labels"] = self._labels_of(batch, labels, causes)
            if "masks" in targets:
                # Where there is no area, there is nothing to outline.
                needed = (boxes[:, 2:] > boxes[:, :2]).all(1) & (ALL not in wanted)
                fields["masks"] = _masks(batch.annotations, sizes, needed, causes)
            if "keypoints" in targets:
                fields["keypoints"] = _keypoints(batch.annotations, sizes, points, causes)
            for name in extras:
                fields[name] = self._extra(name, batch, boxes)
            self.table.add_objects(batch.images, fields, causes, self._namer(batch))
        if "keypoints" in targets:
            pairs = {keypoints.pairs_of_names(list(map(str, own))) for own in self._point_names()}
            self.table.kinds["keypoints"] = keypoints.kind_with(
                pairs.pop() if len(pairs) == 1 else None
            )

    def read_captions(self, texts: list[msgspec.Raw]) -> None:
        self._set_images(None)
        chosen_targets(self.path, self.options, ())
        captions: list[list[str]] = [[] for _ in self.images]
        for batch in self.batches(texts):
            for row, one in zip(batch.images.tolist(), batch.annotations, strict=True):
                captions[row] += [one.caption] if one.caption else []
        for row in [row for row, own in enumerate(captions) if not own]:
            self.table.fault(row, f"{self.path} has no caption for image {self.images[row].id}")
        self.table.of_images[CAPTION] = TextLists.pack(captions)
        self.table.kinds[CAPTION] = "text"

    def read_labels(self, texts: list[msgspec.Raw]) -> None:
        """As iNaturalist and the camera trap datasets have them."""
        if b'"segments_info"' in bytes(texts[0]):
            raise FormatError(
                f"{self.path} is a panoptic file, which feedline does not read. Open the "
                'instances with targets=("boxes", "masks"), or a folder of class masks with mask=.'
            )
        self._set_images(None)
        chosen_targets(self.path, self.options, ())
        known, labels = self._labels(), np.full(len(self.images), -1)
        for batch in self.batches(texts):
            causes: dict[int, str] = {}
            found = self._labels_of(batch, known, causes)
            for place, (row, label) in enumerate(zip(batch.images.tolist(), found, strict=True)):
                if labels[row] not in (-1, label):
                    causes[place] = "the image has another category too"
                if place in causes:
                    self.table.fault(row, f"{self._namer(batch)(place)}: {causes[place]}")
                labels[row] = label
        for row in np.flatnonzero(labels < 0).tolist():
            self.table.fault(row, f"{self.path} has no category for image {self.images[row].id}")
        self.table.of_images["label"] = labels

    def batches(self, texts: list[msgspec.Raw], quietly: bool = False) -> Iterator[_Batch]:
        """At least one. Annotations that cannot be parsed or placed are noted and left out."""
        with progress(f"Reading {self.path}", len(texts)) as advance:
            for start in range(0, max(len(texts), 1), _AT_ONCE):
                some_texts = texts[start : start + _AT_ONCE]
                try:
                    annotations = list(map(_ANNOTATION.decode, some_texts))
                except (msgspec.DecodeError, UnicodeError):
                    some_texts = [text for text in some_texts if self._is_sound(text, quietly)]
                    annotations = list(map(_ANNOTATION.decode, some_texts))
                rows = [self.rows.get(one.image_id, -1) for one in annotations]
                batch = _Batch(annotations, some_texts, np.array(rows, np.int64))
                if -1 in rows:
                    lost = compress(batch.annotations, (batch.images < 0).tolist())
                    self.strays += [] if quietly else [one.id for one in lost]
                    batch = batch.where((batch.images >= 0).tolist())
                yield batch
                advance(len(rows))

    def _is_sound(self, text: msgspec.Raw, quietly: bool) -> bool:
        try:
            _ANNOTATION.decode(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            if not quietly:
                self._note_broken(text, error)
            return False
        return True

    def _note_broken(self, text: msgspec.Raw, error: Exception) -> None:
        own = _plain(text)
        own = own if isinstance(own, dict) else {}
        if (row := self.rows.get(str(own.get("image_id")))) is None:
            self.strays.append(own.get("id"))
        else:
            cause = "its text is not UTF-8" if isinstance(error, UnicodeError) else error
            self.table.fault(row, f"{self._name(own.get('id'), own['image_id'])}: {cause}")

    def _set_images(self, sizes: list[tuple[Number, Number]] | None) -> None:
        # LVIS has no file names, or stale ones, and takes its images from two of COCO's folders.
        is_lvis = os.path.basename(self.path).startswith("lvis")
        names = [
            "/".join(one.coco_url.split("/")[-2:])
            if one.coco_url and (is_lvis or not one.file_name)
            else one.file_name or ""
            for one in self.images
        ]
        if not any(names):
            raise FormatError(f'the images in {self.path} have no "file_name"')
        found = self.table.finder.find_all(names, self.path, self.options.get("image"))
        ids = [one.id for one in self.images]
        self.table.set_images(*found, ids, [self.path], sizes)
        repeated = {self.rows[own] for row, own in enumerate(ids) if self.rows[own] != row}
        for row in [row for row, own in enumerate(ids) if self.rows[own] in repeated]:
            self.table.fault(row, f"{self.path} gives its id {ids[row]} to another image too")

    def _labels(self) -> dict[str, int] | None:
        """The label of each category's id, or None for a file that lists no categories."""
        given = self.table.classes = self.table.request.classes
        if not self.names:
            return None
        ids = list(self.names)
        is_numbered = all(_NUMBER.fullmatch(own) and int(own) <= LARGEST_CLASS for own in ids)
        labels = {own: int(own) if is_numbered else place for place, own in enumerate(ids)}
        classes = numbered_classes(self.path, {labels[own]: self.names[own] for own in ids})
        if given and (set(given) & set(self.names.values()) or len(given) < len(classes)):
            # The user's list may lack a category without objects, such as Roboflow's first.
            return {own: given.index(name) for own, name in self.names.items() if name in given}
        self.table.classes = given or classes
        return labels

    def _labels_of(
        self, batch: _Batch, known: dict[str, int] | None, causes: dict[int, str]
    ) -> Ints:
        ids = [one.category_id for one in batch.annotations]
        texts = {own: str(own) for own in set(ids)}
        if known is None:
            known = {text: int(text) for text in texts.values() if _NUMBER.fullmatch(text)}
        found = {own: known.get(text, -1) for own, text in texts.items()}
        labels = np.fromiter(map(found.__getitem__, ids), np.int64)
        for row in np.flatnonzero(labels < 0).tolist():
            if name := self.names.get(str(ids[row])):  # The user's list lacks it, which is refused.
                (labels[row],) = labels_of(self.path, [name], self.table.classes or ())
            else:
                causes[row] = f"its category {ids[row]} is not among the categories"
        return labels

    def _targets_in(self, texts: list[msgspec.Raw]) -> tuple[set[str], int]:
        """The targets that the file has besides boxes, and the number of keypoints."""
        spread = next(self.batches(_spread(texts), quietly=True)).annotations
        lists = [_plain(one.keypoints) for one in spread if _has(one.keypoints)]
        lengths = Counter(len(own) // 3 for own in lists if isinstance(own, list))
        points = max(
            map(len, self._point_names()), default=max(lengths, key=lengths.__getitem__, default=0)
        )
        has_masks = not spread or any(_has(one.segmentation) for one in spread)
        return {*["masks"] * has_masks, *["keypoints"] * bool(points)}, points

    def _point_names(self) -> list[list[Id]]:
        return [one.keypoints for one in self.categories if one.keypoints]

    def _extra(self, name: str, batch: _Batch, boxes: NDArray[Any]) -> NDArray[Any]:
        if name == "iscrowd":
            return np.array([bool(one.iscrowd) for one in batch.annotations], np.int64)
        if name == "area":
            return self.table.areas(batch.images, boxes, [one.area for one in batch.annotations])
        values = [_plain(text).get(name) for text in batch.texts]
        if odd := [row for row, own in enumerate(values) if not isinstance(own, int | float)]:
            raise ArgumentError(
                f"extra= takes keys that hold a number in every annotation, but "
                f"{self._namer(batch)(odd[0])} has {str(values[odd[0]])[:40]} for {name!r}"
            )
        return np.array(values) if values else np.zeros(0, np.int64)

    def _namer(self, batch: _Batch) -> Callable[[int], str]:
        return lambda row: self._name(batch.annotations[row].id, batch.annotations[row].image_id)

    def _name(self, own: Any, image: Any) -> str:
        annotation = "an annotation" if own is None else f"annotation {own}"
        return f"{annotation} of image {image} in {self.path}"


def _box(one: _Annotation) -> Sequence[Number]:
    """Without one, that around the object's polygons."""
    if one.bbox:
        return one.bbox if len(one.bbox) == 4 else _NO_BOX
    _, _, numbers = _polygons([one.segmentation])
    if not len(numbers) or len(numbers) % 2:
        return _NO_BOX
    points = numbers.reshape(-1, 2)
    return [*points.min(0), *np.ptp(points, 0)]


def _polygons(texts: list[msgspec.Raw]) -> tuple[Ints, Ints, Floats]:
    """The arrays of `Polygons` in native/records/polygons.h."""
    counts, lengths, numbers = _native.core.polygons_of_texts(texts)
    return np.frombuffer(counts, np.int64), np.frombuffer(lengths, np.int64), np.frombuffer(numbers)


def _masks(
    annotations: list[_Annotation], sizes: Ints, needed: Any, causes: dict[int, str]
) -> RaggedArray:
    """`needed` marks the objects that are bad if they have no mask."""
    counts, lengths, numbers = _polygons([one.segmentation for one in annotations])
    runs = {}
    for row in np.flatnonzero(counts < 0).tolist():  # RLE, or in an unusual form, or broken.
        if _has(text := annotations[row].segmentation) or b"counts" in bytes(text):
            try:
                runs[row] = _other_mask(text, *sizes[row].tolist())
            except ValueError as error:
                causes.setdefault(row, f"its segmentation is broken: {error}")
    counts = counts.clip(0)
    owners, has_mask = np.repeat(np.arange(len(counts)), counts), np.zeros(len(counts), bool)
    has_mask[owners[lengths > 0]] = has_mask[list(runs)] = True
    is_far = ~(abs(numbers) < _LARGEST_COORDINATE)
    faults = {
        "its polygon has an odd number of coordinates": owners[lengths % 2 == 1],
        "its polygon lies far outside the image": owners[
            lengths.cumsum().searchsorted(np.flatnonzero(is_far), "right")
        ],
        "it has no segmentation": np.flatnonzero(needed & ~has_mask),
    }
    for cause, rows in faults.items():
        for row in rows.tolist():
            causes.setdefault(row, cause)
    masks = RaggedArray(*instances.of_polygons(numbers, lengths, counts, sizes))
    if not runs:
        return masks
    return RaggedArray.of([runs.get(row, words) for row, words in enumerate(masks)])


def _other_mask(text: msgspec.Raw, height: int, width: int) -> instances.Words:
    value = _plain(text)
    if isinstance(value, dict) and value.get("size", [height, width]) != [height, width]:
        raise ValueError(f"its size is {value['size']}, and the image's is {[height, width]}")
    return instances.of_coco(value, height, width)


def _keypoints(
    annotations: list[_Annotation], sizes: Ints, count: int, causes: dict[int, str]
) -> NDArray[np.float32]:
    """A category with fewer points than `count` has unlabelled ones at the end."""
    points = np.zeros((len(annotations), count, 3))
    for row, one in enumerate(annotations):
        try:
            own = np.array(_plain(one.keypoints) or [], np.float64).reshape(-1, 3)
            points[row, : len(own)] = own
        except (ValueError, TypeError, OverflowError):
            causes.setdefault(row, f"its keypoints are not x, y and visibility for {count} points")
    points[points[..., 2] == 0] = 0
    for row in np.flatnonzero(~(abs(points) < _LARGEST_COORDINATE).all((1, 2))).tolist():
        causes.setdefault(row, "its keypoints are not all finite numbers")
        points[row] = 0
    points[..., :2] /= np.maximum(sizes[:, None, ::-1], 1)
    return points.astype(np.float32)
