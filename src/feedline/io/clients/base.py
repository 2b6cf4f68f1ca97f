"""What a client does, and the one for any fsspec file system. Others know more, and ask less."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import IO, Any, NamedTuple, TypeVar

from feedline.io.remote.failures import Changed

T = TypeVar("T")

_VERSION_KEYS = ["generation", "ETag", "etag", "mtime", "LastModified", "last_modified"]
_VERSION_KEYS += ["modificationTime", "modified", "updated", "sha", "hex", "created"]
_DOWNLOAD_STEP = 16 << 20


class Entry(NamedTuple):
    """An object or folder. `url` holds no credentials and ends in no slash."""

    url: str
    #: -1 for a name in a listing that tells no more.
    size: int = 0
    #: Changes when the content does. Empty where the storage has no such thing.
    version: str = ""
    is_folder: bool = False
    #: Its ranges cannot be trusted, since it is served compressed, or without a size or a version.
    needs_copy: bool = False


class Page(NamedTuple):
    entries: list[Entry]
    #: What asks for the next page, if there is one.
    token: str | None = None


class Client(ABC):
    """One attempt at each request, on fsspec's event loop and in one process."""

    #: How many requests may be under way.
    concurrency = 16

    def __init__(self) -> None:
        from feedline.io.remote.retries import Retrier

        self.retrier = Retrier(self.concurrency)

    @abstractmethod
    async def info(self, url: str) -> Entry: ...

    @abstractmethod
    async def page(self, url: str, deep: bool, token: str | None) -> Page:
        """What lies directly in a folder. If `deep`, it may give every object below it instead."""

    @abstractmethod
    async def read(self, entry: Entry, start: int, end: int) -> bytes: ...

    async def download(self, entry: Entry, file: IO[bytes]) -> str:
        """Writes the whole object as it is served, and tells how that is compressed."""
        entry = entry._replace(size=(await self.info(entry.url)).size)
        for start in range(0, entry.size, _DOWNLOAD_STEP):
            file.write(await self.read(entry, start, min(start + _DOWNLOAD_STEP, entry.size)))
        if file.tell() != entry.size:
            raise ConnectionError(f"{file.tell():,} of {entry.size:,} bytes arrived")
        return ""

    async def upload(self, path: str, url: str) -> None:
        raise OSError("this storage can only be read")

    async def move(self, url: str, to: str) -> None:
        raise OSError("this storage can only be read")

    async def remove(self, url: str) -> None:
        raise OSError("this storage can only be read")


class FsspecClient(Client):
    def __init__(self, kind: Any, options: Mapping[str, Any]) -> None:
        super().__init__()
        # A remembered listing would hide that an object has changed.
        self.fs = kind(**{**options, "skip_instance_cache": True, "use_listings_cache": False})

    async def info(self, url: str) -> Entry:
        return self.entry(url, await self.call("info", url))

    async def page(self, url: str, deep: bool, token: str | None) -> Page:
        self.fs.invalidate_cache()
        if deep:
            found = (await self.call("find", url, detail=True)).values()
        else:
            found = await self.call("ls", url, detail=True)
        folder = self.fs._strip_protocol(url).rstrip("/") + "/"
        names = ((info["name"], info) for info in found if info["name"].startswith(folder))
        return Page(
            [
                self.entry(f"{url}/{name[len(folder) :]}".rstrip("/"), info)
                for name, info in names
                # Consoles mark a folder with an empty object whose name ends in a slash.
                if name != folder and not (name.endswith("/") and info["type"] == "file")
            ]
        )

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        data: bytes = await self.call("cat_file", entry.url, start=start, end=end)
        now = await self.info(entry.url)  # After the read, so that no change slips between.
        require_same(entry, now.size, now.version)
        return data

    async def upload(self, path: str, url: str) -> None:
        await self.call("put_file", path, url)

    async def move(self, url: str, to: str) -> None:
        if self.fs.async_impl:
            await self.call("cp_file", url, to)
            await self.remove(url)
        else:
            await self.call("mv", url, to)

    async def remove(self, url: str) -> None:
        await self.call("rm_file", url)

    def entry(self, url: str, info: Mapping[str, Any]) -> Entry:
        if info["type"] == "directory":
            return Entry(url, is_folder=True)
        version = self.version(info)
        return Entry(url, info["size"], version, needs_copy=bool(info["size"]) and not version)

    def version(self, info: Mapping[str, Any]) -> str:
        found: Any = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
        # Some give a time as a number in listings and as a datetime elsewhere.
        return str(found.timestamp() if hasattr(found, "timestamp") else found).strip('"')

    async def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        if self.fs.async_impl:
            return await getattr(self.fs, f"_{method}")(*arguments, **options)
        return await in_thread(lambda: getattr(self.fs, method)(*arguments, **options))


def require_same(entry: Entry, size: int | None, version: str | None) -> None:
    """None stands for what a reply does not tell."""
    if size not in (None, entry.size) or (entry.version and version not in (None, entry.version)):
        raise Changed


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, a stuck call does not hold up the program's end."""
    import asyncio

    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="feedline-storage", daemon=True).start()
    return await asyncio.wrap_future(future)
