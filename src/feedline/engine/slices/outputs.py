"""The arrays that the programs of a slice write to: the batch's, or new ones for a Python step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.engine.batches.arrays import FLOAT_IMAGE, BatchArrays, unequal_sizes
from feedline.engine.batches.unequal import Form, UnequalArray
from feedline.engine.slices.layers import Layer
from feedline.fields.schema import MAIN
from feedline.ops.op import Sizes
from feedline.plan.check import output_dtype
from feedline.plan.planner import Plans, Segment
from feedline.steps.batch.collate import Collate
from feedline.steps.python import Map
from feedline.util.rng import Ints


class Outputs(NamedTuple):
    plans: Plans
    arrays: BatchArrays
    slots: Ints
    #: The cause for each bad row.
    errors: dict[int, str]
    #: Names the sample in a row.
    name: Callable[[int], str]

    def for_call(self, layer: Layer) -> list[NDArray[Any]]:
        """An array for each sample. Masks and maps are floats, which hold all their values."""
        segment, shapes = layer.segment, shapes_of(layer.sizes, channels_of(layer)).tolist()
        as_bytes = layer.field.is_image and segment.spec.dtype == "uint8"
        floats = layer.sizes.deep | (not as_bytes or widens_for_call(segment))
        return [
            np.empty((1, 1, 1) if row in self.errors else shape, "f4" if is_float else "u1")
            for row, (shape, is_float) in enumerate(zip(shapes, floats.tolist(), strict=True))
        ]

    def for_batch(self, layer: Layer) -> NDArray[Any] | UnequalArray:
        collate = self.plans.chain.collate
        return self._unequal_array(layer, collate) if collate else self._batch_array(layer)

    def _batch_array(self, layer: Layer) -> NDArray[Any]:
        segment, name, chain = layer.segment, layer.field.name, self.plans.chain
        spec, view = segment.spec, segment.chain.view
        height, width, depth = spec.shape
        if height is None or width is None or depth is None or layer.scale is not None:
            height, width, depth = self._common_shape(shapes_of(layer.sizes, channels_of(layer)))
        if not layer.field.is_image:
            return self.arrays.target(name, view, (height, width, 1), layer.field.dtype)
        dtype = output_dtype(spec, self.plans.dtype)
        dtype = "float32" if dtype == "uint8" and segment.widens else dtype  # For a MapBatch.
        # A device runs the last steps.
        if dtype == "uint8" and segment.conversion.keeps_depth and layer.field is MAIN:
            self.arrays.in_floats[self.slots] = in_floats = layer.sizes.deep.any()
            name, dtype = (FLOAT_IMAGE, "float32") if in_floats else (name, dtype)
        if not chain.stack:
            return self.arrays.target(name, view, (height, width, depth), dtype)
        stacked = self.arrays.target(name, 0, (height, width, depth * len(chain.views)), dtype)
        return stacked[..., view * depth : (view + 1) * depth]

    def _unequal_array(self, layer: Layer, collate: Collate) -> UnequalArray:
        shapes, bad = shapes_of(layer.sizes, channels_of(layer)), list(self.errors)
        shapes[bad] = 0
        dtype, multiple = layer.field.dtype, collate.multiple
        if layer.field.is_image:
            dtype = output_dtype(layer.segment.spec, self.plans.dtype)
            is_deep = layer.segment.widens or layer.sizes.deep.any()
            dtype = "float32" if dtype == "uint8" and is_deep else dtype  # A device scales them.
        if multiple and layer.scale is not None:  # A larger image stays as many times as large.
            multiple *= int(np.lcm.reduce(np.delete(layer.scale, bad).clip(1)))
        form = Form(dtype, multiple, collate.fill_of(layer.field))
        key = layer.field.name, layer.segment.chain.view
        return self.arrays.expect(key, form, self.slots, shapes)

    def _common_shape(self, shapes: Ints) -> list[int]:
        good = np.delete(np.arange(len(self.slots)), list(self.errors))
        shapes = shapes[good]
        if other := int((shapes != shapes[0]).any(1).argmax()):
            first, second = (
                f"{self.name(good[k])} ends as {shapes[k].tolist()}" for k in (0, other)
            )
            raise unequal_sizes(first, second)
        return [int(size) for size in shapes[0]]


def channels_of(layer: Layer) -> Ints | int:
    return (layer.segment.spec.shape[2] or layer.images.channels) if layer.field.is_image else 1


def shapes_of(sizes: Sizes, channels: Ints | int) -> Ints:
    return np.stack(np.broadcast_arrays(sizes.height, sizes.width, channels), 1)


def widens_for_call(segment: Segment) -> bool:
    """Whether the Map that ends the segment gets float32 where the spec says uint8."""
    step = segment.call and segment.call.link.step
    return (
        segment.widens and segment.spec.dtype == "uint8" and isinstance(step, Map) and not step.raw
    )
