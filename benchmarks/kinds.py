"""Makes folders of other kinds of image from a folder of photos."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

Images = Iterator[Image.Image]


def unchanged(photos: Images) -> Images:
    return photos


def mosaics(photos: Images) -> Images:
    """12 megapixels of photos side by side. An enlargement would have too little detail."""
    while True:
        mosaic = Image.new("RGB", (4000, 3000))
        for corner in itertools.product(range(0, 4000, 500), range(0, 3000, 375)):
            mosaic.paste(next(photos).resize((500, 375)), corner)
        yield mosaic


def thumbnails(photos: Images) -> Images:
    return (photo.resize((32, 32), reducing_gap=2) for photo in photos)


class Kind(NamedTuple):
    count: int
    make: Callable[[Images], Images]
    #: Suffixes with Pillow's options, which the images take in turn.
    encodings: list[tuple[str, dict[str, Any]]]


BASELINE = [("jpg", {"quality": 85, "subsampling": "4:2:0"})]
PROGRESSIVE = [("jpg", {"quality": 85, "progressive": True})]
PNG, WEBP = [("png", {})], [("webp", {"quality": 85})]
KINDS = {
    "web": Kind(500, unchanged, BASELINE),
    "camera": Kind(8, mosaics, [("jpg", {"quality": 92, "subsampling": "4:2:0"})]),
    "progressive": Kind(500, unchanged, PROGRESSIVE),
    "png": Kind(128, unchanged, PNG),
    "webp": Kind(128, unchanged, WEBP),
    "mix": Kind(500, unchanged, BASELINE * 14 + PROGRESSIVE * 3 + PNG * 2 + WEBP),
    "tiny": Kind(500, thumbnails, PNG),
}


def folder_of(name: str, photos: Path, cache: Path) -> Path:
    """A folder of class folders, which is made on first use."""
    kind, folder = KINDS[name], cache / f"{photos.name}-{name}"
    if not folder.exists():
        partial = folder.with_name(f"partial-{folder.name}")
        shutil.rmtree(partial, ignore_errors=True)
        opened = (
            Image.open(path).convert("RGB") for path in itertools.cycle(sorted(photos.glob("*/*")))
        )
        for i, image in enumerate(itertools.islice(kind.make(opened), kind.count)):
            suffix, options = kind.encodings[i % len(kind.encodings)]
            path = partial / str(i % 4) / f"{i}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.info.clear()
            image.save(path, **options)
        partial.rename(folder)
    return folder
