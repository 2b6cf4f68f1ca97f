"""The fields that move with an image, in the forms in which a slice holds them."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from feedline.codecs.raster import TRANSPOSED
from feedline.data.fetched import BOX_FRAME, Column
from feedline.data.origins import Origins, unmoved
from feedline.engine.slices.objects import Objects
from feedline.errors import ImageError, SpecError
from feedline.fields.schema import Schema
from feedline.ops.objects import (
    BoxFormat,
    Move,
    Record,
    Sanitize,
    TargetOp,
    moved_points,
    visible_shares,
)
from feedline.ops.op import Geometric, Op, Sizes, visible
from feedline.plan.chain import Chain
from feedline.steps.boxes import RecordGeometry, TargetStep
from feedline.util.rng import Ints


class Geometry(NamedTuple):
    """How the main images have been moved since they were read, for RecordGeometry."""

    moves: tuple[Move, ...] = ()
    record: Record | None = None
    #: A step that has moved pixels in a way that no matrix describes.
    lost_at: str | None = None
    #: What had been done to the images before the first of the moves.
    origins: Origins | None = None

    def transposed(self, tags: Ints) -> "Geometry":
        """For originals that count as having been turned as these EXIF tags say."""
        if self.origins is None:
            return self
        origins, rows = self.origins.copy(), np.isin(tags, TRANSPOSED)
        origins["size"][rows] = origins["size"][rows, ::-1]
        return self._replace(origins=origins)

    def after_moves(self, stated: Ints | None) -> Origins:
        """`stated` has the sizes that annotations give for their images, or zeros."""
        size = np.column_stack(self.moves[0].before[:2])
        origins = unmoved(len(size)) if self.origins is None else self.origins.copy()
        size = np.where(origins["size"] > 0, origins["size"], size)
        if stated is not None:  # The image may have been shrunk since it was annotated.
            fits = (stated > 0).all(1) & (np.diff(stated) * np.diff(size) >= 0)[:, 0]
            size = np.where(fits[:, None], stated, size)
        corners = functools.reduce(moved_points, self.moves, origins["corners"])
        origins["size"], origins["corners"] = size, np.nan if self.lost_at else corners
        return origins

    def fields(self, stated: Ints | None) -> dict[str, Column]:
        if self.record is None:
            return {}
        if self.lost_at:
            raise SpecError(
                f"RecordGeometry cannot tell how {self.lost_at} moves pixels. "
                "Use steps that crop, pad, resize, flip or rotate. A function that changes only "
                'colours needs no input="sample".'
            )
        origins, size = self.after_moves(stated), np.column_stack(self.moves[-1].after[:2])
        return self.record.fields(origins["size"].astype(np.int64), origins["corners"], size)


class Targets(NamedTuple):
    """What goes along with the images of a slice, and forks with them into views."""

    schema: Schema
    #: The masks, maps and further images, by name and row.
    dense: dict[str, dict[int, Any]]
    objects: Objects | None
    #: Inside Views, the fields that a function has added for this view. None before the fork.
    own_fields: dict[str, Column] | None = None
    #: Until the images are turned upright, the EXIF tags that masks and maps have of their own.
    orientations: Mapping[str, Ints] = MappingProxyType({})
    #: The column BOX_FRAME.
    box_frames: Ints | None = None
    geometry: Geometry = Geometry()
    box_format: BoxFormat | None = None

    def frames(self) -> Ints | None:
        """The column BOX_FRAME, with the sizes that the objects state where it has none."""
        frames, stated = self.box_frames, self.objects and self.objects.stated_sizes()
        if frames is None or stated is None:
            return stated if frames is None else frames
        return np.where(frames == 0, stated, frames)

    def through(self, ops: list[Op], sizes: Sizes, errors: dict[int, str]) -> "Targets":
        """After ops that come before the steps, on main images of these sizes."""
        trail = Trail(sizes, self.objects)
        for op in ops:
            trail.follow(op)
        return self.after(trail, errors)

    def after(self, trail: "Trail", errors: dict[int, str], scale: Ints | None = None) -> "Targets":
        """`scale` says how many times as large the main images are as the trail's sizes."""
        moves = trail.moves if scale is None else [move.at_scale(scale) for move in trail.moves]
        record, box_format = (
            trail.record or self.geometry.record,
            trail.box_format or self.box_format,
        )
        if objects := self.objects:
            objects = objects.moved(moves, trail.sizes.boxes, trail.kept, errors)
            objects = objects._replace(box_format=box_format)
        earlier, _, lost_at, origins = self.geometry
        if not all(move.op.keeps_lines for move in moves):
            lost_at = lost_at or "a spline warp"
        geometry = Geometry((*earlier, *moves), record, lost_at, origins)
        return self._replace(objects=objects, geometry=geometry, box_format=box_format)


class Trail:
    """Moves the boxes op by op, and lists the moves, which other targets follow afterwards."""

    def __init__(self, sizes: Sizes, objects: Objects | None) -> None:
        boxes = objects.corners if objects and objects.boxes else None
        self.sizes, self._objects = sizes._replace(boxes=boxes), objects
        #: The first one moves nothing, and tells the sizes at the start.
        self.moves = [Move(Geometric(), self.sizes, self.sizes)]
        #: [samples, k]: the objects that have not been removed. None for all.
        self.kept: Any = None
        self.record: Record | None = None
        self.box_format: BoxFormat | None = None

    def follow(self, op: Op) -> Sizes:
        """Gives the sizes after it."""
        before = self.sizes
        if isinstance(op, Sanitize):
            self._sanitize(op)
        elif isinstance(op, TargetOp) and op.when is not True:
            raise SpecError(
                "ConvertBoundingBoxFormat and RecordGeometry must apply to every sample. Move "
                "them out of RandomApply and RandomChoice."
            )
        elif isinstance(op, Record):
            self.record = op
        elif isinstance(op, BoxFormat):
            self.box_format = op
        else:
            self.sizes = op.after(before)
            if isinstance(op, Geometric):
                self.moves.append(Move(op, before, self.sizes))
        return self.sizes

    def _sanitize(self, op: Sanitize) -> None:
        if self._objects is None or self.sizes.boxes is None:
            return
        shares = visible_shares(self.moves) * self._objects.shares() if op.min_visibility else 1.0
        self.sizes = op.after(self.sizes, shares)
        assert self.sizes.boxes is not None
        kept = visible(self.sizes.boxes) | ~np.reshape(op.when, (-1, 1))
        self.kept = kept if self.kept is None else kept & self.kept


def require_known(origins: Origins, chain: Chain) -> None:
    """Refuses a step that needs to know more about a store's steps than the store tells."""
    is_lost, is_cut = np.isnan(origins["corners"]).any(), origins["cut"].any()
    for step in chain.every_step() if is_lost or is_cut else ():
        looks_back = isinstance(step, TargetStep) and step.looks_back
        if looks_back and (is_lost if isinstance(step, RecordGeometry) else is_cut):
            raise SpecError(
                f"{step} must see how the pixels were moved, and the store does not record how "
                "its steps moved them. Prepare a new store, in another folder, from the original "
                "data and this whole pipeline."
            )


def read_targets(schema: Schema, columns: dict[str, Column], errors: dict[int, str]) -> Targets:
    """Takes them out of `columns`. Rows that are in `errors` are not read."""
    dense: dict[str, dict[int, Any]] = {}
    orientations = {}
    for field in schema.dense:
        column, own = columns.pop(field.name), dense.setdefault(field.name, {})
        tags = orientations[field.name] = np.ones(len(column), np.int64)
        for row in sorted(set(range(len(column))) - errors.keys()):
            try:
                own[row], tags[row] = field.read(column[row])
            except ImageError as error:
                errors[row] = str(error)
    frames = columns.pop(BOX_FRAME, None)
    objects = Objects.of(schema, columns, errors) if schema.objects else None
    frames = None if frames is None else np.array(frames)
    return Targets(schema, dense, objects, None, orientations, frames)
