"""GET requests for the web and the Hub: proxies, redirects, and the links that those lead to.

aiohttp would follow a redirect with every header but Authorization and Cookie, and with all of
the session's credentials. So redirects are followed here, each with its own origin's options.
"""

import asyncio
import contextlib
import string
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from fsspec.implementations.http import HTTPFileSystem, get_client
from multidict import CIMultiDict
from yarl import URL

from feedline.io.clients.base import Entry
from feedline.io.clients.replies import (
    AS_STORED,
    range_headers,
    ranged_body,
    require_part_of,
    whole_body,
)
from feedline.io.remote import failures
from feedline.io.remote.credentials import ELSEWHERE, origin_of

CONNECTIONS = 96
MOST_LINKS = 1 << 14
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_RENEWALS = 2

#: The replies to one request: each redirect, and last the one that has a body.
Replies = list[Any]


class Target(NamedTuple):
    url: Any
    #: Headers that log in, for the origin of `url` alone.
    login: Mapping[str, str]

    def redirected(self, url: Any) -> "Target":
        stays = origin_of(str(url)) == origin_of(str(self.url))
        return Target(url, self.login if stays else {})


def stall_limit() -> Any:
    """No limit on the whole, since a large read may rightly take long."""
    seconds = failures.STALL_SECONDS
    return aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)


def proxy_for(url: str) -> str | None:
    """From the environment. aiohttp's `trust_env` would also send the passwords in ~/.netrc."""
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class _Session:
    """The options of fsspec's HTTPFileSystem, with the cookies and connections that they get."""

    def __init__(self, options: Mapping[str, Any], configured: bool) -> None:
        fs = self._fs = HTTPFileSystem(**options, skip_instance_cache=True)
        if not configured:  # fsspec has added its configuration, which may hold credentials.
            fs.kwargs = {key: value for key, value in fs.kwargs.items() if key in options}
            fs.client_kwargs, fs.get_client = options.get("client_kwargs") or {}, get_client
        self._options = dict(fs.kwargs)
        fs.client_kwargs = {"timeout": stall_limit(), **fs.client_kwargs}
        # A session would show its own headers to a proxy, also for an https URL.
        self._headers = CIMultiDict(fs.client_kwargs.pop("headers", None) or {})
        self._headers.update(self._options.pop("headers", None) or {})
        self._has_own_proxy = bool({"proxy", "trust_env"} & {*self._options, *fs.client_kwargs})
        self.is_encoded: bool = fs.encoded

    async def get(
        self, url: Any, headers: Mapping[str, str], proxy: str | None, **options: Any
    ) -> Any:
        options = self._options | options | ({} if self._has_own_proxy else {"proxy": proxy})
        sent = self._headers.copy()
        sent.update(headers)
        return await (await self._fs.set_session()).get(url, headers=sent, **options)


class Http:
    """`locate` gives the target for an object's URL, and `version` reads it off the replies."""

    def __init__(
        self,
        options: Mapping[str, Mapping[str, Any]],
        locate: Callable[[str], Awaitable[Target]],
        version: Callable[[Entry, Replies], str | None],
    ) -> None:
        self._locate, self._version, self._elsewhere = locate, version, options[ELSEWHERE]
        self._sessions = {
            origin and origin_of(str(URL(origin))): _Session(own, origin != ELSEWHERE)
            for origin, own in options.items()
        }
        self._proxies: dict[str, str | None] = {}
        #: Where each object's redirects ended. None where there were none.
        self._links: dict[Entry, Target | None] = {}
        self._resolving: dict[Entry, asyncio.Event] = {}

    def encoded(self, url: str) -> Any:
        session = self._sessions.get(origin_of(url), self._sessions[ELSEWHERE])
        return URL(url, encoded=session.is_encoded)

    @contextlib.asynccontextmanager
    async def get(
        self, target: Target, headers: Mapping[str, str], is_link: bool = False
    ) -> AsyncIterator[Replies]:
        """A body is decompressed only if `headers` leave the choice of encodings to aiohttp."""
        options = {"allow_redirects": False, "auto_decompress": "Accept-Encoding" not in headers}
        replies: Replies = []
        url = target.url
        while len(replies) <= _MOST_REDIRECTS:
            login, origin = target.redirected(url).login, origin_of(str(url))
            if origin not in self._proxies:
                self._proxies[origin] = proxy_for(origin)
            if login and origin not in self._sessions:  # Cookies do not tell ports apart.
                self._sessions[origin] = _Session(self._elsewhere, False)
            session = self._sessions.get(origin, self._sessions[ELSEWHERE])
            whole_query = {"params": None} if replies or is_link else {}
            sent = {**headers, **login}
            reply = await session.get(url, sent, self._proxies[origin], **options, **whole_query)
            async with reply:
                replies.append(reply)
                if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                    yield replies
                    return
            # What is quoted already stays as it is, or a signature would not hold.
            place = quote(reply.headers["Location"], string.punctuation, errors="surrogateescape")
            url = URL(urljoin(str(url), place), encoded=True)
        raise OSError(f"it redirects more than {_MOST_REDIRECTS} times")

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        """From the link that the object last led to. One that fails may have expired."""
        renewals = _RENEWALS
        while True:
            if entry not in self._links and entry in self._resolving:
                await self._resolving[entry].wait()
            link = self._links.get(entry) if renewals else None
            is_redirected = link is not None
            try:
                with self._resolving_once(entry) as resolved:
                    target = link or await self._locate(entry.url)
                    async with self.get(target, range_headers(start, end), is_redirected) as got:
                        is_redirected |= len(got) > 1
                        version = self._version(entry, got)
                        if not link:
                            require_part_of(entry, got[-1], version)
                            self.remember(entry, target, got)
                        resolved.set()
                        return await ranged_body(got[-1], entry, start, end, version)
            except Exception as error:
                if link and self._links.get(entry) is link:
                    del self._links[entry]
                if failures.is_passing(error) or not (is_redirected and renewals):
                    raise
            renewals -= 1

    async def download(self, entry: Entry, file: IO[bytes]) -> str:
        async with self.get(await self._locate(entry.url), AS_STORED) as replies:
            return await whole_body(replies[-1], entry, file, self._version(entry, replies))

    def remember(self, entry: Entry, target: Target, replies: Replies) -> None:
        if len(self._links) >= MOST_LINKS:
            self._links.clear()
        self._links[entry] = target.redirected(replies[-1].url) if len(replies) > 1 else None

    @contextlib.contextmanager
    def _resolving_once(self, entry: Entry) -> Iterator[asyncio.Event]:
        """Has the reads that come meanwhile wait, since a server may ration its redirects."""
        resolved = asyncio.Event()
        if entry not in self._links:
            self._resolving.setdefault(entry, resolved)
        try:
            yield resolved
        finally:
            resolved.set()
            if self._resolving.get(entry) is resolved:
                del self._resolving[entry]
