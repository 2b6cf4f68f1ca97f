"""Tells object storage which samples come next, so that they are there when a worker asks."""

import functools
import threading
from collections import deque
from dataclasses import replace

import numpy as np

from feedline.engine.builder import BatchBuilder, FinishedBatch
from feedline.engine.costs import Costs
from feedline.engine.reader import Part, Reader
from feedline.executors.threads import Jobs, Pending, ThreadExecutor
from feedline.io.arena import Arena
from feedline.io.remote.read_ahead import LEAST_WEIGHT, Claim, ReadAhead
from feedline.order.cores import free_memory, local_ranks
from feedline.order.epochs import IndexBatch
from feedline.util.rng import Ints

_MOST_MEMORY = 2 << 30
# While there is nothing to request, a pass looks only this many jobs further for each one made.
_LEISURELY_STEP = 2


class RemoteReadingExecutor(ThreadExecutor):
    """A job's requests start well before the scheduler reads it.

    A forked child has none of its parent's requests, and reads each slice when it needs it.
    """

    def __init__(
        self, builder: BatchBuilder, threads: int, slices: int, block_window: int = 0
    ) -> None:
        self._reads, self._block_window = ReadAhead(), block_window
        self._reader = builder.active_reader
        super().__init__(
            replace(builder, reader=_Through(self._reader, self._reads)), threads, slices
        )
        #: Of the jobs that the scheduler has taken, and that are yet to be submitted.
        self._claims: deque[Claim] = deque()
        self._charged, self._lock = Costs(), threading.Lock()
        #: Samples that were read for the loader's cache, and so will be in it when they come again.
        self._seen = np.zeros(len(builder.data), bool)

    def read_ahead(self, jobs: Jobs) -> Jobs:
        return super().read_ahead(self._requested(jobs))

    def _requested(self, jobs: Jobs) -> Jobs:
        reads, samples = self._reads, 0
        coming: deque[tuple[list[IndexBatch], Claim]] = deque()
        while reads.process.is_current:
            taken = 0
            while not coming or (
                reads.has_room
                and (reads.gains_by_looking_further or taken < _LEISURELY_STEP)
                and samples < reads.memory // LEAST_WEIGHT
                and coming[-1][0][-1].after.epoch <= coming[0][0][0].epoch + 1
            ):
                if (job := next(jobs, None)) is None:
                    break
                coming.append((job, self._expect(job)))
                samples, taken = samples + _length(job), taken + 1
            if not coming:
                return
            job, claim = coming.popleft()
            reads.begin(claim)
            self._claims.append(claim)
            samples -= _length(job)
            yield job
        yield from (job for job, _ in coming)
        yield from jobs

    def submit(self, index_batches: list[IndexBatch]) -> Pending:
        if not self._reads.process.is_current:
            return super().submit(index_batches)
        return functools.partial(
            self._finished, super().submit(index_batches), self._claims.popleft()
        )

    def interrupt(self) -> None:
        """Ends the reads, and with them the workers' waiting. Any thread may call it."""
        if self._reads.process.is_current:
            self._reads.close()

    def close(self) -> None:
        self.interrupt()
        super().close()

    def _expect(self, job: list[IndexBatch]) -> Claim:
        indices = self._reader.to_read(np.concatenate([index_batch.indices for index_batch in job]))
        if self._reader.keeps_what_it_reads:
            indices = indices[~self._seen[indices]]
            self._seen[indices] = True
        claim = self._reads.expect(self._reader.data.needs(indices), job[0].epoch)
        if self._block_window and claim.pieces:
            # Blocks are read whole only if there is room for one window of them, and the next.
            size = sum(piece.end - piece.start for piece in claim.pieces) // len(indices)
            most = min(free_memory() // 4 // local_ranks(), _MOST_MEMORY)
            usual, self._block_window, window = self._reads.memory, 0, size * self._block_window
            self._reads.memory = max(min(usual + 2 * window, most), usual)
        return claim

    def _finished(self, pending: Pending, claim: Claim) -> list[FinishedBatch] | None:
        if not self._reads.process.is_current:
            return pending()
        try:
            finished = pending()
        except Exception:
            self._reads.release(claim)  # A Ray actor goes on to other jobs.
            raise
        if finished:
            self._reads.release(claim)
            with self._lock:
                totals = Costs(self._reads.totals())
                finished[0].costs.add(
                    **{name: totals[name] - self._charged[name] for name in totals}
                )
                self._charged = totals
        return finished


class _Through(Reader):
    """Lets another reader's requests find the pass's read-ahead."""

    def __init__(self, reader: Reader, reads: ReadAhead) -> None:
        super().__init__(reader.data, reader.plans)
        self._reader, self._reads, self.is_cache = reader, reads, reader.is_cache

    def read(self, indices: Ints, arena: Arena) -> list[Part]:
        if not self._reads.process.is_current:
            return self._reader.read(indices, arena)
        return self._reads.context().run(self._reader.read, indices, arena)

    def require_intact(self) -> None:
        self._reader.require_intact()


def _length(job: list[IndexBatch]) -> int:
    return sum(len(index_batch.indices) for index_batch in job)
