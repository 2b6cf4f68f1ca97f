"""gs://, through gcsfs, which retries throttling, 5xx replies and cut connections itself."""

from collections.abc import Mapping
from typing import IO, Any

from feedline.io.clients.base import Entry, FsspecClient, require_same
from feedline.io.clients.http import CONNECTIONS, proxy_for, stall_limit
from feedline.io.clients.replies import (
    encoding_of,
    extent,
    range_headers,
    require_no_encoding,
    whole_body,
)
from feedline.io.remote.credentials import origin_of
from feedline.io.remote.failures import Changed, status_of
from feedline.util.private import require_private


class GcsClient(FsspecClient):
    concurrency = CONNECTIONS

    def __init__(self, kind: Any, options: Mapping[str, Any]) -> None:
        # By default gcsfs waits for ever on a silent connection, and knows of no proxy.
        super().__init__(kind, {"requests_timeout": stall_limit(), **options})
        require_private("gcsfs", self.fs, "_call", "_set_session", "_get_params", "_get_headers")
        if "trust_env" not in (session := self.fs.session_kwargs):
            self.fs.session_kwargs = {"proxy": proxy_for(origin_of(self.fs.base)), **session}

    def entry(self, url: str, info: Mapping[str, Any]) -> Entry:
        """A compressed object is listed with another size than the file has."""
        entry = super().entry(url, info)
        is_encoded = encoding_of({"Content-Encoding": info.get("contentEncoding") or ""})
        return entry._replace(needs_copy=True) if is_encoded else entry

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        """As `cat_file` does it, but keeping the headers, which name the generation."""
        try:
            headers, data = await self.fs._call(
                "GET", self.fs.url(entry.url), headers=range_headers(start, end)
            )
        except Exception as error:
            if status_of(error) == 416:
                raise Changed from None
            raise
        require_no_encoding(headers)
        position, size = extent(headers)
        require_same(entry, size, await self._generation(entry, headers))
        return bytes(data[start - position : end - position])

    async def download(self, entry: Entry, file: IO[bytes]) -> str:
        """Still compressed where GCS allows it, so that gzip's own checksum is checked."""
        session = await self.fs._set_session()
        async with session.get(
            self.fs.url(entry.url),
            params=self.fs._get_params({}),
            headers=self.fs._get_headers({"Accept-Encoding": "gzip"}),
            timeout=self.fs.requests_timeout,
            auto_decompress=False,
        ) as reply:
            encoding = await whole_body(reply, entry, file, None)
        require_same(entry, None, await self._generation(entry, reply.headers))
        return encoding

    async def _generation(self, entry: Entry, headers: Mapping[str, str]) -> str:
        return headers.get("X-Goog-Generation") or (await self.info(entry.url)).version
