"""`from_sequence`: a dataset from any object with `__len__` and `__getitem__`."""

import contextlib
import errno
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import Raster
from feedline.codecs.in_memory import Image, copy_of, layout_name, spec_of
from feedline.data.arrays import as_labels, image_groups
from feedline.data.classes import ClassesArgument, class_names
from feedline.data.dataset import Dataset
from feedline.data.fetched import Column, Fetched
from feedline.data.source import Source, gather, own_copy
from feedline.data.views import View
from feedline.errors import ArgumentError, SampleError, StorageError
from feedline.fields.field import tv_type
from feedline.fields.schema import MAIN, Kinds, Schema, stated_kinds
from feedline.formats.columnar.hugging_face import as_open_takes_it, open_dataset
from feedline.io.arena import Arena, Indices
from feedline.spec import ENCODED, DeepSpec, Spec, ValueRange
from feedline.util.arguments import is_from
from feedline.util.digest import digest
from feedline.util.forks import PerProcess
from feedline.util.wording import some

_PROBES = 8
# How many items are tried for one that has objects, where the probes have none.
_MOST_TRIED = 2000
_STORAGE_ERRNOS = {errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


def from_sequence(
    items: Any,
    *,
    image: str | None = None,
    label: str = "label",
    classes: ClassesArgument | None = None,
    value_range: ValueRange | None = None,
    thread_safe: bool = False,
    layout: str | None = None,
    kinds: Kinds | None = None,
    box_format: str | None = None,
) -> Dataset:
    """A dataset over a list, a torch or Hugging Face dataset, or anything else with an index.

    An item is an image, an (image, label) pair or a dict. An image is bytes, a path, a Pillow
    image, a [H, W] or [H, W, C] array, or a [C, H, W] torch tensor. A Hugging Face dataset
    without a format or a transform gives its class names, and its images undecoded.

    Args:
        image, label: The keys in a dict. Its other keys become fields of the batch.
        classes: The class names; by default `items.classes`, if there is one.
        value_range: What black and white are in pixels other than uint8, such as (0, 1).
        thread_safe: Let several threads call `items[i]` at once. Otherwise they take turns.
        layout: "CHW" or "HWC". Needed for arrays with channels first, and where shapes allow both.
        kinds: The kinds of fields whose names do not imply them, such as {"depth": "map"}. The
            second part of a pair is called "label". torchvision's tv_tensors carry their kinds.
        box_format: For the `objects` of a Hugging Face dataset, where their values do not tell.
    """
    if isinstance(items, str | bytes) or not all(
        hasattr(items, method) for method in ("__len__", "__getitem__")
    ):
        raise ArgumentError(
            f"from_sequence() needs __len__ and __getitem__, unlike {type(items).__name__}"
        )
    if classes is None and isinstance(own := getattr(items, "classes", None), list | tuple):
        classes = own or None
    names = None if classes is None else class_names(classes)
    layout = layout_name(layout)
    one_by_one = partial(Items, items, image, label, names, value_range, thread_safe, layout, kinds)
    if not is_from(items, "datasets"):
        return Dataset(one_by_one())
    stated = stated_kinds(kinds)
    if options := as_open_takes_it(items, image, label, stated):
        source = open_dataset(
            items, None, names, stated, options | {"box_format": box_format}
        ).source
    else:
        source = one_by_one()
        described = getattr(getattr(items, "features", {}).get(label), "names", None)
        source.classes = source.classes or (tuple(described) if described else None)
    return Dataset(_OfHuggingFace(source, one_by_one))


class _OfHuggingFace(View):
    """0.1.0 took its items one by one, and knew no class names."""

    def __init__(self, base: Source, one_by_one: Callable[[], Source]) -> None:
        super().__init__(base)
        self._one_by_one = one_by_one

    def column(self, name: str) -> Column:
        return self.base.column(name)

    def fingerprint(self) -> str:
        return self.base.fingerprint()

    def first_fingerprint(self) -> str:
        return self._one_by_one().fingerprint()


class Items(Source):
    def __init__(
        self,
        items: Any,
        image_key: str | None,
        label_key: str,
        classes: tuple[str, ...] | None,
        value_range: ValueRange | None,
        thread_safe: bool,
        layout: str | None,
        kinds: Kinds | None,
    ) -> None:
        self.items, self.length, self.classes = items, len(items), classes
        self.image_key, self.label_key = image_key, label_key
        self._layout, self._value_range = layout, value_range
        #: What the first items show: the modes of their Pillow images, and the range of mode F.
        self._modes: set[str] = set()
        self._range_of_mode_f: ValueRange | None = None
        self._lock = None if thread_safe else PerProcess[threading.Lock]()
        self._columns: dict[str, Column] = {}
        self.kinds = self._asked = stated_kinds(kinds)
        self._example: dict[str, Any] = {}
        self._probes = self._probe() if self.length else []
        self._schema = Schema(self.fields, self.kinds)
        self._ragged = {
            name
            for name in self.fields
            if len({getattr(gather([probe.get(name)]), "shape", ()) for probe in self._probes}) > 1
        }
        if self._schema.objects:  # Those of objects' rows that have no kind, such as "bbox".
            self._ragged |= {name for name, own in self._probes[0].items() if isinstance(own, list)}
        self.uneven = any(np.ndim(probe.get("label", 0)) for probe in self._probes)
        self.uneven |= not self._schema.is_regular
        self.runs_users_code = True
        for label in self._schema.labels:
            if self.classes is None and isinstance(self._probes[0][label.name], str):
                self.classes = as_labels(self._stored_column(label.name), None)[1]

    def __len__(self) -> int:
        return self.length

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        images, errors, samples, held = {}, {}, [], 0
        for row, index in enumerate(indices.tolist()):
            if row and held >= arena.budget:
                break
            try:
                image, sample = self._load(index)
                images[row] = self._conformed(image)
                if missing := [name for name in self.fields if name not in sample]:
                    raise ArgumentError(f"it lacks {some(missing)}")
            except Exception as error:
                images.pop(row, None)
                errors[row], sample = _cause(index, error), self._probes[0]
            else:
                held += len(image) if isinstance(image, bytes) else image.nbytes
            samples.append(sample)
        fields = {name: self._typed(name, [s[name] for s in samples]) for name in self.fields}
        return Fetched(len(samples), image_groups(images), fields, errors)

    def example(self) -> dict[str, Any]:
        return self._example

    def column(self, name: str) -> Column:
        if name not in self.fields:
            return list(map(str, range(self.length)))
        if name not in self._columns:
            self._columns[name] = self._typed(name, self._stored_column(name))
        return self._columns[name]

    def locate(self, index: int) -> str:
        return f"item {index:,} of the {type(self.items).__name__}"

    def fingerprint(self) -> str:
        # Not the pixels, which the object may augment at random.
        labels = gather([probe.get("label") for probe in self._probes])
        return digest(self.length, self.spec, self.classes, labels)

    def _probe(self) -> list[dict[str, Any]]:
        """Sets the spec and the fields from a few items, some of which may be bad."""
        items: list[dict[str, Any]] = []
        loaded, failures = [], []
        spread = range(0, self.length, -(-self.length // _PROBES))
        for tried, index in enumerate([*spread, *range(min(self.length, _MOST_TRIED))]):
            if tried >= len(spread) and not (items and all(map(_lacks_objects, items))):
                break
            try:
                # Converted at once, since the object may fill the same arrays again.
                item = self._item(index)
                self._schema = Schema(item, stated_kinds(self.kinds, [item]))
                loaded.append(self._converted(dict(item)))
                items.append(item)
                if tried >= len(spread) and _lacks_objects(item):
                    del loaded[-1], items[-1]
            except Exception as error:
                failures.append(error)
        if not loaded:
            raise ArgumentError(f"{self.locate(0)}: {_cause(0, failures[0])}") from failures[0]
        # The first tells the fields.
        order = sorted(range(len(items)), key=lambda place: _lacks_objects(items[place]))
        items, loaded = [items[place] for place in order], [loaded[place] for place in order]
        self.kinds = stated_kinds(self.kinds, items)
        Schema(items[0], self.kinds).require_consistent(self.kinds)
        pictures = {name: value for name, value in items[0].items() if hasattr(value, "getbands")}
        self._example = loaded[0][1] | pictures | {"image": loaded[0][0]}
        images = [image for image, _ in loaded if not isinstance(image, bytes)]
        if len(images) == len(loaded):
            if self._modes == {"F"} and _are_floats_on_0_to_255(images) and not self._value_range:
                self._range_of_mode_f = (0.0, 255.0)  # As convert("F") gives them.
                images = [self._with_range(image) for image in images]
            specs = [spec_of(image, self._value_range) for image in images]
            typical = next((spec for spec in specs if spec.is_deep), specs[0])
            channels = max(spec.shape[2] or 1 for spec in specs)
            if self._modes & {"I", "F"}:  # As convert("RGB") gives them.
                channels = 3
            self.spec = Spec([None, None, channels], typical.dtype, self._value_range)
            if isinstance(typical, DeepSpec):
                self.spec = DeepSpec(self.spec.shape)
        self.fields = tuple(name for name in loaded[0][1] if name not in ("index", "valid"))
        return [sample for _, sample in loaded]

    def _item(self, index: int) -> dict[str, Any]:
        item = self.items[index]
        if isinstance(item, tuple | list):
            if len(item) not in (1, 2):
                raise ArgumentError(f"it has {len(item)} parts. Give (image, label), or a dict.")
            if len(item) == 2 and self._holds_fields(item[1]):
                return {**item[1], "image": item[0]}
            return dict(zip(("image", "label"), item, strict=False))
        if not isinstance(item, Mapping):
            return {"image": item}
        sample = dict(item)
        key = self.image_key or ("img" if "image" not in sample and "img" in sample else "image")
        for field, name in (("image", key), ("label", self.label_key)):
            if name in sample:
                sample[field] = sample.pop(name)
            elif name != "label":
                raise ArgumentError(f"it has {some(item)}, and no {name!r}. Set {field}=.")
        return sample

    def _holds_fields(self, target: Any) -> bool:
        """As the dict does that torchvision's detection datasets give beside each image."""
        if not isinstance(target, Mapping):
            return False
        has_kind = any(name in self._asked or tv_type(value) for name, value in target.items())
        return has_kind or _lacks_objects(target)

    def _load(self, index: int) -> tuple[Image, dict[str, Any]]:
        with self._turn():  # Also over the conversion, in which a lazy image reads its file.
            return self._converted(self._whole_item(index))

    def _whole_item(self, index: int) -> dict[str, Any]:
        item = self._item(index)
        is_empty = self._schema.objects and _lacks_objects(item)
        return {name: [] for name in self.fields} | item if is_empty else item

    def _converted(self, sample: dict[str, Any]) -> tuple[Image, dict[str, Any]]:
        image = self._value(MAIN.name, given := sample.pop(MAIN.name))
        if hasattr(given, "getbands"):
            self._modes.add(given.mode)
        image = image if isinstance(image, bytes) else self._with_range(image)
        return image, {name: self._value(name, value) for name, value in sample.items()}

    def _value(self, name: str, value: Any) -> Any:
        """A copy, since the object may fill the same array again for its next item."""
        if field := self._schema.get(name):
            value = field.convert(value, self._layout, self._value_range)
        if isinstance(value, str | bytes | Raster):
            return copy_of(value) if isinstance(value, Raster) else value
        is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
        return np.asarray(value).copy()[()] if is_array else own_copy(value)

    def _stored_column(self, name: str) -> list[Any]:
        values = []
        for index in range(self.length):
            try:
                with self._turn():
                    values.append(self._value(name, self._whole_item(index)[name]))
            except Exception as error:
                raise SampleError(f"{self.locate(index)}: {_cause(index, error)}") from error
        return values

    def _typed(self, name: str, values: list[Any]) -> Column:
        field = self._schema[name]
        if field in self._schema.objects:  # An empty list has no dtype or shape of its own.
            like = next((probe[name] for probe in self._probes if len(probe.get(name, ()))), None)
            return values if like is None else [own if len(own) else like[:0] for own in values]
        if field in self._schema.targets or name in self._ragged:
            return values
        column = gather(values)
        return as_labels(column, self.classes)[0] if field in self._schema.labels else column

    def _with_range(self, image: NDArray[Any] | Raster) -> NDArray[Any] | Raster:
        if self._range_of_mode_f and isinstance(image, np.ndarray) and image.dtype == np.float32:
            return Raster(image, range=self._range_of_mode_f)
        return image

    def _conformed(self, image: Image) -> Image:
        found = ENCODED if isinstance(image, bytes) else spec_of(image)
        given = found.as_levels().dtype
        if given == self.spec.as_levels().dtype or (self.spec.is_encoded and given == "uint8"):
            return image
        raise ArgumentError(f"its image is {found}, where other items have {self.spec}")

    def _turn(self) -> contextlib.AbstractContextManager[Any]:
        return self._lock.get(threading.Lock) if self._lock else contextlib.nullcontext()


def _lacks_objects(item: Mapping[str, Any]) -> bool:
    """torchvision's CocoDetection gives nothing but an id for an image without objects."""
    return item.keys() - {"image"} == {"image_id"}


def _are_floats_on_0_to_255(images: list[NDArray[Any] | Raster]) -> bool:
    """A dataset of floats on 0..1 may overshoot a little, but not to 8."""
    arrays = [image for image in images if isinstance(image, np.ndarray)]
    if len(arrays) < len(images):
        return False
    return bool(min(a.min() for a in arrays) >= 0 and 8 < max(a.max() for a in arrays) <= 255)


def _cause(index: int, error: Exception) -> str:
    if isinstance(error, ConnectionError | TimeoutError | StorageError) or (
        isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS
    ):
        raise StorageError(f"reading item {index:,} failed: {error}") from error
    return str(error) if isinstance(error, ArgumentError) else f"{type(error).__name__}: {error}"
