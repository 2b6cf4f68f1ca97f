"""CIFAR-10 and CIFAR-100, as binary files or as Python batches."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.arrays import StoredArrays
from feedline.data.classes import read_names
from feedline.data.fetched import Column
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, split_word
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.fixed_records import FixedRecords, RecordLayout, read_labels
from feedline.formats.safe_pickle import load_dict, text
from feedline.io import fs
from feedline.io.file_starts import first_bytes
from feedline.util.wording import some

OPTIONS = frozenset({"label", "extra"})

_PIXELS = 32 * 32 * 3
# The labels that start a record, and how many classes each has. The last is the default.
_CIFAR10 = {"label": 10}
_CIFAR100 = {"coarse_label": 20, "fine_label": 100}
_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_PICKLE_START = re.compile(rb"\x80[\x02\x03]\}|\x80[\x04\x05](\x95.{8})?\}", re.DOTALL)
_PROBED_FILES = 16


def propose(survey: Survey) -> Iterator[Proposal]:
    files = survey.files[:_PROBED_FILES]
    if named := [file for file in files if _BATCH_NAME.fullmatch(os.path.basename(file))]:
        yield Proposal("CIFAR batches", named)
    elif any(map(_is_batch, files)):  # A size that divides evenly may be chance.
        yield Proposal("files of the size of CIFAR batches", (), weak=True)


def open_source(request: Request) -> Source:
    files = request.files
    if request.folder or len(files) > 1:
        files = [file for file in files if _is_batch(file)] or files
    if not files:
        raise FormatError(f"{request.where} holds no CIFAR batches")
    if request.folder or request.split:
        groups: dict[str, list[str]] = {}
        for file in files:
            name = os.path.basename(file)
            split = "train" if name.startswith("data_batch") else split_word(name) or "other"
            groups.setdefault(split, []).append(file)
        files = groups[choose_split(request.where, sorted(groups), request.split)]
    source = (_open_python if _is_pickle(files[0]) else _open_binary)(request, files)
    source.label_origin = "the batches" if "label" in source.fields else ""
    return source


def _is_batch(path: str) -> bool:
    name = os.path.basename(path)
    if _BATCH_NAME.fullmatch(name):
        return True
    if _is_pickle(path):
        head = first_bytes(path, 256)
        return "meta" not in name and any(
            key in head for key in (b"data", b"labels", b"batch_label", b"filenames")
        )
    return _binary_labels(path, whole=name not in ("train.bin", "test.bin")) is not None


def _is_pickle(path: str) -> bool:
    return _PICKLE_START.match(first_bytes(path, 12)) is not None


def _binary_labels(path: str, whole: bool) -> dict[str, int] | None:
    """The variant under which the first records have labels in range, and the size divides."""
    head = np.frombuffer(first_bytes(path, 16 * (_PIXELS + 2)), np.uint8)
    if len(head) <= _PIXELS:
        return None
    fitting = [
        (fs.size(path) % (len(labels) + _PIXELS) != 0, len(labels), labels)
        for labels in (_CIFAR10, _CIFAR100)
        if all(
            (head[offset :: len(labels) + _PIXELS] < count).all()
            for offset, count in enumerate(labels.values())
        )
    ]
    return next((labels for cut, _, labels in sorted(fitting) if not (cut and whole)), None)


def _chosen_fields(request: Request, stored: list[str]) -> dict[str, str]:
    """The stored label behind each field of a sample."""
    label = request.options.get("label", True)
    fields = {} if label is False else {"label": stored[-1] if label in (True, "label") else label}
    fields.update({name: name for name in request.options.get("extra", ())})
    if unknown := [name for name in fields.values() if name not in stored]:
        raise ArgumentError(f"{request.where} has no {some(unknown)}. It has {some(stored)}.")
    return fields


def _open_binary(request: Request, files: list[str]) -> Source:
    stored = list(_binary_labels(files[0], whole=False) or _CIFAR10)
    layout = RecordLayout((32, 32, 3), "CHW", image_offset=len(stored))
    fields = _chosen_fields(request, stored)
    columns = {
        field: read_labels(files, replace(layout, label_offset=stored.index(name)))
        for field, name in fields.items()
    }
    if not sum(map(layout.count_records, files)):
        raise FormatError(f"{request.where} holds no records")
    classes = request.classes
    if classes is None and "label" in fields:
        name = "batches.meta.txt" if len(stored) == 1 else f"{fields['label']}_names.txt"
        if fs.is_file(path := fs.join(fs.parent(files[0]), name)):
            classes = read_names(path)
    return FixedRecords(files, layout, columns, classes)


def _open_python(request: Request, files: list[str]) -> Source:
    batches = {file: load_dict(file) for file in files}
    stored = list(_CIFAR100 if "fine_labels" in batches[files[0]] else _CIFAR10)
    fields = _chosen_fields(request, stored)
    pixels = {file: _pixels(file, batch, batches[files[0]]) for file, batch in batches.items()}
    counts = {file: len(array) for file, array in pixels.items()}

    def joined(key: str, kind: Any) -> list[Any]:
        for file, batch in batches.items():
            values = batch.get(key)
            if not isinstance(values, list | np.ndarray) or (
                len(values) != counts[file] or not all(isinstance(v, kind) for v in values)
            ):
                raise FormatError(f"{file} lacks {key!r} for its {counts[file]:,} images")
        return [value for batch in batches.values() for value in batch[key]]

    columns: dict[str, Column] = {
        field: np.array(joined(f"{name}s", int | np.integer), np.int64)
        for field, name in fields.items()
    }
    named = all("filenames" in batch for batch in batches.values())
    classes = request.classes
    meta = fs.join(fs.parent(files[0]), "batches.meta" if len(stored) == 1 else "meta")
    if classes is None and "label" in fields and fs.is_file(meta):
        classes = tuple(map(text, load_dict(meta).get(f"{fields['label']}_names", ()))) or None
    side = math.isqrt(pixels[files[0]].shape[1] // 3)
    images = np.concatenate(list(pixels.values())).reshape(-1, 3, side, side).transpose(0, 2, 3, 1)
    names = list(map(text, joined("filenames", str | bytes))) if named else None
    return StoredArrays(images, columns, classes, counts, names)


def _pixels(path: str, batch: dict[str, Any], first: dict[str, Any]) -> NDArray[np.uint8]:
    """Downsampled ImageNet has the same batches, with sides from 8 to 64."""
    data, shape = batch.get("data"), getattr(first.get("data"), "shape", ())[1:]
    shape = shape if shape in [(3 * side * side,) for side in (8, 16, 64)] else (_PIXELS,)
    if not isinstance(data, np.ndarray) or data.dtype != np.uint8 or data.shape[1:] != shape:
        raise FormatError(
            f"{path} is no CIFAR batch: it lacks 'data' of uint8[N, {shape[0]}]. "
            f"Its keys are {some(batch)}."
        )
    return data
