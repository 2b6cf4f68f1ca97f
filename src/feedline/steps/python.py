"""Users' own functions as steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.arguments import interval, one_of
from feedline.errors import ArgumentError, SpecError
from feedline.spec import ENCODED, Spec, ValueRange
from feedline.steps.foreign import (
    Sample,
    ignores_arrays,
    in_form,
    is_from,
    through_albumentations,
    through_torchvision,
)
from feedline.steps.step import Refusal, Step


@dataclass(frozen=True)
class Map(Step):
    """Run a Python function on each image.

    Args:
        fn: Takes the image and returns the new one, in any of the forms of `input`.
        input: "numpy" (HWC, or bytes before Decode), "pil", "torch" (CHW), or "sample": a dict of
            the image, its index and its other fields, of which `fn` returns those that change.
            With "sample", an Albumentations or torchvision transform moves mask and boxes too.
        rng: Also pass a NumPy generator that depends only on seed, epoch, sample and step.
        pure: Promise that the same input always gives the same result.
        value_range: What black and white are, where `fn` returns floats.
    """

    fn: Callable[..., Any]
    input: str = "numpy"
    rng: bool = False
    pure: bool = False
    value_range: ValueRange | None = None
    #: Whether it gets boxes as a native step does: unrounded, with zeros for those cropped away.
    raw_boxes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ArgumentError(f"Map takes a function, not {self.fn!r}")
        one_of("input", self.input, ("numpy", "pil", "torch", "sample"))
        if self.value_range is not None:
            self.settle(value_range=interval("value_range", self.value_range))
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

    def output(self, spec: Spec) -> Spec:
        """Only the function knows what it gives, so this just checks the input."""
        library = is_from(self.fn, "albumentations") or is_from(self.fn, "torchvision")
        if spec.is_encoded and (library or self.input in ("pil", "torch")):
            raise Refusal("pixels", "Put Decode() before it.")
        if self.input == "pil" and spec.dtype != "uint8" and spec.shape[2] not in (1, None):
            raise Refusal("uint8", "Pillow has no colour images of floats. Move it earlier.")
        return spec

    def call(self, sample: Sample, generator: np.random.Generator | None) -> Sample:
        """The fields that change, with "image" as bytes or an HWC array."""
        extra = [generator] if self.rng else []
        if is_from(self.fn, "albumentations"):
            result = through_albumentations(self.fn, sample, generator)
        elif self.input != "sample":
            result = {"image": self.fn(in_form(sample["image"], self.input), *extra)}
        elif is_from(self.fn, "torchvision"):
            result = through_torchvision(self.fn, sample)
        else:
            result = self.fn(sample, *extra)
        if not isinstance(result, Mapping):
            raise TypeError(
                f'with input="sample" it must return a dict, not {type(result).__name__}'
            )
        return {**result, "image": as_image(result.get("image", sample["image"]))}

    def spec_of(self, results: list[Any]) -> Spec:
        """The spec of the images that the function returned. Their sizes may differ."""
        kinds = {"bytes" if isinstance(image, bytes) else image.dtype.name for image in results}
        if len(kinds) > 1:
            raise SpecError(
                f"{self} must give one type of image, not {' and '.join(sorted(kinds))}"
            )
        if (dtype := kinds.pop()) == "bytes":
            return ENCODED
        depths = {image.shape[2] for image in results}
        # A function of floats may have changed their scale, so only its author can state a range.
        return Spec(
            [None, None, depths.pop() if len(depths) == 1 else None], dtype, self.value_range
        )


def as_image(value: Any) -> Any:
    """Bytes, or uint8 or float32 HWC pixels, from an array, a CHW tensor or a Pillow image."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if is_from(value, "PIL"):
        value = np.asarray(
            value if value.mode in ("L", "RGB", "RGBA", "F") else value.convert("RGB")
        )
    elif is_from(value, "torch"):
        value = value.detach().float() if value.is_floating_point() else value
        value = (value.permute(1, 2, 0) if value.ndim == 3 else value).cpu().numpy()
    elif hasattr(value, "__array__"):
        value = np.asarray(value)
        if not value.ndim and isinstance(value.item(), bytes):  # A TensorFlow string.
            return value.item()
    if not isinstance(value, np.ndarray):
        raise ArgumentError(
            f"an image is an array, a tensor or a Pillow image, not {type(value).__name__}"
        )
    is_float = "float" in value.dtype.name
    if value.ndim not in (2, 3) or not value.size or not (is_float or value.dtype == np.uint8):
        raise ArgumentError(
            f"an image is uint8 or float [H, W(, C)], not {value.dtype}{list(value.shape)}"
        )
    return np.atleast_3d(value.astype(np.float32, copy=False) if is_float else value)
