"""hf://, listed by huggingface_hub and read from where the Hub keeps each file.

HfFileSystem would ask the Hub about the file before every read, and the Hub rations such requests.
"""

from collections.abc import Mapping
from typing import IO, Any

from huggingface_hub.utils import build_hf_headers
from yarl import URL

from feedline.io.clients.base import Entry, FsspecClient, in_thread
from feedline.io.clients.http import Http, Replies, Target
from feedline.io.clients.replies import etag
from feedline.io.remote.credentials import ELSEWHERE, origin_of


class HubClient(FsspecClient):
    concurrency = 32

    def __init__(self, kind: Any, options: Mapping[str, Any]) -> None:
        super().__init__(kind, options)
        self._origin = origin_of(self.fs.endpoint)
        self._http = Http({ELSEWHERE: {}}, self._locate, self._version_in)

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        return await self._http.read(entry, start, end)

    async def download(self, entry: Entry, file: IO[bytes]) -> str:
        return await self._http.download(entry, file)

    def version(self, info: Mapping[str, Any]) -> str:
        large = info.get("lfs")
        return str(large["sha256"] if large else info.get("blob_id") or info.get("xet_hash") or "")

    async def _locate(self, url: str) -> Target:
        def locate() -> Target:
            hub = Target(URL(self._origin), build_hf_headers(token=self.fs.token))
            return hub.redirected(URL(self.fs.url(url), encoded=True))

        return await in_thread(locate)

    def _version_in(self, entry: Entry, replies: Replies) -> str | None:
        """A link that leaves the Hub names the content itself, so it cannot lead to other bytes."""
        for reply in replies:
            if reply.headers.get("X-Xet-Hash") == entry.version:
                return entry.version
            if linked := etag(reply.headers, "X-Linked-Etag"):
                return linked
        on_the_hub = origin_of(str(replies[-1].url)) == self._origin
        return etag(replies[-1].headers) if on_the_hub else None
