"""What a dataset hands to a worker for a slice of a batch."""

import os
import threading
import weakref
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.imaging import Raster
from feedline.imaging.in_memory import Image, copy_of
from feedline.sources.runs import Runs
from feedline.spec import Spec

Indices = NDArray[np.int64]
Stamps = NDArray[np.uint64]
Column = NDArray[Any] | list[Any] | Runs

#: A field that goes along with boxes and reaches no batch: the height and width of the image that
#: they were drawn on, or zeros. It tells whether that was the stored or the upright one.
BOX_FRAME = "boxes/frame"


class Arena:
    """Memory for file bytes, reused because page faults cost more than the read."""

    #: A fetch stops early rather than hold more than this, but always serves one sample.
    budget = 32 << 20

    def __init__(self, budget: int | None = None) -> None:
        if budget is not None:
            self.budget = budget
        #: The largest budget so far. This much memory is kept.
        self.capacity = self.budget
        self._memory = np.empty(0, np.uint8)
        self._parts: list[Arena] = []
        #: Whether anything was read into it since `reset`.
        self.is_used = False

    def reset(self, budget: int) -> None:
        """For another use, which may take less of the memory than the last."""
        if budget != self.budget:
            self.budget, self._parts = budget, []
        self.capacity, self.is_used = max(self.capacity, budget), False

    def parts(self, count: int) -> list["Arena"]:
        """Separate arenas that share this one's budget, for a fetch that spans several sources."""
        self.is_used = True
        if len(self._parts) != count:
            share = max(self.budget // count, self.budget // 8)
            self._parts = [Arena(share) for _ in range(count)]
        return self._parts

    def room(self, size: int = 0) -> NDArray[np.uint8]:
        """At least `size` bytes and at least the budget, good until the next call."""
        size, self.is_used = max(size, self.budget), True
        if len(self._memory) != (kept := max(size, self.capacity)):  # Shrinks after a huge file.
            self._memory = np.empty(kept, np.uint8)
        return self._memory[:size]

    def trim(self) -> None:
        """Gives back what a huge file took, without waiting for the next fetch."""
        if len(self._memory) > self.capacity:
            self._memory = np.empty(0, np.uint8)
        for part in self._parts:
            part.trim()


class Lease:
    """Whatever points into a lent arena holds one. The arena is free once none is left."""


class ArenaPool:
    """The first use of memory costs ten times the read, so arenas outlast a pass."""

    def __init__(self) -> None:
        self._arenas: dict[Arena, weakref.ref[Lease]] = {}
        self._lock = threading.Lock()

    def lend(self, budget: int) -> tuple[Arena, Lease]:
        lease = Lease()
        with self._lock:
            free = (arena for arena, held in self._arenas.items() if held() is None)
            arena = max(free, key=lambda one: one.capacity, default=None) or Arena()
            self._arenas[arena] = weakref.ref(lease)
        arena.reset(budget)
        return arena, lease


_shared: "weakref.WeakValueDictionary[int, ArenaPool]" = weakref.WeakValueDictionary()


def shared_arenas() -> ArenaPool:
    """One pool for all the loaders of this process. It goes with the last of them."""
    return _shared.setdefault(os.getpid(), ArenaPool())


_thread = threading.local()


def thread_arena() -> Arena:
    if not hasattr(_thread, "arena"):
        _thread.arena = Arena()
    arena: Arena = _thread.arena
    return arena


@dataclass(frozen=True)
class Encoded:
    """Image files in memory: row `rows[i]` is `lengths[i]` bytes of `buffer` from `starts[i]`."""

    rows: Indices
    buffer: NDArray[np.uint8]
    starts: Indices
    lengths: Indices


@dataclass(frozen=True)
class Indexed(Encoded):
    """Image files and, laid out likewise, their seek indexes. A file without one has length 0."""

    seek_buffer: NDArray[np.uint8]
    seek_starts: Indices
    seek_lengths: Indices


@dataclass(frozen=True)
class Pixels:
    """Decoded images: row `rows[i]` is `array[picks[i]]`.

    `array` is uint8 or float32 [N, H, W, C] with any strides, so planar records need no copy.
    """

    rows: Indices
    array: NDArray[Any]
    picks: Indices


@dataclass(frozen=True)
class Ragged:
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


Group = Encoded | Pixels | Ragged | Unconverted


def inputs_of(groups: list[Group], count: int) -> "_native.core.Inputs":
    """For the core, which takes no `Unconverted`. `count` is the number of rows."""
    inputs = _native.core.Inputs(count)
    for group in groups:
        if isinstance(group, Encoded):
            inputs.add_files(group.rows, group.buffer, group.starts, group.lengths)
            if isinstance(group, Indexed):
                inputs.add_seek_indexes(group.seek_buffer, group.seek_starts, group.seek_lengths)
        elif isinstance(group, Pixels):
            inputs.add_pixels(group.rows, group.array, group.picks)
        elif isinstance(group, Ragged):
            is_float = group.dtype != "uint8"
            inputs.add_packed_pixels(group.rows, group.buffer, group.starts, group.shapes, is_float)
    return inputs


def one_image(row: int, image: Image) -> Group:
    rows, zero = np.array([row]), np.zeros(1, np.int64)
    if isinstance(image, bytes):
        return Encoded(rows, np.frombuffer(image, np.uint8), zero, np.array([len(image)]))
    return (
        Unconverted(rows, image) if isinstance(image, Raster) else Pixels(rows, image[None], zero)
    )


def deep_images(group: Ragged, spec: Spec) -> list[Group]:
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


_FOR_EACH_ROW = ("starts", "lengths", "picks", "shapes", "seek_starts", "seek_lengths")


@dataclass
class Fetched:
    """The first `count` of the samples asked for; a row is a position among them.

    Each row is in exactly one of `images` and `errors`, which holds the cause of a bad sample.
    `fields` has `count` rows of everything else, with filler in bad rows: an array where all
    samples agree in shape, else a list. Masks, maps and further images are files as bytes, or
    arrays. Boxes are float32 [k, 4] arrays, and values for each box are [k, ...] arrays.
    """

    count: int
    images: list[Group]
    fields: dict[str, Column] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)

    def copied_images(self) -> dict[int, Image]:
        """Each good row's image as an object of its own. Too slow for a worker."""
        copies: dict[int, Image] = {}
        for group in self.images:
            for n, row in enumerate(group.rows.tolist()):
                if isinstance(group, Encoded):
                    copies[row] = group.buffer[group.starts[n] :][: group.lengths[n]].tobytes()
                elif isinstance(group, Pixels):
                    copies[row] = group.array[group.picks[n]].copy()
                elif isinstance(group, Ragged):
                    copies[row] = group.image(n).copy()
                elif isinstance(group, Unconverted):
                    copies[row] = copy_of(group.raster)
        return copies
