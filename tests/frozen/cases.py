"""What is pinned besides signatures. A case is an expression, so that its record explains itself.

No input comes from a library's generator or encoder, which may change between versions.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import feedline as fl
from feedline.ops.op import Sizes
from feedline.order.fingerprint import step_fingerprint
from feedline.util.rng import Draws

PINNED = Path(__file__).parent / "pinned"
VERSION_1 = Path(__file__).parent / "version-1"

ORDERS = [
    "dict()",
    "dict(shuffle=True)",
    "dict(shuffle=True, seed=1)",
    "dict(shuffle=True, seed=2**70)",
    "dict(shuffle='blocks')",
    "dict(shuffle=BlockShuffle(3, 2), seed=5)",
    "dict(shuffle=True, repeats=3)",
    "dict(shuffle=True, repeats=1.5)",
    "dict(weights='balanced')",
    "dict(weights=np.arange(14) % 4, seed=9)",
    "dict(order=[5, 3, 3, 11, 0])",
    "dict(order=[5, 3, 3, 11, 0], shuffle=True)",
    "dict(order=lambda epoch: np.arange(6) + epoch, shuffle=True)",
    "dict(shuffle=True, steps_per_epoch=6)",
    "dict(shuffle=True, steps_per_epoch=2)",
    *(
        f"dict(shuffle=True, shard=({rank}, 3), last={last!r})"
        for last in ("keep", "drop", "pad")
        for rank in (0, 2)
    ),
]
STEPS = [
    "AutoAugment()",
    "AutoAugment('cifar10', 'bilinear')",
    "CenterCrop((21, 70))",
    "CenterFraction(0.6, square=True)",
    "ColorDistortion(0.4, 0.4, 0.4, 0.1)",
    "ColorDistortion(0.4, 0.4, 0.4, 0.1, 'torch', ('BSHC', 'SBCH'), 'end')",
    "ColorJitter(0.8, 0.8, 0.8, 0.2)",
    "CutMix(1.0, 3)",
    "GaussianBlur((7, 5))",
    "Grayscale(3)",
    "Map(lambda image, rng: image // int(rng.integers(1, 9)), rng=True)",
    "MixUp(0.8, 3, label_smoothing=0.1)",
    "Normalize(IMAGENET_MEAN, IMAGENET_STD)",
    "OneHot(3, 0.1)",
    "Pad((3, 0, 1, 4), padding_mode='symmetric')",
    "RandAugment()",
    "RandAugment('rand-m9-mstd0.5-inc1')",
    "RandomAffine(40, (0.2, 0.3), (0.5, 2), 20, 'bilinear', fill=9)",
    "RandomApply([RandomRotation(20), ColorJitter(hue=0.5)], 0.7)",
    "RandomChoice([Pad(2), RandomVerticalFlip(), GaussianBlur(5)], p=[1, 2, 3])",
    "RandomChoice([MixUp(0.8, 3), CutMix(1.0, 3)])",
    "RandomCrop(24, padding=4, padding_mode='reflect')",
    "RandomDistortedCrop()",
    "RandomErasing(0.8, value='random')",
    "RandomGrayscale(0.5)",
    "RandomHorizontalFlip()",
    "RandomResizedCrop(12)",
    "RandomRotation(180, 'bicubic', expand=True)",
    "RandomShortestSize((20, 31), 50)",
    "RandomSolarize(100)",
    "RandomSplineWarp(8)",
    "RandomVerticalFlip()",
    "Rescale(-1, 1)",
    "Resize(25, max_size=60)",
    "Resize((33, 20), 'bicubic', convention='tf')",
    "Standardize()",
    "SubtractMean(120)",
    "TFAutoAugment(translate=20)",
    "TFRandAugment(translate=20, cutout=8)",
    "ToDtype('bfloat16', scale=True)",
    "TrivialAugmentWide()",
    "Views(2, RandomResizedCrop(20), stack='channels')",
]
DATASETS = [
    "open(DATA / 'folder')",
    "open(DATA / 'folder')[1:5].with_label_offset(1)",
    "open(DATA / 'folder').with_label_noise(0.5, seed=3)",
    "open(DATA / 'folder') + open(DATA / 'folder').select([4, 0])",
    "open(DATA / 'table.csv')",
    "open(DATA / 'records.tfrecord')",
    "open(DATA / 'records.tfrecord', extra=['weight'])",
    "open(DATA / 'shard.tar')",
    "open(DATA / 'rows.parquet')",
    "open(DATA / 'fixed.bin', record=RecordLayout((4, 4, 3), axes='CHW'))",
    "open(DATA.parent / 'store')",
    "drawn()",
    "from_sequence([(sample['image'], sample['label']) for sample in drawn()])",
]
LOADERS = [
    *(
        f"Loader({data}, [Decode(), RandomResizedCrop(8)], batch_size=2, shuffle=True, seed=4)"
        for data in DATASETS
    ),
    "Loader(drawn(), recipes.cifar10(), batch_size=4, shuffle='blocks', repeats=2, epochs=2)",
    "Loader(drawn(), batch_size=2, weights='balanced', shard=(1, 2), last='pad')",
    "Loader(drawn(), batch_size=2, order=[3, 1, 4, 1, 5], steps_per_epoch=4)",
    *(
        f"Loader(open(DATA / 'folder'), recipes.{recipe}, batch_size=2, shuffle=True)"
        for recipe in (
            "imagenet(train=True)",
            "imagenet(train=False)",
            "resnet(train=True)",
            "inception(train=True)",
            "saccader(train=True)",
            "simclr()",
            "supcon(train=True)",
            "deit()",
        )
    ),
]


def drawn():
    """Fourteen patterned images in three classes of unequal size."""
    n, y, x, c = np.ogrid[:14, :32, :32, :3]
    pixels = (n * 37 + y * y // 3 + x * (5 + 3 * c) + x * y % 7 * 6) % 256
    return fl.from_arrays(pixels.astype(np.uint8), np.minimum(np.arange(14) % 5, 2))


def built(case):
    names = {name: getattr(fl, name) for name in fl.__all__}
    return eval(case, {**names, "np": np, "drawn": drawn, "DATA": VERSION_1 / "data"})


def summary(batches):
    """The indices of some batches, and a digest of their images and labels."""
    total, indices = hashlib.sha256(), []
    for batch in batches:
        indices += batch["index"].tolist()
        views = batch["image"] if isinstance(batch["image"], list) else [batch["image"]]
        for array in *views, batch["label"]:
            total.update(array.tobytes())
    return {"indices": indices, "digest": total.hexdigest()[:16]}


def order(case):
    loader = fl.Loader(drawn(), batch_size=4, epochs=2, **built(case))
    return [batch["index"].tolist() for batch in loader]


def draws(case):
    """A step's parameters for four samples, rounded since `exp` and `log` differ among systems."""
    step = built(case)
    rng = Draws.of_samples(7, 1, np.array([0, 1, 999, 1_281_166])).child(0)
    return _rounded(step.draw(rng, Sizes.of([375, 500, 64, 2000], [500, 333, 64, 40])))


def _rounded(values):
    if isinstance(values, dict):
        return {str(name): _rounded(value) for name, value in values.items()}
    if isinstance(values, np.ndarray | tuple | list):
        return [_rounded(value) for value in values]
    return float(f"{values:.7g}") if isinstance(values, float) else int(values)


def pixels(case):
    step = built(case)
    same_size = fl.RandomCrop(16, pad_if_needed=True)
    last = any(name in case for name in ("Mix", "OneHot"))
    steps = [same_size, step] if last else [step, same_size]
    return summary(fl.Loader(drawn(), steps, batch_size=4, seed=7, epochs=2))["digest"]


def fingerprint(case):
    return step_fingerprint(built(case))


def resumed(case, state=None):
    """The state after a loader's first batch, and the batches of a new loader that loads it."""
    if state is None:
        first = built(case)
        first.set_epoch(2)
        next(iter(first))
        state = first.state_dict()
    loader = built(case)
    loader.load_state_dict(state)
    return {"state": state, **summary(loader)}


def pinned(name):
    file = PINNED / f"{name}.json"
    return json.loads(file.read_text())
