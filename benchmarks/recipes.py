"""CPU time an image of the detection, segmentation and generation recipes, beside their peers.

    python benchmarks/recipes.py [WORKLOAD ...] [--data COCO_FOLDER] [--seconds 1.5] [--alone]

COCO_FOLDER holds train2017/ and annotations/instances_train2017.json. Each figure covers reading,
decoding, augmenting and making batches of eight, on one thread. That leaves out what the peers lose
in sending batches between processes. The peers come with the extra `test`, except
ultralytics. Without `pip install --no-deps ultralytics==8.4.190`, the mosaic is timed alone.
"""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# Freed memory stays mapped, which doubles torchvision's speed here. glibc reads this at its start.
if "MALLOC_MMAP_MAX_" not in os.environ:
    os.environ.update(
        MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_="4000000000", OMP_NUM_THREADS="1"
    )
    os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
    os.execv(sys.executable, [sys.executable, *sys.argv])

import numpy as np
from PIL import Image

import feedline as fl

DATA = Path(__file__).resolve().parents[2] / "shared/data/coco"
BATCH = 8
MEAN, STD = fl.IMAGENET_MEAN, fl.IMAGENET_STD
Batches = Iterator[Any]


class Coco:
    """The dataset, and the forms of it that some workloads need, which are made untimed."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.photos, self.scratch = root / "train2017", scratch
        self.json = root / "annotations" / "instances_train2017.json"
        self.files = sorted(self.photos.glob("*.jpg"))

    @functools.cached_property
    def index(self) -> Any:
        from pycocotools.coco import COCO

        return COCO(self.json)

    @functools.cached_property
    def derived(self) -> Path:
        """A folder with images/, class masks in masks/, and YOLO's labels/."""
        for name in "images", "masks", "labels":
            (self.scratch / name).mkdir()
        for key, about in self.index.imgs.items():
            size, things = (about["width"], about["height"]), self.index.imgToAnns[key]
            mask, rows = np.zeros(size[::-1], np.uint8), []
            for thing in things:
                mask[self.index.annToMask(thing) == 1] = thing["category_id"]
                corner, sides = np.reshape(thing["bbox"], (2, 2)) / size
                rows.append([thing["category_id"], *(corner + sides / 2), *sides])
            photo = (self.photos / about["file_name"]).read_bytes()
            (self.scratch / "images" / f"{key}.jpg").write_bytes(photo)
            Image.fromarray(mask).save(self.scratch / "masks" / f"{key}.png")
            np.savetxt(self.scratch / "labels" / f"{key}.txt", rows, "%g")
        return self.scratch


def ours(data: fl.Dataset, pipeline: fl.Pipeline) -> Batches:
    options: dict[str, Any] = {"shuffle": True, "epochs": None, "last": "drop", "layout": "NCHW"}
    with fl.Loader(data, pipeline, batch_size=BATCH, threads=1, **options) as loader:
        yield from loader


def theirs(load: Callable[[int], Any], count: int, collate: Any = None) -> Batches:
    import torch

    torch.set_num_threads(1)
    samples = map(load, itertools.cycle(range(count)))
    while True:
        yield (collate or torch.utils.data.default_collate)(list(itertools.islice(samples, BATCH)))


def torchvision_detection(coco: Coco, jitter: bool, masks: bool = False) -> Batches:
    import torch
    from torchvision import datasets, tv_tensors
    from torchvision.transforms import v2

    moves = [v2.RandomShortestSize(list(range(480, 801, 32)), 1333)]
    if jitter:
        fill = {tv_tensors.Image: (123, 117, 104), "others": 0}
        moves = [v2.ScaleJitter((1024, 1024)), v2.RandomCrop(1024, pad_if_needed=True, fill=fill)]
    moves += [v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    values = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()]
    steps = v2.Compose([v2.ToImage(), *moves, *values])
    plain = datasets.CocoDetection(coco.photos, str(coco.json), transforms=steps)
    plain.ids = [key for key in plain.ids if plain.coco.imgToAnns[key]]
    keys = ["boxes", "labels", "masks"] if masks else ["boxes", "labels"]
    data = datasets.wrap_dataset_for_transforms_v2(plain, target_keys=keys)

    def collate(samples: list[Any]) -> Any:
        images = [image for image, _ in samples]
        if jitter:
            return torch.stack(images), samples
        padded = torch.zeros(BATCH, *np.max([image.shape for image in images], 0))
        for slot, image in zip(padded, images, strict=True):
            slot[:, : image.shape[1], : image.shape[2]] = image
        return padded, samples

    return theirs(data.__getitem__, len(data), collate)


def our_segmentation(coco: Coco) -> Batches:
    *geometry, normalize = fl.recipes.segmentation()
    data = fl.open(coco.derived, image="images", mask="masks")
    return ours(data, fl.Pipeline(geometry, fl.ColorJitter(0.4, 0.4, 0.4, 0.1), normalize))


def albumentations_segmentation(coco: Coco) -> Batches:
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    crop = A.RandomCrop(512, 512, pad_if_needed=True, fill_mask=255)
    moves = [A.SmallestMaxSize(list(range(256, 1025))), A.HorizontalFlip(), crop]
    values = [A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), A.Normalize(MEAN, STD), A.ToTensorV2()]
    steps, keys = A.Compose([*moves, *values], seed=0), list(coco.index.imgs)

    def load(index: int) -> Any:
        image = cv2.imread(f"{coco.derived}/images/{keys[index]}.jpg", cv2.IMREAD_COLOR_RGB)
        mask = cv2.imread(f"{coco.derived}/masks/{keys[index]}.png", cv2.IMREAD_UNCHANGED)
        made = steps(image=image, mask=mask)
        return made["image"], made["mask"].long()

    return theirs(load, len(keys))


def ultralytics_mosaic(coco: Coco) -> Batches:
    os.environ["YOLO_CONFIG_DIR"] = str(coco.scratch)
    from ultralytics import settings
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset

    settings.update(sync=False)
    about = {"names": {n: str(n) for n in range(max(coco.index.cats) + 1)}, "channels": 3}
    # It keeps 8 * batch_size decoded images. So few do not hold a small dataset whole.
    data = YOLODataset(f"{coco.derived}/images", imgsz=640, hyp=get_cfg(), batch_size=2, data=about)
    return theirs(data.__getitem__, len(data), YOLODataset.collate_fn)


def pillow_lanczos(coco: Coco) -> Batches:
    rng = np.random.default_rng(0)

    def load(index: int) -> Any:
        image = Image.open(coco.files[index]).convert("RGB")
        size = np.array(image.size) * 512 // min(image.size)
        left, top = rng.integers(size - 511)
        image = image.resize(tuple(size), Image.LANCZOS).crop((left, top, left + 512, top + 512))
        pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels /= 127.5
        pixels -= 1
        return pixels

    return theirs(load, len(coco.files), np.stack)


def torchvision_dino(coco: Coco) -> Batches:
    from PIL import ImageFilter
    from torchvision import transforms as T

    rng = np.random.default_rng(0)

    def blur(image: Any) -> Any:
        return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 2)))

    def view(size: int, scale: tuple[float, float], p: float, solarize: float = 0) -> Any:
        moves = [
            T.RandomResizedCrop(size, scale, interpolation=Image.BICUBIC),
            T.RandomHorizontalFlip(),
        ]
        jitter = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
        filters = [T.RandomApply([blur], p), T.RandomSolarize(128, solarize)]
        return T.Compose([*moves, *jitter, *filters, T.ToTensor(), T.Normalize(MEAN, STD)])

    views = [
        view(224, (0.4, 1), 1),
        view(224, (0.4, 1), 0.1, 0.2),
        *[view(96, (0.05, 0.4), 0.5)] * 8,
    ]

    def load(index: int) -> Any:
        image = Image.open(coco.files[index]).convert("RGB")
        return [view(image) for view in views]

    return theirs(load, len(coco.files))


def detection(recipe: Callable[[], fl.Pipeline], *targets: str) -> Callable[[Coco], Batches]:
    return lambda coco: ours(fl.open(coco.json, targets=("boxes", *targets)), recipe())


def photos(recipe: Callable[[], fl.Pipeline]) -> Callable[[Coco], Batches]:
    return lambda coco: ours(fl.open(coco.files), recipe())


#: feedline's side, the peer's, and the ratio that is aimed at.
WORKLOADS: dict[str, tuple[Any, Any, float]] = {
    "multiscale": (
        detection(fl.recipes.multiscale),
        lambda coco: torchvision_detection(coco, False),
        2.5,
    ),
    "jitter": (
        detection(fl.recipes.large_scale_jitter),
        lambda coco: torchvision_detection(coco, True),
        4,
    ),
    "jitter-masks": (
        detection(fl.recipes.large_scale_jitter, "masks"),
        lambda coco: torchvision_detection(coco, True, True),
        5,
    ),
    "segmentation": (our_segmentation, albumentations_segmentation, 3.5),
    "mosaic": (detection(fl.recipes.yolo), ultralytics_mosaic, 2),
    "lanczos": (photos(fl.recipes.text_to_image), pillow_lanczos, 6),
    "dino": (photos(fl.recipes.dino), torchvision_dino, 10),
}


def milliseconds(batches: Batches, seconds: float) -> float:
    """The pause lets a loader finish what it makes ahead, so that a turn pays for its batches."""
    started, count = time.process_time(), 0
    while time.process_time() - started < seconds:
        next(batches)
        count += BATCH
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.002:
            return 1000 * (before - started) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=1.5, help="CPU time of each turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        coco = Coco(args.data, Path(scratch))
        for name in args.workloads or WORKLOADS:
            own, peer, target = WORKLOADS[name]
            with contextlib.redirect_stdout(sys.stderr):
                sides = [own(coco)]
                with contextlib.suppress(ModuleNotFoundError):
                    sides += [] if args.alone else [peer(coco)]
                # The first turn is for warming up.
                turns = [
                    [milliseconds(side, args.seconds) for side in sides]
                    for _ in range(args.rounds + 1)
                ]
            mine, *other = map(statistics.median, zip(*turns[1:], strict=True))
            ratio = f", peer {other[0]:6.2f} ms, {other[0] / mine:.2f}x" if other else ""
            print(f"{name:13} feedline {mine:5.2f} ms{ratio} (target {target}x)", flush=True)
            sides[0].close()


if __name__ == "__main__":
    main()
