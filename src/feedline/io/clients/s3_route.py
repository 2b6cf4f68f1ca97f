"""Repeats a GetObject request of botocore's for other objects and ranges.

botocore spends most of a request's CPU time on finding the endpoint and on building and parsing
messages, and holds the GIL meanwhile. So one read of a bucket goes through it, and the others take
the address and region that it found, its signer and its connections.
"""

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from botocore import UNSIGNED
from botocore.awsrequest import AWSPreparedRequest, AWSRequest

from feedline.io.clients.base import Entry
from feedline.io.clients.http import MOST_LINKS
from feedline.io.clients.replies import etag, range_headers, ranged_body
from feedline.util.private import require_private

# Requester pays, an expected owner, and keys that the customer holds.
_CARRIED_HEADERS = ("x-amz-request-payer", "x-amz-expected-", "x-amz-server-side-encryption-")
_REST_SECONDS = 300
# S3 takes a signature for 15 minutes, and temporary keys are renewed 10 before their end.
_LINK_SECONDS = 120


class Route:
    def __init__(self, session: Any, base: str, signing: Mapping[str, Any]) -> None:
        self._session, self._base, self._signing = session, base, signing
        #: For each object, when its signature is to be renewed, and the signed URL and headers.
        self._links: dict[Entry, tuple[float, str, dict[str, str]]] = {}
        self._resting_until = 0.0

    @classmethod
    def of(cls, client: Any, url: str, signing: Mapping[str, Any]) -> "Route | None":
        """From what botocore's before-sign event told about a read of `url` that worked."""
        require_private("aiobotocore", client, "_endpoint.http_session")
        session, sent = client._endpoint.http_session, signing["request"].url
        usual = signing["signature_version"] in ("s3v4", UNSIGNED) and sent.endswith(_key(url))
        if not usual or type(session).__name__ != "AIOHTTPSession":
            return None
        return cls(session, sent.removesuffix(_key(url)), signing)

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._resting_until

    def rest(self) -> None:
        self._resting_until = time.monotonic() + _REST_SECONDS

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        link = self._links.get(entry)
        if not link or link[0] < time.time():
            if len(self._links) >= MOST_LINKS:
                self._links.clear()
            link = self._links[entry] = (time.time() + _LINK_SECONDS, *await self._signed(entry))
        _, url, headers = link
        request = AWSPreparedRequest("GET", url, headers | range_headers(start, end), None, True)
        async with (await self._session.send(request)).raw as reply:
            return await ranged_body(reply, entry, start, end, etag(reply.headers))

    async def _signed(self, entry: Entry) -> tuple[str, dict[str, str]]:
        """Signing costs more than a request. So it leaves the range out, and serves many reads."""
        signing, model = self._signing, self._signing["request"]
        carried = {k: v for k, v in model.headers.items() if k.lower().startswith(_CARRIED_HEADERS)}
        request = AWSRequest("GET", self._base + _key(entry.url), carried)
        if signing["signature_version"] is not UNSIGNED:
            found = model.context.get("signing", {})
            signer = await signing["request_signer"].get_auth_instance(
                found.get("signing_name") or signing["signing_name"],
                found.get("region") or signing["region_name"],
                "s3v4",
            )
            signer.add_auth(request)
        return request.url, dict(request.headers)


def _key(url: str) -> str:
    return quote(url.split("/", 3)[3], safe="/~")
