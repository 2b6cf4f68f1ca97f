import numpy as np
from numpy.typing import NDArray

def cpu_has_avx2() -> bool: ...
def probe_jpeg(file: bytes, /) -> list[int] | None: ...
def decode_jpeg_windows(
    requests: list[tuple[bytes, tuple[int, int, int, int]]], /
) -> list[NDArray[np.uint8] | None]: ...
def read_files(
    root: bytes,
    names: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    files: NDArray[np.int64],
    offsets: NDArray[np.int64],
    lengths: NDArray[np.int64],
    size_limit: int,
    room: NDArray[np.uint8],
    results: NDArray[np.int64],
    /,
) -> tuple[int, bool]: ...
