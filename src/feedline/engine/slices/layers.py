"""A layer is one image, mask or map of every sample in a slice. Each has a program of its own.

Steps draw once, for the smallest image of a sample. Larger layers get the same ops, scaled.
"""

from typing import Any, NamedTuple

import numpy as np

from feedline.codecs.in_memory import spec_of
from feedline.codecs.raster import TRANSPOSED
from feedline.engine.slices.images import Images
from feedline.fields.field import DenseField
from feedline.ops.geometry import Crop, Resample
from feedline.ops.op import Op, Sizes
from feedline.plan.planner import Segment
from feedline.spec import ENCODED, DeepSpec, Spec
from feedline.util.rng import Ints

# Super-resolution goes no further. Beyond it, too many unrelated sizes would count as multiples.
_LARGEST_TRIMMED_SCALE = 8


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

    def after(self, op: Op | None) -> "Layer":
        """With one more op before those of the steps."""
        if op is None or not np.any(op.when):
            return self
        return self._replace(first_ops=[*self.first_ops, op], sizes=op.after(self.sizes))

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


def scaled_to_fit(layer: Layer, layers: list[Layer]) -> Layer:
    """A map of the main image's aspect ratio gets that image's size, unless it has another's."""
    own, main = layer.sizes[:2], layers[0].sizes[:2]
    if not (scales := layer.field.is_scaled_to(own, main)).any():
        return layer
    images = np.array([one.sizes[:2] for one in layers if one.field.is_image])
    scales &= ~(images == np.array(own)).all(1).any(0)
    return layer.after(Resample(main[0], main[1], "nearest", False, when=scales))


def trims(layers: list[Layer]) -> list[Crop | None]:
    """For each layer, what drops the last rows and columns that keep it from a whole multiple.

    An image of 481 rows has a partner of 120 or 121 at a quarter of its size. Both lose their spare
    rows, which leaves 480 and 120, as the loaders of super-resolution do.
    """
    is_image = [layer.field.is_image for layer in layers]
    if sum(is_image) == 1:
        return [None] * len(layers)
    sides = np.array([layer.sizes[:2] for layer in layers])
    smallest = _smallest(sides[is_image])
    scales = np.rint((sides / smallest).mean(1, keepdims=True)).astype(np.int64).clip(1)
    base = (sides // scales).min(0)
    is_near = (abs(sides - scales * smallest) < scales) & (scales <= _LARGEST_TRIMMED_SCALE)
    applies = is_near.all((0, 1)) & base.all(0)
    return [
        Crop(0, 0, *kept, when=when) if (when := applies & (kept != own).any(0)).any() else None
        for own, kept in zip(sides, (scales * base).clip(1), strict=True)
    ]


def aligned(layers: list[Layer], errors: dict[int, str]) -> tuple[list[Layer], Sizes]:
    """The layers with their scales, and the sizes that steps draw for. Notes masks that misfit."""
    sides = np.array([layer.sizes[:2] for layer in layers])
    images = sides[[layer.field.is_image for layer in layers]]
    for place, row in np.argwhere(~(sides[:, None] == images).all(2).any(1)).tolist():
        errors.setdefault(row, _misfit(layers[place], layers[0].images, row))
    if len(images) == 1:
        return layers, layers[0].sizes
    smallest = _smallest(images)
    base = np.where(_scale(sides[0], smallest) > 0, smallest, sides[0])
    scaled = [one._replace(scale=_scale(own, base)) for one, own in zip(layers, sides, strict=True)]
    scales = np.array([_scale(own, base) for own in images])
    largest = scales.max(0) * scales.all(0)
    return scaled, layers[0].sizes._replace(height=base[0], width=base[1], scale=largest)


def _smallest(sides: Ints) -> Ints:
    """From [layers, 2, samples], the height and width of each sample's smallest."""
    return np.asarray(np.take_along_axis(sides, sides.prod(1).argmin(0)[None, None], 0)[0])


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
