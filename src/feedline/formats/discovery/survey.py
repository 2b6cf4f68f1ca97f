"""What `open` has seen at a path, and what a layout proposes to make of it."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

from feedline.data.source import Source
from feedline.formats.discovery.listing import holds_images
from feedline.formats.discovery.outline import Folder, Outline, outline
from feedline.formats.discovery.request import Request
from feedline.io import fs

T = TypeVar("T")

#: In `Proposal.explains`, these stand for the image files and the mask files, wherever they lie.
IMAGES, MASKS = "the images", "the masks"


@dataclass(frozen=True)
class Survey(Request):
    """The arguments, and the listing that all layouts share. Each part is read when first used."""

    #: Whether to look only into folders with names such as "train" or "labels".
    narrow: bool = False
    #: The only subfolder in which to search for a table's images, where the user named just that.
    images_in: str | None = None
    _results: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def outline(self) -> Outline:
        """The top levels of `folder`, by each folder's path. Empty where files were named."""
        return outline(self.folder, self.split, self.narrow) if self.folder else {}

    @cached_property
    def has_images(self) -> bool:
        """Whether `folder` holds an image file at any depth."""
        listed: Iterable[Folder] = self.outline.values()
        return any(f.image_count for f in listed) or bool(self.folder and holds_images(self.folder))

    def find(self, pattern: str) -> list[str]:
        """The files of the outline whose whole name matches, in any letter case. Top ones first."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        listed = self.outline.items()
        return [fs.join(path, name) for path, own in listed for name in own.files if matches(name)]

    def relative(self, path: str) -> str:
        """A path as the user would write it in an argument, or read it in a message."""
        if self.folder and f"{path}/".startswith(os.path.join(self.folder, "")):
            return path[len(self.folder) :].lstrip("/") or "."
        return os.path.basename(path)

    def once(self, function: Callable[["Survey"], T]) -> T:
        """For work that several layouts need, or that one needs both to propose and to open."""
        if function not in self._results:
            self._results[function] = function(self)
        result: T = self._results[function]
        return result

    def at(self, path: str, split: str | None) -> "Survey":
        """The same arguments for a file or folder in this one."""
        where = fs.join(self.where, self.relative(path))
        return replace(self, where=where, paths=(path,), split=split)


@dataclass(frozen=True)
class Proposal:
    """One way to read what the survey saw."""

    #: What was found, such as "TFRecord files".
    evidence: str
    #: The paths that it accounts for, with IMAGES and MASKS. A folder stands for all that it holds.
    explains: Collection[str]
    #: The arguments of `open` that choose it among its format's proposals. "path" may be one.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it yields to any proposal that is not weak, as a guess or a less usual choice does.
    weak: bool = False
    #: Whether it leaves no doubt, as a manifest does. The formats after it are then not asked.
    final: bool = False
    #: Whether opening it only says what is wrong, so that `inspect` must not offer it.
    refuses: bool = False


class Format(Protocol):
    """What the module of a format or a layout holds."""

    #: The keys of `Request.options` that it takes. `open` refuses any other.
    OPTIONS: frozenset[str]

    def propose(self, survey: Survey) -> Iterator[Proposal]:
        """Every call of `open` asks every format, so this reads little."""

    def open_source(self, survey: Survey) -> Source:
        """Also called without a proposal, when the user names the format."""
