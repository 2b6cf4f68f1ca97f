"""feedline turns stored images into training batches."""

from feedline.errors import FeedlineError
from feedline.sources.arrays import from_arrays
from feedline.sources.dataset import Dataset
from feedline.sources.opening import open
from feedline.spec import Spec

__all__ = [
    "Dataset",
    "FeedlineError",
    "Spec",
    "from_arrays",
    "open",
]
