"""Existing stores must keep opening. This one is `sample_data()`, with zlib, in 2 shards."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from storing import assert_same

import feedline as fl

PINNED = Path(__file__).parent / "fixtures" / "version-1"


def sample_data():
    shapes = [(2, 3), (3, 2), (1, 4)]
    return fl.from_arrays(
        [np.arange(h * w * 3, dtype=np.float32).reshape(h, w, 3) / 32 for h, w in shapes],
        ["owl", "cat", "owl"],
        value_range=(0, 1),
        mask=[np.arange(h * w, dtype=np.uint8).reshape(h, w) for h, w in shapes],
        boxes=[[], [[0, 0.25, 0.5, 1]], [[0, 0, 1, 1], [0.5, 0.5, 1, 1]]],
        box_labels=[[], [3], [4, 5]],
        weight=[0.1, 0.2, 0.3],
        caption=["one", "twö", None],
    )


def test_the_pinned_store_opens():
    store, data = fl.open(PINNED), sample_data()
    assert (store.spec, store.classes) == (data.spec, ["cat", "owl"])
    assert store.column("label").tolist() == [1, 0, 1]
    assert_same(list(store), list(data))


def test_a_later_version_is_refused_and_kept(tmp_path):
    manifest = shutil.copytree(PINNED, tmp_path / "store") / "feedline-store.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    with pytest.raises(fl.FeedlineError, match=r"version 2.*Upgrade"):
        fl.open(manifest.parent)
    with pytest.raises(fl.FeedlineError, match="version 2"):
        fl.prepare(sample_data(), to=manifest.parent, overwrite=True)
