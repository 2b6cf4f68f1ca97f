"""Files of equal-sized records of raw pixels, in a layout that the user describes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from feedline.data.fetched import Column, Fetched, Pixels
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.io import fs
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.cache.indexes import Index, Watch, cached_index
from feedline.io.file_reader import MAX_SAMPLE_BYTES, size_fault
from feedline.io.pinned_files import pinned
from feedline.io.remote.ranges import Access, Need
from feedline.spec import Spec
from feedline.util.arguments import image_shape, one_of, whole
from feedline.util.digest import digest

OPTIONS = frozenset({"record"})
#: Up to this is held in memory, since a system call is dear beside so small an image.
MAX_RESIDENT_BYTES = 192 << 20
_SCAN_BYTES = 4 << 20


@dataclass(frozen=True)
class RecordLayout:
    """Where a label and uint8 pixels lie in a record. Sizes and offsets are in bytes.

    CIFAR-10 is `RecordLayout((32, 32, 3), axes="CHW")`.
    """

    #: Height, width and channels, whatever their stored order.
    shape: tuple[int, ...]
    #: The stored order, slowest axis first: "HWC" is interleaved, "CHW" planar.
    axes: str = "HWC"
    #: 0 for records without a label.
    label_bytes: int = 1
    label_offset: int = 0
    byte_order: Literal["little", "big"] = "little"
    #: By default 0 if the pixels fit before the label, and otherwise just after the label.
    image_offset: int | None = None
    #: By default a record ends with its last field.
    record_bytes: int | None = None
    #: What to skip at the start and the end of each file.
    header_bytes: int = 0
    footer_bytes: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", image_shape(self.shape))
        if sorted(self.axes) != ["C", "H", "W"]:
            raise ArgumentError(f'axes is an order of "HWC", such as "CHW", not {self.axes!r}')
        one_of("byte_order", self.byte_order, ("little", "big"))
        one_of("label_bytes", self.label_bytes, (0, 1, 2, 4, 8))
        for name, value in vars(self).items():
            if name.endswith(("_bytes", "_offset")) and value is not None:
                object.__setattr__(self, name, whole(name, value))
        image, label = self.image_span, self.label_span
        if max(image.start, label.start) < min(image.stop, label.stop):
            raise ArgumentError(f"the label, at offset {label.start}, overlaps the pixels")
        if self.size < (needed := max(image.stop, label.stop)):
            raise ArgumentError(f"record_bytes is {self.size}, but the fields need {needed}")

    @property
    def label_span(self) -> slice:
        return slice(self.label_offset, self.label_offset + self.label_bytes)

    @property
    def image_span(self) -> slice:
        length, start = math.prod(self.shape), self.image_offset
        if start is None:
            start = 0 if self.label_offset >= length else self.label_span.stop
        return slice(start, start + length)

    @property
    def size(self) -> int:
        needed: int = max(self.image_span.stop, self.label_span.stop)
        return needed if self.record_bytes is None else self.record_bytes

    def count_records(self, path: str) -> int:
        if self.size > MAX_SAMPLE_BYTES:
            raise FormatError(f"{path}, record 0: {size_fault(self.size, too_large=True)}")
        size = fs.size(path)
        count, left = divmod(size - self.header_bytes - self.footer_bytes, self.size)
        if left or count < 0:
            full = max(count, 0)
            raise FormatError(
                f"{path} has {size:,} bytes, which is not a whole number of {self.size:,}-byte "
                f"records: record {full:,}, at offset {self.header_bytes + full * self.size:,}, "
                "is incomplete. The file is cut off, or has another layout."
            )
        return count


def propose(survey: Survey) -> Iterator[Proposal]:
    if "record" in survey.options and survey.files:
        yield Proposal("files of fixed-length records", survey.files)


def open_source(request: Request) -> Source:
    layout = request.options.get("record")
    if not isinstance(layout, RecordLayout):
        raise ArgumentError("fixed-length records need record=fl.RecordLayout(shape, ...)")
    files = request.files
    if request.folder:
        files = [file for file in files if not file.lower().endswith((".txt", ".md", ".json"))]
    files = request.files_of_split(files)
    columns = {"label": read_labels(files, layout)} if layout.label_bytes else {}
    return FixedRecords(files, layout, columns, request.classes)


def read_labels(files: list[str], layout: RecordLayout) -> Indices:
    """Every record's label. That takes a pass over the files, so it is cached."""
    sign = "u" if layout.label_bytes < 4 else "i"
    dtype = np.dtype(f"{sign}{layout.label_bytes}").newbyteorder(layout.byte_order)

    def build(watch: Watch) -> Index:
        pieces = [np.empty(0, np.int64)]
        step = max(_SCAN_BYTES // layout.size, 1)
        for path in files:
            watch(path)
            count = layout.count_records(path)
            with fs.open_file(path, blocks_ahead=4) as file:
                file.seek(layout.header_bytes)
                for start in range(0, count, step):
                    block = file.read(min(step, count - start) * layout.size)
                    records = np.frombuffer(block, np.uint8).reshape(-1, layout.size)
                    labels = records[:, layout.label_span].copy().view(dtype)
                    pieces.append(labels[:, 0].astype(np.int64))
        return Index({"labels": np.concatenate(pieces)})

    table = pinned(files)
    labels = cached_index("record-labels-1", [files, layout], build).arrays["labels"]
    table.require_unchanged()
    return labels


class FixedRecords(Source):
    def __init__(
        self,
        files: list[str],
        layout: RecordLayout,
        columns: dict[str, Indices],
        classes: tuple[str, ...] | None,
    ) -> None:
        self.files, self.layout, self.columns = pinned(files), layout, columns
        self.spec, self.classes, self.fields = Spec(layout.shape, "uint8"), classes, tuple(columns)
        self.bounds = np.cumsum([0, *map(layout.count_records, files)])
        self._record_size, self._image_size = layout.size, math.prod(layout.shape)
        first_image = layout.header_bytes + layout.image_span.start
        self._origins = first_image - self.bounds * layout.size
        self._stored_shape = [layout.shape["HWC".index(axis)] for axis in layout.axes]
        self._to_hwc = [0, *(1 + layout.axes.index(axis) for axis in "HWC")]
        self._resident: Pixels | None = None
        if 0 < (size := len(self) * self._image_size) <= MAX_RESIDENT_BYTES:
            everything, errors = self._read(np.arange(len(self)), Arena(size))
            self._resident = None if errors else everything

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        errors: dict[int, str] = {}
        if self._resident is not None:
            pixels = Pixels(
                np.arange(len(indices)), self._resident.array, self._resident.picks[indices]
            )
        else:
            indices = indices[: max(arena.budget // self._image_size, 1)]
            pixels, errors = self._read(indices, arena)
        fields: dict[str, Column] = {name: column[indices] for name, column in self.columns.items()}
        return Fetched(len(indices), [pixels], fields, errors)

    def _read(self, indices: Indices, arena: Arena) -> tuple[Pixels, dict[int, str]]:
        rows = indices.argsort(kind="stable")  # In file order, each file is opened once.
        read = self.files.read_ranges(*self._ranges(indices[rows]), arena)
        picks = read.data.starts // self._image_size
        count = int(picks.max(initial=-1)) + 1
        stored = read.data.buffer[: count * self._image_size].reshape(count, *self._stored_shape)
        pixels = Pixels(rows[read.data.rows], stored.transpose(self._to_hwc), picks)
        return pixels, {int(rows[row]): cause for row, cause in read.errors.items()}

    def _ranges(self, records: Indices) -> tuple[Indices, Indices, Indices]:
        files = self.bounds[1:].searchsorted(records, "right")
        offsets = self._origins[files] + records * self._record_size
        return files, offsets, np.full(len(records), self._image_size)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.files.accesses if self._resident is None else ()

    def needs(self, indices: Indices) -> list[Need]:
        return self.files.needs_ranges(*self._ranges(indices)) if self.accesses else []

    def column(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        files = zip(self.files.names.tolist(), np.diff(self.bounds), strict=True)
        return [f"{file}:{record}" for file, count in files for record in range(count)]

    def locate(self, index: int) -> str:
        file = int(self.bounds[1:].searchsorted(index, "right"))
        record = index - int(self.bounds[file])
        offset = self.layout.header_bytes + record * self._record_size
        return f"{self.files.path(file)}, record {record:,}, offset {offset:,}"

    def stamps(self, indices: Indices) -> Stamps | None:
        return self.files.stamps(self.bounds[1:].searchsorted(indices, "right"))

    def fingerprint(self) -> str:
        return digest(self.files.names, self.bounds, self.layout, self.columns.get("label"))
