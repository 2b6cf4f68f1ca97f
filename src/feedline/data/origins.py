"""How images that were stored after some steps came from their originals, for RecordGeometry."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ORIGIN = np.dtype(
    [
        # The original's height and width. Zeros where it is the stored image itself.
        ("size", "<i4", 2),
        # Where its corners lie in the stored image, as (y, x) in 0..1. NaN where nobody knows.
        ("corners", "<f8", (4, 2)),
        # Whether part of a box may have been cut off.
        ("cut", "?"),
    ]
)
#: An `ORIGIN` for each of some samples.
Origins = NDArray[Any]


def unmoved(count: int) -> Origins:
    origins = np.zeros(count, ORIGIN)
    origins["corners"] = [[0, 0], [0, 1], [1, 0], [1, 1]]
    return origins
