"""Takes the data and the pipeline to the workers, in one file that all of them map.

Large arrays lie in it as they are, so the workers share one copy of a dataset in memory.
"""

import io
import itertools
import marshal
import mmap
import pickle
from collections.abc import Sequence
from types import CodeType
from typing import IO, Any, NamedTuple, TypeGuard

import cloudpickle
import numpy as np

from feedline.cache.caching import OpenCache
from feedline.data.arrays import Arrays
from feedline.engine.batches.buffers import ALIGNMENT
from feedline.errors import ArgumentError
from feedline.executors.base import RunConfig
from feedline.io.mapped import memory_file
from feedline.util.arguments import is_from

_END_BYTES = 8


class Setup(NamedTuple):
    config: RunConfig
    cache: OpenCache | None
    #: How many jobs' memory a worker keeps for reuse.
    jobs_kept: int

    def written(self) -> IO[bytes]:
        """The arrays, then the pickle of the rest, and last where that starts."""
        file, spans = memory_file(), []

        def append(array: pickle.PickleBuffer) -> None:
            file.write(bytes(-file.tell() % ALIGNMENT))
            spans.append((file.tell(), file.tell() + file.write(array.raw())))

        rest = io.BytesIO()
        try:
            _Pickler(rest, 5, append).dump(self)
        except Exception as error:
            file.close()
            raise ArgumentError(
                'executor="processes" sends the data and the pipeline to other processes, but '
                f"they cannot be pickled: {error}. Create such objects when your function is "
                'first called, or use executor="threads".'
            ) from error
        start = file.tell()
        pickle.dump((rest.getvalue(), spans), file)
        file.write(start.to_bytes(_END_BYTES))
        file.flush()
        return file

    @staticmethod
    def read(descriptor: int) -> "Setup":
        # A page that a worker writes to becomes its own.
        memory = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
        pickled, spans = pickle.loads(memory[int.from_bytes(memory[-_END_BYTES:]) :])
        setup: Setup = pickle.loads(pickled, buffers=[memory[a:b] for a, b in spans])
        return setup


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Mostly for what would otherwise be copied for each worker."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap):
            if value.filename and value.mode != "c":
                layout = value.offset, value.shape, "F" if np.isfortran(value) else "C"
                return np.memmap, (value.filename, value.dtype, "c", *layout)
        elif type(value) is np.memmap or (type(value) is np.ndarray and not value.flags.forc):
            return np.asarray, (np.asarray(value, order="C"),)
        elif is_from(value, "torch") and type(value).__name__ == "Tensor":
            import torch

            try:
                return torch.from_numpy, (value.numpy(),)
            except (TypeError, RuntimeError):  # NumPy cannot hold it.
                pass
        elif type(value) is Arrays and _are_files(images := value.images):
            return object.__new__, (Arrays,), vars(value) | {"images": _Files(images)}
        return super().reducer_override(value)


def _are_files(images: Any) -> TypeGuard[list[bytes]]:
    return isinstance(images, list) and all(type(image) is bytes for image in images)


class _Files(Sequence[bytes]):
    """A list of image files, as one array."""

    def __init__(self, files: list[bytes]) -> None:
        self._bytes = np.frombuffer(b"".join(files), np.uint8)
        self._starts = np.array([0, *itertools.accumulate(map(len, files))])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, row: Any) -> Any:
        return self._bytes[self._starts[row] : self._starts[row + 1]].tobytes()

    def take(self, rows: Any) -> list[bytes]:
        return [self[row] for row in rows]
