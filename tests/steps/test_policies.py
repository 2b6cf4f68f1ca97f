"""RandAugment, AutoAugment and TrivialAugmentWide against torchvision and timm."""

import functools
import itertools
import random

import numpy as np
import pytest
import torch
from augmenting import (
    IMAGES,
    alike,
    drawn,
    gap,
    many_draws,
    on_pil,
    on_tensor,
    run,
    same_shares,
    unit,
)
from pictures import photo
from PIL import Image
from timm.data import auto_augment as timm
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

import feedline as fl
from feedline.steps.policies.edits import Edit
from feedline.steps.policies.learned import POLICIES

FACTORS = ("Brightness", "Color", "Contrast", "Sharpness")
TIMM_EDITS = {
    timm.shear_x: Edit.ShearX,
    timm.shear_y: Edit.ShearY,
    timm.translate_x_rel: Edit.TranslateX,
    timm.translate_y_rel: Edit.TranslateY,
    timm.desaturate: Edit.Color,
    **{timm.NAME_TO_OP[e.name]: e for e in list(Edit)[Edit.Rotate :]},
}


def torchvision_edit(edit, amount, interpolation="nearest", fill=0):
    name, magnitude = Edit(edit).name, float(amount)
    magnitude = magnitude / 255 if name == "Solarize" else magnitude - (name in FACTORS)
    return functools.partial(
        v2.RandAugment()._apply_image_or_video_transform,
        transform_id=name,
        magnitude=magnitude,
        interpolation=InterpolationMode(interpolation),
        fill={"others": fill},
    )


def rounds(step, image, seed):
    params = drawn(step, image, seed)
    return list(zip(params["edit"][:, 0].tolist(), params["amount"][:, 0].tolist(), strict=True))


@pytest.mark.parametrize(
    "step",
    [fl.RandAugment(3, fill=70), fl.TrivialAugmentWide(fill=70), fl.AutoAugment("svhn", fill=70)],
    ids=str,
)
def test_pixels_equal_torchvisions_on_pillow_images(step):
    seen, near_misses = set(), 0
    for seed, image in enumerate(IMAGES[:3] * 40 + IMAGES[3:] * 15):
        expected = near = image
        for edit, amount in rounds(step, image, seed):
            expected = on_pil(torchvision_edit(edit, amount, fill=70), expected)
            nudged = amount if edit == Edit.Posterize else amount * 0.98
            near = on_pil(torchvision_edit(edit, nudged, fill=70), near)
            seen.add(edit)
        ours = run(step, image, seed)
        assert gap(ours, expected) == 0, rounds(step, image, seed)
        near_misses += gap(ours, near) > 0
    assert len(seen) >= 10
    assert near_misses > 50


def test_floats_follow_tensors():
    step, image, seen = fl.TrivialAugmentWide(), unit(IMAGES[0] // 2 + 9), set()
    for seed in range(120):
        ((edit, amount),) = rounds(step, image, seed)
        wrong = (
            abs(run(step, image, seed) - on_tensor(torchvision_edit(edit, amount), image)) > 1e-5
        )
        # Nearest sampling and the threshold have ties, which may go either way.
        ties = edit in (Edit.ShearX, Edit.ShearY, Edit.Rotate, Edit.Solarize)
        assert wrong.mean() <= 0.03 * ties, (Edit(edit), amount)
        seen.add(edit)
    assert len(seen) == 14


@pytest.mark.parametrize("text", ["rand-m9-n1-p1-mstd3-inc1", "rand-m6-n1-p1", "rand-m7-n1-p1-t3a"])
def test_pixels_follow_timm(text):
    step, seen = fl.RandAugment(text, interpolation="bicubic"), set()
    for seed, image in enumerate(IMAGES * 25):
        ((edit, amount),) = rounds(step, image, seed)
        edit = Edit(edit)
        argument = [amount]
        if edit in (Edit.TranslateX, Edit.TranslateY):
            argument = [-amount]
        elif edit in (Edit.Posterize, Edit.Solarize, Edit.SolarizeAdd):
            argument = [int(amount)]
        elif edit >= Edit.Invert:
            argument = []
        options = {"resample": Image.BICUBIC, "fillcolor": (128,) * image.shape[2]}
        theirs = on_pil(timm.NAME_TO_OP[edit.name], image, *argument, **options)
        ours = run(step, image, seed)
        if edit != Edit.GaussianBlur:
            assert gap(ours, theirs) <= (edit <= Edit.Rotate), (edit, amount, image.shape)
        elif image is IMAGES[0]:
            # Pillow stands three box blurs in for the Gaussian.
            assert abs(ours - theirs.astype(float)).mean() < 0.6
        seen.add(edit)
    assert len(seen) == (3 if "3a" in text else 15)


def assert_same_draws(step, theirs, same=True):
    """`theirs` has, for each sample, a list of (edit, amount) without the edits that do nothing."""
    params = many_draws(step, 20_000)
    done = params["edit"] != Edit.Identity
    edits, amounts = np.array(list(itertools.chain(*theirs))).T
    checks = {
        "count": same_shares(done.sum(0), [len(one) for one in theirs]),
        "edits": same_shares(params["edit"][done], edits),
        **{
            Edit(edit).name: alike(params["amount"][params["edit"] == edit], amounts[edits == edit])
            for edit in np.intersect1d(edits, params["edit"]).astype(int)
        },
    }
    assert all(checks.values()) == same, checks


@pytest.mark.parametrize(
    ("kind", "arguments", "near"),
    [
        ("RandAugment", (), (2, 10)),
        ("RandAugment", (3, 7, 11), (2, 7, 11)),
        ("TrivialAugmentWide", (), (3,)),
        ("AutoAugment", (), ("cifar10",)),
        ("AutoAugment", (AutoAugmentPolicy.CIFAR10,), ("svhn",)),
    ],
)
def test_draws_as_torchvision(kind, arguments, near):
    transform, image, theirs = getattr(v2, kind)(*arguments), torch.zeros(3, 60, 90), []

    def record(image, name, magnitude, **_):
        amount = magnitude * 255 if name == "Solarize" else magnitude + (name in FACTORS)
        if name != "Identity":
            theirs[-1].append((Edit[name], int(amount) if "Translate" in name else amount))
        return image

    transform._apply_image_or_video_transform = record
    torch.manual_seed(0)
    for _ in range(3000):
        theirs.append([])
        transform(image)
    assert_same_draws(getattr(fl, kind)(*arguments), theirs)
    assert_same_draws(getattr(fl, kind)(*near), theirs, same=False)


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_learned_tables_equal_torchvisions(policy):
    pairs = v2.AutoAugment(policy)._policies
    expected = ";".join(",".join(f"{e}{p:g}{m or 0}" for e, p, m in pair) for pair in pairs)
    assert "".join(POLICIES[policy.value].split()) == expected


@pytest.mark.parametrize(
    ("text", "near"),
    [
        ("rand-m9-mstd0.5-inc1", "rand-m9-mstd1-inc1"),
        ("rand-m7-n3-p0.8", "rand-m7-n3-p0.8-inc1"),
        ("rand-m25-mstd101-mmax20-inc1", "rand-m25-mstd101-inc1"),
        ("rand-mstd1-tweights", "rand-mstd1-inc1"),
        ("rand-m6-n4-mstd2-t3aw", "rand-m6-n4-mstd2-t3a"),
        ("rand-m4-t3a", "rand-m5-t3a"),
    ],
)
def test_draws_as_timm(text, near):
    transform, theirs = timm.rand_augment_transform(text), []

    def record(function, image, amount=0, **_):
        scale = {timm.translate_x_rel: 90, timm.translate_y_rel: 60}.get(function, 1)
        amount = 1 - amount if function is timm.desaturate else amount * scale
        # Both ends keep no bits, and invert every value.
        floor = 0 if function in (timm.posterize, timm.solarize) else -np.inf
        theirs[-1].append((TIMM_EDITS[function], max(amount, floor)))

    for op in transform.ops:
        op.aug_fn = functools.partial(record, op.aug_fn)
    random.seed(0)
    np.random.seed(0)
    for _ in range(3000):
        theirs.append([])
        transform(None)
    assert_same_draws(fl.RandAugment(text), theirs)
    assert_same_draws(fl.RandAugment(near), theirs, same=False)


def test_timm_picks_bilinear_or_bicubic_and_fills_with_grey():
    text, image = "rand-m9-n1-p1-tweights", photo(20, 30)
    filters = many_draws(fl.RandAugment(text), 4000)["filters"]
    assert 0.46 < filters["bicubic"].mean() < 0.54
    for seed in range(12):
        name = (
            "bicubic"
            if drawn(fl.RandAugment(text), image, seed)["filters"]["bicubic"]
            else "bilinear"
        )
        expected = run(fl.RandAugment(text, interpolation=name, fill=128), image, seed)
        assert gap(run(fl.RandAugment(text), image, seed), expected) == 0
        assert gap(run(fl.RandAugment(text, fill={"mask": 255}), image, seed), expected) == 0


def test_no_rounds_change_nothing():
    for step in fl.RandAugment(0), fl.RandAugment("rand-n0"):
        assert gap(run(step, IMAGES[0]), IMAGES[0]) == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.RandAugment(2, 31), "magnitude must be a whole number from 0 to 30"),
        (lambda: fl.RandAugment("m9-mstd0.5"), 'starts with "rand"'),
        (lambda: fl.RandAugment("rand-m9-std0.5"), "'std0.5' in"),
        (lambda: fl.RandAugment("rand-p2"), "p in 'rand-p2'"),
        (lambda: fl.RandAugment("rand-tfoo"), "'3aw'"),
        (lambda: fl.RandAugment("rand-m9", 5), "sets the magnitude itself"),
        (lambda: fl.AutoAugment("mnist"), "'svhn'"),
        (lambda: fl.Pipeline(fl.Normalize(0, 1), fl.RandAugment()), "known range"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fl.FeedlineError, match=message):
        make()
