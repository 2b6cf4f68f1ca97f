"""`from_torchvision`: native steps for the transforms that have one, and a Map for the others."""

import contextlib
import inspect
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from feedline.converters import timm
from feedline.errors import ArgumentError, SpecError
from feedline.pipeline import Pipeline
from feedline.spec import Spec, dtype_name
from feedline.steps.batch.mix import CutMix, MixUp
from feedline.steps.boxes import ConvertBoundingBoxFormat, SanitizeBoundingBoxes
from feedline.steps.choice import RandomApply, RandomChoice
from feedline.steps.colour.adjust import ColorJitter, Grayscale, RandomGrayscale, RandomSolarize
from feedline.steps.colour.detection import RandomPhotometricDistort
from feedline.steps.colour.filters import GaussianBlur, RandomErasing
from feedline.steps.colour.values import Normalize, Rescale, ToDtype
from feedline.steps.decode import Decode
from feedline.steps.foreign import in_form
from feedline.steps.geometry.crop import CenterCrop, Pad, RandomCrop
from feedline.steps.geometry.detection import RandomIoUCrop, RandomZoomOut
from feedline.steps.geometry.flip import RandomHorizontalFlip, RandomVerticalFlip
from feedline.steps.geometry.random_resize import RandomResize, RandomShortestSize, ScaleJitter
from feedline.steps.geometry.random_window import RandomResizedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.geometry.warp import RandomAffine, RandomPerspective, RandomRotation
from feedline.steps.policies.torchvision import AutoAugment, RandAugment, TrivialAugmentWide
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.util.arguments import is_from, several

#: The steps that take the arguments of torchvision's transform of the same name.
_NAMESAKES: dict[str, Any] = {
    step.__name__: step
    for step in (
        *(AutoAugment, RandAugment, TrivialAugmentWide, CutMix, MixUp),
        *(ColorJitter, Grayscale, RandomGrayscale, RandomPhotometricDistort, RandomSolarize),
        *(ConvertBoundingBoxFormat, SanitizeBoundingBoxes, GaussianBlur, Normalize, RandomErasing),
        *(CenterCrop, Pad, RandomCrop, RandomIoUCrop, RandomResizedCrop, RandomZoomOut),
        *(RandomResize, RandomShortestSize, Resize, ScaleJitter),
        *(
            RandomAffine,
            RandomHorizontalFlip,
            RandomPerspective,
            RandomRotation,
            RandomVerticalFlip,
        ),
    )
}
_TO_TENSORS = ("ToImage", "PILToTensor", "MaybePILToTensor")
_NO_EFFECT = ("Identity", "ToPureTensor", "ClampBoundingBoxes")
_TO_FLOATS = ("ToTensor", "MaybeToTensor", "ObjectDetection")
_TENSORS_ONLY = ("ToDtype", "ConvertImageDtype", "Normalize", "RandomErasing")
#: Of torchvision's own transforms, only these may leave the range of their input.
_ANY_RANGE = ("Lambda", "LinearTransformation", "GaussianNoise", "Normalize", "ToDtype")
_TRIAL_SIDE = 256


def from_torchvision(transform: Any) -> Pipeline:
    """A default `Decode()`, and then steps that do what `transform` does.

    Takes a `Compose` of `transforms` or `transforms.v2`, a single transform or a list of them, a
    model's `weights.transforms()`, or what timm's `create_transform` returns. A transform without
    a native step, or with an argument that its step lacks, runs in a `Map`. Such a transform is
    called once now, on a blank image, to see what it returns.
    """
    transforms = list(_flattened(transform))
    chain = _Chain("torch" if _starts_from_tensors(transforms) else "pil")
    for one in transforms:
        chain = chain.then(one)
    return Pipeline(Decode(), chain.steps)


def _starts_from_tensors(transforms: list[Any]) -> bool:
    """Whether one that needs a tensor comes before any that could have made a tensor."""
    for name in map(_name, transforms):
        if name in _TENSORS_ONLY or name not in _NAMESAKES:
            return name in _TENSORS_ONLY
    return False


def _name(transform: Any) -> str | None:
    """The name of a library's transform. None for the user's own, as a subclass may do anything."""
    kind = type(transform)
    return (
        kind.__name__ if kind.__module__.split(".")[0] in ("torch", "torchvision", "timm") else None
    )


def _flattened(transform: Any) -> Iterator[Any]:
    name = _name(transform)
    if isinstance(transform, list | tuple) or name in ("Compose", "Sequential", "ModuleList"):
        for inner in getattr(transform, "transforms", transform):
            yield from _flattened(inner)
    elif name in ("ImageClassification", "SemanticSegmentation"):
        from torchvision import transforms as v1

        if transform.resize_size:
            yield v1.Resize(
                transform.resize_size, transform.interpolation, None, transform.antialias
            )
        if name == "ImageClassification":
            yield v1.CenterCrop(transform.crop_size)
        yield from (v1.ToTensor(), v1.Normalize(transform.mean, transform.std))
    elif callable(transform) and not isinstance(transform, type):
        yield transform
    else:
        raise ArgumentError(f"from_torchvision takes a Compose or a transform, not {transform!r}")


@dataclass(frozen=True)
class _Chain:
    """The steps so far, and what torchvision's next transform would be handed."""

    #: As `Map(input=)` names it.
    form: str
    spec: Spec = Spec([None, None, 3], "uint8")  # noqa: RUF009
    steps: tuple[Step, ...] = ()

    def then(self, transform: Any) -> "_Chain":
        try:
            steps, form = self._native(transform)
            spec = self.spec
            for step in steps:
                spec = step.output(spec)
        except (ArgumentError, SpecError):  # A step refuses what it cannot do.
            return self._in_python(transform)
        before = self.steps
        if steps and isinstance(steps[0], Normalize) and before[-1:] == (Rescale(),):
            before = before[:-1]  # Normalize scales uint8 by itself, in the same pass.
        return _Chain(form, spec, (*before, *steps))

    def _native(self, transform: Any) -> tuple[list[Step], str]:
        """The steps, and the form of image after them."""
        name, is_bytes = _name(transform), self.spec.dtype == "uint8"
        if name in _NO_EFFECT:
            return [], self.form
        if name in _TO_TENSORS:
            return [], "torch"
        if name in _TO_FLOATS:
            keeps = not is_bytes or (name == "MaybeToTensor" and self.form == "torch")
            return [] if keeps else [Rescale()], "torch"
        if name == "ToPILImage" and transform.mode is None:
            return self._to_dtype("uint8", True), "pil"
        if name in ("ToDtype", "ConvertImageDtype") and self.form == "torch":
            return self._to_dtype(transform.dtype, getattr(transform, "scale", True)), "torch"
        if name == "RGB" and self.spec.shape[2] == 3:
            return [], self.form
        if name == "RandomApply":
            return [RandomApply(self._branch(transform.transforms), transform.p)], self.form
        if name == "RandomChoice":
            branches = [self._branch(one) for one in transform.transforms]
            return [RandomChoice(branches, transform.p)], self.form
        if name and is_from(transform, "timm"):
            return timm.steps_for(transform), self.form
        if name in _NAMESAKES:
            return [_NAMESAKES[name](**self._arguments(transform))], self.form
        raise ArgumentError("it has no step")

    def _branch(self, transform: Any) -> tuple[Step, ...]:
        chain = replace(self, steps=())
        for one in _flattened(transform):
            chain = chain.then(one)
        if chain.form != self.form:
            raise ArgumentError("its branches give different forms of image")
        return chain.steps

    def _to_dtype(self, dtype: Any, scale: bool) -> list[Step]:
        if isinstance(dtype, Mapping):
            by_name = {getattr(kind, "__name__", kind): own for kind, own in dtype.items()}
            dtype = by_name.get("Image", by_name.get("Tensor", by_name.get("others")))
        if dtype is None or (name := dtype_name(dtype)) == self.spec.dtype:
            return []
        # torchvision scales only between whole numbers and floats, which it takes to be 0..1.
        scale = scale and "uint8" in (name, self.spec.dtype)
        if scale and name == "uint8" and self.spec.range not in (None, (0, 1)):
            raise ArgumentError("these floats are not on 0..1")
        return [Rescale() if scale and name == "float32" else ToDtype(name, scale)]

    def _arguments(self, transform: Any) -> dict[str, Any]:
        """All that its constructor took, in the forms that its namesake takes."""
        name, is_v2 = _name(transform), is_from(transform, "torchvision.transforms.v2")
        known = {field.name for field in fields(_NAMESAKES[name or ""])}
        given = {}
        # The schema says which fields are labels, so no step needs to be told.
        for key in inspect.signature(type(transform)).parameters.keys() - {"labels_getter"}:
            stored = "options" if key == "sampler_options" else key
            if key not in known or not hasattr(transform, stored):
                raise ArgumentError(f"its step has no {key}")
            given[key] = getattr(transform, stored)
        mode = getattr(given.get("interpolation"), "value", given.get("interpolation"))
        if "antialias" in given:
            given["antialias"] = self.form == "pil" or bool(given["antialias"])
            if self.form != "pil" and mode in ("nearest", 0):
                raise ArgumentError("on tensors, nearest picks other pixels than Pillow's")
        overshoots = mode in ("bicubic", "lanczos", 1, 3)
        if name == "Resize" and overshoots and self.form == "torch" and not given["max_size"]:
            given["convention"] = "transformers"  # Which resizes as torch does, not as Pillow.
        if name == "RandomCrop" and is_v2 and given["padding"]:
            left, right, top, bottom = given["padding"]
            given["padding"] = left, top, right, bottom
        if name == "RandomErasing" and given["value"] is None:
            given["value"] = "random"
        if name == "Normalize" and self.spec.dtype != "uint8" and self.spec.range == (0, 255):
            given |= {key: np.divide(several(given[key]), 255) for key in ("mean", "std")}
        return given

    def _in_python(self, transform: Any) -> "_Chain":
        form, result = self.form, None
        if _moves_targets(transform) and (result := self._trial(transform, "torch")) is not None:
            form = "sample"
        else:
            result = self._trial(transform, form)
        if isinstance(result, tuple | list | Mapping):
            raise ArgumentError(
                f"{type(transform).__name__} returns several things, and a step gives one image. "
                "For several crops, convert each one's transform, and give them to Views([...])."
            )
        after, dtype, channels = self.form, self.spec.dtype, self.spec.shape[2]
        if hasattr(result, "getbands"):
            after, dtype, channels = "pil", "uint8", len(result.getbands())
        elif hasattr(result, "dtype"):
            is_tensor = is_from(result, "torch")
            after = self.form if form == "sample" else "torch" if is_tensor else "numpy"
            dtype = "uint8" if dtype_name(result.dtype) == "uint8" else "float32"
            channels = result.shape[0 if is_tensor else -1] if result.ndim == 3 else 1
        keeps_range = dtype == self.spec.dtype != "uint8" and all(
            _name(one) not in (None, *_ANY_RANGE) for one in _within(transform)
        )
        value_range = self.spec.range if keeps_range else None
        step = Map(transform, form, value_range=value_range)
        return _Chain(after, Spec([None, None, channels], dtype, value_range), (*self.steps, step))

    def _trial(self, transform: Any, form: str) -> Any:
        """What it makes of a blank image, or None if it needs another."""
        shape = [size or _TRIAL_SIDE for size in self.spec.shape]
        blank = np.zeros(shape, "uint8" if self.spec.dtype == "uint8" else "float32")
        with _generators_untouched(), contextlib.suppress(Exception):
            return transform(in_form(blank, form))


def _within(transform: Any) -> Iterator[Any]:
    yield transform
    for inner in getattr(transform, "transforms", ()):
        yield from _within(inner)


def _moves_targets(transform: Any) -> bool:
    """Whether it is or holds a v2 transform that may move pixels, and so needs the whole sample."""
    return is_from(transform, "torchvision.transforms.v2") and any(
        is_from(one, "torchvision.transforms.v2")
        and (_name(one) is None or type(one).__module__.endswith("_geometry"))
        for one in _within(transform)
    )


@contextlib.contextmanager
def _generators_untouched() -> Iterator[None]:
    import torch

    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python)
    np.random.set_state(numpy)
