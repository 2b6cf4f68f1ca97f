"""Local copies of the objects whose ranges cannot be trusted. See `Entry.needs_copy`."""

import gzip
import hashlib
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from feedline.errors import FeedlineError, StorageError
from feedline.io.cache.copies import copy_folder, made_once, require_budget, require_space
from feedline.io.cache.indexes import locked
from feedline.io.remote.storage import Entry
from feedline.io.urls.site import Url

# Starts the version of an object that its storage gives none.
_OWN_VERSION = "sha256:"
_GZIP_START = b"\x1f\x8b"
_STEP = 4 << 20
_WHY = "cannot be read in parts, and must be copied"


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
        while piece := content.read(_STEP):
            require_budget(url.site.copied_bytes + (size := size + len(piece)), url)
            require_space(len(piece), url, why=_WHY)
            yield piece
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise StorageError(
            f"{url} has a damaged gzip encoding: {error}. Upload it again."
        ) from None
