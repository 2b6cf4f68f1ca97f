"""Samples that are one image file each: the source behind folders, lists and tables."""

from collections.abc import Mapping

import numpy as np

from feedline.sources.fetched import Arena, Column, Fetched, Indices
from feedline.sources.file_reader import FileTable
from feedline.sources.source import Source, digest, take
from feedline.sources.texts import Texts


class ImageFiles(Source):
    def __init__(
        self,
        files: FileTable,
        columns: Mapping[str, Column | Texts],
        classes: tuple[str, ...] | None = None,
    ) -> None:
        self.files, self.columns, self.classes = files, dict(columns), classes
        self.fields = tuple(columns)

    def __len__(self) -> int:
        return len(self.files)

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        read = self.files.read_whole(indices, arena)
        served = indices[: read.count]
        fields = {name: take(column, served) for name, column in self.columns.items()}
        return Fetched(read.count, [read.data], fields, read.errors)

    def column(self, name: str) -> Column:
        return take(self.columns.get(name, self.files.names), np.arange(len(self)))

    def locate(self, index: int) -> str:
        return self.files.path(index)

    def fingerprint(self) -> str:
        return digest(self.files.names, self.classes, self.columns.get("label"))
