"""What `inspect` says about a dataset's objects."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.ragged import RaggedArray
from feedline.data.raw_samples import raw_samples, spread
from feedline.formats.annotations.options import FORMATS
from feedline.util.wording import counted, some


def objects_report(data: Dataset, limit: int) -> dict[str, Any] | None:
    """Of all images where they are in an index, and otherwise of `limit` images. 0 means all."""
    if not (field := data.schema.boxes):
        return None
    names = [name for name in (field.name, "box_labels") if name in data.fields]
    if data.format in FORMATS:
        columns = [data.stored_column(name) for name in names]
    else:
        examined = spread(len(data), limit or len(data))
        samples = [one.fields for one in raw_samples(data, examined) if one.error is None]
        columns = [[sample[name] for sample in samples] for name in names]
    if not len(columns[0]):
        return None
    boxes, *labels = map(RaggedArray.of, columns)
    corners = boxes.flat.reshape(-1, 4)
    areas = (corners[:, 2:] - corners[:, :2]).clip(0).prod(1)
    numbers, amounts = np.unique(labels[0].flat if labels else [], return_counts=True)
    counts = dict(zip(numbers.tolist(), amounts.tolist(), strict=True))
    classes = dict(enumerate(data.classes or ()))
    return {
        "images": len(boxes),
        "count": len(corners),
        "images_without": int((boxes.counts == 0).sum()),
        "most_in_an_image": int(boxes.counts.max()),
        "without_area": int((areas == 0).sum()),
        "share_of_image": np.quantile(areas, [0.05, 0.5, 0.95]).tolist() if len(areas) else None,
        "counts": [
            {"label": label, "name": classes.get(label), "objects": count}
            for label, count in counts.items()
        ],
        "empty_classes": [
            name for label, name in classes.items() if label not in counts and name != "unused"
        ],
    }


def object_rows(objects: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The report as titles and lines of text."""
    total = f"{objects['count']:,} in {counted(objects['images'], 'image')}"
    most, without = objects["most_in_an_image"], objects["images_without"]
    yield "objects", f"{total}; at most {most:,} in one, and none in {without:,}"
    if shares := objects["share_of_image"]:
        low, median, high = (f"{100 * share:.2g}%" for share in shares)
        empty = f"; {objects['without_area']:,} have no area" * bool(objects["without_area"])
        yield "box area", f"median {median} of the image, nine in ten from {low} to {high}{empty}"
    for title, pick in (("rarest", min), ("commonest", max)) if objects["counts"] else ():
        entry = pick(objects["counts"], key=lambda entry: entry["objects"])
        yield (
            title,
            f"{entry['name'] or entry['label']!r} with {counted(entry['objects'], 'object')}",
        )
    if unseen := objects["empty_classes"]:
        yield "no objects", f"{len(unseen):,} of the classes: {some(unseen, 5)}"
