"""Going through a dataset's samples as they are stored, for tools that look at each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError
from feedline.imaging import Picture, Raster
from feedline.sources.fetched import Arena, Fetched, Indices
from feedline.sources.source import Source

# About one batch, so that looking at them does not hold up the first one for long.
_PROBED_FOR_DEPTH = 256


class _Fetches(Protocol):
    def fetch(self, indices: Indices, arena: Arena) -> Fetched: ...


@dataclass(frozen=True)
class RawSample:
    """One sample as stored, or in `error` why it could not be read."""

    index: int
    image: bytes | NDArray[Any]
    mask: bytes | NDArray[Any] | None = None
    error: str | None = None

    @property
    def size(self) -> int:
        """Of the image, in bytes."""
        return len(self.image) if isinstance(self.image, bytes) else self.image.nbytes


def raw_samples(data: _Fetches, indices: Indices) -> Iterator[RawSample]:
    arena = Arena()
    while len(indices):
        fetched = data.fetch(indices[:64], arena)
        images, masks = fetched.copied_images(), fetched.fields.get("mask")
        for row, index in enumerate(indices[: fetched.count].tolist()):
            if row in fetched.errors:
                yield RawSample(index, b"", error=fetched.errors[row])
            else:
                image = image.pixels if isinstance(image := images[row], Raster) else image
                yield RawSample(index, image, None if masks is None else masks[row])
        indices = indices[fetched.count :]


def spread(length: int, count: int) -> Indices:
    """Up to `count` indices, evenly from the first to the last."""
    return np.linspace(0, length - 1, min(length, count)).round().astype(np.int64)


def deep_share(source: Source) -> float:
    if not source.spec.is_encoded:
        return float(source.spec.is_deep)
    samples = raw_samples(source, spread(len(source), _PROBED_FOR_DEPTH))
    return float(np.mean([_is_deep(sample.image) for sample in samples]))


def _is_deep(image: bytes | NDArray[Any]) -> bool:
    if not isinstance(image, bytes):
        return bool(image.dtype != np.uint8)
    try:
        return not image.startswith(b"\xff\xd8") and Picture(image).is_deep
    except ImageError:  # The loader will name it.
        return False
