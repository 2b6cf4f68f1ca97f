"""Actors come and go: by the loader's will, by a kill, or with their node."""

import gc
import os
import warnings
from pathlib import Path

import pytest
import ray
from clusters import eventually, free_cpus
from numbered import AUGMENT, contents, loader_of

import feedline as fl
from feedline.errors import ClosedError, ClusterError, ClusterWarning, ForkError
from feedline.executors.ray.actor import PACKAGE

ONE = fl.Ray(1)


def telling(**options):
    function = fl.Map(lambda sample: {"process": os.getpid()}, "sample")
    return loader_of(pipeline=[AUGMENT, function], **options)


def processes(loader):
    return {process for batch in loader for process in batch["process"].tolist()}


def await_no_actors(cluster):
    eventually(lambda: not cluster.actors() and free_cpus() == 2)


def with_both_running(loader):
    eventually(lambda: loader.peek() and loader.stats()["cluster"]["actors_running"] == 2)
    return loader


def test_actors_outlive_epochs_and_end_with_the_last_loader(cluster):
    await_no_actors(cluster)
    train, validation = telling(executor=ONE), telling(executor=ONE)
    assert not cluster.actors()
    (process,) = processes(train) | processes(validation) | processes(train)
    assert [actor.pid for actor in cluster.actors()] == [process]
    unfinished = iter(train)
    next(unfinished)
    train.close()
    with pytest.raises(ClosedError):
        next(unfinished)
    assert processes(validation) == {process}
    validation.close()
    await_no_actors(cluster)
    assert ray.is_initialized()


def test_dropping_or_replacing_a_loader_frees_its_actors(cluster):
    gc.disable()
    try:
        first = loader_of(executor=ONE)
        batches = iter(first)
        next(batches)
        second = first.replace(batch_size=2)
        assert len(list(batches)) == 5
        await_no_actors(cluster)
        next(iter(second))
        assert len(cluster.actors()) == 1
        del second
        await_no_actors(cluster)
    finally:
        gc.enable()


def test_killed_actors_and_a_lost_node_cost_no_sample(cluster):
    """Batches are large enough to wait in their node's object store, and be lost with it."""
    options = {"count": 200, "pipeline": [fl.RandomResizedCrop(128), fl.Rescale()]}
    expected = contents(loader_of(**options))
    with loader_of(executor="ray", threads=2, prefetch=8, **options) as loader:
        found, remade = [], [0]
        for step, batch in enumerate(with_both_running(loader)):
            found.append(batch)
            if step == 2:
                for actor in cluster.actors():
                    actor.kill()
            if step == 25:
                with_both_running(loader)
                cluster.kill("a")
            if step in (24, 49):
                remade.append(loader.stats()["cluster"]["calls_lost"])
        assert contents(found) == expected
        assert remade[0] < remade[1] < remade[2]
        assert loader.stats()["cluster"]["actors_running"] == 1

        cluster.fill()
        with_both_running(loader).set_epoch(0)
        assert contents(loader) == expected


def test_an_actor_that_ray_will_not_restart_is_replaced(cluster):
    with loader_of(count=40, executor=ONE, prefetch=0) as loader:
        batches = iter(loader)
        found = [next(batches)]
        (actor,) = loader._executor._dispatcher.actor_pool.actors
        ray.kill(actor)
        eventually(lambda: not cluster.actors())
        assert contents([*found, *batches]) == contents(loader_of(count=40))


def test_work_that_ends_every_actor_is_not_tried_for_ever(cluster, monkeypatch):
    monkeypatch.setattr("feedline.executors.ray.dispatcher._ATTEMPTS", 2)
    with (
        loader_of(pipeline=fl.Map(lambda image: os._exit(1)), executor=ONE) as loader,
        pytest.raises(ClusterError, match="lost 2 times over the same work"),
    ):
        loader.peek()


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("import sys; sys.modules['feedline'] = None", "cannot import feedline in .*python"),
        ("from feedline import _native; _native.KERNEL_VERSION += 1", "has another version"),
    ],
)
def test_a_worker_with_no_feedline_or_another_says_so(cluster, prelude, message):
    cluster.spoil_workers(prelude)
    with (
        loader_of(executor=ONE) as loader,
        pytest.raises(ClusterError, match=rf"the Ray worker on \S+ \(127.0.0.1\) {message}"),
    ):
        loader.peek()


def test_the_version_check_covers_the_whole_package():
    assert Path(fl.__file__).parent == PACKAGE


def test_asking_for_more_than_there_is(cluster):
    with (
        loader_of(executor=fl.Ray(3, resources={"b": 1})) as loader,
        pytest.warns(ClusterWarning, match="room for 1 of 3 Ray actors.*needs 1 b.*has 1"),
    ):
        assert contents(loader) == contents(loader_of())
    with (
        loader_of(executor=fl.Ray(threads=8, timeout=1)) as loader,
        pytest.warns(ClusterWarning, match="room for 0 of 1 Ray actor of 8 threads.*Waiting"),
        pytest.raises(ClusterError, match=r"none of .* is running after .*needs 8 CPU.*has 2"),
    ):
        loader.peek()


def test_a_busy_cluster_is_reported_while_the_loader_waits(cluster, monkeypatch):
    monkeypatch.setattr("feedline.executors.ray.dispatcher._QUIET_SECONDS", 0.2)
    others = ray.util.placement_group([{"CPU": 1}] * 2)
    try:
        assert others.wait(60)
        with (
            loader_of(executor=fl.Ray(timeout=2)) as loader,
            pytest.warns(ClusterWarning, match="Waiting up to 2 s"),
            pytest.raises(ClusterError, match="has 2 with 0 free"),
        ):
            loader.peek()
    finally:
        ray.util.remove_placement_group(others)


def test_a_forked_child_is_refused_and_leaves_the_actors_alone(cluster):
    with telling(executor=ONE) as loader:
        before = processes(loader)
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            try:
                loader.peek()
            except ForkError:
                loader.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert processes(loader) == before
