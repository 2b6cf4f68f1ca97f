"""Copies in the cache folder, of data that cannot be read at random where it lies.

That is so for a compressed file, and for an object whose ranges cannot be trusted.
"""

import bz2
import contextlib
import gzip
import hashlib
import lzma
import math
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from feedline.errors import ArgumentError, FeedlineError, FormatError, StorageError
from feedline.io import fs
from feedline.io.cache.folder import (
    RESERVE,
    cache_folder_for,
    label,
    locked,
    section,
    written_atomically,
)
from feedline.io.remote.storage import Entry
from feedline.io.urls.site import Url
from feedline.util.digest import digest
from feedline.util.sizes import shown

#: The first block's tables, and a GZIP header's name and comment, come before any content.
PACKED_HEAD = 1 << 14

#: A compressed archive or member is refused if it unpacks to more than both of these allow.
MOST_EXPANSION, LEAST_REFUSED_BYTES = 500, 128 << 20

_VERSION = 1
_BZIP2_START, _XZ_START = re.compile(rb"BZh[1-9]"), re.compile(rb"\xfd7zXZ\0")
_CHECK_EVERY = 4 << 20
_INPUT_STEP = 1 << 15  # Unpacks to 34 MB at the very most.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# Ends the copy of a broken stream. It is no record, so the loss is reported as a bad sample even
# where the break falls between two records.
_BROKEN_END = b"\xff"
# Starts the version of an object that its storage gives none.
_OWN_VERSION = "sha256:"
_GZIP_START = b"\x1f\x8b"
_WHY = "cannot be read in parts, and must be copied"


def copy_folder(path: str) -> Path:
    """Where the copies of this file go. It changes when the file does."""
    copies = section(cache_folder_for(path), "unpacked")
    return copies / digest(path) / digest(_VERSION, fs.stamp(path))


@contextlib.contextmanager
def new_copy(path: str, copy: Path) -> Iterator[IO[bytes]]:
    """Write a copy atomically, in place of those made from the file's earlier contents."""
    try:
        for folder in copy.parent.parent.iterdir():
            if folder != copy.parent:
                shutil.rmtree(folder, ignore_errors=True)
        with written_atomically(copy) as file:
            yield file
        label(copy.parent.parent, path)
    except OSError as error:
        if isinstance(error, StorageError) or error.errno is None or error.filename == path:
            raise
        raise StorageError(
            f"cannot unpack {path} into {cache_folder_for(path)}: {error.strerror}. "
            f"{_setting(path)} chooses another folder."
        ) from error


def require_budget(size: int, path: str) -> None:
    """Copies are no use in part, so the disk cache's limit must have room for a whole dataset's."""
    budget = url.site.remote.cache_budget if isinstance(url := fs.unmounted(path), Url) else None
    if budget is not None and size > budget:
        raise ArgumentError(
            f"{path} cannot be read a sample at a time, so its dataset is copied to this machine. "
            f"That takes at least {shown(size)}, and cache_budget is {shown(budget)}. Raise it, "
            "open fewer files, or make a store of the data with fl.prepare."
        )


def require_budget_for(paths: Sequence[str]) -> None:
    """For a copy of each of these files."""
    if paths and fs.is_url(paths[0]):
        require_budget(sum(map(fs.size, paths)), paths[0])


def in_place(path: str) -> str | None:
    """The file, if parts of it can be read beside copies. One table cannot also hold objects."""
    return fs.real(path) if fs.is_local(path) else None


def require_space(
    size: int, path: str, what: str = "", why: str = "is compressed, and must be unpacked"
) -> None:
    """`what` stands for `path` in the message."""
    folder = cache_folder_for(path).absolute()
    free = shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists())).free
    if free < size + RESERVE:
        raise StorageError(
            f"{what or path} {why} once to be read in any order. That needs "
            f"at least {(size + RESERVE) / 1e6:,.0f} MB more in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Make room, or set {_setting(path)} to a larger disk."
        )


def unpacked_start(head: bytes, count: int) -> bytes | None:
    """The first bytes of a GZIP or ZLIB file's content, or None for any other file."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        start = stream.decompress(head, count)
    except zlib.error:
        return None
    return start if start or stream.eof else None


def is_compressed(head: bytes) -> bool:
    """Whether a file that starts so is one for `unpack_stream`."""
    is_other = _BZIP2_START.match(head) or _XZ_START.match(head)
    return bool(is_other) or unpacked_start(head, 512) is not None


def stream_copy(path: str) -> Path:
    return copy_folder(path) / "stream"


def require_space_for_streams(paths: Sequence[str]) -> None:
    """Refuse before any work where even the least that these files can unpack to has no room."""
    require_budget_for(paths)
    if missing := [path for path in paths if not os.path.exists(stream_copy(path))]:
        more = f" (with {len(missing) - 1:,} more files)" if len(missing) > 1 else ""
        require_space(sum(map(fs.size, missing)), missing[0], missing[0] + more)


def unpack_stream(path: str, most_expansion: float = math.inf) -> str:
    """The path of a compressed file's content, which is unpacked if nobody has done so yet."""

    def unpack(file: IO[bytes]) -> None:
        with fs.open_file(path, blocks_ahead=2) as packed:
            allowed = 0
            for piece in _unpacked(packed):
                if (size := file.tell() + len(piece)) > allowed:  # No header gives the true size.
                    if size > LEAST_REFUSED_BYTES and size > most_expansion * packed.tell():
                        raise FormatError(
                            f"{path} unpacks to more than {most_expansion} times its size, which "
                            f"is the limit above {LEAST_REFUSED_BYTES >> 20} MiB. If you trust "
                            "the archive, unpack it."
                        )
                    require_space(len(piece), path)
                    allowed = size + _CHECK_EVERY
                file.write(piece)

    return made_once(path, stream_copy(path), unpack)


def unpack_archive(path: str) -> str:
    require_space_for_streams([path])
    return unpack_stream(path, MOST_EXPANSION)


def unpack_member(path: str, size: int, content: Callable[[], Iterator[bytes]]) -> str:
    """The path of a copy of a compressed member of an archive."""

    def unpack(file: IO[bytes]) -> None:
        require_budget(size, path)
        pieces = content()
        file.write(next(pieces, b""))  # First, as a size that is refused needs no room.
        require_space(size, path)
        file.writelines(pieces)

    return made_once(path, copy_folder(path) / "decoded", unpack)


def local_copy(path: str) -> str:
    """A file on this machine with the same content: the file itself, or else a copy."""
    holder, offset = fs.extent(path)
    if fs.is_local(holder) and not offset:
        return holder

    def download(file: IO[bytes]) -> None:
        require_space(fs.size(path), path, why="must be copied")
        with fs.open_file(path, blocks_ahead=2) as source:
            shutil.copyfileobj(source, file, 1 << 20)

    return made_once(path, copy_folder(path) / "whole", download)


def made_once(path: str, copy: Path, write: Callable[[IO[bytes]], None]) -> str:
    # `Path.exists` raises in a folder of another user's, about which `new_copy` says more.
    if not os.path.exists(copy):
        with locked(copy):
            if not os.path.exists(copy):
                with new_copy(path, copy) as file:
                    write(file)
    return str(copy)


def _unpacked(packed: IO[bytes]) -> Iterator[bytes]:
    head = packed.read(8)
    packed.seek(0)
    if not (_BZIP2_START.match(head) or _XZ_START.match(head)):
        yield from _inflated(packed)
        return
    try:
        with (bz2.open if _BZIP2_START.match(head) else lzma.open)(packed) as content:
            while piece := content.read(_CHECK_EVERY):
                yield piece
    except (EOFError, lzma.LZMAError, OSError) as error:
        if isinstance(error, FeedlineError) or getattr(error, "errno", None):
            raise
        yield _BROKEN_END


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


def object_copy(url: Url, entry: Entry) -> tuple[Path, Entry]:
    """The copy, made now if there is none, and the entry with that file's size and version."""
    entry = entry._replace(needs_copy=True)
    copy = _place(url, entry)
    try:
        if not (entry.version and copy.exists()):
            with locked(copy.parent.with_name("download")):
                if not (entry.version and copy.exists()):
                    entry = _download(url, entry, copy.parent.parent)
                    copy = _place(url, entry)
        return copy, entry._replace(size=copy.stat().st_size)
    except FeedlineError:
        raise
    except OSError as error:
        raise StorageError(
            f"{url} {_WHY} to {copy.parents[2]}: {error.strerror or error}. "
            "cache_dir chooses another folder."
        ) from None


def _setting(path: str) -> str:
    return "cache_dir" if fs.is_url(path) else "FEEDLINE_CACHE_DIR"


def _place(url: Url, entry: Entry) -> Path:
    return copy_folder(Url(url, url.site, entry)) / "decoded"


def _download(url: Url, entry: Entry, folder: Path) -> Entry:
    has_version = entry.version and not entry.version.startswith(_OWN_VERSION)
    require_budget(url.site.copied_bytes + entry.size, url)
    require_space(entry.size, url, why=_WHY)
    with tempfile.TemporaryFile(dir=folder) as served:
        asked = entry if has_version else entry._replace(version="")
        encoding = url.site.remote.download(asked, served)
        if not has_version:
            total = hashlib.sha256()
            for piece in _decoded(url, served, encoding):
                total.update(piece)
            version = _OWN_VERSION + total.hexdigest()
            if entry.version not in ("", version):
                raise StorageError(
                    f"{url} has changed since the dataset was opened. Open the dataset again."
                )
            entry = entry._replace(version=version)

        def write(file: IO[bytes]) -> None:
            file.writelines(_decoded(url, served, encoding))
            url.site.copied_bytes += file.tell()

        made_once(url, _place(url, entry), write)
    return entry


def _decoded(url: Url, served: IO[bytes], encoding: str) -> Iterator[bytes]:
    """No header gives the true size, so each piece must find room."""
    if encoding not in ("", "gzip"):
        raise StorageError(
            f"{url} is served with Content-Encoding: {encoding}, and feedline unpacks only gzip. "
            "Store it without that encoding."
        )
    served.seek(0)
    is_packed = encoding and served.read(2) == _GZIP_START  # Uploaders also label plain files so.
    served.seek(0)
    content, size = gzip.GzipFile(fileobj=served, mode="rb") if is_packed else served, 0
    try:
        while piece := content.read(_CHECK_EVERY):
            require_budget(url.site.copied_bytes + (size := size + len(piece)), url)
            require_space(len(piece), url, why=_WHY)
            yield piece
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise StorageError(
            f"{url} has a damaged gzip encoding: {error}. Upload it again."
        ) from None
