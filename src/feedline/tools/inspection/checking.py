"""Decoding every sample, to find bad files, turned photos and duplicates."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.codecs import ImageFile
from feedline.codecs.raster import upright
from feedline.data.dataset import Dataset
from feedline.data.raw_samples import RawSample, raw_samples
from feedline.engine.slices.objects import Objects
from feedline.errors import ImageError
from feedline.formats.annotations.options import ALL
from feedline.io.remote.traffic import StoragePool
from feedline.order.cores import default_threads
from feedline.tools.inspection.splits import open_splits, title
from feedline.util.progress import progress

_CHUNK = 64
_HASH_BYTES = 16
#: The places of samples with equal pixels.
Group = list[dict[str, Any]]


def check_data(
    paths: Sequence[str], arguments: Mapping[str, Any], threads: int | None, max_pixels: int
) -> dict[str, Any]:
    """A report of plain values. `arguments` are those of `open`."""
    opened = open_splits(paths, arguments)
    if next(iter(opened.splits.values())).format in ("coco", "yolo") and "targets" not in arguments:
        # Masks, keypoints and crowds are read only on request, and may be broken too.
        opened = open_splits(paths, {"crowd": True, **arguments, "targets": ALL})
    checks = [_SplitCheck(name, data, max_pixels) for name, data in opened.splits.items()]
    chunks = [(check, start) for check in checks for start in range(0, len(check.data), _CHUNK)]
    total = sum(len(check.data) for check in checks)
    pool = StoragePool(threads or default_threads(), "feedline-check")
    with pool, progress("Decoding", total) as advance:
        for count in pool.map(lambda chunk: chunk[0].run(chunk[1]), chunks):
            advance(count)

    within: list[Group] = []
    across: list[Group] = []
    for group in _duplicates(checks):
        (across if len({sample["split"] for sample in group}) > 1 else within).append(group)
    return {
        "path": title(paths),
        "samples": total,
        "splits": [{"name": check.name, "samples": len(check.data)} for check in checks],
        "bad": [c.place(n, cause=cause) for c in checks for n, cause in sorted(c.bad.items())],
        "rotated": [
            c.place(n, orientation=tag) for c in checks for n, tag in sorted(c.rotated.items())
        ],
        "duplicates_across_splits": across,
        "duplicates_within_splits": within,
        "failed_splits": opened.failures,
        "warnings": opened.warnings,
    }


class _SplitCheck:
    def __init__(self, name: str | None, data: Dataset, max_pixels: int) -> None:
        self.name, self.data, self.max_pixels = name, data, max_pixels
        self.bad: dict[int, str] = {}
        self.rotated: dict[int, int] = {}
        #: Of the decoded pixels, so that a copy with other metadata counts. Empty for bad samples.
        self.hashes = np.zeros(len(data), f"S{_HASH_BYTES}")

    def run(self, start: int) -> int:
        indices = np.arange(start, min(start + _CHUNK, len(self.data)))
        for sample in raw_samples(self.data, indices):
            try:
                pixels = self._decode(sample)
            except ImageError as error:
                self.bad[sample.index] = str(error)
                continue
            content = hashlib.sha256(repr(pixels.shape).encode())
            content.update(np.ascontiguousarray(pixels).data)
            self.hashes[sample.index] = content.digest()[:_HASH_BYTES]
        return len(indices)

    def place(self, index: int, **details: Any) -> dict[str, Any]:
        return {"split": self.name, "index": index, "where": self.data.locate(index), **details}

    def _decode(self, sample: RawSample) -> NDArray[Any]:
        if sample.error is not None:
            raise ImageError(sample.error)
        pixels, orientation = sample.image, 1
        if isinstance(pixels, bytes):
            picture = ImageFile(pixels, self.max_pixels)
            orientation, pixels = picture.orientation(), picture.raster().pixels
        schema = self.data.schema
        sizes = {pixels.shape[:2], upright(pixels, orientation).shape[:2]}
        for field in schema.dense:
            mask, tag = field.read(sample.fields[field.name], self.max_pixels)
            if isinstance(mask, bytes):
                ImageFile(mask, self.max_pixels).raster()
            if not isinstance(mask, np.ndarray) or len(schema.images) > 1:
                continue  # Beside several images, a mask may have the size of any.
            if not sizes & {mask.shape[:2], upright(mask, tag).shape[:2]}:
                own, other = (f"{one.shape[1]}x{one.shape[0]}" for one in (pixels, mask))
                raise ImageError(f"it is {own}, but its {field.name} is {other}")
        if schema.objects:
            errors: dict[int, str] = {}
            Objects.of(
                schema, {own.name: [sample.fields[own.name]] for own in schema.objects}, errors
            )
            if errors:
                raise ImageError(errors[0])
        if orientation != 1:
            self.rotated[sample.index] = orientation
        return pixels


def _duplicates(checks: list[_SplitCheck]) -> list[Group]:
    hashes, counts = np.unique(np.concatenate([own.hashes for own in checks]), return_counts=True)
    repeated = hashes[(counts > 1) & (hashes != b"")]
    groups: dict[bytes, Group] = {}
    for check in checks:
        for index in np.flatnonzero(np.isin(check.hashes, repeated)).tolist():
            groups.setdefault(check.hashes[index], []).append(check.place(index))
    return list(groups.values())
