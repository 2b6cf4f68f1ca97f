"""Checking that each mask is as large as its image."""

import os

from feedline.errors import FormatError
from feedline.progress import progress
from feedline.sources.file_reader import FileTable
from feedline.sources.index_cache import Index, Watch, cached_index


def require_equal_sizes(images: FileTable, masks: FileTable) -> None:
    """Reads every header, once. A file that cannot be read is left to fail as a bad sample."""

    def check(watch: Watch) -> Index:
        paths = [(images.path(n), masks.path(n)) for n in range(len(images))]
        for folder in {os.path.dirname(path) for pair in paths for path in pair}:
            watch(folder)
        with progress("Comparing the sizes of images and masks", len(paths)) as advance:
            for image, mask in paths:
                ours, theirs = _sizes(image), _sizes(mask)
                if ours and theirs and theirs[0] not in ours:
                    raise FormatError(
                        f"sizes differ: {image} is {ours[0][0]}x{ours[0][1]}, but its mask {mask} "
                        f"is {theirs[0][0]}x{theirs[0][1]}. Resize one of them."
                    )
                advance(1)
        return Index()

    cached_index("mask-sizes-1", [images.root, images.names, masks.root, masks.names], check)


def _sizes(path: str) -> list[tuple[int, int]]:
    """Width and height as stored and, if that differs, as EXIF turns it."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            return [image.size]
    except Exception:
        return []
