"""What a kind of field tells the rest of feedline. A kind derives from one of these classes."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.codecs.in_memory import Image
from feedline.errors import ArgumentError
from feedline.ops.objects import BoxFormat, Move
from feedline.ops.op import Op
from feedline.spec import ValueRange
from feedline.util.arguments import is_from
from feedline.util.rng import Ints

#: Exporters leave coordinates a little outside 0..1. Beyond this, they are in pixels.
LARGEST_FRACTION = 2
#: (top, left, bottom, right) as shares of the image, like a box.
Window = tuple[float, float, float, float]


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

    @property
    def stated_kind(self) -> str:
        """Its kind with any details, as `kinds=` takes it."""
        return self.kind

    @property
    def way_out(self) -> str:
        """For a field that may have its kind only because of its name."""
        return f'With kinds={{"{self.name}": "value"}}, the field is passed on as it is'

    @classmethod
    def with_details(cls, name: str, details: str) -> Self:
        """For a kind that is stated with brackets, as "keypoints(1-2)" is."""
        raise ArgumentError(f'the kind of {name!r} must be "{cls.kind}", without brackets')

    @classmethod
    def is_named(cls, name: str, kinds: Collection[type["Field"]]) -> bool:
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

    def is_scaled_to(self, own: Any, image: Any) -> Any:
        """Whether one of the size `own` is scaled to its image's. Each side may be an array."""
        return np.False_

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

    #: Whether it says where objects are, so that they need no boxes.
    is_geometry: ClassVar[bool] = True
    #: Whether its rows are drawn as masks for a batch, which then has a list of them.
    is_drawn: ClassVar[bool] = False
    #: How many numbers a row has, where a record may hold all rows end to end.
    row_width: ClassVar[int | None] = None

    @property
    def valid_name(self) -> str:
        """The batch's field that tells objects from padding, if this is their first field."""
        return f"{self.name}_valid"

    @property
    def why_not_mirrored(self) -> str | None:
        """The rest of a message, if it cannot follow a mirror."""
        return None

    def takes(self, rows: NDArray[Any]) -> bool:
        """Whether the rows of a whole column are as `rows` would give them."""
        return False

    def rows(self, value: Any) -> NDArray[Any]:
        """One sample's value, with a row for each object. Raises ValueError."""
        return np.asarray(self.convert(value))

    def checked(self, padded: NDArray[Any], errors: dict[int, str]) -> NDArray[Any]:
        """As a slice holds them at first. Notes bad samples."""
        return padded

    def before_resizing(self, value: Any, height: int, width: int) -> Any:
        """One sample's value, such that it still fits when its image is stored at another size."""
        return value

    def stated_sizes(self, padded: NDArray[Any]) -> Ints | None:
        """For each sample, the height and width of the image that it was drawn on, or zeros."""
        return None

    def moved(
        self, padded: NDArray[Any], moves: Sequence[Move], errors: dict[int, str]
    ) -> NDArray[Any]:
        """The first of `moves` moves nothing, and tells the sizes of the images."""
        return padded

    def masked(self, padded: NDArray[Any], window: Window, inside: bool) -> NDArray[Any]:
        """Only what lies inside the window, or only what lies outside it."""
        return padded

    def for_users(self, rows: NDArray[Any], format: BoxFormat | None, sizes: Ints) -> NDArray[Any]:
        """[..., k, ...] as a batch or a function gets it. `sizes` is [..., 2]."""
        return rows

    def from_users(self, rows: NDArray[Any], format: BoxFormat, sizes: Ints) -> NDArray[Any]:
        """Undoes the format."""
        return rows


def moving_zeros_in(ops: Sequence[Op]) -> list[Op]:
    """The twins of `ops` for a mask in which new pixels are 0, whatever a step's `fill` says."""
    twins: list[Any] = [twin for op in ops if (twin := op.for_mask())]
    return [replace(op, fill=0) if hasattr(op, "fill") else op for op in twins]


def same_aspect(first: Any, second: Any) -> Any:
    """Whether two (height, width) have one aspect ratio, but for the rounding of a resize."""
    longest = np.maximum(np.maximum(*first), np.maximum(*second))
    return abs(first[0] * second[1] - first[1] * second[0]) <= longest


def tv_type(value: Any) -> str | None:
    """The name of its class, if it is one of torchvision's tv_tensors."""
    return type(value).__name__ if is_from(value, "torchvision.tv_tensors") else None
