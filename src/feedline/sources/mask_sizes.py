"""Checking that each mask is as large as its image."""

import contextlib
import os

from feedline.errors import FormatError
from feedline.imaging import Picture
from feedline.progress import progress
from feedline.sources.file_reader import MAX_SAMPLE_BYTES, FileTable
from feedline.sources.index_cache import Index, Watch, cached_index
from feedline.sources.listing import first_bytes

_USUAL_HEADER_BYTES = 1 << 14


def require_equal_sizes(images: FileTable, masks: FileTable) -> None:
    """Reads every header, once. A file that cannot be read is left to fail as a bad sample."""

    def check(watch: Watch) -> Index:
        paths = [(images.path(n), masks.path(n)) for n in range(len(images))]
        for folder in {os.path.dirname(path) for pair in paths for path in pair}:
            watch(folder)
        with progress("Comparing the sizes of images and masks", len(paths)) as advance:
            for image, mask in paths:
                ours, theirs = _size(image), _size(mask)
                if ours and theirs and ours != theirs:
                    raise FormatError(
                        f"sizes differ: {image} is {ours}, but its mask {mask} is {theirs}. "
                        "Resize or turn one of them."
                    )
                advance(1)
        return Index()

    cached_index("mask-sizes-1", [images.root, images.names, masks.root, masks.names], check)


def _size(path: str) -> str | None:
    """Width and height as stored, from as little of the file as holds them."""
    for count in (_USUAL_HEADER_BYTES, MAX_SAMPLE_BYTES):
        with contextlib.suppress(OSError):
            picture = Picture(first_bytes(path, min(count, os.path.getsize(path))))
            return f"{picture.width}x{picture.height}"
    return None
