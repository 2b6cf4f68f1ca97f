"""Unpacked copies in the cache folder, of data that cannot be read at random where it lies."""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from feedline.errors import StorageError
from feedline.sources.index_cache import cache_folder, locked, stamp, written_atomically
from feedline.sources.listing import first_bytes
from feedline.sources.source import digest

#: Left free, so that a copy never fills the disk.
RESERVE = 256 << 20

_VERSION = 1
_CHECK_EVERY = 4 << 20
_INPUT_STEP = 1 << 15  # Unpacks to 34 MB at the very most.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# Ends the copy of a broken stream. It is no record, so the loss is reported as a bad sample even
# where the break falls between two records.
_BROKEN_END = b"\xff"


def copy_folder(path: str) -> Path:
    """Where the copies of this file go. It changes when the file does."""
    return cache_folder() / "unpacked" / digest(path) / digest(_VERSION, stamp(path))


@contextlib.contextmanager
def new_copy(path: str, copy: Path) -> Iterator[IO[bytes]]:
    """Write a copy atomically, in place of those made from the file's earlier contents."""
    try:
        for folder in copy.parent.parent.iterdir():
            if folder != copy.parent:
                shutil.rmtree(folder, ignore_errors=True)
        with written_atomically(copy) as file:
            yield file
    except OSError as error:
        if error.errno is None or error.filename == path:
            raise
        raise StorageError(
            f"cannot unpack {path} into {cache_folder()}: {error.strerror}. "
            "FEEDLINE_CACHE_DIR chooses another folder."
        ) from error


def require_space(size: int, what: str) -> None:
    folder = cache_folder().absolute()
    free = shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists())).free
    if free < size + RESERVE:
        raise StorageError(
            f"{what} is compressed, and must be unpacked once to be read in any order. That needs "
            f"at least {(size + RESERVE) / 1e6:,.0f} MB more in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Make room, or set FEEDLINE_CACHE_DIR to a larger disk."
        )


def unpacked_start(path: str, count: int) -> bytes | None:
    """The first bytes of a GZIP or ZLIB file's content, or None for any other file."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        # The first block's tables, and a GZIP header's name and comment, come before any content.
        start = stream.decompress(first_bytes(path, 1 << 14), count)
    except zlib.error:
        return None
    return start if start or stream.eof else None


def stream_copy(path: str) -> Path:
    return copy_folder(path) / "stream"


def require_space_for_streams(paths: Sequence[str]) -> None:
    """Refuse before any work where even the least that these files can unpack to has no room."""
    if missing := [path for path in paths if not stream_copy(path).exists()]:
        more = f" (with {len(missing) - 1:,} more files)" if len(missing) > 1 else ""
        require_space(sum(map(os.path.getsize, missing)), missing[0] + more)


def unpack_stream(path: str) -> str:
    """The path of a GZIP or ZLIB file's content, which is unpacked if nobody has done so yet."""
    copy = stream_copy(path)
    if not copy.exists():
        with locked(copy):
            if not copy.exists():
                with open(path, "rb") as packed, new_copy(path, copy) as file:
                    allowed = 0
                    for piece in _inflated(packed):
                        if file.tell() + len(piece) > allowed:  # No header gives the true size.
                            require_space(len(piece), path)
                            allowed = file.tell() + len(piece) + _CHECK_EVERY
                        file.write(piece)
    return str(copy)


def _inflated(packed: IO[bytes]) -> Iterator[bytes]:
    """All that can be recovered, from one stream or from several end to end."""
    stream, data, step = zlib.decompressobj(_GZIP_OR_ZLIB), b"", _INPUT_STEP
    while data := data or packed.read(step):
        if stream.eof:
            if not (data := data.lstrip(b"\0")):  # Tape padding.
                continue
            stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        before = stream.copy()
        try:
            piece = stream.decompress(data[:step])
        except zlib.error:
            if step == 1:
                break
            # zlib drops the output of a call that fails, so close in on the damage.
            stream, step = before, step // 2
            continue
        yield piece
        data = stream.unused_data + data[step:]
    if data or not stream.eof:
        yield _BROKEN_END
