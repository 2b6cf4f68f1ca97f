"""Oxford 102 Flowers: numbered images, with labels and splits in MATLAB files that count from 1."""

from typing import Any

from feedline.formats.known import base

_SPLITS = {"trnid": "train", "valid": "val", "tstid": "test"}


def _rows(files: base.Files) -> base.Rows:
    labels = [int(label) - 1 for label in files.matlab("imagelabels.mat")["labels"]]
    numbers = range(1, len(labels) + 1)
    columns: dict[str, Any] = {
        "file": [f"image_{number:05}.jpg" for number in numbers],
        "label": labels,
    }
    if files.has("setid.mat"):
        sets = files.matlab("setid.mat")
        split_of = {int(n): name for key, name in _SPLITS.items() for n in sets[key]}
        columns["split"] = [split_of[number] for number in numbers]
    return base.Rows(columns)


_LAYOUT = base.KnownLayout("Oxford 102 Flowers", "imagelabels.mat", _rows)
OPTIONS, propose, open_source = base.OPTIONS, _LAYOUT.propose, _LAYOUT.open_source
