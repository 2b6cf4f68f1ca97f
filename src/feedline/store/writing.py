"""Makes the blocks that a store still lacks on several threads, and writes them in order."""

import itertools
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from feedline.data.dataset import Dataset
from feedline.engine.bad_samples import sample_name
from feedline.errors import SampleError
from feedline.formats.records.shards import Shards
from feedline.formats.records.source import noting_reads
from feedline.formats.store.manifest import shard_names
from feedline.io.arena import Stamps
from feedline.io.remote.traffic import StoragePool
from feedline.store.blocks import Block, BlockEncoder, content_stamps
from feedline.store.folder import StoreFolder
from feedline.store.shard_writer import ShardWriter
from feedline.util.digest import digest
from feedline.util.progress import progress
from feedline.util.texts import Texts

_STAMPED_AT_ONCE = 256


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

    encoder: BlockEncoder
    names: Texts
    stamps: Stamps
    shards: int
    #: How many bad samples may be left out. None where the first is an error.
    max_errors: int | None

    def spans(self, shard: int) -> list[range]:
        start, end = (len(self.names) * n // self.shards for n in (shard, shard + 1))
        return _spans(start, end, self.encoder.block_size)

    def all_shards(self, folder: StoreFolder, threads: int) -> list[list[Block]]:
        writers = self._writers(folder)
        with progress("Preparing", len(self.names)) as advance:
            self.fill(writers, threads, advance)
        return [writer.blocks for writer in writers]

    def logged(self, folder: StoreFolder) -> list[Block]:
        """The blocks of an earlier run that resuming would keep."""
        writers = self._writers(folder)
        for writer in writers:
            writer.read_log(self._is_current)
        return [block for writer in writers for block in writer.blocks]

    def fill(
        self, writers: list[ShardWriter], threads: int, advance: Callable[[int], None]
    ) -> None:
        errors: list[tuple[int, str]] = []
        for writer in writers:
            writer.recover(self._is_current)
            errors += [error for block in writer.blocks for error in block.errors]
            advance(sum(block.end - block.start for block in writer.blocks))
        require_few_errors(self.encoder.data, errors, self.max_errors)
        spans = [span for writer in writers for span in writer.remaining]
        with closing(self.encoder.make_in_order(spans, self.names, threads)) as made:
            for writer in writers:
                for block, records in itertools.islice(made, len(writer.remaining)):
                    errors += block.errors
                    require_few_errors(self.encoder.data, errors, self.max_errors)
                    block.stamp = self._stamp(block)
                    writer.append(block, records)
                    advance(block.end - block.start)

    def rehearse(self) -> None:
        """Raises what would stop the writing at its start, such as a source that is not mounted."""
        errors = []
        for span in _spans(0, len(self.names), self.encoder.block_size):
            block, records = self.encoder.make(span, self.names)
            errors += block.errors
            require_few_errors(self.encoder.data, errors, self.max_errors)
            if records:
                return
        raise bad_sample(self.encoder.data, *errors[0])

    def _writers(self, folder: StoreFolder) -> list[ShardWriter]:
        names = shard_names(self.shards)
        return [folder.writer(name, self.spans(n)) for n, name in enumerate(names)]

    def _stamp(self, block: Block) -> str:
        return digest(self.stamps[block.start : block.end], self.encoder.version)

    def _is_current(self, block: Block) -> bool:
        skip = self.max_errors is not None
        return block.stamp == self._stamp(block) and (skip or not block.errors)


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
