"""An archive on a server is read in ranges, as one on a disk is."""

import pickle

import numpy as np
import pytest
from archive_files import PACKERS, PETS, below, tarred, zipped
from numbered import contents
from record_files import write
from shard_data import batches_of, bytes_asked, loader_of, padded

import feedline as fl


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip", "pax.tar", "a.tar.gz"])
def test_an_archive_on_a_web_server(web, tmp_path, name):
    members = below("pets", PETS) | {"inner.tar": tarred(below("pets", PETS))}
    archive = write(tmp_path / name, PACKERS[name](members))
    for part in "pets", "inner.tar/pets":
        data = pickle.loads(pickle.dumps(fl.open(f"{web.url}/{name}/{part}")))
        assert list(data) == list(fl.open(archive / "pets"))


def test_only_the_members_that_are_used_are_asked_for(s3, proxy, prefix, tmp_path):
    members = {f"pets/{n % 3}/{n}.jpg": padded(n) for n in range(60)}
    archive = write(tmp_path / "a.zip", zipped(members | {"huge": np.zeros(8 << 20, "u1").data}))
    url = s3.put(archive, f"{prefix}/a.zip")
    data = fl.open(f"{url}/pets", storage_options=proxy.options)
    assert bytes_asked(proxy) < 1 << 20
    proxy.reset()
    with loader_of(data) as loader:
        assert contents(loader) == batches_of(fl.open(archive / "pets"))
    assert len(proxy.requests) == 1 and bytes_asked(proxy) < 1.1 * sum(map(len, members.values()))
