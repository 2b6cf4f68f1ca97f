"""Who may read a cache folder: its user alone, unless the folder is marked as shared.

A cache holds copies of images and their names, and the files that they came from may be private.
"""

import contextlib
import functools
import os
import re
from pathlib import Path

#: A file of this name leaves the permissions of all below its folder to the umask.
SHARED = "feedline-shared"
#: The subfolders of a cache folder, and what an entry of each is.
SECTIONS = {
    "samples": "samples",
    "choices": "choice",
    "indexes": "dataset index",
    "unpacked": "unpacked copy",
    "downloads": "samples from object storage",
    "uploads": "shards of a store on their way to a URL",
}
#: An entry is named after a digest. A suffix is that of its lock or its draft.
ENTRY = re.compile(r"([a-z-]+-\d+-)?[0-9a-f]{32}((\.renewal)?\.lock|\.[0-9a-f]{8}\.part)?")
_OTHERS = 0o077


def section(cache: Path, name: str) -> Path:
    """A subfolder of a cache folder, which is first closed to other users if it was left open."""
    for own in SECTIONS:
        with contextlib.suppress(OSError):
            if (status := (cache / own).stat()).st_mode & _OTHERS:
                _close(cache / own, status.st_ctime_ns)
    return cache / name


def make_folder(folder: Path) -> None:
    folder.mkdir(0o777 if _is_shared(folder) else 0o700, parents=True, exist_ok=True)


def file_mode(path: Path) -> int:
    return 0o666 if _is_shared(path) else 0o600


def _is_shared(path: Path) -> bool:
    for folder in path.absolute().parents:
        with contextlib.suppress(OSError):
            # In a folder such as /tmp, anyone could have left the file.
            if (folder / SHARED).lstat().st_uid == folder.stat().st_uid:
                return True
    return False


@functools.lru_cache(64)
def _close(folder: Path, change_time: int) -> None:
    """A folder that also holds other files is the user's own, and keeps its permissions."""
    if _is_shared(folder):
        return
    names = os.listdir(folder)
    entries = [folder / name for name in names if ENTRY.fullmatch(name)]
    for path in [folder, *entries] if 0 < len(entries) == len(names) else entries:
        with contextlib.suppress(OSError):
            if (status := path.lstat()).st_uid == os.geteuid() and not path.is_symlink():
                path.chmod(status.st_mode & 0o7777 & ~_OTHERS)
