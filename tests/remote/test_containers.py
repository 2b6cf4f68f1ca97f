"""Arrays, Arrow files and irregular tars give the same batches from a URL as from a disk."""

import pickle

import h5py
import numpy as np
import pytest
from record_files import picture, write_samples, write_tar

import feedline as fl

PIXELS = np.arange(6 * 8 * 8, dtype=np.uint8).reshape(6, 8, 8)
COLUMNS = {"label": list("abcabc"), "text": list("uvwxyz"), "score": list(range(6))}


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"], file["y"] = PIXELS, np.arange(6)


def write_scattered(path):
    images = [(f"{n}.v2.jpg", picture(n)) for n in range(6)]
    write_tar(path, images + [(f"{n}.v2.cls", str(n)) for n in range(6)])


WRITERS = {
    "a.npz": lambda path: np.savez_compressed(path, x=PIXELS, y=np.arange(6)),
    "a.h5": write_hdf5,
    "scattered.tar": write_scattered,
    **dict.fromkeys(["a.tar", "a.arrow", "a.parquet"], lambda path: write_samples(path, COLUMNS)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_batches(web, tmp_path, name):
    WRITERS[name](tmp_path / name)
    local, remote = (
        fl.open(tmp_path / name),
        pickle.loads(pickle.dumps(fl.open(f"{web.url}/{name}"))),
    )
    batches = [
        list(fl.Loader(own, fl.Decode(), batch_size=4, shuffle=True, seed=0))
        for own in (local, remote)
    ]
    np.testing.assert_equal(*batches)
    if "text" in local.fields:
        assert remote.column("score").tolist() == COLUMNS["score"]
