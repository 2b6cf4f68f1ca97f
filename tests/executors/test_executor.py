"""The `executor` argument, as far as it needs no cluster. tests/cluster/ has the rest."""

import sys

import pytest
from numbered import contents, loader_of, numbered

import feedline as fl
from feedline.errors import ArgumentError, MissingExtraError
from feedline.executors.ray.sizing import Want, size_for


def test_threads_are_the_default():
    assert contents(loader_of(executor="threads")) == contents(loader_of())


def test_ray_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtraError, match=r"feedline\[ray\]"):
        loader_of(executor="ray")
    with pytest.raises(MissingExtraError, match=r"feedline\[ray\]"):
        fl.prepare(numbered(3), to=tmp_path, executor="ray")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: loader_of(executor="dask"),
            "executor must be one of 'threads', 'processes', 'ray'",
        ),
        (lambda: fl.Ray(0), "actors"),
        (lambda: fl.Ray(threads=1.5), "threads"),
        (lambda: fl.Ray(resources=["GPU"]), "amounts by name"),
        (lambda: fl.Ray(resources={"pool": -1}), "pool"),
        (lambda: fl.Ray(timeout="long"), "timeout"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


@pytest.mark.parametrize(
    ("settings", "cpus", "total", "world", "expected"),
    [
        (fl.Ray(), [0, 64, 64], None, 1, (32, 4)),
        (fl.Ray(), [0, 64, 64], None, 8, (4, 4)),
        (fl.Ray(), [6, 6], None, 1, (6, 2)),
        (fl.Ray(), [7], None, 1, (7, 1)),
        (fl.Ray(), [8], None, 8, (1, 1)),
        (fl.Ray(), [0], None, 1, (1, 1)),
        (fl.Ray(), [64], 6, 1, (3, 2)),
        (fl.Ray(), [64], 1, 1, (1, 1)),
        (fl.Ray(), [1, 2], 2, 1, (2, 1)),
        (fl.Ray(), [1, 4, 4], 8, 1, (2, 4)),
        (fl.Ray(2), [2], None, 1, (2, 1)),
        (fl.Ray(2), [64], 12, 1, (2, 6)),
        (fl.Ray(threads=16), [24, 40], None, 1, (3, 16)),
        (fl.Ray(threads=1, resources={"pool": 0.1}), [64, 64], None, 1, (10, 1)),
        (fl.Ray(threads=2, resources={"CPU": 0}), [8], None, 1, (4, 2)),
    ],
)
def test_actors_fill_this_process_s_share(settings, cpus, total, world, expected):
    nodes = [{"CPU": count} for count in cpus]
    nodes[0]["pool"] = 1
    assert size_for(settings, nodes, Want(total, world))[:2] == expected


@pytest.mark.parametrize(
    ("cpus", "free", "world", "expected"),
    [
        ([2], [1], 1, (2, 1)),
        ([4, 4], [3, 3], 1, (8, 1)),
        ([8], [6], 1, (4, 2)),
        ([64], [63], 1, (16, 4)),
        ([64], [8], 8, (2, 4)),
        ([8], [0], 1, (2, 4)),
    ],
)
def test_actors_fit_beside_what_already_runs(cpus, free, world, expected):
    nodes, left = ([{"CPU": count} for count in counts] for counts in (cpus, free))
    assert size_for(fl.Ray(), nodes, Want(None, world), left)[:2] == expected
