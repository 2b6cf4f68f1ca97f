"""RandomApply and RandomChoice over steps that take one image."""

import numpy as np
import pytest
from pictures import encoded, noise, photo
from scipy import stats

import feedline as fl

IMAGE = noise(4, 6)
MIRROR, FLIP = fl.RandomHorizontalFlip(1), fl.RandomVerticalFlip(1)
OUTCOMES = np.stack([IMAGE, IMAGE[:, ::-1], IMAGE[::-1], IMAGE[::-1, ::-1]])


@pytest.mark.parametrize(
    ("step", "shares"),
    [
        (fl.RandomApply([MIRROR, FLIP], 0.3), [0.7, 0, 0, 0.3]),
        (fl.RandomApply(MIRROR, 0), [1, 0, 0, 0]),
        (fl.RandomApply([fl.RandomHorizontalFlip(), fl.RandomVerticalFlip()]), [5, 1, 1, 1]),
        (fl.RandomApply([fl.RandomApply([MIRROR])]), [3, 1, 0, 0]),
        (fl.RandomChoice([MIRROR, FLIP]), [0, 1, 1, 0]),
        (
            fl.RandomChoice([[], MIRROR, FLIP, fl.Pipeline(MIRROR, FLIP)], [1, 0, 2, 5]),
            [1, 0, 2, 5],
        ),
        (fl.RandomChoice([fl.RandomApply([MIRROR]), fl.RandomVerticalFlip(0.2)]), [13, 5, 2, 0]),
    ],
    ids=str,
)
def test_each_outcome_has_its_share(step, shares):
    data = fl.from_arrays(np.broadcast_to(IMAGE, (5000, *IMAGE.shape)))
    (batch,) = fl.Loader(data, fl.Pipeline(step), batch_size=5000)
    counts = (batch["image"][:, None] == OUTCOMES).all((2, 3, 4)).sum(0)
    assert counts.sum() == 5000
    for count, share in zip(counts, shares, strict=True):
        assert stats.binomtest(count, 5000, share / sum(shares)).pvalue > 1e-4


def test_later_steps_see_each_samples_own_size():
    image, crop = photo(40, 60), fl.CenterCrop(12)
    branches = [[fl.Resize(20), fl.Pad(3)], [fl.Pad((0, 0, 9, 1))]]
    expected = {fl.Pipeline(branch, crop)(image).tobytes() for branch in branches}
    data = fl.from_arrays([image] * 16)
    (batch,) = fl.Loader(data, fl.Pipeline(fl.RandomChoice(branches), crop), batch_size=16)
    assert {one.tobytes() for one in batch["image"]} == expected


def test_only_a_chosen_step_refuses_a_sample():
    file, crop = encoded(photo(20, 20)), fl.RandomCrop(30)
    assert fl.Pipeline(fl.Decode(), fl.RandomApply([crop], 0))(file).shape == (20, 20, 3)
    with pytest.raises(fl.SampleError, match="20x20 pixels are too few"):
        fl.Pipeline(fl.Decode(), fl.RandomApply([crop], 1))(file)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.RandomApply([]), "at least one"),
        (lambda: fl.RandomChoice([MIRROR, FLIP], [1]), "a weight for each of the 2"),
        (lambda: fl.RandomApply([fl.Map(abs)]), r"Make the choice in its function: Map\(lambda"),
        (lambda: fl.RandomChoice([fl.Views(2, MIRROR)]), "cannot hold Views"),
        (lambda: fl.Pipeline(fl.Decode(), fl.RandomApply([fl.Grayscale()])), "RandomGrayscale"),
        (
            lambda: fl.Pipeline(fl.Decode(), fl.RandomChoice([fl.Rescale(), MIRROR])),
            "same channels, dtype",
        ),
        (
            lambda: fl.Pipeline(fl.Normalize(0, 1), fl.RandomApply([fl.ColorJitter(0.1)])),
            "known range for its ColorJitter",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fl.FeedlineError, match=message):
        make()
