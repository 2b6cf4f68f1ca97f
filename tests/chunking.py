"""Compares a loader's batches with those made slice by slice, without reading ahead."""

import warnings

import numpy as np
import pytest

import feedline as fl
from feedline.data.dataset import Dataset
from feedline.engine.chunks import Chunk

TRAIN = fl.recipes.imagenet(size=16)


def frozen(value):
    if isinstance(value, dict):
        return [(name, frozen(column)) for name, column in value.items()]
    if isinstance(value, list):
        return list(map(frozen, value))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.flags.c_contiguous, value.tobytes()
    return value


def loader_of(data, pipeline=TRAIN, **options):
    usual = {"batch_size": 5, "shuffle": True, "epochs": 3, "threads": 1, "prefetch": 1}
    return fl.Loader(data, pipeline, **usual | options)


def outcome(loader):
    """The batches, then the error if there is one, and the warnings."""
    found = []
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            found.extend(map(frozen, loader))
        except (fl.FeedlineError, LookupError) as error:
            found.append(repr(error))
    return found, [str(warning.message) for warning in said]


def in_slices(data, pipeline=TRAIN, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Chunk, "_native_rows", lambda *_: None)
        patch.setattr(Dataset, "runs_users_code", True)
        return outcome(loader_of(data, pipeline, **options | {"prefetch": 0, "threads": 1}))
