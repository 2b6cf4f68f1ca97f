"""What a step over a whole batch is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.fields.schema import Schema
from feedline.steps.step import Step
from feedline.util.rng import Draws, Ints

#: The field that goes along with a batch's objects until they get their form for users.
UNFINISHED = "unfinished objects"


class PerView(list[Any]):
    """A field with a batch for each view, told apart from a list with an item for each sample."""


class PerSample(list[Any]):
    """A field with an array, or a dict of arrays, for each sample. Hand-overs convert those."""

    def mapped(self, change: Callable[[Any], Any]) -> "PerSample":
        """With each item changed, or each value of an item that is a dict."""
        return PerSample(
            {name: change(own) for name, own in item.items()}
            if type(item) is dict
            else change(item)
            for item in self
        )


@dataclass
class WholeBatch:
    """A finished batch, which steps change in place."""

    #: What the caller will get. With Views, the image and what moves with it are lists.
    fields: dict[str, Any]
    #: The rows that hold a sample and are not padding, and the index of each.
    rows: Ints
    indices: Ints
    channels_first: bool
    #: How many classes the data names.
    classes: int | None
    #: The loader's `mixup_enabled`.
    mixing: bool
    #: Names the sample of an index, for messages.
    name: Callable[[int], str]
    #: As far as the data and the steps state it.
    stated: Schema = field(default_factory=Schema)
    #: False once objects have been given a form for users, which steps cannot work with.
    objects_can_move: bool = True
    #: Those of the samples in `rows`.
    draws: Draws | None = None
    #: One that was made with this batch. It tells the dtype and channels if the batch has no rows.
    any_image: Any = None
    #: Lends memory, with any contents, that is used again once the caller has let go of it.
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]] = np.empty

    @property
    def schema(self) -> Schema:
        return self.stated.for_names(self.fields)

    def views(self, name: str) -> list[Any]:
        value = self.fields.get(name, [])
        return value if _is_views(value) else [value]

    def set_views(self, name: str, views: list[Any]) -> None:
        """Sets a field that has a value for each view if the image has."""
        self.fields[name] = PerView(views) if _is_views(self.fields["image"]) else views[0]


def _is_views(value: Any) -> bool:
    return isinstance(value, list) and not isinstance(value, PerSample)


class BatchStep(Step):
    """Runs on a worker thread once every image of a batch is written."""

    #: Whether it gets boxes in their final format and drawn masks, as the caller will. Otherwise
    #: boxes are corners in 0..1, and instance masks are rows like those of other objects' fields.
    sees_finished_objects: ClassVar[bool] = False
    #: If not, it may stand anywhere in a pipeline, and a device may finish the images after it.
    reads_images: ClassVar[bool] = True
    #: The fields that it adds, or None if only running it tells.
    adds: ClassVar[tuple[str, ...] | None] = ()

    def parts(self) -> list["BatchStep"]:
        """The steps that may run: this one, or those that it chooses among."""
        return [self]

    def check_data(self, schema: Schema) -> None:
        """Raises a Refusal for data that this step cannot take."""

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        """`rng` draws for the batch as if it were one sample."""
        raise NotImplementedError

    def skip(self, batch: WholeBatch) -> None:
        """Stands in for `apply` where chance leaves the step out, so that batches look alike."""
