"""Batches of patches, for models that take each image at its own aspect ratio."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ArgumentError, SpecError
from feedline.fields.schema import MAIN, Schema
from feedline.ops.geometry import Resample
from feedline.ops.op import Op, Refuse, Sizes
from feedline.spec import Spec
from feedline.steps.batch.collate import Collate
from feedline.steps.batch.step import WholeBatch
from feedline.steps.options import Filter, side
from feedline.steps.step import Check, Params, Refusal, Step, with_size
from feedline.util.arguments import whole
from feedline.util.rng import Ints

_Side = Annotated[int, Check(side)]
_Count = Annotated[int, Check(whole, 1, 1 << 28)]
_MOST_ASPECT = 200


@dataclass(frozen=True)
class ResizeToMultiple(Step):
    """Resize so that both sides are multiples of `multiple`, by the rule of Qwen2-VL.

    Each side goes to the nearest multiple. If that leaves more than `max_pixels` or fewer than
    `min_pixels`, the image is first scaled to that area. One whose sides differ more than 200-fold
    is a bad sample.
    """

    multiple: _Side = 28
    min_pixels: _Count = 56 * 56
    max_pixels: _Count = 28 * 28 * 1280
    interpolation: Filter = "bicubic"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_pixels > self.max_pixels:
            raise ArgumentError(f"min_pixels must not be above max_pixels={self.max_pixels:,}")

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        sides, step = np.array(sizes[:2]), self.multiple
        area, nearest = sides.prod(0), np.rint(sides / step)
        shrunk = np.floor(sides / np.sqrt(area / self.max_pixels) / step).clip(1)
        grown = np.ceil(sides * np.sqrt(self.min_pixels / area) / step)
        rounded_area = nearest.prod(0) * step**2
        too_large, too_small = rounded_area > self.max_pixels, rounded_area < self.min_pixels
        height, width = (
            np.select([too_large, too_small], [shrunk, grown], nearest).astype(int) * step
        )
        cause = f"its sides, {{height}}x{{width}}, differ more than {_MOST_ASPECT}-fold"
        return [
            Refuse(cause, when=sides.max(0) > _MOST_ASPECT * sides.min(0)),
            Resample(height, width, self.interpolation, True),
        ]


@dataclass(frozen=True)
class ResizeToPatches(Step):
    """Resize to as many whole patches as `max_patches` allows, by the rule of SigLIP 2's NaFlex."""

    max_patches: _Count = 256
    patch_size: _Side = 16
    interpolation: Filter = "bilinear"

    def output(self, spec: Spec) -> Spec:
        return with_size(spec, None, None)

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        def grid(scale: Any) -> Any:
            return np.ceil(np.array(sizes[:2]) * scale / self.patch_size).clip(1)

        # The bounds and the precision are the reference's, as they decide the rare near ties.
        low, high = np.full((2, len(sizes.height)), [[1e-6], [100.0]])
        while (high - low).max() >= 1e-5:
            middle = (low + high) / 2
            fits = grid(middle).prod(0) <= self.max_patches
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        height, width = grid(low).astype(int) * self.patch_size
        return [Resample(height, width, self.interpolation, True)]


class _Patches(Collate):
    """Replaces `image` with `pixel_values`, which has a row for each patch."""

    def check_data(self, schema: Schema) -> None:
        super().check_data(schema)
        if schema.dense:
            raise Refusal("one image and no masks or maps", "Use PadToLargest or AsLists for them.")

    def take_images(self, batch: WholeBatch, unit: int, resize: str) -> list[NDArray[Any]]:
        """The real rows' images, as [height, width, channels]. Their sides divide by `unit`."""
        self.check_data(batch.schema)
        images = batch.fields.pop(MAIN.name)
        real = [images[row] for row in batch.rows.tolist()]
        real = [np.moveaxis(image, 0, 2) for image in real] if batch.channels_first else real
        for image, index in zip(real, batch.indices.tolist(), strict=True):
            if image.shape[0] % unit or image.shape[1] % unit:
                raise SpecError(
                    f"{self} takes sides that are multiples of {unit}, but {batch.name(index)} "
                    f"ends as {list(image.shape)}. Put {resize} before it."
                )
        return real


def _copy_runs(target: NDArray[Any], source: NDArray[Any]) -> None:
    """NumPy is several times faster if each short run along the last axis is one item."""
    if source.strides[-1] == source.itemsize:
        run = np.dtype((np.void, source.shape[-1] * source.itemsize))
        target, source = target.view(run), source.view(run)
    target[...] = source


def _channels_and_dtype(batch: WholeBatch) -> tuple[int, np.dtype[Any]]:
    """Even a batch without real rows has the shape of the others."""
    images = batch.fields[MAIN.name] or [batch.any_image]
    axis = 0 if batch.channels_first else 2
    return max(image.shape[axis] for image in images), images[0].dtype


@dataclass(frozen=True)
class PackPatches(_Patches):
    """Cut the images into patches and put them end to end, as Qwen2-VL takes them.

    Gives `pixel_values`, with a row for each patch, and `image_grid_thw`, with (1, patches down,
    patches across) for each image. The patches of each `merge_size` square follow each other. A row
    runs over channels, `temporal_patch_size` copies of the image, y and x.
    """

    adds = ("pixel_values", "image_grid_thw")
    channels_first = True

    patch_size: _Side = 14
    merge_size: _Side = 2
    temporal_patch_size: _Side = 2

    def finish(self, batch: WholeBatch, sizes: list[Ints]) -> None:
        patch, merge, copies = self.patch_size, self.merge_size, self.temporal_patch_size
        channels, dtype = _channels_and_dtype(batch)
        unit = patch * merge
        images = self.take_images(batch, unit, f"ResizeToMultiple({unit})")
        grids = np.concatenate([sizes[0][:, :1] > 0, sizes[0] // patch], 1)
        counts = grids.prod(1)[batch.rows]
        rows = batch.allocate((int(counts.sum()), channels * copies * patch**2), dtype)
        for image, own in zip(images, np.split(rows, counts.cumsum()), strict=False):
            squares = image.reshape(len(image) // unit, merge, patch, -1, merge, patch, channels)
            ordered = squares.transpose(0, 3, 1, 4, 6, 2, 5)
            target = own.reshape(*ordered.shape[:5], copies, patch, patch)
            _copy_runs(target, ordered[..., None, :, :])
        batch.fields |= {"pixel_values": rows, "image_grid_thw": grids}


def packed_fields(batch: dict[str, Any]) -> dict[str, Any]:
    """Those that have no row for each sample, and none for padding."""
    return {"pixel_values": batch["pixel_values"]} if {*PackPatches.adds} <= batch.keys() else {}


@dataclass(frozen=True)
class PadPatches(_Patches):
    """Cut each image into patches and pad them to `max_patches`, as SigLIP 2's NaFlex takes them.

    Gives `pixel_values` as [images, max_patches, values], where a patch runs over y, x and
    channels; `pixel_attention_mask`, which is 1 on real patches; and `spatial_shapes`, with each
    image's patches down and across.
    """

    adds = ("pixel_values", "pixel_attention_mask", "spatial_shapes")
    channels_first = False

    max_patches: _Count = 256
    patch_size: _Side = 16

    def finish(self, batch: WholeBatch, sizes: list[Ints]) -> None:
        patch, grids = self.patch_size, sizes[0] // self.patch_size
        channels, dtype = _channels_and_dtype(batch)
        resize = f"ResizeToPatches({self.max_patches}, {patch})"
        images, counts = self.take_images(batch, patch, resize), grids.prod(1)
        for place in np.flatnonzero(counts[batch.rows] > self.max_patches):
            raise SpecError(
                f"{self} has no room for the {counts[batch.rows[place]]:,} patches of "
                f"{batch.name(int(batch.indices[place]))}. Put {resize} before it."
            )
        rows = batch.allocate((len(grids), self.max_patches, channels * patch**2), dtype)
        is_real = np.arange(self.max_patches) < counts[:, None]
        rows[~is_real] = 0
        for image, row in zip(images, batch.rows.tolist(), strict=True):
            ordered = image.reshape(grids[row, 0], patch, -1, patch * channels).swapaxes(1, 2)
            _copy_runs(rows[row, : counts[row]].reshape(ordered.shape), ordered)
        batch.fields |= dict(zip(self.adds, (rows, is_real.astype(np.int32), grids), strict=True))
