"""Takes a slice of samples from their stored bytes to their slots: probe, draw and execute."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.codecs import Conversion
from feedline.codecs.raster import TRANSPOSED
from feedline.data.fetched import Fetched, Group, one_image
from feedline.data.origins import Origins
from feedline.engine.batches.arrays import BatchArrays, SliceResult
from feedline.engine.costs import Costs
from feedline.engine.slices.calls import Call
from feedline.engine.slices.images import Images, Program, stored_file
from feedline.engine.slices.layers import Layer, aligned, scaled_to_fit, spec_beside, trims
from feedline.engine.slices.orientation import Orientation, turns
from feedline.engine.slices.outputs import Outputs, shapes_of, widens_for_call
from feedline.engine.slices.targets import Geometry, Targets, Trail, read_targets, require_known
from feedline.errors import ImageError, SpecError
from feedline.fields.field import DenseField
from feedline.fields.schema import MAIN
from feedline.ops.objects import TargetOp
from feedline.ops.op import Op, Refuse, Sizes
from feedline.ops.values import Channels
from feedline.plan.chain import Link
from feedline.plan.planner import Plans, Segment
from feedline.spec import Spec
from feedline.steps.decode import Decode
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.step import Params
from feedline.util.rng import Draws, Ints

#: Python steps and dense targets hold whole images for every sample, so they get short slices.
SHORT_SLICE = 8
LONGEST_SLICE = 128
_GREY_TO_COLOUR = ((1, 3), (1, 4))


@dataclass
class Slice:
    """A row is a sample's position in the slice; its slot is its position in the job's arrays."""

    plans: Plans
    arrays: BatchArrays
    slots: Ints
    draws: Draws
    #: Names the sample of an index, for messages.
    name: Callable[[int], str]
    #: As `Source.origins`.
    origins: Callable[[Ints], Origins | None]
    #: Runs no program, but puts them in `writes`. Samples that would need Python count as bad.
    core_only: bool = False
    #: Where the samples are the tiles of mosaics, the parameters of that step for each.
    tile_places: Params | None = None
    #: Leaves a sample all of its captions, instead of one that is drawn.
    keeps_captions: bool = False
    #: The programs that have yet to run: those of tiles, and those into arrays of unequal sizes.
    writes: list[tuple[Images, Program]] = field(default_factory=list)
    #: Where the samples are tiles: their layers, once they are placed on the canvas.
    tile_layers: list[Layer] = field(default_factory=list)
    #: The rows that were turned upright, that were converted in Python, and that had over 8 bits.
    turned: set[int] = field(default_factory=set)
    converted: set[int] = field(default_factory=set)
    deep: set[int] = field(default_factory=set)
    #: As the last Python step got them, or as tiles have them on the canvas.
    last_targets: Targets = field(init=False)

    def run(self, fetched: Fetched) -> SliceResult:
        fields, errors = dict(fetched.fields), dict(fetched.errors)
        for text in () if self.keeps_captions else self.plans.schema.texts:
            fields[text.name] = text.drawn(fields[text.name], self.draws, errors)
        self._result = SliceResult(self.slots, fields, {}, {}, {}, errors, Costs())
        targets = read_targets(self.plans.schema, fields, errors)
        if (origins := self.origins(self.arrays.indices[self.slots])) is not None:
            require_known(origins, self.plans.chain)
            targets = targets._replace(geometry=Geometry(origins=origins))
        self._run(self.plans.root, fetched.images, targets)
        return self._result

    def write(self) -> None:
        """Runs the programs that have waited for `BatchArrays.make_room`."""
        started = time.perf_counter()
        while self.writes:
            images, program = self.writes.pop(0)
            images.run(program)
        self._result.costs.add(execute=time.perf_counter() - started)

    def _run(self, segment: Segment, groups: list[Group], targets: Targets) -> None:
        calls: list[Call] = []
        if segment.call and segment.spec.is_encoded:
            files = [stored_file(groups, row) for row in range(len(self.slots))]
            calls.append(self._call(segment, dict(enumerate(files)), targets))
        else:
            self._execute(segment, groups, targets, calls)
        self._run_calls(calls)

    def _run_calls(self, calls: list[Call]) -> None:
        while calls:
            call = calls.pop(0)
            started = time.perf_counter()
            called = call.run(self.draws)
            self._result.costs.add(python=time.perf_counter() - started)
            if called:
                images, spec, targets = called
                rest = self.plans.segment(call.step.rest, spec, call.link.label)
                self._run(rest, _groups(images), targets)

    def _execute(
        self, segment: Segment, groups: list[Group], targets: Targets, calls: list[Call]
    ) -> None:
        errors, costs, count = self._result.errors, self._result.costs, len(self.slots)
        started = time.perf_counter()
        images = Images(groups, count, segment.conversion, errors, costs, "", self.core_only)
        if self.core_only and len(errors) == count:
            return
        layers = [self._layer(MAIN, images, segment, images.orientation)]
        if is_turned := len(layers[0].first_ops) and images.orientation.max() > 1:
            self.turned.update(np.flatnonzero(images.orientation > 1).tolist())
            targets = targets._replace(geometry=targets.geometry.transposed(images.orientation))
        if images.to_convert:
            self.converted.update(images.to_convert)
            self.deep.update(row for row, image in images.to_convert.items() if image.is_deep)
        sizes = layers[0].sizes
        if is_turned or targets.dense:
            orientation = Orientation(images, segment.conversion.exif)
            for dense in targets.schema.dense:
                layers.append(self._target_layer(dense, segment, targets, orientation))
            layers = [scaled_to_fit(layer, layers) for layer in layers]
            if is_turned and any(
                field not in targets.schema.images for field in targets.schema.targets
            ):
                targets = self._upright(targets, layers[0].sizes, orientation)
            crops = trims(layers)
            if crops[0]:
                targets = targets.through([crops[0]], layers[0].sizes, errors)
            layers, sizes = aligned(list(map(Layer.after, layers, crops)), errors)
        costs.add(probe=time.perf_counter() - started)
        self._lower_and_write(layers, sizes, targets, calls)

    def _lower_and_write(
        self, layers: list[Layer], sizes: Sizes, targets: Targets, calls: list[Call]
    ) -> None:
        started = time.perf_counter()
        programs = self._lower(layers, sizes, targets, calls)
        drawn = time.perf_counter()
        for layer, program in zip(layers, programs, strict=True):
            if len(self._result.errors) == len(self.slots):
                break
            if self.core_only or layer.segment.after_mosaic:
                self.writes.append((layer.images, program))
                continue
            if self.plans.chain.collate and (later := program.only(unequal=True)):
                self.writes.append((layer.images, later))
            if now := program.only(unequal=False):
                layer.images.run(now)
        self._result.costs.add(draw=drawn - started, execute=time.perf_counter() - drawn)

    def _upright(self, targets: Targets, sizes: Sizes, orientation: Orientation) -> Targets:
        """Turns the objects that were drawn on the stored pixels. `sizes` are the upright ones."""
        tags = orientation.of_objects(targets.frames())
        targets = targets._replace(geometry=targets.geometry.transposed(tags))
        height, width = np.where(np.isin(tags, TRANSPOSED), sizes[1::-1], sizes[:2])
        drawn_on = sizes._replace(height=height, width=width)
        return targets.through(turns(tags), drawn_on, self._result.errors)

    def _target_layer(
        self, dense: DenseField, segment: Segment, targets: Targets, orientation: Orientation
    ) -> Layer:
        values, errors, conversion = targets.dense[dense.name], self._result.errors, Conversion()
        if dense.is_image and values:
            spec = spec_beside(segment, dense.name, values, errors)
            segment = self.plans.segment(
                segment.chain, spec, f"the field {dense.name!r}", dense.name
            )
            conversion = segment.conversion
        count, blame = len(self.slots), f"its {dense.name}: "
        images = Images(_groups(values), count, conversion, errors, self._result.costs, blame)
        if dense.is_image:
            return self._layer(dense, images, segment, orientation.of_image(images))
        own_tags = targets.orientations.get(dense.name, images.orientation)
        return self._layer(dense, images, segment, orientation.of_mask(images, own_tags))

    def _layer(self, dense: DenseField, images: Images, segment: Segment, tags: Ints) -> Layer:
        ops = self._to_stated_channels(segment, images) if dense.is_image else []
        ops += turns(tags)
        sizes = Sizes(images.height, images.width, images.deep)
        for op in ops:
            sizes = op.after(sizes)
        return Layer(dense, images, segment, ops, sizes)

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
                self._result.errors.setdefault(row, f"{images.blame}{error}")
        # Decode has no op of its own where the spec says that there is nothing to change.
        wanted = _decoded_channels(segment) or stated
        return [Channels(wanted, when=differ)] if stated and wanted == stated else []

    def _lower(
        self, layers: list[Layer], before: Sizes, targets: Targets, calls: list[Call]
    ) -> list[Program]:
        """A program for each layer. Random parameters are drawn for the sizes `before`."""
        segment, errors = layers[0].segment, self._result.errors
        trail = Trail(before, targets.objects)
        main_ops, after = self._ops(layers[0], trail)
        lowered, ends = [], []
        for layer in layers:
            ops, sizes = main_ops, after
            if layer.field.is_image and layer is not layers[0]:
                own = Trail(before._replace(deep=layer.images.deep), targets.objects)
                ops, sizes = self._ops(layer, own)
            ops, end = layer.with_ops(ops, sizes, errors)
            lowered.append(layer.field.ops(layer.first_ops + ops))
            ends.append(end)

        own_fields = {} if segment.views else targets.own_fields
        targets = targets.after(trail, errors, layers[0].scale)
        targets = targets._replace(own_fields=own_fields, orientations={})
        views = [
            self._lower(
                [end._replace(segment=end.segment.views[view]) for end in ends],
                after,
                targets,
                calls,
            )
            for view in range(len(segment.views))
        ]
        outputs: list[Any]
        arrays = Outputs(self.plans, self.arrays, self.slots, errors, self._name)
        if views or len(errors) == len(self.slots):
            outputs = [None] * len(ends)
        elif segment.after_mosaic:
            outputs, self.tile_layers, self.last_targets = [None] * len(ends), ends, targets
        elif segment.call:
            channels = layers[0].images.channels
            self._hold_to_declared(segment.call.link, "input", segment.spec, after, channels)
            outputs = [arrays.for_call(end) for end in ends]
            calls.append(self._call_after(ends, outputs, targets))
        else:
            outputs = [arrays.for_batch(end) for end in ends]
            self._result.dense[segment.chain.view] = targets.schema.dense
            recorded = targets.geometry.fields(targets.box_frames)
            self._result.view_fields[segment.chain.view] = (own_fields or {}) | recorded
            if targets.objects:
                self._result.objects[segment.chain.view] = targets.objects
        programs = []
        for place, (layer, ops) in enumerate(zip(layers, lowered, strict=True)):
            fused, forks = layer.segment.fused * layer.field.is_image, [own[place] for own in views]
            programs.append(
                Program(ops, outputs[place], self.slots, fused, self.plans.optimise, forks)
            )
        return programs

    def _ops(self, layer: Layer, trail: Trail) -> tuple[list[Op], Sizes]:
        """The ops of an image's steps, and the sizes after them."""
        ops, sizes, channels = [], trail.sizes, layer.images.channels
        for link, spec in layer.segment.stages:
            if link.step.declared:
                self._hold_to_declared(link, "input", spec, sizes, channels)
            if isinstance(link.step, Mosaic) and self.tile_places:
                own = link.step.lower(self.tile_places, sizes, spec)
            else:
                own = link.step.ops(self.draws.child(*link.key), sizes, spec)
            for op in own:
                if isinstance(op, Refuse):
                    for row in np.flatnonzero(op.when).tolist():
                        cause = op.cause.format(height=sizes.height[row], width=sizes.width[row])
                        self._result.errors.setdefault(row, cause)
                else:
                    ops += [] if isinstance(op, TargetOp) else [op]
                    sizes = trail.follow(op)
            if link.step.declared:
                self._hold_to_declared(link, "output", link.step.output(spec), sizes, channels)
        return ops, sizes

    def _call(self, segment: Segment, images: dict[int, Any], targets: Targets) -> Call:
        assert segment.call
        indices, self.last_targets = self.arrays.indices[self.slots], targets
        return Call(segment.call, images, targets, self._result, indices, self._name)

    def _call_after(self, layers: list[Layer], outputs: list[Any], targets: Targets) -> Call:
        pairs = zip(layers, outputs, strict=True)
        dense = {layer.field.name: dict(enumerate(own)) for layer, own in pairs}
        call = self._call(layers[0].segment, dense.pop(MAIN.name), targets._replace(dense=dense))
        for layer in layers:
            if layer.field.is_image and layer.segment.spec.dtype == "uint8":
                call.widened[layer.field.name] = widens_for_call(layer.segment)
        return call

    def _hold_to_declared(
        self, link: Link, end: str, spec: Spec, sizes: Sizes, channels: Ints
    ) -> None:
        """The planner has checked all but the sizes that come with the data."""
        declared = link.step.declared and getattr(link.step.declared, end).get("image")
        if not declared or spec.is_encoded:
            return
        shapes = shapes_of(sizes, spec.shape[2] or channels)
        wanted = np.array([size or 0 for size in declared.shape])
        for row in np.flatnonzero(((shapes != wanted) & (wanted > 0)).any(1)).tolist():
            if row not in self._result.errors:
                raise SpecError(
                    f"{link.label} declares {declared} as its {end}, but that is "
                    f"{Spec(shapes[row], spec.dtype)} for {self._name(row)}."
                )

    def _name(self, row: int) -> str:
        return self.name(int(self.arrays.indices[self.slots[row]]))


def _groups(images: dict[int, Any]) -> list[Group]:
    return [one_image(row, image) for row, image in images.items()]


def _decoded_channels(segment: Segment) -> int | None:
    """What the segment's Decode gives, if it starts with one."""
    if not segment.stages:
        return _decoded_channels(segment.views[0]) if segment.views else None
    step = segment.stages[0][0].step
    return step.channels if isinstance(step, Decode) and isinstance(step.channels, int) else None
