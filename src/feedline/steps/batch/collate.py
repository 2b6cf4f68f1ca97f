"""Steps that make a batch of images of unequal sizes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.fields.field import DenseField
from feedline.fields.per_object import CLASS_NAMES
from feedline.fields.schema import MAIN, Schema
from feedline.ops.geometry import Crop
from feedline.steps.batch.step import UNFINISHED, BatchStep, PerSample, WholeBatch
from feedline.steps.options import Fill, side
from feedline.steps.step import Check, Refusal
from feedline.util.rng import Draws, Ints

#: The column in which the engine tells such a step each image's height and width.
SIZES = "image sizes"
#: The class that losses leave out, by the convention of Pascal VOC.
IGNORED_CLASS = 255
_ZEROS = Fill(mask=IGNORED_CLASS)


def fill_that_ignores(name: str, value: Any) -> Fill:
    """As `Fill.of`, but masks get the ignored class unless they are named."""
    if isinstance(value, Fill):
        return value
    given = dict(value) if isinstance(value, Mapping) else {"image": value}
    return Fill.of(given if "others" in given else {"mask": IGNORED_CLASS} | given)


class Collate(BatchStep):
    """Takes samples of any sizes. The engine writes them straight into the form that it asks for.

    After a step that changes whole batches, it gets the batch of one size that such a step needs.
    """

    #: The sides of the padded batch are multiples of this. None asks for an array for each sample.
    multiple: int | None = None
    fill: Any = Fill()
    #: Set by a step that rearranges the pixels, and so has no use for the loader's layout.
    channels_first: ClassVar[bool | None] = None

    def fill_of(self, field: DenseField) -> tuple[float, ...]:
        padding: Any = field.ops([Crop(0, 0, 1, 1, "constant", *self.fill)])[-1]
        return tuple(np.atleast_1d(padding.fill).astype(float).tolist())

    def check_data(self, schema: Schema) -> None:
        for name in set(self.adds or ()) & schema.keys():
            raise Refusal(f"data without a field {name!r}", "It adds that field itself.")

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        if SIZES not in batch.fields:
            self._from_one_size(batch)
        sizes = batch.views(SIZES)
        del batch.fields[SIZES]
        self.finish(batch, sizes)

    def finish(self, batch: WholeBatch, sizes: list[Ints]) -> None:
        """`sizes` has the [rows, 2] heights and widths of each view."""
        raise NotImplementedError

    def _from_one_size(self, batch: WholeBatch) -> None:
        sizes = []
        for images in batch.views(MAIN.name):
            sizes.append(np.zeros((len(images), 2), np.int64))
            sizes[-1][batch.rows] = images.shape[2:] if batch.channels_first else images.shape[1:3]
        batch.set_views(SIZES, sizes)
        for field in (MAIN, *batch.schema.dense):
            top = 2 if field.is_image and batch.channels_first else 1
            views = [self._arranged(own, top, field) for own in batch.views(field.name)]
            batch.set_views(field.name, views)

    def _arranged(self, array: NDArray[Any], top: int, field: DenseField) -> Any:
        """`top` is the axis of the height."""
        if self.multiple is None:
            return PerSample(array)
        shape = list(array.shape)
        shape[top : top + 2] = (-(-n // self.multiple) * self.multiple for n in shape[top:][:2])
        if tuple(shape) == array.shape:
            return array
        padded = np.empty(shape, array.dtype)
        (np.moveaxis(padded, 1, 3) if top == 2 else padded)[...] = self.fill_of(field)
        padded[tuple(map(slice, array.shape))] = array
        return padded


@dataclass(frozen=True)
class PadToLargest(Collate):
    """Pad every image, right and below, to the largest height and width in its batch.

    Adds `image_size`, each image's (height, width), and `pixel_mask`, which is true on its pixels.
    Boxes and keypoints do not change, so fractions stay those of the unpadded image.

    Args:
        multiple: Rounds the batch's height and width up to a multiple of this.
        fill: The value of new pixels, as it stands in the batch. Masks get 255, the ignored class,
            unless it is a dict that names them, such as `{"mask": 0}`.
    """

    adds = ("image_size", "pixel_mask")

    multiple: Annotated[int, Check(side)] = 1
    fill: Annotated[Any, Check(fill_that_ignores)] = _ZEROS

    def finish(self, batch: WholeBatch, sizes: list[Ints]) -> None:
        masks = []
        for images, own in zip(batch.views(MAIN.name), sizes, strict=True):
            height, width = images.shape[2:] if batch.channels_first else images.shape[1:3]
            rows, columns = np.arange(height) < own[:, :1], np.arange(width) < own[:, 1:]
            masks.append(mask := batch.allocate((len(own), height, width), np.dtype(bool)))
            # As bytes, which NumPy combines several times faster when one side is broadcast.
            np.bitwise_and(rows.view("u1")[..., None], columns.view("u1")[:, None], mask.view("u1"))
        for objects, mask in zip(batch.views(UNFINISHED), masks, strict=False):
            objects.padded = mask.shape[1:]
        for field in batch.schema.objects if UNFINISHED not in batch.fields else ():
            if field.is_drawn:  # A MapBatch has had them drawn already.
                batch.set_views(field.name, list(map(_padded_like, batch.views(field.name), masks)))
        batch.set_views("image_size", sizes)
        batch.set_views("pixel_mask", masks)


def _padded_like(instances: PerSample, pixel_mask: NDArray[Any]) -> PerSample:
    shape = np.array([0, *pixel_mask.shape[1:]])
    return PerSample(
        np.pad(own, [(0, n) for n in (shape - own.shape).clip(0)]) for own in instances
    )


@dataclass(frozen=True)
class AsLists(Collate):
    """Give `image` as a list of images, and `targets` as a list of dicts, one for each image.

    That is what torchvision's detectors take. A dict has `boxes`, `labels`, the other fields with a
    row for each object, and `image_id`, all without padding. Boxes are (xmin, ymin, xmax, ymax) in
    pixels, unless a `ConvertBoundingBoxFormat` asks for another format.
    """

    adds = ("targets",)
    sees_finished_objects = True

    def finish(self, batch: WholeBatch, sizes: list[Ints]) -> None:
        schema = batch.schema
        for field in (MAIN, *schema.dense):
            for items in batch.views(field.name):
                _blank_padding(items, batch.rows)
        if schema.valid_name:
            batch.set_views("targets", [_targets(batch, view) for view in range(len(sizes))])
            for name in schema.valid_name, *(field.name for field in schema.objects):
                del batch.fields[name]


def _blank_padding(items: PerSample, real: Ints) -> None:
    """A model cannot take an image without pixels, so the rows of last="pad" get black ones."""
    for row in set(range(len(items))) - set(real.tolist()):
        items[row] = np.zeros_like(items[real[0] if len(real) else 0])


def _targets(batch: WholeBatch, view: int) -> PerSample:
    schema = batch.schema
    assert schema.valid_name
    valid = batch.views(schema.valid_name)[view]
    targets = PerSample({} for _ in valid)
    for field in schema.objects:
        name = "labels" if field.name in CLASS_NAMES else field.name
        name = "boxes" if field is schema.boxes else name
        for target, rows, kept in zip(targets, batch.views(field.name)[view], valid, strict=True):
            kept = kept[: len(rows)]
            # Masks are too large to copy without need.
            target[name] = rows if field.is_drawn and kept.all() else rows[kept]
    if (ids := batch.fields.get("image_id")) is not None:
        for target, own in zip(
            targets, ids if isinstance(ids, list) else ids.tolist(), strict=True
        ):
            target["image_id"] = own
    return targets
