"""From what the user typed to the files it means."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from feedline.errors import ArgumentError, NotFoundError

MAX_GLOBS = 10_000

_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_CLUTTER |= {"lost+found", "system volume information", "icon\r"}
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in _CLUTTER


def expand(pattern: str) -> list[str]:
    """The absolute paths that a path, brace pattern or glob names. A path that exists wins."""
    if "\0" in pattern:
        raise ArgumentError("this is a file's content, not a path. from_arrays takes such bytes.")
    pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)]
    if "://" in pattern:
        raise NotFoundError(f"{pattern} is a URL. Copy the data to this machine, or mount it.")
    folder, rest = _existing_start(pattern)
    found: dict[str, None] = {}
    globs = 0
    for name in _expand_braces(rest):
        if os.path.exists(path := os.path.join(folder, name)):
            found[path] = None
        elif re.search(r"[*?[]", name):
            if (globs := globs + 1) > MAX_GLOBS:
                raise ArgumentError(f"{pattern} stands for more than {MAX_GLOBS:,} globs")
            found.update(dict.fromkeys(_glob(folder, name)))
        else:  # One shard missing from a numbered range must not pass unnoticed.
            raise NotFoundError(f"{path} does not exist")
    if not found:
        raise NotFoundError(f"no file matches {pattern}")
    return [os.path.abspath(path) for path in found]


def expand_all(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in expand(pattern)]


def _existing_start(pattern: str) -> tuple[str, str]:
    """Splits off the leading folders that exist, whose brackets and braces are plain text."""
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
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
    matches = glob.glob(pattern, root_dir=folder or None, recursive=True)
    typed = set(pattern.split(os.sep))
    return [
        os.path.join(folder, match)
        for match in sorted(matches, key=lambda match: match.split(os.sep))
        if not any(is_clutter(part) and part not in typed for part in match.split(os.sep))
    ]
