"""Sources over shards."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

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
from feedline.formats.records.columns import StoredLabels, whole_column
from feedline.formats.records.fields import EncodedImage, Field, RawPixels
from feedline.formats.records.shards import Shards
from feedline.io.arena import Arena, Indices, Stamps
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

    def __len__(self) -> int:
        return len(self.shards)

    def locate(self, index: int) -> str:
        return self.shards.locate(index)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.shards.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.shards.needs(indices)

    def stamps(self, indices: Indices) -> Stamps | None:
        self._note(indices)
        return self.shards.files.stamps(self.shards.owners(indices))

    def _note(self, indices: Indices) -> None:
        if len(indices) and (read := _read.get()) is not None:
            read.add(self.shards)


class RecordSource(ShardSource):
    """Records of named values: tf.train.Examples, or the samples of a tar."""

    def __init__(
        self,
        shards: Shards,
        image: EncodedImage | RawPixels,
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
        taken = self.shards.take(indices, arena, self._wanted)
        # The image comes first, so that its fault is the one reported for a sample with several.
        images = self.image.images(taken)
        fields = {name: builder.build(taken) for name, builder in self.builders.items()}
        group = without(images, taken.errors)
        groups: list[Group] = [group]
        if self.spec.is_deep and isinstance(group, PackedPixels) and group.dtype != "uint8":
            groups = deep_images(group, self.spec)
        return Fetched(taken.count, groups, fields, taken.errors)

    def column(self, name: str) -> Column:
        builder = self.builders.get(name, self.names)
        if builder is None:
            return self.shards.numbered_names()
        if isinstance(builder, Texts):
            return builder.tolist()
        if isinstance(builder, StoredLabels):
            column, bad = builder.labels, builder.bad
        else:
            column, bad = whole_column(self.shards, builder)
        if bad.any():
            warn(
                f"column {name!r} holds -1 or nothing for {bad.sum():,} bad samples. "
                f"The first is {self.locate(int(bad.argmax()))}."
            )
        return column if name in self.builders else list(map(str, column))

    def fingerprint(self) -> str:
        fields = {name: self.builders[name] for name in self.fields}
        return digest(self.shards.fingerprint(), self.image, fields, self.classes)
