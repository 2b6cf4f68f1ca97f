"""Runs one loader on one workload until it gets SIGUSR1. `turns.py` starts and times it.

The peers come from ../shared/bench/peers.py. This adds feedline, TorchCodec and three workloads:

- DeiT: a bicubic random crop, a flip, RandAugment, erasing, and MixUp or CutMix.
- Python-2.5 and Python-7: W1 with a step that loops over pixels in Python for that many ms.
- W4 from image files, for the loaders named *-files.
"""

import argparse
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED / "bench"))

import peers  # noqa: E402

DEIT_CLASSES = 1000
WARM_SECONDS = 1


class Job(peers.Job):
    def samples(self) -> list[tuple[str, int]]:
        """Files of any format."""
        folders = sorted(path for path in self.root.iterdir() if path.is_dir())
        return [(str(path), n) for n, of in enumerate(folders) for path in sorted(of.iterdir())]


def python_step(workload: str):
    """It runs for the same CPU time on any machine and in any loader."""
    seconds = float(workload.removeprefix("Python-")) / 1000

    def salt_and_pepper(image):
        """Turns pixels black or white, one at a time, as tutorials do."""
        pixels = np.array(image)
        height, width = pixels.shape[:2]
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            for _ in range(20):
                pixels[random.randrange(height), random.randrange(width)] = random.choice((0, 255))
        return pixels

    return salt_and_pepper


def feedline_pipeline(workload: str, draft: bool = False):
    import feedline as fl

    if workload in ("W1", "W2"):
        options = {"draft": True} if draft else {}  # against_commit.py may run a version without.
        return fl.recipes.imagenet(train=workload == "W1", **options)
    if workload == "W4":
        return fl.recipes.cifar10(train=True)
    if workload == "W5":
        return fl.recipes.presto()
    normalize = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
    if workload.startswith("Python"):
        crop = [fl.RandomResizedCrop(224), fl.RandomHorizontalFlip()]
        return fl.Pipeline(fl.Decode(), *crop, fl.Map(python_step(workload)), normalize)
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


@peers.peer("feedline", "W1 W2 W3 W4 DeiT Python-2.5 Python-7", "feedline")
@peers.peer("feedline-processes", "Python-2.5 Python-7", "feedline", executor="processes")
@peers.peer("feedline-index", "W1", "feedline", cache="index")
@peers.peer("feedline-draft", "W1 W2", "feedline", draft=True)
@peers.peer("feedline-256", "W1", "feedline", stored_side=256)
@peers.peer("feedline-auto", "W5", "feedline", cache="auto")
@peers.peer("feedline-files", "W4", "feedline", files=True)
@peers.peer("feedline-files-memory", "W4", "feedline", files=True, cache="memory")
def feedline_batches(
    job: Job,
    cache: str | None = None,
    stored_side: int | None = None,
    files: bool = False,
    executor: str = "threads",
    draft: bool = False,
):
    import feedline as fl

    files = files or job.workload != "W4"
    data = fl.open(job.root) if files else fl.from_arrays(*peers.cifar())
    if stored_side:  # The longer side, as in FFCV's file.
        shrink = fl.Pipeline(fl.Decode(), fl.Resize(None, max_size=stored_side))
        data = fl.prepare(data, shrink, to=job.cache / f"feedline-{stored_side}")
    loader = fl.Loader(
        data,
        feedline_pipeline(job.workload, draft),
        batch_size=job.batch,
        threads=job.threads,
        shuffle=True,
        last="drop",
        epochs=None,
        fields=("image", "label"),
        cache=cache or False,
        cache_dir=job.cache,
        executor=executor,
    )
    return iter(loader)


def torchvision_decode(path: str):
    from torchvision import io

    return io.decode_image(path, io.ImageReadMode.RGB)


def torchvision_batches(job: Job, steps: list, pil: bool, decode=torchvision_decode):
    """Workers send uint8, as in the tuned peers, and the consumer normalises."""
    from torchvision import datasets
    from torchvision.transforms import v2

    dataset = datasets.ImageFolder(
        job.root,
        v2.Compose(steps + [v2.functional.to_image] * pil),
        loader=datasets.folder.pil_loader if pil else decode,
    )
    return peers.torch_normalised(peers.torch_loader(job, dataset))


@peers.peer("torchvision-png", "W1 W2", "torch torchvision")
def torchvision_png(job: Job):
    """torchvision-tensor, which reads only JPEGs, for any format."""
    return torchvision_batches(job, [peers.torch_transform(job, pil=False)], pil=False)


@peers.peer("torchcodec", "W1 W2", "torch torchvision torchcodec")
def torchcodec(job: Job):
    """The same with TorchCodec's decoder, which succeeds torchvision's own."""
    from torchcodec.decoders import decode_image

    steps = [peers.torch_transform(job, pil=False)]
    return torchvision_batches(job, steps, pil=False, decode=decode_image)


@peers.peer("torchvision-files-pil", "W4", "torch torchvision pillow", pil=True)
@peers.peer("torchvision-files-tensor", "W4", "torch torchvision", pil=False)
def torchvision_cifar(job: Job, pil: bool):
    from torchvision.transforms import v2

    return torchvision_batches(job, [v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()], pil)


@peers.peer("torchvision-python", "Python-2.5 Python-7", "torch torchvision pillow")
def torchvision_python(job: Job):
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), python_step(job.workload)]
    return torchvision_batches(job, steps, pil=True)


@peers.peer("torchvision-deit", "DeiT", "torch torchvision pillow", pil=True)
@peers.peer("torchvision-deit-tensor", "DeiT", "torch torchvision", pil=False)
def torchvision_deit(job: Job, pil: bool):
    """The consumer also erases and mixes."""
    from torchvision.transforms import InterpolationMode, v2

    steps = [
        v2.RandomResizedCrop(224, interpolation=InterpolationMode.BICUBIC),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(2, 9, interpolation=InterpolationMode.BILINEAR),
    ]
    erase = v2.RandomErasing(0.25, inplace=True)
    mix = v2.RandomChoice(
        [
            v2.MixUp(alpha=0.8, num_classes=DEIT_CLASSES),
            v2.CutMix(alpha=1.0, num_classes=DEIT_CLASSES),
        ]
    )
    for (images,), labels in torchvision_batches(job, steps, pil):
        for image in images:
            erase(image)
        yield mix(images, labels)


def serve(job: Job, batches) -> None:
    """Prints a line of JSON once it is warm, and another after the signal."""

    def deliver() -> float:
        for _ in range(job.threads):  # Workers deliver in rounds.
            next(batches)
        return time.monotonic()

    first = next(batches)
    started = int(peers.stat_fields("self")[19]) / peers.TICKS
    first_batch_s = time.clock_gettime(time.CLOCK_BOOTTIME) - started
    peers.checked(job, first)
    del first
    pids, stops = peers.family(), []
    signal.signal(signal.SIGUSR1, lambda *_: stops.append(True))

    # This uses up what was made ahead during the check, and fills caches and pools of memory.
    warm, made = time.monotonic() + WARM_SECONDS, 0
    while deliver() < warm or made < 2:
        made += 1
    cpu_before, arrivals = peers.clocks(pids)[1], [deliver()]
    print(json.dumps({"first_batch_s": first_batch_s}), flush=True)
    while not stops:
        arrivals.append(deliver())
    images = job.threads * job.batch
    result = {
        "arrivals": arrivals,
        "images_per_arrival": images,
        "cpu_us": (peers.clocks(pids)[1] - cpu_before) / (images * len(arrivals)) * 1e6,
        "mb": peers.pss_mb(pids),
    }
    print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", choices=sorted(peers.PEERS))
    parser.add_argument("workload")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    job = Job(args)
    job.batch = args.batch
    serve(job, peers.PEERS[args.loader].build(job))
    # Some peers hang when they are torn down in the middle of an endless run.
    os._exit(0)


if __name__ == "__main__":
    main()
