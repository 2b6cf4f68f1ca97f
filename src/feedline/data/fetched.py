"""What a dataset hands to a worker for a slice of a batch."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs import Raster
from feedline.codecs.in_memory import Image, copy_of
from feedline.data.ragged import RaggedArray
from feedline.io.arena import Encoded, Indexed, Indices
from feedline.io.deferred import Deferred, IndexedDeferred
from feedline.spec import Spec

Column = NDArray[Any] | list[Any] | RaggedArray

#: A field that goes along with boxes and reaches no batch: the height and width of the image that
#: they were drawn on, or zeros. It tells whether that was the stored or the upright one. -1
#: stands for the upright one, whatever its size.
BOX_FRAME = "boxes/frame"


@dataclass(frozen=True)
class Pixels:
    """Decoded images: row `rows[i]` is `array[picks[i]]`.

    `array` is uint8 or float32 [N, H, W, C] with any strides, so planar records need no copy.
    """

    rows: Indices
    array: NDArray[Any]
    picks: Indices


@dataclass(frozen=True)
class PackedPixels:
    """Pixels of any sizes: row `rows[i]` starts at byte `starts[i]`; `shapes[i]` is H, W, C."""

    rows: Indices
    buffer: NDArray[np.uint8]
    starts: Indices
    shapes: Indices
    #: "uint8" or "float32"; floats need no alignment.
    dtype: str

    def image(self, place: int) -> NDArray[Any]:
        return np.ndarray(self.shapes[place], self.dtype, self.buffer, self.starts[place])


@dataclass(frozen=True)
class Unconverted:
    """One image with alpha, an EXIF turn or more than 8 bits. The pipeline says what to do."""

    rows: Indices
    raster: Raster


Group = Encoded | Deferred | Pixels | PackedPixels | Unconverted


def inputs_of(groups: list[Group], count: int) -> "_native.core.Inputs":
    """For the core, which takes no `Unconverted`. `count` is the number of rows."""
    inputs = _native.core.Inputs(count)
    for group in groups:
        if isinstance(group, Encoded):
            inputs.add_files(group.rows, group.buffer, group.starts, group.lengths)
        elif isinstance(group, Deferred):
            group.add_to(inputs)
        elif isinstance(group, Pixels):
            inputs.add_pixels(group.rows, group.array, group.picks)
        elif isinstance(group, PackedPixels):
            is_float = group.dtype != "uint8"
            inputs.add_packed_pixels(group.rows, group.buffer, group.starts, group.shapes, is_float)
        if isinstance(group, Indexed | IndexedDeferred):
            inputs.add_seek_indexes(group.seek_buffer, group.seek_starts, group.seek_lengths)
    return inputs


def one_image(row: int, image: Image) -> Group:
    if isinstance(image, bytes):
        return joined({row: image})
    rows = np.array([row])
    return (
        Unconverted(rows, image)
        if isinstance(image, Raster)
        else Pixels(rows, image[None], rows * 0)
    )


def joined(files: dict[int, bytes]) -> Encoded:
    """Separate Python objects, by row, in one buffer."""
    lengths = np.array([len(file) for file in files.values()], np.int64)
    buffer = np.frombuffer(b"".join(files.values()), np.uint8)
    return Encoded(np.array(list(files), np.int64), buffer, lengths.cumsum() - lengths, lengths)


def deep_images(group: PackedPixels, spec: Spec) -> list[Group]:
    """Stored pixels of more than 8 bits. Floats among them were converted before they were kept."""
    converted = group.dtype == "float32"
    stated = (0, 255) if converted else spec.range
    return [
        one_image(row, Raster(group.image(place), range=stated, converted=converted))
        for place, row in enumerate(group.rows.tolist())
    ]


G = TypeVar("G", bound=Group)


def kept(group: G, keep: NDArray[np.bool_], rows: Indices | None = None) -> G:
    """Some of a group's images, renumbered as `rows` where that is given."""
    each = {"rows": group.rows if rows is None else rows}
    each |= {name: v for name, v in vars(group).items() if name in _FOR_EACH_ROW}
    parts: dict[str, Any] = {name: values[keep] for name, values in each.items()}
    return replace(group, **parts)


def without(group: G, bad_rows: Collection[int]) -> G:
    return kept(group, ~np.isin(group.rows, list(bad_rows))) if bad_rows else group


_FOR_EACH_ROW = ("starts", "lengths", "picks", "shapes", "places", "seek_starts", "seek_lengths")


@dataclass
class Fetched:
    """The first `count` of the samples asked for; a row is a position among them.

    Each row is in exactly one of `images` and `errors`, which holds the cause of a bad sample.
    `fields` has `count` rows of everything else, with filler in bad rows: an array where all
    samples agree in shape, else a list. Masks, maps and further images are files as bytes, or
    arrays. Boxes are float32 [k, 4] arrays, and values for each box are [k, ...] arrays.
    Only `images` may point into the arena.
    """

    count: int
    images: list[Group]
    fields: dict[str, Column] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)

    @property
    def is_deferred(self) -> bool:
        """Whether only headers were read of some rows. Their errors are then not final."""
        return any(isinstance(group, Deferred) for group in self.images)

    def copied_images(self) -> dict[int, Image]:
        """Each good row's image as an object of its own. Too slow for a worker."""
        copies: dict[int, Image] = {}
        for group in self.images:
            for n, row in enumerate(group.rows.tolist()):
                if isinstance(group, Encoded):
                    copies[row] = group.buffer[group.starts[n] :][: group.lengths[n]].tobytes()
                elif isinstance(group, Pixels):
                    copies[row] = group.array[group.picks[n]].copy()
                elif isinstance(group, PackedPixels):
                    copies[row] = group.image(n).copy()
                elif isinstance(group, Unconverted):
                    copies[row] = copy_of(group.raster)
        return copies
