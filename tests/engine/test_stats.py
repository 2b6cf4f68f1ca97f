import json
import time

import pytest
from numbered import loader_of
from pictures import encoded, jpegs, photo

import feedline as fl
from feedline.engine.costs import Costs
from feedline.engine.stats import summarise

SMALL = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)))


def stats_of(loader, pause=0.0):
    for _ in loader:
        time.sleep(pause)
    return loader.stats()


def test_counts_start_at_zero_and_leave_out_padding():
    loader = loader_of(last="pad", epochs=2)
    assert loader.stats()["samples"] == loader.stats()["wait_share"] == 0
    assert "Too few" in loader.stats()["advice"]
    stats = json.loads(json.dumps(stats_of(loader)))
    assert [stats[key] for key in ("samples", "batches", "skipped", "cache_hits")] == [44, 12, 0, 0]
    assert stats["slow_path_share"] == 0


def test_waiting_and_stages_show_who_is_slow():
    slow_step = stats_of(loader_of(pipeline=fl.Map(lambda image: time.sleep(0.01) or image)))
    assert slow_step["wait_share"] > 0.5 > stats_of(loader_of(), pause=0.05)["wait_share"]
    assert slow_step["stage_seconds"]["python"] >= 0.22
    assert "Map functions" in slow_step["advice"]
    assert 'executor="processes"' in slow_step["advice"]


def test_a_slow_getitem_is_named_with_the_executor_that_helps():
    costs = Costs(wait=10, away=10, fetch=9)
    for executor, is_advised in ("threads", True), ("processes", False):
        data = fl.from_sequence([photo(8, 8)])
        loader = fl.Loader(data, batch_size=1, executor=executor)
        loader._costs = costs
        advice = loader.stats()["advice"]
        assert "__getitem__" in advice and ('executor="processes"' in advice) == is_advised


def test_the_share_off_the_fast_path_is_counted():
    files = [*jpegs(6), encoded(photo(20, 20), "BMP"), encoded(photo(20, 20), keep_rgb=True)]
    stats = stats_of(fl.Loader(fl.from_arrays(files), SMALL, batch_size=3))
    assert stats["slow_path_share"] == 0.25 and stats["stage_seconds"]["pillow"] > 0


@pytest.mark.parametrize(("side", "named"), [(32, True), (200, False)])
def test_only_tiny_files_are_said_to_be_bound_by_the_gil(side, named):
    data = fl.from_arrays([encoded(photo(side, side), "BMP")] * (1024 if named else 128))
    stats = stats_of(fl.Loader(data, SMALL, batch_size=32, threads=1, prefetch=0))
    assert "Pillow" in stats["advice"] and ("GIL" in stats["advice"]) == named


def test_the_advice_on_tiny_files_is_a_cache_that_spares_pillow():
    data = fl.from_arrays([encoded(photo(32, 32, seed=seed), "BMP") for seed in range(128)])
    options = {"batch_size": 32, "epochs": max(2000 // len(data), 4), "threads": 1}
    plain = stats_of(fl.Loader(data, fl.recipes.cifar10(), **options))
    assert "GIL" in plain["advice"] and 'cache="memory"' in plain["advice"]
    cached = stats_of(fl.Loader(data, fl.recipes.cifar10(), cache="memory", **options))
    assert cached["cache_hits"] >= cached["samples"] - len(data)
    assert cached["slow_path_share"] == 0 and "GIL" not in cached["advice"]


@pytest.mark.parametrize(
    ("costs", "advice"),
    [
        ({"wait": 0.1, "fetch": 9}, "not the bottleneck: your loop waited for it 1% "),
        ({"wait": 5, "start": 4.9}, "first batches"),
        ({"wait": 10, "fetch": 9, "execute": 2}, "50% of the time: reading the data"),
        ({"wait": 10, "fetch": 2, "execute": 9}, "it has 3"),
        ({"wait": 10, "draw": 2}, "larger batches"),
        ({"wait": 10, "batch_steps": 2}, "whole batches"),
        (
            {"wait": 9, "execute": 9, "pillow": 8, "pillow_samples": 40, "pillow_pixels": 1e8},
            "40% of the samples",
        ),
    ],
)
def test_the_advice_is_one_sentence_about_the_largest_cost(costs, advice):
    given = summarise(Costs(costs, away=10, samples=100), {}, threads=3)["advice"]
    assert advice in given and given.index(".") == len(given) - 1
