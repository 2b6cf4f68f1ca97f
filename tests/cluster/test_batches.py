"""Whatever a loader does on threads, it does on actors, bit for bit."""

import pickle
import sys
import threading

import numpy as np
import pytest
import ray
from clusters import eventually
from numbered import AUGMENT, numbered
from pictures import jpegs, noise, pngs_with_16_bits
from storing import TRAIN, assert_same, image_folder

import feedline as fl
from feedline.cli.common import named_pipeline
from feedline.errors import ArgumentError, ClusterError, StepError

pytestmark = pytest.mark.usefixtures("warm_actors")

NORMALIZE = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
CROP = [fl.Decode(), fl.RandomResizedCrop(24)]
DEFAULTS = {"batch_size": 5, "shuffle": True, "seed": 3}


def pair(data, pipeline, **options):
    options = DEFAULTS | options
    return fl.Loader(data, pipeline, **options), fl.Loader(
        data, pipeline, executor="ray", **options
    )


def same_on_ray(data, pipeline, **options):
    """Compares two epochs, and gives the statistics."""
    local, remote = pair(data, pipeline, **options)
    with remote:
        for _ in range(2):
            assert_same(list(remote), list(local))
        assert remote.state_dict() == local.state_dict()
        counts = ("samples", "batches", "skipped", "bad_samples")
        assert [remote.stats()[key] for key in counts] == [local.stats()[key] for key in counts]
        return remote.stats()


def bytes_a_sample(stats):
    return stats["cluster"]["bytes_received"] / stats["cluster"]["samples_received"]


@pytest.fixture
def spoilt():
    files = jpegs(23)
    files[4], files[11] = files[4][:200], b"no image"
    return fl.from_arrays(files, np.arange(23) % 3)


SCALED = {
    "normalize": [*CROP, NORMALIZE],
    "rescale": [*CROP, fl.Rescale(-1, 1)],
    "two steps": [*CROP, fl.ToDtype("float32", scale=True), NORMALIZE],
    "rounded twice": [*CROP, fl.ToDtype("float16", scale=True), NORMALIZE],
    "one-hot": [*CROP, NORMALIZE, fl.OneHot()],
    "views": [fl.Decode(), fl.Views([[fl.Resize((24, 12))], [fl.Resize((12, 24))]]), NORMALIZE],
    "stacked": [
        fl.Decode(),
        fl.Views(2, fl.RandomResizedCrop((12, 24)), stack="channels"),
        NORMALIZE,
    ],
}
FORMS = {
    "plain": {},
    "padded": {"last": "pad", "layout": "NCHW", "dtype": "bfloat16"},
    "half": {"last": "drop", "dtype": "float16"},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SCALED)
def test_batches_travel_as_bytes_and_end_with_the_same_bits(photos, name, form):
    stats = same_on_ray(photos, SCALED[name], **FORMS[form])
    assert 24 * 24 * 3 < bytes_a_sample(stats) < 24 * 24 * 3 * 1.2


@pytest.mark.parametrize("every", [1, 7], ids=["all", "some"])
@pytest.mark.parametrize("name", SCALED)
def test_images_of_16_bits_keep_their_depth(name, every):
    data = fl.from_arrays(pngs_with_16_bits(23, every), np.arange(23) % 3, classes=list("abc"))
    for form in FORMS.values():
        same_on_ray(data, SCALED[name], **form)


def test_16_bit_files_arrive_with_more_than_256_levels():
    data = fl.from_arrays(pngs_with_16_bits(5))
    with fl.Loader(data, [fl.Decode(), NORMALIZE], batch_size=5, executor="ray") as loader:
        assert len(np.unique(loader.peek()["image"][..., 0])) > 4000


UNSCALED = {
    "bytes": CROP,
    "erasing": [*CROP, NORMALIZE, fl.RandomErasing(0.9)],
    "mixing": [*CROP, NORMALIZE, fl.RandomChoice([fl.MixUp(), fl.CutMix()])],
    "policy": [*CROP, fl.RandAugment(), fl.ColorJitter(0.4, 0.4), fl.Standardize()],
    "lambda": [*CROP, fl.Map(lambda x, rng: x // int(rng.integers(1, 5)), rng=True), NORMALIZE],
    "fields": [*CROP, fl.Map(lambda s: {"tag": str(s["index"]), "row": np.ones(3)}, "sample")],
    "whole batch": [*CROP, fl.MapBatch(lambda batch: {**batch, "image": batch["image"][:, ::-1]})],
}


@pytest.mark.parametrize("name", UNSCALED)
def test_other_pipelines(photos, name):
    same_on_ray(photos, UNSCALED[name], last="pad")


def test_masks_and_boxes_in_views():
    images = [noise(20 + n, 30, seed=n) for n in range(11)]
    boxes = [
        np.array([[0.1, 0.2, 0.6, 0.9]] * (n % 3), np.float32).reshape(-1, 4) for n in range(11)
    ]
    data = fl.from_arrays(images, mask=[image[..., 0] % 4 for image in images], boxes=boxes)
    views = fl.Views(2, fl.RandomResizedCrop(12), fl.RandomHorizontalFlip())
    same_on_ray(data, [views, NORMALIZE], last="pad", layout="NCHW")


@pytest.mark.parametrize(
    "options",
    [
        {"weights": [0, 1, 5] * 40},
        {"weights": "balanced", "repeats": 2},
        {"shard": (2, 3), "last": "pad"},
        {"shard": (2, 3), "batch_size": 39},
        {"steps_per_epoch": 30, "epochs": 2},
        {"order": lambda epoch: np.arange(50) + epoch, "shuffle": False},
        {"prefetch": 0},
        {"prefetch": 5, "threads": 1},
    ],
    ids=lambda options: "-".join(options),
)
def test_orders_and_paces(options):
    same_on_ray(numbered(120), [AUGMENT, NORMALIZE], **options)


def test_a_rank_whose_last_batch_is_empty():
    same_on_ray(numbered(4), [AUGMENT, NORMALIZE], shard=(2, 3), batch_size=1)


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_bad_samples_are_skipped_alike(spoilt, last):
    weights = np.arange(23) % 2 + (np.arange(23) == 4) * 3
    assert same_on_ray(spoilt, TRAIN, on_error="skip", last=last, weights=weights)["skipped"] == 2


def test_torch_tensors(photos):
    local, remote = pair(photos, TRAIN, framework="torch", fields=("image", "label"))
    for found, expected in zip(remote, local, strict=True):
        assert_same([t.numpy() for t in found], [t.numpy() for t in expected])


def test_a_function_from_a_named_file(photos, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import feedline as fl\nLEVEL = 100\ndef dim(x): return x.clip(0, LEVEL)\n"
        "steps = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)), fl.Map(dim))"
    )
    same_on_ray(photos, named_pipeline(f"{tmp_path}/mine.py:steps"))


def test_mixing_is_switched_within_a_pass(photos):
    def run(loader):
        for step, batch in enumerate(loader):
            loader.mixup_enabled = step % 2
            yield batch

    local, remote = pair(photos, UNSCALED["mixing"])
    assert_same(list(run(remote)), list(run(local)))


@pytest.mark.parametrize("cache", ["memory", "after-2", "index", "auto"])
def test_caches_change_no_bit(photos, tmp_path, cache):
    same_on_ray(photos, TRAIN, cache=cache, cache_dir=tmp_path)


def test_actors_on_one_machine_share_a_disk_cache(photos, tmp_path):
    loader = fl.Loader(
        photos, TRAIN, batch_size=5, cache="after-2", cache_dir=tmp_path, executor="ray"
    )
    assert f"in {tmp_path}" in loader.explain()
    list(loader), list(loader)
    assert loader.stats()["cache_hits"] == len(photos)
    (file,) = [path for path in (tmp_path / "samples").iterdir() if not path.suffix]
    assert loader.cache_bytes == file.stat().st_size


def test_peek_resume_and_copies(photos):
    local, remote = pair(photos, TRAIN)
    expected = list(local)
    assert_same(remote.peek(), expected[0])
    assert_same(next(iter(remote)), expected[0])
    for resumed in pair(photos, TRAIN):
        resumed.load_state_dict(remote.state_dict())
        assert_same(list(pickle.loads(pickle.dumps(resumed))), expected[1:])
    assert_same(list(remote.replace(pipeline=TRAIN)), expected[1:])


def test_explain_and_stats(photos):
    _, loader = pair(photos, TRAIN)
    assert "Ray actors, which start with the first batch" in loader.explain()
    list(loader)
    assert "made on 2 Ray actors of 1 thread" in loader.explain()
    assert "leave the actors as uint8, and this process runs step 5 Norm" in loader.explain()
    stats = loader.stats()
    assert stats["stage_seconds"]["execute"] > 0 and stats["cluster"]["cpu_seconds"] > 0
    assert (stats["cluster"]["threads"], stats["cluster"]["samples_received"]) == (2, 23)


def test_batches_belong_to_the_caller_and_leave_the_object_store(warm_actors):
    """Twice as much as all three nodes' stores hold."""
    data = fl.from_arrays(noise(500, 500)[None], [7]).select([0] * 640)
    pipeline = fl.Map(lambda sample: {"big": np.zeros(40_000, np.uint8)}, "sample")
    batches = list(fl.Loader(data, pipeline, batch_size=4, executor="ray"))
    for number, batch in enumerate(batches):
        for array in batch.values():
            array.flat[0] = number
    assert [batch["image"].flat[0] for batch in batches] == list(range(160))
    eventually(lambda: ray.available_resources()["object_store_memory"] > 230 << 20)


def test_work_in_flight_is_bounded(photos, tmp_path):
    def note(sample):
        (tmp_path / str(sample["index"])).touch()
        return sample

    loader = fl.Loader(
        photos, [*CROP, fl.Map(note, "sample")], batch_size=1, prefetch=3, executor="ray"
    )
    batches = iter(loader)
    next(batches)
    eventually(lambda: len(list(tmp_path.iterdir())) >= 4)
    threading.Event().wait(0.5)
    assert sorted(path.name for path in tmp_path.iterdir()) == list("0123")


def test_data_is_sent_once_to_each_actor(tmp_path):
    def arrive():
        with (tmp_path / "arrivals").open("a") as file:
            file.write("x")
        return [(noise(6, 6), 1)] * 200

    class Counted(list):
        def __reduce__(self):
            return arrive, ()

    loader = fl.Loader(fl.from_sequence(Counted(arrive())), batch_size=4, executor="ray")
    assert len(list(loader) + list(loader)) == 100
    assert len((tmp_path / "arrivals").read_text()) in (2, 3)


def failure_of(loader):
    batches = []
    with pytest.raises(fl.FeedlineError) as caught:
        batches.extend(loader)
    return batches, caught.value


def test_errors_are_those_of_a_local_run(photos, spoilt):
    def fail(sample):
        return {12: None}[sample["index"] + 1] if sample["index"] == 12 else sample

    for data, pipeline in [
        (spoilt, TRAIN),
        (photos, [fl.Decode(), fl.Resize(9), fl.Map(lambda x: x[None, None])]),
        (photos, [*CROP, fl.Map(fail, "sample")]),
    ]:
        (before, expected), (found, error) = map(failure_of, pair(data, pipeline, threads=1))
        assert_same(found, before)
        assert (type(error), str(error)) == (type(expected), str(expected))
    assert type(error) is StepError and repr(error.__cause__) == "KeyError(13)"
    assert "in fail" in error.__cause__.__notes__[0]


def test_a_cause_that_cannot_be_unpickled_is_described(photos):
    def fail(image):
        class Picky(Exception):
            def __init__(self, first, second):
                super().__init__(f"{first} {second}")

        raise Picky("too", "dark")

    _, error = failure_of(pair(photos, [*CROP, fl.Map(fail)])[1])
    assert type(error) is StepError and str(error.__cause__) == "Picky: too dark"


def test_a_pipeline_that_cannot_travel(photos, tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(ArgumentError, match=r"cannot be pickled.*lock"):
        pair(photos, [*CROP, fl.Map(lambda image: lock and image)])[1].peek()

    (tmp_path / "only_here.py").write_text("def same(image): return image")
    monkeypatch.syspath_prepend(tmp_path)
    function = __import__("only_here").same
    sys.path.remove(str(tmp_path))
    with pytest.raises(
        ClusterError, match=r"worker on .* cannot load .*No module named 'only_here'"
    ):
        pair(photos, [*CROP, fl.Map(function)])[1].peek()


def test_a_module_from_a_folder_that_the_program_put_on_its_path(photos, tmp_path, monkeypatch):
    (tmp_path / "put_on_path.py").write_text("def halve(image): return image // 2")
    monkeypatch.syspath_prepend(tmp_path)
    same_on_ray(photos, [*CROP, fl.Map(__import__("put_on_path").halve)])


def test_workers_that_see_no_data_or_other_data(warm_actors, tmp_path, monkeypatch):
    """This path leads each process to its own working folder, as if each had its own disk."""
    monkeypatch.chdir(tmp_path)
    image_folder(tmp_path / "own")
    data, theirs = fl.open("/proc/self/cwd/own"), warm_actors.folder / "own"
    local, loader = pair(data, TRAIN, on_error="skip")
    with pytest.raises(ClusterError, match=r"worker on .* cannot see the data: .*cwd/own"):
        loader.peek()

    image_folder(theirs)
    first = (theirs / "ant/000.jpg").read_bytes()
    (theirs / "ant/000.jpg").write_bytes(jpegs(1, seed=9)[0])
    with pytest.raises(ClusterError, match=r"sees other data .* sample 0 .*ant/000\.jpg"):
        loader.peek()

    (theirs / "ant/000.jpg").write_bytes(first)
    assert_same(list(loader), list(local))
    (theirs / "ant/001.jpg").unlink()
    with pytest.raises(ClusterError, match=r"cannot see the data: sample 1 .*No such file"):
        list(loader)
