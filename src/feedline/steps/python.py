"""Users' own functions as steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arguments import interval, one_of
from feedline.errors import ArgumentError, SpecError
from feedline.spec import ENCODED, Spec, ValueRange
from feedline.steps.step import Step

Sample = dict[str, Any]


@dataclass(frozen=True)
class Map(Step):
    """Run a Python function on each image.

    Args:
        fn: Takes the image and returns the new one, in any of the forms of `input`.
        input: "numpy" (HWC, or bytes before Decode), "pil", "torch" (CHW), or "sample": a dict of
            the image, its index and its other fields, of which `fn` returns those that change.
        rng: Also pass a NumPy generator that depends only on seed, epoch, sample and step.
        pure: Promise that the same input always gives the same result.
        value_range: What black and white are, where `fn` returns floats.
    """

    fn: Callable[..., Any]
    input: str = "numpy"
    rng: bool = False
    pure: bool = False
    value_range: ValueRange | None = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ArgumentError(f"Map takes a function, not {self.fn!r}")
        one_of("input", self.input, ("numpy", "pil", "torch", "sample"))
        if self.value_range is not None:
            self.settle(value_range=interval("value_range", self.value_range))
        if self.input == "numpy" and _ignores_arrays(self.fn):
            raise ArgumentError(
                f"{type(self.fn).__name__} is a torchvision transform, which leaves a NumPy array "
                'untouched. Write Map(transform, input="pil") or input="torch".'
            )

    @property
    def random(self) -> bool:
        return self.rng

    def call(self, sample: Sample, generator: np.random.Generator | None) -> Sample:
        """The fields that change, with "image" as bytes or an HWC array."""
        extra = [generator] if self.rng else []
        if self.input == "sample":
            result = self.fn(sample, *extra)
        elif is_from(self.fn, "albumentations"):
            result = {"image": self.fn(image=sample["image"])["image"]}
        else:
            result = {"image": self.fn(_convert(sample["image"], self.input), *extra)}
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


def is_from(value: object, package: str) -> bool:
    return any(kind.__module__.split(".")[0] == package for kind in type(value).__mro__)


def _ignores_arrays(fn: Any) -> bool:
    if not is_from(fn, "torchvision"):
        return False
    first = fn.transforms[0] if type(fn).__name__ == "Compose" else fn
    converts = type(first).__name__ in ("ToImage", "ToPILImage", "ToTensor")
    return is_from(first, "torchvision") and not converts


def _convert(image: Any, form: str) -> Any:
    if form == "pil":
        from PIL import Image

        return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    if form == "torch":
        import torch

        return torch.from_numpy(image).permute(2, 0, 1)
    return image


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
