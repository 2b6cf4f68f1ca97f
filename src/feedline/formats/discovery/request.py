"""The arguments of `open`, as a format sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from feedline.fields.schema import Kinds, Schema
from feedline.formats.discovery.listing import Children, children
from feedline.formats.discovery.splits import files_of_split
from feedline.io import fs

#: Beyond so many shards, work on each name would be most of the time that `open` takes.
MANY_FILES = 2000
_FILES_OF_A_FORM = 100


@dataclass(frozen=True)
class Request:
    #: What the user named, for messages.
    where: str
    #: The absolute paths that it stands for, all of which exist.
    paths: tuple[str, ...]
    split: str | None = None
    #: Class names from the user, which win over any in the data.
    classes: tuple[str, ...] | None = None
    #: The other arguments that were given: name, image, label, mask, extra (a tuple) and so on.
    options: Mapping[str, Any] = field(default_factory=dict)
    kinds: Kinds = field(default_factory=dict)

    @property
    def dense(self) -> list[str]:
        """The masks, maps and further images that `kinds` names."""
        return [own.name for own in Schema(self.kinds, self.kinds).dense]

    @property
    def options_key(self) -> list[tuple[str, str]]:
        """`options` as a part of the key of a cached index."""
        return sorted((name, repr(value)) for name, value in self.options.items())

    @cached_property
    def folder(self) -> str | None:
        """The path, where it is a single folder."""
        return self.paths[0] if len(self.paths) == 1 and fs.is_dir(self.paths[0]) else None

    @cached_property
    def children(self) -> Children:
        """What lies directly in `folder`; nothing where files were named."""
        return children(self.folder) if self.folder else Children([], [], 0)

    @cached_property
    def files(self) -> list[str]:
        """The files named, or those directly in `folder` that are neither hidden nor images."""
        if self.folder:
            return fs.join_each(self.folder, self.children.other_files)
        return [path for path in self.paths if not fs.is_dir(path)]

    @cached_property
    def few_files(self) -> list[str]:
        """Of very many `files` whose names differ only in their digits, just the first ones."""
        if len(self.files) <= MANY_FILES:
            return self.files
        forms = "\0".join(self.files).translate(str.maketrans("123456789", "0" * 9)).split("\0")
        seen, few = dict.fromkeys(forms, 0), []
        for file, form in zip(self.files, forms, strict=True):
            if seen[form] < _FILES_OF_A_FORM:
                seen[form] += 1
                few.append(file)
        return few

    def files_of_split(self, files: list[str]) -> list[str]:
        """Those of a format's files that belong to the split asked for.

        Files that the user listed or matched are all taken, unless a split is asked for.
        """
        if self.folder is None and self.split is None:
            return files
        return files_of_split(self.where, files, self.split)
