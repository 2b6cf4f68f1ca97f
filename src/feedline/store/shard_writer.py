"""A shard being written, with a log of the blocks that it holds, from which it resumes."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

from feedline.store.blocks import Block
from feedline.store.example import masked_crc


class ShardWriter:
    """The records go to NAME.part, which becomes NAME once it is whole and on the disk."""

    def __init__(self, path: Path, spans: list[range]) -> None:
        self.path, self.spans = path, spans
        self.blocks: list[Block] = []
        self._part, self._log = (path.with_name(path.name + end) for end in (".part", ".log"))

    @property
    def remaining(self) -> list[range]:
        return self.spans[len(self.blocks) :]

    @property
    def size(self) -> int:
        return sum(sum(block.length) for block in self.blocks)

    def recover(self, is_current: Callable[[Block], bool]) -> None:
        """Keeps the blocks that an earlier run wrote, up to the first that cannot be trusted."""
        lines = self.read_log(is_current)
        if self.path.exists():
            if not self.remaining and self.path.stat().st_size == self.size:
                return
            self.path.replace(self._part)
        if not self._part.exists():
            self.blocks = []
            self._log.unlink(missing_ok=True)
            return
        with self._part.open("r+b") as file:
            # After a loss of power, the log can be ahead of the records.
            sound = next((n for n, c in enumerate(self.blocks) if not _holds(file, c)), None)
            self.blocks = self.blocks[:sound]
            file.truncate(self.size)
        log_size = sum(map(len, lines[: len(self.blocks)]))
        with self._log.open("ab") as log:
            log.truncate(log_size)
        self._seal_if_whole()

    def append(self, block: Block, records: list[bytes]) -> None:
        with self._part.open("ab") as file:
            file.writelines(records)
        with self._log.open("ab") as log:
            log.write(json.dumps(vars(block)).encode() + b"\n")
        self.blocks.append(block)
        self._seal_if_whole()

    def read_log(self, is_current: Callable[[Block], bool]) -> list[bytes]:
        """Sets `blocks`, and gives the log's lines."""
        self.blocks = []
        lines = self._log.read_bytes().splitlines(True) if self._log.exists() else []
        for span, line in zip(self.spans, lines, strict=False):
            try:
                block = Block(**json.loads(line))
            except (ValueError, TypeError):
                break
            if range(block.start, block.end) != span or line[-1:] != b"\n" or not is_current(block):
                break
            self.blocks.append(block)
        return lines

    def _seal_if_whole(self) -> None:
        if not self.remaining:
            flush_to_disk(self._part)
            self._part.replace(self.path)


def _holds(file: IO[bytes], block: Block) -> bool:
    for length, checksum in zip(block.length, block.checksum, strict=True):
        size, size_crc = file.read(8), file.read(4)
        payload, payload_crc = file.read(length - 16), file.read(4)
        if size_crc != masked_crc(size) or payload_crc != masked_crc(payload):
            return False
        if int.from_bytes(payload_crc, "little") != checksum:
            return False
    return True


def flush_to_disk(path: Path) -> None:
    """A file's bytes, or a folder's names."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
