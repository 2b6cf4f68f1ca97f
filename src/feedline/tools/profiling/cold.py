"""Takes the files being measured, and no others, out of the system's page cache."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from feedline.data.dataset import Dataset
from feedline.io.cache.copies import copy_folder


def files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def source_files(data: Dataset) -> list[Path]:
    """With the unpacked copies from which compressed files are really read."""
    places = {data.locate(index) for index in range(len(data))}
    names = {
        place if os.path.isfile(place) else place.partition(", record ")[0] for place in places
    }
    files = [name for name in sorted(names) if os.path.isabs(name) and os.path.isfile(name)]
    return [path for name in files for path in (Path(name), *files_under(copy_folder(name)))]


def evict(files: Iterable[Path]) -> None:
    """Needs no privilege, and may do nothing. What a run then reads from the device tells."""
    for path in files if hasattr(os, "posix_fadvise") else ():
        with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
            with contextlib.suppress(OSError):
                os.fdatasync(file)  # Pages that are not written yet would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
