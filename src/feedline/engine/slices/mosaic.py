"""Makes samples that consist of several: the tiles of a `Mosaic`, and then their canvas.

The tiles go through the earlier steps in slices of their own, which only plan. Their programs
become part of the input of the canvas's program, so the core makes only what later steps read.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.data.fetched import Column, Group, inputs_of
from feedline.data.origins import Origins, unmoved
from feedline.data.source import chain, take
from feedline.engine.batches.arrays import UNEQUAL_FIELDS, BatchArrays, SliceResult
from feedline.engine.costs import Costs
from feedline.engine.reader import Tiles
from feedline.engine.slices.calls import Call
from feedline.engine.slices.images import Images, Program
from feedline.engine.slices.layers import Layer
from feedline.engine.slices.objects import Objects
from feedline.engine.slices.outputs import channels_of
from feedline.engine.slices.slice import Slice
from feedline.errors import SpecError
from feedline.ops.op import Sizes, visible
from feedline.steps.geometry.mosaic import ALONE, Mosaic
from feedline.util.rng import Ints


class BadPartner(str):
    """The cause for a sample that is sound itself, but has a bad tile in this `corner`."""

    corner: int


class _Piece(NamedTuple):
    """The tiles that entered the pipeline at one step: from a cache, or else from the data."""

    work: Slice
    result: SliceResult
    #: For each tile, the row of its sample, and its corner there.
    owners: Ints
    corners: Ints


@dataclass
class MosaicSlice(Slice):
    def run_tiles(self, tiles: Tiles) -> SliceResult:
        self._result = SliceResult(self.slots, {}, {}, {}, {}, {}, Costs())
        self._pieces = self._planned_tiles(tiles)
        self._result.fields.update(self._own_fields())
        self._note_errors()
        if len(self._result.errors) < len(self.slots):
            self._make_canvases([piece for piece in self._pieces if piece.work.tile_layers])
        for piece in self._pieces:
            self._result.costs.add(**piece.result.costs)
        return self._result

    def _planned_tiles(self, tiles: Tiles) -> list[_Piece]:
        link = self.plans.chain.mosaic
        assert link and isinstance(link.step, Mosaic)
        drawn = link.step.draw(self.draws.child(*link.key), Sizes.of(1, 1))
        all_owners, all_corners = np.nonzero(tiles.indices >= 0)
        pieces = []
        for part in tiles.parts:
            owners, corners = all_owners[part.rows], all_corners[part.rows]
            places = {name: values[owners] for name, values in drawn.items()}
            places["corner"] = np.where(tiles.indices[owners, 1] < 0, ALONE, corners)
            arrays = BatchArrays(tiles.indices[owners, corners], np.empty, False)
            rows, draws = np.arange(len(owners)), self.draws.copies(owners, corners)
            work = Slice(
                part.plans, arrays, rows, draws, self.name, self.origins, self.core_only, places
            )
            pieces.append(_Piece(work, work.run(part.fetched), owners, corners))
        return pieces

    def _own_fields(self) -> dict[str, Column]:
        """A mosaic has the label, text and other values of its first tile."""
        pieces = [own for own in self._pieces if (own.corners == 0).any()]
        # A Map may have changed the fields, unless all of a piece's tiles were bad.
        names = next((own for own in pieces if own.work.tile_layers), pieces[0]).result.fields
        rows = [np.flatnonzero(piece.corners == 0) for piece in pieces]
        owners = np.concatenate([p.owners[own] for p, own in zip(pieces, rows, strict=True)])
        fields = {}
        for name, like in names.items():
            parts = [
                take(piece.result.fields[name], own)
                if name in piece.result.fields
                else take(like, 0 * own)
                for piece, own in zip(pieces, rows, strict=True)
            ]
            fields[name] = take(chain(parts), owners.argsort())
        return fields

    def _note_errors(self) -> None:
        """A sample with bad tiles gets the cause of the first of them."""
        found = [
            (int(piece.corners[tile]), int(piece.owners[tile]), cause)
            for piece in self._pieces
            for tile, cause in piece.result.errors.items()
        ]
        for corner, row, cause in sorted(found):
            if corner:
                cause = BadPartner(cause)
                cause.corner = corner
            self._result.errors.setdefault(row, cause)

    def _make_canvases(self, pieces: list[_Piece]) -> None:
        started, count, targets = time.perf_counter(), len(self.slots), pieces[0].work.last_targets
        if len({tuple(piece.work.last_targets.schema) for piece in pieces}) > 1:
            raise SpecError(UNEQUAL_FIELDS)
        layers = [self._canvas_layer(pieces, n) for n in range(len(pieces[0].work.tile_layers))]
        objects = targets.objects and _joined_objects(pieces, count)
        geometry = targets.geometry._replace(moves=(), origins=_first_tiles_origins(pieces, count))
        targets = targets._replace(dense={}, objects=objects, box_frames=None, geometry=geometry)
        sizes = layers[0].sizes
        if (scale := layers[0].scale) is not None:  # Steps draw for the smallest image.
            sizes = sizes._replace(height=sizes.height // scale, width=sizes.width // scale)
        self._result.costs.add(draw=time.perf_counter() - started)
        calls: list[Call] = []
        self._lower_and_write(layers, sizes, targets, calls)
        self._run_calls(calls)

    def _canvas_layer(self, pieces: list[_Piece], number: int) -> Layer:
        facts = np.ones((4, len(self.slots)), np.int64)  # Height, width, channels and scale.
        deep, own_facts = np.zeros(len(self.slots), bool), []
        for piece in pieces:
            layer = piece.work.tile_layers[number]
            scale = 1 if layer.scale is None else layer.scale.clip(1)
            own_facts.append(
                np.array(np.broadcast_arrays(*layer.sizes[:2], channels_of(layer), scale))
            )
            facts[:, piece.owners[piece.corners == 0]] = own_facts[-1][:, piece.corners == 0]
            deep[piece.owners[layer.sizes.deep]] = True
        for piece, own in zip(pieces, own_facts, strict=True):
            for tile in np.flatnonzero((own != facts[:, piece.owners]).any(0)).tolist():
                if piece.owners[tile] not in self._result.errors:
                    cause = f"its {layer.field.name} has other channels, or another scale, than "
                    piece.result.errors[tile] = f"{cause}the first image of its mosaic"
        self._note_errors()
        tiles = [(*piece.work.writes[number], piece.owners) for piece in pieces]
        canvases = Canvases(tiles, facts[2], deep, self._result.errors, self._note_errors)
        assert layer.segment.after_mosaic
        sizes, scales = Sizes(facts[0], facts[1], deep), None if layer.scale is None else facts[3]
        return Layer(layer.field, canvases, layer.segment.after_mosaic, [], sizes, scales)


def _joined_objects(pieces: list[_Piece], count: int) -> Objects:
    """The objects that show on each canvas, tile after tile."""
    parts: list[Any] = [piece.work.last_targets.objects for piece in pieces]
    shown = [np.nonzero(visible(own.corners)) for own in parts]
    tiles = [
        (piece.corners[at], piece.owners[at]) for piece, (at, _) in zip(pieces, shown, strict=True)
    ]
    corners, rows = np.concatenate(tiles, 1)
    order, counts = np.lexsort((corners, rows)), np.bincount(rows, minlength=count)
    used = np.arange(counts.max(initial=0)) < counts[:, None]

    def joined(columns: Iterable[NDArray[Any]]) -> NDArray[Any]:
        each = [column[at] for column, at in zip(columns, shown, strict=True)]
        # Tiles without objects have no dtype or shape to go by.
        flat = np.concatenate([own for own in each if len(own)] or each[:1])
        padded = np.zeros(used.shape + flat.shape[1:], flat.dtype)
        padded[used] = flat[order]
        return padded

    first: Objects = parts[0]
    boxes = np.where(used[..., None], joined(own.corners for own in parts), np.nan)
    values = {field: joined(own.values[field] for own in parts) for field in first.values}
    shares = joined(np.broadcast_to(own.shares(), own.corners.shape[:2]) for own in parts)
    return Objects(first.first, boxes, counts, values, None, first.box_format, (), shares)


def _first_tiles_origins(pieces: list[_Piece], count: int) -> Origins:
    """For RecordGeometry: where each sample's own image lies on its canvas."""
    origins = unmoved(count)
    for piece in pieces:
        targets, is_first = piece.work.last_targets, piece.corners == 0
        origins[piece.owners[is_first]] = targets.geometry.after_moves(targets.box_frames)[is_first]
    return origins


class Canvases(Images):
    """Stands for the images of a slice where each is put together from tiles."""

    def __init__(
        self,
        tiles: list[tuple[Images, Program, Ints]],
        channels: Ints,
        deep: Any,
        errors: dict[int, str],
        note_errors: Callable[[], None],
    ) -> None:
        """`tiles` has some tiles' images, their program, and the row that each belongs to."""
        self._tiles, self._errors, self._note_errors = tiles, errors, note_errors
        self.channels, self.deep, self._count = channels, deep, len(channels)

    def inputs(self) -> "_native.core.Inputs":
        is_ready = np.ones(self._count, bool)
        is_ready[[*self._errors, *self._rows_to_convert()]] = False
        return self._inputs(
            [own.groups_of(np.flatnonzero(is_ready[rows])) for own, _, rows in self._tiles]
        )

    def run(self, program: Program) -> None:
        native = program.native()
        declined = _native.core.execute(native, self.inputs())
        for row in self._rows_to_convert():
            declined += self._run_one(native, row, by_pillow=False)
        for row in declined:  # The core does not say which of the files it was.
            self._run_one(native, row, by_pillow=True)

    def _rows_to_convert(self) -> list[int]:
        rows = {
            int(owners[tile]) for images, _, owners in self._tiles for tile in images.to_convert
        }
        return sorted(rows - self._errors.keys())

    def _run_one(self, program: "_native.core.Program", row: int, by_pillow: bool) -> list[int]:
        groups = [
            images.groups_of(np.flatnonzero(owners == row), by_pillow)
            for images, _, owners in self._tiles
        ]
        self._note_errors()
        return [] if row in self._errors else _native.core.execute(program, self._inputs(groups))

    def _inputs(self, groups: list[list[Group]]) -> "_native.core.Inputs":
        inputs = _native.core.Inputs(self._count)
        for own, (_, program, owners) in zip(groups, self._tiles, strict=True):
            place: Any = program.ops[-1]
            places = np.broadcast_arrays(owners, -place.top, -place.left, place.height, place.width)
            fill = tuple(np.atleast_1d(place.fill).astype(float).tolist())
            before = program._replace(ops=program.ops[:-1]).native()
            inputs.add_tiles(before, inputs_of(own, len(owners)), np.stack(places, 1), fill)
        return inputs
