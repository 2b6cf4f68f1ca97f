from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.ops.op import Sizes
from feedline.steps.options import NO_FILL
from feedline.steps.policies.edits import Edit, Policy
from feedline.steps.policies.learned import POLICIES
from feedline.steps.policies.magnitudes import with_amounts
from feedline.steps.step import Params
from feedline.util.arguments import one_of
from feedline.util.rng import Draws, Floats, Ints


def pairs_table(text: str) -> Floats:
    """[edit, probability or magnitude; first or second; pair]."""
    pairs = [[half.split() for half in pair.split(",")] for pair in text.split(";")]
    return np.array([[(Edit[name], float(p), int(m)) for name, p, m in pair] for pair in pairs]).T


def pick_pair(table: Floats, rng: Draws) -> tuple[Ints, Ints]:
    """Two edits and their magnitudes for each sample. Each edit happens with its probability."""
    edit, p, magnitude = table[:, :, rng.below(table.shape[2])]
    return edit.astype(np.int64) * (rng.uniform(count=2) < p), magnitude.astype(np.int64)


_TABLES = {name: pairs_table(text) for name, text in POLICIES.items()}


@dataclass(frozen=True)
class AutoAugment(Policy):
    """Apply one of the 25 pairs of edits that were learned on "imagenet", "cifar10" or "svhn"."""

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Any = NO_FILL

    def __post_init__(self) -> None:
        super().__post_init__()
        name = str(getattr(self.policy, "value", self.policy)).lower()
        self.settle(policy=one_of("policy", name, _TABLES))

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return with_amounts(*pick_pair(_TABLES[self.policy], rng), 10, rng, sizes)
