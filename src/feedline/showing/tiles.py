"""From a batch to tiles that a person can read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.plan.chain import Chain
from feedline.plan.check import check
from feedline.showing.sheet import Box, Tile
from feedline.spec import Spec
from feedline.steps.step import Step
from feedline.steps.values import Normalize

_LABEL_LINES = 3


def tiles_of(
    batch: Mapping[str, Any], chain: Chain, spec: Spec, classes: Sequence[str]
) -> list[list[Tile]]:
    """For each view, a tile for each row of an NHWC batch that `chain` made from `spec`."""
    ends, images = check(chain, spec), batch["image"]
    if not isinstance(images, list):
        images = np.split(images, len(ends), -1) if chain.stack else [images]
    columns = []
    for view, (pixels, end) in enumerate(zip(images, ends, strict=False)):
        links = chain.links + (chain.views[view].links if chain.views else ())
        own = {
            name: value[view] if chain.views else value
            for name, value in batch.items()
            if name in ("mask", "boxes", "boxes_valid", "box_labels")
        }
        steps = [link.step for link in links]
        tiles = []
        for row, image in enumerate(pixels):
            label = label_lines(batch["label"][row], classes) if "label" in batch else []
            mask = own["mask"][row] if "mask" in own else None
            shown = visible_pixels(image, end, steps)
            tiles.append(Tile(shown, [_about(image), *label], mask, _boxes(own, row, classes)))
        columns.append(tiles)
    return columns


def visible_pixels(image: NDArray[Any], spec: Spec | None, steps: Sequence[Step]) -> NDArray[Any]:
    """uint8 RGB: by the value range, else by undoing Normalize, else from darkest to brightest."""
    if image.dtype != np.uint8:
        values = np.nan_to_num(image.astype(np.float64))
        if spec and spec.range:
            black, white = spec.range
        elif (undone := _not_normalised(values, steps)) is not None:
            values, black, white = undone, 0, 1
        else:
            black, white = values.min(), values.max()
        image = np.rint((values - black) * (255 / (white - black or 1))).clip(0, 255)
    return image[..., [0, 1, 2] if image.shape[2] > 2 else [0, 0, 0]].astype(np.uint8)


def _not_normalised(values: NDArray[Any], steps: Sequence[Step]) -> NDArray[Any] | None:
    for step in reversed(steps):
        if isinstance(step, Normalize):
            if not {len(step.mean), len(step.std)} <= {1, values.shape[2]}:
                return None
            values = values * step.std + step.mean
            # Floats that were on another scale before, or that a function has changed since.
            return values if -0.1 <= np.median(values) <= 1.1 else None
    return None


def label_lines(label: Any, classes: Sequence[str]) -> list[str]:
    values = np.asarray(label)
    if values.size == 1 and values.dtype.kind in "iu":
        return [_name(values.item(), classes)]
    is_row = values.ndim == 1 and len(values) > 1 and values.dtype.kind not in "OSU"
    if not (is_row and 0 <= values.min() <= values.max() <= 1):
        return [np.array2string(values, precision=3, threshold=8)]
    # Smoothing lifts every class alike, so a class counts if it stands above the lowest.
    shares = values.astype(np.float64)
    floor = shares.min() if shares.min() < 1 / len(shares) else 0
    top = [k for k in np.argsort(-shares, kind="stable") if shares[k] > floor]
    lines = [f"{shares[k]:.2f} " * int(shares[k] < 1) + _name(k, classes) for k in top]
    if len(lines) > _LABEL_LINES:
        lines[_LABEL_LINES - 1 :] = [f"and {len(lines) - _LABEL_LINES + 1} more"]
    return lines


def _name(label: Any, classes: Sequence[str]) -> str:
    return classes[label] if 0 <= label < len(classes) else str(label)


def _about(image: NDArray[Any]) -> str:
    size = "{}x{}".format(*image.shape)
    if image.dtype == np.uint8:
        return f"{size} uint8"
    return f"{size}, {float(image.min()):.3g} to {float(image.max()):.3g}"


def _boxes(fields: Mapping[str, Any], row: int, classes: Sequence[str]) -> list[Box]:
    if "boxes" not in fields:
        return []
    valid = fields["boxes_valid"][row]
    if "box_labels" not in fields:
        return [Box(corners) for corners in fields["boxes"][row, valid]]
    labels = fields["box_labels"][row, valid].tolist()
    pairs = zip(fields["boxes"][row, valid], labels, strict=True)
    return [Box(corners, label, _name(label, classes)) for corners, label in pairs]
