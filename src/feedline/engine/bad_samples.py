"""What the loader does about samples that cannot be made."""

import warnings

from feedline.data.dataset import Dataset
from feedline.errors import DataWarning, SampleError
from feedline.util.arguments import one_of, whole


def sample_name(data: Dataset, index: int) -> str:
    return f"sample {index:,} ({data.locate(index)})"


def error_limit(data: Dataset, max_errors: int | None) -> int:
    return max(100, len(data) // 100) if max_errors is None else whole("max_errors", max_errors)


class BadSamples:
    def __init__(self, data: Dataset, on_error: str, max_errors: int | None) -> None:
        self._data = data
        self.skip = one_of("on_error", on_error, ("raise", "skip")) == "skip"
        self._limit = error_limit(data, max_errors)
        #: The name and cause of each sample that was skipped, by index.
        self.skipped: dict[int, str] = {}

    def report(self, causes: dict[int, str]) -> None:
        """Raises, or warns once for each sample."""
        for index, cause in causes.items():
            message = f"{sample_name(self._data, index)}: {cause.rstrip('.')}."
            if not self.skip:
                raise SampleError(
                    f"{message}\n`feedline check DATA` lists every bad file; "
                    'Loader(on_error="skip") carries on without them.'
                )
            if index in self.skipped:
                continue
            if len(self.skipped) == self._limit:
                raise SampleError(
                    f"more than max_errors={self._limit} samples are bad. The last is {message}\n"
                    "`feedline check DATA` lists every bad file."
                )
            self.skipped[index] = message
            warnings.warn(f"skipped {message}", DataWarning, stacklevel=3)
