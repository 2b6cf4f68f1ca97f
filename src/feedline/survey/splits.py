"""Opening every split of a dataset, and going through the images of one."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from feedline.errors import DataWarning, FeedlineError, SplitError
from feedline.sources import opening
from feedline.sources.dataset import Dataset
from feedline.sources.fetched import Arena, Indices


@dataclass(frozen=True)
class Opened:
    """`splits` has the one key None for data without splits. `failures` would not open."""

    splits: dict[str | None, Dataset]
    failures: dict[str, str]
    warnings: list[str]


def open_splits(path: str, arguments: Mapping[str, Any]) -> Opened:
    """The split that `arguments` name for `open`, or else all."""
    splits: dict[str | None, Dataset] = {}
    failures: dict[str, FeedlineError] = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            splits[arguments.get("split")] = opening.open(path, **arguments)
        except SplitError as error:
            if "split" in arguments or not error.splits:
                raise
            for name in error.splits:
                try:
                    splits[name] = opening.open(path, name, **arguments)
                except FeedlineError as failure:
                    failures[name] = failure
    if not splits:
        raise next(iter(failures.values()))
    messages = [str(each.message) for each in caught if each.category is DataWarning]
    return Opened(splits, {k: str(v) for k, v in failures.items()}, list(dict.fromkeys(messages)))


@dataclass(frozen=True)
class Stored:
    """One sample as stored, or in `error` why it could not be read."""

    index: int
    image: bytes | NDArray[Any]
    mask: bytes | NDArray[Any] | None = None
    error: str | None = None


def stored_samples(data: Dataset, indices: Indices) -> Iterator[Stored]:
    arena = Arena()
    while len(indices):
        fetched = data.fetch(indices[:64], arena)
        images, masks = fetched.copied_images(), fetched.fields.get("mask")
        for row, index in enumerate(indices[: fetched.count].tolist()):
            if row in fetched.errors:
                yield Stored(index, b"", error=fetched.errors[row])
            else:
                yield Stored(index, images[row], None if masks is None else masks[row])
        indices = indices[fetched.count :]
