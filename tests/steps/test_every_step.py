"""What must hold for every step. A new step needs an entry in EXAMPLES."""

import pickle

import numpy as np
import pytest
from pictures import encoded, jpegs, noise, photo

import feedline as fl
from feedline import _native

EXAMPLES = [
    fl.AutoAugment("cifar10", "bilinear"),
    fl.RandAugment(3, 20),
    fl.RandAugment("rand-m9-n4-mstd0.5-inc1"),
    fl.RandAugment("rand-m5-t3aw"),
    fl.TrivialAugmentWide(fill=200),
    fl.CenterCrop((21, 70)),
    fl.ConvertBoundingBoxFormat("xywh"),
    fl.RecordGeometry(),
    fl.SanitizeBoundingBoxes(),
    fl.CenterFraction(0.6, square=True),
    fl.ColorJitter(0.8, 0.8, 0.8, 0.2),
    fl.Decode(channels=1),
    fl.GaussianBlur((23, 5)),
    fl.GaussianBlur(61, (8, 9)),
    fl.Grayscale(3),
    fl.Map(lambda image, rng: image[:: rng.choice([1, -1])], rng=True),
    fl.Mosaic(30, 0.8),
    fl.Normalize(0.4, 0.3),
    fl.ResizeToMultiple(14, 400, 2000),
    fl.ResizeToPatches(20, 8),
    fl.Pad((3, 0, 1, 40), padding_mode="symmetric"),
    fl.RandomAffine(40, (0.2, 0.3), (0.5, 2), 20, "bilinear", fill=9),
    fl.RandomApply([fl.RandomResizedCrop(30), fl.RandomHorizontalFlip(), fl.ColorJitter(hue=0.5)]),
    fl.RandomChoice([fl.Pad(2), [fl.RandomVerticalFlip(), fl.Resize((9, 9))], fl.GaussianBlur(5)]),
    fl.RandomErasing(0.8, value="random"),
    fl.RandomGrayscale(0.5),
    fl.RandomRotation(180, "bicubic", expand=True),
    fl.RandomRotation(30),
    fl.RandomShortestSize((20, 31), 50),
    fl.RandomSolarize(100),
    fl.RandomCrop(24, padding=(1, 9), pad_if_needed=True, fill=7),
    fl.RandomCrop(24, padding=30, padding_mode="reflect"),
    fl.RandomDistortedCrop(fallback="square"),
    fl.RandomHorizontalFlip(),
    fl.RandomResizedCrop((19, 37)),
    fl.RandomResizedCrop(8, interpolation="bicubic"),
    fl.RandomVerticalFlip(),
    fl.Rescale(-1, 1),
    fl.Resize(25, max_size=60),
    fl.Resize((33, 20), "nearest"),
    fl.Resize((33, 20), "bicubic", antialias=False),
    fl.Resize(25, max_size=60, convention="tf", dtype="uint8"),
    fl.Resize((33, 20), "area", convention="tf"),
    fl.Resize((70, 41), "bicubic", convention="tf"),
    fl.Resize((33, 20), "nearest", convention="tf1"),
    fl.Standardize(),
    fl.ColorDistortion(0.4, 0.4, 0.4, 0.1),
    fl.ColorDistortion(0.4, 0.4, 0.4, 0.1, "torch", ("BSHC", "SBCH"), "end"),
    fl.GaussianBlur(5, padding_mode="constant"),
    fl.RandomSplineWarp(8),
    fl.TFAutoAugment(translate=20),
    fl.TFRandAugment(translate=20, cutout=8),
    fl.SubtractMean(120),
    fl.ToDtype("bfloat16", scale=True),
    fl.FixedSizeCrop((30, 70), fill=7),
    fl.Letterbox((40, 33)),
    fl.RandomAffine(0, (0.1, 0.1), (0.5, 1.5), interpolation="bilinear", size=40),
    fl.RandomHSV(0.2),
    fl.RandomPerspective(0.9, 0.8, "bicubic", fill=9),
    fl.RandomPhotometricDistort(),
    fl.RandomResize(20, 50, "box"),
    fl.RandomRotate90(),
    fl.RandomSizeCrop(10, 50),
    fl.RandomZoomOut(5, (1, 1.5)),
    fl.ResizeToFit(12, True, halving=True),
    fl.ScaleJitter((40, 30), interpolation="lanczos"),
    fl.Views(2, fl.RandomResizedCrop(20), stack="channels"),
]
# These come last and depend on the batch, so test_whole_batch.py holds them to the same rules.
WHOLE_BATCH = {fl.CutMix, fl.MapBatch, fl.MixUp, fl.OneHot}
# These have files of their own: test_unequal_sizes.py, test_text.py and test_detection_and_text.py.
WHOLE_BATCH |= {fl.AsLists, fl.DropCaption, fl.PackPatches, fl.PadPatches, fl.PadToLargest}
WHOLE_BATCH |= {fl.Tokenize}
each_example = pytest.mark.parametrize("step", EXAMPLES, ids=str)

AWKWARD = [noise(1, 1), noise(1, 150), noise(150, 1), photo(30, 40, channels=1)]
FILES = jpegs(8) + [encoded(pixels, kind) for pixels in AWKWARD for kind in ("JPEG", "PNG")]
LAST_STEPS = (
    fl.RandomCrop(17, pad_if_needed=True),
    fl.RandomHorizontalFlip(),
    fl.ToDtype("float32"),
)


def batches(step, *, before=(), optimise=True, threads=1, batch_size=16, layout="NHWC"):
    data = fl.from_arrays(FILES, np.arange(len(FILES)) % 3)
    pipeline = fl.Pipeline(before or fl.Decode(), step, LAST_STEPS, optimise=optimise)
    loader = fl.Loader(
        data, pipeline, batch_size=batch_size, threads=threads, layout=layout, epochs=2
    )
    images = np.concatenate([batch["image"] for batch in loader])
    assert np.isfinite(images).all()
    return (images.transpose(0, 2, 3, 1) if layout == "NCHW" else images).tobytes()


def test_every_public_step_has_an_example():
    public = [getattr(fl, name) for name in fl.__all__]
    steps = {kind for kind in public if isinstance(kind, type) and issubclass(kind, fl.Step)}
    assert steps - {fl.Step, fl.RequireScale, fl.RequireSize, fl.RandomIoUCrop} - WHOLE_BATCH == {
        type(step) for step in EXAMPLES
    }


@each_example
@pytest.mark.parametrize("channels", [1, 3])
def test_fused_equals_unfused(step, channels):
    before = (fl.Decode(channels),)
    assert batches(step, before=before) == batches(step, before=before, optimise=False)


@each_example
def test_threads_batch_size_and_layout_change_no_bit(step):
    assert batches(step) == batches(step, threads=4, batch_size=5, layout="NCHW")


@each_example
def test_simd_levels_agree(step):
    best, results = _native.level, set()
    try:
        for level in _native.levels():
            _native.use_level(level)
            results.add(batches(step))
    finally:
        _native.use_level(best)
    assert len(results) == 1


@pytest.mark.parametrize("step", [s for s in EXAMPLES if type(s) is not fl.Mosaic], ids=str)
def test_only_a_random_step_depends_on_the_seed(step):
    pipeline = fl.Pipeline(fl.Decode(), step)
    results = {pipeline(FILES[0], seed=seed, label=0)["image"].tobytes() for seed in range(24)}
    assert (len(results) > 1) == step.random


@pytest.mark.parametrize("step", [s for s in EXAMPLES if not isinstance(s, fl.Map)], ids=str)
def test_pickles(step):
    assert pickle.loads(pickle.dumps(step)) == step
