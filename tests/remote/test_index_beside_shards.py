"""With an index beside the shards, a new machine reads only the samples that it uses."""

import shutil

import pytest
from numbered import contents
from record_files import write_tar
from shard_data import batches_of, bytes_asked, loader_of, padded

import feedline as fl
from feedline.errors import StorageError


def write_shard(folder, shard):
    numbers = range(20 * shard, 20 * shard + 20)
    members = [m for n in numbers for m in ((f"{n}.cls", str(n)), (f"{n}.jpg", padded(n)))]
    return write_tar(folder / f"{shard:02}.tar", members)


def shards_asked_for(proxy):
    targets = {request.target.rpartition("/")[2] for request in proxy.requests}
    proxy.reset()
    return sorted(target for target in targets if target.endswith(".tar"))


@pytest.mark.parametrize("built", ["in the bucket", "before the upload"])
def test_no_machine_reads_every_shard(s3, proxy, prefix, tmp_path, cache_folder, built):
    local, options = tmp_path / "shards", {"storage_options": proxy.options}
    for shard in range(40):
        write_shard(local, shard)
    if built == "before the upload":
        fl.build_index(local)
    s3.put(local, prefix)
    fl.build_index(prefix, **options)
    assert len(shards_asked_for(proxy)) == 40 or built == "before the upload"

    s3.put(write_shard(local, 40), f"{prefix}/40.tar")
    fl.build_index(prefix, **options)
    shutil.rmtree(cache_folder)
    proxy.reset()
    data = fl.open(prefix, **options)
    with loader_of(data[400:440]) as loader:
        assert contents(loader) == batches_of(fl.open(local)[400:440])
    assert len(shards_asked_for(proxy)) <= 16 + 2  # The starts of the first tell the format.
    assert data.fingerprint() == fl.open(local).fingerprint()


def test_a_web_server_serves_an_index_but_takes_none(web, tmp_path, monkeypatch):
    write_shard(tmp_path / "shards", 0)
    url = f"{web.url}/shards/00.tar"
    with pytest.raises(StorageError, match="can only be read"):
        fl.build_index(url)
    expected = list(fl.build_index(tmp_path / "shards"))
    monkeypatch.setattr("feedline.formats.records.index.places.scan_shards", None)
    assert list(fl.open(url)) == expected


def test_a_column_of_tars_is_read_without_their_large_images(s3, proxy, prefix, tmp_path):
    image = padded(0).ljust(200_000, b"\0")
    pairs = ([(f"{n}.jpg", image), (f"{n}.json", f'{{"score": {n / 4}}}')] for n in range(24))
    members = [member for n, pair in enumerate(pairs) for member in pair[:: (-1) ** n]]
    s3.put(write_tar(tmp_path / "0.tar", members), f"{prefix}/0.tar")
    data = fl.open(prefix, storage_options=proxy.options, label=False)
    assert data.source.metadata() == ("score",)
    proxy.reset()
    assert data.column("score").tolist() == [n / 4 for n in range(24)]
    assert 0 < bytes_asked(proxy) < 24 * 20_000 and len(proxy.requests) <= 25
