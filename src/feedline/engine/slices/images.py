"""The images of a slice on their way into a program: their headers, and who decodes them."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.codecs import Conversion, ImageFile, Raster, require_within
from feedline.data.fetched import (
    Group,
    PackedPixels,
    Pixels,
    Unconverted,
    inputs_of,
    kept,
    one_image,
)
from feedline.engine.batches.buffers import trim_heap
from feedline.engine.batches.unequal import UnequalArray
from feedline.engine.costs import Costs
from feedline.errors import ImageError
from feedline.io.arena import Encoded
from feedline.io.deferred import HEADER, Deferred
from feedline.ops.op import Op
from feedline.ops.values import Draft
from feedline.util.rng import Ints

# What Pillow has decoded waits for the program in groups of about this many bytes.
_WAITING_BYTES = 8 << 20
# Pillow holds an image in many pieces, whose room the heap would keep.
_HUGE_PIXELS = 16 << 20


class Program(NamedTuple):
    """Ops with their parameters for each sample, and where the results go."""

    ops: list[Op]
    #: A batch with a slot for each sample, an array for each, or None where it forks.
    output: NDArray[Any] | list[NDArray[Any]] | UnequalArray | None
    slots: Ints
    #: How many of the last ops run inside the pass that writes the output.
    fused: int = 0
    #: Whether ops compute only the part of an image that later ones read, where they can.
    windowed: bool = True
    views: Sequence["Program"] = ()

    def native(self) -> "_native.core.Program":
        core, first_fused = _native.core, len(self.ops) - self.fused
        ops = [
            core.Op(type(op).__name__, self.windowed and op.local, place >= first_fused, vars(op))
            for place, op in enumerate(self.ops)
        ]
        if isinstance(self.output, np.ndarray):
            return core.Program.into_batch(ops, self.output, self.slots)
        if isinstance(self.output, UnequalArray):
            places = list(map(self.output.places.__getitem__, self.slots.tolist()))
            return core.Program.into_images(ops, places, self.output.form.fill)
        if self.output is not None:
            return core.Program.into_images(ops, self.output, ())
        return core.Program.into_views(ops, [view.native() for view in self.views])

    def only(self, unequal: bool) -> "Program | None":
        """The part that writes to arrays of unequal sizes, or the other part."""
        if not self.views:
            return self if isinstance(self.output, UnequalArray) == unequal else None
        views = [part for view in self.views if (part := view.only(unequal))]
        if not views:
            return None
        part = self._replace(views=views)
        # All views decide a draft's scale together, which two parts cannot do.
        return part if part._outputs() == self._outputs() else part._without_draft()

    def _outputs(self) -> int:
        return sum(view._outputs() for view in self.views) or 1

    def _without_draft(self) -> "Program":
        ops = [op for op in self.ops if not isinstance(op, Draft)]
        return self._replace(ops=ops, views=[view._without_draft() for view in self.views])

    def run(self, groups: list[Group], count: int) -> list[int]:
        """Gives the rows whose files the core's decoders declined."""
        return _native.core.execute(self.native(), inputs_of(groups, count))


class Images:
    """Probes on construction. Rows that turn out bad, now or later, are added to `errors`."""

    def __init__(
        self,
        groups: list[Group],
        count: int,
        conversion: Conversion,
        errors: dict[int, str],
        costs: Costs,
        blame: str = "",
        core_only: bool = False,
    ) -> None:
        """`blame` goes before each cause, to tell which of a sample's images is bad.

        With `core_only`, an image that Python would have to convert counts as bad.
        """
        self._groups: list[Group] = [own for own in groups if not isinstance(own, Unconverted)]
        self._core_only = core_only
        self._count, self._conversion = count, conversion
        self._errors, self._costs, self.blame = errors, costs, blame
        #: By row, the images that are converted in Python.
        self.to_convert: dict[int, ImageFile | Raster] = {}
        #: The rows of TIFFs, which Pillow turns whatever `exif` says.
        self.always_upright: list[int] = []
        self.deep = np.zeros(count, bool)
        table = self._table = np.zeros((4, count), np.int64)
        self.height, self.width, self.channels, self.stated_orientation = table
        for group in groups:
            self._probe(group)
        if errors:
            table[:, list(errors)] = 1  # Bad rows still take part in the draws.
        #: The EXIF turn that each image gets.
        self.orientation = self.stated_orientation
        if not conversion.exif:
            self.orientation = np.ones(count, np.int64)
            self.orientation[self.always_upright] = self.stated_orientation[self.always_upright]

    def for_the_core(self) -> list[Group]:
        if not (left_out := [*self._errors, *self.to_convert]):
            return self._groups
        return [kept(group, ~np.isin(group.rows, left_out)) for group in self._groups]

    def inputs(self) -> "_native.core.Inputs":
        """The images that the core takes as they are."""
        return inputs_of(self.for_the_core(), self._count)

    def groups_of(self, rows: Ints, by_pillow: bool = False) -> list[Group]:
        """These rows in a form that the core takes. Those that need it are converted now."""
        is_wanted = np.zeros(self._count, bool)
        is_wanted[rows] = True
        slow = [row for row in self.to_convert if is_wanted[row]]
        for group in self._groups if by_pillow else ():
            if isinstance(group, Encoded):
                slow += set(group.rows[is_wanted[group.rows]].tolist()) - self.to_convert.keys()
        is_wanted[slow] = False
        groups = [own for own in self._groups if is_wanted[own.rows].any()]
        groups = [kept(own, is_wanted[own.rows]) for own in groups]
        return groups + [own for waiting in self._converted(slow) for own in waiting]

    def run(self, program: Program) -> None:
        declined = program.run(self.for_the_core(), self._count)
        rows = [row for row in (*self.to_convert, *declined) if row not in self._errors]
        for waiting in self._converted(rows):
            program.run(waiting, self._count)
            waiting.clear()  # Or a huge image would last while the next is decoded.
        if rows and (self.height[rows] * self.width[rows]).max() > _HUGE_PIXELS:
            trim_heap()

    def _probe(self, group: Group) -> None:
        table = self._table
        if isinstance(group, Pixels):
            table.T[group.rows] = (*group.array.shape[1:], 1)
        elif isinstance(group, PackedPixels):
            table[:3, group.rows], table[3, group.rows] = group.shapes.T, 1
        elif isinstance(group, Unconverted):
            self._probe_in_python(group.rows.tolist(), group.raster)
        else:
            if isinstance(group, Deferred):
                table.T[group.rows] = group.places[:, HEADER]
            else:
                _native.core.probe(inputs_of([group], self._count), table)
            pixels = (self.height * self.width)[group.rows]
            left = (pixels == 0) | (pixels > self._conversion.max_pixels)
            has_alpha = self.channels[group.rows] % 2 == 0
            if self._conversion.blends_on_white:
                self.channels[group.rows[has_alpha & ~left]] -= 1
            else:
                left |= has_alpha
            self._probe_in_python(group.rows[left].tolist())

    def _probe_in_python(self, rows: list[int], raster: Raster | None = None) -> None:
        if self._core_only:
            return self._errors.update(dict.fromkeys(rows, "it is left to a slice"))
        conversion = self._conversion
        for row in rows:
            try:
                require_within(int(self.height[row]), int(self.width[row]), conversion.max_pixels)
                image = self.to_convert[row] = raster or self._open(row)
                size = (*image.shape[:2], conversion.channels_of(image))
                self._table[:, row] = (*size, self._orientation(image, row))
                self.deep[row] = conversion.gives_floats(image)
            except ImageError as error:
                self._errors.setdefault(row, f"{self.blame}{error}")

    def _orientation(self, image: ImageFile | Raster, row: int) -> int:
        if isinstance(image, Raster):
            self.always_upright += [row] * image.always_upright
            return image.orientation
        if image.tiff and image.tiff.always_upright:
            self.always_upright.append(row)
        return image.orientation() if self._conversion.exif or image.tiff else 1

    def _open(self, row: int) -> ImageFile:
        return ImageFile(stored_file(self._groups, row), self._conversion.max_pixels)

    def _converted(self, rows: list[int]) -> Iterator[list[Group]]:
        waiting: list[Group] = []
        size = 0
        for row in rows:
            try:
                pixels = self._conversion.apply(self._raster(row))
                if pixels.shape != tuple(self._table[:3, row]):
                    raise ImageError("its pixels do not have the size that its header states")
                waiting.append(one_image(row, pixels))
                size += pixels.nbytes
                del pixels
            except ImageError as error:
                self._errors[row] = f"{self.blame}{error}"
            if size > _WAITING_BYTES or row == rows[-1]:
                yield waiting
                waiting, size = [], 0

    def _raster(self, row: int) -> Raster:
        image = self.to_convert.get(row) or self._open(row)
        if isinstance(image, Raster):
            return image
        started = time.perf_counter()
        try:
            return image.raster()
        finally:
            seconds, pixels = time.perf_counter() - started, image.height * image.width
            self._costs.add(pillow=seconds, pillow_samples=1, pillow_pixels=pixels)


def stored_file(groups: list[Group], row: int) -> bytes:
    """A row's bytes; none for a row that could not be fetched."""
    for group in groups:
        if isinstance(group, Encoded):
            for place in np.flatnonzero(group.rows == row):
                return group.buffer[group.starts[place] :][: group.lengths[place]].tobytes()
    return b""
