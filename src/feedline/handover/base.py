"""What every hand-over does, and NumPy's."""

import contextlib
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.engine.batches.assemble import Batch
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import FinishedBatch
from feedline.fields.schema import Schema
from feedline.order.epochs import Order
from feedline.plan.planner import Plans
from feedline.steps.batch.step import PerSample, PerView

Batches = Generator[FinishedBatch, None, None]


class Handover:
    #: Batches that it keeps hold of, besides the consumer's.
    holds = 0
    #: Of the batches, as far as the data and the steps state it.
    schema = Schema()

    def __init__(self, layout: str) -> None:
        self.layout = layout

    def pool(self, jobs: int, sizes: Sequence[int | None]) -> BufferPool:
        """Memory for this many jobs, whose large arrays have these bytes, as far as is known."""
        return BufferPool(jobs * len(sizes))

    def host_plans(self, plans: Plans) -> Plans:
        """The part of the plans that the workers run. The hand-over takes on the rest."""
        return plans

    def shard(self, given: Any) -> Any:
        """The loader's `shard` argument, unless the device decides it."""
        return given

    def check_batches(self, order: Order, last: str) -> None:
        """Refuses batches that the device could not take."""

    def notes(self) -> list[str]:
        return []

    def deliver(self, batches: Batches, fields: Sequence[str] | None) -> Batches:
        """The same batches with `fields`, or all fields, converted."""

        def convert(finished: FinishedBatch) -> FinishedBatch:
            return finished._replace(batch=self.batch(finished.batch, fields))

        with contextlib.closing(batches):
            # Unlike a loop's variable, `map` does not keep a batch from being reused.
            yield from map(convert, batches)

    def batch(self, batch: Batch, fields: Sequence[str] | None) -> Batch:
        return {
            name: self.column(name, value) if fields is None or name in fields else None
            for name, value in batch.items()
        }

    def column(self, name: str, value: Any) -> Any:
        if isinstance(value, PerView):
            return [self.column(name, view) for view in value]
        if isinstance(value, PerSample):
            return value.mapped(lambda own: self.sample(name, own) if _is_numbers(own) else own)
        if _is_numbers(value):
            return self.array(name, value)
        return self.items(value)

    def is_image(self, name: str) -> bool:
        return self.schema.get(name) in self.schema.images

    def array(self, name: str, array: NDArray[Any]) -> Any:
        return array

    def sample(self, name: str, array: NDArray[Any]) -> Any:
        """An array that belongs to one sample, and has no axis for the batch."""
        return self.array(name, array)

    def items(self, items: Any) -> Any:
        """A field that is no block of numbers: text, or rows of unequal shapes."""
        return items


class NumPyHandover(Handover):
    """Has nothing to convert but the lists that hold views."""

    _has_views = True

    def host_plans(self, plans: Plans) -> Plans:
        self._has_views = bool(plans.chain.views)
        return plans

    def deliver(self, batches: Batches, fields: Sequence[str] | None) -> Batches:
        return super().deliver(batches, fields) if self._has_views else batches


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUT"


def is_bfloat16(array: NDArray[Any]) -> bool:
    # The name of a dtype is slow to get, and NumPy files this one under "void".
    return array.dtype.kind == "V" and array.dtype.name == "bfloat16"
