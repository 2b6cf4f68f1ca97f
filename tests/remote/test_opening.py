"""A dataset at a URL is the dataset that the same files are on disk."""

import contextlib
import functools
import gzip
import itertools
import multiprocessing
import pickle
import re
import struct
import subprocess
import sys
import urllib.request

import fsspec
import numpy as np
import pytest
from folder_servers import Transcoding, packed
from login_servers import backdate
from record_files import (
    labelled,
    outcomes,
    picture,
    write,
    write_array_record,
    write_parquet,
    write_tar,
    write_tfds,
    write_tfrecord,
)
from storing import assert_same

import feedline as fl
from feedline.io.remote.retries import Retrier
from feedline.io.urls import reading

ODD_NAMES = ["a b", "naïve 猫", "1+1", "50%", "%41", "no#2", "why?", "x[0]", "{a,b}", "a&b=c"]
CLASS_LABEL = {"pythonClassName": "ClassLabel", "classLabel": {"numClasses": "9"}}
FEATURES = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"label": CLASS_LABEL}}}


def classes(root):
    for number, name in enumerate(["ant", "ant/deep", "ant-2", "bee", "Cow"]):
        write(root / "train" / name / f"{number}.jpg", picture(number))
        write(root / "val/bee" / f"{number}.png", picture(number, "PNG"))
    write(root / "train/bee/unnamed", picture(7))
    write(root / "train/bee/LICENSE", b"none")
    write(root / "train/notes/about.txt", b"none")
    write(root / "train/bee/._0.jpg", b"clutter")
    write(root / "names.txt", b"bee\nant\nant-2\nCow\n")


def odd_names(root):
    for number, name in enumerate(ODD_NAMES):
        write(root / name / f"{name}.jpg", picture(number))


def tfrecords(root, compress=bytes):
    for number in range(5):
        write_tfrecord(root / f"train-{number:02}.tfrecord", labelled(3, 3 * number), compress)
    write_tfrecord(root / "test-00.tfrecord", labelled(2), compress)


def some_packed(root):
    tfrecords(root, gzip.compress)
    write_tfrecord(root / "train-05.tfrecord", labelled(2))


def tars(root):
    for shard in range(2):
        members = [[(f"{shard}{n}.jpg", picture(n)), (f"{shard}{n}.cls", str(n))] for n in range(4)]
        write_tar(root / f"{shard}.tar", [member for sample in members for member in sample])


def parquet(root, compression="snappy"):
    for split, names in (("train", "abcab"), ("test", "dd")):
        images = [{"bytes": picture(n), "path": f"{n}.jpg"} for n in range(len(names))]
        columns, path = {"image": images, "label": list(names)}, root / f"data/{split}-0.parquet"
        write_parquet(path, columns, row_group_size=2, compression=compression)


def tfds(format):
    def make(root):
        splits = {"train": [labelled(3), labelled(4, 3)], "test": [labelled(2)]}
        folder = write_tfds(root / "toy/1.0.0", "toy", splits, format, FEATURES)
        write(folder / "label.labels.txt", "\n".join("abcdefghi").encode())

    return make


def store(root):
    fl.prepare(fl.from_arrays([picture(n) for n in range(7)], range(7)), to=root, shards=3)


def cifar(root):
    records = np.random.default_rng(0).integers(0, 10, (5, 3073), np.uint8)
    write(root / "data_batch_1.bin", records.tobytes())
    write(root / "batches.meta.txt", "\n".join("abcdefghij").encode())


def cifar_pickles(root):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)
    write(root / "data_batch_1", pickle.dumps({"data": pixels, "labels": [2, 0, 1]}, 2))


def mnist(root):
    images = struct.pack(">4I", 0x803, 3, 4, 4) + bytes(range(48))
    write(root / "train-images-idx3-ubyte.gz", gzip.compress(images))
    write(
        root / "train-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I3B", 0x801, 3, 7, 8, 9))
    )


def pairs(root):
    for number in range(3):
        write(root / f"images/{number}.jpg", picture(number))
        write(root / f"masks/{number}.png", picture(number, "PNG"))
    write(root / "lists/rows.csv", b"path,label\n../images/2.jpg,dog\n../images/./0.jpg,cat\n")


#: What makes the files, the path within them, and the other arguments.
CASES = {
    "folder": (classes, "", {"split": "train"}),
    "split folder": (classes, "/val/", {}),
    "odd names": (odd_names, "", {}),
    "brackets": (odd_names, "/x[0]", {}),
    "glob": (classes, "/train/*/*.jpg", {}),
    "deep glob": (classes, "/train/**/[0-3].jpg", {}),
    "folder glob": (classes, "/train/a*/", {}),
    "tfrecord": (tfrecords, "", {"split": "train"}),
    "braces": (tfrecords, "/train-{00..04}.tfrecord", {}),
    "list": (tfrecords, ["/train-03.tfrecord", "/test-00.tfrecord"], {}),
    "compressed": (some_packed, "/train-*", {}),
    "tar": (tars, "/{0,1}.tar", {}),
    "parquet": (parquet, "", {"split": "train"}),
    "plain parquet": (lambda root: parquet(root, "none"), "/data/train-0.parquet", {}),
    "tfds": (tfds("tfrecord"), "", {"split": "train[2:]+test"}),
    "tfds by name": (tfds("parquet"), "", {"split": "train", "name": "toy:1.0.0"}),
    "tfds version": (tfds("array_record"), "/toy/1.0.0", {"split": "train"}),
    "array_record": (lambda r: write_array_record(r / "a.array_record", labelled(3)), "", {}),
    "store": (store, "", {}),
    "cifar": (cifar, "/data_batch_1.bin", {}),
    "cifar pickles": (cifar_pickles, "", {}),
    "mnist": (mnist, "/train-images-idx3-ubyte.gz", {}),
    "pairs": (pairs, "", {"image": "images", "mask": "masks"}),
    "csv": (pairs, "/lists/rows.csv", {}),
    "files": (pairs, ["/images/2.jpg", "/masks/0.png"], {"label": [4, 5]}),
}
NAMING_THEIR_FILES = ["braces", "list", "tar", "plain parquet", "tfds by name", "tfds version"]
NAMING_THEIR_FILES += ["store", "cifar", "mnist", "csv", "files"]


@pytest.fixture
def publish(request, tmp_path, prefix):
    """Gives the URL and storage_options at which `tmp_path / "set"` is found."""

    def publish(kind):
        fixture, root = request.getfixturevalue, tmp_path / "set"
        backdate(root)
        if kind == "s3":
            return fixture("s3").put(root, prefix), fixture("proxy").options
        if kind == "memory":
            url = prefix.replace("s3", "memory", 1)
            for file in filter(lambda path: path.is_file(), root.rglob("*")):
                fsspec.filesystem("memory").pipe_file(
                    f"{url}/{file.relative_to(root)}", file.read_bytes()
                )
            return url, None
        return {
            "file": lambda: (root.as_uri(), None),
            "http": lambda: (fixture("web").url + "/set", None),
            "gs": lambda: ("gs://data/set", fixture("gcs").options),
            "hf": lambda: ("hf://datasets/owner/data/set", fixture("hub").options),
            "ftp": lambda: (fixture("ftp").url + "/set", None),
            "sftp": lambda: (fixture("sftp").url + "/set", None),
        }[kind]()

    return publish


def assert_alike(remote, local):
    assert (remote.format, remote.classes) == (local.format, local.classes)
    assert remote.fingerprint() == local.fingerprint()
    assert remote.column("name") == local.column("name")
    assert_same(list(remote), list(local))


def open_case(case, base, **more):
    _, inner, arguments = CASES[case]
    path = base + inner if isinstance(inner, str) else [base + each for each in inner]
    return fl.open(path, **arguments, **more)


def compare(case, kind, publish, root):
    CASES[case][0](root)
    opened = functools.partial(open_case, case)
    url, options = publish(kind)
    local = opened(str(root))
    assert_alike(opened(url, storage_options=options), local)
    # Now from the cached index, and as a worker gets it.
    assert_alike(pickle.loads(pickle.dumps(opened(url, storage_options=options))), local)


@pytest.mark.parametrize("kind", ["s3", "http"])
@pytest.mark.parametrize("case", CASES)
def test_every_format(case, kind, publish, tmp_path):
    compare(case, kind, publish, tmp_path / "set")


@pytest.mark.parametrize("kind", ["gs", "hf", "ftp", "sftp", "memory", "file"])
@pytest.mark.parametrize("case", ["folder", "odd names", "braces", "parquet", "tfds", "store"])
def test_every_storage(case, kind, publish, tmp_path):
    compare(case, kind, publish, tmp_path / "set")


@pytest.mark.parametrize("kind", ["s3", "gs", "http", "gs over http"])
@pytest.mark.parametrize("case", ["folder", "braces", "compressed", "parquet", "store", "csv"])
def test_objects_stored_with_a_gzip_encoding(case, kind, publish, tmp_path, request, cache_folder):
    def publish_encoded(kind):
        server = request.getfixturevalue({"s3": "s3", "gs": "gcs"}.get(kind, "web"))
        url, options = publish(kind.split()[-1])
        server.encoded = "."
        if kind == "gs over http":
            server.RequestHandlerClass = Transcoding
        for name in server.fs.find(url) if kind == "s3" else ():
            server.fs.pipe_file(name, packed(server.fs.cat_file(name)), ContentEncoding="gzip")
        return url, options

    if (case, kind) == ("store", "s3"):  # It checks the listed sizes before it reads a shard.
        with pytest.raises(fl.errors.FormatError, match="bytes, not"):
            compare(case, kind, publish_encoded, tmp_path / "set")
    else:
        compare(case, kind, publish_encoded, tmp_path / "set")


@pytest.mark.parametrize("missing", [404, 403])
@pytest.mark.parametrize("case", NAMING_THEIR_FILES)
def test_a_server_that_lists_nothing(case, missing, publish, web, tmp_path, monkeypatch):
    web.lists, web.missing, web.ranges = False, missing, missing == 403
    if case == "plain parquet":  # Without a listing, the classes of test-0.parquet cannot be known.
        monkeypatch.setitem(CASES, case, (*CASES[case][:2], {"classes": list("abcd")}))
    compare(case, "http", publish, tmp_path / "set")


@pytest.mark.parametrize(
    "case",
    [
        "split folder",
        "list",
        "tar",
        "parquet",
        "tfds version",
        "store",
        "cifar",
        "mnist",
        "pairs",
        "csv",
    ],
)
def test_no_failed_request_passes_for_bad_data(case, publish, tmp_path, monkeypatch):
    """Each request fails in turn, and leaves nothing wrong in the cache folder."""
    CASES[case][0](tmp_path / "set")
    url, local, take = publish("memory")[0], open_case(case, str(tmp_path / "set")), Retrier.take
    numbers = itertools.count()

    async def take_or_fail(self, attempt):
        if next(numbers) == 0:
            raise OSError("out of order")
        return await take(self, attempt)

    monkeypatch.setattr(Retrier, "take", take_or_fail)
    for failing in itertools.count():
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / f"cache-{failing}"))
        numbers = itertools.count(-failing)
        with contextlib.suppress(fl.errors.StorageError):
            assert_alike(open_case(case, url), local)
        if next(numbers) <= 0:
            break
        assert_alike(open_case(case, url), local)
    assert failing > 1


def test_a_folder_that_is_not_listed_says_what_to_do(web, tmp_path):
    tars(tmp_path / "set")
    web.lists = False
    for pattern in ("set", "set/*.tar"):
        with pytest.raises(
            fl.errors.NotFoundError, match="name the files, in a list or with braces"
        ):
            fl.open(f"{web.url}/{pattern}")
    with pytest.raises(fl.errors.NotFoundError, match=r"set/2\.tar does not exist"):
        fl.open(f"{web.url}/set/{{0..2}}.tar")


def test_classes_at_a_url(publish, tmp_path, web):
    classes(root := tmp_path / "set")
    url, options = publish("s3")
    expected = fl.open(root, "train", classes=root / "names.txt")
    assert expected.classes[0] == "bee"
    for data, names in ((url, url), (root, url), (url, f"{web.url}/set")):
        found = fl.open(data, "train", classes=f"{names}/names.txt", storage_options=options)
        assert_alike(found, expected)


def test_loader_state_moves_between_disk_and_bucket(publish, tmp_path):
    tfrecords(root := tmp_path / "set")
    url, options = publish("s3")
    local, remote = (
        fl.Loader(data, fl.Pipeline(fl.Decode(), fl.RandomCrop(8)), batch_size=4, shuffle=True)
        for data in (fl.open(root, "train"), fl.open(url, "train", storage_options=options))
    )
    batches = iter(local)
    next(batches)
    remote.load_state_dict(local.state_dict())
    assert_same(list(remote), list(batches))


@pytest.mark.parametrize("kind", ["s3", "gs"])
def test_a_large_folder_is_whole_in_a_few_requests(kind, publish, tmp_path, request):
    for number in range(1100):
        name = f"{number % 20 or 'test tube'}/{number}.jpg" if number % 2 else f"c/{number:x}"
        write(tmp_path / "set/train" / name, picture(0) if number < 2 else b"\xff\xd8\xff")
    write(tmp_path / "set/val/c/0.jpg", picture(0))
    url, options = publish(kind)
    server = request.getfixturevalue("proxy" if kind == "s3" else "gcs")
    for split, size, most in (("train", 1100, 20), ("train", 1100, 15), ("val", 1, 22)):
        server.requests.clear()
        data = fl.open(url, split, storage_options=options)
        assert len(server.requests) < most
        assert len(data) == size
        assert data.fingerprint() == fl.open(tmp_path / "set", split).fingerprint()


def test_folder_markers(s3, prefix, tmp_path):
    write(tmp_path / "bee/0.jpg", picture(0))
    (tmp_path / "ant").mkdir()
    s3.put(tmp_path, prefix)
    for marker in ("/", "/ant/", "/bee/", "/bee_$folder$"):
        s3.fs.call_s3("put_object", Bucket="data", Key=prefix.rpartition("/")[2] + marker)
    assert_alike(fl.open(prefix, storage_options=s3.options), fl.open(tmp_path))


@pytest.mark.parametrize("format", ["tfrecord", "tar", "parquet"])
def test_an_index_costs_few_requests_once(format, s3, proxy, prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1 << 19)
    image = picture(0, size=(64, 64))

    def shard(number, count):
        path = tmp_path / f"{number}.{format}"
        if format == "tfrecord":
            write_tfrecord(path, [{"image": image, "label": n} for n in range(count)])
        elif format == "tar":
            write_tar(path, [(f"{n}.jpg", image) for n in range(count)])
        else:
            columns = {"image": [image] * count, "label": range(count)}
            write_parquet(path, columns, row_group_size=2, write_statistics=False)
        s3.put(path, f"{prefix}/{path.name}")

    def opened(most_requests):
        proxy.reset()
        data = fl.open(prefix, storage_options=proxy.options)
        assert len(proxy.requests) <= most_requests
        assert data.fingerprint() == fl.open(tmp_path).fingerprint()
        return len(data)

    for number in range(3):
        shard(number, 400)
    assert opened(45) == opened(6) == 1200
    assert proxy.sent < 200_000
    shard(1, 300)
    assert opened(45) == 1100


def test_damage_is_found_as_on_disk(s3, prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1500)
    whole = write_tfrecord(path := tmp_path / "a.tfrecord", labelled(9)).read_bytes()
    path.write_bytes(whole[:2000] + whole[2300:-50])
    remote, local = fl.open(s3.put(tmp_path, prefix), storage_options=s3.options), fl.open(tmp_path)
    causes = [
        [cause.partition("): ")[2] for cause in map(str, outcomes(d))] for d in (remote, local)
    ]
    assert causes[0] == causes[1] and any(causes[0]) and not all(causes[0])


def test_an_outage_while_opening_is_no_empty_folder(publish, proxy, tmp_path, impatient):
    classes(tmp_path / "set")
    url, options = publish("s3")
    proxy.fault = lambda request: 403 if "train%2F&" in request.target + "&" else None
    with pytest.raises(fl.errors.StorageError, match="cannot list"):
        fl.open(url, "val", storage_options=options)


@pytest.mark.parametrize("case", ["tfrecord", "compressed", "parquet", "store", "csv", "pairs"])
def test_a_failing_read_while_opening_is_no_damage(case, publish, web, tmp_path, monkeypatch):
    make, inner, arguments = CASES[case]
    make(tmp_path / "set")
    root = publish("http")[0]
    for working in itertools.count():
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / f"cache-{working}"))
        # A name of its own, since reads of the attempt before may still be on their way.
        (tmp_path / f"set-{working}").symlink_to("set")
        url, reads = f"{root}-{working}{inner}", itertools.count()
        web.allows = lambda r, n=working, reads=reads: (
            r.headers["Range"] in (None, "bytes=0-0")
            or not r.path.startswith(f"/set-{n}/")
            or next(reads) != n
        )
        try:
            fl.open(url, **arguments)
        except fl.errors.StorageError:
            continue
        assert 0 < next(reads) <= working
        break


def test_presigned_links(s3, prefix, tmp_path):
    tfrecords(tmp_path)
    s3.put(tmp_path, f"{prefix}/a b")
    names = ["train-00.tfrecord", "train-01.tfrecord"]
    signer = fsspec.filesystem("s3", **s3.options, config_kwargs={"signature_version": "s3v4"})
    links = [signer.sign(f"{prefix}/a b/{name}", 600) for name in names]
    with urllib.request.urlopen(links[0]) as reply:
        assert reply.status == 200
    assert_alike(fl.open(links), fl.open([tmp_path / name for name in names]))


def test_keys_that_reach_one_split_only(publish, proxy, tmp_path):
    classes(tmp_path / "set")
    url, options = publish("s3")
    proxy.fault = lambda request: None if re.search("train(/|%2F)", request.target) else 403
    assert len(fl.open(f"{url}/train", storage_options=options)) == 6


def test_another_machine_makes_its_own_copies(publish, tmp_path, monkeypatch):
    some_packed(tmp_path / "set")
    parquet(tmp_path / "set")
    url, options = publish("s3")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(first := tmp_path / "first"))
    both = [fl.open(f"{url}/{path}", storage_options=options) for path in ("train-*", "data/tr*")]
    expected, pickled = [list(data) for data in both], pickle.dumps(both)
    first.rename(tmp_path / "gone")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "second"))
    assert_same([list(data) for data in pickle.loads(pickled)], expected)
    assert not first.exists()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_beside_its_parent(publish, tmp_path):
    tfrecords(tmp_path / "set")
    url, options = publish("s3")
    data = fl.open(url, "train", storage_options=options)
    expected = list(data)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(list(data), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_same(list(data), expected)


def test_what_is_not_there_is_named(s3, prefix, hub, tmp_path):
    for url, options, message in (
        ("s3://absent/photos", s3.options, "there is no bucket 'absent'"),
        (prefix, s3.options, f"{prefix} does not exist$"),
        (f"{prefix}/*.tar", s3.options, "no file matches"),
        ("hf://datasets/owner/absent", hub.options, "owner/absent does not exist"),
    ):
        with pytest.raises(fl.errors.NotFoundError, match=message):
            fl.open(url, storage_options=options)
    with pytest.raises(fl.errors.ArgumentError, match="different kinds of storage"):
        fl.open([prefix, tmp_path], storage_options=s3.options)


def test_libraries_are_imported_when_needed(tmp_path):
    tfrecords(tmp_path)
    script = f"""
import sys, feedline as fl
fl.open({str(tmp_path)!r}, "train")[0]
assert not {{"fsspec", "aiohttp"}} & set(sys.modules)
sys.modules.update(s3fs=None, gcsfs=None, aiohttp=None, huggingface_hub=None, paramiko=None)
for scheme in ("s3", "gs", "http", "hf", "sftp"):
    try:
        fl.open(scheme + "://127.0.0.1/a/b")
    except fl.errors.MissingExtraError as error:
        print(str(error).split()[-1])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert printed == [f"'feedline[{extra}]'" for extra in ("s3", "gcs", "http", "hf", "sftp")]
