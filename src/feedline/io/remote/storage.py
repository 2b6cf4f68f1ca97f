"""A handle on one fsspec file system, with retries, version checks and errors that hold no keys."""

import contextlib
import itertools
import os
import re
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from feedline.errors import (
    ArgumentError,
    ClosedError,
    FeedlineError,
    MissingExtraError,
    StorageError,
)
from feedline.io.clients.base import Client, Entry, FsspecClient
from feedline.io.clients.pooled import PooledClient, login_options
from feedline.io.remote import failures
from feedline.io.remote.credentials import (
    Address,
    AddressBook,
    by_origin,
    host_of,
    kind_of,
    names_a_server,
    redacted,
    scheme_of,
)
from feedline.io.remote.traffic import count, outcome, traffic
from feedline.util.forks import PerProcess, kept_in_children

if TYPE_CHECKING:
    import asyncio

__all__ = ["Denied", "Entry", "NoFile", "Remote", "UnexpectedEncoding"]

T = TypeVar("T")
U = TypeVar("U")

#: For each kind of storage that has a client of its own, the extra that installs its library.
EXTRAS = {"s3": "s3", "gs": "gcs", "https": "http", "hf": "hf", "sftp": "sftp"}
_LONGEST_CAUSE = 300
# Linux follows 40 links in one path, and calls what lies deeper missing.
_DEEPEST = 32
_connecting = PerProcess[threading.Lock]()


class Remote:
    """Thread-safe and fork-safe. A pickle holds the credentials, as a worker needs them.

    Pass each URL that the user typed through `addresses.adopt`; every method takes and gives URLs
    without credentials. Every failure is a StorageError.
    """

    #: As `open` was given them. Either turns the disk cache on.
    cache_dir: Path | None = None
    cache_budget: int | None = None

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        """For the storage that `url` lies in. It makes no request."""
        if not isinstance(storage_options, Mapping | None):
            kind = type(storage_options).__name__
            raise ArgumentError(f"storage_options must be a dict, not a {kind}")
        self.scheme = scheme_of(url) or ""
        self._options = dict(storage_options or {})
        self._first = Address.of(url)
        self.addresses = AddressBook()
        self._client = PerProcess[Client]()
        self.addresses.adopt(url)
        #: The suffixes of objects that were found compressed only when they were read.
        self._encoded: set[str] = set()

    def __repr__(self) -> str:
        return f"Remote({self._first.url!r})"

    @property
    def keeps_downloads(self) -> bool:
        return self.cache_dir is not None or self.cache_budget is not None

    @property
    def endpoint(self) -> str:
        """What tells this storage from another that has the same URLs."""
        options = self._options
        chosen = options.get("endpoint_url") or options.get("endpoint") or options.get("host")
        chosen = chosen or (options.get("client_kwargs") or {}).get("endpoint_url")
        return Address.of(str(chosen or "")).url

    def info(self, url: str) -> Entry | None:
        """None where there is neither an object nor a folder."""
        return self._run(self._info(url))

    def children(self, url: str, is_listed: bool = False) -> list[Entry]:
        """The objects and folders directly in a folder, sorted.

        None of either if it is missing, unless a server has said that it `is_listed`.
        """
        return sorted(self._run(self._list(url, False, depth=is_listed)))

    def walk(self, url: str, advance: Callable[[int], None] = lambda count: None) -> list[Entry]:
        """Every object below a folder, sorted. `advance` hears how many more have been found."""
        return sorted(self._run(self._list(url, True, advance)))

    def read(self, entry: Entry, start: int, end: int) -> bytes:
        """Bytes of the version in `entry`; fewer than asked for only past the object's end."""
        return self._run(self.fetch(entry, start, end))

    def needs_copy(self, entry: Entry) -> bool:
        """Where one object turns out to be compressed, others of its kind probably are too."""
        return entry.needs_copy or (bool(self._encoded) and _suffix(entry.url) in self._encoded)

    def download(self, entry: Entry, file: IO[bytes]) -> str:
        """Writes the whole object as it is served, and tells how that is compressed."""

        async def attempt(client: Client) -> str:
            file.truncate(file.seek(0))
            return await client.download(entry, file)

        return self._run(self._ask("read", entry.url, attempt))

    def upload(self, path: str | os.PathLike[str], url: str) -> None:
        """Copies a local file. Object stores show all of it or nothing."""
        self._run(self._ask("write", url, lambda client: client.upload(os.fspath(path), url)))

    def write(self, url: str, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            Path(file.name).write_bytes(data)
            self.upload(file.name, url)

    def move(self, url: str, to: str) -> None:
        """Within the storage, so that no byte passes through this machine."""
        self._run(self._ask("move", url, lambda client: client.move(url, to)))

    def remove(self, urls: Iterable[str]) -> None:
        """Those that are missing already are no error."""

        async def remove(url: str) -> None:
            with contextlib.suppress(Missing):
                await self._ask("remove", url, lambda client: client.remove(url))

        self._run(self._each(remove, urls))

    async def fetch(self, entry: Entry, start: int, end: int) -> bytes:
        """`read`, for code on the event loop."""
        end, own, tries = min(end, entry.size), traffic.get(), itertools.count()

        async def attempt(client: Client) -> bytes:
            if own and own.ended:
                raise ClosedError("the pass was stopped")
            count("requests")
            count("retries", next(tries) > 0)
            data = await client.read(entry, start, end)
            count("request_bytes", len(data))
            if len(data) != end - start:
                raise ConnectionError(f"{len(data):,} of {end - start:,} bytes arrived")
            return data

        return await self._ask("read", entry.url, attempt) if start < end else b""

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs it on the event loop."""
        import asyncio

        try:
            loop = self.connect()[1]
        except BaseException:
            work.close()
            raise
        return asyncio.run_coroutine_threadsafe(work, loop)

    def connect(self) -> tuple[Client, "asyncio.AbstractEventLoop"]:
        """This process's client, and the loop that it runs on."""
        from fsspec.asyn import get_loop

        with _connecting.get(threading.Lock):
            return self._client.get(self._new_client), get_loop()

    def _new_client(self) -> Client:
        extra = EXTRAS.get(kind_of(self._first.url))
        failure: FeedlineError
        try:
            kept_in_children.add(client := new_client(self._first, self._options, self.addresses))
            return client
        except ImportError as error:
            is_absent = extra and not isinstance(error, MissingExtraError)
            way_out = f"pip install 'feedline[{extra}]'" if is_absent else str(error)
            failure = MissingExtraError(f"to read {self.scheme}:// URLs: {way_out}")
        except Exception as error:
            failure = ArgumentError(f"cannot open {self._first.url}: {self._cause(error)}")
        raise failure  # Out here, so that it is chained to nothing that may hold a key.

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.start(work)
        try:
            return outcome(future)
        finally:
            future.cancel()  # After Ctrl-C.

    async def _each(self, work: Callable[[T], Awaitable[U]], items: Iterable[T]) -> list[U]:
        """A few tasks share the items, of which there may be millions."""
        import asyncio

        todo, done = list(items), {}
        numbered = enumerate(todo)

        async def serve() -> None:
            for number, item in numbered:
                done[number] = await work(item)

        most = self._client.get(self._new_client).concurrency
        tasks = [asyncio.ensure_future(serve()) for _ in todo[:most]]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        return [done[number] for number in range(len(todo))]

    async def _info(self, url: str) -> Entry | None:
        try:
            return await self._ask("find", url, lambda client: client.info(url))
        except Missing:
            return None

    async def _list(
        self,
        url: str,
        deep: bool,
        advance: Callable[[int], None] = lambda count: None,
        depth: int = 0,
    ) -> list[Entry]:
        if depth > _DEEPEST:
            raise StorageError(f"{url} lies {depth} folders deep. Does a link lead in a circle?")
        entries: list[Entry] = []
        token = None
        while True:
            try:
                page, token = await self._ask("list", url, lambda c, t=token: c.page(url, deep, t))  # type: ignore[misc]
            except Missing:
                if entries or (depth and names_a_server(url)):
                    raise
                return []
            unsized = [entry for entry in page if entry.size < 0 and not entry.is_folder]
            page = [entry for entry in page if entry.size >= 0 or entry.is_folder]
            page += await self._each(self._completed, unsized)
            advance(sum(not entry.is_folder for entry in page))
            entries += [entry for entry in page if not (deep and entry.is_folder)]
            # A server lists only one folder at a time.
            folders = [entry.url for entry in page if deep and entry.is_folder]
            for inner in await self._each(
                lambda folder: self._list(folder, True, advance, depth + 1), folders
            ):
                entries += inner
            if token is None:
                return entries

    async def _completed(self, name: Entry) -> Entry:
        """A name that leads to no file stays as it is, to be an error if a dataset needs it."""
        try:
            return await self._info(name.url) or name
        except NoFile:
            return name

    async def _ask(self, verb: str, url: str, attempt: Callable[[Client], Awaitable[T]]) -> T:
        client = self._client.get(self._new_client)
        self._require_own_server(url)
        try:
            return await client.retrier.take(lambda: attempt(client))
        except Exception as error:
            failure = self._failure(verb, url, error)
        raise failure  # Out here, so that it is chained to nothing that may hold a key.

    def _require_own_server(self, url: str) -> None:
        """Outside the web, a client logs in to one server and would look there for any URL."""
        if kind_of(url) != "https" and names_a_server(url):
            first, login = self._first, self.addresses.find(url).login
            if (host_of(url), login) != (host_of(first.url), first.login):
                raise StorageError(
                    f"{url} has another server or login than {first.url}. "
                    "Open each by itself, and join them with +."
                )

    def _failure(self, verb: str, url: str, error: Exception) -> StorageError:
        reopen = "since the dataset was opened. Open the dataset again."
        if isinstance(error, failures.Changed):
            return StorageError(f"{url} has changed {reopen}")
        if isinstance(error, failures.Encoded):
            self._encoded.add(suffix := _suffix(url))
            return UnexpectedEncoding(f"{url} has got a Content-Encoding {reopen}", suffix)
        if isinstance(error, failures.WebPage):
            return NoFile(
                f"{url} answers with an HTML page and not with a file. Open it in a browser: it "
                "may ask for a login, report an error, or link to the file itself."
            )
        message = f"cannot {verb} {url}: {self._cause(error)}."
        if isinstance(error, failures.LoginFailed):
            return StorageError(f"{message} Check the credentials or storage_options.")
        if failures.is_missing(error):
            return Missing(f"{url} has vanished {reopen}" if verb == "read" else message)
        if failures.status_of(error) == 429 and (wait := failures.stated_wait(error)):
            return StorageError(
                f"{message} The rate limit is used up for another {wait:,.0f} s. Logging in may "
                "raise it, and a store or a cache_dir needs fewer requests."
            )
        if failures.is_passing(error):
            return StorageError(f"{message} Trying again did not help. Is the storage reachable?")
        if failures.is_denied(error):
            return Denied(f"{message} Check the credentials or storage_options.{self._advice()}")
        return StorageError(message)

    def _advice(self) -> str:
        if kind_of(self._first.url) == "https" and (self._options or self._first.login):
            return (
                " They go only to the scheme, host and port that they were given for, also after a "
                'redirect. storage_options={"https://host": {...}, ...} gives each server its own.'
            )
        return " Public data needs {'anon': True} there." if self.scheme == "s3" else ""

    def _cause(self, error: Exception) -> str:
        text = redacted(str(error), [self._options, self.addresses.logins])
        return " ".join(text.split())[:_LONGEST_CAUSE].rstrip(".") or type(error).__name__


def _suffix(url: str) -> str:
    """Without the numbers that some shards have there."""
    return re.sub(r"\d+", "", os.path.splitext(url)[1])


class UnexpectedEncoding(StorageError):
    """S3's listings do not tell a Content-Encoding. `Remote.needs_copy` now knows of it."""

    def __init__(self, message: str, suffix: str = "") -> None:
        super().__init__(message)
        self.suffix = suffix


class NoFile(StorageError):
    """A web server answers, but with a page."""


class Denied(StorageError):
    """The credentials are missing or wrong, or do not reach this far."""


class Missing(StorageError):
    """The object or its bucket is not there."""


def new_client(first: Address, options: dict[str, Any], addresses: AddressBook) -> Client:
    import fsspec

    file_system = fsspec.get_filesystem_class(scheme_of(first.url))
    match kind_of(first.url):
        case "s3":
            from feedline.io.clients.s3 import S3Client

            return S3Client(file_system, options)
        case "gs":
            from feedline.io.clients.gcs import GcsClient

            return GcsClient(file_system, options)
        case "https":
            from feedline.io.clients.web import WebClient

            return WebClient(by_origin(options, first.url), addresses.find)
        case "hf":
            from feedline.io.clients.hub import HubClient

            return HubClient(file_system, options)
        case "ftp":
            from feedline.io.clients.ftp import FtpConnection

            return PooledClient(FtpConnection, login_options(first) | options)
        case "sftp":
            from feedline.io.clients.sftp import SftpConnection

            options = fsspec.config.apply_config(file_system, login_options(first) | options)
            return PooledClient(SftpConnection, options)
    return FsspecClient(file_system, file_system._get_kwargs_from_urls(first.whole()) | options)
