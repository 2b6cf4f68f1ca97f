"""Checking that each mask is as large as its image."""

from feedline.codecs import ImageFile
from feedline.codecs.raster import TRANSPOSED
from feedline.errors import FormatError, StorageError
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import MAX_SAMPLE_BYTES, FileTable
from feedline.util.progress import progress

_USUAL_HEADER_BYTES = 1 << 14
# Each costs two requests. The loader still refuses any pair that differs.
_PAIRS_ON_A_SERVER = 8


def require_equal_sizes(images: FileTable, masks: FileTable) -> None:
    """Reads every header, once. A file that cannot be read is left to fail as a bad sample."""

    def check(watch: Watch) -> Index:
        rows = fs.affordable(range(len(images)), images.root, _PAIRS_ON_A_SERVER)
        paths = [(images.path(n), masks.path(n)) for n in rows]
        for folder in {fs.parent(path) for pair in paths for path in pair}:
            watch(folder)
        sizes = iter(fs.each(_size, [path for pair in paths for path in pair]))
        with progress("Comparing the sizes of images and masks", len(paths)) as advance:
            for image, mask in paths:
                ours, theirs = next(sizes), next(sizes)
                if ours and theirs and not {*ours} & {*theirs}:
                    raise FormatError(
                        f"sizes differ: {image} is {ours[0]}, but its mask {mask} is {theirs[0]}. "
                        "Resize or turn one of them."
                    )
                advance(1)
        return Index()

    cached_index("mask-sizes-1", [images.root, images.names, masks.root, masks.names], check)


def _size(path: str) -> tuple[str, str] | None:
    """Width and height as stored and when upright, from as little of the file as holds them."""
    for count in (_USUAL_HEADER_BYTES, MAX_SAMPLE_BYTES):
        try:
            picture = ImageFile(fs.read_start(path, min(count, fs.size(path))))
            sizes = f"{picture.width}x{picture.height}", f"{picture.height}x{picture.width}"
            return sizes[0], sizes[picture.orientation() in TRANSPOSED]
        except StorageError:
            raise
        except OSError:
            continue
    return None
