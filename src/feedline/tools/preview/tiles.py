"""From a batch to tiles that a person can read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.fields.keypoints import KeypointsField
from feedline.fields.per_object import CLASS_NAMES
from feedline.fields.schema import MAIN, Schema
from feedline.fields.text import TextField
from feedline.ops.objects import BoxFormat
from feedline.plan.chain import Chain
from feedline.plan.check import check
from feedline.spec import Spec
from feedline.steps.boxes import ConvertBoundingBoxFormat
from feedline.steps.colour.values import Normalize
from feedline.steps.step import Step
from feedline.tools.preview.sheet import Box, Tile

_LABEL_LINES = 3


def tiles_of(
    batch: Mapping[str, Any], chain: Chain, spec: Spec, stated: Schema, classes: Sequence[str]
) -> dict[str, list[Tile]]:
    """Columns with a tile for each row of an NHWC batch that `chain` made from `spec`.

    Each view has one for its image, with its objects and first mask, and one for every other dense
    field. The keys are what to add to a column's heading.
    """
    ends, schema = check(chain, spec), stated.for_names(batch)
    labels = [batch[label.name] for label in schema.labels]
    texts = [name for name in schema if isinstance(stated.get(name), TextField)]
    columns = {}
    for view, end in enumerate(ends):
        own = {name: _of_view(value, view, chain) for name, value in batch.items()}
        for image in schema.images if chain.stack else ():
            own[image.name] = np.split(batch[image.name], len(ends), -1)[view]
        steps = [link.step for link in chain.paths()[view]]
        heading, tiles = f", view {view + 1}" * (len(ends) > 1), []
        masks = [field for field in schema.dense if field.is_overlay]
        for row, pixels in enumerate(own[MAIN.name]):
            lines = [line for label in labels for line in label_lines(label[row], classes)]
            mask = own[masks[0].name][row] if masks else None
            text = " | ".join(str(batch[name][row]) for name in texts)
            tile = Tile(
                visible_pixels(pixels, end, steps), [_about(pixels), *lines], mask, text=text
            )
            tiles.append(_with_objects(tile, _objects(own, schema, row, steps), schema, classes))
        columns[heading] = tiles
        for field in (field for field in schema.dense if field not in masks[:1]):
            shown = (end, steps) if field.is_image else (None, [])
            columns[f"{heading}, {field.name}"] = [
                Tile(tile.pixels, [_about(values)], values)
                if field.is_overlay
                else Tile(visible_pixels(np.atleast_3d(values), *shown), [_about(values)])
                for tile, values in zip(tiles, own[field.name], strict=True)
            ]
    return columns


def _of_view(value: Any, view: int, chain: Chain) -> Any:
    has_views = chain.views and isinstance(value, list) and len(value) == len(chain.views)
    return value[view] if has_views else value


def visible_pixels(image: NDArray[Any], spec: Spec | None, steps: Sequence[Step]) -> NDArray[Any]:
    """uint8 RGB: by the value range, else by undoing Normalize, else from darkest to brightest."""
    if image.dtype != np.uint8:
        values = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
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


def _objects(
    fields: Mapping[str, Any], schema: Schema, row: int, steps: Sequence[Step]
) -> dict[str, Any]:
    """The fields of a sample's valid objects, with boxes and keypoints in 0..1."""
    formats = [step for step in steps if isinstance(step, ConvertBoundingBoxFormat)]
    size, found = np.array(fields[MAIN.name][row].shape[:2]), {}
    for field in schema.objects:
        rows = fields[field.name][row]
        rows = rows[fields[schema.objects[0].valid_name][row, : len(rows)]]
        for last in formats[-1:]:
            rows = field.from_users(rows, BoxFormat(last.format, last.normalized), size)
        found[field.name] = rows
    return found


def _with_objects(
    tile: Tile, objects: Mapping[str, Any], schema: Schema, classes: Sequence[str]
) -> Tile:
    boxes = list(map(Box, objects[schema.boxes.name])) if schema.boxes else []
    labels: Any = next((objects[name] for name in CLASS_NAMES if name in objects), np.zeros(0))
    if labels.ndim == 1 and labels.dtype.kind in "iu":
        pairs = zip(boxes, labels.tolist(), strict=False)
        boxes = [Box(box.corners, label, _name(label, classes)) for box, label in pairs]
    elif labels.ndim == 1 and labels.dtype.kind == "U":
        boxes = [box._replace(caption=name) for box, name in zip(boxes, labels, strict=False)]
    instances = [mask for own in schema.objects if own.is_drawn for mask in objects[own.name]]
    points = []
    for field in schema.objects:
        if isinstance(field, KeypointsField):
            places = {n: side for pair in field.pairs or () for side, n in enumerate(pair, 1)}
            for which, n in np.argwhere(objects[field.name][..., 2] > 0).tolist():
                x, y, _ = objects[field.name][which, n]
                points.append((x, y, places.get(n, 0)))
    return tile._replace(boxes=boxes, instances=instances, points=points)
