"""Samples that are one image file each: the source behind folders, lists and tables."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from feedline.errors import SampleError
from feedline.sources.fetched import Arena, Column, Encoded, Fetched, Indices, Stamps
from feedline.sources.file_reader import FileTable
from feedline.sources.source import Source, StoredColumn, digest, take
from feedline.storage.ranges import Access, Need


class ImageFiles(Source):
    def __init__(
        self,
        files: FileTable,
        columns: Mapping[str, StoredColumn],
        classes: tuple[str, ...] | None = None,
        masks: FileTable | None = None,
    ) -> None:
        self.files, self.columns, self.classes, self.masks = files, dict(columns), classes, masks
        self.fields = (*columns, "mask") if masks else tuple(columns)

    def __len__(self) -> int:
        return len(self.files)

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        fields: dict[str, Column] = {}
        mask_errors: dict[int, str] = {}
        if self.masks:  # They are copied out before the images take the arena.
            fields["mask"], mask_errors = _read_masks(self.masks, indices, arena)
            indices = indices[: len(fields["mask"])]
        read = self.files.read_whole(indices, arena)
        data, errors, served = read.data, read.errors, indices[: read.count]
        if self.masks:
            fields["mask"] = fields["mask"][: read.count]
            errors = {row: cause for row, cause in mask_errors.items() if row < read.count} | errors
            good = ~np.isin(data.rows, list(errors))
            data = Encoded(data.rows[good], data.buffer, data.starts[good], data.lengths[good])
        for name, column in self.columns.items():
            fields[name] = take(column, served)
        return Fetched(read.count, [data], fields, errors)

    def column(self, name: str) -> Column:
        everything = np.arange(len(self))
        if name != "mask" or not self.masks:
            return take(self.columns.get(name, self.files.names), everything)
        masks: list[bytes] = []
        arena = Arena()
        while len(masks) < len(self):
            more, errors = _read_masks(self.masks, everything[len(masks) :], arena)
            for row, cause in errors.items():
                raise SampleError(f"{self.locate(len(masks) + row)}: {cause}")
            masks += more
        return masks

    def locate(self, index: int) -> str:
        return self.files.path(index)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.files.accesses + (self.masks.accesses if self.masks else ())

    def needs(self, indices: Indices) -> list[Need]:
        masks = self.masks.needs_whole(indices) if self.masks else []
        return masks + self.files.needs_whole(indices)

    def stamps(self, indices: Indices) -> Stamps | None:
        stamps = self.files.stamps(indices) + self._extras_stamp
        return stamps + self.masks.stamps(indices) * np.uint64(3) if self.masks else stamps

    @cached_property
    def _extras_stamp(self) -> np.uint64:
        """A table's other columns can change while its files and labels stay as they are."""
        extras = [column for name, column in self.columns.items() if name != "label"]
        return np.uint64(int(digest(extras)[:16], 16) if extras else 0)

    def fingerprint(self) -> str:
        masks = self.masks.names if self.masks else None
        return digest(self.files.names, self.classes, self.columns.get("label"), masks)


def _read_masks(
    masks: FileTable, indices: Indices, arena: Arena
) -> tuple[list[bytes], dict[int, str]]:
    read = masks.read_whole(indices, arena)
    errors = {r: f"its mask {masks.path(indices[r])}: {cause}" for r, cause in read.errors.items()}
    return read.as_bytes(), errors
