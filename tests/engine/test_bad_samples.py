import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import contents, images_by_index, indices
from pictures import jpegs

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore::feedline.DataWarning")

FILES = jpegs(16)
PIPELINE = fl.Pipeline(fl.Decode(), fl.RandomResizedCrop(8))
DAMAGE = [b"", b"<html>", FILES[0][:200]]


def loader_with(bad, **options):
    files = [DAMAGE[i % 3] if i in bad else file for i, file in enumerate(FILES)]
    data = fl.from_arrays(files, label=np.arange(1, 17))
    return fl.Loader(data, PIPELINE, **{"batch_size": 4, "on_error": "skip"} | options)


@pytest.mark.parametrize("bad", [{9}, {8, 9, 10, 11}])
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_an_error_comes_with_its_batch_and_leaves_the_state_before_it(bad, last):
    loader, seen = loader_with(bad, on_error="raise", last=last), []
    with pytest.raises(fl.SampleError, match=rf'(?s)sample {min(bad)} .*on_error="skip"'):
        seen.extend(loader)
    assert indices(seen) == list(range(8))
    again = loader_with(bad, last=last)
    again.load_state_dict(loader.state_dict())
    assert len(list(again)) == 2


def test_an_error_names_the_file(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(FILES[0][:-300])
    loader = fl.Loader(fl.open(tmp_path), fl.Pipeline(fl.Decode(), fl.Resize((8, 8))), batch_size=1)
    with pytest.raises(fl.SampleError, match=r"cut\.jpg\): \w+"):
        loader.peek()


@settings(max_examples=40)
@given(
    st.sets(st.integers(0, 15), max_size=9),
    st.integers(1, 5),
    st.integers(1, 3),
    st.sampled_from(["keep", "drop", "pad"]),
)
def test_skipping_keeps_ranks_in_step_and_other_samples_as_they_are(bad, batch_size, world, last):
    states = []
    for rank in range(world):
        options = {"batch_size": batch_size, "last": last, "shard": (rank, world), "shuffle": True}
        loader = loader_with(bad, threads=3, **options)
        batches = list(loader)
        assert contents(batches) == contents(loader_with(bad, threads=1, **options))
        assert loader.stats()["samples"] == len(indices(batches))
        states.append(loader.state_dict())
        for batch, clean in zip(batches, loader_with((), **options), strict=True):
            good = ~np.isin(clean["index"], list(bad))
            for name in clean:
                assert np.array_equal(
                    batch[name][... if last == "keep" else good], clean[name][good]
                )
                assert last != "pad" or name == "index" or not batch[name][~good].any()
            if last == "pad":
                assert (batch["index"][~good] == 16).all()
            if last == "drop":
                assert not bad & set(batch["index"])
                assert np.array_equal(batch["label"], batch["index"] + 1)
    assert all(state == states[0] for state in states)


def test_a_substitute_does_not_depend_on_batch_size_and_is_no_copy():
    small, large = (list(loader_with({3}, last="drop", batch_size=size)) for size in (2, 16))
    assert indices(small) == indices(large)
    stand_in = large[0]["index"][3]
    assert np.array_equal(small[1]["image"][1], large[0]["image"][3])
    assert large[0]["image"][3].tobytes() != images_by_index(loader_with(()))[stand_in]


@pytest.mark.parametrize("sampling", [{"order": range(4)}, {"weights": [1] * 4 + [0] * 12}])
def test_a_substitute_is_never_a_sample_that_was_left_out(sampling):
    assert set(indices(loader_with({0, 1}, last="drop", epochs=5, **sampling))) == {2, 3}


def test_each_bad_sample_is_reported_and_counted_once():
    loader = loader_with({2, 13}, epochs=3, max_errors=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader.peek()
        assert not caught
        list(loader)
    assert [str(w.message).split(" (")[0] for w in caught] == [
        "skipped sample 2",
        "skipped sample 13",
    ]
    assert {w.filename for w in caught} == {__file__}
    assert loader.stats()["skipped"] == 2 and list(loader.stats()["bad_samples"]) == [2, 13]


@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_max_errors_stops_the_run(last):
    with pytest.raises(fl.SampleError, match=r"max_errors=2.*sample 13"):
        list(loader_with({2, 5, 13}, max_errors=2, last=last))


@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_data_that_is_all_bad_is_an_error(last):
    with pytest.raises(fl.SampleError, match="all bad"):
        list(loader_with(range(16), last=last))


def test_a_fault_in_a_users_function_is_not_skipped():
    pipeline = fl.Pipeline(fl.Decode(), fl.Map(lambda image: 1 / 0))
    with pytest.raises(fl.FeedlineError, match=r"sample 0 .*ZeroDivisionError"):
        list(fl.Loader(fl.from_arrays(FILES), pipeline, batch_size=4, on_error="skip"))


def test_a_skipped_sample_leaves_the_text_of_each_view():
    def named(sample):
        return {"text": f"sample {sample['index']}"}

    first, second = jpegs(2)
    views = fl.Views(2, fl.Resize((4, 4)), fl.Map(named, input="sample"))
    data, pipeline = fl.from_arrays([first, b"damaged", second]), fl.Pipeline(fl.Decode(), views)
    with pytest.warns(fl.DataWarning):
        (batch,) = fl.Loader(data, pipeline, batch_size=3, on_error="skip")
    assert batch["text"] == [["sample 0", "sample 2"]] * 2
