"""Oxford 102 Flowers: numbered images, with labels and splits in MATLAB files that count from 1."""

import numpy as np

from feedline.formats.known import base

_SPLITS = {"trnid": "train", "valid": "val", "tstid": "test"}


def _rows(files: base.Files) -> base.Rows:
    labels = np.atleast_1d(files.matlab("imagelabels.mat")["labels"]).astype(int) - 1
    numbers = range(1, len(labels) + 1)
    columns = {"file": [f"image_{number:05}.jpg" for number in numbers], "label": labels.tolist()}
    if files.has("setid.mat"):
        sets = files.matlab("setid.mat")
        split_of = {int(n): name for key, name in _SPLITS.items() for n in np.atleast_1d(sets[key])}
        columns["split"] = [split_of[number] for number in numbers]
    return base.Rows(columns)


_LAYOUT = base.KnownLayout("Oxford 102 Flowers", "imagelabels.mat", _rows)
OPTIONS, propose, open_source = base.OPTIONS, _LAYOUT.propose, _LAYOUT.open_source
