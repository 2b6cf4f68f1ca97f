import pytest
from chunking import loader_of, outcome
from detections import BAD_FILES, detections

import feedline as fl

STEPS = [fl.Decode(), fl.Mosaic(20, 0.5), fl.RandomShortestSize((24, 40)), fl.Normalize(0.4, 0.3)]


@pytest.mark.parametrize("end", [fl.PadToLargest(8), fl.AsLists()], ids=str)
def test_the_actors_give_the_same_batches(warm_actors, end):
    data = detections(BAD_FILES, "mask", "masks")
    options = {"epochs": 1, "on_error": "skip", "last": "pad", "layout": "NCHW", "threads": 2}
    on_ray = loader_of(data, [STEPS, end], executor="ray", **options)
    assert outcome(on_ray) == outcome(loader_of(data, [STEPS, end], **options))
