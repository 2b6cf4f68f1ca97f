"""`from_arrays`: a dataset from columns in memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import Raster
from feedline.codecs.in_memory import Image, as_image, as_pixels, layout_name, spec_of
from feedline.data.classes import ClassesArgument, class_names, in_label_order, labels_of
from feedline.data.dataset import Dataset
from feedline.data.fetched import Column, Fetched, Group, Pixels, joined, one_image, without
from feedline.data.source import Source, gather, take
from feedline.data.stored_array import StoredArray
from feedline.errors import ArgumentError, NotFoundError
from feedline.fields.field import DenseField, Field, ObjectField, tv_type
from feedline.fields.label import LabelField
from feedline.fields.schema import Kinds, Schema, stated_kinds
from feedline.io.arena import Arena, Indices, Stamps
from feedline.spec import ENCODED, Spec, ValueRange, common_spec
from feedline.util.arguments import is_from
from feedline.util.digest import digest
from feedline.util.texts import Texts

_FINGERPRINTED_IMAGES, _SAMPLES_SEEN = 16, 8


def from_arrays(
    image: Any,
    label: Any = None,
    *,
    classes: ClassesArgument | None = None,
    value_range: ValueRange | None = None,
    layout: str | None = None,
    kinds: Kinds | None = None,
    **columns: Any,
) -> Dataset:
    """A dataset of images in memory. Arrays are used in place, so leave them unchanged.

    A mapped array or an h5py dataset stays in its file, and its rows are read as they are needed.

    Args:
        image: uint8, 16-bit or float pixels as [N, H, W] or [N, H, W, C], a list of such arrays
            or of Pillow images in any sizes, or a list of encoded files as bytes.
        label: Numbers, or class names, which are numbered in sorted order.
        classes: The class names in label order.
        value_range: What black and white are in pixels other than uint8, such as (0, 1).
        layout: "NCHW" or "NHWC". Needed for channels first, and where the shape allows both.
        kinds: The kinds of columns whose names do not imply them, such as {"depth": "map"}.
        columns: Anything else to put in the batch, such as `mask` or `boxes`.
    """
    stored = StoredArray.behind(image)
    convert = partial(stored_images, layout=layout_name(layout), value_range=value_range)
    images = replace(stored, convert=convert) if stored else _images(image, layout, value_range)
    names = None if classes is None else class_names(classes)
    given = columns if label is None else {"label": label, **columns}
    given = {name: _counted(name, values, len(images)) for name, values in given.items()}
    # A tv_tensor's rows are plain tensors, so only the whole one tells their kind.
    samples = [
        {name: _row(values, row) for name, values in given.items()}
        for row in range(0, len(images), len(images) // _SAMPLES_SEEN + 1)
    ]
    stated = stated_kinds(kinds, samples)
    schema = Schema(given, stated).require_consistent(stated)
    fields = {name: _column(schema[name], own, layout, value_range) for name, own in given.items()}
    for field in schema.labels:
        fields[field.name], names = as_labels(fields[field.name], names)
    source = Arrays(images, fields, names, value_range)
    source.kinds = stated
    return Dataset(source)


class Arrays(Source):
    """`images` is [N, H, W, C] with any strides, or a list of images."""

    def __init__(
        self,
        images: Column | StoredArray,
        columns: Mapping[str, Column | StoredArray],
        classes: tuple[str, ...] | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        self.images, self.columns, self.classes = images, columns, classes
        self.fields = tuple(columns)
        first = (
            images.take(np.zeros(min(len(images), 1), np.int64))
            if isinstance(images, StoredArray)
            else images
        )
        self.spec = _spec(first, value_range)

    def __len__(self) -> int:
        return len(self.images)

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        errors: dict[int, str] = {}
        stored = [c for c in (self.images, *self.columns.values()) if isinstance(c, StoredArray)]
        if stored:
            indices = indices[: max(arena.budget // sum(own.row_bytes for own in stored), 1)]
        if isinstance(self.images, StoredArray):
            groups = self._groups(self.images.take(indices, errors), np.arange(len(indices)))
        else:
            groups = self._groups(self.images, indices)
        fields = {
            name: own.take(indices, errors) if isinstance(own, StoredArray) else take(own, indices)
            for name, own in self.columns.items()
        }
        groups = [group for group in (without(own, errors) for own in groups) if len(group.rows)]
        return Fetched(len(indices), groups, fields, errors)

    def _groups(self, images: Column, picks: Indices) -> list[Group]:
        if not isinstance(images, np.ndarray):
            return image_groups({row: images[pick] for row, pick in enumerate(picks.tolist())})
        if self.spec.is_deep:
            rasters = (Raster(images[pick], range=self.spec.range) for pick in picks.tolist())
            return image_groups(dict(enumerate(rasters)))
        return [Pixels(np.arange(len(picks)), images, picks)]

    def example(self) -> dict[str, Any]:
        columns = {"image": self.images, **self.columns} if len(self) else {}
        return {name: column[0] for name, column in columns.items()}

    def column(self, name: str) -> Column:
        if name not in self.columns:
            return list(map(str, range(len(self))))
        own = self.columns[name]
        return own.take(np.arange(len(self))) if isinstance(own, StoredArray) else own

    def locate(self, index: int) -> str:
        return str(self.columns["name"][index]) if "name" in self.columns else f"row {index:,}"

    def stamps(self, indices: Indices) -> Stamps | None:
        return np.zeros(len(indices), np.uint64)

    def fingerprint(self) -> str:
        picks = np.arange(0, len(self), max(len(self) // _FINGERPRINTED_IMAGES, 1))
        spaced = (
            self.images.take(picks)
            if isinstance(self.images, StoredArray)
            else take(self.images, picks)
        )
        return digest(len(self), spaced, self.classes, self.columns.get("label"))


class StoredArrays(Arrays):
    """Files that allow no random access, read whole. `counts` has each one's number of records."""

    def __init__(
        self,
        images: NDArray[np.uint8],
        columns: dict[str, Column],
        classes: tuple[str, ...] | None,
        counts: dict[str, int],
        names: list[str] | None = None,
    ) -> None:
        super().__init__(images, columns, classes)
        self.counts, self.names = counts, None if names is None else Texts.pack(names)

    def column(self, name: str) -> Column:
        if name in self.columns:
            return super().column(name)
        if self.names is not None:
            return self.names.tolist()
        files = {os.path.basename(path): count for path, count in self.counts.items()}
        return [f"{file}:{record}" for file, count in files.items() for record in range(count)]

    def locate(self, index: int) -> str:
        bounds = np.cumsum([0, *self.counts.values()])
        file = int(bounds[1:].searchsorted(index, "right"))
        return f"{list(self.counts)[file]}, record {index - bounds[file]:,}"


def image_groups(images: dict[int, Image]) -> list[Group]:
    """Separate Python objects, by row, in the form that a worker takes."""
    groups = [one_image(row, one) for row, one in images.items() if not isinstance(one, bytes)]
    files = {row: image for row, image in images.items() if isinstance(image, bytes)}
    return [*groups, joined(files)] if files else groups


def as_labels(
    labels: Column, classes: tuple[str, ...] | None, where: str = "label="
) -> tuple[Column, tuple[str, ...] | None]:
    """Whole numbers as int64, floats as they are, and names as their place among the classes."""
    if isinstance(labels, np.ndarray):
        return (labels if labels.dtype.kind == "f" else labels.astype(np.int64)), classes
    if not labels or not all(isinstance(label, str) for label in labels):
        return labels, classes
    names = sorted(set(map(str, labels)))
    classes = classes or in_label_order(names)
    numbers = dict(zip(names, labels_of(where, names, classes), strict=True))
    return np.array([numbers[str(label)] for label in labels], np.int64), classes


def stored_images(
    rows: NDArray[Any], errors: dict[int, str], layout: str | None, value_range: ValueRange | None
) -> Column:
    """Some rows of a `StoredArray` of images: pixels, or a file in each."""
    return _files(rows) if rows.ndim == 1 else as_pixels(rows, True, layout, value_range)


def stored_planes(
    field: Field, layout: str | None, span: ValueRange | None, rows: NDArray[Any], errors: object
) -> Column:
    """The same for masks, maps and further images."""
    return [field.convert(row, layout, span) for row in (_files(rows) if rows.ndim == 1 else rows)]


def _files(rows: NDArray[Any]) -> list[bytes]:
    """HDF5 holds them as strings, or as arrays of uint8 of any length. Filler is a zero."""
    if rows.dtype.kind in "SV":  # As strings, they would lose the zeros at their end.
        return [rows[row : row + 1].tobytes() for row in range(len(rows))]
    if rows.dtype.kind != "O":
        raise ArgumentError(
            f"pixels are [N, H, W] or [N, H, W, C], not of shape [N] ({rows.dtype})"
        )
    return [bytes(row) for row in rows]


def _images(image: Any, layout: str | None, value_range: ValueRange | None) -> Column:
    if isinstance(image, np.ndarray) and image.dtype.kind in "OS":
        if image.dtype.kind == "S":
            raise ArgumentError("NumPy's bytes dtype drops trailing zeros: pass a list of bytes")
        image = list(image)
    if isinstance(image, str | os.PathLike):
        image = [image]
    if not isinstance(image, list | tuple):
        return as_pixels(image, True, layout, value_range)
    if all(isinstance(each, bytes | bytearray | memoryview) for each in image):
        return [bytes(each) for each in image]
    if isinstance(image[0], str | os.PathLike):
        raise ArgumentError("image= holds text. For a list of paths, use open(paths).")
    if any(isinstance(each, bytes | bytearray | memoryview) for each in image):
        raise ArgumentError("image= mixes encoded files and pixels. from_sequence takes both.")
    return [as_image(each, layout, value_range) for each in image]


def _counted(name: str, values: Any, count: int) -> Any:
    if name in ("index", "valid"):
        raise ArgumentError(f"the loader fills in {name!r} itself: give that column another name")
    if is_from(values, "h5py") or isinstance(values, np.memmap):
        values = StoredArray.behind(values) or values
    if not isinstance(values, Sequence | StoredArray) and not is_from(values, "torch"):
        values = np.asarray(values)
    if isinstance(values, str) or getattr(values, "ndim", 1) == 0:
        raise ArgumentError(f"{name}= takes one value for each image, not {values!r}")
    if len(values) != count:
        raise ArgumentError(f"there are {count:,} images, but {name}= has {len(values):,} values")
    return values


def _row(values: Any, row: int) -> Any:
    return values[row].as_subclass(type(values)) if tv_type(values) else values[row]


def _column(field: Field, values: Any, layout: str | None, span: ValueRange | None) -> Any:
    if isinstance(values, StoredArray):
        if isinstance(field, DenseField):
            return replace(values, convert=partial(stored_planes, field, layout, span))
        stored = values.opener()
        is_text = (
            is_from(stored, "h5py") and stored.dtype.kind in "OS" and isinstance(field, LabelField)
        )
        values = (stored.asstr() if is_text else stored)[()]
    if isinstance(values, np.ndarray) and not field.is_listed:
        return values if values.dtype.kind in "biuf" else gather(values.tolist())
    if not isinstance(values, Sequence | np.ndarray) and not isinstance(field, DenseField):
        return _column(field, np.asarray(values), layout, span)
    rows = (_row(values, row) for row in range(len(values))) if tv_type(values) else values
    try:
        each = [field.convert(value, layout, span) for value in rows]
    except FileNotFoundError as error:
        raise NotFoundError(f"there is no file {error.filename} for {field.name}=") from None
    if isinstance(field, ObjectField) and (dtypes := {own.dtype for own in each if len(own)}):
        dtype = np.result_type(*dtypes)  # So that a batch's does not depend on its samples.
        return [own.astype(dtype, copy=False) for own in each]
    return each if field.is_listed else gather(each)


def _spec(images: Column, value_range: ValueRange | None) -> Spec:
    if isinstance(images, np.ndarray):
        return Spec(images.shape[1:], images.dtype, value_range)
    if not images or isinstance(images[0], bytes):
        return ENCODED
    specs = {spec_of(image, value_range) for image in images}
    if len({spec.as_levels().dtype for spec in specs}) > 1:
        raise ArgumentError("image= mixes whole-number and float pixels")
    return common_spec(list(specs))
