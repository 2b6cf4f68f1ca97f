"""What lies in the cache folder, and removing it. Files of other programs are left alone."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from feedline.io.cache.folder import ENTRY, SECTIONS, labels

#: Starts the name of a profile's folder, which stays only if its process is killed. It is hidden,
#: so that it is no part of a dataset in which it lies.
PROFILE_PREFIX = ".feedline-profile-"

_DIGEST, _DRAFT = "[0-9a-f]{32}", r"\.[0-9a-f]{8}\.part"
# Others name files after digests too. So an entry that is a file is known by how it starts,
_STARTS = {
    "samples": re.compile(rb"feedline cache \d"),
    "indexes": re.compile(rb"feedline index \d"),
}
# and one that is a folder by the paths in it.
_PATHS = {
    "unpacked": re.compile(
        rf"download\.lock|{_DIGEST}/(stream|whole|decoded|{_DIGEST}-\d+)(\.lock|{_DRAFT})?"
    ),
    "downloads": re.compile(rf"size|datasets/{_DIGEST}|[0-9a-f]{{2}}/[0-9a-f]{{16}}-\d+-\d+"),
    "uploads": re.compile(r"job|\.feedline-lock|\.feedline-unfinished/data-\d+-of-\d+\.tfrecord.*"),
}
_PROFILE = re.compile(r"\.?feedline-profile-\w{8}")  # tempfile adds eight characters.


class Entry(NamedTuple):
    name: str
    kind: str
    size: int
    about: str
    path: Path


def entries(folder: Path) -> list[Entry]:
    return list(_files_by_entry(folder))


def clear(folder: Path, names: list[str]) -> list[Entry]:
    """Removes the entries whose name starts with one of `names`, or all if there is none."""
    found = _files_by_entry(folder)
    removed = [entry for entry in found if not names or entry.name.startswith(tuple(names))]
    for entry in removed:
        for file in [*found[entry], Path(f"{entry.path}.about")]:
            file.unlink(missing_ok=True)
        for inner in sorted(entry.path.glob("**/"), reverse=True):
            with contextlib.suppress(OSError):  # It holds something that is not ours.
                inner.rmdir()
    return removed


def _files_by_entry(folder: Path) -> dict[Entry, list[Path]]:
    found = {
        _entry(path, kind, files): files
        for section, kind in SECTIONS.items()
        for path in sorted((folder / section).glob("*"))
        if ENTRY.fullmatch(path.name) and (files := _own_files(path, section))
    }
    for path in sorted(folder.glob("*feedline-profile-*")):
        if _is_profile(path):
            files = [file for file in path.rglob("*") if file.is_file()]
            found[_entry(path, "a profile's files", files)] = files
    return found


def _is_profile(path: Path) -> bool:
    if not (_PROFILE.fullmatch(path.name) and path.is_dir() and not path.is_symlink()):
        return False
    return all(re.fullmatch(r"strategy-\d+", own.name) for own in path.iterdir())


def _own_files(path: Path, section: str) -> list[Path]:
    if section in _PATHS:
        return _files_below(path, _PATHS[section])
    with contextlib.suppress(OSError), path.open("rb") as file:
        if path.suffix == ".part" or _STARTS[section].match(file.read(64)):
            return [path]
    return []


def _files_below(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    paths = [] if folder.is_symlink() else folder.rglob("*")
    return [p for p in paths if pattern.fullmatch(str(p.relative_to(folder))) and p.is_file()]


def _entry(path: Path, kind: str, files: list[Path]) -> Entry:
    size = sum(file.stat().st_size for file in files)
    return Entry(path.name, kind, size, ", ".join(labels(path)), path)
