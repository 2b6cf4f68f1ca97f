"""http:// and https://, with the options of fsspec's HTTPFileSystem.

Its own methods retry nothing, report any failure of `info` as a missing file, and log whole URLs.
"""

import asyncio
import base64
import hashlib
import re
from collections.abc import Callable, Mapping
from html.parser import HTMLParser
from typing import IO, Any
from urllib.parse import unquote, unquote_to_bytes, urljoin, urlsplit

from yarl import URL

from feedline.io.clients.base import Client, Entry, Page
from feedline.io.clients.http import CONNECTIONS, Http, Replies, Target
from feedline.io.clients.replies import encoding_of, etag, extent, range_headers, require_success
from feedline.io.remote.credentials import Address, escaped, origin_of
from feedline.io.remote.failures import Refused, WebPage

# Other tags are made of a time and a size, which two files may share.
_HASH = re.compile(r"[0-9a-f]{32,}(-\d+)?")
_SIGNATURE = re.compile(r"sig|(x-amz-|x-goog-)?signature", re.IGNORECASE)
# The parameters of a link signed for S3, CloudFront or GCS, and then those for Azure.
_SIGNING = re.compile(
    r"x-(amz|goog)-.+|awsaccesskeyid|googleaccessid|expires|key-pair-id|policy|signature"
    r"|sig|sip|spr|srt|s[eiprstv]|sk([estv]|oid|tid)",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(r"(\.[a-z][a-z_]+|-of-\d+)$", re.IGNORECASE)
_HTML_START = re.compile(rb"\s*|[^\0]*<[!a-z][^\0]*", re.IGNORECASE)
_SNIFFED_BYTES = 1024
_ABSENT = "no-such-folder"


class WebClient(Client):
    concurrency = CONNECTIONS

    def __init__(
        self, options: Mapping[str, Mapping[str, Any]], address: Callable[[str], Address]
    ) -> None:
        """`options` are by origin."""
        super().__init__()
        self._address, self._http = address, Http(options, self._locate, self._version)
        #: Servers that date every reply to the present, and so tell no version at all.
        self._undated: set[str] = set()

    async def info(self, url: str) -> Entry:
        entry, is_fresh = await self._info(url)
        if is_fresh and origin_of(url) not in self._undated:
            await asyncio.sleep(1)  # A second change within this second would keep the version.
            entry, is_fresh = await self._info(url)
            if is_fresh:
                self._undated.add(origin_of(url))
        return entry._replace(version="", needs_copy=True) if is_fresh else entry

    async def page(self, url: str, deep: bool, token: str | None) -> Page:
        """The links of an index page. They tell no size, which is left as -1."""
        async with self._http.get(await self._locate(url, "/"), {}) as (*_, reply):
            require_success(reply)
            if reply.content_type != "text/html":
                return Page([])
            links = _Links()
            links.feed(await reply.text(errors="replace"))
        folder = unquote(urlsplit(str(reply.url)).path).rstrip("/") + "/"
        entries = {}
        for link in links.found:
            target = urlsplit(urljoin(str(reply.url), link))
            path = unquote(target.path)
            name = path.removeprefix(folder).removesuffix("/")
            if target.hostname == reply.url.host and name and "/" not in name:
                entries[name] = Entry(f"{url}/{escaped(name)}", -1, is_folder=path.endswith("/"))
        return Page(list(entries.values()))

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        return await self._http.read(entry, start, end)

    async def download(self, entry: Entry, file: IO[bytes]) -> str:
        return await self._http.download(entry, file)

    async def _info(self, url: str) -> tuple[Entry, bool]:
        """Also whether the file is dated to the second of the reply."""
        target = await self._locate(url)
        # Not HEAD, for which a signed link is not valid.
        async with self._http.get(target, range_headers(0, 1)) as replies:
            reply, headers = replies[-1], replies[-1].headers
            if reply.status == 416:
                return Entry(url), False
            require_success(reply)
            if reply.status == 206:
                await reply.read()  # Frees the connection for the next request.
        if reply.content_type == "text/html" and not url.endswith((".html", ".htm")):
            if reply.url.path == f"{target.url.path}/" or reply.url.path == target.url.path == "/":
                return Entry(url, is_folder=True), False
            if await self._holds_html(target):
                if await self._is_index(url):
                    return Entry(url, is_folder=True), False
                raise WebPage
        size, version = extent(headers)[1], self._version(Entry(url), replies) or ""
        needs_copy = size is None or not version or bool(encoding_of(headers))
        entry = Entry(url, size or 0, version, needs_copy=needs_copy)
        self._http.remember(entry, target, replies)
        is_dated_now = headers.get("Last-Modified", "") == headers.get("Date")
        return entry, is_dated_now and not _HASH.fullmatch(version)

    async def _holds_html(self, target: Target) -> bool:
        """Scripts that serve files often call them all HTML."""
        async with self._http.get(target, {}) as (*_, reply):
            require_success(reply)
            start = b""
            while len(start) < _SNIFFED_BYTES and (more := await reply.content.readany()):
                start += more
        return _HTML_START.fullmatch(start[:_SNIFFED_BYTES]) is not None

    async def _is_index(self, url: str) -> bool:
        """For a server that does not add the slash to a folder's URL by a redirect."""
        if _FILE_NAME.search(url) or not (names := await self._linked_names(url)):
            return False
        # Some servers answer every URL with one page.
        return names != await self._linked_names(f"{url}/{_ABSENT}")

    async def _linked_names(self, url: str) -> list[str]:
        try:
            return [e.url.removeprefix(url) for e in (await self.page(url, False, None)).entries]
        except Refused as error:
            if error.status not in (401, 403, 404):
                raise
            return []

    async def _locate(self, url: str, ending: str = "") -> Target:
        address = self._address(url)
        target = self._http.encoded(address.url + ending)
        if address.query:  # As it was typed, or a signature would not hold.
            target = URL(f"{target}{address.query}", encoded=True)
        if not address.login:
            return Target(target, {})
        user, _, password = address.login[:-1].partition(":")
        login = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        return Target(target, {"Authorization": f"Basic {login}"})

    def _version(self, entry: Entry, replies: Replies) -> str | None:
        headers = replies[-1].headers
        version: str | None = etag(headers) or headers.get("Last-Modified")
        if not version or _HASH.fullmatch(version):
            return version
        if not (query := _unsigned(self._address(entry.url).query)):
            return version
        # A query may choose among files that were written in the same second.
        return f"{version} {hashlib.sha256(query.encode()).hexdigest()[:8]}"


def _unsigned(query: str) -> str:
    """A link that is signed anew leads to the same file, whose caches and stores must stay."""
    parts = [(part.partition("=")[0], part) for part in query[1:].split("&")]
    is_signed = any(_SIGNATURE.fullmatch(name) for name, _ in parts)
    return "&".join(part for name, part in parts if not (is_signed and _SIGNING.fullmatch(name)))


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)
