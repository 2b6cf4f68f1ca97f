"""Going through a dataset's samples as they are stored, for tools that look at each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import ImageFile, Raster
from feedline.data.fetched import Fetched
from feedline.data.source import Source
from feedline.errors import ImageError
from feedline.fields.schema import Schema
from feedline.io.arena import Arena, Indices

# About one batch, so that looking at them does not hold up the first one for long.
_PROBED_FOR_DEPTH = 256


class _Fetches(Protocol):
    def fetch(self, indices: Indices, arena: Arena) -> Fetched: ...


@dataclass(frozen=True)
class RawSample:
    """One sample as stored, or in `error` why it could not be read."""

    index: int
    image: bytes | NDArray[Any]
    fields: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def size(self) -> int:
        """Of the image, in bytes."""
        return len(self.image) if isinstance(self.image, bytes) else self.image.nbytes


def raw_samples(data: _Fetches, indices: Indices) -> Iterator[RawSample]:
    arena = Arena()
    while len(indices):
        fetched = data.fetch(indices[:64], arena)
        images = fetched.copied_images()
        for row, index in enumerate(indices[: fetched.count].tolist()):
            if row in fetched.errors:
                yield RawSample(index, b"", error=fetched.errors[row])
            else:
                image = image.pixels if isinstance(image := images[row], Raster) else image
                yield RawSample(index, image, {k: own[row] for k, own in fetched.fields.items()})
        indices = indices[fetched.count :]


def spread(length: int, count: int) -> Indices:
    """Up to `count` indices, evenly from the first to the last."""
    return np.linspace(0, length - 1, min(length, count)).round().astype(np.int64)


def deep_share(source: Source, schema: Schema) -> float:
    others = [image.name for image in schema.images[1:]]
    if not source.spec.is_encoded and not others:
        return float(source.spec.is_deep)
    samples = raw_samples(source, spread(len(source), _PROBED_FOR_DEPTH))
    images = ([one.image, *map(one.fields.get, others)] for one in samples)
    return float(np.mean([any(map(_is_deep, own)) for own in images]))


def _is_deep(image: Any) -> bool:
    image = image.pixels if isinstance(image, Raster) else image
    if not isinstance(image, bytes):
        return bool(getattr(image, "dtype", np.uint8) != np.uint8)
    try:
        return not image.startswith(b"\xff\xd8") and ImageFile(image).is_deep
    except ImageError:  # The loader will name it.
        return False
