"""What a dataset holds, from its labels and from the headers of some of its images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline import _native
from feedline.codecs import ImageFile
from feedline.data.dataset import Dataset
from feedline.data.ragged import MultiHot
from feedline.data.raw_samples import RawSample, raw_samples
from feedline.errors import ImageError
from feedline.io.urls.typed import shown
from feedline.tools.inspection.objects import objects_report
from feedline.tools.inspection.splits import open_splits, title
from feedline.util import rng
from feedline.util.arguments import several
from feedline.util.progress import progress

_LISTED_PATHS, _SHOWN_CAPTIONS = 20, 3


def inspect_data(
    paths: Sequence[str], arguments: Mapping[str, Any], sample_limit: int
) -> dict[str, Any]:
    """A report of plain values. `arguments` are those of `open`; a limit of 0 means all."""
    opened = open_splits(paths, arguments)
    return {
        "path": title(paths),
        "format": next(iter(opened.splits.values())).format,
        "splits": [
            {
                "name": name,
                "samples": len(data),
                **data.origin,
                "image": str(data.spec),
                "fields": list(data.fields),
                "notes": list(data.notes),
                "classes": data.classes,
                "labels": _labels(data),
                **_samples(data, sample_limit),
                "objects": objects_report(data, sample_limit),
                "python": _python(paths, {"split": name, **arguments}),
            }
            for name, data in opened.splits.items()
        ],
        "failed_splits": opened.failures,
        "warnings": opened.warnings,
    }


def _python(paths: Sequence[str], arguments: Mapping[str, Any]) -> str:
    def written(key: str, value: Any) -> str:
        if key == "storage_options":
            return "..."
        return repr(shown(value) if isinstance(value, str) else value)

    given = [f"{key}={written(key, v)}" for key, v in arguments.items() if v is not None]
    listed = [repr(shown(path)) for path in paths[:_LISTED_PATHS]]
    listed += ["..."] * (len(paths) > _LISTED_PATHS)
    where = f"[{', '.join(listed)}]" if len(paths) > 1 else listed[0]
    return f"fl.open({', '.join([where, *given])})"


def _labels(data: Dataset) -> dict[str, Any] | None:
    if "label" not in data.fields or not len(data):
        return None
    classes, unlabelled = data.classes or [], 0
    if isinstance(labels := data.stored_column("label"), MultiHot):
        kind, counts = "multi-label", dict(enumerate(labels.class_counts().tolist()))
    elif not isinstance(labels, np.ndarray):
        return {"kind": "varying"}
    elif labels.ndim == 2 and labels.shape[1] == len(classes) and np.isin(labels, (0, 1)).all():
        kind, counts = "multi-label", dict(enumerate(labels.sum(axis=0, dtype=int).tolist()))
    elif labels.ndim == 1 and labels.dtype.kind == "i":
        values, amounts = np.unique(labels[labels >= 0], return_counts=True)
        kind, counts = "class", dict(zip(values.tolist(), amounts.tolist(), strict=True))
        unlabelled = int((labels < 0).sum())
    else:
        finite = labels[np.isfinite(labels)]
        return {"kind": "numbers", "shape": list(labels.shape[1:]), "values": _spread(finite)}
    # Names given for labels that start at 1 do not line up with them.
    names = classes if max(counts, default=0) < len(classes) else []
    return {
        "kind": kind,
        "unlabelled": unlabelled,
        "counts": [
            {"label": label, "name": names[label] if names else None, "samples": count}
            for label, count in counts.items()
            if count
        ],
        "empty_classes": [name for label, name in enumerate(names) if not counts.get(label)],
        "per_class": _spread([count for count in counts.values() if count]),
    }


def _samples(data: Dataset, limit: int) -> dict[str, Any]:
    """The images and the captions of some samples."""
    indices = np.sort(rng.sample(0, len(data), limit or len(data), "inspect"))
    text = next((name for name, field in data.schema.items() if field.kind == "text"), None)
    captions: list[tuple[str, ...]] = []
    encodings: Counter[str] = Counter()
    widths, heights, sizes, fast = [], [], [], 0
    with progress("Reading headers", len(indices)) as advance:
        for sample in raw_samples(data, indices):
            advance(1)
            if text and sample.error is None:
                captions.append(several(sample.fields[text]))
            try:
                encoding, height, width, is_fast = _header(sample)
            except ImageError:
                encodings["unreadable"] += 1
                continue
            encodings[encoding] += 1
            widths.append(width)
            heights.append(height)
            sizes.append(sample.size)
            fast += is_fast
    images = {
        "examined": len(indices),
        "width": _spread(widths),
        "height": _spread(heights),
        "bytes": _spread(sizes),
        "encodings": dict(encodings.most_common()),
        "fast_path_share": fast / len(indices) if len(indices) else None,
    }
    return {"images": images, "captions": _captions(text, captions) if text else None}


def _captions(field: str, lists: list[tuple[str, ...]]) -> dict[str, Any]:
    captions = [str(caption) for own in lists for caption in own]
    return {
        "field": field,
        "per_sample": _spread(list(map(len, lists))),
        "characters": _spread(list(map(len, captions))),
        "empty": captions.count(""),
        "examples": [str(own[0]) for own in lists if own][:_SHOWN_CAPTIONS],
    }


def _header(sample: RawSample) -> tuple[str, int, int, bool]:
    """The encoding, the height, the width, and whether the image gets by without Pillow."""
    image = sample.image
    if not isinstance(image, bytes):
        return f"{image.dtype} pixels", image.shape[0], image.shape[1], True
    picture = ImageFile(image)
    is_fast = _native.core.programs_decode(image)
    return f"{picture.format} {picture.mode}", picture.height, picture.width, is_fast


def _spread(values: Sequence[float] | np.ndarray[Any, Any]) -> dict[str, float] | None:
    if not len(values):
        return None
    low, median, high = np.quantile(values, [0, 0.5, 1], method="lower").tolist()
    return {"min": low, "median": median, "max": high}
