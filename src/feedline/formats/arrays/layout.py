"""Tells which arrays are the images, and which are about them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline.data.arrays import stored_planes
from feedline.data.fetched import Column
from feedline.data.source import Source
from feedline.data.stored_array import StoredArray
from feedline.errors import ArgumentError, FormatError
from feedline.fields.field import DenseField
from feedline.fields.schema import Schema
from feedline.formats.arrays import labels as array_labels
from feedline.formats.arrays import pixels
from feedline.formats.arrays.files import (
    arrays_in,
    dataset_words,
    relatives,
)
from feedline.formats.arrays.label_tables import labels_in_table
from feedline.formats.arrays.named import Named, split_of, stem_of, words
from feedline.formats.arrays.source import ArrayFiles
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, refuse_split, split_kind
from feedline.io.arena import Indices
from feedline.util.wording import some

_SPLIT_COLUMNS = ("usage", "split", "set", "subset")
_FEWEST_UNNAMED = 17


class Found:
    """The arrays in some files, and in those beside them that may hold their labels."""

    def __init__(self, request: Request, files: list[str]) -> None:
        self.request, self.options, self._files = request, request.options, files
        self.arrays = self._checked([array for own in arrays_in(files) for array in own])
        self.listing = f"The arrays are {', '.join(map(str, self.arrays[:40])) or 'none'}."

    def pools(self) -> Iterator[list[Named]]:
        yield self.arrays
        yield self._beside

    @cached_property
    def _beside(self) -> list[Named]:
        if self.request.folder:
            return []
        splits = {split_of(stem_of(file)) for file in self._files} | {None}
        files = dict.fromkeys(other for file in self._files for other in relatives(file))
        wanted = [f for f in files if f not in self._files and split_of(stem_of(f)) in splits]
        # A file with several arrays has images of its own.
        return self._checked([own[0] for own in arrays_in(wanted) if len(own) == 1])

    @cached_property
    def images(self) -> list[Named]:
        if isinstance(name := self.options.get("image"), str):
            if named := [array for array in self.arrays if array.answers_to(name)]:
                return list(map(_require_no_pickle, named))
            raise ArgumentError(
                f"image={name!r} is not an array of {self.request.where}. {self.listing}"
            )
        shaped = [a for a in self.arrays if pixels.may_hold_images(a) and not a.is_pickled]
        unnamed = [array for array in shaped if array.role is None]
        most = max(map(_bulk, unnamed), default=None)
        named = [array for array in shaped if array.role == "image"]
        if found := named or [array for array in unnamed if _bulk(array) == most]:
            return found
        raise FormatError(
            f"{self.request.where} holds no array of images. {self.listing} Name one with image=, "
            "or load the data yourself and use from_sequence."
        )

    def images_of_split(self) -> list[Named]:
        request, images = self.request, self.images
        splits = sorted({array.split or "other" for array in images})
        in_keys = any(split_of(array.key) for array in images)
        if splits != ["other"] and (request.folder or request.split or in_keys):
            chosen = choose_split(request.where, splits, request.split)
            images = [array for array in images if (array.split or "other") == chosen]
        if len({(array.file, array.split) for array in images}) < len(images):
            titles = [array.title for array in images]
            if len({dataset_words(array.context) for array in images}) > 1 or "arr_1" in titles:
                raise FormatError(
                    f"{request.where} has several arrays of images: {some(titles)}. Choose with "
                    f'image={titles[0]!r}. kinds={{"{titles[1]}": "image"}} adds another.'
                )
        return sorted(images, key=_in_numeric_order)

    def _checked(self, arrays: list[Named]) -> list[Named]:
        if not {"image", "label"} <= self.options.keys():
            for array in arrays:
                _require_no_pickle(array)
        return arrays


@dataclass
class Part:
    """One array of images, and the arrays about them."""

    found: Found
    images: Named

    def partner(self, fits: Callable[[Named], bool], argument: str) -> Named | None:
        """Of the arrays that fit, the one whose name and place are closest to the images'."""
        images = self.images
        # Labels that name no split are for the training images.
        is_training = split_kind(images.split or "") == "train"
        splits = {images.split, None} if is_training else {images.split}
        for pool in self.found.pools():
            near = [a for a in pool if a.split in splits and a not in self.found.images and fits(a)]
            near = [a for a in near if a.split] or near
            closest = [a for a in near if a.context == images.context]
            closest = closest or [a for a in near if a.file == images.file]
            # Numbers in names tell shards apart, so labels with other numbers are another's.
            closest = closest or [
                a
                for a in near
                if self._is_alone and a.context - dataset_words(a.context) <= images.context
            ]
            if len(closest) > 1:
                titles = [array.title for array in closest]
                raise FormatError(
                    f"{images.place}: {some(titles)} may each be its {argument}. Choose with "
                    f"{argument}={titles[0]!r}, or pass {argument}=False to do without."
                )
            if closest:
                return _require_no_pickle(closest[0])
        return None

    def chosen(self, argument: str, usual: Callable[[Named], bool]) -> Named | None:
        name = self.found.options.get(argument, True)
        if isinstance(name, bool):
            return self.partner(usual, argument) if name else None
        return self.named(argument, name)

    def named(self, argument: str, name: object) -> Named:
        if isinstance(name, str) and (own := self.partner(lambda a: a.answers_to(name), argument)):
            return own
        raise ArgumentError(
            f"{argument}={name!r} is not an array about {self.images.place}. {self.found.listing}"
        )

    @cached_property
    def label(self) -> Named | None:
        """The array with a label's name, the only other with a value an image, or a table."""
        named = self.chosen("label", lambda a: a.role == "label" and not _is_plane(a))
        if named or self.mask or "label" in self.found.options:
            return named
        if "extra" not in self.found.options:
            named = self.partner(self._may_be_label, "label")
        return named or labels_in_table(self.images, self._is_alone)

    @cached_property
    def mask(self) -> Named | None:
        def is_mask(array: Named) -> bool:
            is_extra = any(map(array.answers_to, self.found.options.get("extra", ())))
            return array.role in ("mask", "label") and self._covers(array) and not is_extra

        return self.chosen("mask", is_mask)

    @cached_property
    def axis(self) -> int:
        about = self.label or self.mask
        counts = {about.shape[0], about.shape[-1]} if about and about.shape else set()
        return pixels.sample_axis(self.images, self.found.options.get("layout"), counts)

    @property
    def count(self) -> int:
        return self.images.shape[self.axis]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.images.shape[:-1] if self.axis else self.images.shape[1:]

    def labels(self) -> Column | None:
        if self.label is None:
            return None
        values = array_labels.values_of(self.label, self.images, self.count)
        return array_labels.as_class_numbers(self.label, values, self.found.request.classes)

    def rows_of_split(self) -> Indices | None:
        """Where a column such as FER2013's "Usage" gives each row's split."""
        request = self.found.request
        if self.images.split:
            return None
        column = self.partner(_names_splits, "split")
        if column is None:
            refuse_split(request.where, request.split)
            return None
        values = np.array(array_labels.values_of(column, self.images, self.count))
        return np.flatnonzero(
            values == choose_split(request.where, sorted(set(values.tolist())), request.split)
        )

    def source(self, labels: Column | None, classes: tuple[str, ...] | None) -> Source:
        request, options = self.found.request, self.found.options
        self._require_several_images(self.label is not None)
        rows = pixels.rows_of(self.images, self.axis)
        rows = replace(rows, convert=pixels.reader(self.images, rows, options))
        others = {name: self.named("extra", name) for name in options.get("extra", ())}
        others = ({"mask": self.mask} if self.mask else {}) | others
        columns: dict[str, Column | StoredArray] = {} if labels is None else {"label": labels}
        schema = Schema(others, request.kinds)
        for name, array in others.items():
            if name in ("image", "index", "valid", *columns):
                raise ArgumentError(f"extra={name!r} would replace the batch's own {name!r}")
            field = schema[name]
            if isinstance(field, DenseField):
                columns[name] = self._planes(field, array)
            else:
                columns[name] = array_labels.values_of(array, self.images, self.count)
        arrays = (self.images, *filter(None, [self.label]), *others.values())
        files = list(dict.fromkeys(array.file for array in arrays))
        return ArrayFiles(self.images, files, rows, columns, classes, options)

    def _planes(self, field: DenseField, array: Named) -> StoredArray:
        rows = pixels.rows_of(array, len(array.shape) - 1 if self.axis else 0)
        if len(rows) != self.count:
            raise FormatError(
                f"{self.images.place} has {self.count:,} images, but {array.place} is {array}"
            )
        options = self.found.options
        if field.is_image:
            return replace(rows, convert=partial(_listed, pixels.reader(array, rows, options)))
        return replace(rows, convert=partial(_squeezed, partial(stored_planes, field, None, None)))

    @property
    def _is_alone(self) -> bool:
        return sum(array.split == self.images.split for array in self.found.images) == 1

    def _covers(self, array: Named) -> bool:
        """Whether it has a value for each pixel, as a mask has."""
        sides = list(self.images.shape)
        for side in (side for side in array.shape if side != 1):
            if side not in sides:
                return False
            sides.remove(side)
        return _is_plane(array) or (array.role == "mask" and array.dtype.kind == "O")

    def _may_be_label(self, array: Named) -> bool:
        ends = {self.images.shape[0], *(self.images.shape[-1:] if self.images.is_matlab else ())}
        is_list = bool(array.shape) and not _is_plane(array) and not ends.isdisjoint(array.shape)
        is_names = array.role == "names" and not (
            array.key == "classes" and array.dtype.kind in "iu"
        )
        return is_list and not is_names and not _names_splits(array) and array.key != "mean"

    def _require_several_images(self, has_labels: bool) -> None:
        """A file that is one picture would pass for a row of narrow or grey ones."""
        shape = self.images.shape
        if not self.count:
            raise FormatError(f"{self.images.place} holds no images")
        if has_labels or self.mask or {"image", "layout", "shape"} & self.found.options.keys():
            return
        is_few = self.count < _FEWEST_UNNAMED and len(shape) < 4 and not self.images.role
        if (
            (len(shape) == 3 and min(shape[1:]) <= 4)
            or (len(shape) == 2 and shape[0] == shape[1])
            or is_few
        ):
            raise FormatError(
                f"{self.images.place}, {self.images}, looks like one image and not a dataset. "
                "If each image has a file of its own, use from_sequence. If this array does hold "
                'several, pass its axes, as in layout="NHW".'
            )


def _require_no_pickle(array: Named) -> Named:
    if array.is_pickled:
        raise FormatError(
            f"{array.place} holds pickled Python objects, and reading those could run any code. "
            "Save it as numbers or text. If it is not needed, name the other arrays with "
            "image= and label=."
        )
    return array


def _in_numeric_order(array: Named) -> list[str]:
    return [word.zfill(20 * word.isdigit()) for word in words(f"{stem_of(array.file)} {array.key}")]


def _bulk(array: Named) -> tuple[int, int]:
    """Images have more axes than their labels, or else longer rows."""
    return len(array.shape), array.shape[-1] if len(array.shape) == 2 else 0


def _is_plane(array: Named) -> bool:
    return sum(side > 1 for side in array.shape) >= 3


def _names_splits(array: Named) -> bool:
    return array.key.lower() in _SPLIT_COLUMNS and array.dtype.kind in "SUO"


def _listed(convert: Callable[..., Column], rows: Any, errors: dict[int, str]) -> Column:
    return list(convert(rows, errors))


def _squeezed(convert: Callable[..., Column], rows: Any, errors: dict[int, str]) -> Column:
    """A mask may have an axis of one channel, first or last."""
    return convert(rows[:, 0] if rows.ndim == 4 and rows.shape[1] == 1 else rows, errors)
