"""Images a second of ResNet-50 training, fed by feedline, by torch's DataLoader and by DALI.

    python benchmarks/gpu_training.py IMAGE_FOLDER

"no loader" trains on one batch that stays on the device: no loader can do better. The loaders take
turns, and medians are reported. DALI is left out unless it is installed (nvidia-dali-cuda130). With
--device cpu the script checks itself, but measures only the model.
"""

import argparse
import importlib.util
import itertools
import os
import statistics
import time

import torch
import torchvision
from torchvision.transforms import v2

import feedline as fl

MEAN, STD = ([255 * value for value in values] for values in (fl.IMAGENET_MEAN, fl.IMAGENET_STD))


def no_loader(args):
    images = torch.randn(args.batch_size, 3, args.size, args.size, device=args.device)
    labels = torch.zeros(args.batch_size, dtype=torch.long, device=args.device)
    yield from itertools.repeat((images.contiguous(memory_format=torch.channels_last), labels))


def feedline(args):
    yield from fl.Loader(
        fl.open(args.data),
        fl.recipes.imagenet(train=True, size=args.size),
        batch_size=args.batch_size,
        shuffle=True,
        last="drop",
        epochs=None,
        threads=args.threads,
        framework="torch",
        device=args.device,
        layout="channels_last",
        fields=("image", "label"),
    )


def torch_dataloader(args):
    """Tuned: workers send uint8 through pinned memory, and the device normalises."""
    steps = [v2.RandomResizedCrop(args.size), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    dataset = torchvision.datasets.ImageFolder(args.data, v2.Compose(steps))
    loader = torch.utils.data.DataLoader(
        dataset,
        args.batch_size,
        # One long epoch, so that a small folder does not keep draining the workers' queues.
        sampler=torch.utils.data.RandomSampler(dataset, num_samples=1 << 40),
        num_workers=args.threads,
        pin_memory=args.device == "cuda",
    )
    mean, std = (torch.tensor(values, device=args.device).view(3, 1, 1) for values in (MEAN, STD))
    for images, labels in loader:
        images = images.to(args.device, non_blocking=True)
        images = images.contiguous(memory_format=torch.channels_last)
        yield (images - mean).div_(std), labels.to(args.device, non_blocking=True)


def dali(args):
    """Decodes on the GPU where there is one."""
    from nvidia.dali import fn, pipeline_def

    on_gpu = args.device == "cuda"
    files, labels = map(
        list, zip(*torchvision.datasets.ImageFolder(args.data).samples, strict=True)
    )

    @pipeline_def(
        batch_size=args.batch_size,
        num_threads=args.threads,
        device_id=0 if on_gpu else None,
        exec_dynamic=True,
    )
    def training():
        jpegs, targets = fn.readers.file(files=files, labels=labels, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            jpegs,
            device="mixed" if on_gpu else "cpu",
            random_area=(0.08, 1),
            random_aspect_ratio=(3 / 4, 4 / 3),
        )
        images = fn.resize(images, size=(args.size, args.size), antialias=True)
        images = fn.crop_mirror_normalize(
            images, mean=MEAN, std=STD, mirror=fn.random.coin_flip(), output_layout="HWC"
        )
        return images, targets.gpu() if on_gpu else targets

    pipeline = training()
    pipeline.build()
    while True:
        images, targets = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())
        yield images.permute(0, 3, 1, 2), targets.flatten().long()


def make_trainer(args):
    classes = len(torchvision.datasets.folder.find_classes(args.data)[0])
    model = torchvision.models.resnet50(num_classes=classes)
    model.to(args.device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def train(batches, steps):
        for images, labels in itertools.islice(batches, steps):
            with torch.autocast(args.device, torch.bfloat16, enabled=args.device == "cuda"):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # Waits for the device.

    return train


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder of images with a subfolder for each class")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--warm-up", type=int, default=50, help="steps to drain what was prefetched"
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --device cpu checks the script without one")

    torch.backends.cudnn.benchmark = True
    loaders = {"no loader": no_loader, "feedline": feedline, "DataLoader": torch_dataloader}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        loaders["DALI"] = dali
    train = make_trainer(args)
    rates = {name: [] for name in loaders}
    for _, (name, loader) in itertools.product(range(args.rounds), loaders.items()):
        batches = loader(args)
        train(batches, args.warm_up)
        started = time.perf_counter()
        train(batches, args.steps)
        rates[name].append(args.steps * args.batch_size / (time.perf_counter() - started))
        batches.close()

    device = torch.cuda.get_device_name() if args.device == "cuda" else "the CPU"
    print(f"ResNet-50 on {device}, batches of {args.batch_size}, {args.threads} threads")
    ceiling = statistics.median(rates["no loader"])
    for name, own in rates.items():
        rate = statistics.median(own)
        print(
            f"{name:12}{rate:8,.0f} images/s {rate / ceiling:5.0%} "
            f"({min(own):,.0f} to {max(own):,.0f})"
        )
    if "DALI" not in rates:
        print("DALI is not installed")


if __name__ == "__main__":
    main()
