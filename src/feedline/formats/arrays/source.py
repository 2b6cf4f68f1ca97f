"""A source over one array of images in a file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.data.arrays import Arrays
from feedline.data.fetched import Column, Fetched
from feedline.data.stored_array import StoredArray
from feedline.formats.arrays.named import Named
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.pinned_files import pinned
from feedline.util.digest import digest


class ArrayFiles(Arrays):
    def __init__(
        self,
        named: Named,
        files: Sequence[str],
        images: StoredArray,
        columns: Mapping[str, Column | StoredArray],
        classes: tuple[str, ...] | None,
        options: Mapping[str, Any],
    ) -> None:
        """`files` are all that the images and the columns come from."""
        self._files, self._named = pinned(files), named
        super().__init__(images, columns, classes, options.get("value_range"))
        # The same file gives other samples under other arguments.
        self._choice = digest(named.key, sorted(options.items()))

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        fetched = super().fetch(indices, arena)
        self._files.require_unchanged()
        return fetched

    def column(self, name: str) -> Column:
        if name in self.columns:
            return super().column(name)
        prefix = ":".join(filter(None, [os.path.basename(self._named.file), self._named.key]))
        return [f"{prefix}:{row}" for row in range(len(self))]

    def locate(self, index: int) -> str:
        return f"{self._named.place}, row {index:,}"

    def stamps(self, indices: Indices) -> Stamps | None:
        files = self._files.stamps(np.arange(len(self._files)))
        return np.full(len(indices), int(digest(files, self._choice)[:15], 16) | 1, np.uint64)
