"""Calls a Python step on each sample of a slice, and takes in what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import SpecError, StepError
from feedline.imaging import Raster
from feedline.imaging.in_memory import Image, copy_of
from feedline.ops.op import visible
from feedline.plan.chain import Link
from feedline.plan.scale import require_unit_scale, scale_kept
from feedline.plan.segment import PythonStep
from feedline.rng import Draws, Ints
from feedline.run.canvas import Piece
from feedline.run.targets import Boxes, Targets, read_masks
from feedline.sources.arrays import as_boxes
from feedline.sources.source import gather, own_copy
from feedline.spec import Spec
from feedline.steps.foreign import Sample
from feedline.steps.python import Map

_TARGETS = ("image", "index", "mask", "boxes", "box_labels")
_GETS_FLOATS = (
    ". The data has more than 8 bits, so the function gets float32 on 0..255. For uint8, put "
    'ToDtype("uint8", scale=True) before it.'
)


@dataclass
class Call:
    step: PythonStep
    #: What the step takes, by row. A native program fills these arrays after the Call is made.
    images: list[Any]
    #: Whether they are float32 on 0..255 in the place of uint8.
    widened: bool
    targets: Targets
    piece: Piece
    indices: Ints
    #: Names the sample in a row.
    name: Callable[[int], str]

    @property
    def link(self) -> Link:
        return self.step.link

    def run(self, draws: Draws) -> tuple[dict[int, Image], Spec, Targets] | None:
        """The new images by row, their spec and their targets; None if no good sample is left."""
        step, draws = self.link.step, draws.child(*self.link.key)
        assert isinstance(step, Map)
        asks_scale = self.widened and self.step.scale_use.matters and not step.value_range
        results: dict[int, Sample] = {}
        scales = {}
        for row in self.piece.good_rows():
            # A function may change its image in place.
            before = self.images[row].copy() if asks_scale else None
            results[row] = self._call(step, row, draws)
            if before is not None and _is_float(image := results[row]["image"]):
                scales[row] = scale_kept(before, image)
        if not results:
            return None
        targets = self.targets
        if step.input == "sample":
            if len({frozenset(result) for result in results.values()}) > 1:
                raise SpecError(f"{self.link.label} must give every sample the same fields")
            targets = self._new_fields(results, self._new_targets(results))
        elif targets.masks is not None:
            masks = {row: targets.masks[row] for row in results}
            targets = targets._replace(masks=read_masks(masks, self.piece.errors))
        images = {row: result["image"] for row, result in results.items()}
        self._check_masks(images, targets)
        if scales and self._keeps_scale(scales):
            images |= {row: Raster(images[row], converted=True) for row in scales}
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

    def _call(self, step: Map, row: int, draws: Draws) -> Sample:
        sample = self._sample(step, row) if step.input == "sample" else {"image": self.images[row]}
        try:
            result = sample | step.call(dict(sample), draws.generator(row) if step.random else None)
            # The function may fill the same arrays again for the next sample.
            result = {name: _kept(value, sample.get(name)) for name, value in result.items()}
            if result.get("boxes") is not None:
                result["boxes"] = as_boxes(result["boxes"])
        except Exception as error:
            cause = f"{type(error).__name__}: {error}" + _GETS_FLOATS * self.widened
            raise StepError(f"{self.link.label} failed on {self.name(row)}: {cause}") from error
        if (declared := step.declared) and (found := declared.breach(result)):
            raise SpecError(f"{self.link.label} {found} for {self.name(row)}.")
        return result

    def _sample(self, step: Map, row: int) -> Sample:
        masks, boxes, own_fields, *_ = self.targets
        sample = {
            # A copy, because the column may be the dataset's own.
            name: own_copy(column[row])
            for name, column in (self.piece.fields | (own_fields or {})).items()
        }
        sample.update(image=self.images[row], index=int(self.indices[row]))
        if masks is not None:
            sample["mask"] = masks[row][..., 0].astype(np.int64)
        if boxes is not None:
            kept = slice(boxes.counts[row]) if step.raw else visible(boxes.corners[row])
            corners = boxes.corners[row, kept]
            sample["boxes"] = np.nan_to_num(corners) if step.raw else corners.astype("f4")
            if boxes.labels is not None:
                sample["box_labels"] = boxes.labels[row, kept]
        return sample

    def _new_targets(self, results: dict[int, Sample]) -> Targets:
        first, targets = next(iter(results.values())), self.targets
        causes: dict[int, str] = {}
        masks = boxes = None
        if first.get("mask") is not None:
            masks = read_masks({row: result["mask"] for row, result in results.items()}, causes)
        if first.get("boxes") is not None:
            labels = (
                None if first.get("box_labels") is None else self._column(results, "box_labels")
            )
            boxes = Boxes.of(self._column(results, "boxes"), labels, causes)
        for row in sorted(causes.keys() & results.keys()):
            raise SpecError(f"after {self.link.label} on {self.name(row)}, {causes[row]}.")
        return targets._replace(masks=masks, boxes=boxes)

    def _new_fields(self, results: dict[int, Sample], targets: Targets) -> Targets:
        first, shared = next(iter(results.values())), self.piece.fields
        fields = {
            name: gather([_plain(value) for value in self._column(results, name)])
            for name in first
            if name not in _TARGETS
        }
        if targets.own_fields is None:
            shared.update(fields)
            return targets
        for name in fields.keys() & shared.keys():
            if not all(_same(fields[name][row], shared[name][row]) for row in results):
                raise SpecError(
                    f"{self.link.label} changes {name!r}, which all views share. Move it before "
                    "Views, or give the field a new name to get one for each view."
                )
        return targets._replace(own_fields={k: v for k, v in fields.items() if k not in shared})

    def _column(self, results: dict[int, Sample], name: str) -> list[Any]:
        """A bad row repeats a good one, which keeps shapes and dtypes alike."""
        first = next(iter(results.values()))
        return [results.get(row, first)[name] for row in range(len(self.indices))]

    def _check_masks(self, images: dict[int, Any], targets: Targets) -> None:
        for row, mask in (targets.masks or {}).items():
            # After a function of files, the size is the file's business and not the function's.
            if isinstance(self.images[row], bytes) or isinstance(images[row], bytes):
                continue
            if mask.shape[:2] != images[row].shape[:2]:
                raise SpecError(
                    "{} leaves {} with a {}x{} image and a {}x{} mask. ".format(
                        self.link.label, self.name(row), *images[row].shape[:2], *mask.shape[:2]
                    )
                    + 'With input="sample", a function can move both.'
                )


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
