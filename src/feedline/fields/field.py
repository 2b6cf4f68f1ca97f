"""What a kind of field tells the rest of feedline. A kind derives from one of these classes."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.codecs.in_memory import Image
from feedline.ops.op import Op, Sizes
from feedline.spec import ValueRange
from feedline.util.arguments import is_from


@dataclass(frozen=True)
class Field:
    """A named part of a sample. Unless it is of a subclass below, steps leave it alone."""

    #: What `kinds=` calls it.
    kind: ClassVar[str]
    usual_names: ClassVar[tuple[str, ...]] = ()
    #: Whether it is an array in every batch or a list in every batch, whatever the samples.
    is_regular: ClassVar[bool] = False
    #: Whether a dataset in memory keeps its values apart, and never stacks them.
    is_listed: ClassVar[bool] = False

    name: str

    @classmethod
    def is_named(cls, name: str, kinds: Collection[str]) -> bool:
        """Whether this name implies this kind, in a sample whose fields have these kinds."""
        return name in cls.usual_names

    @classmethod
    def is_carried_by(cls, value: Any) -> bool:
        """Whether the type of a value states this kind, as that of a tv_tensor does."""
        return False

    @classmethod
    def resembles(cls, name: str, value: Any, image: Any) -> bool:
        """Whether a field without a kind looks like this one, and would be wrong if left behind."""
        return False

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        """One sample's value as a user gives it, in the form that a dataset holds.

        `layout` and `span` are the dataset's `layout=` and `value_range=`.
        """
        return value

    def to_store(self, value: Any, after_steps: bool) -> Any:
        """One sample's value as arrays, numbers, text or bytes."""
        return value


class DenseField(Field):
    """Has a value for each pixel, and is moved by a native program of its own."""

    #: Whether it is decoded, resampled, coloured and blended. If not, pixels are only picked.
    is_image: ClassVar[bool] = False
    #: Whether a preview draws it over the image, in a colour for each value.
    is_overlay: ClassVar[bool] = False
    #: In a batch. The steps decide that of an image.
    dtype: ClassVar[str] = "float32"
    #: The class in torchvision's tv_tensors that moves alike. In lower case, Albumentations' name.
    moves_like: ClassVar[str] = "Mask"

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        if isinstance(value, Mapping):  # Hugging Face's images, where decoding is turned off.
            value = value.get("bytes") or value["path"]
        if isinstance(value, str | os.PathLike):
            return Path(value).read_bytes()
        return value if isinstance(value, bytes) else self.pixels_of(value, layout, span)

    def pixels_of(self, value: Any, layout: str | None, span: ValueRange | None) -> Any:
        """What `convert` makes of an array, a tensor or a Pillow image."""
        plane = np.asarray(value)
        # torch puts an axis of one channel first.
        return plane[0] if is_from(value, "torch") and plane.shape[:-2] == (1,) else plane

    def read(self, stored: Any, max_pixels: int = DEFAULT_MAX_PIXELS) -> tuple[Image, int]:
        """What the program takes, and an EXIF tag that it no longer holds. Raises ImageError."""
        raise NotImplementedError

    def ops(self, ops: list[Op]) -> list[Op]:
        """What it goes through while an image goes through `ops`."""
        return ops

    def to_python(self, pixels: Any) -> Any:
        """What a function gets of a mask or map, from what `read` or a program gave."""
        return pixels[..., 0].astype(self.dtype)

    def to_opencv(self, value: NDArray[Any]) -> NDArray[Any]:
        return value


class ObjectField(Field):
    """Has a row for each object. A slice holds it as [samples, k, ...], padded with zeros."""

    is_regular = is_listed = True

    def moved(self, rows: NDArray[Any], ops: list[Op], sizes: Sizes) -> NDArray[Any]:
        """The padded rows after `ops`, which take images of these sizes."""
        return rows


def tv_type(value: Any) -> str | None:
    """The name of its class, if it is one of torchvision's tv_tensors."""
    return type(value).__name__ if is_from(value, "torchvision.tv_tensors") else None
