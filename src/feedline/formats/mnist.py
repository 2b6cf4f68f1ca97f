"""MNIST and its relatives: idx files of images and labels, plain or gzipped."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from feedline.data.arrays import StoredArrays
from feedline.data.fetched import Column, Fetched, Pixels
from feedline.data.source import Source
from feedline.data.views import View
from feedline.errors import FormatError
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, split_word
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.fixed_records import FixedRecords, RecordLayout
from feedline.io import fs
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.cache.copies import PACKED_HEAD, unpacked_start
from feedline.io.file_starts import first_bytes
from feedline.spec import Spec
from feedline.util.wording import some

OPTIONS = frozenset({"transposed"})
MAX_UNPACKED_BYTES = 8 << 30

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4"}
_PROBED_FILES = 16


def propose(survey: Survey) -> Iterator[Proposal]:
    if found := next(filter(_dimensions, survey.files[:_PROBED_FILES]), None):
        yield Proposal("idx files, as MNIST has them", [found])


def open_source(request: Request) -> Source:
    images = _images_file(request)
    source = _as_stored(request, images)
    # EMNIST's files hold each image column by column, and only their names tell them from MNIST's.
    is_emnist = re.search(r"(?<![a-z])emnist", os.path.basename(images), re.IGNORECASE)
    source.label_origin = "the idx file of labels" if source.fields else ""
    return Transposed(source) if request.options.get("transposed", is_emnist) else source


class Transposed(View):
    """Rows become columns. Its fingerprint stays, as that need not follow the pixels."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        height, width, channels = base.spec.shape
        self.spec = Spec([width, height, channels], "uint8")

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        fetched = self.base.fetch(indices, arena)
        pixels = cast(list[Pixels], fetched.images)
        return replace(fetched, images=[replace(p, array=p.array.swapaxes(1, 2)) for p in pixels])

    def column(self, name: str) -> Column:
        return self.base.column(name)

    def stamps(self, indices: Indices) -> Stamps | None:
        """Other than those of the stored pixels, so that no cache or store of them is served."""
        stamps = self.base.stamps(indices)
        return None if stamps is None else np.where(stamps == 0, stamps, ~stamps)

    def fingerprint(self) -> str:
        return self.base.fingerprint()


def _as_stored(request: Request, images: str) -> Source:
    dtype, shape = _header(images)
    if dtype != "u1" or 0 in shape[1:]:
        raise FormatError(f"{images} holds {np.dtype(dtype).name}{list(shape)}, not 8-bit images")
    columns: dict[str, Any] = {}
    if labels := _labels_file(request, images):
        columns["label"] = _load(labels).astype(np.int64)
        if (count := len(columns["label"])) != shape[0]:
            raise FormatError(f"{images} has {shape[0]:,} images, but {labels} {count:,} labels")
    if _is_gzip(images):
        pixels = _load(images).reshape(*shape[:3], math.prod(shape[3:]))
        return StoredArrays(pixels, columns, request.classes, {images: shape[0]})
    layout = RecordLayout(shape[1:], label_bytes=0, header_bytes=4 + 4 * len(shape))
    if (count := layout.count_records(images)) != shape[0]:
        raise FormatError(f"{images} holds {count:,} images, but its header says {shape[0]:,}")
    return FixedRecords([images], layout, columns, request.classes)


def _images_file(request: Request) -> str:
    files = _without_packed_twins([f for f in request.files if _dimensions(f) in (3, 4)])
    if not files:
        raise FormatError(f"{request.where} holds no idx file of images, only labels or nothing")
    groups: dict[str, list[str]] = {}
    for file in files:
        name = os.path.basename(file).replace("t10k", "test")
        groups.setdefault(split_word(name) or "other", []).append(file)
    chosen = groups[choose_split(request.where, sorted(groups), request.split)]
    if len(chosen) > 1:
        names = [os.path.basename(file) for file in chosen]
        raise FormatError(f"{request.where} holds several datasets: {some(names)}. Name one file.")
    return chosen[0]


def _labels_file(request: Request, images: str) -> str | None:
    """The one named like the images, even if only they were named, or else the only one."""

    def stem(path: str) -> str:
        return re.sub(r"images?|labels?|[-._]idx\d.*|\.gz$", "", os.path.basename(path))

    folder = fs.parent(images)
    # A web server may list nothing, so the usual name is tried as well.
    usual = os.path.basename(images).replace("images", "labels").replace("idx3", "idx1")
    beside = [fs.join(folder, name) for name in [*fs.names_in(folder), usual]]
    alike = [f for f in [*request.files, *beside] if stem(f) == stem(images) and fs.is_file(f)]
    if found := [file for file in alike if "label" in os.path.basename(file) and file != images]:
        return found[0]
    if len(request.files) == 2:
        return next((file for file in request.files if _dimensions(file) == 1), None)
    return None


def _without_packed_twins(files: list[str]) -> list[str]:
    """Unpacking leaves "x-idx3-ubyte" or "x.idx3-ubyte" beside "x-idx3-ubyte.gz"."""
    ordered = sorted(files, key=_is_gzip, reverse=True)
    return list(
        {file.removesuffix(".gz").replace(".idx", "-idx"): file for file in ordered}.values()
    )


def _is_gzip(path: str) -> bool:
    return first_bytes(path, 2) == b"\x1f\x8b"


def _header(path: str) -> tuple[str, tuple[int, ...]]:
    """The dtype and shape that an idx file states. Any other file has no axes."""
    head = first_bytes(path, PACKED_HEAD)
    head = (unpacked_start(head, 20) or b"") if _is_gzip(path) else head
    axes = head[3] if len(head) > 3 and head[:2] == b"\0\0" and head[2] in _DTYPES else 0
    if not 1 <= axes <= 4 or len(head) < 4 + 4 * axes:
        return "", ()
    return _DTYPES[head[2]], tuple(np.frombuffer(head, ">u4", axes, 4).tolist())


def _dimensions(path: str) -> int:
    return len(_header(path)[1])


def _load(path: str) -> NDArray[Any]:
    dtype, shape = _header(path)
    if not shape:
        raise FormatError(f"{path} does not start with an idx header")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > MAX_UNPACKED_BYTES:
        raise FormatError(
            f"{path} claims {size:,} bytes, and at most {MAX_UNPACKED_BYTES:,} are unpacked "
            "into memory. If it really is that large, gunzip it."
        )
    data = bytearray()
    try:
        with fs.open_file(path, blocks_ahead=4) as stored:
            file = gzip.open(stored) if _is_gzip(path) else stored  # noqa: SIM115
            file.read(4 + 4 * len(shape))
            # In pieces, so that a header that lies takes no more memory than the file fills.
            while len(data) <= size and (piece := file.read(1 << 22)):
                data += piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{path} is a damaged or cut-off gzip file: {error}") from None
    if len(data) != size:
        amount = "more" if len(data) > size else f"only {len(data):,}"
        raise FormatError(f"{path}: its header promises {size:,} bytes, but it holds {amount}")
    return np.frombuffer(data, dtype).reshape(shape)
