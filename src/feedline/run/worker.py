"""Takes a slice of samples from their stored bytes to their slots: probe, draw and execute."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline.errors import ImageError, SpecError, StepError
from feedline.ops.op import Op, Refuse, Sizes
from feedline.plan.check import output_dtype
from feedline.plan.planner import Plans
from feedline.plan.segment import Mode, Segment
from feedline.rng import Draws, Floats, Ints
from feedline.run.canvas import Canvas, Piece, unequal_sizes
from feedline.run.columns import as_column
from feedline.run.costs import Costs
from feedline.run.images import Images, Program, one_image, stored_file
from feedline.run.targets import as_mask, pad_boxes
from feedline.sources.fetched import Fetched, Group
from feedline.steps.decode import Decode
from feedline.steps.python import Map

Masks = dict[int, NDArray[Any]]
_DEFAULT_DECODE = Decode()
#: Python steps and masks hold whole images for every sample of a slice, so they get short ones.
SHORT_SLICE = 8


class _Call(NamedTuple):
    """What a segment has left for a Python step."""

    segment: Segment
    images: list[Any]
    masks: Masks | None
    boxes: Floats | None


@dataclass
class Slice:
    """A row is a sample's position in the slice; its slot is its position in the canvas."""

    plans: Plans
    canvas: Canvas
    slots: Ints
    draws: Draws
    #: Names the sample of an index, for messages.
    name: Callable[[int], str]

    def run(self, fetched: Fetched) -> Piece:
        fields = dict(fetched.fields)
        stored_masks, boxes = fields.pop("mask", None), fields.pop("boxes", None)
        self._piece = Piece(self.slots, fields, {}, dict(fetched.errors), Costs())
        masks = (
            None
            if stored_masks is None
            else self._masks({r: stored_masks[r] for r in self._good()})
        )
        self._run(
            self.plans.root, fetched.images, masks, None if boxes is None else pad_boxes(boxes)
        )
        return self._piece

    def _run(
        self, segment: Segment, groups: list[Group], masks: Masks | None, boxes: Floats | None
    ) -> None:
        piece, count = self._piece, len(self.slots)
        if segment.call and segment.spec.is_encoded:
            files = [stored_file(groups, row) for row in range(count)]
            return self._call(_Call(segment, files, masks, boxes))

        started = time.perf_counter()
        images = Images(groups, count, _decode_step(segment), piece.errors, piece.costs)
        for row, mask in (masks or {}).items():
            if (size := (images.height[row], images.width[row])) != mask.shape[:2]:
                cause = "its mask is {}x{}, but its image is {}x{}".format(*mask.shape[:2], *size)
                piece.errors.setdefault(row, cause)
        probed = time.perf_counter()
        calls: list[_Call] = []
        sizes = Sizes(images.height, images.width, images.orientation, boxes)
        program, mask_program = self._lower(segment, sizes, images.channels, masks, calls)
        drawn = time.perf_counter()
        if len(piece.errors) < count:
            images.run(program)
        if masks and mask_program and (good := self._good()):
            _native.core.execute(mask_program, [one_image(row, masks[row]) for row in good], count)
        piece.costs.add(
            probe=probed - started, draw=drawn - probed, execute=time.perf_counter() - drawn
        )
        while calls:
            self._call(calls.pop(0))

    def _lower(
        self,
        segment: Segment,
        sizes: Sizes,
        channels: Ints,
        masks: Masks | None,
        calls: list[_Call],
    ) -> tuple[Program, Program | None]:
        """The programs for the images and for their masks."""
        ops: list[Op] = []
        for link, spec in segment.stages:
            for op in link.step.ops(self.draws.child(*link.key), sizes, spec):
                if isinstance(op, Refuse):
                    for row in np.flatnonzero(op.when).tolist():
                        cause = op.cause.format(height=sizes.height[row], width=sizes.width[row])
                        self._piece.errors.setdefault(row, cause)
                else:
                    ops.append(op)
                    sizes = op.after(sizes)

        views = [self._lower(view, sizes, channels, masks, calls) for view in segment.views]
        output: Any = None
        mask_output: Any = None
        if views or len(self._piece.errors) == len(self.slots):
            pass
        elif segment.call:
            channels = (
                channels
                if segment.spec.shape[2] is None
                else np.full_like(channels, segment.spec.shape[2])
            )
            output = self._fresh(
                sizes, channels, np.uint8 if segment.spec.dtype == "uint8" else np.float32
            )
            if masks is not None:
                mask_output = self._fresh(sizes, np.ones_like(channels), np.int64)
            calls.append(
                _Call(
                    segment,
                    output,
                    None if masks is None else dict(enumerate(mask_output)),
                    sizes.boxes,
                )
            )
        else:
            output, mask_output = self._batch_arrays(segment, sizes, channels, masks is not None)

        program = Program(ops, segment.modes, [view for view, _ in views], output, self.slots)
        if masks is None:
            return program, None
        mask_ops = [twin for op in ops if (twin := op.for_mask())]
        modes = tuple(int(Mode.WINDOWED) * op.local for op in mask_ops)
        return program, Program(
            mask_ops, modes, [view for _, view in views if view], mask_output, self.slots
        )

    def _fresh(self, sizes: Sizes, channels: Ints, dtype: Any) -> list[NDArray[Any]]:
        shapes = enumerate(zip(sizes.height, sizes.width, channels, strict=True))
        return [
            np.empty((1, 1, 1) if row in self._piece.errors else shape, dtype)
            for row, shape in shapes
        ]

    def _batch_arrays(
        self, segment: Segment, sizes: Sizes, channels: Ints, with_mask: bool
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        spec, view, chain = segment.spec, segment.view, self.plans.chain
        height, width, depth = spec.shape
        if height is None or width is None or depth is None:
            height, width, depth = self._common_shape(sizes, channels if depth is None else depth)
        dtype = output_dtype(spec, self.plans.dtype)
        if chain.stack:
            stacked = self.canvas.target(
                "image", 0, (height, width, depth * len(chain.views)), dtype
            )
            image = stacked[..., view * depth : (view + 1) * depth]
        else:
            image = self.canvas.target("image", view, (height, width, depth), dtype)
        if sizes.boxes is not None:
            self._piece.boxes[view] = sizes.boxes
        return image, self.canvas.target(
            "mask", view, (height, width, 1), "int64"
        ) if with_mask else None

    def _common_shape(self, sizes: Sizes, channels: Ints | int) -> list[int]:
        good = self._good() if self._piece.errors else np.arange(len(self.slots))
        shapes = np.stack(np.broadcast_arrays(sizes.height, sizes.width, channels), 1)[good]
        if other := int((shapes != shapes[0]).any(1).argmax()):
            first, second = (
                f"{self._name(good[k])} ends as {shapes[k].tolist()}" for k in (0, other)
            )
            raise unequal_sizes(first, second)
        return [int(size) for size in shapes[0]]

    def _call(self, call: _Call) -> None:
        """Runs a Python step on each image, and goes on with what it gives."""
        assert call.segment.call
        link, rest = call.segment.call
        step = link.step
        assert isinstance(step, Map)
        started, draws = time.perf_counter(), self.draws.child(*link.key)
        results = {}
        for row in self._good():
            try:
                sample = (
                    self._sample(call, row)
                    if step.input == "sample"
                    else {"image": call.images[row]}
                )
                results[row] = sample | step.call(
                    dict(sample), draws.generator(row) if step.rng else None
                )
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise StepError(f"{link.label} failed on {self._name(row)}: {cause}") from error
        self._piece.costs.add(python=time.perf_counter() - started)
        if not results:
            return

        masks, boxes = call.masks, call.boxes
        if step.input == "sample":
            masks, boxes = self._take_fields(results)
        if masks is not None:
            masks = self._masks({row: masks[row] for row in results})
        images = {row: sample["image"] for row, sample in results.items()}
        spec = step.spec_of(list(images.values()))
        groups = [one_image(row, image) for row, image in images.items()]
        self._run(self.plans.after(link, rest, spec), groups, masks, boxes)

    def _sample(self, call: _Call, row: int) -> dict[str, Any]:
        sample = {name: column[row] for name, column in self._piece.fields.items()}
        sample.update(image=call.images[row], index=int(self.canvas.indices[self.slots[row]]))
        if call.masks is not None:
            sample["mask"] = call.masks[row][..., 0].astype(np.int64)
        if call.boxes is not None:
            sample["boxes"] = call.boxes[row][~np.isnan(call.boxes[row, :, 0])].astype(np.float32)
        return sample

    def _take_fields(
        self, results: dict[int, dict[str, Any]]
    ) -> tuple[Masks | None, Floats | None]:
        first = next(iter(results.values()))
        samples = [results.get(row, first) for row in range(len(self.slots))]
        if any(sample.keys() != first.keys() for sample in samples):
            raise SpecError('a Map with input="sample" must give every sample the same fields')
        columns = {
            name: [sample[name] for sample in samples]
            for name in first
            if name not in ("image", "index")
        }
        masks, boxes = columns.pop("mask", None), columns.pop("boxes", None)
        self._piece.fields.update({name: as_column(values) for name, values in columns.items()})
        return None if masks is None else dict(
            enumerate(masks)
        ), None if boxes is None else pad_boxes(boxes)

    def _masks(self, stored: dict[int, Any]) -> Masks:
        masks = {}
        for row, mask in stored.items():
            try:
                masks[row] = as_mask(mask)
            except ImageError as error:
                self._piece.errors[row] = str(error)
        return masks

    def _good(self) -> list[int]:
        return [row for row in range(len(self.slots)) if row not in self._piece.errors]

    def _name(self, row: int) -> str:
        return self.name(int(self.canvas.indices[self.slots[row]]))


def _decode_step(segment: Segment) -> Decode:
    """The step that says how files are read: the first, or that of the first view."""
    if segment.stages:
        step = segment.stages[0][0].step
        return step if isinstance(step, Decode) else _DEFAULT_DECODE
    return _decode_step(segment.views[0]) if segment.views else _DEFAULT_DECODE
