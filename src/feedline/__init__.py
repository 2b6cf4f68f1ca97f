"""feedline turns stored images into training batches."""

from feedline.errors import FeedlineError
from feedline.sources.arrays import from_arrays
from feedline.sources.dataset import Dataset
from feedline.sources.fixed_records import RecordLayout
from feedline.sources.opening import open
from feedline.sources.sequences import from_sequence
from feedline.spec import Spec

__all__ = [
    "Dataset",
    "FeedlineError",
    "RecordLayout",
    "Spec",
    "from_arrays",
    "from_sequence",
    "open",
]
