"""OneHot, MixUp, CutMix and MapBatch."""

import pickle
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import encoded, jpegs, noise
from scipy import stats
from torchvision.transforms import v2

import feedline as fl
from feedline.errors import ArgumentError, StepError
from feedline.steps.batch.mix import partners
from feedline.steps.batch.step import WholeBatch
from feedline.util.rng import Draws

COUNT = 12
IMAGES = np.stack([noise(13, 21, seed=i) for i in range(COUNT)])
#: Each sample is its own class, so a mixed label tells the partner and the weight.
DATA = fl.from_arrays(IMAGES, np.arange(COUNT), classes=[f"c{i}" for i in range(COUNT)])
each_mix = pytest.mark.parametrize("mix", [fl.MixUp, fl.CutMix])


def batches(*steps, data=DATA, batch_size=COUNT, **options):
    return list(fl.Loader(data, fl.Pipeline(*steps), batch_size=batch_size, **options))


def pasted_box(batch):
    """(left, top, right, bottom) of what differs from the plain images."""
    changed = np.argwhere((batch["image"] != IMAGES).any((0, 3)))
    return (*changed.min(0)[::-1], *changed.max(0)[::-1] + 1) if len(changed) else (0, 0, 0, 0)


def test_one_hot_smooths_as_cross_entropy_does_and_leaves_padding_zero():
    (batch,) = batches(fl.OneHot(label_smoothing=0.1), batch_size=15, last="pad")
    logits, rows = torch.randn(COUNT, COUNT), torch.from_numpy(batch["label"])
    loss = torch.nn.functional.cross_entropy
    expected = loss(logits, torch.arange(COUNT), label_smoothing=0.1)
    assert torch.isclose(loss(logits, rows[:COUNT]), expected)
    assert rows.dtype == torch.float32 and not rows[COUNT:].any()


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_one_hot_may_stand_anywhere(dtype):
    (batch,) = batches(fl.OneHot(20, dtype=dtype), fl.Views(2, fl.CenterCrop(4)))
    assert batch["label"].dtype.name == dtype
    assert np.array_equal(batch["label"], np.eye(COUNT, 20))


@pytest.mark.parametrize(
    ("labels", "step", "message"),
    [
        (np.arange(COUNT) + 1, fl.OneHot(COUNT), r"sample 11 .* has 12.*with_label_offset"),
        (np.arange(COUNT) - 1, fl.MixUp(1, COUNT), r"sample 0 .* has -1"),
        (np.arange(COUNT) / 2, fl.OneHot(COUNT), r"sample 1 .* has 0.5"),
        (np.arange(COUNT), fl.CutMix(), "needs num_classes"),
        (np.ones((COUNT, 3)), fl.MixUp(num_classes=4), "rows of 3 numbers"),
        (None, fl.MixUp(), "step 1 MixUp.* takes data with labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, step, message):
    with pytest.raises(fl.SpecError, match=message):
        batches(step, data=fl.from_arrays(IMAGES, labels))


def test_misplaced_steps_and_bad_arguments_are_refused():
    with pytest.raises(ArgumentError, match=r"step 1 MixUp.* must come after step 2 Normalize"):
        fl.Pipeline(fl.MixUp(), fl.Normalize(0, 1))
    with pytest.raises(ArgumentError, match="must come after step 2 Map"):
        fl.Pipeline(fl.OneHot(), fl.Map(dict, input="sample"))
    with pytest.raises(ArgumentError, match="must come after Views"):
        fl.Pipeline(fl.Views(2, fl.CutMix()))
    with pytest.raises(ArgumentError, match="alpha must be above 0"):
        fl.MixUp(alpha=0)
    with pytest.raises(ArgumentError, match="needs a float dtype"):
        fl.OneHot(label_smoothing=0.1, dtype="int64")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [
        ("uint8", 0.501),
        ("float16", 0.063),
        ("bfloat16", 0.501),
        ("float32", 4e-5),
        ("float64", 4e-5),
    ],
)
def test_mixup_equals_torchvision(simd_level, layout, dtype, tolerance):
    """The tolerances are half a step of each dtype near 255."""
    (batch,) = batches(fl.ToDtype(dtype), fl.MixUp(8), layout=layout)
    assert batch["image"].dtype.name == dtype
    ours = batch["image"].astype(np.float64)
    ours = ours if layout == "NCHW" else ours.transpose(0, 3, 1, 2)
    images, labels = torch.from_numpy(IMAGES).permute(0, 3, 1, 2).double(), torch.arange(COUNT)
    params = {"lam": float(batch["label"][0, 0]), "labels": labels, "batch_size": COUNT}
    reference = v2.MixUp(num_classes=COUNT)
    assert abs(ours - reference.transform(images, params).numpy()).max() <= tolerance
    np.testing.assert_allclose(batch["label"], reference.transform(labels, params), atol=1e-7)
    params["lam"] += 0.005
    assert abs(ours - reference.transform(images, params).numpy()).max() > tolerance


def test_mixup_keeps_negative_and_tiny_halves(simd_level):
    images = ((IMAGES - 128.0) * 2.0**-20).astype(np.float32)
    data = fl.from_arrays(images, np.arange(COUNT))
    (batch,) = batches(fl.ToDtype("float16"), fl.MixUp(8, COUNT), data=data)
    expected = np.tensordot(batch["label"], images, 1)
    assert abs(batch["image"] - expected).max() <= 2.0**-24


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "float64"])
def test_cutmix_equals_torchvision(layout, dtype):
    reference, labels = v2.CutMix(num_classes=COUNT), torch.arange(COUNT)
    for batch in batches(fl.ToDtype(dtype), fl.CutMix(), layout=layout, epochs=12):
        image = batch["image"].astype(np.uint8)
        image = image.transpose(0, 2, 3, 1) if layout == "NCHW" else image
        left, top, right, bottom = box = pasted_box({"image": image})
        share = 1 - (right - left) * (bottom - top) / (13 * 21)
        params = {"box": box, "lam_adjusted": share, "labels": labels, "batch_size": COUNT}
        expected = reference.transform(torch.from_numpy(IMAGES).permute(0, 3, 1, 2), params)
        assert np.array_equal(image, expected.permute(0, 2, 3, 1))
        np.testing.assert_allclose(batch["label"], reference.transform(labels, params), atol=1e-6)


def test_draws_have_torchvisions_distribution():
    torch.manual_seed(0)
    shares = [b["label"][0, 0] for b in batches(fl.MixUp(0.8), epochs=1000)]
    assert stats.kstest(shares, stats.beta(0.8, 0.8).cdf).pvalue > 0.01
    assert stats.kstest(shares, stats.beta(0.4, 0.4).cdf).pvalue < 0.001

    rngs = (Draws.of_samples(0, 0, np.array([i])) for i in range(1500))
    ours = np.array([fl.CutMix(0.5).choose(rng, 13, 21)[0] for rng in rngs])
    ours = np.rint(ours * [13, 21, 13, 21])[:, [1, 0, 3, 2]]
    for alpha, same in (0.5, True), (5.0, False):
        step, image = v2.CutMix(alpha=alpha), torch.zeros(1, 3, 13, 21)
        theirs = np.array([step.make_params([image])["box"] for _ in range(1500)])
        pairs = [*zip(ours.T, theirs.T, strict=True), [b[:, 2] - b[:, 0] for b in (ours, theirs)]]
        assert (min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in pairs) > 0.002) == same


@given(st.lists(st.integers(-1, 4), min_size=2, max_size=14))
def test_no_row_is_paired_with_its_repeat_or_with_padding(slots):
    slots = np.array(slots)
    rows = np.flatnonzero(slots >= 0)
    chosen = partners(WholeBatch({"image": slots}, rows, slots[rows], False, None, True, str))
    mixed = chosen != np.arange(len(slots))
    assert sorted(chosen) == list(range(len(slots)))
    assert (slots[chosen] != slots)[mixed].all() and not mixed[slots < 0].any()
    commonest = np.bincount(slots[rows], minlength=1).max()
    assert mixed.sum() == min(len(rows), 2 * (len(rows) - commonest))


@each_mix
@pytest.mark.parametrize("last", ["pad", "keep", "drop"])
def test_padding_and_skipped_samples_are_never_mixed_in(mix, last):
    files = [encoded(np.full((9, 9, 3), 200, np.uint8), "PNG")] * 11
    files[2] = b"not an image"
    data = fl.from_arrays(files, np.arange(11))
    with pytest.warns(fl.DataWarning):
        options = {"batch_size": 5, "last": last, "on_error": "skip", "epochs": 4}
        made = batches(fl.Decode(), mix(8, 11, label_smoothing=0.1), data=data, **options)
    for batch in made:
        valid = batch.get("valid", np.ones(len(batch["index"]), bool))
        assert (batch["image"][valid] == 200).all() and not batch["image"][~valid].any()
        np.testing.assert_allclose(batch["label"].sum(1), valid, atol=1e-6)
        np.testing.assert_allclose(batch["label"][valid, 2], 0.1 / 11, atol=1e-6)


@each_mix
def test_a_batch_depends_on_seed_epoch_and_samples_alone(mix):
    data = fl.from_arrays(jpegs(16), np.arange(16))
    steps = pickle.loads(pickle.dumps((fl.Decode(), fl.RandomResizedCrop(32), mix(4, 16))))

    def run(**options):
        made = batches(*steps, data=data, batch_size=4, epochs=2, **options)
        return [(b["image"].tobytes(), b["label"].tobytes(), b["label"].max()) for b in made]

    first = run(threads=1)
    assert first == run(threads=4, prefetch=7)
    assert len({share for *_, share in first + run(seed=1)}) > 12


def test_small_batches_made_together_draw_apart():
    shares = [b["label"].max() for b in batches(fl.MixUp(), batch_size=2)]
    assert len(set(shares)) == 6
    assert shares == [b["label"].max() for b in batches(fl.MixUp(), batch_size=2, prefetch=0)]


@each_mix
def test_every_view_is_mixed_alike(mix):
    for batch in batches(fl.Views([[], []]), mix(8), epochs=3):
        assert np.array_equal(*batch["image"]) and not np.array_equal(batch["image"][0], IMAGES)


def test_cutmix_takes_masks_and_boxes_along():
    boxes = [np.array([[0, 0, 1, 1], [0.47, 0.48, 0.53, 0.52]], np.float32)] * COUNT
    box_labels = [np.array([i, -i]) for i in range(COUNT)]
    data = fl.from_arrays(IMAGES, mask=IMAGES[..., 0], boxes=boxes, box_labels=box_labels)
    covered = set()
    for batch in batches(fl.CutMix(8), data=data, epochs=12):
        assert np.array_equal(batch["mask"], batch["image"][..., 0])
        left, top, right, bottom = pasted_box(batch)
        np.testing.assert_allclose(
            batch["boxes"][5, 2] * [13, 21, 13, 21], [top, left, bottom, right], 1e-6
        )
        assert batch["box_labels"][5].tolist() == [5, -5, 4, -4]
        covered.add(inside := top <= 6 < bottom and left <= 10 < right)
        assert batch["boxes_valid"][5].tolist() == [True, not inside, True, inside]
    assert covered == {True, False}
    with pytest.raises(fl.SpecError, match="CutMix takes masks"):
        batches(fl.MixUp(), data=data)


def test_mixup_enabled_switches_mixing_off_and_keeps_the_labels_form():
    loader = fl.Loader(DATA, fl.Pipeline(fl.MixUp(8, label_smoothing=0.2)), batch_size=COUNT)
    assert loader.mixup_enabled and not np.array_equal(next(iter(loader))["image"], IMAGES)
    loader.mixup_enabled = False
    (batch,) = loader
    assert not loader.mixup_enabled and np.array_equal(batch["image"], IMAGES)
    np.testing.assert_allclose(batch["label"], np.eye(COUNT) * 0.8 + 0.2 / COUNT, atol=1e-6)
    assert not fl.Loader(DATA, batch_size=2).mixup_enabled


def test_mixup_enabled_takes_effect_on_the_next_batch_of_a_running_pass():
    mixed, plain = (batches(step, batch_size=4, epochs=3) for step in (fl.MixUp(), fl.OneHot()))
    loader, seen = fl.Loader(DATA, fl.MixUp(), batch_size=4, epochs=3), []
    for batch in loader:
        seen.append(batch["image"])
        loader.mixup_enabled = not 2 <= len(seen) < 6
    assert np.array_equal(seen, [b["image"] for b in mixed[:2] + plain[2:6] + mixed[6:]])


@each_mix
def test_repeated_augmentation_never_mixes_a_sample_with_itself(mix):
    for batch in batches(mix(50), batch_size=8, repeats=3, shuffle=True, epochs=3, last="drop"):
        own = batch["label"][np.arange(8), batch["index"]]
        assert (own == own[0]).all() and own[0] < 1


def test_a_timm_style_choice_is_made_once_a_batch():
    either = fl.RandomChoice(
        [fl.MixUp(8, label_smoothing=0.1), fl.CutMix(8, label_smoothing=0.1)], [1, 3]
    )
    pipeline = fl.Pipeline(fl.RandomApply([either], p=0.8))
    loader, kinds = fl.Loader(DATA, pipeline, batch_size=COUNT, epochs=400), []
    for batch in loader:
        assert np.isclose(batch["label"].min(), 0.1 / COUNT)
        own, other = batch["image"] == IMAGES, batch["image"] == np.roll(IMAGES, 1, 0)
        kinds.append(0 if own.all() else 2 if (own | other).all() else 1)
    assert stats.chisquare(np.bincount(kinds), [80, 80, 240]).pvalue > 0.01
    assert loader.mixup_enabled
    with pytest.raises(ArgumentError, match="a choice of its own"):
        fl.Pipeline(fl.RandomChoice([fl.MixUp(), fl.RandomHorizontalFlip()]))


def test_map_batch_changes_adds_and_drops_fields_on_a_worker_thread():
    def change(batch, rng):
        assert threading.current_thread() is not threading.main_thread()
        return {"image": batch["image"][:, ::-1], "noise": rng.random(4), "label": None}

    step = fl.MapBatch(change, rng=True)
    made = batches(step, batch_size=4, threads=3)
    assert list(made[0]) == ["image", "index", "noise"]
    assert np.array_equal(made[1]["image"], IMAGES[4:8, ::-1])
    again = batches(step, batch_size=4, threads=1, fields=("noise",))
    assert np.array_equal([b["noise"] for b in made], [noise for (noise,) in again])
    assert len({b["noise"][0] for b in made}) == 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_map_batch_runs_a_torchvision_transform(layout, dtype):
    step = fl.MapBatch(v2.RandomVerticalFlip(1), input="torch")
    (batch,) = batches(fl.ToDtype(dtype), step, layout=layout)
    expected = IMAGES[:, ::-1] if layout == "NHWC" else IMAGES[:, ::-1].transpose(0, 3, 1, 2)
    assert batch["image"].dtype.name == dtype and np.array_equal(batch["image"], expected)
    (batch,) = batches(fl.MapBatch(v2.CutMix(num_classes=COUNT), input="torch"), layout=layout)
    assert batch["label"].shape == (COUNT, COUNT)
    with pytest.raises(ArgumentError, match='input="torch"'):
        fl.MapBatch(v2.CutMix())


def test_an_exception_in_map_batch_names_step_and_batch():
    step = fl.MapBatch(lambda batch: {"x": 1 / int(batch["index"][0] - 4)})
    with pytest.raises(
        StepError, match=r"step 1 MapBatch.*starts with sample 4 .*ZeroDiv"
    ) as caught:
        batches(step, batch_size=4)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(StepError, match="must return a dict"):
        batches(fl.MapBatch(lambda batch: batch["image"]))


def test_one_image_and_explain():
    pipeline = fl.Pipeline(fl.MixUp(num_classes=3))
    assert np.array_equal(pipeline(IMAGES[0]), IMAGES[0])
    assert pipeline(IMAGES[0], label=2)["label"].tolist() == [0, 0, 1]
    assert "step 1 MixUp(num_classes=3) -> runs on the whole batch" in pipeline.explain()
