"""Checks that a worker reads from the data what this process reads."""

from collections.abc import Iterable

import numpy as np

from feedline.data.dataset import Dataset
from feedline.engine.bad_samples import sample_name
from feedline.errors import FeedlineError
from feedline.executors.ray.actor import Unfit
from feedline.io.arena import Arena
from feedline.util.digest import digest

_SAMPLES = 5
_REMEDY = "Every node needs the same data at the same path or URL, and the right to read it"

#: By index, a digest of a sample's stored image, or None with the cause why it cannot be read.
Snapshot = dict[int, tuple[str | None, str]]


def first_look(data: Dataset) -> Snapshot:
    return snapshot(data, set(np.linspace(0, len(data) - 1, _SAMPLES).astype(int).tolist()))


def snapshot(data: Dataset, indices: Iterable[int]) -> Snapshot:
    found: Snapshot = {}
    for index in indices:
        own = np.array([index])
        fetched = data.fetch(own, Arena(0))
        if fetched.errors:
            found[index] = None, fetched.errors[0]
        else:
            # Data without stamps is a user's object, which may give something new every time.
            steady = data.stamps(own) is not None
            found[index] = digest(fetched.copied_images()[0]) if steady else "", ""
    return found


def require_same_data(data: Dataset, expected: Snapshot) -> None:
    """On a worker."""
    try:
        seen = snapshot(data, expected)
    except (FeedlineError, OSError) as error:
        raise Unfit(f"cannot see the data: {str(error).rstrip('.?')}. {_REMEDY}") from error
    compare(data, seen, expected)


def compare(data: Dataset, workers: Snapshot, own: Snapshot) -> None:
    for index, (content, cause) in workers.items():
        if content != own[index][0]:
            name = sample_name(data, index)
            if content is None:
                raise Unfit(f"cannot see the data: {name}: {cause}. {_REMEDY}")
            raise Unfit(f"sees other data than this process does, in {name}. {_REMEDY}")
