"""Makes the chunks that a store still lacks on several threads, and writes them in order."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedline.errors import SampleError
from feedline.progress import progress
from feedline.run.bad_samples import sample_name
from feedline.sources.dataset import Dataset
from feedline.sources.fetched import Stamps
from feedline.sources.records.shards import Shards
from feedline.sources.records.source import noting_reads
from feedline.sources.source import digest
from feedline.sources.stored.manifest import shard_names
from feedline.sources.texts import Texts
from feedline.storage.traffic import StoragePool
from feedline.store.chunks import Chunk, ChunkMaker, content_stamps
from feedline.store.folder import StoreFolder
from feedline.store.shard_writer import ShardWriter

_BYTES_AHEAD = 1 << 30
_STAMPED_AT_ONCE = 256
Made = tuple[Chunk, list[bytes]]


def source_stamps(data: Dataset, threads: int, read: set[Shards]) -> Stamps:
    """For each sample, a number that changes when the sample does. `read` gets their shards."""

    def stamp(indices: range) -> Stamps:
        own = np.array(indices)
        with noting_reads(read):
            stamps = data.stamps(own)
            return stamps if stamps is not None and stamps.all() else content_stamps(data, own)

    parts = []
    with (
        StoragePool(threads, "feedline") as pool,
        progress("Checking the data", len(data)) as advance,
    ):
        for part in pool.map(stamp, _spans(0, len(data), _STAMPED_AT_ONCE)):
            parts.append(part)
            advance(len(part))
    return np.concatenate(parts)


@dataclass(frozen=True)
class Writing:
    """All that decides the shards' bytes."""

    maker: ChunkMaker
    names: Texts
    stamps: Stamps
    shards: int
    #: How many bad samples may be left out. None where the first is an error.
    max_errors: int | None

    def spans(self, shard: int) -> list[range]:
        start, end = (len(self.names) * n // self.shards for n in (shard, shard + 1))
        return _spans(start, end, self.maker.chunk_size)

    def all_shards(self, folder: StoreFolder, threads: int) -> list[list[Chunk]]:
        writers = self._writers(folder)
        with progress("Preparing", len(self.names)) as advance:
            self.fill(writers, threads, advance)
        return [writer.chunks for writer in writers]

    def logged(self, folder: StoreFolder) -> list[Chunk]:
        """The chunks of an earlier run that resuming would keep."""
        writers = self._writers(folder)
        for writer in writers:
            writer.read_log(self._is_current)
        return [chunk for writer in writers for chunk in writer.chunks]

    def fill(
        self, writers: list[ShardWriter], threads: int, advance: Callable[[int], None]
    ) -> None:
        errors: list[tuple[int, str]] = []
        for writer in writers:
            writer.recover(self._is_current)
            errors += [error for chunk in writer.chunks for error in chunk.errors]
            advance(sum(chunk.end - chunk.start for chunk in writer.chunks))
        require_few_errors(self.maker.data, errors, self.max_errors)
        spans = [span for writer in writers for span in writer.remaining]
        with closing(in_order(partial(self.maker.make, names=self.names), spans, threads)) as made:
            for writer in writers:
                for chunk, records in itertools.islice(made, len(writer.remaining)):
                    errors += chunk.errors
                    require_few_errors(self.maker.data, errors, self.max_errors)
                    chunk.stamp = self._stamp(chunk)
                    writer.append(chunk, records)
                    advance(chunk.end - chunk.start)

    def _writers(self, folder: StoreFolder) -> list[ShardWriter]:
        names = shard_names(self.shards)
        return [folder.writer(name, self.spans(n)) for n, name in enumerate(names)]

    def _stamp(self, chunk: Chunk) -> str:
        return digest(self.stamps[chunk.start : chunk.end], self.maker.version)

    def _is_current(self, chunk: Chunk) -> bool:
        skip = self.max_errors is not None
        return chunk.stamp == self._stamp(chunk) and (skip or not chunk.errors)


def rehearse(writing: Writing) -> None:
    """Raises what would stop the writing at its start, such as a source that is not mounted."""
    maker, errors = writing.maker, []
    for span in _spans(0, len(writing.names), maker.chunk_size):
        chunk, records = maker.make(span, writing.names)
        errors += chunk.errors
        require_few_errors(maker.data, errors, writing.max_errors)
        if records:
            return
    raise bad_sample(maker.data, *errors[0])


def require_few_errors(data: Dataset, errors: list[tuple[int, str]], limit: int | None) -> None:
    if errors and limit is None:
        raise bad_sample(data, *errors[0])
    if limit is not None and len(errors) > limit:
        index, cause = errors[limit]
        raise SampleError(
            f"more than max_errors={limit} samples are bad. The last is "
            f"{sample_name(data, index)}: {cause.rstrip('.')}.\n`feedline check` lists every bad "
            "sample; a higher max_errors (--max-errors) carries on without them."
        )


def bad_sample(data: Dataset, index: int, cause: str) -> SampleError:
    return SampleError(
        f"{sample_name(data, index)}: {cause.rstrip('.')}.\n`feedline check` lists every bad "
        'sample; prepare(on_error="skip") carries on without them.'
    )


def _spans(start: int, end: int, size: int) -> list[range]:
    return [range(first, min(first + size, end)) for first in range(start, end, size)]


def in_order(
    make: Callable[[range], Made], spans: Iterable[range], threads: int
) -> Generator[Made, None, None]:
    waiting, ahead = iter(spans), min(threads, 4)
    pending: deque[Future[Made]] = deque()
    with StoragePool(threads, "feedline") as pool:
        while True:
            more = itertools.islice(waiting, max(ahead - len(pending), 0))
            pending.extend(pool.submit(make, span) for span in more)
            if not pending:
                return
            chunk, records = pending.popleft().result()
            ahead = min(2 * threads + 2, max(_BYTES_AHEAD // (sum(chunk.length) + 1), 2))
            yield chunk, records
