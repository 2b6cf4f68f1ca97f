"""Checking masks when a dataset is opened: their sizes, and whether they are in colour."""

import contextlib
import os

import numpy as np

from feedline.codecs import ImageFile
from feedline.codecs.raster import TRANSPOSED
from feedline.data.image_files import ImageFiles
from feedline.errors import FormatError, ImageError, StorageError
from feedline.formats.discovery.survey import Survey
from feedline.formats.images import palettes
from feedline.io import fs
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import MAX_SAMPLE_BYTES, FileTable
from feedline.util.progress import progress

_USUAL_HEADER_BYTES = 1 << 14
# Each costs two requests. The loader still refuses any pair that differs.
_PAIRS_ON_A_SERVER = 8
_DECODED_MASKS = 6
_JPEG_TINT = 32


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


def number_masks(
    source: ImageFiles, survey: Survey, root: str, is_found: bool, watch: Watch
) -> tuple[str, ...] | None:
    """Gives the source its table of colours or ids, if it needs one. Returns the classes' names.

    `is_found` says that the user has not named these files as masks.
    """
    options, files = dict(survey.options), survey.find(palettes.PALETTE_FILE)
    is_open = "palette" not in options and (files or is_found)
    if is_open and (coloured := _first_in_colour(source.others["mask"])):
        if len(files) != 1:
            other_way = ""
            if {"image", "mask"} <= options.keys() and "mask_suffix" not in options:
                named = {"image": options["image"], "target": options["mask"]}
                other_way = f" If these are images too, pass image={named}."
            raise FormatError(
                f"{coloured} is in colour. If its colours stand for classes, pass palette= with "
                f"the (r, g, b) of each class.{other_way}"
            )
        options["palette"] = survey.relative(files[0])
    if isinstance(file := options.get("palette"), str | os.PathLike):
        watch(palettes.palette_path(file, root))
    table, names = palettes.mask_table(options, root)
    if table:
        source.trailers["mask"] = table.trailer()
    return names


def _first_in_colour(masks: FileTable) -> str | None:
    """The path of a mask that holds colours and not class numbers, of a few that are looked at."""
    for path in map(masks.path, range(0, len(masks), max(len(masks) // _DECODED_MASKS, 1))):
        with (
            contextlib.suppress(ImageError),
            ImageFile(fs.read_bytes(path)).pillow_image() as image,
        ):
            if image.mode in ("RGB", "RGBA"):
                pixels = np.asarray(image)[..., :3]
                noise = _JPEG_TINT if image.format == "JPEG" else 0
                if np.ptp(pixels, axis=2).max() > noise:
                    return path
    return None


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
