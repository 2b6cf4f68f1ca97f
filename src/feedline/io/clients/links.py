"""Signed links to objects. Signing costs more than a request, so each serves many reads."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from feedline.io.clients.base import Entry

T = TypeVar("T")

#: S3 takes a signature for 15 minutes, and temporary keys are renewed 10 before their end.
LINK_SECONDS = 120
MOST_LINKS = 1 << 14


class Links(Generic[T]):
    def __init__(self, make: Callable[[Entry], Awaitable[T]]) -> None:
        self._make = make
        self._links: dict[Entry, tuple[float, asyncio.Future[T]]] = {}

    async def to(self, entry: Entry) -> T:
        """Reads that ask together wait for one link."""
        if entry not in self._links or self._links[entry][0] < time.time():
            if len(self._links) >= MOST_LINKS:
                self._links.clear()
            making = asyncio.ensure_future(self._make(entry))
            making.add_done_callback(lambda done: self._drop_if_failed(entry, done))
            self._links[entry] = time.time() + LINK_SECONDS, making
        link = self._links[entry][1]
        return link.result() if link.done() else await asyncio.shield(link)

    def _drop_if_failed(self, entry: Entry, link: asyncio.Future[T]) -> None:
        if link.cancelled() or link.exception():
            self._links.pop(entry, None)
