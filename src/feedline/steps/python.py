"""Users' own functions as steps."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from feedline.codecs import Raster
from feedline.codecs.in_memory import Image, as_image, spec_of
from feedline.errors import ArgumentError, SpecError
from feedline.fields.schema import MAIN, Schema, stated_kinds
from feedline.spec import ENCODED, DeepSpec, Spec, ValueRange
from feedline.steps.foreign import (
    Sample,
    ignores_arrays,
    in_form,
    through_albumentations,
    through_torchvision,
)
from feedline.steps.step import Check, Refusal, Step
from feedline.util.arguments import interval, is_from, one_of


@dataclass(frozen=True)
class Map(Step):
    """Run a Python function on each image.

    Args:
        fn: Takes the image and returns the new one, in any of the forms of `input`.
        input: "numpy" (HWC, or bytes before Decode), "pil", "torch" (CHW), or "sample": a dict of
            the image, its index and its other fields, of which `fn` returns those that change.
            With "sample", an Albumentations or torchvision transform moves the targets too.
            In the other forms it is called for each image of a sample, with equal generators.
        rng: Also pass a NumPy generator that depends only on seed, epoch, sample and step.
        pure: Promise that the same input always gives the same result.
        value_range: What black and white are, where `fn` returns anything but uint8.
        kinds: With "sample", the kinds of the fields that `fn` adds, such as {"depth": "map"}.
    """

    fn: Callable[..., Any]
    input: Annotated[str, Check(one_of, ("numpy", "pil", "torch", "sample"))] = "numpy"
    rng: bool = False
    pure: bool = False
    value_range: Annotated[ValueRange | None, Check(interval)] = None
    kinds: Any = None
    #: Whether it gets samples as a native step does: each image in its own dtype, and boxes
    #: unrounded, with zeros for those cropped away.
    raw: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ArgumentError(f"Map takes a function, not {self.fn!r}")
        super().__post_init__()
        if self.kinds is not None:
            given = dict(self.kinds) if isinstance(self.kinds, tuple) else self.kinds
            self.settle(kinds=tuple(stated_kinds(given).items()) or None)
        if self.kinds and self.input != "sample":
            raise ArgumentError('only a Map with input="sample" adds fields, and takes kinds=')
        if self.input == "numpy" and ignores_arrays(self.fn):
            raise ArgumentError(
                f"{type(self.fn).__name__} is a torchvision transform, which leaves a NumPy array "
                'untouched. Write Map(transform, input="pil") or input="torch".'
            )
        if self.input in ("pil", "torch") and is_from(self.fn, "albumentations"):
            raise ArgumentError('an Albumentations transform takes input="numpy" or "sample"')
        if is_from(self.fn, "torchvision"):
            name = type(self.fn).__name__
            if self.rng:
                raise ArgumentError(f"{name} takes no rng: it draws from torch's global generator")
            if self.input == "sample" and not is_from(self.fn, "torchvision.transforms.v2"):
                raise ArgumentError(f'input="sample" needs the {name} of torchvision.transforms.v2')

    @property
    def random(self) -> bool:
        return self.rng or (is_from(self.fn, "albumentations") and not self.pure)

    @property
    def needs_uint8(self) -> bool:
        takes = self.declared and self.declared.input.get("image")
        return takes is not None and takes.dtype == "uint8"

    @property
    def promises_floats(self) -> bool:
        return self.declared.gives_floats if self.declared else self.value_range is not None

    @property
    def is_transform(self) -> bool:
        return is_from(self.fn, "albumentations") or is_from(self.fn, "torchvision")

    @property
    def is_for_8_bits(self) -> bool:
        """Pillow has no colour images of floats, and these libraries take floats to be 0..1."""
        return self.input in ("pil", "torch") or self.is_transform

    def output(self, spec: Spec) -> Spec:
        """Only the function knows what it gives, so this just checks the input."""
        if spec.is_encoded and self.is_for_8_bits:
            raise Refusal("pixels", "Put Decode() before it.")
        if self.input == "pil" and spec.dtype != "uint8" and spec.shape[2] not in (1, None):
            raise Refusal("uint8", "Pillow has no colour images of floats. Move it earlier.")
        return spec

    def call(self, sample: Sample, schema: Schema, rng: "np.random.Generator | None") -> Sample:
        """The fields that change, with the images and targets in the forms that datasets hold."""
        given = dict(sample)
        if is_from(self.fn, "albumentations"):
            result = through_albumentations(self.fn, sample, schema.for_names(sample), rng)
        elif self.input != "sample":
            result = self._on_each_image(sample, rng)
        elif is_from(self.fn, "torchvision"):
            result = through_torchvision(self.fn, sample, schema)
        else:
            result = self.fn(sample, *[rng] * self.rng)
        if not isinstance(result, Mapping):
            raise TypeError(
                f'with input="sample" it must return a dict, not {type(result).__name__}'
            )
        result = {MAIN.name: sample[MAIN.name], **result}
        schema = self.schema_of(given | result, schema)
        for field in (MAIN, *schema.targets):
            if field in schema.images and field.name in result:
                result[field.name] = self._image(result[field.name], given.get(field.name))
            elif field.name in result:
                result[field.name] = field.convert(result[field.name])
        return result

    def schema_of(self, result: Sample, before: Schema) -> Schema:
        """A target that the function has set to None is gone, and with boxes go their values."""
        if self.kinds:
            before = before.with_kinds(dict(self.kinds))
        schema = before.for_names(result)
        gone = {field.name for field in schema.targets if result[field.name] is None}
        if all(field.name in gone for field in schema.objects if field.is_geometry):
            gone |= {field.name for field in schema.objects}
        schema = before.for_names(name for name in result if name not in gone) if gone else schema
        return schema.require_consistent(dict(self.kinds or ()))

    def _on_each_image(self, images: Sample, rng: "np.random.Generator | None") -> Sample:
        if len(images) > 1 and is_from(self.fn, "torchvision"):
            raise ValueError(
                'a torchvision transform would draw anew for each image. Use input="sample"'
            )
        rngs = [rng, *(copy.deepcopy(rng) for _ in range(len(images) - 1))]
        return {
            name: self.fn(in_form(image, self.input), *[own] * self.rng)
            for (name, image), own in zip(images.items(), rngs, strict=True)
        }

    def _image(self, value: Any, given: Any) -> Image:
        is_tensor = is_from(value, "torch")
        file = given if isinstance(given, bytes) else None
        image = as_image(value, "CHW" if is_tensor else "HWC", self.value_range, file)
        is_16_bit = isinstance(image, Raster) and image.pixels.dtype.name in ("uint16", "int16")
        if is_16_bit and not (self.value_range or file is not None):
            # It may have widened 0..255 against overflow, or have made a 16-bit picture.
            raise ArgumentError(
                "it returns 16-bit numbers, whose scale is not clear. Return uint8, or say what "
                "black and white are, as in Map(..., value_range=(0, 255))."
            )
        has_alpha = np.shape(given)[2:] in ((2,), (4,))
        if isinstance(image, Raster) and image.has_alpha and has_alpha:
            return image.pixels  # It went in with that channel, so it keeps it.
        return image

    def spec_of(self, results: list[Image]) -> Spec:
        """The spec of the images that the function returned. Their sizes may differ."""
        specs = [ENCODED if isinstance(image, bytes) else spec_of(image) for image in results]
        kinds = {spec.as_levels().dtype for spec in specs}
        if len(kinds) > 1:
            raise SpecError(
                f"{self} must give one type of image, not {' and '.join(sorted(kinds))}"
            )
        if specs[0].is_encoded:
            return ENCODED
        channels = {spec.shape[2] for spec in specs}
        shape = [None, None, channels.pop() if len(channels) == 1 else None]
        if any(spec.is_deep for spec in specs):
            return DeepSpec(shape)
        # A function of floats may have changed their scale, so only its author can state a range.
        return Spec(shape, kinds.pop(), self.value_range)
