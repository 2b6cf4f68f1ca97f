"""The cache folder: where its entries lie, how they are written and named, and who may read them.

Only its user may, unless the folder is marked as shared. A cache holds copies of images and their
names, and the files that they came from may be private.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from feedline.io import fs
from feedline.io.urls.site import Url

#: A file of this name leaves the permissions of all below its folder to the umask.
SHARED = "feedline-shared"
#: The subfolders of a cache folder, and what an entry of each is.
SECTIONS = {
    "samples": "samples",
    "indexes": "dataset index",
    "unpacked": "unpacked copy",
    "downloads": "samples from object storage",
    "uploads": "shards of a store on their way to a URL",
}
#: An entry is named after a digest. A suffix is that of its lock, its label or its draft.
ENTRY = re.compile(r"([a-z-]+-\d+-)?[0-9a-f]{32}((\.renewal)?\.lock|\.about|\.[0-9a-f]{8}\.part)?")
#: Left free, so that the cache never fills a disk.
RESERVE = 256 << 20
_OTHERS = 0o077


def cache_folder() -> Path:
    if chosen := os.environ.get("FEEDLINE_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("feedline")


def cache_folder_for(path: str) -> Path:
    """Where the samples of a file or an object are kept, which `open` lets a user choose."""
    path = fs.unmounted(path)
    return (isinstance(path, Url) and path.site.remote.cache_dir) or cache_folder()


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


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes away from a cache entry, where the folder allows a lock."""
    from filelock import FileLock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            make_folder(path.parent)
            stack.enter_context(FileLock(f"{path}.lock"))
        yield


@contextlib.contextmanager
def written_atomically(path: Path, mode: int | None = None) -> Iterator[IO[bytes]]:
    """A file that appears under `path` complete or not at all."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    try:
        with open(
            draft, "wb", opener=functools.partial(os.open, mode=mode or file_mode(path))
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def label(entry: Path, text: str) -> None:
    """Notes what an entry holds, for `feedline cache list`. An entry may have several labels."""
    if text not in labels(entry):
        opener = functools.partial(os.open, mode=file_mode(entry))
        with contextlib.suppress(OSError), open(f"{entry}.about", "ab", opener=opener) as file:
            file.write(os.fsencode(text) + b"\0")


def labels(entry: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return os.fsdecode(Path(f"{entry}.about").read_bytes()).split("\0")[:-1]
    return []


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
