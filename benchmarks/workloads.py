"""Runs one loader on one workload, and prints one line of JSON.

    python workloads.py LOADER WORKLOAD DATA_DIR [--threads N] [--images N]

The peers and the way of measuring come from ../shared/bench/peers.py. This adds feedline, and the
DeiT workload: a bicubic random crop, a flip, RandAugment, erasing, and MixUp or CutMix.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED / "bench"))

import peers  # noqa: E402

DEIT_CLASSES = 1000


def feedline_pipeline(workload: str):
    import feedline as fl

    if workload in ("W1", "W2"):
        return fl.recipes.imagenet(train=workload == "W1")
    if workload == "W4":
        return fl.recipes.cifar10(train=True)
    if workload == "W5":
        return fl.recipes.presto()
    normalize = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
    if workload == "W3":
        view = [
            fl.RandomResizedCrop(224),
            fl.RandomHorizontalFlip(),
            fl.RandomApply([fl.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            fl.RandomGrayscale(0.2),
            fl.RandomApply([fl.GaussianBlur(23, (0.1, 2.0))], 0.5),
        ]
        return fl.Pipeline(fl.Decode(), fl.Views(2, view), normalize)
    return fl.Pipeline(
        fl.Decode(),
        fl.RandomResizedCrop(224, interpolation="bicubic"),
        fl.RandomHorizontalFlip(),
        fl.RandAugment(2, 9, interpolation="bilinear"),
        normalize,
        fl.RandomErasing(0.25),
        fl.RandomChoice(
            [
                fl.MixUp(alpha=0.8, num_classes=DEIT_CLASSES),
                fl.CutMix(alpha=1.0, num_classes=DEIT_CLASSES),
            ]
        ),
    )


@peers.peer("feedline", "W1 W2 W3 W4 DeiT", "feedline")
@peers.peer("feedline-index", "W1", "feedline", cache="index")
@peers.peer("feedline-256", "W1", "feedline", stored_side=256)
@peers.peer("feedline-auto", "W5", "feedline", cache="auto")
def feedline_batches(job: peers.Job, cache: str | None = None, stored_side: int | None = None):
    import feedline as fl

    data = fl.from_arrays(*peers.cifar()) if job.workload == "W4" else fl.open(job.root)
    if stored_side:  # The longer side, as in FFCV's file.
        shrink = fl.Pipeline(fl.Decode(), fl.Resize(None, max_size=stored_side))
        data = fl.prepare(data, shrink, to=job.cache / f"feedline-{stored_side}")
    loader = fl.Loader(
        data,
        feedline_pipeline(job.workload),
        batch_size=job.batch,
        threads=job.threads,
        shuffle=True,
        last="drop",
        epochs=None,
        fields=("image", "label"),
        cache=cache,
        cache_dir=job.cache,
    )
    return iter(loader)


@peers.peer("torchvision-deit", "DeiT", "torch torchvision pillow", pil=True)
@peers.peer("torchvision-deit-tensor", "DeiT", "torch torchvision", pil=False)
def torchvision_deit(job: peers.Job, pil: bool):
    """Workers send uint8, as in the tuned peers; the consumer normalises, erases and mixes."""
    from torchvision import datasets, io
    from torchvision.transforms import InterpolationMode, v2

    def decode(path: str):
        return io.decode_jpeg(io.read_file(path), io.ImageReadMode.RGB)

    steps = [
        v2.RandomResizedCrop(224, interpolation=InterpolationMode.BICUBIC),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(2, 9, interpolation=InterpolationMode.BILINEAR),
    ] + [v2.PILToTensor()] * pil
    dataset = datasets.ImageFolder(
        job.root, v2.Compose(steps), loader=datasets.folder.pil_loader if pil else decode
    )
    erase = v2.RandomErasing(0.25, inplace=True)
    mix = v2.RandomChoice(
        [
            v2.MixUp(alpha=0.8, num_classes=DEIT_CLASSES),
            v2.CutMix(alpha=1.0, num_classes=DEIT_CLASSES),
        ]
    )
    for (images,), labels in peers.torch_normalised(peers.torch_loader(job, dataset)):
        for image in images:
            erase(image)
        yield mix(images, labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", choices=sorted(peers.PEERS))
    parser.add_argument("workload")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "peers-cache"))
    args = parser.parse_args()
    job = peers.Job(args)
    print(
        json.dumps(peers.measure(job, peers.PEERS[args.loader].build(job), args.images, 1)),
        flush=True,
    )
    # Some peers hang when they are torn down in the middle of an endless run.
    for worker in multiprocessing.active_children():
        worker.terminate()
    os._exit(0)


if __name__ == "__main__":
    main()
