"""Decides when each chunk of a pass is read, and when what it holds starts to run.

Chunks are read ahead of the jobs that are due. A span runs once it has been read and its job has
been submitted, whichever comes last. For data at URLs it is the requests that run ahead, so that no
worker waits for the storage on behalf of a job that is not due.
"""

import functools
import itertools
import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from feedline.engine.builder import BatchBuilder, FinishedBatch
from feedline.engine.chunk_size import ChunkSize
from feedline.engine.chunks import Chunk, Span, SpanWork
from feedline.engine.remote_reader import RemoteReader
from feedline.engine.scheduled_job import ScheduledJob
from feedline.engine.slices.slice import LONGEST_SLICE
from feedline.engine.thread_pool import ThreadPool
from feedline.io.remote.read_ahead import Claim
from feedline.order.epochs import IndexBatch


class Scheduler:
    def __init__(self, builder: BatchBuilder, threads: int, slices: int, block_window: int) -> None:
        """Where Python makes a job's samples, it does so in at least this many `slices`."""
        self._remote = None
        if builder.data.accesses:
            self._remote = RemoteReader(builder.active_reader, block_window)
            builder = replace(builder, reader=self._remote)
        self._builder, self._slices, self.pool = builder, slices, ThreadPool(threads)
        self._size = ChunkSize(threads, builder.batch_size, builder.plans.chain, builder.data)
        self._has_cache = builder.active_reader.is_cache
        self._submitted_jobs = self._unsubmitted_slots = 0
        self._claims: dict[ScheduledJob, Claim] = {}
        #: The jobs that `read_ahead` has taken, and that are yet to be submitted.
        self._unsubmitted: deque[ScheduledJob] = deque()
        self._lock = threading.Lock()
        # Workers change the rest too, under the lock.
        self._unread: deque[Span] = deque()
        #: The keys of the chunks that are being read, or whose first span has not begun to run.
        self._chunks_ahead: set[tuple[int, int]] = set()
        #: By key, the epochs of each chunk that is being read.
        self._being_read: dict[tuple[int, int], set[int]] = {}
        #: By number, each job that is not wholly read, and how many of its samples are not.
        self._unread_counts: dict[int, tuple[ScheduledJob, int]] = {}

    def read_ahead(self, jobs: Iterator[list[IndexBatch]]) -> Iterator[list[IndexBatch]]:
        if not self._remote:
            # The first batch waits for none of this, and the user's code never runs early.
            yield from itertools.islice(jobs, None if self._builder.data.runs_users_code else 1)
        coming = self._unsubmitted
        while self.pool.process.is_current:
            taken = 0
            while (not coming or self._wants_more(taken)) and (job := next(jobs, None)):
                self._take(job)
                taken += 1
            if taken:
                self._start_chunks()
            if not coming:
                return
            yield coming[0].index_batches
        yield from (job.index_batches for job in coming)  # To a forked child's own scheduler.
        yield from jobs

    def submit(self, index_batches: list[IndexBatch]) -> ScheduledJob:
        if is_new := not self._unsubmitted:
            self._take(index_batches)
        job = self._unsubmitted.popleft()
        self._unsubmitted_slots -= job.slots
        if self._remote:
            self._claims[job] = self._remote.begin()
        self._submitted_jobs += 1
        if is_new or self._remote:
            self._start_chunks()
        job.open()
        with self._lock:
            waiting, job.waiting_work = job.waiting_work, None
        for work in waiting or ():
            self._run(job, work)
        return job

    def wait(self, job: ScheduledJob) -> list[FinishedBatch] | None:
        """See `ScheduledJob.wait`."""
        if not self._remote:
            finished = job.wait()
            if job.declined:
                self._size.count_declined(job.declined)
            return finished
        try:
            finished = job.wait()
        except Exception:
            self._remote.requests.release(self._claims.pop(job))  # A Ray actor goes on to others.
            raise
        if finished:
            self._remote.requests.release(self._claims.pop(job))
            finished[0].costs.add(**self._remote.requests.traffic.take_totals())
        return finished

    def interrupt(self) -> None:
        """Ends the requests, and with them the workers' waiting. Any thread may call it."""
        if self._remote and self.pool.process.is_current:
            self._remote.requests.close()

    def stop(self) -> None:
        self.interrupt()
        self.pool.stop()

    def _wants_more(self, just_taken: int) -> bool:
        if self._remote:
            first, last = self._unsubmitted[0].index_batches, self._unsubmitted[-1].index_batches
            is_near = last[-1].after.epoch <= first[0].epoch + 1
            return is_near and self._remote.wants_more(self._unsubmitted_slots, just_taken)
        # A chunk's worth at a time, as Python is much quicker at this while it is warm.
        chunks = self._size.ahead + (2 if just_taken else 1)
        return self._unsubmitted_slots <= self._size.samples * chunks

    def _take(self, index_batches: list[IndexBatch]) -> None:
        self.pool.start()
        job = self._builder.start(index_batches)
        if self._remote:
            sources = job.sources[: len(job.draws)]
            self._remote.expect(sources[sources >= 0], index_batches[0].epoch)
        number = self._submitted_jobs + len(self._unsubmitted)
        self._unsubmitted.append(scheduled := ScheduledJob(self._builder, job, self.pool))
        self._unsubmitted_slots += scheduled.slots
        if samples := len(job.draws):
            with self._lock:
                self._unread.append(Span(number, job, 0, samples))
                self._unread_counts[number] = scheduled, samples

    def _start_chunks(self) -> None:
        with self._lock:
            while spans := self._next_chunk():
                self.pool.run(functools.partial(self._read, spans))

    def _on_chunk_started(self, begun: tuple[int, int]) -> None:
        """Reads the next chunk here, as a queued task would wait behind all the rows."""
        with self._lock:
            self._chunks_ahead.remove(begun)
            spans = self._next_chunk()
        if spans:
            self._read(spans)

    def _next_chunk(self) -> list[Span]:
        """Nothing if enough is being read, or is waiting to run."""
        if not (self._unread and self._may_start(self._unread[0])):
            return []
        self._note_reading(spans := self._next_spans())
        return spans

    def _may_start(self, span: Span) -> bool:
        # Only earlier chunks count, or one that waits for a later job could block this one.
        is_wanted = sum(other < span.key for other in self._chunks_ahead) < self._size.ahead
        return is_wanted and not self._must_wait(span)

    def _must_wait(self, span: Span) -> bool:
        if self._remote and span.number >= self._submitted_jobs:
            return True
        # Another epoch's samples are in the cache only once they have been read.
        epochs = self._being_read.values() if self._has_cache else ()
        return any(own != {span.epoch} for own in epochs)

    def _note_reading(self, spans: list[Span]) -> None:
        self._chunks_ahead.add(spans[0].key)
        self._being_read[spans[0].key] = {span.epoch for span in spans}

    def _next_spans(self) -> list[Span]:
        """Whole jobs where they fit in a chunk, and otherwise an even part of one."""
        unread = self._unread
        first = unread.popleft()
        room = self._size.samples or self._size.start(first.length)
        if first.length > room:
            middle = first.start + math.ceil(first.length / math.ceil(first.length / room))
            unread.appendleft(first._replace(start=middle))
            return [first._replace(end=middle)]
        spans, room = [first], 0 if self._builder.data.uneven else room - first.length
        while unread and unread[0].length <= room and not self._must_wait(unread[0]):
            if unread[0].job.size != first.job.size:
                break
            room -= unread[0].length
            spans.append(unread.popleft())
        return spans

    def _read(self, spans: list[Span]) -> None:
        try:
            works, unread = self._chunk(spans)
        except BaseException as error:
            if len(spans) > 1:
                return self._read_one_by_one(spans)
            works, unread = [SpanWork(spans[0], 0, failure=error)], []
        due = []
        with self._lock:
            del self._being_read[spans[0].key]
            if unread:
                self._unread = deque(sorted([*unread, *self._unread], key=lambda span: span.key))
            for work in works:
                job, left = self._unread_counts.pop(work.span.number)
                if left > work.span.length:
                    self._unread_counts[work.span.number] = job, left - work.span.length
                if job.waiting_work is None:
                    due.append((job, work))
                else:
                    job.waiting_work.append(work)
        for job, work in due:
            self._run(job, work)
        self._start_chunks()

    def _read_one_by_one(self, spans: list[Span]) -> None:
        """Finds the job that an error belongs to, so that the batches before it still arrive."""
        with self._lock:
            for span in spans:
                self._note_reading([span])
                self.pool.run(functools.partial(self._read, [span]))

    def _chunk(self, spans: list[Span]) -> tuple[list[SpanWork], list[Span]]:
        samples = sum(span.length for span in spans)
        arena, lease = self._builder.arenas.lend(self._size.arena_bytes(samples))
        length = min(math.ceil(len(spans[0].job.draws) / self._slices), LONGEST_SLICE)
        arena.defers = self._size.defers
        try:
            chunk = Chunk(self._builder, spans, arena, lease, length)
        except Exception:
            if not arena.defers:
                raise
            arena.defers = False  # A damaged record may be the cause, which its checksum will show.
            chunk = Chunk(self._builder, spans, arena, lease, length)
        arena.trim()
        with self._lock:
            self._size.learn(chunk, arena)
        return chunk.works, chunk.unread

    def _run(self, job: ScheduledJob, work: SpanWork) -> None:
        job.run(work)
        if work.position == 0:
            # Behind this span's rows, so that the arena of the chunk before is free by then.
            self.pool.run(functools.partial(self._on_chunk_started, work.span.key))
