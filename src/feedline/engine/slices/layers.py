"""A layer is one image, mask or map of every sample in a slice. Each has a program of its own.

Steps draw once, for the smallest image of a sample. Larger layers get the same ops, scaled.
"""

from typing import Any, NamedTuple

import numpy as np

from feedline.codecs.in_memory import spec_of
from feedline.codecs.raster import TRANSPOSED
from feedline.engine.slices.images import Images
from feedline.fields.field import DenseField
from feedline.ops.op import Op, Sizes
from feedline.plan.planner import Segment
from feedline.spec import ENCODED, DeepSpec, Spec
from feedline.util.rng import Ints


class Layer(NamedTuple):
    field: DenseField
    images: Images
    #: An image has its own plan, as its channels and dtype may differ. A mask has the main one's.
    segment: Segment
    #: What comes before the steps' ops, and the sizes after that.
    first_ops: list[Op]
    sizes: Sizes
    #: How many times as large as the smallest image it is, or 0 where that is no whole number.
    #: None where a sample has only one image.
    scale: Ints | None = None

    def with_ops(
        self, ops: list[Op], after: Sizes, errors: dict[int, str]
    ) -> tuple[list[Op], "Layer"]:
        """Its version of `ops`, which end at the sizes `after`, and the layer that they leave."""
        sizes, scale, scaled = self.sizes, self.scale, []
        if scale is None:
            return ops, Layer(self.field, self.images, self.segment, [], after)
        for op in ops:
            scaled.append(own := op.at_scale(scale.clip(1)))
            if op.resizes:
                scale = np.where(op.when, scale.clip(1), scale)
            elif own is not op:
                for row in np.flatnonzero((scale == 0) & op.when).tolist():
                    errors.setdefault(
                        row,
                        f"its {self.field.name} is {sizes.height[row]}x{sizes.width[row]}, which "
                        "is no whole multiple of its other images, so they cannot get the same "
                        "window. Put Resize((height, width)) first, or crop the files to fit",
                    )
            sizes = own.after(sizes)
        return scaled, self._replace(first_ops=[], sizes=sizes, scale=scale)


def aligned(layers: list[Layer], errors: dict[int, str]) -> tuple[list[Layer], Sizes]:
    """The layers with their scales, and the sizes that steps draw for. Notes masks that misfit."""
    sides = np.array([layer.sizes[:2] for layer in layers])
    images = sides[[layer.field.is_image for layer in layers]]
    for place, row in np.argwhere(~(sides[:, None] == images).all(2).any(1)).tolist():
        errors.setdefault(row, _misfit(layers[place], layers[0].images, row))
    if len(images) == 1:
        return layers, layers[0].sizes
    smallest = np.take_along_axis(images, images.prod(1).argmin(0)[None, None], 0)[0]
    base = np.where(_scale(sides[0], smallest) > 0, smallest, sides[0])
    scaled = [one._replace(scale=_scale(own, base)) for one, own in zip(layers, sides, strict=True)]
    scales = np.array([_scale(own, base) for own in images])
    largest = scales.max(0) * scales.all(0)
    return scaled, layers[0].sizes._replace(height=base[0], width=base[1], scale=largest)


def _scale(sides: Ints, base: Ints) -> Ints:
    scale = sides[0] // base[0]
    return np.where((sides == scale * base).all(0), scale, 0)


def _misfit(layer: Layer, images: Images, row: int) -> str:
    own, size = ((one.height[row], one.width[row]) for one in (layer.images, images))
    cause = "its {} is {}x{}, but its image is stored as {}x{}".format(
        layer.field.name, *own, *size
    )
    if images.stated_orientation[row] in TRANSPOSED and sorted(own) == sorted(size):
        cause += ' with an EXIF turn. Decode(exif="auto") takes masks of either size'
    return cause


def spec_beside(main: Segment, name: str, images: dict[int, Any], errors: dict[int, str]) -> Spec:
    """That of further images. Files are decoded even where the main image needs no Decode."""
    specs = {
        row: Spec([None] * 3, "uint8") if isinstance(image, bytes) else spec_of(image)
        for row, image in images.items()
    }
    first = next(iter(specs.values()))
    for row, spec in specs.items():
        if spec.as_levels().dtype != first.as_levels().dtype:
            errors.setdefault(row, f"its {name} is {spec}, where other samples have {first}")
    depths = {spec.shape[2] for spec in specs.values()}
    if None in depths and main.conversion.channels:
        return ENCODED
    shape = [None, None, depths.pop() if len(depths) == 1 else None]
    if any(spec.is_deep for spec in specs.values()):
        return DeepSpec(shape)
    return Spec(shape, first.dtype, main.start.range if main.start.dtype == first.dtype else None)
