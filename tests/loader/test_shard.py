import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import images_by_index, indices, loader_of

from feedline.errors import ArgumentError


@pytest.fixture
def environment(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@settings(max_examples=40)
@given(st.integers(1, 70), st.integers(1, 6), st.integers(1, 6), st.sampled_from(["keep", "pad"]))
def test_ranks_take_equal_steps_and_each_sample_once(count, batch_size, world, last):
    options = {"batch_size": batch_size, "last": last}
    loaders = [loader_of(count, shard=(rank, world), **options) for rank in range(world)]
    ranks = [list(loader) for loader in loaders]
    (steps,) = {*map(len, ranks), *map(len, loaders)}
    assert steps == -(-count // (batch_size * world))
    batches = [batch for rank in ranks for batch in rank]
    assert sorted(indices(batches)) == list(range(count))
    assert all(len(batch["index"]) <= batch_size for batch in batches)
    assert all(batch["image"].shape[1:] == (4, 4, 3) for batch in batches)
    if count >= steps * world:
        assert all(indices([batch]) for batch in batches)
    assert images_by_index(loader_of(count)).items() <= images_by_index(batches).items()


@settings(max_examples=40)
@given(st.integers(16, 70), st.integers(1, 4), st.integers(1, 4))
def test_dropping_gives_full_batches_and_no_sample_twice(count, batch_size, world):
    options = {"batch_size": batch_size, "last": "drop"}
    ranks = [list(loader_of(count, shard=(rank, world), **options)) for rank in range(world)]
    assert set(map(len, ranks)) == {count // (batch_size * world)}
    seen = [index for rank in ranks for index in indices(rank)]
    assert len(set(seen)) == len(seen) == count - count % (batch_size * world)


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": 1, "WORLD_SIZE": 3},
        {"RANK": 1, "WORLD_SIZE": 3, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2},
        {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 3},
        {"PMI_RANK": 1, "PMI_SIZE": 3},
        {"SLURM_JOB_ID": 7, "SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 3, "SLURM_NTASKS": 8},
    ],
)
def test_auto_reads_a_job_that_starts_after_the_loader_was_built(environment, variables):
    loader = loader_of(shard="auto")
    assert len(loader) == 6
    environment(**variables)
    assert len(loader) == 2
    assert indices(loader) == indices(loader_of(shard=(1, 3)))


def test_auto_keeps_what_its_first_use_found_and_a_pickled_copy_looks_again(environment):
    environment(RANK=0, WORLD_SIZE=4)
    loader = loader_of(shard="auto")
    environment(RANK=0, WORLD_SIZE=2)
    assert len(loader) == 3
    environment(RANK=2, WORLD_SIZE=3)
    assert indices(pickle.loads(pickle.dumps(loader))) == indices(loader_of(shard=(2, 3)))
    assert indices(loader) == indices(loader_of(shard=(0, 2)))


def test_a_slurm_batch_script_is_one_process(environment):
    environment(SLURM_JOB_ID=7, SLURM_PROCID=0, SLURM_NTASKS=8)
    assert len(loader_of()) == len(loader_of(shard="auto")) == 6


def test_leaving_shard_out_in_a_job_explains_the_choice(environment):
    early = loader_of()
    environment(RANK=0, WORLD_SIZE=2)
    for use in (loader_of, early.peek, lambda: len(early), lambda: next(iter(early))):
        with pytest.raises(ArgumentError, match=r'one of 2 .*WORLD_SIZE.*"auto".*False'):
            use()
    assert sorted(indices(loader_of(shard=False))) == list(range(22))


def test_a_world_without_a_rank_is_refused(environment):
    environment(WORLD_SIZE=2)
    with pytest.raises(ArgumentError, match="no rank"):
        len(loader_of(shard="auto"))


@pytest.mark.parametrize("shard", [True, "yes", 2, (2, 2), (-1, 2), (0, 0), (0, 1, 2)])
def test_bad_shards_are_refused(shard):
    with pytest.raises(ArgumentError, match=r"shard|rank|world"):
        loader_of(shard=shard)


def test_auto_imports_no_framework():
    script = """
import sys, numpy, feedline as fl
list(fl.Loader(fl.from_arrays(numpy.zeros((2, 2, 2, 3), "uint8")), batch_size=1, shard="auto"))
print({"torch", "jax", "tensorflow"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
