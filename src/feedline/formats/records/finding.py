"""Which of the files at a path are a format's shards."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from feedline.errors import FormatError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.request import MANY_FILES, Request
from feedline.formats.discovery.splits import split_word, without_split_word
from feedline.formats.discovery.survey import Proposal
from feedline.formats.images.layout import splits_beside
from feedline.formats.tfds.lookup import INFO
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_starts import first_bytes
from feedline.util.wording import some, warn

_SHARD_NUMBER = re.compile(r"(.*?)(\d+)-of-(\d+)(\D[^/]*)?")
_SIDECAR = re.compile(r"\.(idx|index|json|txt|pbtxt|md|csv|ya?ml|crc|md5|sha\d*|py|sh|log)$", re.I)
_SNIFFED = 16
# Larger files are not looked at for this, as that costs a request for each.
_LARGEST_PLACEHOLDER = 4 << 20
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1f]*")
_PLACEHOLDERS = {
    rb"version https://git-lfs": "is a Git LFS pointer. Run `git lfs pull` to fetch its content",
    rb"/annex/objects/": "is a git-annex pointer. Run `git annex get` to fetch its content",
    rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]": (
        "holds an HTML or XML page, as a server sends for an error or a login. Download it again"
    ),
}


@dataclass(frozen=True)
class ShardFinder:
    #: For messages.
    title: str
    #: Names that are shards whatever they hold, so that a damaged one is reported and not left out.
    usual_name: re.Pattern[str]
    has_usual_content: Callable[[str], bool]
    #: Whether a file of no bytes is a shard of no records.
    may_be_empty: bool = False
    #: Whether another file with a shard's name only describes that shard.
    has_sidecars: bool = True

    def propose(self, request: Request, weak: bool = False) -> Iterator[Proposal]:
        files = sorted(_candidates(request, few=True), key=lambda file: not self._is_named(file))
        named = list(filter(self._is_named, files))
        if sure := next(filter(self.has_usual_content, islice(files, _SNIFFED)), None):
            # TFDS's own description says more about its shards than they do.
            weak = weak or INFO in request.children.other_files
            # 007.parquet and 007_stats.json describe 007.tar.
            stem = _stem if len(request.files) <= MANY_FILES else _stem_without_numbers
            stems = set(map(stem, named)) if self.has_sidecars else ()
            beside = [f for f in request.few_files if stem(f).removesuffix("_stats") in stems]
            yield Proposal(f"{self.title} files", [sure, *named, *beside], weak=weak)
        elif named:
            yield Proposal(f"files named like {self.title}", named, weak=True)

    def of_split(self, request: Request, checked: bool = True) -> list[str]:
        """Unless `checked`, the caller passes the shards that are new to it to `require_shards`."""
        folder = request.folder
        if checked or not folder or len(request.files) <= MANY_FILES:
            return self._chosen(request, checked)

        def build(watch: Watch) -> Index:
            watch(folder)
            listed = replace(request)  # It lists the folder again, now that this is watched.
            return Index(facts={"names": list(map(os.path.basename, self._chosen(listed, False)))})

        index = cached_index("shard-names-1", [folder, self.title, request.split], build)
        return fs.join_each(folder, index.facts["names"])

    def _chosen(self, request: Request, checked: bool) -> list[str]:
        files = self._all(request)
        if not files:
            found = some([os.path.basename(file) for file in request.files]) or "no files"
            raise FormatError(f"{request.where} holds no {self.title} files. It has {found}.")
        strays = sorted(set(_candidates(request)) - set(files))
        lookalikes = _lookalikes(strays, files, bool(request.folder))
        wanted = set(request.files_of_split([*files, *lookalikes]))
        chosen = [file for file in files if file in wanted]
        if (doubtful := [file for file in lookalikes if file in wanted]) or checked:
            self.require_shards(chosen, doubtful)
        if request.folder:
            _require_no_gaps(request.where, chosen)
        elif strays := sorted(set(strays) - set(lookalikes)):
            warn(f"leaving out {some(strays, 3)}, which cannot be read as {self.title}")
        return chosen

    def other_splits(self, request: Request, chosen: list[str]) -> Iterator[list[str]]:
        """The files of each split that lies beside the chosen one, however that was named."""
        home = request.folder or fs.parent(chosen[0])
        files = self._all(request)
        if not request.folder and split_word(os.path.basename(chosen[0])):
            family = _family(chosen[0])
            beside = (fs.join(home, name) for name in fs.names_in(home))
            files += [file for file in beside if _family(file) == family]
        others: dict[str | None, list[str]] = {}
        for file in sorted(set(files) - set(chosen)):
            others.setdefault(split_word(os.path.basename(file)), []).append(file)
        yield from others.values()
        for folder in splits_beside(home):
            if folder != request.folder and (files := self._all(Request(folder, (folder,)))):
                yield files

    def require_shards(self, files: list[str], lookalikes: Sequence[str] = ()) -> None:
        """A file that stands in for a shard would cost all of that shard's samples."""
        fs.expect_files(files)
        small = [file for file in files if fs.size(file) <= _LARGEST_PLACEHOLDER]
        causes = dict(zip(small, fs.each(self._fault, small), strict=True))
        unreadable = f"is named like the shards beside it, but cannot be read as {self.title}"
        causes |= {file: _placeholder(file) or unreadable for file in lookalikes}
        if bad := [file for file, cause in causes.items() if cause]:
            more = f" {len(bad) - 1:,} more files are no shards either." if len(bad) > 1 else ""
            raise FormatError(
                f"{bad[0]} {causes[bad[0]]}.{more} To do without it, name the other files in a "
                "list or a glob."
            )

    def _fault(self, file: str) -> str:
        """Damage to a shard's own bytes is left to the reader, which tells the sample."""
        if not fs.size(file):
            return "" if self.may_be_empty else "is empty. Download or write it again"
        if self.has_usual_content(file) or not _is_text(file):
            return ""
        return _placeholder(file) or f"holds text, not {self.title}. Download or write it again"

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


def _candidates(request: Request, few: bool = False) -> list[str]:
    files = request.few_files if few else request.files
    if request.folder is None and len(request.files) < len(request.paths):  # Several folders.
        files = [file for path in request.paths for file in Request(path, (path,)).files]
    if len(files) == 1 and not request.folder:
        return files
    return [file for file in files if not (_SIDECAR.search(file) or has_image_suffix(file))]


def _without_numbers(file: str) -> str:
    return re.sub(r"\d+", "0", file)


def _family(file: str) -> str:
    """What the names of a dataset's shards share, whatever their split, number and checksum."""
    return re.sub(
        r"[-_.]?[0-9a-f]*\d[0-9a-f]*\b|\d+", "", without_split_word(os.path.basename(file))
    )


def _lookalikes(strays: list[str], shards: list[str], is_folder: bool) -> list[str]:
    """Of files that are no shards, those that were probably meant to be."""
    if not strays:
        return []
    stems, suffixes = set(map(_stem, shards)), set(map(_suffix, shards))
    numbered = {_without_numbers(stem) for stem in filter(_has_number, stems)}
    # A folder may hold labels.bin beside shard-007.bin. In a list or a glob, the user chose it.
    needs_number = is_folder and all(map(_has_number, stems))

    def looks_alike(file: str) -> bool:
        if _stem(file) in stems:  # It describes that shard, as 007.parquet does 007.tar.
            return False
        is_alike = _suffix(file) in suffixes
        if is_alike and (not fs.is_file(file) or _placeholder(file)):
            return True
        if needs_number and not _has_number(_stem(file)):
            return False
        if is_alike:
            if not _is_text(file):
                return True
        elif _suffix(os.path.splitext(file)[0]) in suffixes - {""}:  # a.tar.zst, a.tar.part
            return True
        return _without_numbers(_stem(file)) in numbered

    return list(filter(looks_alike, strays))


def _has_number(name: str) -> bool:
    return re.search(r"\d", name) is not None


def _stem(file: str) -> str:
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", os.path.basename(file))


def _stem_without_numbers(file: str) -> str:
    return _without_numbers(_stem(file))


def _suffix(file: str) -> str:
    return _without_numbers(os.path.splitext(file)[1])


def _is_text(file: str) -> bool:
    return _TEXT.fullmatch(first_bytes(file, 512)) is not None


def _placeholder(file: str) -> str:
    start = first_bytes(file, 512)
    return next((cause for mark, cause in _PLACEHOLDERS.items() if re.match(mark, start)), "")


def _require_no_gaps(where: str, files: list[str]) -> None:
    families: dict[tuple[str, int], set[int]] = {}
    for file in files:
        if match := _SHARD_NUMBER.fullmatch(os.path.basename(file)):
            families.setdefault((match[1], int(match[3])), set()).add(int(match[2]))
    for (prefix, total), numbers in families.items():
        if len(numbers) < total:
            pattern = os.path.join(glob.escape(where), f"{glob.escape(prefix)}*-of-*")
            raise FormatError(
                f"{where} has only {len(numbers):,} of the {total:,} shards named {prefix}*. Fetch "
                f"the others, or take those that are there with fl.open({pattern!r})."
            )
