"""s3://, through s3fs. No other module uses its private names."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import IO, Any

from feedline.io.clients.base import Entry, FsspecClient, Page, require_same
from feedline.io.clients.http import CONNECTIONS
from feedline.io.clients.replies import encoding_of, extent, range_headers
from feedline.io.clients.s3_route import Route
from feedline.io.remote import failures
from feedline.io.remote.credentials import host_of, keep_keys_out_of_botocore_logs
from feedline.io.remote.failures import Changed, Encoded, Refused, is_missing, is_passing, status_of
from feedline.util.private import require_private

_signing: ContextVar[dict[str, Any]] = ContextVar("signing")


class S3Client(FsspecClient):
    concurrency = CONNECTIONS

    def __init__(self, kind: Any, options: Mapping[str, Any]) -> None:
        keep_keys_out_of_botocore_logs()
        config = {"max_pool_connections": CONNECTIONS, "read_timeout": failures.STALL_SECONDS}
        config |= options.get("config_kwargs") or {}
        super().__init__(kind, {**options, "config_kwargs": config})
        require_private("s3fs", self.fs, "_call_s3")
        # botocore retries. s3fs would do all that five times over, and for some failures only.
        self.fs.retries = 1
        self._routes: dict[str, Route | None] = {}

    async def page(self, url: str, deep: bool, token: str | None) -> Page:
        """A page at a time, since s3fs would hold a kilobyte for each object of the listing."""
        bucket, key, _ = self.fs.split_path(url)
        prefix = f"{key}/" if key else ""
        more = {"ContinuationToken": token} if token else {}
        more |= {} if deep else {"Delimiter": "/"}
        reply = await self.fs._call_s3(
            "list_objects_v2", Bucket=bucket, Prefix=prefix, **more, **self.fs.req_kw
        )
        folders = (folder["Prefix"][len(prefix) : -1] for folder in reply.get("CommonPrefixes", ()))
        entries = [Entry(f"{url}/{name}", is_folder=True) for name in folders if name]
        entries += [
            Entry(f"{url}/{found['Key'][len(prefix) :]}", found["Size"], self.version(found))
            for found in reply.get("Contents", ())
            if not found["Key"].endswith("/")  # Consoles mark a folder so.
        ]
        return Page(entries, reply["NextContinuationToken"] if reply.get("IsTruncated") else None)

    async def read(self, entry: Entry, start: int, end: int) -> bytes:
        bucket = host_of(entry.url)
        if (route := self._routes.get(bucket)) and route.is_open:
            try:
                return await route.read(entry, start, end)
            except Refused as error:
                if is_passing(error) or is_missing(error):
                    raise
                route.rest()  # botocore renews keys, follows a bucket that moved, or tells why not.
        return await self._read_by_botocore(bucket, entry, start, end)

    async def download(self, entry: Entry, file: IO[bytes]) -> str:
        bucket, key, _ = self.fs.split_path(entry.url)
        reply = await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **self.fs.req_kw)
        async with reply["Body"]:
            require_same(entry, None, self.version(reply) or None)
            while chunk := await reply["Body"].read(1 << 20):
                file.write(chunk)
        return _encoding(reply)

    async def _read_by_botocore(self, bucket: str, entry: Entry, start: int, end: int) -> bytes:
        await self.fs.set_session()
        client, signing = await self.fs.get_s3(bucket), dict[str, Any]()
        client.meta.events.register("before-sign.s3.GetObject", _note_signing, "feedline")
        _signing.set(signing)
        name, key, _ = self.fs.split_path(entry.url)
        span = range_headers(start, end)["Range"]
        try:
            reply = await self.fs._call_s3(
                "get_object", Bucket=name, Key=key, Range=span, **self.fs.req_kw
            )
        except OSError as error:
            if status_of(error) == 416:
                raise Changed from None
            raise
        if bucket not in self._routes and signing:
            self._routes[bucket] = Route.of(client, entry.url, signing)
        async with reply["Body"]:
            size = extent({"Content-Range": reply.get("ContentRange", "")})[1]
            require_same(entry, size, self.version(reply) or None)
            if _encoding(reply):
                raise Encoded
            return bytes(await reply["Body"].read())


def _encoding(reply: Mapping[str, Any]) -> str:
    return encoding_of({"Content-Encoding": reply.get("ContentEncoding", "")})


def _note_signing(**facts: Any) -> None:
    _signing.get({}).update(facts)
