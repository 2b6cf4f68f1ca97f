"""Files beside a dataset that name its classes, such as classes.txt."""

import json
import re
from collections.abc import Iterable, Iterator

from feedline.data.classes import HEADING, read_names, read_text
from feedline.errors import FormatError
from feedline.formats.discovery.listing import children, has_image_suffix
from feedline.io import fs
from feedline.io.cache.indexes import Watch

CLASS_LIST = re.compile(
    r"(_?classes|(class|label|category)[-_ ]?(names?|list|map|index)|categories.*|label.*map"
    r"|labels|names|synsets|wnids)\.(txt|names|json|csv)",
    re.IGNORECASE,
)
_NUMBERED_LINES = (
    re.compile(r"(?P<number>[0-9]{1,9})[\s,;:]+(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)[\s,;:]+(?P<number>[0-9]{1,9})"),
)
_LARGEST_LIST = 8 << 20


def class_lists(folders: Iterable[str], watch: Watch) -> Iterator[tuple[str, ...]]:
    """The names in each such file, in label order. Where numbers start at 1, "unused" is first."""
    for folder in filter(fs.may_scan, dict.fromkeys(folders)):
        watch(folder)
        for name in filter(CLASS_LIST.fullmatch, children(folder).other_files):
            watch(path := fs.join(folder, name))
            try:
                names = _read(path) if fs.size(path) <= _LARGEST_LIST else []
            except (FormatError, ValueError, RecursionError):
                continue
            if names and not any(map(has_image_suffix, re.split(r"[\s,;]", " ".join(names[:3])))):
                # Places and SUN write "/a/attic".
                yield tuple(re.sub(r"^/(\w/)?", "", name.strip('"')) for name in names)


def _read(path: str) -> list[str]:
    if path.lower().endswith(".json"):
        stored = json.loads(read_text(path))
        if isinstance(stored, dict):
            return _numbered([f"{key} {value}" for key, value in stored.items()])
        is_list = isinstance(stored, list) and all(isinstance(name, str) for name in stored)
        return stored if is_list else []
    lines = list(read_names(path))
    if numbered := _numbered(lines) or _numbered(lines[1:]):
        return numbered
    is_plain = lines and not HEADING.fullmatch(lines[0]) and not path.lower().endswith(".csv")
    return lines if is_plain and not all(map(str.isdigit, lines)) else []


def _numbered(lines: list[str]) -> list[str]:
    for pattern in _NUMBERED_LINES:
        names = {int(m["number"]): m["name"] for m in map(pattern.fullmatch, lines) if m}
        for first in (0, 1):
            if len(lines) > 1 and sorted(names) == list(range(first, first + len(lines))):
                return ["unused"] * first + [names[number] for number in sorted(names)]
    return []
