"""Where the workers of one job put their results."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.data.fetched import Column
from feedline.data.source import take
from feedline.engine.batches.buffers import Allocate
from feedline.engine.batches.unequal import Form, UnequalArray
from feedline.engine.costs import Costs
from feedline.engine.slices.objects import Objects
from feedline.errors import SpecError
from feedline.fields.field import DenseField
from feedline.fields.schema import MAIN
from feedline.spec import numpy_dtype
from feedline.steps.batch.step import PerSample
from feedline.util.rng import Ints

#: Where slices with images of more than 8 bits go, while the others are written as uint8.
FLOAT_IMAGE = "float image"
UNEQUAL_FIELDS = 'a Map with input="sample" must give every sample the same fields'


class SliceResult(NamedTuple):
    """Everything but the dense fields, for some slots. A later result overrides an earlier one."""

    slots: Ints
    fields: dict[str, Column]
    #: By view. The dense fields, besides the main image, are in the `BatchArrays`.
    dense: dict[int, tuple[DenseField, ...]]
    objects: dict[int, Objects]
    view_fields: dict[int, dict[str, Column]]
    errors: dict[int, str]
    #: Seconds by stage, and how many samples left the native decoder.
    costs: Costs

    def good_rows(self) -> list[int]:
        return [row for row in range(len(self.slots)) if row not in self.errors]

    def part(self, rows: Ints, slots: Ints) -> "SliceResult":
        """Some good rows of a result that no Python step has been at, in other slots."""
        fields = {name: take(column, rows) for name, column in self.fields.items()}
        objects = {view: own.take(rows) for view, own in self.objects.items()}
        view_fields = {
            view: {name: take(column, rows) for name, column in own.items()}
            for view, own in self.view_fields.items()
        }
        return SliceResult(slots, fields, self.dense, objects, view_fields, {}, Costs())


def unequal_sizes(first: str, second: str) -> SpecError:
    return SpecError(
        f"the images of a batch must have one size, but {first} and {second}. Add a step that "
        "fixes it, such as Resize((224, 224)), RandomResizedCrop(224) or CenterCrop(224). Or "
        "end the pipeline with PadToLargest() or AsLists(), which take images of any sizes "
        "unless MixUp, CutMix or MapBatch comes before them."
    )


class BatchArrays:
    """Arrays with a slot for each sample. The first slice to learn an array's shape makes it."""

    def __init__(self, indices: Ints, allocate: Allocate, channels_first: bool) -> None:
        #: The sample in each slot.
        self.indices = indices
        #: By name and view, as they lie in memory.
        self.arrays: dict[tuple[str, int], NDArray[Any]] = {}
        #: Instead, where the samples may differ in size.
        self.unequal: dict[tuple[str, int], UnequalArray] = {}
        #: The slots that are filled in FLOAT_IMAGE.
        self.in_floats = np.zeros(len(indices), bool)
        self.results: list[SliceResult] = []
        self._allocate, self.channels_first = allocate, channels_first
        self._lock = threading.Lock()

    def array(self, key: tuple[str, int], slot: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """As it lies in memory. `slot` and `dtype` count only if there is none yet."""
        with self._lock:
            if key not in self.arrays:
                self.arrays[key] = self._allocate((len(self.indices), *slot), dtype)
            return self.arrays[key]

    def target(self, name: str, view: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        """The array, as [slots, height, width, channels] whatever its layout."""
        height, width, channels = shape
        stored = (channels, height, width) if self.channels_first else shape
        array = self.array((name, view), stored, numpy_dtype(dtype))
        if array.shape[1:] != stored or array.dtype != numpy_dtype(dtype):
            raise unequal_sizes(
                f"one ends as {array.dtype}{list(array.shape[1:])}",
                f"another as {dtype}{list(stored)}",
            )
        if dtype == "bfloat16":
            array = array.view(np.uint16)
        return array.transpose(0, 2, 3, 1) if self.channels_first else array

    def expect(self, key: tuple[str, int], form: Form, slots: Ints, shapes: Ints) -> UnequalArray:
        with self._lock:
            if key not in self.unequal:
                count = len(self.indices)
                self.unequal[key] = UnequalArray(count, form, self.channels_first, self._allocate)
            self.unequal[key].expect(form, slots, shapes)
            return self.unequal[key]

    def make_room(self, blank: Sequence[int] = ()) -> None:
        """For all that is expected, but the `blank` slots. No thread may be writing meanwhile."""
        if len(blank) == len(self.indices):  # Even a batch without samples needs its shapes.
            blank = range(1, len(blank))
        for array in self.unequal.values():
            array.shapes[list(blank)] = 0, 0, array.shapes[:, 2].max()
            array.make_room()

    @property
    def listed(self) -> set[str]:
        """The dense fields that have an array for each sample."""
        return {name for (name, _), array in self.unequal.items() if not array.form.multiple}

    def column(self, field: DenseField, view: int) -> Any:
        """The filled array. It holds floats if any of its images does."""
        key, channel_axis = (field.name, view), -3 if self.channels_first else -1
        # Stacked images are all in view 0.
        column: Any = self.unequal[key].column if self.unequal else self.arrays.get(key)
        if not field.is_image:
            if isinstance(column, list):
                return PerSample(own.squeeze(channel_axis) for own in column)
            return column.squeeze(channel_axis)
        floats = self.arrays.get((FLOAT_IMAGE, view)) if field is MAIN else None
        if column is not None and floats is not None:
            floats[~self.in_floats] = column[~self.in_floats]
        return column if floats is None else floats
