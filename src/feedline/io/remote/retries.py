"""When a request goes out: how many at once, how soon again, and for how long."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from feedline.io.remote import failures
from feedline.io.remote.credentials import signing_unlogged
from feedline.util.forks import PerProcess

T = TypeVar("T")

#: For all datasets together. Each request takes a socket, and a process often has only 1,024.
MOST_IN_A_PROCESS = 256
_LONGEST_PAUSE_SECONDS = 8.0
# Storage that has never answered is more likely mistyped than down.
_TRIES_TO_CONNECT = 3
# Other ranks may use up the next window of a rate limit before this one gets its turn.
_WINDOWS_WAITED = 4
# Its own generator, so that a failure does not move the user's `random`.
_jitter = random.SystemRandom()
_shared_slots = PerProcess[asyncio.Semaphore]()


class Retrier:
    """For one client, on the event loop."""

    def __init__(self, concurrency: int) -> None:
        self._slots = asyncio.Semaphore(concurrency)
        self._shared_slots = _shared_slots.get(lambda: asyncio.Semaphore(MOST_IN_A_PROCESS))
        self._answered_at = self._given_up_at = self._announced_until = -math.inf
        self._outage = ""

    async def take(self, attempt: Callable[[], Awaitable[T]]) -> T:
        asked_at = time.monotonic()
        signing_unlogged.set(True)
        # A request keeps its slot while it pauses, so throttling lowers the rate.
        async with self._slots, self._shared_slots:
            # Or a batch would wait out one outage many times over, a few requests at a time.
            if asked_at < self._given_up_at:
                raise ConnectionError(self._outage)
            try:
                result = await self._with_retries(attempt)
            except Exception as error:
                silence = time.monotonic() - self._answered_at
                if failures.is_passing(error) and silence > failures.PATIENCE_SECONDS / 2:
                    self._given_up_at = time.monotonic()
                    self._outage = str(error) or type(error).__name__
                raise
        self._answered_at = time.monotonic()
        return result

    async def _with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + failures.PATIENCE_SECONDS
        pause, tries, windows = failures.FIRST_PAUSE_SECONDS, 0, 0
        while True:
            try:
                return await attempt()
            except Exception as error:
                tries += 1
                mistyped = self._answered_at == -math.inf and failures.is_unreachable(error)
                stated = failures.stated_wait(error)
                if stated and failures.status_of(error) == 429 and windows < _WINDOWS_WAITED:
                    if stated > failures.LONGEST_WAIT_SECONDS:
                        raise
                    # Waiting for a rate limit to end is no outage.
                    deadline, windows = max(deadline, time.monotonic()) + stated, windows + 1
                    self._announce(stated)
                left = deadline - time.monotonic()
                hopeless = left <= 0 or (mistyped and tries >= _TRIES_TO_CONNECT)
                if hopeless or not failures.is_passing(error):
                    raise
            await asyncio.sleep(min(max(pause * _jitter.uniform(0.5, 1), stated), left))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _announce(self, seconds: float) -> None:
        """Once for all the requests that wait, where a user might think that the program hangs."""
        if seconds > failures.STALL_SECONDS and time.monotonic() > self._announced_until:
            self._announced_until = time.monotonic() + seconds
            message = "feedline: the storage's rate limit is used up. Waiting %d s for it to reset."
            logging.getLogger("feedline").warning(message, seconds)
