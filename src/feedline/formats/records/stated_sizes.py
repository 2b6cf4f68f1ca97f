"""The sizes of images, from what img2dataset has noted about them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.fetched import Column
from feedline.data.raw_samples import spread
from feedline.errors import FormatError
from feedline.io.arena import Indices

_COLUMNS = ("height", "width", "original_height", "original_width")
_CHECKED = 16

SizesOf = Callable[[Indices], Indices]


@dataclass(frozen=True)
class StatedSizes:
    """Only those of images that it resized count. Any other may still have an EXIF tag."""

    columns: list[np.ndarray[Any, Any]]

    @classmethod
    def of(
        cls, names: Collection[str], column: Callable[[str], Column], from_headers: SizesOf
    ) -> "StatedSizes | None":
        """None for other metadata, and where a few images show that they were resized again."""
        try:
            columns = [column(name) for name in _COLUMNS] if set(_COLUMNS) <= set(names) else []
        except FormatError:
            return None
        numbers = [own for own in columns if isinstance(own, np.ndarray) and own.ndim == 1]
        if len(numbers) < len(_COLUMNS):
            return None
        stated, some = cls(numbers), spread(len(numbers[0]), _CHECKED)
        true = from_headers(some)
        agree = (stated.take(some, from_headers) == true) | (true == 0)
        return stated if agree.all() else None

    def take(self, indices: Indices, from_headers: SizesOf) -> Indices:
        rows = np.nan_to_num(np.stack([own[indices] for own in self.columns], 1)).astype(np.int64)
        sizes: Indices = rows[:, :2].copy()
        doubtful = (sizes == rows[:, 2:]).all(axis=1) | (sizes <= 0).any(axis=1)
        if doubtful.any():
            sizes[doubtful] = from_headers(indices[doubtful])
        return sizes
