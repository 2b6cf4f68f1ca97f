import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

SEEK_INDEX_VERSION: int

def best_level() -> str: ...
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

_Int64s = NDArray[np.int64]
_Table = tuple[list[tuple[_Int64s, _Int64s]], dict[int, str]]
_Survey = tuple[int, dict[str, tuple[int, int, int, int, int, bool]]]

def starts_tfrecord(head: bytes, /) -> bool: ...
def starts_tar(head: bytes, /) -> bool: ...
def scan_stream(
    read_at: Callable[[int, int], bytes], size: int, framing: int, /
) -> tuple[_Int64s, _Survey, bytes, str]: ...
def list_tar(read_at: Callable[[int, int], bytes], size: int, /) -> tuple[_Int64s, str, str]: ...
def scan_records(path: bytes, framing: int, /) -> tuple[_Int64s, _Survey, bytes, str]: ...
def take_fields(
    buffer: NDArray[np.uint8],
    starts: _Int64s,
    lengths: _Int64s,
    framing: int,
    wanted: list[tuple[bytes, int]],
    /,
) -> _Table: ...
def read_headers(
    root: bytes,
    names: NDArray[np.uint8],
    bounds: _Int64s,
    files: _Int64s,
    offsets: _Int64s,
    lengths: _Int64s,
    framing: int,
    wanted: list[tuple[bytes, int]],
    is_encoded: bool,
    room: int,
    quick_seconds: float,
    /,
) -> tuple[_Int64s, NDArray[np.uint8], _Table] | None: ...

class Op:
    def __init__(
        self,
        kind: str,
        windowed: bool,
        fused: bool,
        parameters: dict[str, NDArray[Any] | float | tuple[float, ...] | str | None],
        /,
    ) -> None: ...

class Program:
    @staticmethod
    def into_batch(ops: list[Op], batch: NDArray[Any], slots: _Int64s, /) -> Program: ...
    @staticmethod
    def into_images(
        ops: list[Op], images: list[NDArray[Any]], padding: tuple[float, ...], /
    ) -> Program: ...
    @staticmethod
    def into_views(ops: list[Op], views: list[Program], /) -> Program: ...

class Inputs:
    def __init__(self, samples: int, /) -> None: ...
    def add_files(
        self, rows: _Int64s, buffer: NDArray[np.uint8], starts: _Int64s, lengths: _Int64s, /
    ) -> None: ...
    def add_deferred(
        self,
        rows: _Int64s,
        places: _Int64s,
        root: bytes,
        names: NDArray[np.uint8],
        bounds: _Int64s,
        is_encoded: bool,
        is_checked: bool,
        quick_seconds: float,
        /,
    ) -> None: ...
    def add_seek_indexes(
        self, buffer: NDArray[np.uint8], starts: _Int64s, lengths: _Int64s, /
    ) -> None: ...
    def add_pixels(self, rows: _Int64s, images: NDArray[Any], picks: _Int64s, /) -> None: ...
    def add_packed_pixels(
        self,
        rows: _Int64s,
        buffer: NDArray[np.uint8],
        starts: _Int64s,
        shapes: _Int64s,
        floats: bool,
        /,
    ) -> None: ...
    def add_tiles(
        self, program: Program, tiles: Inputs, places: _Int64s, fill: tuple[float, ...], /
    ) -> None: ...

class BoundProgram:
    def __init__(
        self,
        program: Program,
        inputs: Inputs,
        positions: _Int64s,
        slots: int,
        templates: list[NDArray[Any]],
        owner: object,
        /,
    ) -> None: ...

class JobState(enum.Enum):
    DONE = 0
    BUSY = 1
    STALLED = 2
    STOPPED = 3

TASK: int
STOP: int

class WorkQueue:
    def open_job(self, samples: int, needs_finishing: bool, /) -> int: ...
    def add_rows(
        self,
        job: int,
        program: BoundProgram,
        begin: int,
        end: int,
        shift: int,
        at_a_time: int,
        arrays: list[Any],
        /,
    ) -> None: ...
    def add_task(self) -> None: ...
    def complete(self, job: int, samples: int, /) -> None: ...
    def declined_slots(self, job: int, /) -> list[int]: ...
    def end_job(self, job: int, /) -> None: ...
    def serve(self) -> int: ...
    def wait(self, job: int, /) -> tuple[JobState, float]: ...
    def stop(self) -> None: ...

def survey_examples(buffer: NDArray[np.uint8], starts: _Int64s, lengths: _Int64s, /) -> _Survey: ...
def tar_members(sample: bytes, /) -> list[str]: ...
def execute(program: Program, inputs: Inputs, /) -> list[int]: ...
def mix(batch: NDArray[Any], partners: _Int64s, own: float, /) -> None: ...
def instance_layout(words: NDArray[np.int32], /) -> tuple[list[int], int, int]: ...
def runs_of_text(text: bytes, /) -> bytes: ...
def polygons_of_texts(texts: list[Any], /) -> tuple[bytes, bytes, bytes]: ...
def draw_instances(words: NDArray[np.int32], planes: NDArray[np.uint8], /) -> None: ...
def unpack_instances(masks: NDArray[np.uint8], /) -> None: ...

class PngHeader:
    height: int
    width: int
    depth: int
    channels: int
    shown_channels: int
    may_be_turned: bool
    is_plain: bool

class WebpHeader:
    height: int
    width: int
    shown_channels: int
    orientation: int

def use_libraries(isal: str, webp: str, /) -> None: ...
def programs_decode(file: bytes, /) -> bool: ...
def probe_webp(file: bytes, /) -> WebpHeader | None: ...
def decode_webp(file: bytes, /) -> NDArray[np.uint8] | None: ...
def probe_png(file: bytes, /) -> PngHeader | None: ...
def decode_png(file: bytes, as_shown: bool, /) -> NDArray[np.uint8] | None: ...
def probe(files: Inputs, table: NDArray[np.int64], /) -> None: ...
def index_jpegs(files: Inputs, limits: _Int64s, /) -> list[bytes]: ...
def stamp_files(
    root: bytes,
    names: NDArray[np.uint8],
    bounds: _Int64s,
    files: _Int64s,
    stamps: NDArray[np.uint64],
    /,
) -> None: ...
def checksums(buffer: NDArray[np.uint8], starts: _Int64s, lengths: _Int64s, /) -> list[int]: ...
def zip_checksums(buffer: NDArray[np.uint8], starts: _Int64s, lengths: _Int64s, /) -> list[int]: ...
def map_file(handle: int, size: int, tag: int, /) -> NDArray[np.uint8]: ...
def lost_maps() -> list[int]: ...
def hash_numbers(numbers: NDArray[np.uint64], salt: int, /) -> None: ...
def hash_to_unit(
    identities: NDArray[np.uint64], salts: NDArray[np.uint64], out: NDArray[np.float64], /
) -> None: ...
