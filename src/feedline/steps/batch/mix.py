"""Steps that mix each image of a batch, and its label, with another's."""

import math
from collections import defaultdict
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import ArgumentError
from feedline.fields.field import Window
from feedline.fields.schema import MAIN, Schema
from feedline.ops.objects import packed
from feedline.ops.op import visible
from feedline.spec import FLOAT_DTYPES
from feedline.steps.batch.one_hot import LabelStep
from feedline.steps.batch.step import UNFINISHED, BatchStep, WholeBatch
from feedline.steps.step import Refusal, Step
from feedline.util.arguments import number
from feedline.util.rng import Draws, Ints

_WHOLE: Window = (0, 0, 1, 1)
_NATIVE_DTYPES = ("uint8", "int64", *FLOAT_DTYPES)


def partners(batch: WholeBatch) -> Ints:
    """For each row, the row to mix in: the one before it, unless that is a repeat or padding.

    A row that has no partner names itself.
    """
    rows = batch.rows
    _, first, group, sizes = np.unique(
        batch.indices, return_index=True, return_inverse=True, return_counts=True
    )
    # With the repeats of each sample side by side, a shift by the longest run leaves every run.
    shift = int(sizes.max(initial=0))
    if (surplus := 2 * shift - len(rows)) > 0:
        left_out = np.flatnonzero(group == sizes.argmax())[:surplus]
        rows, group, shift = np.delete(rows, left_out), np.delete(group, left_out), shift - surplus
    rows = rows[np.argsort(first[group], kind="stable")]
    chosen = np.arange(len(batch.views("image")[0]))
    chosen[rows] = np.roll(rows, shift)
    return chosen


@dataclass(frozen=True)
class Mix(LabelStep):
    alpha: float = 1.0
    num_classes: int | None = None
    _: KW_ONLY
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(alpha=number("alpha", self.alpha, 0))
        if not self.alpha:
            raise ArgumentError("alpha must be above 0. To mix nothing, use OneHot instead.")

    @property
    def random(self) -> bool:
        return True

    def choose(self, rng: Draws, height: int, width: int) -> tuple[Window, float]:
        """Where the partner shows, and the weight that an image's own pixels keep there."""
        raise NotImplementedError

    def share(self, rng: Draws) -> float:
        return float(rng.child("share").generator(0).beta(self.alpha, self.alpha))

    def skip(self, batch: WholeBatch) -> None:
        for label in batch.schema.labels:
            batch.fields[label.name] = self.label_rows(batch, label.name)

    def check_data(self, schema: Schema) -> None:
        self.check_targets(schema)
        if not schema.dense and not schema.objects:
            super().check_data(schema)

    def check_targets(self, schema: Schema) -> None:
        """Also asked for each batch, since a function may have added some."""

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        self.check_targets(schema := batch.schema)
        self.skip(batch)
        if not batch.mixing or len(batch.rows) < 2:
            return
        first_views = (batch.views(image.name)[0] for image in schema.images)
        sizes = (
            view.shape[2:] if batch.channels_first else view.shape[1:3] for view in first_views
        )
        others, (window, own) = partners(batch), self.choose(rng, *min(sizes))
        area = (window[2] - window[0]) * (window[3] - window[1])
        for field in (MAIN, *schema.dense):
            for view in batch.views(field.name):
                if not field.is_image:  # Pasted as bytes, so that a NaN does not spread.
                    _mix(view[:, None, :, :, None].view(np.uint8), window, others, own)
                else:
                    _mix(view if batch.channels_first else view[:, None], window, others, own)
        for label in schema.labels:
            _mix(batch.fields[label.name][:, None, None], _WHOLE, others, 1 - area * (1 - own))
        if schema.objects:
            _join_objects(batch, window, others, covers=not own)


@dataclass(frozen=True)
class MixUp(Mix):
    """Blend each image and label with another's, by one weight a batch from Beta(alpha, alpha).

    Labels become float32 rows. `num_classes` defaults to as many as the data names.
    """

    def check_targets(self, schema: Schema) -> None:
        for field in schema.dense:
            if not field.is_image:
                remedy = f"{field.name!r} cannot be blended; CutMix takes {field.kind}s."
                raise Refusal(f"data without {field.kind}s", remedy)

    def choose(self, rng: Draws, height: int, width: int) -> tuple[Window, float]:
        return _WHOLE, self.share(rng)


@dataclass(frozen=True)
class CutMix(Mix):
    """Paste one window a batch from another image into each, and mix the labels by area.

    Labels become float32 rows. `num_classes` defaults to as many as the data names.
    """

    def choose(self, rng: Draws, height: int, width: int) -> tuple[Window, float]:
        reach = 0.5 * math.sqrt(1 - self.share(rng))
        y, x = int(rng.below(height)[0]), int(rng.below(width)[0])
        down, across = int(reach * height), int(reach * width)
        top, bottom = max(y - down, 0) / height, min(y + down, height) / height
        return (top, max(x - across, 0) / width, bottom, min(x + across, width) / width), 0.0


def mixes(steps: list[Step]) -> bool:
    parts = (part for step in steps if isinstance(step, BatchStep) for part in step.parts())
    return any(isinstance(part, Mix) for part in parts)


def _mix(planes: NDArray[Any], window: Window, others: Ints, own: float) -> None:
    """In place, on [rows, planes, height, width] with or without a last axis of channels."""
    count, depth, height, width = planes.shape[:4]
    top, left, bottom, right = (round(edge) for edge in np.multiply(window, (height, width) * 2))
    if planes.dtype.name not in _NATIVE_DTYPES:  # Only a MapBatch gives others.
        mixed = planes.astype(np.float64)
        _mix(mixed, window, others, own)
        planes[...] = np.rint(mixed)
        return
    if planes.dtype.name == "bfloat16":
        planes = planes.view(np.uint16)
    step = math.prod(planes.shape[4:])
    runs = planes.reshape(count, depth, height, -1)[:, :, top:bottom, left * step : right * step]
    if runs.size:
        _native.core.mix(
            runs.reshape(count, depth, 1, -1) if window == _WHOLE else runs, others, own
        )


def _join_objects(batch: WholeBatch, window: Window, others: Ints, covers: bool) -> None:
    """Appends what shows of the partner's objects. A box that the window covers becomes invalid."""
    if not batch.objects_can_move:
        raise Refusal("boxes as corners, and masks that are not drawn", "Move it earlier.")
    schema, mixed = batch.schema, (others != np.arange(len(others)))[:, None]
    low, high = np.array(window[:2] * 2, np.float32), np.array(window[2:] * 2, np.float32)
    valid_name, joined = schema.objects[0].valid_name, defaultdict(list)
    for view, valid in enumerate(batch.views(valid_name)):
        halves = {valid_name: (valid, valid[others])}
        if schema.boxes:
            boxes = batch.views(schema.boxes.name)[view]
            inside = boxes.clip(low, high)
            stays = valid & ~((inside == boxes).all(2) & mixed & covers)
            shows = valid & visible(inside)
            halves[valid_name] = stays, shows[others]
            halves[schema.boxes.name] = (
                boxes * stays[..., None],
                (inside * shows[..., None])[others],
            )
        for field in schema.per_object:
            own = batch.views(field.name)[view]
            added = field.masked(own[others], window, inside=True) if covers else own[others]
            if covers:
                own[mixed[:, 0]] = field.masked(own[mixed[:, 0]], window, inside=False)
            halves[field.name] = own, added
        # After a MapBatch, nothing tells padding from objects that were cropped away.
        unfinished = batch.views(UNFINISHED)[view] if UNFINISHED in batch.fields else None
        used = np.arange(valid.shape[1]) < unfinished.counts[:, None] if unfinished else valid
        used = np.concatenate([used, used[others] & mixed], 1)
        for name, both in halves.items():
            joined[name].append(packed(np.concatenate(both, 1), used))
        if unfinished:
            unfinished.counts = used.sum(1)
    for name, views in joined.items():
        batch.fields[name] = views if isinstance(batch.fields[name], list) else views[0]
