from typed_data import PIPELINE, assert_same, epoch, every_kind

import feedline as fl


def test_every_kind_comes_back_from_the_actors(warm_actors):
    pipeline = fl.Pipeline(PIPELINE, fl.CutMix(num_classes=2))
    for steps in PIPELINE, pipeline:
        on_ray = epoch(every_kind(), steps, executor="ray", threads=2)
        assert_same(on_ray, epoch(every_kind(), steps))
