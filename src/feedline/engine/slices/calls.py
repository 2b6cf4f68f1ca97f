"""Calls a Python step on each sample of a slice, and takes in what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import Raster
from feedline.codecs.in_memory import Image, copy_of
from feedline.data.fetched import Column
from feedline.data.source import gather, own_copy
from feedline.engine.batches.arrays import SliceResult
from feedline.engine.slices.instances import bitmaps, words_of
from feedline.engine.slices.objects import Objects
from feedline.engine.slices.targets import Targets, read_targets
from feedline.errors import SpecError, StepError
from feedline.fields.schema import MAIN, Schema
from feedline.ops.objects import BoxFormat
from feedline.ops.op import visible
from feedline.plan.chain import Link
from feedline.plan.check import require_kinds
from feedline.plan.planner import PythonStep
from feedline.plan.scale import require_unit_scale, scale_kept
from feedline.spec import Spec
from feedline.steps.boxes import RecordGeometry
from feedline.steps.foreign import Sample
from feedline.steps.python import Map
from feedline.util.rng import Draws, Ints

_GETS_FLOATS = (
    ". The data has more than 8 bits, so the function gets float32 on 0..255. For uint8, put "
    'ToDtype("uint8", scale=True) before it.'
)


@dataclass
class Call:
    step: PythonStep
    #: What the step takes, by row. A native program fills these arrays after the Call is made.
    images: dict[int, Any]
    targets: Targets
    result: SliceResult
    indices: Ints
    #: Names the sample in a row.
    name: Callable[[int], str]
    #: For each image whose spec says uint8: whether all come as float32 on 0..255 in its place.
    widened: dict[str, bool] = field(default_factory=dict)

    @property
    def link(self) -> Link:
        return self.step.link

    def run(self, draws: Draws) -> tuple[dict[int, Image], Spec, Targets] | None:
        """The new images by row, their spec and their targets; None if no good sample is left."""
        step, draws = self.link.step, draws.child(*self.link.key)
        assert isinstance(step, Map)
        results: dict[int, Sample] = {}
        asks_scale = self.step.scale_use.matters and not step.value_range
        scales: dict[str, dict[int, str | None]] = {
            name: {} for name, widened in self.widened.items() if widened and asks_scale
        }
        for row in self.result.good_rows():
            sample = self._sample(step, row)
            # A function may change its image in place.
            before = {name: sample[name].copy() for name in scales}
            results[row] = self._call(step, sample, row, draws)
            for name, given in before.items():
                if _is_float(image := results[row][name]):
                    scales[name][row] = scale_kept(given, image)
        if not results or step.raw:
            return None
        for name, own in scales.items():
            for row in own if own and self._keeps_scale(own) else ():
                results[row][name] = Raster(results[row][name], converted=True)
        targets = self._new_targets(step, results)
        self._check_masks(results, targets)
        if self._moves_pixels(step, results, targets):
            targets = targets._replace(geometry=targets.geometry._replace(lost_at=self.link.label))
        images = {row: result[MAIN.name] for row, result in results.items()}
        spec = step.spec_of(list(images.values()))
        self._check_for_later_steps(images, spec)
        return images, spec, targets

    def _keeps_scale(self, scales: dict[int, str | None]) -> bool:
        """Whether the function's floats are still on 0..255, as those that it was given."""
        found = set(scales.values()) - {None}
        if "unclear" in found or len(found) > 1:
            raise SpecError(
                f"{self.link.label} gets images of more than 8 bits as floats on 0..255, and the "
                "scale of what it returns is not clear. Say what black and white are there, as in "
                "Map(..., value_range=(0, 255))."
            )
        return found != {"unit"}

    def _check_for_later_steps(self, images: dict[int, Image], spec: Spec) -> None:
        reader, rest = self.step.scale_use.unit_reader, self.step.rest
        for row, image in images.items():
            if reader and spec.range is None and isinstance(image, np.ndarray):
                origin = f"those that {self.link.label} gives for {self.name(row)}"
                require_unit_scale(image, reader, origin, "as in Map(..., {}).")
            given = np.shape(self.images[row])[2:] or (1, 3)
            has_steps = rest.links and not isinstance(rest.links[0].step, Map)
            if has_steps and not isinstance(image, bytes) and _has_channels_first(image, given):
                raise SpecError(
                    f"{self.link.label} gives an array of shape {image.shape} for "
                    f"{self.name(row)}, but later steps take [H, W, C]. For batches with their "
                    'channels first, use Loader(layout="NCHW").'
                )

    def _call(self, step: Map, sample: Sample, row: int, draws: Draws) -> Sample:
        try:
            rng = draws.generator(row) if step.random else None
            result = sample | step.call(dict(sample), self.targets.schema, rng)
            # The function may fill the same arrays again for the next sample.
            result = {name: _kept(value, sample.get(name)) for name, value in result.items()}
        except Exception as error:
            cause = f"{type(error).__name__}: {error}" + _GETS_FLOATS * any(self.widened.values())
            raise StepError(f"{self.link.label} failed on {self.name(row)}: {cause}") from error
        if (declared := step.declared) and (found := declared.breach(result)):
            raise SpecError(f"{self.link.label} {found} for {self.name(row)}.")
        return result

    def _sample(self, step: Map, row: int) -> Sample:
        schema, dense, objects, own_fields, *_ = self.targets
        sample = {}
        if step.input == "sample":
            # Copies, because a column may be the dataset's own.
            columns = self.result.fields | (own_fields or {})
            sample = {name: own_copy(column[row]) for name, column in columns.items()}
        sample[MAIN.name] = self.images[row]
        for image in schema.images[1:]:
            pixels = sample[image.name] = own_copy(dense[image.name][row])
            if step.raw and image.name in self.widened and _is_float(pixels):
                sample[image.name] = Raster(pixels, converted=True)
        if step.input != "sample":
            return sample
        sample["index"] = int(self.indices[row])
        sample |= {f.name: f.to_python(dense[f.name][row]) for f in schema.dense if not f.is_image}
        return sample | self._objects(step, objects, row) if objects else sample

    def _objects(self, step: Map, objects: Objects, row: int) -> Sample:
        kept = slice(objects.counts[row]) if step.raw else visible(objects.corners[row])
        values = objects.values | ({objects.boxes: objects.corners} if objects.boxes else {})
        # Before Decode there is no size, so masks stay as the dataset holds them.
        size = np.zeros(2, np.int64) if objects.sizes is None else objects.sizes[row]
        found: Sample = {}
        for own, padded in values.items():
            rows = padded[row, kept]
            if own.is_drawn:
                is_drawn = not step.raw and objects.sizes is not None
                found[own.name] = (bitmaps if is_drawn else words_of)(rows, tuple(size.tolist()))
            elif step.raw:
                found[own.name] = np.nan_to_num(rows) if own is objects.boxes else rows
            else:
                found[own.name] = own.for_users(rows, self._box_format(step), size)
        return found

    def _box_format(self, step: Map) -> BoxFormat | None:
        """The transforms of other libraries are given their own formats, from corners."""
        return None if step.is_transform else self.targets.box_format

    def _new_targets(self, step: Map, results: dict[int, Sample]) -> Targets:
        old, first = self.targets, next(iter(results.values()))
        if step.input != "sample":
            images = old.schema.images[1:]
            new = {f.name: {row: own[f.name] for row, own in results.items()} for f in images}
            return old._replace(dense=old.dense | new)
        if len({frozenset(result) for result in results.values()}) > 1:
            raise SpecError(f"{self.link.label} must give every sample the same fields")
        schema = step.schema_of(first, old.schema)
        # A bad row repeats a good one, which keeps shapes and dtypes alike.
        rows = [results.get(row, first) for row in range(len(self.indices))]
        columns: dict[str, Any] = {
            name: [own[name] for own in rows] for name in schema if name not in (MAIN.name, "index")
        }
        if box_format := self._box_format(step):
            for kind in schema.objects:
                columns[kind.name] = [
                    kind.from_users(one[kind.name], box_format, np.array(one[MAIN.name].shape[:2]))
                    for one in rows
                ]
        causes = dict(self.result.errors)
        new_targets = read_targets(schema, columns, causes)
        for row in sorted(causes.keys() & results.keys()):
            raise SpecError(f"after {self.link.label} on {self.name(row)}, {causes[row]}.")
        if added := [name for name in columns if name not in old.schema]:
            seen = Schema(added, schema.stated, first)
            require_kinds(self.step.rest, seen, f" to the Map of {self.link.label}")
        own_fields = self._new_fields(columns, schema, list(results))
        return old._replace(
            schema=schema,
            dense=new_targets.dense,
            objects=new_targets.objects,
            own_fields=own_fields,
        )

    def _moves_pixels(self, step: Map, results: dict[int, Sample], after: Targets) -> bool:
        """As far as can be told, and only where RecordGeometry or a store needs to know."""
        later = self.step.rest.every_step()
        # A raw Map is the last step of a store or a cache.
        readers = (isinstance(s, RecordGeometry) or (isinstance(s, Map) and s.raw) for s in later)
        if not (after.geometry.record or any(readers)):
            return False
        if step.is_transform and step.input == "sample":
            return True
        for row, result in results.items():
            given, made = self.images[row], result[MAIN.name]
            if isinstance(given, bytes) or isinstance(made, bytes):
                continue  # A function that decodes files gives the original images.
            made = made.pixels if isinstance(made, Raster) else made
            if given.shape[:2] != made.shape[:2]:
                return True
            has_moved = _is_turned(given, made) or _has_new_boxes(self.targets, after, row)
            if has_moved and not np.array_equal(given, made):
                return True
        return False

    def _new_fields(
        self, columns: dict[str, Any], schema: Schema, rows: list[int]
    ) -> dict[str, Column] | None:
        """Takes in the fields that do not move. Inside Views, gives those of this view alone."""
        shared = self.result.fields
        fields = {name: gather(list(map(_plain, values))) for name, values in columns.items()}
        if self.targets.own_fields is None:
            shared.clear()
            shared.update(fields)
            return None
        for name in shared.keys() & schema.keys():
            if name not in fields or not all(_same(fields[name][r], shared[name][r]) for r in rows):
                raise SpecError(
                    f"{self.link.label} changes {name!r}, which all views share. Move it before "
                    "Views, or give the field a new name to get one for each view."
                )
        return {name: column for name, column in fields.items() if name not in shared}

    def _check_masks(self, results: dict[int, Sample], targets: Targets) -> None:
        objects = targets.objects
        drawn = [own.name for own in targets.schema.objects if own.is_drawn]
        # Those that went through a function with the image state their size.
        stated = objects and (objects.stated_sizes() if objects.sizes is None else objects.sizes)
        for row, result in results.items():
            images = [result[image.name] for image in targets.schema.images]
            # After a function of files, the size is the file's business and not the function's.
            if any(isinstance(image, bytes) for image in (self.images[row], *images)):
                continue
            sizes = [image.shape[:2] for image in images]
            own = {name: values[row].shape[:2] for name, values in targets.dense.items()}
            if drawn and stated is not None and stated[row].any():
                own[drawn[0]] = tuple(stated[row].tolist())
            for name, size in own.items():
                if size not in sizes:
                    raise SpecError(
                        "{} leaves {} with a {}x{} image and a {}x{} {}. ".format(
                            self.link.label, self.name(row), *sizes[0], *size, name
                        )
                        + 'With input="sample", a function can move both.'
                    )


def _is_turned(given: NDArray[Any], made: NDArray[Any]) -> bool:
    """Whether `made` is `given` mirrored or turned by quarters. Every seventh pixel is compared."""
    turned = [np.rot90(own, turns) for own in (given, given[:, ::-1]) for turns in range(4)]
    alike = [np.array_equal(own[::7, ::7], made[::7, ::7]) for own in turned]
    return any(alike) and not alike[0]


def _has_new_boxes(before: Targets, after: Targets, row: int) -> bool:
    if not before.objects or not after.objects:
        return False
    old, new = before.objects.corners[row], after.objects.corners[row]
    return not np.isclose(new[visible(new), None], old, atol=1e-5).all(2).any(1).all()


def _kept(value: Any, given: Any) -> Any:
    if value is given:
        return value
    if hasattr(value, "getbands"):
        copy = value.copy()
        copy.format = value.format  # It tells whether a mask is lossy.
        return copy
    if isinstance(value, Raster):
        return copy_of(value)
    if isinstance(given, np.ndarray) and getattr(value, "base", None) is given:
        return value
    is_array = hasattr(value, "__array__") and not np.isscalar(value)
    return np.asarray(value).copy() if is_array else own_copy(value)


def _is_float(image: Image) -> bool:
    return isinstance(image, np.ndarray) and image.dtype == np.float32


def _has_channels_first(image: NDArray[Any] | Raster, given: tuple[int, ...]) -> bool:
    first, _, last = image.shape
    return first in given and last not in given and last > 4 and first < last


def _plain(value: Any) -> Any:
    return np.asarray(value) if hasattr(value, "getbands") else value


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray | np.number):
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    return first is second or bool(np.all(first == second))
