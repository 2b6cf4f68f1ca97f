"""The public dataset: an immutable, random-access view of a source."""

import operator
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.codecs import Conversion, Raster
from feedline.codecs.raster import upright
from feedline.data.fetched import Column, Fetched
from feedline.data.picks import Slice, where
from feedline.data.ragged import RaggedArray
from feedline.data.raw_samples import deep_share
from feedline.data.source import Source, own_copy
from feedline.data.views import Concatenation, Relabelled, Selection
from feedline.errors import ArgumentError, OutOfRangeError, SampleError
from feedline.fields.schema import Schema
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.mapped import require_indexes
from feedline.io.remote.ranges import Access, Need
from feedline.io.remote.read_ahead import in_turn
from feedline.spec import Spec
from feedline.util.arguments import probability, whole
from feedline.util.outputs import DataFolder
from feedline.util.rng import Draws
from feedline.util.wording import some

_NO_CLASS = ("unused", "background", "dummy", "void")


class Dataset:
    """Samples in a fixed order. Made by `open`, `from_arrays` and `from_sequence`."""

    __slots__ = ("_deep_share", "_fingerprint", "_format", "_schema", "_source")

    def __init__(self, source: Source, format: str | None = None) -> None:
        self._source, self._format = source, format
        self._fingerprint: str | None = None
        self._schema: Schema | None = None
        self._deep_share: float | None = None

    @property
    def format(self) -> str | None:
        """What `open` read this dataset as. None for one that was made in another way."""
        return self._format

    @property
    def source(self) -> Source:
        """For feedline's own modules: what holds the samples."""
        return self._source

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, or None where the data has no names."""
        return None if self._source.classes is None else list(self._source.classes)

    @property
    def spec(self) -> Spec:
        """The type of the stored image: bytes, or the shape and dtype of its pixels."""
        return self._source.spec

    @property
    def fields(self) -> tuple[str, ...]:
        """What a sample has besides its image."""
        return self._source.fields

    @property
    def schema(self) -> Schema:
        """Every field by its name, the image included. `schema[name].kind` is its kind."""
        if self._schema is None:
            self._schema = Schema(self.fields, self._source.kinds, self._source.example())
        return self._schema

    @property
    def notes(self) -> tuple[str, ...]:
        """For a store: the steps and any lossy coding that its samples have been through."""
        return self._source.notes

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        classes = f", {len(self.classes):,} classes" if self.classes else ""
        contents = ", ".join([f"image {self.spec}", *self.fields])
        return f"<Dataset of {len(self):,} samples{classes}: {contents}>"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self.accesses:
            return in_turn(len(self), self.needs, self._sample)
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> "Dataset": ...
    def __getitem__(self, key: SupportsIndex | slice) -> "dict[str, Any] | Dataset":
        try:
            if isinstance(key, slice):
                return Dataset(Selection(self._source, Slice(range(len(self))[key])))
            index = operator.index(key)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"a dataset takes a whole number or a slice of them, not {key!r}. "
                "See data.select(indices) and data.column(name)."
            ) from None
        if not -len(self) <= index < len(self):
            raise self._out_of_range(index)
        return self._sample(index % len(self))

    def __add__(self, other: "Dataset") -> "Dataset":
        if not isinstance(other, Dataset):
            return NotImplemented
        return Dataset(Concatenation([self._source, other._source]))

    def column(self, name: str) -> Column:
        """A field, "name" or a key of the metadata, for every sample. Decodes nothing."""
        if name != "name" and name not in self.fields and name not in self._source.metadata():
            known = dict.fromkeys([*self.fields, "name", *self._source.metadata()])
            raise ArgumentError(f"the dataset has no column {name!r}. It has {some(known, 20)}.")
        try:
            column = self._source.column(name)
            return list(map(own_copy, column)) if isinstance(column, list) else column.copy()
        finally:
            require_indexes()

    def sizes(self, indices: ArrayLike | None = None) -> Indices:
        """The (height, width) of every upright image, or of some. Decodes nothing.

        An image that cannot be read has (0, 0).
        """
        picks = np.arange(len(self)) if indices is None else self._indices("sizes", indices)
        try:
            return self._source.sizes(picks)
        finally:
            require_indexes()

    def select(self, indices: ArrayLike | Iterable[int]) -> "Dataset":
        """These samples, in this order. Takes indices, which may repeat, or a mask of booleans."""
        picks = np.asarray(list(indices) if isinstance(indices, Iterator) else indices)
        is_mask = picks.dtype == bool and picks.shape == (len(self),)
        return Dataset(
            Selection(self._source, where(picks) if is_mask else self._indices("select", picks))
        )

    def split(
        self, fraction: float, seed: int = 0, *, stratify: bool | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """A training set, and a validation set of `fraction` of the samples, both in file order.

        Each class gives its share, to within one sample. `stratify` defaults to doing so wherever
        each sample has one whole-number label.
        """
        wanted = round(probability("fraction", fraction) * len(self))
        if not 0 < wanted < len(self):
            raise ArgumentError(f"{fraction} of {len(self):,} samples leaves one side empty")
        labels = self.class_labels() if stratify is not False else None
        if stratify and labels is None:
            raise ArgumentError("stratify=True needs one whole-number label for each sample")
        groups = np.zeros(len(self), np.int64) if labels is None else labels
        _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        draws = _draws(seed, len(self) + len(sizes), "split")

        # Seats go by largest remainder, except that a class's last sample is taken last.
        shares, remainders = np.divmod(sizes * wanted, len(self))
        by_claim = np.lexsort((draws[len(self) :], -remainders, shares + 1 == sizes))
        shares[by_claim[: wanted - shares.sum()]] += 1
        order = np.lexsort((draws[: len(self)], groups))
        place_in_class = np.arange(len(self)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        held_out = np.zeros(len(self), bool)
        held_out[order] = place_in_class < np.repeat(shares, sizes)
        return self.select(~held_out), self.select(held_out)

    def with_label_offset(self, offset: int) -> "Dataset":
        """Add `offset` to every label. `classes` moves along, with "unused" for new places.

        Where samples have no label of their own, it is added to those of their boxes.
        """
        if not isinstance(offset, Integral):
            raise ArgumentError(f"a label offset is a whole number, not {offset!r}")
        field = "label" if self._has_label() else "box_labels"
        if field not in self.fields:
            raise ArgumentError("with_label_offset() needs labels, and this dataset has none")
        offset, classes = int(offset), self._source.classes
        if classes and offset > 0:
            classes = ("unused",) * offset + classes
        elif classes and offset < 0:
            labels = self.class_labels()
            if field != "label":
                labels = RaggedArray.of(self._source.column(field)).flat
            vacant = all(name.strip("_").lower() in _NO_CLASS for name in classes[:-offset])
            # Otherwise the labels start above 0, and the names were given for the moved ones.
            if vacant or labels is None or ((labels >= 0) & (labels < -offset)).any():
                classes = classes[-offset:]
        return Dataset(Relabelled(self._source, offset, classes, field))

    def with_label_noise(self, p: float, seed: int = 0) -> "Dataset":
        """With probability `p`, give a sample a uniformly drawn class, which may be its own.

        The noise is drawn once, so it is the same in every epoch. Negative labels stay.
        """
        p = probability("p", p)
        labels, classes = self.class_labels(), self._source.classes
        if labels is None:
            raise ArgumentError("with_label_noise() needs one whole-number label for each sample")
        choices = np.unique(labels[labels >= 0])
        if classes and choices.max(initial=0) < len(classes):
            choices = np.flatnonzero(np.array(classes) != "unused")
        chance, pick = (_draws(seed, len(self), name) for name in ("noise", "noisy label"))
        noisy, hit = labels.copy(), (chance < p) & (labels >= 0)
        noisy[hit] = choices[(pick[hit] * len(choices)).astype(np.int64)]
        return Dataset(Relabelled(self._source, noisy, classes))

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        """For workers: the first few of these samples. Thread-safe; indices must be in range."""
        if not len(indices):
            return Fetched(0, [], {name: [] for name in self.fields})
        try:
            return self._source.fetch(indices, arena)
        finally:
            require_indexes()

    @property
    def folders(self) -> tuple[DataFolder, ...]:
        """For tools that write files: see `Source.folders`."""
        return self._source.folders

    @property
    def image_name(self) -> str | None:
        return self._source.image_name

    @property
    def origin(self) -> dict[str, Any]:
        """For `inspect`: what `open` found, where the labels are from, and what else opens."""
        source = self._source
        others = [{"python": call, "found": found} for call, found in source.alternatives]
        return {"found": source.evidence, "labels_from": source.label_origin, "others": others}

    @property
    def uneven(self) -> bool:
        return self._source.uneven

    @property
    def runs_users_code(self) -> bool:
        return self._source.runs_users_code

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self._source.accesses

    def needs(self, indices: Indices) -> list[Need]:
        """For reading ahead: see `Source.needs`."""
        return self._source.needs(indices)

    def locate(self, index: int) -> str:
        """Where a sample is stored: its file, with record number and offset if it has them."""
        if not -len(self) <= index < len(self):
            raise self._out_of_range(index)
        return self._source.locate(int(index) % len(self))

    def stamps(self, indices: Indices) -> Stamps | None:
        """For caches: see `Source.stamps`."""
        return self._source.stamps(indices)

    def fingerprint(self) -> str:
        """Identifies the samples and their order, wherever the data lies."""
        if self._fingerprint is None:
            self._fingerprint = self._source.fingerprint()
        return self._fingerprint

    def deep_share(self) -> float:
        """For planning: the share of images with more than 8 bits, among some spread over all."""
        if self._deep_share is None:
            self._deep_share = deep_share(self._source, self.schema)
        return self._deep_share

    def _sample(self, index: int) -> dict[str, Any]:
        fetched = self.fetch(np.array([index]), Arena(budget=0))
        if fetched.errors:
            raise SampleError(f"sample {index:,} ({self.locate(index)}): {fetched.errors[0]}")
        image = _own(fetched.copied_images()[0])
        if not isinstance(image, bytes) and image.shape[2] == 1 and self.spec.shape[2:] == (3,):
            image = image.repeat(3, axis=2)  # A grey item among those in colour.
        fields = {name: _own(fetched.fields[name][0]) for name in self.fields}
        return self.with_image_name({"image": image, **fields})

    def with_image_name(self, values: dict[str, Any]) -> dict[str, Any]:
        """A sample or a batch, with its image also under the name that `open(image=)` gave it."""
        if self.image_name and isinstance(values, dict) and "image" in values:
            values.setdefault(self.image_name, values["image"])
        return values

    def class_labels(self) -> Indices | None:
        """The labels, if each sample has one whole number. Not a copy."""
        if not self._has_label():
            return None
        labels = self._source.column("label")
        if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
            return labels
        return None

    def stored_column(self, name: str) -> Column:
        """`column` without the copy, so that several labels a sample stay a `MultiHot`."""
        return self._source.column(name)

    def _indices(self, method: str, given: ArrayLike) -> Indices:
        picks = np.asarray(given)
        if picks.dtype == bool and picks.shape == (len(self),):
            return np.flatnonzero(picks)
        if picks.ndim != 1 or (picks.size and picks.dtype.kind not in "iu"):
            raise ArgumentError(
                f"{method}() takes a list of whole numbers or {len(self):,} booleans, "
                f"not {picks.dtype} of shape {picks.shape}"
            )
        if (outside := picks[(picks < -len(self)) | (picks >= len(self))]).size:
            raise self._out_of_range(int(outside[0]))
        own = picks.astype(np.int64)
        own %= max(len(self), 1)
        return own

    def _has_label(self) -> bool:
        return "label" in self.fields and self._source.kinds.get("label", "label") == "label"

    def _out_of_range(self, index: int) -> OutOfRangeError:
        return OutOfRangeError(f"index {index:,} is outside a dataset of {len(self):,} samples")


def require_samples(taker: str, data: object) -> None:
    if not isinstance(data, Dataset):
        raise ArgumentError(
            f"{taker} takes a dataset, not {type(data).__name__}. "
            "Make one with open, from_arrays or from_sequence."
        )
    if not len(data):
        raise ArgumentError("the dataset has no samples")


def _own(value: Any) -> Any:
    if isinstance(value, Raster):
        plain = not (value.has_alpha or value.inverted)
        pixels = value.pixels.copy() if plain else Conversion(keeps_depth=True).apply(value)
        return upright(pixels, value.orientation) if value.always_upright else pixels
    return value.item() if isinstance(value, np.generic) else own_copy(value)


def _draws(seed: int, count: int, purpose: str) -> NDArray[np.float64]:
    """One uniform number for each of `count` things."""
    return Draws.of_samples(whole("seed", seed), 0, np.arange(count)).child(purpose).uniform()
