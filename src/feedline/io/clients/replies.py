"""Checks the HTTP reply to a ranged read, which fsspec's `cat_file` takes on trust."""

import re
from collections.abc import Mapping
from typing import IO, Any

from feedline.io.clients.base import Entry, require_same
from feedline.io.remote.failures import Changed, Encoded, Refused, WebPage

AS_STORED = {"Accept-Encoding": "identity"}
# Uploaders also put character sets and the like in Content-Encoding, which change no byte.
_COMPRESSIONS = {"br", "compress", "deflate", "gzip", "zstd"}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)?")
# Where a server ignores ranges, each read passes over everything before it.
_LONGEST_SKIP = 256 << 20
_SKIP_AT_ONCE = 1 << 20


def range_headers(start: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}", **AS_STORED}


def etag(headers: Mapping[str, str], name: str = "ETag") -> str | None:
    return headers.get(name, "").removeprefix("W/").strip('"') or None


def encoding_of(headers: Mapping[str, str]) -> str:
    """How a body is compressed, or nothing."""
    names = re.findall(r"[a-z]+", headers.get("Content-Encoding", "").lower())
    return ", ".join(name for name in names if name in _COMPRESSIONS)


def require_no_encoding(headers: Mapping[str, str]) -> None:
    """GCS unpacks an object for a client that takes no gzip, and then ignores the range."""
    if encoding_of(headers) or headers.get("X-Goog-Stored-Content-Encoding") == "gzip":
        raise Encoded


def require_success(reply: Any) -> None:
    if reply.status >= 300:
        raise Refused(reply.status, reply.reason, reply.headers)


def extent(headers: Mapping[str, str]) -> tuple[int, int | None]:
    """Where in the object a reply's body starts, and the object's size if the reply tells it."""
    if found := _CONTENT_RANGE.match(headers.get("Content-Range", "")):
        return int(found[1]), int(found[2]) if found[2] else None
    return 0, int(headers["Content-Length"]) if "Content-Length" in headers else None


def require_part_of(entry: Entry, reply: Any, version: str | None) -> None:
    """That an aiohttp reply, which names `version`, holds bytes of the object as it was listed."""
    if reply.status == 416:
        raise Changed
    require_success(reply)
    size = extent(reply.headers)[1]
    try:
        # A reply that confirms neither the size nor the version could be anything.
        require_same(entry, -1 if size is None and version is None else size, version)
    except Changed:
        if reply.content_type == "text/html":
            raise WebPage from None
        require_no_encoding(reply.headers)
        raise
    require_no_encoding(reply.headers)


async def whole_body(reply: Any, entry: Entry, file: IO[bytes], version: str | None) -> str:
    """Writes the body of an aiohttp reply, and tells how it is compressed."""
    require_success(reply)
    if entry.version and version is None and reply.content_type == "text/html":
        raise WebPage
    require_same(entry, None, version)
    async for chunk in reply.content.iter_any():
        file.write(chunk)
    return encoding_of(reply.headers)


async def ranged_body(reply: Any, entry: Entry, start: int, end: int, version: str | None) -> bytes:
    """The bytes asked for, from an aiohttp reply that names `version`."""
    require_part_of(entry, reply, version)
    position = extent(reply.headers)[0]
    if position == start and reply.content_length == end - start:
        data: bytes = await reply.read()
        return data
    if not 0 <= start - position <= _LONGEST_SKIP:
        raise OSError(
            "the server does not serve byte ranges, which objects this large need. "
            "Download the data, or serve it with a server that does, such as nginx"
        )
    for done in range(position, start, _SKIP_AT_ONCE):
        await reply.content.readexactly(min(_SKIP_AT_ONCE, start - done))
    return bytes(await reply.content.readexactly(end - start))
