"""Sources over shards."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Protocol

import numpy as np

from feedline.data.fetched import (
    BOX_FRAME,
    Column,
    Fetched,
    Group,
    PackedPixels,
    deep_images,
    without,
)
from feedline.data.source import Source
from feedline.formats.records.columns import (
    Checked,
    StoredLabels,
    are_numbers,
    plain_column,
    whole_column,
)
from feedline.formats.records.fields import EncodedImage, Field, ImageField, RawPixels
from feedline.formats.records.shards import Shards
from feedline.formats.records.stated_sizes import StatedSizes
from feedline.formats.records.values import Framing, Taken, for_the_core
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.deferred import HEADER, Contents
from feedline.io.remote.ranges import Access, Need
from feedline.spec import ENCODED, Spec
from feedline.util.digest import digest
from feedline.util.texts import Texts
from feedline.util.wording import warn

_read: ContextVar[set[Shards] | None] = ContextVar("read", default=None)


@contextlib.contextmanager
def noting_reads(read: set[Shards]) -> Iterator[None]:
    """Collects the shards that this thread reads or stamps, whatever objects lie in between."""
    token = _read.set(read)
    try:
        yield
    finally:
        _read.reset(token)


class ShardSource(Source):
    """Each sample's image is in one record of `shards`."""

    shards: Shards
    #: The fields that come unasked besides the labels, and a number that stands for their origin.
    _unasked: tuple[str, ...] = ()
    _unasked_stamp = np.uint64(0)

    def note_unasked(self, origins: Mapping[str, object]) -> None:
        """Captions and the like stay out of the fingerprint, as they do not make other samples.

        A loader's state so holds with and without them. The stamps tell caches and stores apart.
        """
        if origins:
            self._unasked = tuple(origins)
            self._unasked_stamp = np.uint64(int(digest(*origins, *origins.values())[:15], 16))
        if "text" in origins:
            self.kinds = {**self.kinds, "text": "text"}

    def __len__(self) -> int:
        return len(self.shards)

    def locate(self, index: int) -> str:
        return self.shards.locate(index)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.shards.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.shards.needs(indices)

    def sizes(self, indices: Indices) -> Indices:
        stated = self._stated_sizes
        return stated.take(indices, super().sizes) if stated else super().sizes(indices)

    def quick_metadata(self) -> Collection[str]:
        """Those of `metadata` that lie in columns, and so are read faster than images' headers."""
        return ()

    @cached_property
    def _stated_sizes(self) -> StatedSizes | None:
        return StatedSizes.of(self.quick_metadata(), self.column, super().sizes)

    def stamps(self, indices: Indices) -> Stamps | None:
        self._note(indices)
        stamps = self.shards.stamps(indices)
        return np.where(stamps, stamps ^ self._unasked_stamp, stamps)

    def _note(self, indices: Indices) -> None:
        if len(indices) and (read := _read.get()) is not None:
            read.add(self.shards)


class Metadata(Protocol):
    """What records hold besides the fields of a sample."""

    def names(self) -> tuple[str, ...]: ...

    def quick_names(self) -> Collection[str]: ...

    def column(self, name: str) -> Checked: ...


class RecordSource(ShardSource):
    """Records of named values: tf.train.Examples, or the samples of a tar."""

    others: Metadata | None = None

    def __init__(
        self,
        shards: Shards,
        image: ImageField,
        fields: Mapping[str, Field],
        names: Field | Texts | None,
        classes: tuple[str, ...] | None,
        spec: Spec = ENCODED,
    ) -> None:
        self.shards, self.image, self.builders, self.names = shards, image, dict(fields), names
        self.fields = tuple(name for name in fields if name != BOX_FRAME)
        self.classes, self.spec = classes, spec
        wanted = [*image.wanted, *(key for field in fields.values() for key in field.wanted)]
        self._wanted = list(dict.fromkeys(wanted))

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        self._note(indices)
        contents = self._contents if arena.defers else None
        if headers := contents and self.shards.read_headers(indices, contents):
            taken = Taken.of_headers(indices, headers, self._wanted)
        else:
            taken = self.shards.take(indices, arena, self._wanted)
        # The image comes first, so that its fault is the one reported for a sample with several.
        images: Group = self.image.images(taken)
        if headers:
            if isinstance(images, PackedPixels):
                headers.data.places[:, HEADER] = np.insert(images.shapes, 3, 1, axis=1)
            images = headers.data
        fields = {name: builder.build(taken) for name, builder in self.builders.items()}
        group = without(images, taken.errors)
        groups: list[Group] = [group]
        if self.spec.is_deep and isinstance(group, PackedPixels) and group.dtype != "uint8":
            groups = deep_images(group, self.spec)
        return Fetched(taken.count, groups, fields, taken.errors)

    @cached_property
    def _contents(self) -> Contents | None:
        """For deferred reads, if the core takes the image as it is and no field needs it."""
        image, framing = self.image, self.shards.framing
        is_encoded = type(image) is EncodedImage
        if not (is_encoded or (type(image) is RawPixels and image.dtype == "uint8")):
            return None
        if any(self._wanted[0] in field.wanted for field in self.builders.values()):
            return None
        is_checked = framing is Framing.TFRECORD
        return Contents(for_the_core(self._wanted), int(framing), is_encoded, is_checked)

    def metadata(self) -> tuple[str, ...]:
        return self.others.names() if self.others else ()

    def quick_metadata(self) -> Collection[str]:
        return self.others.quick_names() if self.others else ()

    def column(self, name: str) -> Column:
        builder = self.builders.get(name, self.names)
        if self.others and name not in ("name", *self.builders):
            column, bad = self.others.column(name)
        elif builder is None:
            return self.shards.numbered_names()
        elif isinstance(builder, Texts):
            return builder.tolist()
        elif isinstance(builder, StoredLabels):
            column, bad = builder.labels, builder.bad
        else:
            column, bad = whole_column(self.shards, builder)
            if isinstance(column, list) and are_numbers([own for own in column if own is not None]):
                column = plain_column(column)  # Numbers from JSON.
        if bad.any():
            warn(
                f"column {name!r} holds -1, NaN or nothing for {bad.sum():,} bad samples. "
                f"The first is {self.locate(int(bad.argmax()))}."
            )
        return list(map(str, column)) if builder is self.names and name == "name" else column

    def fingerprint(self) -> str:
        return self._fingerprint_with(self.shards.fingerprint())

    def first_fingerprint(self) -> str:
        return self._fingerprint_with(self.shards.first_fingerprint())

    def _fingerprint_with(self, records: str) -> str:
        fields = {name: self.builders[name] for name in self.fields if name not in self._unasked}
        return digest(records, self.image, fields, self.classes)
