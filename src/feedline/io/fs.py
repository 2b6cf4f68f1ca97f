"""The seam between formats and storage: `os.path`'s questions, for any kind of path.

A `Url` is text that knows its server, and a `Mounted` path is text that knows its archive. Only the
functions here, such as `join`, `resolve` and `parent`, pass that on.
"""

import contextlib
import glob as globbing
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar, cast
from urllib.parse import unquote

from feedline.errors import ArgumentError, NotFoundError
from feedline.io.mounts import Mounted, MountedEntry
from feedline.io.remote.credentials import Address, scheme_of
from feedline.io.remote.traffic import StoragePool
from feedline.io.urls.reading import open_url
from feedline.io.urls.site import Url, UrlEntry
from feedline.util.progress import progress

T = TypeVar("T")
Entry = os.DirEntry[str] | UrlEntry | MountedEntry

# The work mostly waits for storage, so it pays to have more threads than cores. Each holds at most
# three file handles.
THREADS = 16
_MOST_PENDING = 4 * THREADS


def is_url(path: str) -> bool:
    """Also for a path within an archive on a server."""
    return isinstance(unmounted(path), Url)


def is_local(path: str) -> bool:
    """Whether `os` and other libraries can follow it."""
    return not isinstance(real(path), Url | Mounted)


def real(path: str) -> str:
    """As it is stored: with the full name of each archive that it goes through."""
    return path.mount.real(path) if isinstance(path, Mounted) else path


def unmounted(path: str) -> str:
    """The same text, as a plain path on the disk or server that holds it."""
    like = path
    while isinstance(like, Mounted):
        like = like.mount.root
    return path if like is path else restored(path, like)


def extent(path: str) -> tuple[str, int]:
    """A file on a disk or server, and the offset in it at which this file's content lies.

    For a compressed member of an archive, that is a copy in the cache folder.
    """
    return path.mount.extent(path) if isinstance(path, Mounted) else (path, 0)


def affordable(items: Sequence[T], place: str, most: int) -> Sequence[T]:
    """For optional checks: all the items, or `most` of them where each would cost a request."""
    return items[:: max(-(-len(items) // most), 1)] if is_url(place) else items


def is_versioned(path: str) -> bool:
    """Whether a read fails by itself if the file has changed since it was opened."""
    return isinstance(path, Url | Mounted)


def join(folder: str, *names: str) -> str:
    if isinstance(folder, Url):
        return folder.site.url("/".join([folder, *filter(None, names)]))
    if isinstance(folder, Mounted):
        return Mounted("/".join([folder, *filter(None, names)]), folder.mount)
    return os.path.join(folder, *names)


def join_each(folder: str, names: Iterable[str]) -> list[str]:
    """As `join`, for very many names."""
    if isinstance(folder, Url | Mounted):
        return [join(folder, name) for name in names]
    start = os.path.join(folder, "")
    return [start + name for name in names]


def resolve(folder: str, relative: str) -> str:
    """The absolute path of something that a user wrote, which may hold "." and "..".

    Only a whole URL leads out of the folder's host, bucket or repository.
    """
    if isinstance(folder, Mounted):
        return restored(resolve(unmounted(folder), relative), folder)
    if not isinstance(folder, Url):
        return os.path.abspath(os.path.join(folder, relative))
    site = folder.site
    if scheme_of(relative) == site.remote.scheme:
        url, login, query = Address.of(relative)
        if login or query:
            raise ArgumentError(f"{url} cannot have a password or a query here")
        return site.url(unquote(url, errors="surrogateescape") if site.is_web else url)
    top = site.top(folder)
    inner = os.path.normpath(os.path.join(folder[len(top) :] or "/", relative))
    return site.url(f"{top}/{inner.lstrip('/')}".rstrip("/"))


def absolute(path: str) -> str:
    if isinstance(path, Mounted):
        return restored(absolute(unmounted(path)), path)
    return path.site.url(path.rstrip("/")) if isinstance(path, Url) else os.path.abspath(path)


def absolute_each(paths: Iterable[str]) -> list[str]:
    """As `absolute`, and quick where they are so already."""
    joined = "\0".join(["", *(paths := list(paths)), ""])
    is_plain = not any(odd in joined for odd in ("//", "/./", "/../", "/\0", ".\0"))
    return paths if is_plain and joined.count("\0/") == len(paths) else list(map(absolute, paths))


def parent(path: str) -> str:
    if isinstance(path, Mounted):
        return restored(parent(unmounted(path)), path)
    return path.parent if isinstance(path, Url) else os.path.dirname(path)


def common_folder(paths: Sequence[str]) -> str:
    """The deepest folder that holds them all."""
    if not paths:
        return os.sep
    # Far quicker than commonpath, and the slashes of a URL stay as they are.
    common = os.path.commonprefix(list(paths)).rpartition("/")[0]  # noqa: RUF071
    return restored(common if is_url(paths[0]) else os.path.abspath(common or "/"), paths[0])


def restored(text: str, like: str) -> str:
    """A path that was stored as plain text, on the same storage as another."""
    if isinstance(like, Mounted):
        is_below = f"{text}/".startswith(f"{like.mount.root.rstrip('/')}/")
        return Mounted(text, like.mount) if is_below else restored(text, like.mount.root)
    return like.site.url(text) if isinstance(like, Url) else str(text)


def is_dir(path: str) -> bool:
    if isinstance(path, Mounted):
        return path.mount.is_dir(path)
    return path.site.is_folder(path) if isinstance(path, Url) else os.path.isdir(path)


def is_file(path: str) -> bool:
    if isinstance(path, Mounted):
        return path.mount.is_file(path)
    return path.found() is not None if isinstance(path, Url) else os.path.isfile(path)


def exists(path: str) -> bool:
    return (
        is_file(path) or is_dir(path) if isinstance(path, Url | Mounted) else os.path.exists(path)
    )


def may_scan(folder: str) -> bool:
    return not is_local(folder) or os.access(folder, os.R_OK)


def is_unlisted(folder: str) -> bool:
    """Whether it may hold files although it lists none, as on a web server."""
    return isinstance(real(folder), Url) and not names_in(folder)


def missing(path: str, message: str) -> OSError:
    """The error for a path that was not found, which a server's refusal may explain."""
    return path.site.missing(path, message) if isinstance(path, Url) else NotFoundError(message)


def is_link(path: str) -> bool:
    return is_local(path) and os.path.islink(path)


def size(path: str) -> int:
    if isinstance(path, Mounted):
        return path.mount.size(path)
    return path.required().size if isinstance(path, Url) else os.path.getsize(path)


def stamp(path: str) -> list[int]:
    """Numbers that change when a file does, or when a folder's entries do."""
    if isinstance(path, Url):
        return path.site.stamp(path)
    if isinstance(path, Mounted):
        return path.mount.stamp(path)
    try:
        status = os.stat(path)
    except OSError:
        return [0, 0, 0, 0]
    # The change time catches tools that put the modification time back (rsync, tar, unzip).
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def identity(folder: str) -> object:
    """Equal for two paths that lead to one folder."""
    if not is_local(folder):
        return folder
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def identities_above(folder: str) -> set[object]:
    """A folder and all that contain it: a link to any of them is a loop."""
    paths = {Path(folder), Path(folder).resolve()} if is_local(folder) else set()
    return {identity(str(each)) for path in paths for each in (path, *path.parents)}


def scan(folder: str) -> contextlib.AbstractContextManager[Iterator[Entry]]:
    if isinstance(folder, Url):
        return contextlib.nullcontext(folder.site.entries(folder))
    if isinstance(folder, Mounted):
        return contextlib.nullcontext(folder.mount.entries(folder))
    return os.scandir(folder)


def is_folder_entry(entry: Entry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def names_in(folder: str) -> list[str]:
    with scan(folder) as entries:
        return sorted(entry.name for entry in entries)


def glob(folder: str, pattern: str) -> list[str]:
    """The matches below a folder, relative to it."""
    if isinstance(folder, Url | Mounted):
        return list(dict.fromkeys(filter(None, _matches(folder, pattern.split("/")))))
    return globbing.glob(pattern, root_dir=folder or None, recursive=True)


def open_file(
    path: str, blocks_ahead: int = 0, opener: Callable[[str, str], IO[bytes]] = open
) -> IO[bytes]:
    """`blocks_ahead` large reads are in flight in a pass over an object. `opener` opens a file."""
    if isinstance(path := real(path), Mounted):
        return path.mount.open_file(path, blocks_ahead)
    return open_url(path, blocks_ahead) if isinstance(path, Url) else opener(path, "rb")


def read_at(file: IO[bytes], offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def read_start(path: str, count: int) -> bytes:
    """The start of a file, or nothing where it is no regular file."""
    if not is_file(path):
        return b""
    if isinstance(path, Mounted):
        return path.mount.read_start(path, count)
    with open_file(path) as file:
        return file.read(count)


def read_bytes(path: str) -> bytes:
    with open_file(path, blocks_ahead=4) as file:
        return file.read()


def expect_tree(folder: str) -> None:
    """Everything below a folder will be asked about, which one listing answers."""
    if is_url(folder) and isinstance(folder := real(folder), Url):
        folder.site.list_tree(folder)


def expect_files(paths: Sequence[str]) -> None:
    """These will be asked about, which a server answers faster together."""
    if paths and isinstance(paths[0], Url):
        each(is_file, paths[0].site.still_unknown(paths))


def expect_names(folder: str, names: Sequence[str]) -> None:
    """The same for names that are yet to be resolved."""
    if isinstance(folder, Url):
        expect_files([resolve(folder, name) for name in names])


def assume_folder(path: str, is_sure: bool, markers: Iterable[str]) -> None:
    """For a web server that lists no folders. A file named in `markers` shows that this is one."""
    unknown = isinstance(path, Url) and path.site.is_web and not exists(path)
    if unknown and (is_sure or any(is_file(join(path, marker)) for marker in markers)):
        cast(Url, path).site.assume_folder(path)


def each(work: Callable[[str], T], paths: Sequence[str]) -> Iterable[T]:
    """A small job for each path: lazily in turn on a disk, and side by side on a server."""
    if len(paths) > 1 and is_url(paths[0]):
        return list(in_parallel("Reading", work, paths))
    return map(work, paths)


def in_parallel(description: str, work: Callable[[str], T], paths: Sequence[str]) -> Iterator[T]:
    with (
        StoragePool(THREADS, "feedline-index") as pool,
        progress(description, len(paths)) as advance,
    ):
        # Only a few at a time, since there may be many paths, and results may be large.
        tasks = (pool.submit(work, path) for path in paths)
        pending = deque(islice(tasks, _MOST_PENDING))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(tasks, 1))
            advance(1)
            yield result


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    """As Python's `glob` with `recursive=True`; hidden names are the caller's to leave out."""
    part, rest = parts[0], parts[1:]
    if not part:  # A pattern that ends in a slash.
        yield from _matches(folder, rest) if rest else [""]
        return
    if parts == ["**"]:
        yield from ["", *_matches(folder, ["**", "*"])]
        return
    if part == "**":
        expect_tree(folder)
        yield from _matches(folder, rest)
        names, rest = names_in(folder), parts
    elif re.search(r"[*?[]", part):
        names = [name for name in names_in(folder) if fnmatchcase(name, part)]
    else:
        names = [part] if is_dir(inner := join(folder, part)) or is_file(inner) else []
    for name in names:
        if not rest:
            yield name
        elif is_dir(inner := join(folder, name)):
            yield from (f"{name}/{match}" for match in _matches(inner, rest))
