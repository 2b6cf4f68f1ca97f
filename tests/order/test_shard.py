import json
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import images_by_index, indices, loader_of

from feedline.errors import ArgumentError, ClosedError


@pytest.fixture
def environment(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


def tf_config(kind, **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}})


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
        {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 3, "SLURM_PTY_PORT": 4000},
        {"MV2_COMM_WORLD_RANK": 1, "MV2_COMM_WORLD_SIZE": 3},
        {"TF_CONFIG": tf_config("worker", chief=["a:1"], worker=["b:1", "c:1"])},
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


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 8},
        {"SLURM_NTASKS": 8, "SLURM_NTASKS_PER_NODE": 8},
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 1, "SLURM_PTY_PORT": 4000},
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 1, "SLURM_STEP_NUM_TASKS": 8, "SLURM_ARRAY_TASK_ID": 3},
        {"TF_CONFIG": tf_config("evaluator", worker=["a:1", "b:1"], evaluator=["c:1"])},
        {"TF_CONFIG": "{}"},
    ],
    ids=["sbatch", "salloc", "salloc's step", "submitted from a step", "evaluator", "no cluster"],
)
def test_a_process_that_works_alone_gets_all_the_data(environment, variables):
    environment(SLURM_JOB_ID=7, **variables)
    assert len(loader_of()) == len(loader_of(shard="auto")) == 6


PRINT_SHARD = """
import numbered, feedline as fl
try:
    print("shard", numbered.loader_of(shard="auto").shard)
except fl.FeedlineError as error:
    print(error)"""
ON_A_TERMINAL = "import pty, sys; pty.spawn(sys.argv[1:])"


@pytest.mark.parametrize(
    ("terminal", "job_control", "printed"),
    [(True, "-m", "shard (0, 1)"), (True, "+m", "srun --pty"), (False, "+m", "shard (0, 8)")],
    ids=["typed in the shell", "a script, or a prompt", "an srun inside the shell"],
)
def test_task_0_of_srun_pty(environment, terminal, job_control, printed):
    environment(SLURM_JOB_ID=7, SLURM_PROCID=0, SLURM_NTASKS=8, SLURM_STEP_NUM_TASKS=8)
    environment(SLURM_PTY_PORT=4000, PMI_RANK=0, PMI_SIZE=8, PYTHONPATH=os.pathsep.join(sys.path))
    task = ["bash", job_control, "-c", 'SLURM_TASK_PID=$$ "$0" -c "$1"; true']
    command = (
        [sys.executable, "-c", ON_A_TERMINAL] * terminal + task + [sys.executable, PRINT_SHARD]
    )
    output = subprocess.check_output(
        command, stdin=subprocess.DEVNULL, text=True, start_new_session=True, timeout=60
    )
    assert printed in output


def test_a_batch_job_ignores_the_step_that_submitted_it(environment):
    environment(SLURM_JOB_ID=7, SLURM_PROCID=0, SLURM_NTASKS=8, SLURM_STEP_NUM_TASKS=8)
    environment(PYTHONPATH=os.pathsep.join(sys.path))
    task = "import os; os.environ['SLURM_TASK_PID'] = str(os.getpid())" + PRINT_SHARD
    daemon = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    for title, shard in [("slurmstepd: [7.batch]", "(0, 1)"), ("slurmstepd: [7.0]", "(0, 8)")]:
        output = subprocess.check_output([sys.executable, "-c", daemon, task, title], text=True)
        assert output == f"shard {shard}\n"


def test_a_pass_that_began_before_the_job_is_ended(environment):
    loader = loader_of(shard="auto", epochs=None)
    batches = iter(loader)
    next(batches)
    environment(RANK=1, WORLD_SIZE=2)
    with pytest.raises(ClosedError, match=r"began as shard \(0, 1\).*\(1, 2\).*peek"):
        next(batches)


def test_old_or_half_imported_frameworks_are_no_job(monkeypatch):
    for name in "jax", "jax.distributed", "torch.distributed", "torch.utils.data":
        monkeypatch.setitem(sys.modules, name, type(sys)(name))
    assert len(list(loader_of())) == len(list(loader_of(shard="auto"))) == 6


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
