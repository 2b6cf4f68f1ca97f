"""From what the user typed to the files it means."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from feedline.errors import ArgumentError
from feedline.io import fs
from feedline.io.archives.folders import into_archives
from feedline.io.urls.site import Url
from feedline.io.urls.typed import shown

MAX_GLOBS = 10_000

_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_CLUTTER |= {"lost+found", "system volume information", "icon\r"}
_GLOB = re.compile(r"[*?[]")
_NAMES_AT_ONCE = 256
_WITH_BUCKETS = ("s3", "s3a", "gs", "gcs")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
#: The first file that `prepare` writes in a store's folder.
STORE_LOCK = ".feedline-lock"


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_new_store(folder: str) -> bool:
    """Until its manifest is written, a store holds only hidden files, but it is no empty class."""
    return fs.is_local(folder) and fs.is_file(fs.join(folder, STORE_LOCK))


def expand(pattern: str) -> list[str]:
    """The absolute paths that a path, brace pattern or glob names. A path that exists wins."""
    if "\0" in pattern:
        raise ArgumentError("this is a file's content, not a path. from_arrays takes such bytes.")
    if fs.exists(pattern := into_archives(pattern)):
        return [fs.absolute(pattern)]
    folder, rest = _existing_start(pattern)
    found: dict[str, None] = {}
    globs, names = 0, _expand_braces(rest)
    while some_names := list(islice(names, _NAMES_AT_ONCE)):
        fs.expect_files([fs.join(folder, name) for name in some_names if not _GLOB.search(name)])
        for name in some_names:
            if fs.exists(path := fs.join(folder, name)):
                found[path] = None
            elif _GLOB.search(name):
                if (globs := globs + 1) > MAX_GLOBS:
                    raise ArgumentError(f"{pattern} stands for more than {MAX_GLOBS:,} globs")
                found.update(dict.fromkeys(_glob(folder, name)))
            else:  # One shard missing from a numbered range must not pass unnoticed.
                raise _missing(path, f"{shown(path)} does not exist", one_of_many=name != rest)
    if not found:
        raise _missing(pattern, f"no file matches {shown(pattern)}")
    return fs.absolute_each(found)


def expand_all(patterns: Sequence[str]) -> list[str]:
    fs.expect_files(patterns)
    return [path for pattern in patterns for path in expand(pattern)]


def _missing(path: str, message: str, one_of_many: bool = False) -> OSError:
    if one_of_many or not isinstance(path, Url):
        return fs.missing(path, message)
    site = path.site
    if site.is_web:
        return site.missing(
            path,
            f"{message}. If the server lists no folders, name the files, in a list or with "
            "braces: shard-{000..099}.tar.",
        )
    bucket = site.url("/".join(path.split("/")[:3]))
    if site.remote.scheme in _WITH_BUCKETS and not fs.is_dir(bucket):
        message += f": there is no bucket {os.path.basename(bucket)!r}"
    return site.missing(path, message)


def _existing_start(pattern: str) -> tuple[str, str]:
    """Splits off the leading folders that exist, whose brackets and braces are plain text."""
    folder = fs.parent(pattern)
    if isinstance(pattern, Url):  # Each question is a request.
        while re.search(r"[*?[{]", folder) and not fs.is_dir(folder):
            folder = fs.parent(folder)
    else:
        while folder and not fs.is_dir(folder):
            folder = fs.parent(folder)
    return folder, pattern[len(folder) :].lstrip(os.sep)


def _expand_braces(pattern: str) -> Iterator[str]:
    match = _BRACES.search(pattern)
    if match is None:
        yield pattern
        return
    first, last, listed = match.groups()
    choices: Iterable[str]
    if listed is None:
        choices = (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1))
    else:
        choices = listed.split(",")
    for choice in choices:
        yield from _expand_braces(pattern[: match.start()] + choice + pattern[match.end() :])


def _glob(folder: str, pattern: str) -> list[str]:
    matches = fs.glob(folder, pattern)
    typed = set(pattern.split(os.sep))
    return [
        fs.join(folder, match)
        for match in sorted(matches, key=lambda match: match.split(os.sep))
        if not any(is_clutter(part) and part not in typed for part in match.split(os.sep))
    ]
