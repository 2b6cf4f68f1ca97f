"""Storage whose connections serve one request at a time, and so are kept in a pool."""

import contextlib
import posixpath
import time
import weakref
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple, Protocol, TypeVar
from urllib.parse import unquote, urlsplit

from feedline.io.clients.base import Client, Entry, Page, in_thread, require_same
from feedline.io.remote.credentials import Address, host_of
from feedline.util.forks import Process, this_process

T = TypeVar("T")

# A whole second, and the tick of the clock that dates files.
_SETTLED_SECONDS = 1.02


class Status(NamedTuple):
    #: -1 where a listing does not tell what this is, as for a link.
    size: int = -1
    #: In whole seconds since 1970.
    modified: int | None = None
    is_folder: bool = False


class Connection(Protocol):
    """Paths are absolute. What is missing or forbidden raises the built-in error for that."""

    def status(self, path: str) -> Status: ...

    def children(self, path: str) -> dict[str, Status]: ...

    def read(self, path: str, start: int, end: int) -> bytes: ...

    def write(self, path: str, file: IO[bytes]) -> None: ...

    def make_folder(self, path: str) -> None: ...

    def replace(self, source: str, path: str) -> None: ...

    def remove(self, path: str) -> None: ...

    def close(self) -> None: ...


def login_options(address: Address) -> dict[str, Any]:
    """What a URL says about its server, under the names that fsspec gives these options."""
    parts = urlsplit(address.url)
    user, _, password = address.login[:-1].partition(":")
    names = {"username": unquote(user or parts.username or ""), "password": unquote(password)}
    return {k: v for k, v in (names | {"host": parts.hostname, "port": parts.port}).items() if v}


class PooledClient(Client):
    #: Servers allow one user few connections.
    concurrency = 4

    def __init__(
        self, connect: Callable[[Mapping[str, Any]], Connection], options: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self._connect, self._options = connect, options
        self._idle: list[Connection] = []
        weakref.finalize(self, _close_all, self._idle, this_process())

    async def info(self, url: str) -> Entry:
        status = await self._call(lambda link: link.status(_path(url)))
        await _settled([status])
        return _entry(url, status)

    async def page(self, url: str, deep: bool, token: str | None) -> Page:
        found = await self._call(lambda link: link.children(_path(url)))
        await _settled(list(found.values()))
        return Page([_entry(f"{url}/{name}", status) for name, status in found.items()])

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        def read(link: Connection) -> tuple[bytes, Status]:
            # The status comes after the read, so that no change slips between.
            return link.read(path := _path(entry.url), start, end), link.status(path)

        data, status = await self._call(read)
        require_same(entry, status.size, _entry(entry.url, status).version)
        return data

    async def upload(self, path: str, url: str) -> None:
        with open(path, "rb") as file:
            await self._call(lambda link: _write(link, _path(url), file))

    async def move(self, url: str, to: str) -> None:
        await self._call(lambda link: link.replace(_path(url), _path(to)))

    async def remove(self, url: str) -> None:
        await self._call(lambda link: link.remove(_path(url)))

    async def _call(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            try:
                link = self._idle.pop()
            except IndexError:
                link = self._connect(self._options)
            try:
                result = work(link)
            except (FileNotFoundError, PermissionError):
                self._idle.append(link)
                raise
            except BaseException:
                # The others have probably been idle for too long as well.
                _close_all(self._idle, this_process())
                _close_all([link], this_process())
                raise
            self._idle.append(link)
            return result

        return await in_thread(run)


def _path(url: str) -> str:
    return url.partition("://")[2].removeprefix(host_of(url)) or "/"


def _entry(url: str, status: Status) -> Entry:
    if status.is_folder:
        return Entry(url, is_folder=True)
    version = "" if status.modified is None else str(status.modified)
    return Entry(url, status.size, version, needs_copy=status.size > 0 and not version)


async def _settled(found: list[Status]) -> None:
    """Waits out the second of the last change, in which another would leave no trace."""
    import asyncio

    now = time.time()
    times = [each.modified or 0 for each in found if not each.is_folder]
    last = max((modified for modified in times if modified <= now), default=0)
    await asyncio.sleep(max(last + _SETTLED_SECONDS - now, 0))


def _write(link: Connection, path: str, file: IO[bytes]) -> None:
    """Under a hidden name at first, so that the file appears whole or not at all."""
    folder, name = posixpath.split(path)
    _make_folders(link, folder)
    link.write(draft := posixpath.join(folder, f".{name}.part"), file)
    link.replace(draft, path)


def _make_folders(link: Connection, path: str) -> None:
    try:
        link.status(path)
    except FileNotFoundError:
        if (parent := posixpath.dirname(path)) == path:
            raise
        _make_folders(link, parent)
        with contextlib.suppress(OSError):  # Another writer was first. If not, the write says why.
            link.make_folder(path)


def _close_all(links: list[Connection], process: Process) -> None:
    """A forked child leaves its parent's connections alone."""
    with contextlib.suppress(IndexError):
        while process.is_current:
            link = links.pop()
            with contextlib.suppress(Exception):
                link.close()
