"""Tiny datasets and comparisons for tests of the loader."""

import numpy as np

import feedline as fl

AUGMENT = fl.Pipeline(fl.RandomCrop(4, padding=2), fl.RandomHorizontalFlip())


def numbered(count, side=6, seed=0):
    images = np.random.default_rng(seed).integers(1, 256, (count, side, side, 3), np.uint8)
    return fl.from_arrays(image=images, label=np.arange(count) % 5)


def loader_of(count=22, pipeline=AUGMENT, data_seed=0, **options):
    defaults = {"batch_size": 4, "shuffle": True, "threads": 1}
    return fl.Loader(numbered(count, seed=data_seed), pipeline, **defaults | options)


def indices(batches):
    """Of the real rows, end to end."""
    return [i for b in batches for i in b["index"][b.get("valid", slice(None))].tolist()]


def contents(batches):
    """Batches in a form that compares bit for bit."""
    return [{name: (v.shape, v.tobytes()) for name, v in batch.items()} for batch in batches]


def images_by_index(batches):
    return {
        int(i): image.tobytes()
        for batch in batches
        for i, image in zip(batch["index"], batch["image"], strict=True)
    }
