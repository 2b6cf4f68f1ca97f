import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_folders import images_by_row, labels, picture, write

import feedline as fl
from feedline.io.arena import Arena

NAMES = [f"{kind}/{n}.jpg" for kind in "ab" for n in range(4)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return fl.open(write(tmp_path_factory.mktemp("data"), *NAMES))


def labelled(values, **arguments):
    images = np.zeros((len(values), 1, 1), np.uint8)
    return fl.from_arrays(images, values, row=np.arange(len(values)), **arguments)


bounds = st.none() | st.integers(-10, 10)
slices = st.builds(slice, bounds, bounds, st.sampled_from([None, 2, -1]))


@given(slices, slices, slices, st.sampled_from([0, 2000, None]), st.randoms())
def test_views_behave_as_lists_do(folder, first, second, third, budget, random):
    data = (folder[first] + (folder + folder)[second] + folder[:1])[third]
    names = (NAMES[first] + (NAMES + NAMES)[second] + NAMES[:1])[third]
    data = pickle.loads(pickle.dumps(data))
    assert data.column("name") == names
    assert [data.locate(n)[-7:] for n in range(len(data))] == names
    wanted = random.choices(range(len(names)), k=12) if names else []
    arena = Arena(budget)
    while wanted:
        fetched = data.fetch(np.array(wanted), arena)
        served, wanted = [names[n] for n in wanted[: fetched.count]], wanted[fetched.count :]
        assert served
        assert images_by_row(fetched) == dict(enumerate(map(picture, served)))
        assert fetched.fields["label"].tolist() == ["ab".index(name[0]) for name in served]


def test_threads_fetch_side_by_side(folder):
    def work(seed):
        arena, indices = Arena(), np.random.default_rng(seed).integers(0, 8, (50, 6))
        return all(
            images_by_row(folder.fetch(row, arena)) == {n: files[i] for n, i in enumerate(row)}
            for row in indices
        )

    files = [picture(name) for name in NAMES]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_select(folder):
    assert folder.select([-1, 0, 0]).column("name") == [NAMES[-1], NAMES[0], NAMES[0]]
    assert folder.select(folder.column("label") == 1).column("name") == NAMES[4:]
    assert len(folder.select([])) == 0
    for bad in ([8], [-9], [0.5], [True], [[0]], 3):
        with pytest.raises(fl.FeedlineError):
            folder.select(bad)
    with pytest.raises(IndexError, match="8 is outside"):
        folder[8]
    with pytest.raises(TypeError, match="column"):
        folder["label"]


def test_nothing_handed_out_changes_the_dataset():
    data = labelled([0, 1], classes=["a", "b"])
    picks = np.array([1])
    view = data.select(picks)
    picks[0] = data.column("label")[1] = 0
    data[1]["image"][:] = 9
    data.classes.clear()
    assert (view[0]["label"], view[0]["image"].max(), view.classes) == (1, 0, ["a", "b"])


def test_what_cannot_be_joined(folder):
    floats = fl.from_arrays(np.zeros((1, 1, 1)), [0], classes=["a", "b"])
    for other, message in [
        (labelled([0], classes=["a", "c"]), "label 1 is 'b' in one and 'c'"),
        (labelled([0]), "unequal classes"),
        (fl.from_arrays([b""], classes=["a", "b"]), "only one has a label"),
        (floats, "dtype"),
    ]:
        with pytest.raises(ValueError, match=message):
            folder + other


def test_joining_files_and_pixels(folder):
    pixels = fl.from_arrays(np.ones((1, 2, 2), np.uint8), ["b"], classes=["a", "b"])
    data = folder + pixels
    assert data.spec.is_encoded
    assert (data[0]["image"], data[8]["image"].shape) == (picture(NAMES[0]), (2, 2, 1))
    wide = fl.from_arrays(np.ones((1, 2, 3), np.uint8), ["b"], classes=["a", "b"])
    assert (pixels + wide).spec.shape == (2, None, 1)


@given(st.lists(st.integers(0, 5), min_size=10, max_size=80), st.floats(0.1, 0.9), st.integers(0))
def test_a_split_is_stratified_and_loses_nothing(values, fraction, seed):
    train, val = labelled(values).split(fraction, seed)
    assert len(val) == round(fraction * len(values))
    assert sorted([*train.column("row"), *val.column("row")]) == list(range(len(values)))
    shares = np.bincount(values, minlength=6) * len(val) / len(values)
    assert np.abs(np.bincount(val.column("label"), minlength=6) - shares).max() <= 1


def test_a_split_follows_its_seed():
    data = labelled(np.arange(100) / 7)
    rows = [data.split(0.2, seed)[1].column("row").tolist() for seed in (0, 0, 1)]
    assert rows[0] == rows[1] != rows[2]
    for arguments in ({"fraction": 20}, {"fraction": 0.001}, {"fraction": 0.2, "stratify": True}):
        with pytest.raises(ValueError):
            data.split(**arguments)


def test_class_names_follow_a_label_offset():
    data = labelled([0, 1], classes=["a", "b"]).with_label_offset(1)
    assert (labels(data), data[1]["label"], data.classes) == ([1, 2], 2, ["unused", "a", "b"])
    assert data.with_label_offset(-1).classes == ["a", "b"]
    one_based = labelled([1, 2], classes=["a", "b"])
    assert one_based.with_label_offset(-1).classes == ["a", "b"]
    assert one_based[:1].with_label_offset(-1).classes == ["a", "b"]


def test_label_noise():
    clean = np.arange(20_000) % 4 + 1
    data = labelled(clean)
    noisy = data.with_label_noise(0.4, seed=3)
    changed = noisy.column("label") != clean
    # A draw may hit the true class, so the rate is 0.4 * 3/4 and not 0.4.
    assert changed.mean() == pytest.approx(0.3, abs=0.012)
    assert np.bincount(noisy.column("label")[changed])[1:] == pytest.approx([1500] * 4, rel=0.1)
    assert noisy.fetch(np.arange(50), Arena()).fields["label"].tolist() == labels(noisy)[:50]
    assert labels(noisy) == labels(data.with_label_noise(0.4, seed=3))
    assert labels(noisy) != labels(data.with_label_noise(0.4, seed=4))
    assert labels(data.with_label_noise(0)) == labels(data) == clean.tolist()
    assert labels(labelled([-1, -1, 2]).with_label_noise(1)) == [-1, -1, 2]
    with pytest.raises(ValueError, match="up to 1"):
        data.with_label_noise(1.5)


def test_every_view_has_its_own_fingerprint(folder):
    views = [folder, folder[1:], folder[::-1], folder + folder, folder.with_label_offset(1)]
    views += [folder.with_label_noise(1), *folder.split(0.5)]
    assert len({view.fingerprint() for view in views}) == len(views)
    assert folder[1:].fingerprint() == folder.select(range(1, 8)).fingerprint()


@pytest.mark.parametrize("batch_size", [1, 4, 16])
def test_joined_labels_have_one_dtype_in_every_batch(batch_size):
    images = np.zeros((8, 4, 4, 3), np.uint8)
    data = fl.from_arrays(images, np.arange(8)) + fl.from_arrays(images[:2], [0.5, 1.5])
    labels = [batch["label"] for batch in fl.Loader(data, batch_size=batch_size, prefetch=0)]
    assert {column.dtype for column in labels} == {data.column("label").dtype}
    assert np.concatenate(labels).tolist() == [*range(8), 0.5, 1.5]


def test_an_offset_moves_the_labels_of_boxes():
    boxes = [np.tile(np.float32([0, 0, 1, 1]), (count, 1)) for count in (2, 0, 1)]
    images, labels = np.zeros((3, 4, 4, 3), np.uint8), [[0, 1], [], [1]]
    data = fl.from_arrays(image=images, boxes=boxes, box_labels=labels).with_label_offset(1)
    assert [own.tolist() for own in data.column("box_labels")] == [[1, 2], [], [2]]
    assert fl.Loader(data, batch_size=1).peek()["box_labels"].tolist() == [[1, 2]]
