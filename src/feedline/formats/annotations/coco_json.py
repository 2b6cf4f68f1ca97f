"""Reads a json file in COCO's format: objects, captions, or one class for each image."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from feedline.data.classes import labels_of
from feedline.data.image_files import CAPTION
from feedline.errors import ArgumentError, FormatError
from feedline.fields import keypoints
from feedline.formats.annotations.boxes import BoxLayout, are_fractions, as_number, box_layout
from feedline.formats.annotations.coco_schema import (
    ANNOTATION,
    ANNOTATIONS,
    Annotation,
    CocoFile,
    Id,
    Image,
    as_python,
    has_numbers,
    parse_file,
)
from feedline.formats.annotations.coco_shapes import box_numbers, keypoints_of, masks_of
from feedline.formats.annotations.options import ALL, chosen_targets, requested_targets
from feedline.formats.annotations.table import (
    LARGEST_CLASS,
    Annotations,
    ObjectColumn,
    numbered_classes,
)
from feedline.util.progress import progress
from feedline.util.rng import Ints
from feedline.util.texts import TextLists
from feedline.util.wording import counted, some

# A parsed annotation takes ten times the memory of its text, so only a batch is parsed at a time.
_AT_ONCE = 2048
_NUMBER, _WHOLE = re.compile("[0-9]{1,18}"), re.compile("-?[1-9][0-9]{,4000}|0")


def read_coco(path: str, table: Annotations) -> None:
    content = parse_file(path)
    images = list(
        {(str(one.id), one.file_name, str(one.filename)): one for one in content.images}.values()
    )
    if not images:
        raise FormatError(f'{path} has nothing under "images"')
    reader = _Reader(path, table, images, content)
    texts = content.annotations or []
    sample = next(reader.batches(_spread(texts), quietly=True))
    if any(isinstance(one.caption, str) and not one.bbox for one in sample.annotations):
        reader.read_captions(texts)
    elif sample.annotations and not any(map(_is_object, sample.annotations)):
        reader.read_labels(texts)
    else:
        reader.read_objects(texts, sample)
    if texts and len(reader.strays) == len(texts):
        raise FormatError(
            f'{path}: no annotation has an "image_id" that is the "id" of one of its images, '
            f"such as {images[0].id!r}. The annotations have the ids {some(reader.strays)}."
        )
    if reader.strays:
        table.warnings.append(
            f"{path}: leaving out {counted(len(reader.strays), 'annotation')} of images that it "
            f"does not list, with the ids {some(reader.strays)}"
        )


def _by_id(values: dict[str, int]) -> dict[Id | None, int]:
    """An id may be a number in one place and text in another."""
    numbered = {int(key): own for key, own in values.items() if _WHOLE.fullmatch(key)}
    return dict([*values.items(), *numbered.items()])


def _spread(texts: list[msgspec.Raw]) -> list[msgspec.Raw]:
    """A sample from all over the file, to tell what kind of annotations it has."""
    return texts[:: len(texts) // _AT_ONCE + 1]


def _is_object(one: Annotation) -> bool:
    return bool(one.bbox) or has_numbers(one.segmentation) or has_numbers(one.keypoints)


class _Batch(msgspec.Struct):
    """Some annotations, each with its text and the row of its image."""

    annotations: list[Annotation]
    texts: list[msgspec.Raw]
    images: Ints

    def where(self, is_kept: Sequence[bool]) -> "_Batch":
        annotations, texts = compress(self.annotations, is_kept), compress(self.texts, is_kept)
        return _Batch(list(annotations), list(texts), self.images[np.array(is_kept, bool)])


class _Reader:
    def __init__(
        self, path: str, table: Annotations, images: list[Image], content: CocoFile
    ) -> None:
        self.path, self.table, self.options = path, table, table.request.options
        self.images, self.categories = images, content.categories or []
        self.names = {
            str(c.id): str(c.id if c.name is None else c.name).strip() for c in self.categories
        }
        self.rows = _by_id({str(image.id): row for row, image in enumerate(images)})
        self.strays: list[Id | None] = []

    def read_objects(self, texts: list[msgspec.Raw], sample: _Batch) -> None:
        self._set_images([(as_number(one.height), as_number(one.width)) for one in self.images])
        layout = self._box_layout(sample)
        labels, wanted = self._labels(), requested_targets(self.options)
        # Beside boxes in fractions, nothing says what the numbers of a polygon or a point are.
        found, points = self._targets_in(sample) if wanted and layout.in_pixels else ((), 0)
        targets = chosen_targets(self.path, self.options, found)
        crowd = self.options.get("crowd", False)
        extras = dict.fromkeys([*("iscrowd", "area") * crowd, *self.options.get("extra", ())])
        for batch in self.batches(texts):
            if not crowd:
                batch = batch.where([not one.iscrowd for one in batch.annotations])
            sizes = self.table.sizes[batch.images]
            boxes, causes = layout.boxes(box_numbers(batch.annotations), sizes)
            fields: dict[str, ObjectColumn] = {"boxes": boxes}
            fields["box_labels"] = self._labels_of(batch, labels, causes)
            if "masks" in targets:
                # Where there is no area, there is nothing to outline.
                needed = (boxes[:, 2:] > boxes[:, :2]).all(1) & (ALL not in wanted)
                fields["masks"] = masks_of(batch.annotations, sizes, needed, causes)
            if "keypoints" in targets:
                fields["keypoints"] = keypoints_of(batch.annotations, sizes, points, causes)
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
                captions[row] += (
                    [one.caption] if one.caption and isinstance(one.caption, str) else []
                )
        for row in [row for row, own in enumerate(captions) if not own]:
            self.table.fault(row, f"{self.path} has no caption for image {self.images[row].id}")
        self.table.of_images[CAPTION] = TextLists.pack(captions)
        self.table.kinds[CAPTION] = "text"

    def read_labels(self, texts: list[msgspec.Raw]) -> None:
        """For files with one category for each image and no boxes, such as iNaturalist's."""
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
        """Yields at least one batch, without the annotations that are broken or have no image.

        Those are reported, unless `quietly` is set.
        """
        with progress(f"Reading {self.path}", len(texts)) as advance:
            for start in range(0, max(len(texts), 1), _AT_ONCE):
                some_texts = texts[start : start + _AT_ONCE]
                try:
                    annotations = ANNOTATIONS.decode(b"[%b]" % b",".join(some_texts))
                except (msgspec.DecodeError, UnicodeError):
                    some_texts = [text for text in some_texts if self._is_sound(text, quietly)]
                    annotations = list(map(ANNOTATION.decode, some_texts))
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
            ANNOTATION.decode(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            if not quietly:
                self._note_broken(text, error)
            return False
        return True

    def _note_broken(self, text: msgspec.Raw, error: Exception) -> None:
        own = as_python(text)
        own = own if isinstance(own, dict) else {}
        if (row := self.rows.get(str(own.get("image_id")))) is None:
            self.strays.append(own.get("id"))
        else:
            cause = "its text is not UTF-8" if isinstance(error, UnicodeError) else error
            self.table.fault(row, f"{self._name(own.get('id'), own['image_id'])}: {cause}")

    def _set_images(self, sizes: list[tuple[float, float]] | None) -> None:
        # LVIS has no file names, or stale ones, and takes its images from two of COCO's folders.
        is_lvis = os.path.basename(self.path).startswith("lvis")
        names = [
            "/".join(one.coco_url.split("/")[-2:])
            if one.coco_url and (is_lvis or not one.file_name)
            else one.file_name or str(one.filename or "")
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

    def _box_layout(self, sample: _Batch) -> BoxLayout:
        """COCO has "xywh" in pixels, but a file that was converted from YOLO may have fractions."""
        numbers, format = box_numbers(sample.annotations), self.options.get("box_format")
        if format is None and not (are_fractions(numbers) and np.modf(numbers)[0].any()):
            return BoxLayout("xywh", in_pixels=True)
        return box_layout(self.path, numbers, self.table.sizes[sample.images], format)

    def _targets_in(self, sample: _Batch) -> tuple[set[str], int]:
        """The targets that the file has besides boxes, and the number of keypoints."""
        spread = sample.annotations
        lists = [as_python(one.keypoints) for one in spread if has_numbers(one.keypoints)]
        lengths = Counter(len(own) // 3 for own in lists if isinstance(own, list))
        points = max(
            map(len, self._point_names()), default=max(lengths, key=lengths.__getitem__, default=0)
        )
        has_masks = not spread or any(has_numbers(one.segmentation) for one in spread)
        return {*["masks"] * has_masks, *["keypoints"] * bool(points)}, points

    def _point_names(self) -> list[list[Id]]:
        lists = (one.keypoints for one in self.categories)
        return [names for names in lists if names and isinstance(names, list)]

    def _extra(self, name: str, batch: _Batch, boxes: NDArray[Any]) -> NDArray[Any]:
        if name == "iscrowd":
            return np.array([bool(one.iscrowd) for one in batch.annotations], np.int64)
        if name == "area":
            stated = [as_number(one.area) for one in batch.annotations]
            return self.table.areas(batch.images, boxes, stated)
        values = [as_python(text).get(name) for text in batch.texts]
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
