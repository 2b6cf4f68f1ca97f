"""Tells object storage which samples come next, so that they are there when a worker asks."""

from collections import deque

import numpy as np

from feedline.engine.reader import Part, Reader
from feedline.io.arena import Arena
from feedline.io.remote.read_ahead import LEAST_WEIGHT, Claim, ReadAhead
from feedline.order.cores import free_memory, local_ranks
from feedline.util.rng import Ints

_MOST_MEMORY = 2 << 30
# While there is nothing to request, a pass looks only this many jobs further for each one made.
_LEISURELY_STEP = 2


class RemoteReader(Reader):
    """Wraps another reader for one pass. The scheduler tells it of each job, in their order."""

    def __init__(self, reader: Reader, block_window: int) -> None:
        super().__init__(reader.data, reader.plans)
        self._reader, self.is_cache = reader, reader.is_cache
        self.requests, self._block_window = ReadAhead(), block_window
        #: Of the jobs that are expected, and yet to be submitted.
        self._claims: deque[Claim] = deque()
        #: Samples that were read for the loader's cache, and so will be in it when they come again.
        self._seen = np.zeros(len(self.data) if self.is_cache else 0, bool)

    def read(self, indices: Ints, arena: Arena) -> list[Part]:
        return self.requests.context().run(self._reader.read, indices, arena)

    def require_intact(self) -> None:
        self._reader.require_intact()

    def wants_more(self, samples: int, just_taken: int) -> bool:
        """Whether to look beyond this many samples, with so many jobs `just_taken` in one go."""
        return (
            self.requests.has_room
            and (self.requests.gains_by_looking_further or just_taken < _LEISURELY_STEP)
            and samples < self.requests.memory // LEAST_WEIGHT
        )

    def expect(self, indices: Ints, epoch: int) -> None:
        indices = self._reader.to_read(indices)
        if self._reader.keeps_what_it_reads:
            indices = indices[~self._seen[indices]]
            self._seen[indices] = True
        self._claims.append(claim := self.requests.expect(self.data.needs(indices), epoch))
        if self._block_window and claim.pieces:
            # Blocks are read whole only if there is room for one window of them, and the next.
            size = sum(piece.end - piece.start for piece in claim.pieces) // len(indices)
            most = min(free_memory() // 4 // local_ranks(), _MOST_MEMORY)
            usual, self._block_window, window = self.requests.memory, 0, size * self._block_window
            self.requests.memory = max(min(usual + 2 * window, most), usual)

    def begin(self) -> Claim:
        """The next job is being submitted."""
        self.requests.begin(claim := self._claims.popleft())
        return claim
