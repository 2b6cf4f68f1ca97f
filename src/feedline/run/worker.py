"""Takes a slice of samples from their stored bytes to their slots: probe, draw and execute."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import ImageError, SpecError
from feedline.ops.op import Op, Refuse, Sizes
from feedline.ops.values import Channels
from feedline.plan.chain import Link
from feedline.plan.check import output_dtype
from feedline.plan.planner import Plans
from feedline.plan.segment import Mode, Segment
from feedline.rng import Draws, Ints
from feedline.run.calls import Call
from feedline.run.canvas import FLOAT_IMAGE, Canvas, Piece, unequal_sizes
from feedline.run.costs import Costs
from feedline.run.images import Images, Program, stored_file
from feedline.run.orientation import misfit, on_stored_pixels, turns
from feedline.run.targets import Targets, move_masks, read_targets
from feedline.sources.fetched import Fetched, Group, one_image
from feedline.spec import Spec
from feedline.steps.decode import Decode
from feedline.steps.python import Map

#: Python steps and masks hold whole images for every sample of a slice, so they get short ones.
SHORT_SLICE = 8
_GREY_TO_COLOUR = ((1, 3), (1, 4))


@dataclass
class Slice:
    """A row is a sample's position in the slice; its slot is its position in the canvas."""

    plans: Plans
    canvas: Canvas
    slots: Ints
    draws: Draws
    #: Names the sample of an index, for messages.
    name: Callable[[int], str]
    #: What is done with the images and their program.
    execute: Callable[[Images, Program], None] = Images.run
    #: The rows that were turned upright, that were converted in Python, and that had over 8 bits.
    turned: set[int] = field(default_factory=set)
    converted: set[int] = field(default_factory=set)
    deep: set[int] = field(default_factory=set)

    def run(self, fetched: Fetched) -> Piece:
        fields = dict(fetched.fields)
        piece = self._piece = Piece(self.slots, fields, {}, {}, dict(fetched.errors), Costs())
        rows = piece.good_rows() if "mask" in fields else []
        self._run(self.plans.root, fetched.images, read_targets(fields, rows, piece.errors))
        return piece

    def _run(self, segment: Segment, groups: list[Group], targets: Targets) -> None:
        calls: list[Call] = []
        if segment.call and segment.spec.is_encoded:
            files = [stored_file(groups, row) for row in range(len(self.slots))]
            calls.append(self._call(segment, files, targets))
        else:
            self._execute(segment, groups, targets, calls)
        while calls:
            call = calls.pop(0)
            started = time.perf_counter()
            result = call.run(self.draws)
            self._piece.costs.add(python=time.perf_counter() - started)
            if result:
                images, spec, targets = result
                groups = [one_image(row, image) for row, image in images.items()]
                self._run(self.plans.after(call.step, spec), groups, targets)

    def _execute(
        self, segment: Segment, groups: list[Group], targets: Targets, calls: list[Call]
    ) -> None:
        piece, count = self._piece, len(self.slots)
        started = time.perf_counter()
        images = Images(groups, count, segment.conversion, piece.errors, piece.costs)
        stored_masks = targets.masks or {}
        targets = on_stored_pixels(targets, images, segment.conversion.exif)
        for row, mask in (targets.masks or {}).items():
            if (images.height[row], images.width[row]) != mask.shape[:2]:
                piece.errors.setdefault(row, misfit(stored_masks[row].shape[:2], images, row))
        first_ops = self._to_stated_channels(segment, images)
        if turning := turns(images.orientation):
            self.turned.update(np.flatnonzero(images.orientation > 1).tolist())
        self.converted.update(images.to_convert)
        self.deep.update(row for row, image in images.to_convert.items() if image.is_deep)
        probed = time.perf_counter()
        corners = targets.boxes and targets.boxes.corners
        sizes = Sizes(images.height, images.width, images.deep, corners)
        program, mask_program = self._lower(
            segment, [*first_ops, *turning], sizes, images.channels, targets, calls
        )
        drawn = time.perf_counter()
        if len(piece.errors) < count:
            self.execute(images, program)
        if targets.masks and mask_program and (good := piece.good_rows()):
            move_masks(mask_program, {row: targets.masks[row] for row in good}, count)
        piece.costs.add(
            probe=probed - started, draw=drawn - probed, execute=time.perf_counter() - drawn
        )

    def _to_stated_channels(self, segment: Segment, images: Images) -> list[Op]:
        """A sequence's spec comes from a few of its items, and others may have other channels."""
        conversion, stated = segment.conversion, (*segment.start.shape, None, None, None)[2]
        differ = images.channels != stated
        if segment.start.is_encoded:
            differ = (images.channels != 1) & (images.channels != 3)
        if conversion.channels == "all" or not (stated or conversion.channels) or not differ.any():
            return []
        for row in np.flatnonzero(differ).tolist():
            channels = int(images.channels[row])
            try:
                if row not in images.to_convert:
                    conversion.require_room(channels)
                if conversion.channels is None and (channels, stated) not in _GREY_TO_COLOUR:
                    raise ImageError(
                        f"it has {channels} channels, where other images have {stated}. Start the "
                        "pipeline with Decode(), which gives them all the same"
                    )
            except ImageError as error:
                self._piece.errors.setdefault(row, str(error))
        # Decode has no op of its own where the spec says that there is nothing to change.
        wanted = _decoded_channels(segment) or stated
        return [Channels(wanted, when=differ)] if stated and wanted == stated else []

    def _lower(
        self,
        segment: Segment,
        first_ops: list[Op],
        sizes: Sizes,
        channels: Ints,
        targets: Targets,
        calls: list[Call],
    ) -> tuple[Program, Program | None]:
        """The programs for the images and for their masks. `first_ops` go before the steps'."""
        ops = list(first_ops)
        for op in first_ops:
            sizes = op.after(sizes)
        for link, spec in segment.stages:
            self._hold_to_declared(link, "input", spec, sizes, channels)
            for op in link.step.ops(self.draws.child(*link.key), sizes, spec):
                if isinstance(op, Refuse):
                    for row in np.flatnonzero(op.when).tolist():
                        cause = op.cause.format(height=sizes.height[row], width=sizes.width[row])
                        self._piece.errors.setdefault(row, cause)
                else:
                    ops.append(op)
                    sizes = op.after(sizes)
            if link.step.declared:
                self._hold_to_declared(link, "output", link.step.output(spec), sizes, channels)

        targets, with_masks = targets.with_corners(sizes.boxes), targets.masks is not None
        views = [
            self._lower(view, [], sizes, channels, targets._replace(own_fields={}), calls)
            for view in segment.views
        ]
        output: Any = None
        mask_output: Any = None
        if views or len(self._piece.errors) == len(self.slots):
            pass
        elif segment.call:
            self._hold_to_declared(segment.call.link, "input", segment.spec, sizes, channels)
            floats = sizes.deep | (segment.spec.dtype != "uint8" or _widens_for_call(segment))
            dtypes = [np.float32 if is_float else np.uint8 for is_float in floats.tolist()]
            output = self._fresh(sizes, segment.spec.shape[2] or channels, dtypes)
            if with_masks:
                mask_output = self._fresh(sizes, 1, [np.int64] * len(dtypes))
                targets = targets._replace(masks=dict(enumerate(mask_output)))
            calls.append(self._call(segment, output, targets))
        else:
            output, mask_output = self._batch_arrays(segment, sizes, channels, targets)

        modes = (int(Mode.WINDOWED),) * len(first_ops) + segment.modes
        program = Program(ops, modes, [view for view, _ in views], output, self.slots)
        if not with_masks:
            return program, None
        mask_ops = [twin for op in ops if (twin := op.for_mask())]
        modes = tuple(int(Mode.WINDOWED) * op.local for op in mask_ops)
        mask_views = [view for _, view in views if view]
        return program, Program(mask_ops, modes, mask_views, mask_output, self.slots)

    def _call(self, segment: Segment, images: list[Any], targets: Targets) -> Call:
        assert segment.call
        indices, widened = self.canvas.indices[self.slots], _widens_for_call(segment)
        return Call(segment.call, images, widened, targets, self._piece, indices, self._name)

    def _fresh(self, sizes: Sizes, channels: Ints | int, dtypes: list[Any]) -> list[NDArray[Any]]:
        return [
            np.empty((1, 1, 1) if row in self._piece.errors else shape, dtypes[row])
            for row, shape in enumerate(_shapes(sizes, channels).tolist())
        ]

    def _batch_arrays(
        self, segment: Segment, sizes: Sizes, channels: Ints, targets: Targets
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        spec, view, chain = segment.spec, segment.view, self.plans.chain
        height, width, depth = spec.shape
        if height is None or width is None or depth is None:
            height, width, depth = self._common_shape(_shapes(sizes, depth or channels))
        dtype = output_dtype(spec, self.plans.dtype)
        dtype = "float32" if dtype == "uint8" and segment.widens else dtype  # For a MapBatch.
        name = "image"
        if dtype == "uint8" and segment.conversion.keeps_depth:  # A device runs the last steps.
            self.canvas.in_floats[self.slots] = in_floats = sizes.deep.any()
            name, dtype = (FLOAT_IMAGE, "float32") if in_floats else (name, dtype)
        if chain.stack:
            shape = (height, width, depth * len(chain.views))
            stacked = self.canvas.target(name, 0, shape, dtype)
            image = stacked[..., view * depth : (view + 1) * depth]
        else:
            image = self.canvas.target(name, view, (height, width, depth), dtype)
        if targets.boxes is not None:
            self._piece.boxes[view] = targets.boxes
        if targets.own_fields:
            self._piece.view_fields[view] = targets.own_fields
        if targets.masks is None:
            return image, None
        return image, self.canvas.target("mask", view, (height, width, 1), "int64")

    def _common_shape(self, shapes: Ints) -> list[int]:
        good = self._piece.good_rows() if self._piece.errors else np.arange(len(self.slots))
        shapes = shapes[good]
        if other := int((shapes != shapes[0]).any(1).argmax()):
            first, second = (
                f"{self._name(good[k])} ends as {shapes[k].tolist()}" for k in (0, other)
            )
            raise unequal_sizes(first, second)
        return [int(size) for size in shapes[0]]

    def _hold_to_declared(
        self, link: Link, end: str, spec: Spec, sizes: Sizes, channels: Ints
    ) -> None:
        """The planner has checked all but the sizes that come with the data."""
        declared = link.step.declared and getattr(link.step.declared, end).get("image")
        if not declared or spec.is_encoded:
            return
        shapes = _shapes(sizes, spec.shape[2] or channels)
        wanted = np.array([size or 0 for size in declared.shape])
        for row in np.flatnonzero(((shapes != wanted) & (wanted > 0)).any(1)).tolist():
            if row not in self._piece.errors:
                raise SpecError(
                    f"{link.label} declares {declared} as its {end}, but that is "
                    f"{Spec(shapes[row], spec.dtype)} for {self._name(row)}."
                )

    def _name(self, row: int) -> str:
        return self.name(int(self.canvas.indices[self.slots[row]]))


def _shapes(sizes: Sizes, channels: Ints | int) -> Ints:
    return np.stack(np.broadcast_arrays(sizes.height, sizes.width, channels), 1)


def _widens_for_call(segment: Segment) -> bool:
    step = segment.call and segment.call.link.step
    return (
        segment.widens and segment.spec.dtype == "uint8" and isinstance(step, Map) and not step.raw
    )


def _decoded_channels(segment: Segment) -> int | None:
    """What the segment's Decode gives, if it starts with one."""
    if not segment.stages:
        return _decoded_channels(segment.views[0]) if segment.views else None
    step = segment.stages[0][0].step
    return step.channels if isinstance(step, Decode) and isinstance(step.channels, int) else None
