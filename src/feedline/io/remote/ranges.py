"""The byte ranges that samples need, and which of them are worth one request."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from feedline.io.cache.downloads import RangeCache
    from feedline.io.clients.base import Entry
    from feedline.io.remote.storage import Remote

Ints = NDArray[np.int64]

#: Ranges that lie no further apart than this are read with what is between them.
LONGEST_GAP = 16 << 10
#: One connection is slow, so more than this is better spread over several.
LONGEST_REQUEST = 4 << 20


class Objects(Protocol):
    """Numbered objects, each at one version."""

    @property
    def remote(self) -> "Remote": ...

    @property
    def on_disk(self) -> "RangeCache | None": ...

    def entry(self, file: int) -> "Entry": ...


class Ranges(NamedTuple):
    objects: Objects
    files: Ints
    starts: Ints
    lengths: Ints

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Ranges":
        return Ranges(self.objects, self.files[rows], self.starts[rows], self.lengths[rows])


class Download(NamedTuple):
    """Something that must be copied to this machine as a whole before it can be read."""

    name: Hashable
    run: Callable[[], None]


Need = Ranges | Download


class Access(NamedTuple):
    """How some data is read from object storage, in words."""

    description: str
    #: Whether what is read stays on this machine.
    is_kept: bool


def merged(groups: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The rows in stored order, and the bounds within that order of each request's rows.

    Only rows of one group, which are ranges of one object, can share a request.
    """
    order = np.lexsort((starts, groups))
    groups, starts, ends = groups[order], starts[order], ends[order]
    apart = np.ones(len(order), bool)
    apart[1:] = (groups[1:] != groups[:-1]) | (starts[1:] - ends[:-1] > LONGEST_GAP)
    into_run = starts - starts[apart][apart.cumsum() - 1]
    apart[1:] |= np.diff(into_run // LONGEST_REQUEST) != 0
    return order, np.append(np.flatnonzero(apart), len(order))
