"""Building, checking and explaining pipelines."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import jpegs, noise, to_pil
from PIL import Image
from torchvision.transforms import v2

import feedline as fl
from feedline import _native

FILES = jpegs(6)
STEPS = [
    fl.CenterCrop((30, 21)),
    fl.CenterCrop(64, fill=3),
    fl.RandomCrop(20, padding=3, pad_if_needed=True, padding_mode="symmetric"),
    fl.RandomHorizontalFlip(),
    fl.RandomVerticalFlip(),
    fl.RandomResizedCrop((35, 40)),
    fl.Resize(33, "bicubic"),
    fl.Resize((30, 70), "nearest"),
    fl.Resize((9, 21)),
    fl.Normalize((-0.1, 0.2, 0.3), 0.5),  # With constants for 0..1, a second one is refused.
    fl.ToDtype("float16"),
    fl.ToDtype("uint8", scale=True),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(STEPS), max_size=6), st.sampled_from(FILES), st.integers(0, 99))
def test_any_chain_gives_the_same_bits_fused_and_unfused(steps, file, seed):
    fused, plain = (
        fl.Pipeline(fl.Decode(), steps, optimise=on)(file, seed) for on in (True, False)
    )
    assert fused.shape == plain.shape
    assert fused.tobytes() == plain.tobytes()


def test_the_evaluation_recipe_is_torchvisions(shared):
    data = fl.open(shared / "imagenet500")[::12]
    reference = v2.Compose(
        [
            v2.Resize(256),
            v2.CenterCrop(224),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD),
        ]
    )
    expected = np.stack(
        [reference(Image.open(io.BytesIO(sample["image"])).convert("RGB")) for sample in data]
    )
    (batch,) = fl.Loader(data, fl.recipes.imagenet(train=False), batch_size=64, layout="NCHW")
    levels = (batch["image"] - expected) * np.reshape(fl.IMAGENET_STD, (3, 1, 1)) * 255
    assert abs(levels).max() < 2.01
    assert abs(levels).mean() < 0.3
    assert abs(levels.mean()) < 0.01


@pytest.mark.parametrize("train", [True, False])
def test_explain_shows_pushdown_fusion_and_the_simd_level(train):
    text = fl.recipes.imagenet(train).explain()
    assert "pushed into decoding" in text
    (fused,) = (line for line in text.splitlines() if "Fused" in line)
    assert all(f"step {number}" in fused for number in (2, 3, 4))
    assert f"SIMD level: {_native.level}" in text
    assert "Fused" not in fl.Pipeline(fl.recipes.imagenet(train), optimise=False).explain()


def test_an_image_may_come_in_any_form(tmp_path):
    pixels = noise(9, 12)
    to_pil(pixels).save(path := tmp_path / "a.png")
    pipeline = fl.recipes.imagenet(size=5)
    forms = [
        path,
        str(path),
        path.read_bytes(),
        to_pil(pixels),
        torch.from_numpy(pixels).permute(2, 0, 1),
    ]
    assert all(np.array_equal(pipeline(form, seed=3), pipeline(pixels, seed=3)) for form in forms)
    with pytest.raises(FileNotFoundError):
        pipeline(tmp_path / "missing.png")


def test_a_deterministic_step_changes_no_draw():
    crop = fl.RandomCrop(9)
    assert np.array_equal(
        fl.Pipeline(fl.Decode(), crop)(FILES[0], seed=0),
        fl.Pipeline(fl.Decode(), fl.ToDtype("float32"), crop)(FILES[0], seed=0),
    )


def test_a_mismatch_names_both_steps_when_built():
    with pytest.raises(
        fl.SpecError,
        match=r"step 2 Normalize.* takes 3 channels, but step 1 Decode.* gives uint8\[\?, \?, 1\]",
    ):
        fl.Pipeline(fl.Decode(channels=1), fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD))


@pytest.mark.parametrize("steps", [[], [fl.Resize(8)]], ids=str)
def test_files_need_decode(steps):
    with pytest.raises(fl.SpecError, match="Decode"):
        fl.Loader(fl.from_arrays(FILES), fl.Pipeline(steps), batch_size=2)


@pytest.mark.parametrize("threads", [1, 4])
def test_unequal_sizes_say_which_step_to_add(threads):
    loader = fl.Loader(
        fl.from_arrays(FILES), fl.Pipeline(fl.Decode(), fl.Resize(8)), batch_size=6, threads=threads
    )
    with pytest.raises(fl.SpecError, match="CenterCrop"):
        list(loader)


@pytest.mark.parametrize(
    "build",
    [
        lambda: fl.Pipeline(fl.Decode),
        lambda: fl.Pipeline(np.flipud),
        lambda: fl.Decode(channels=2),
        lambda: fl.Resize(0),
        lambda: fl.Resize(2.5),
        lambda: fl.Resize((1, 2, 3)),
        lambda: fl.Resize(8, "hamming"),
        lambda: fl.Resize(8, max_size=8),
        lambda: fl.RandomCrop(8, padding=(1, 2, 3)),
        lambda: fl.RandomCrop(8, fill={"masks": 1}),
        lambda: fl.Pipeline(fl.Decode(), fl.RandomCrop(8, fill=300)),
        lambda: fl.RandomResizedCrop(8, scale=(1, 0.1)),
        lambda: fl.RandomResizedCrop(8, ratio=(0, 1)),
        lambda: fl.RandomHorizontalFlip(1.5),
        lambda: fl.RandomHorizontalFlip(float("nan")),
        lambda: fl.Normalize(0.5, 0),
        lambda: fl.Normalize([], 1),
        lambda: fl.ToDtype("complex64"),
        lambda: fl.Pipeline(fl.Normalize(0.5, 1), fl.Rescale()),
        lambda: fl.Map(v2.RandomHorizontalFlip()),
    ],
)
def test_bad_arguments_are_refused_at_once(build):
    with pytest.raises(fl.FeedlineError) as caught:
        build()
    assert isinstance(caught.value, ValueError)
