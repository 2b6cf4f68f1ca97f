import copy
import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import AUGMENT, contents, images_by_index, indices, loader_of
from pictures import jpegs

import feedline as fl
from feedline.errors import ClosedError, StateError

LASTS = st.sampled_from(["keep", "drop", "pad"])
SAMPLINGS = st.sampled_from(
    [
        {},
        {"shuffle": False},
        {"repeats": 3},
        {"weights": "balanced"},
        {"steps_per_epoch": 9},
        {"shuffle": fl.BlockShuffle(3, 2)},
        {"order": lambda epoch: np.arange(epoch, epoch + 15) % 12},
    ]
)


def state_after(steps, **options):
    loader = loader_of(**options)
    list(islice(loader, steps))
    return json.loads(json.dumps(loader.state_dict()))


def resumed(state, **options):
    loader = loader_of(**options)
    loader.load_state_dict(state)
    return loader


def epoch(number, **options):
    loader = loader_of(**options)
    loader.set_epoch(number)
    return contents(loader)


@settings(max_examples=40)
@given(st.integers(12, 40), st.integers(1, 4), st.integers(1, 3), LASTS, SAMPLINGS, st.data())
def test_a_resumed_run_is_the_unbroken_one(count, batch_size, world, last, sampling, data):
    shard = (data.draw(st.integers(0, world - 1)), world)
    options = dict(count=count, batch_size=batch_size, last=last, shard=shard, **sampling)
    unbroken = contents(loader_of(epochs=3, **options))
    done = data.draw(st.integers(0, len(unbroken) // 3))
    loader = resumed(state_after(done, **options), threads=2, **options)
    rest = [batch for _ in range(loader.epoch, 3) for batch in loader]
    assert contents(rest) == unbroken[done:]


@pytest.mark.parametrize("done", [0, 3, 5, 6, 7])
def test_the_next_two_epochs_after_a_resume_are_whole(done):
    loader = resumed(state_after(done))
    if done < 6:
        assert contents(loader) == epoch(0)[done:]
    assert [contents(loader), contents(loader)] == [epoch(1), epoch(2)]


@pytest.mark.parametrize("done", range(1, 7))
def test_a_script_that_saved_its_own_epoch_number_repeats_no_batch(done):
    loader, rest = resumed(state_after(done)), []
    for number in (0, 1):
        loader.set_epoch(number)
        rest += contents(loader)
    assert rest == (epoch(0) + epoch(1))[done:]


@settings(max_examples=40)
@given(st.integers(9, 60), *[st.integers(1, 4)] * 4, st.sampled_from(["keep", "pad"]), st.data())
def test_the_rest_comes_once_on_another_world(count, size, world, new_size, new_world, last, data):
    options = {"count": count, "last": last}
    before = [loader_of(batch_size=size, shard=(r, world), **options) for r in range(world)]
    done = data.draw(st.integers(0, len(before[0]) - 1))
    seen = [batch for loader in before for batch in islice(loader, done)]
    state = before[0].state_dict()
    assert all(loader.state_dict() == state for loader in before)
    after = [
        list(resumed(state, batch_size=new_size, shard=(rank, new_world), **options))
        for rank in range(new_world)
    ]
    assert len(set(map(len, after))) == 1
    seen += [batch for rank in after for batch in rank]
    assert sorted(indices(seen)) == list(range(count))
    assert images_by_index(loader_of(count)).items() <= images_by_index(seen).items()


def test_a_restored_position_that_leaves_no_full_step_ends_its_epoch():
    options = {"batch_size": 8, "last": "drop"}
    loader = resumed(state_after(4), **options)
    assert contents([loader.peek()]) == epoch(1, **options)[:1]
    assert list(loader) == []
    assert contents(loader) == epoch(1, **options)
    assert contents(resumed(state_after(4), epochs=2, **options)) == epoch(1, **options)


@pytest.mark.parametrize("done", [2, 6, 8, 12, 17])
def test_a_pass_of_several_epochs_ends_where_it_would_have(done):
    loader = resumed(state_after(done, epochs=3), epochs=3)
    assert len(loader) == 18
    assert contents(loader) == epoch(0, epochs=3)[done:]
    assert contents(loader) == epoch(3, epochs=3)


def test_an_endless_pass_resumes():
    loader = resumed(state_after(15, epochs=None), epochs=None)
    assert contents(islice(loader, 9)) == epoch(0, epochs=4)[15:]
    assert contents(resumed(state_after(15, epochs=None))) == epoch(2)[3:]


def test_probing_and_setting_the_same_epoch_keep_a_restored_position():
    state = state_after(2)
    loader = resumed(state)
    iter(loader)
    batches = iter(loader)
    loader.sampler.set_epoch(0)
    loader.set_epoch(0)
    assert contents([loader.peek()]) == epoch(0)[2:3]
    assert loader.state_dict() == state and len(loader) == 6
    assert contents(batches) == epoch(0)[2:]


def test_a_restored_position_is_gone_once_used_or_left():
    used, left = resumed(state_after(2)), resumed(state_after(2))
    next(iter(used))
    left.set_epoch(1)
    for loader in (used, left):
        loader.set_epoch(0)
        assert contents(loader) == epoch(0)


def test_loading_a_state_ends_the_pass_under_way():
    loader = loader_of()
    batches = iter(loader)
    next(batches)
    loader.load_state_dict(state_after(4))
    with pytest.raises(ClosedError, match="Start a new one"):
        next(batches)
    assert contents(loader) == epoch(0)[4:]


def test_resuming_reads_no_earlier_sample():
    seen = []
    spy = fl.Map(lambda sample: seen.append(sample["index"]) or {}, input="sample")
    state = state_after(4, pipeline=spy)
    seen.clear()
    rest = indices(resumed(state, pipeline=spy))
    assert seen == rest and len(rest) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 1 here and 0 in the state"),
        ({"count": 23}, "data has 23 samples here and 22 in the state"),
        ({"data_seed": 1}, "data has as many samples"),
        ({"shuffle": False}, "shuffle=False.*shuffle=True"),
        ({"repeats": 2}, "repeats=2"),
        ({"weights": "balanced"}, "weights"),
        ({"order": range(22)}, "order"),
        ({"pipeline": [fl.RandomCrop(5, padding=2)]}, r"step 1 is RandomCrop\(.*5.*other argum"),
        ({"pipeline": AUGMENT.steps[:1]}, "step 2 is missing here and RandomHorizontalFlip in"),
        ({"pipeline": [AUGMENT, fl.Resize(3)]}, "step 3 is Resize.* here and missing in"),
    ],
)
def test_the_state_of_another_loader_is_refused_by_name(change, message):
    loader = loader_of(**change)
    with pytest.raises(StateError, match=message):
        loader.load_state_dict(state_after(2))
    assert loader.state_dict()["position"] == 0
    loader.load_state_dict(state_after(2), strict=False)
    assert len(list(loader)) == 4


def test_a_position_past_the_end_of_smaller_data_ends_the_epoch():
    loader = loader_of(8)
    loader.load_state_dict(state_after(5), strict=False)
    assert [len(list(loader)), len(list(loader))] == [0, 2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {"loader": state}, "the dict that state_dict gave.*loader"),
        (lambda state: None, "NoneType"),
        (lambda state: state | {"version": 99}, "version 99"),
        (lambda state: state | {"position": -1}, "damaged.*position"),
        (lambda state: state | {"epoch": "one"}, "damaged.*epoch"),
    ],
)
def test_what_is_no_state_is_refused_even_when_not_strict(damage, message):
    with pytest.raises(StateError, match=message):
        loader_of().load_state_dict(damage(state_after(2)), strict=False)


def test_moving_the_data_is_no_difference(tmp_path):
    (tmp_path / "here/cats").mkdir(parents=True)
    for number, file in enumerate(jpegs(6)):
        (tmp_path / f"here/cats/{number}.jpg").write_bytes(file)
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    here, there = (
        fl.Loader(fl.open(tmp_path / name), fl.recipes.imagenet(train=True), batch_size=2)
        for name in ("here", "there")
    )
    batches = iter(here)
    next(batches)
    there.load_state_dict(here.state_dict())
    text = json.dumps(here.state_dict())
    assert len(text) < 400 and "/" not in text
    assert contents(there) == contents(batches)


def scaled(image, by=1, table=None):
    return image * by


def test_fingerprints_follow_arguments_but_not_paths_or_counters():
    def of(*steps):
        return loader_of(pipeline=steps).state_dict()["pipeline"]

    def partial(**arguments):
        return of(fl.Map(functools.partial(scaled, **arguments)))

    class Counting:
        def __init__(self, calls):
            self.calls = calls

        def __call__(self, image):
            return image

    assert partial(by=2) != partial(by=3)
    assert partial(table="/here/table.txt") == partial(table="/there/table.txt")
    assert of(fl.Map(Counting(0))) == of(fl.Map(Counting(9))) != of(fl.Map(scaled))
    assert of(fl.Views(2, fl.CenterCrop(3))) != of(fl.Views(2, fl.CenterCrop(4)))
    assert of(fl.Normalize(0.5, 0.25)) != of(fl.Normalize(0.5, 0.2500001))


def test_another_process_has_the_same_state():
    script = """
import feedline as fl, numbered
steps = fl.Map(lambda image: image), fl.Views(2, numbered.AUGMENT)
print(numbered.loader_of(pipeline=steps, weights="balanced").state_dict())"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=environment | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second and b"Views:" in first


def test_replace_goes_on_with_other_sizes_and_its_state_resumes():
    small = loader_of()
    small.set_epoch(3)
    seen = list(islice(small, 2))
    changes = {"pipeline": fl.RandomCrop(5), "batch_size": 3}
    large = small.replace(**changes)
    large.set_epoch(3)
    seen.append(next(iter(large)))
    assert seen[-1]["image"].shape == (3, 5, 5, 3)
    with pytest.raises(StateError, match="after replace"):
        resumed(large.state_dict())
    seen += resumed(large.state_dict(), **changes)
    small.set_epoch(3)
    assert indices(seen) == indices(small)


def test_replace_between_epochs_keeps_the_other_arguments():
    loader = loader_of(last="pad", seed=5)
    list(loader)
    assert contents(loader.replace(batch_size=5)) == epoch(1, last="pad", seed=5, batch_size=5)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_stands_where_the_original_does_and_moves_alone(clone):
    loader = resumed(state_after(2))
    assert contents(clone(loader)) == epoch(0)[2:]
    batches = iter(loader)
    next(batches)
    twin = clone(loader)
    assert twin.state_dict() == loader.state_dict() == state_after(3)
    twin.sampler.set_epoch(4)
    assert contents(twin) == epoch(4)
    assert contents(loader) == epoch(1)
