"""Opening every split of a dataset."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.data.dataset import Dataset
from feedline.errors import DataWarning, FeedlineError, SplitError
from feedline.formats.discovery import opening
from feedline.io.urls.typed import shown


@dataclass(frozen=True)
class Opened:
    """`splits` has the one key None for data without splits. `failures` would not open."""

    splits: dict[str | None, Dataset]
    failures: dict[str, str]
    warnings: list[str]


def title(paths: Sequence[str]) -> str:
    return shown(paths[0]) + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def open_splits(paths: Sequence[str], arguments: Mapping[str, Any]) -> Opened:
    """The split that `arguments` name for `open`, or else all."""
    splits: dict[str | None, Dataset] = {}
    failures: dict[str, FeedlineError] = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            splits[arguments.get("split")] = opening.open(paths, **arguments)
        except SplitError as error:
            if "split" in arguments or not error.splits:
                raise
            for name in error.splits:
                try:
                    splits[name] = opening.open(paths, name, **arguments)
                except FeedlineError as failure:
                    failures[name] = failure
    if not splits:
        raise next(iter(failures.values()))
    messages = [str(each.message) for each in caught if each.category is DataWarning]
    return Opened(splits, {k: str(v) for k, v in failures.items()}, list(dict.fromkeys(messages)))
