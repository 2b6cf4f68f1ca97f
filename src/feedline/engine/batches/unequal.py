"""The memory of a dense field whose samples differ in size."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.engine.batches.buffers import ALIGNMENT, Allocate
from feedline.errors import SpecError
from feedline.spec import numpy_dtype
from feedline.steps.batch.step import PerSample
from feedline.util.rng import Ints


class Form(NamedTuple):
    dtype: str
    #: The sides of a padded batch are multiples of this. None gives an array for each sample.
    multiple: int | None
    fill: tuple[float, ...]


class UnequalArray:
    """Slices first say what shapes they `expect`. `make_room` then gives each slot its place."""

    def __init__(self, slots: int, form: Form, channels_first: bool, allocate: Allocate) -> None:
        self.form, self._channels_first, self._allocate = form, channels_first, allocate
        #: The height, width and channels of each slot's sample; zeros where it has none.
        self.shapes = np.zeros((slots, 3), np.int64)
        #: As it lies in memory: one padded array, or a list.
        self.column: Any = None
        #: Where the core writes each slot, as [height, width, channels].
        self.places: list[NDArray[Any]] = []

    def expect(self, form: Form, slots: Ints, shapes: Ints) -> None:
        self.shapes[slots] = shapes
        if form != self.form:  # Slices may differ in the depth and in the scale of their images.
            dtype = form.dtype if form.dtype == self.form.dtype else "float32"
            multiple = form.multiple and math.lcm(form.multiple, self.form.multiple or 1)
            self.form = Form(dtype, multiple, form.fill)

    def make_room(self) -> None:
        """What has been written stays. It is only copied where a bad sample changes the sizes."""
        self.column = self._padded(self.form.multiple) if self.form.multiple else self._listed()
        is_listed = isinstance(self.column, list)
        self.places = list(
            map(self._as_hwc, self.column) if is_listed else self._as_hwc(self.column)
        )

    def _padded(self, multiple: int) -> NDArray[Any]:
        *sides, channels = self.shapes.max(0).tolist()
        if other := set(self.shapes[:, 2].tolist()) - {0, channels}:
            raise SpecError(
                f"the images of a padded batch must have the same channels, but one has {channels} "
                f"and another {other.pop()}. Use Decode(channels=3), or AsLists()."
            )
        height, width = (-(-side // multiple) * multiple for side in sides)
        shape, old = (len(self.shapes), *self._stored(height, width, channels)), self.column
        dtype = numpy_dtype(self.form.dtype)
        if old is not None and (old.shape, old.dtype) == (shape, dtype):
            return np.asarray(old)
        new = self._allocate(shape, dtype)
        if old is not None:
            (np.moveaxis(new, 1, 3) if self._channels_first else new)[...] = self.form.fill
            shared = tuple(map(slice, map(min, old.shape, shape)))
            new[shared] = old[shared]
        return new

    def _listed(self) -> PerSample:
        """The slots that lack an array share one block of memory."""
        dtype, shapes = numpy_dtype(self.form.dtype), self.shapes.tolist()
        wanted = [self._stored(*shape) for shape in shapes]
        column = self.column or PerSample([np.empty(0)] * len(wanted))
        lacking = [slot for slot, own in enumerate(column) if own.shape != wanted[slot]]
        sizes = -(-self.shapes[lacking].prod(1) * dtype.itemsize // ALIGNMENT) * ALIGNMENT
        if lacking:
            total = int(sizes.sum())
            block = self._allocate((total,), np.dtype(np.uint8)) if total else np.empty(0, np.uint8)
            for slot, start in zip(lacking, (sizes.cumsum() - sizes).tolist(), strict=True):
                column[slot] = np.ndarray(wanted[slot], dtype, block, start)
        return column

    def _stored(self, height: int, width: int, channels: int) -> tuple[int, ...]:
        return (channels, height, width) if self._channels_first else (height, width, channels)

    def _as_hwc(self, array: NDArray[Any]) -> NDArray[Any]:
        array = array.view(np.uint16) if self.form.dtype == "bfloat16" else array
        return array.swapaxes(-3, -1).swapaxes(-3, -2) if self._channels_first else array
