"""Runs a step beside torchvision, at the parameters that the step drew."""

import numpy as np
import torch
from pictures import from_pil, noise, photo, to_pil
from scipy import stats

import feedline as fl
from feedline.ops.op import Sizes
from feedline.util.rng import Draws

# On images this small, torch spends its time waking threads.
torch.set_num_threads(1)

IMAGES = [
    photo(61, 83),
    noise(40, 33),
    photo(37, 50, channels=1) // 2 + 30,
    noise(1, 1),
    noise(2, 130),
    noise(130, 1, channels=1),
]


def drawn(step, image, seed):
    """The parameters that `run` uses, with an axis for its one sample."""
    rng = Draws.of_samples(seed, 0, np.zeros(1, np.int64)).child(0)
    return step.draw(rng, Sizes.of(*image.shape[:2]))


def many_draws(step, count, height=60, width=90):
    sizes = Sizes.of(np.full(count, height), np.full(count, width))
    return step.draw(Draws.of_samples(0, 0, np.arange(count)), sizes)


def reference_draws(transform, count, height=60, width=90):
    torch.manual_seed(0)
    image = [torch.zeros(3, height, width)]
    return [transform.make_params(image) for _ in range(count)]


def run(step, image, seed=0, **targets):
    """Floats are taken to lie in 0..1."""
    value_range = None if image.dtype == np.uint8 else (0, 1)
    return fl.Pipeline(step)(image, seed, value_range=value_range, **targets)


def unit(image):
    return (image / 255).astype(np.float32)


def on_pil(function, image, *args, **options):
    return from_pil(function(to_pil(image), *args, **options))


def on_tensor(function, image, *args, **options):
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    return function(tensor, *args, **options).permute(1, 2, 0).numpy()


def gap(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return np.abs(ours.astype(np.float64) - theirs).max()


def alike(ours, theirs):
    """Whether two samples could have one distribution. Rounding joins float32's ties."""
    return stats.ks_2samp(np.round(ours, 3), np.round(theirs, 3), method="asymp").pvalue > 1e-4


def same_shares(ours, theirs):
    """The same, for categories."""
    _, numbers = np.unique(np.concatenate([ours, theirs]), axis=0, return_inverse=True)
    parts = np.split(numbers.ravel(), [len(ours)])
    counts = [np.bincount(part, minlength=numbers.max() + 1) for part in parts]
    return stats.chi2_contingency(counts).pvalue > 1e-4
