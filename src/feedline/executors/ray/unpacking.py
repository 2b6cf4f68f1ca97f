"""From a batch in Ray's object store, which is read-only and small, to one that the caller owns."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import Conversion
from feedline.data.fetched import Pixels
from feedline.engine.batches.arrays import BatchArrays
from feedline.engine.batches.assemble import Batch
from feedline.engine.batches.buffers import BufferPool
from feedline.engine.costs import Costs
from feedline.engine.slices.images import Images, Program
from feedline.executors.base import RunConfig
from feedline.fields.field import DenseField, ObjectField
from feedline.plan.defer import Scaling
from feedline.plan.planner import fused_count
from feedline.steps.batch.step import PerSample, PerView


@dataclass(frozen=True)
class Unpacker:
    config: RunConfig
    pool: BufferPool
    #: The last steps, which the actors have left out.
    scaling: Scaling | None

    def batch(self, batch: Batch) -> Batch:
        return {name: self._column(name, value, batch) for name, value in batch.items()}

    def _column(self, name: str, value: Any, batch: Batch, view: int | None = None) -> Any:
        if isinstance(value, PerView):
            return PerView(self._column(name, own, batch, n) for n, own in enumerate(value))
        if name == "image" and self.scaling:
            image = self._scaled(value, self.scaling)
            if self.config.last == "pad":
                image[~batch["valid"]] = 0  # Scaling has moved these rows away from zero.
            if self.scaling.padded:
                sizes = batch["image_size"] if view is None else batch["image_size"][view]
                self.scaling.clear_padding(image, sizes, self.config.channels_first)
            return image
        field = self.config.plans.batch_schema.get(name)
        is_dense = isinstance(field, DenseField)
        if isinstance(value, PerSample) and value and (is_dense or isinstance(field, ObjectField)):
            return _in_one_block(value, self.pool if is_dense else self.pool.for_masks)
        is_large = is_dense or name in ("pixel_mask", "pixel_values")
        if is_large and isinstance(value, np.ndarray) and value.dtype != object:
            own = self.pool.array(value.shape, value.dtype)
            own[...] = value
            return own
        return copy.deepcopy(value)

    def _scaled(self, stored: NDArray[Any], scaling: Scaling) -> NDArray[Any]:
        """By the kernels that would have run on the actor, so the bits are the same."""
        chain, channels_first = self.config.plans.chain, self.config.channels_first
        pixels = stored.transpose(0, 2, 3, 1) if channels_first else stored
        rows = np.arange(len(pixels))
        batch_arrays = BatchArrays(rows, self.pool.array, channels_first)
        target = batch_arrays.target("image", 0, pixels.shape[1:], scaling.dtype)
        fused = fused_count(scaling.ops, scaling.dtype)
        stacked = len(chain.views) if chain.stack else 1  # Views side by side in the channels.
        views = zip(np.split(pixels, stacked, 3), np.split(target, stacked, 3), strict=True)
        for view, output in views if len(rows) else ():
            images = Images([Pixels(rows, view, rows)], len(rows), Conversion(), {}, Costs())
            images.run(Program(list(scaling.ops), output, rows, fused))
        return batch_arrays.arrays["image", 0]


def array_bytes(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(array_bytes, value))
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0)


def _in_one_block(items: PerSample, pool: BufferPool) -> PerSample:
    ends = np.cumsum([item.size for item in items])
    block = pool.array((int(ends[-1]),), items[0].dtype)
    parts = np.split(np.concatenate(items, None, out=block), ends[:-1])
    return PerSample(part.reshape(item.shape) for part, item in zip(parts, items, strict=True))
