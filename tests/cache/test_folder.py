"""The cache folder: private to its user, never fatal when full, and cleared of our files only."""

import gzip
import os
import resource
import shutil
import stat
import subprocess
import sys

import pytest
from pictures import jpegs
from record_files import labelled, picture, write, write_parquet, write_tfrecord
from storing import TRAIN, assert_same, batches, image_folder

import feedline as fl
from feedline.cache import catalogue
from feedline.io.cache.folder import SECTIONS

DIGEST = "0123456789abcdef" * 2


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def fill(root, cache):
    """Leaves an entry of each kind."""
    url = f"memory://{root.name}/store"
    photos = (
        fl.open(root / "photos") if (root / "photos").exists() else image_folder(root / "photos")
    )
    batches(photos, TRAIN, cache="auto", cache_dir=cache)
    list(fl.open(write_tfrecord(root / "a.tfrecord", labelled(3), gzip.compress)))
    list(fl.open(write_parquet(root / "a.parquet", {"image": jpegs(3)}, compression="snappy")))
    fl.prepare(photos, to=url)
    batches(fl.open(url, cache_dir=cache), TRAIN)
    assert {entry.kind for entry in catalogue.entries(cache)} == set(SECTIONS.values())


def test_every_entry_names_its_data(tmp_path, cache_folder):
    fill(tmp_path, cache_folder)
    entries = catalogue.entries(cache_folder)
    assert any(entry.name.startswith("choice") for entry in entries)
    assert all(tmp_path.name in entry.about for entry in entries), entries


def readable(cache, read=stat.S_IROTH, enter=stat.S_IXOTH):
    """The sections in which another user can reach a file that holds anything."""
    return {
        path.relative_to(cache).parts[0]
        for path in cache.rglob("*")
        if path.is_file() and path.stat().st_size and path.stat().st_mode & read
        if all(p.stat().st_mode & enter for p in path.parents if cache in p.parents)
    }


def open_to_all(cache):
    for path in cache.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


@pytest.mark.parametrize("exists", [False, True])
def test_every_entry_is_private(tmp_path, cache_folder, exists):
    if exists:
        cache_folder.mkdir(0o755)
    fill(tmp_path, cache_folder)
    assert not readable(cache_folder) and not readable(cache_folder, stat.S_IRGRP, stat.S_IXGRP)
    assert stat.S_IMODE(cache_folder.stat().st_mode) == 0o755


def test_a_folder_that_was_left_open_is_closed_by_any_use(tmp_path, cache_folder):
    fill(tmp_path, cache_folder)
    open_to_all(cache_folder)
    assert readable(cache_folder) == set(SECTIONS)
    fl.open(tmp_path / "photos")
    assert not readable(cache_folder)


def test_the_users_own_folders_keep_their_permissions(tmp_path, cache_folder):
    mine = [write(cache_folder / name / "mine.txt", b"mine") for name in SECTIONS]
    fill(tmp_path, cache_folder)
    open_to_all(cache_folder)
    fl.open(tmp_path / "photos")
    assert {stat.S_IMODE(p.stat().st_mode) for f in mine for p in (f, f.parent)} == {0o644, 0o755}
    for file in mine:
        file.unlink()
    assert not readable(cache_folder)


def test_a_team_shares_a_folder_by_marking_it(tmp_path, cache_folder):
    write(cache_folder / "feedline-shared", b"")
    os.umask(0o007)
    fill(tmp_path, cache_folder)
    assert readable(cache_folder, stat.S_IWGRP, stat.S_IWGRP) == set(SECTIONS)
    assert not readable(cache_folder)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_only_a_folders_owner_can_mark_it(tmp_path, cache_folder):
    os.chown(write(cache_folder / "feedline-shared", b""), 12345, 12345)
    fill(tmp_path, cache_folder)
    assert not readable(cache_folder)


def test_clearing_removes_all_of_ours_and_nothing_else(tmp_path, cache_folder):
    fill(tmp_path, cache_folder)
    names = [DIGEST, f"{DIGEST}.jpg", f"photo-1-{DIGEST}", f"{DIGEST[::-1]}/a.jpg"]
    places = [cache_folder / section / name for section in SECTIONS for name in names]
    places += [
        entry.path / "notes" for entry in catalogue.entries(cache_folder) if entry.path.is_dir()
    ]
    places += [cache_folder / "feedline-profile-results1" / "a.csv"]
    mine = {write(place, picture(0)) for place in places}
    assert catalogue.clear(cache_folder, [])
    assert {p for p in cache_folder.rglob("*") if p.is_file() and p.stat().st_size} == mine
    assert not catalogue.entries(cache_folder)


@pytest.mark.parametrize("cache", ["auto", "memory", "index", "after-1", "concatenated"])
def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, cache_folder, cache):
    data = image_folder(tmp_path / "photos")
    expected, limits = batches(data, TRAIN), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(fl.DataWarning) as said:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
        try:
            found = batches(data, TRAIN, cache=cache, cache_budget="1GB")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "without a cache" in str(said[-1].message)
    assert_same(found, expected)


def test_a_budget_for_a_disk_is_not_taken_for_memory(tmp_path):
    data, folder = image_folder(tmp_path / "photos"), write(tmp_path / "file", b"") / "cache"
    loader = fl.Loader(
        data, TRAIN, batch_size=4, cache="auto", cache_dir=folder, cache_budget="900TB"
    )
    with pytest.warns(fl.DataWarning, match="caching in memory"):
        assert "this process's memory" in loader.explain() and "TB" not in loader.explain()


ON_A_FULL_DISK = """
import sys, numpy as np, feedline as fl
for path in sys.argv[1:]:
    data = fl.open(path).select(np.arange(3000) % 8)
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)), fl.RandomCrop(4))
    for cache in (False, "after-2", "auto"):
        loader = fl.Loader(data, pipeline, batch_size=500, cache=cache, cache_budget="1GB")
        print(sum(int(batch["image"].sum()) for batch in loader))
"""


@pytest.mark.parametrize("free", ["0", "12k", "140k"])
def test_a_disk_that_is_full_or_fills_up(tmp_path, free):
    (disk := tmp_path / "disk").mkdir()
    alone = ["unshare", "--map-root-user", "--mount"]
    probe = [*alone, "mount", "-t", "tmpfs", "none", disk]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this system lets no process mount a small disk of its own")
    files = jpegs(8)
    paths = [
        write_tfrecord(tmp_path / "a.tfrecord", [{"image": file} for file in files]),
        write_parquet(tmp_path / "a.parquet", {"image": files}, compression="none"),
    ]
    steps = f"""
        mount -t tmpfs -o size=256k none "$FEEDLINE_CACHE_DIR"
        head -c 256k /dev/zero > "$FEEDLINE_CACHE_DIR/filler"
        truncate -s -{free} "$FEEDLINE_CACHE_DIR/filler"
        "$@"
    """
    done = subprocess.run(
        [*alone, "sh", "-c", steps, "sh", sys.executable, "-c", ON_A_FULL_DISK, *paths],
        env=os.environ | {"FEEDLINE_CACHE_DIR": str(disk)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == done.stdout.split()[:1] * 6
