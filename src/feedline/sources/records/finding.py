"""Which of the files at a path are a format's shards."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from feedline.errors import FormatError
from feedline.sources import fs
from feedline.sources.folder_layout import splits_beside
from feedline.sources.listing import has_image_suffix
from feedline.sources.request import Match, Request
from feedline.sources.splits import split_word
from feedline.sources.tfds_lookup import INFO
from feedline.sources.wording import some, warn

_SHARD_NUMBER = re.compile(r"(.*?)(\d+)-of-(\d+)(\D[^/]*)?")
_SIDECAR = re.compile(r"\.(idx|index|json|txt|pbtxt|md|csv|ya?ml|crc|md5|sha\d*|py|sh|log)$", re.I)
_SNIFFED = 16


@dataclass(frozen=True)
class ShardFinder:
    #: For messages.
    title: str
    #: Names that are shards whatever they hold, so that a damaged one is reported and not left out.
    usual_name: re.Pattern[str]
    has_usual_content: Callable[[str], bool]

    def recognises(self, request: Request) -> Match:
        files = sorted(_candidates(request), key=lambda file: not self._is_named(file))
        if any(map(self.has_usual_content, islice(files, _SNIFFED))):
            # TFDS's own description says more about its shards than they do.
            return Match.MAYBE if INFO in request.children.other_files else Match.YES
        return Match.MAYBE if files and self._is_named(files[0]) else Match.NO

    def of_split(self, request: Request) -> list[str]:
        files = self._all(request)
        if not files:
            found = some([os.path.basename(file) for file in request.files]) or "no files"
            raise FormatError(f"{request.where} holds no {self.title} files. It has {found}.")
        if not request.folder and (strays := sorted(set(_candidates(request)) - set(files))):
            warn(f"leaving out {some(strays, 3)}, which cannot be read as {self.title}")
        chosen = request.files_of_split(files)
        if request.folder:
            _require_no_gaps(request.where, chosen)
        return chosen

    def other_splits(self, request: Request, chosen: list[str]) -> Iterator[list[str]]:
        """The files of each split that lies beside the chosen one."""
        own, others = set(chosen), dict[str | None, list[str]]()
        for file in self._all(request):
            if file not in own:
                others.setdefault(split_word(os.path.basename(file)), []).append(file)
        yield from others.values()
        for folder in splits_beside(request.folder) if request.folder else []:
            if folder != request.folder and (files := self._all(Request(folder, (folder,)))):
                yield files

    def _is_named(self, file: str) -> bool:
        return self.usual_name.search(os.path.basename(file)) is not None

    def _all(self, request: Request) -> list[str]:
        files = _candidates(request)
        if len(files) == 1 and not request.folder:
            return files
        unnamed = [file for file in files if not self._is_named(file)]
        sniffed = zip(unnamed, fs.each(self.has_usual_content, unnamed), strict=True)
        sure = set(files) - {file for file, is_usual in sniffed if not is_usual}
        # A file that is numbered like a shard is one too, however it begins.
        families = {_without_numbers(file) for file in sure} if len(sure) < len(files) else set()
        return [file for file in files if file in sure or _without_numbers(file) in families]


def _candidates(request: Request) -> list[str]:
    files = request.files
    if request.folder is None and len(files) < len(request.paths):  # Several folders.
        files = [file for path in request.paths for file in Request(path, (path,)).files]
    if len(files) == 1 and not request.folder:
        return files
    return [file for file in files if not (_SIDECAR.search(file) or has_image_suffix(file))]


def _without_numbers(file: str) -> str:
    return re.sub(r"\d+", "0", file)


def _require_no_gaps(where: str, files: list[str]) -> None:
    families: dict[tuple[str, int], int] = {}
    for file in files:
        if match := _SHARD_NUMBER.fullmatch(os.path.basename(file)):
            family = (match[1], int(match[3]))
            families[family] = families.get(family, 0) + 1
    for (prefix, total), count in families.items():
        if count < total:
            pattern = os.path.join(glob.escape(where), f"{glob.escape(prefix)}*-of-*")
            raise FormatError(
                f"{where} has only {count:,} of the {total:,} shards named {prefix}*. Copy the "
                f"others, or take those that are there with fl.open({pattern!r})."
            )
