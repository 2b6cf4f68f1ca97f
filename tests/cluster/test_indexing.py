import pytest
from record_files import labelled, write_tfrecord

import feedline as fl
from feedline import _native


@pytest.mark.usefixtures("cluster")
def test_actors_scan_the_shards(tmp_path, monkeypatch):
    for shard in range(5):
        write_tfrecord(tmp_path / f"data/{shard}.tfrecord", labelled(2, 2 * shard))
    monkeypatch.setattr(_native.core, "scan_records", None)
    assert list(fl.build_index(tmp_path / "data", executor="ray")) == labelled(10)
    assert list(fl.open(tmp_path / "data")) == labelled(10)
