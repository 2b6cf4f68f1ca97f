"""A dataset of any length that takes no memory: each sample is made from its index."""

import numpy as np

import feedline as fl
from feedline.data.fetched import Fetched, Pixels
from feedline.data.source import Source
from feedline.util.digest import digest


class Synthetic(Source):
    """The field "number" is the sample's index plus `first`. `sizes` claims various shapes."""

    spec, fields = fl.Spec([4, 4, 3], "uint8"), ("number",)

    def __init__(self, length, first=0):
        self.length, self.first = length, first

    def __len__(self):
        return self.length

    def fetch(self, indices, arena):
        assert 0 <= indices.min() <= indices.max() < self.length
        rows = np.arange(len(indices))
        pixels = np.broadcast_to(
            indices.astype(np.uint8).reshape(-1, 1, 1, 1), (len(rows), 4, 4, 3)
        )
        numbers = {"number": indices + self.first}
        return Fetched(len(rows), [Pixels(rows, pixels.copy(), rows)], numbers)

    def sizes(self, indices):
        return np.stack([401 + indices % 7 * 100, 400 + indices % 11 * 60], 1)

    def column(self, name):
        return np.arange(self.length) + self.first

    def locate(self, index):
        return f"number {index + self.first}"

    def fingerprint(self):
        return digest(self.length, self.first)


def synthetic(length, first=0):
    return fl.Dataset(Synthetic(length, first))


def numbers(batches):
    return np.concatenate([batch["number"] for batch in batches])
