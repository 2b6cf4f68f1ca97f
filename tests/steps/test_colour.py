"""Colour, blur and erasing against torchvision."""

import itertools

import numpy as np
import pytest
from augmenting import (
    IMAGES,
    alike,
    drawn,
    gap,
    many_draws,
    on_pil,
    on_tensor,
    reference_draws,
    run,
    same_shares,
    unit,
)
from pictures import noise, photo
from scipy import ndimage, stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

import feedline as fl

CHANGES = ("brightness", "contrast", "saturation", "hue")


@pytest.mark.parametrize("name", CHANGES[:3])
@pytest.mark.parametrize("factor", [0, 0.37, 1.5, 40])
def test_blends_equal_pillows(name, factor):
    step, adjust = fl.ColorJitter(**{name: (factor, factor)}), getattr(tv, f"adjust_{name}")
    for image in IMAGES:
        assert gap(run(step, image), on_pil(adjust, image, factor)) == 0
        assert gap(run(step, unit(image)), on_tensor(adjust, unit(image), factor)) < 1e-5
    if factor < 2:
        assert gap(run(step, IMAGES[0]), on_pil(adjust, IMAGES[0], factor + 0.01)) > 0


@pytest.mark.parametrize("shift", [-0.5, -0.21, -1e-18, 0.003, 1 / 3, 0.5])
def test_hue(shift):
    step = fl.ColorJitter(hue=(shift, shift))
    for image in IMAGES:
        assert gap(run(step, image), on_tensor(tv.adjust_hue, image, shift)) <= 1
        assert gap(run(step, unit(image)), on_tensor(tv.adjust_hue, unit(image), shift)) < 1e-5
    near = shift - np.copysign(0.003, shift)
    assert gap(run(step, IMAGES[1]), on_tensor(tv.adjust_hue, IMAGES[1], near)) > 1


@pytest.mark.parametrize("names", [CHANGES, ("contrast", "hue"), ("brightness", "saturation")])
def test_jitter_runs_in_the_order_drawn(names):
    step, image = fl.ColorJitter(**dict.fromkeys(names, 0.5)), unit(IMAGES[0])
    wrong_order = []
    for seed in range(30):
        params = drawn(step, image, seed)
        order = [names[k] for k in params["turn"][:, 0].argsort()]
        results = []
        for names_in_order in order, order[::-1]:
            expected = image
            for name in names_in_order:
                expected = on_tensor(getattr(tv, f"adjust_{name}"), expected, params[name].item())
            results.append(gap(run(step, image, seed), expected))
        assert results[0] < 1e-5
        wrong_order.append(results[1])
    assert max(wrong_order) > 0.01


def test_jitter_draws_as_torchvision():
    arguments = (1.3, 0.4, (0.5, 2), 0.2)
    ours = many_draws(fl.ColorJitter(*arguments), 5000)
    theirs = reference_draws(v2.ColorJitter(*arguments), 3000)
    for name in CHANGES:
        amounts = [one[f"{name}_factor"] for one in theirs]
        assert alike(ours[name], amounts)
        assert not alike(ours[name] * 1.25, amounts)
    assert same_shares(ours["turn"].argsort(0).T, [one["fn_idx"].tolist() for one in theirs])


@pytest.mark.parametrize(
    "step",
    [
        fl.ColorJitter(0.8, 0.8, 0, 0.3),
        fl.GaussianBlur(5),
        fl.RandAugment("rand-m9-n3-p1-inc1"),
    ],
    ids=str,
)
def test_floats_go_by_their_range(step):
    image = unit(IMAGES[0])
    for seed in range(20):
        wide = fl.Pipeline(fl.Rescale(-1, 1), step, fl.Rescale())
        # A value at the edge of a threshold or a level may fall on either side.
        assert np.median(abs(run(wide, image, seed) - run(step, image, seed))) < 1e-3


def test_grayscale():
    for image, count in itertools.product(IMAGES, (1, 3)):
        step, theirs = fl.Grayscale(count), v2.Grayscale(count)
        assert gap(run(step, image), on_pil(theirs, image)) == 0
        assert gap(run(step, unit(image)), on_tensor(theirs, unit(image))) < 1e-6
    assert gap(run(fl.Grayscale(), IMAGES[1]), on_tensor(v2.Grayscale(), IMAGES[1])) == 1


def test_random_grayscale_keeps_channels_that_only_the_data_tells():
    pipeline = fl.Pipeline(fl.RandomGrayscale(1))
    data = fl.from_arrays(IMAGES[:3])
    for image, batch in zip(IMAGES, fl.Loader(data, pipeline, batch_size=1), strict=False):
        expected = on_pil(v2.RandomGrayscale(1), image)
        assert gap(batch["image"][0], expected) == gap(pipeline(image), expected) == 0


@pytest.mark.parametrize("threshold", [0, 128, 192.5, 255])
def test_solarize(threshold):
    for image in IMAGES:
        ours = run(fl.RandomSolarize(threshold, 1), image)
        assert gap(ours, on_pil(tv.solarize, image, threshold)) == 0
        ours = run(fl.RandomSolarize(threshold / 255, 1), unit(image))
        assert gap(ours, on_tensor(tv.solarize, unit(image), threshold / 255)) == 0
    ours = run(fl.RandomSolarize(threshold + 1, 1), IMAGES[1])
    assert gap(ours, on_pil(tv.solarize, IMAGES[1], threshold)) > 0


@pytest.mark.parametrize(
    ("step", "p"),
    [(fl.RandomGrayscale(), 0.1), (fl.RandomSolarize(9), 0.5), (fl.RandomErasing(0.25), 0.25)],
    ids=str,
)
def test_share_of_changed_images(step, p):
    images = np.broadcast_to(noise(12, 12), (4000, 12, 12, 3))
    (batch,) = fl.Loader(fl.from_arrays(images), fl.Pipeline(step), batch_size=4000)
    assert stats.binomtest((batch["image"] != images).any((1, 2, 3)).sum(), 4000, p).pvalue > 1e-4


@pytest.mark.parametrize(
    ("kernel", "sigma"), [(23, 0.1), (23, 0.6), (23, 2), ((3, 15), 1.5), (49, 30), (63, 9), (1, 1)]
)
def test_blur(kernel, sigma):
    step = fl.GaussianBlur(kernel, sigma)
    for image in IMAGES[:3]:
        exact = on_tensor(tv.gaussian_blur, unit(image), list(step.kernel_size), [sigma])
        assert gap(run(step, unit(image)), exact) < 1e-5
        error = run(step, image) - exact * 255
        assert abs(error).max() < 0.75
        assert abs(error.mean()) < 0.05


def test_blur_near_miss():
    theirs = on_tensor(tv.gaussian_blur, IMAGES[1], [23, 23], [1.0])
    assert gap(run(fl.GaussianBlur(23, 1.0), IMAGES[1]), theirs) <= 1
    assert gap(run(fl.GaussianBlur(23, 1.03), IMAGES[1]), theirs) > 1


def test_blur_reflects_again_where_the_kernel_is_wider_than_the_image():
    for image in (*IMAGES[3:], noise(5, 4)):
        expected = ndimage.gaussian_filter(unit(image), 2, mode="mirror", radius=11, axes=(0, 1))
        assert gap(run(fl.GaussianBlur(23, 2), unit(image)), expected) < 1e-5
        assert abs(run(fl.GaussianBlur(23, 2), image) - expected * 255).max() < 0.75


def test_blur_draws_as_torchvision():
    theirs = [one["sigma"][0] for one in reference_draws(v2.GaussianBlur(3), 3000)]
    assert alike(many_draws(fl.GaussianBlur(3), 5000)["sigma"], theirs)
    assert not alike(many_draws(fl.GaussianBlur(3, (0.1, 2.3)), 5000)["sigma"], theirs)


@pytest.mark.parametrize("value", [0, 77, (1, 2, 3)])
def test_erasing_covers_the_rectangle_drawn(value):
    step = fl.RandomErasing(1, value=value)
    for image, seed in itertools.product([IMAGES[0], unit(IMAGES[1])], range(5)):
        params, expected = drawn(step, image, seed), image.copy()
        top, left, height, width = (params[k].item() for k in ("top", "left", "height", "width"))
        expected[top : top + height, left : left + width] = value
        assert gap(run(step, image, seed), expected) == 0
    assert gap(run(step, IMAGES[3]), IMAGES[3]) == 0


@pytest.mark.parametrize("size", [(60, 90), (9, 200)])
def test_erasing_draws_as_torchvision(size):
    ours = many_draws(fl.RandomErasing(1), 4000, *size)
    theirs = reference_draws(v2.RandomErasing(1), 1500, *size)
    assert same_shares(ours["when"], [one["v"] is not None for one in theirs])
    theirs = [one for one in theirs if one["v"] is not None]
    for name, key in {"top": "i", "left": "j", "height": "h", "width": "w"}.items():
        assert alike(ours[name][ours["when"]], [one[key] for one in theirs])
    squarer = many_draws(fl.RandomErasing(1, ratio=(0.8, 3.3)), 4000, *size)
    assert not alike(squarer["width"][squarer["when"]], [one["w"] for one in theirs])


def test_erasing_noise():
    step = fl.RandomErasing(1, (0.5, 0.5), (1, 1), "random")
    first, second = (run(step, np.full((300, 300, 3), 99, np.float32), seed) for seed in (0, 1))
    first, second = first[first != 99].reshape(212, 212, 3), second[second != 99]
    assert stats.kstest(first.ravel(), "norm").pvalue > 1e-4
    assert abs(first.std() - 1) < 0.01
    assert abs(first).max() > 3.5
    for other in (*(np.roll(first, 1, axis) for axis in range(3)), second):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
    counts = np.bincount(run(step, np.zeros((300, 300, 3), np.uint8)).ravel())
    assert stats.chisquare(counts[1:]).pvalue > 1e-4


def test_erasing_after_normalize_leaves_targets_alone():
    image, mask = photo(40, 50), noise(40, 50, 1)[..., 0]
    normalize = fl.Normalize(0.4, 0.2)
    sample = run([normalize, fl.RandomErasing(1)], image, mask=mask)
    changed = sample["image"] != run(normalize, image)
    assert changed.any()
    assert not sample["image"][changed].any()
    assert (sample["mask"] == mask).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.ColorJitter(hue=0.6), "hue must be a number from 0 up to 0.5"),
        (lambda: fl.ColorJitter((1.2, 0.8)), "brightness must be a pair"),
        (lambda: fl.GaussianBlur(22), "odd"),
        (lambda: fl.GaussianBlur(3, 0), "sigma"),
        (lambda: fl.Grayscale(2), "num_output_channels"),
        (lambda: fl.RandomErasing(value="noise"), "'random'"),
        (lambda: fl.Pipeline(fl.Decode(), fl.RandomErasing(value=-1)), "value must be from 0"),
        (lambda: fl.Pipeline(fl.Normalize(0, 1), fl.ColorJitter(0.1)), "before the step that norm"),
        (lambda: fl.Pipeline(fl.Rescale(), fl.RandomSolarize(128)), "white is 1"),
        (lambda: run(fl.ColorJitter(0.1), noise(3, 3, 4)), "1 or 3 channels"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fl.FeedlineError, match=message):
        make()
