"""Holds the automatic cache and the profiler's estimates against trying everything.

python caching.py auto CASE       cache="auto" beside every strategy, on the whole dataset
python caching.py estimate CASE   a 20% sample's sizes and relative speeds beside the whole's
python caching.py default CASE    how long a profile with no arguments takes
python caching.py table           PRESTO's ImageNet pipeline beside the published figures

CASE is imagenet, camera (12 megapixels) or png (64 px). The last two are made from the ImageNet
photos in a temporary folder. The status is 1 where a target is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

import feedline as fl
from feedline.cache.choose import ONLINE

PHOTOS = Path(__file__).resolve().parents[2] / "shared" / "data" / "imagenet500"
AUTO_TOLERANCE, ESTIMATE_TOLERANCE = 0.10, 0.20
# Stored size relative to the source, and speed relative to files on an SSD (Isenko et al., 2022).
PUBLISHED = {
    "fully-online": (1, 1),
    "concatenated": (1, 944 / 588),
    "1-decode": (5.7, None),
    "2-resize": (2.4, 1789 / 588),
    "3-rescale": (9.5, 576 / 588),
}


def write_camera_photo(tiles: list[Path], to: Path) -> None:
    """A mosaic, since one enlarged photo would be far smoother than a camera's."""
    mosaic = Image.new("RGB", (4000, 3000))
    for place, tile in enumerate(tiles):
        picture = Image.open(tile).convert("RGB").resize((1000, 750), Image.BILINEAR)
        mosaic.paste(picture, (place % 4 * 1000, place // 4 * 750))
    mosaic.save(to, quality=92)


def write_pngs(photo: Path, folder: Path) -> None:
    picture = Image.open(photo).convert("RGB").resize((128, 128), reducing_gap=2)
    for x, y in (0, 0), (0, 64), (64, 0), (64, 64):
        picture.crop((x, y, x + 64, y + 64)).save(folder / f"{photo.stem}-{x}-{y}.png")


def make_case(case: str, folder: Path) -> tuple[fl.Dataset, fl.Pipeline]:
    if case == "imagenet":
        return fl.open(PHOTOS), fl.recipes.presto()
    photos = sorted(PHOTOS.glob("*/*.JPEG"))
    folder.mkdir()
    with ThreadPoolExecutor() as pool:
        if case == "camera":
            jobs = [
                pool.submit(write_camera_photo, photos[n * 12 :][:16], folder / f"{n}.jpg")
                for n in range(40)
            ]
        else:
            jobs = [pool.submit(write_pngs, photo, folder) for photo in photos]
        for job in jobs:
            job.result()
    return fl.open(folder), fl.recipes.presto() if case == "camera" else fl.recipes.presto(
        56, resize_size=60
    )


def speed(loader: fl.Loader) -> float:
    started, images = time.perf_counter(), 0
    while time.perf_counter() - started < 0.4:
        images += sum(len(batch["index"]) for batch in loader)
    return images / (time.perf_counter() - started)


def auto(data: fl.Dataset, pipeline: fl.Pipeline) -> bool:
    """The best of a profile and the automatic choice are timed in turns, with the same loader."""
    found = fl.profile(data, pipeline, samples="all", seconds=0.3)
    print(found)
    options = {"batch_size": 64, "shuffle": True, "steps_per_epoch": 40}
    loaders = [fl.Loader(data, pipeline, cache=cache, **options) for cache in ("auto", found.best)]
    rounds = [[speed(loader) for loader in loaders] for _ in range(8)][1:]
    ratio = statistics.median(chosen / best for chosen, best in rounds)
    print("\ncache:" + loaders[0].explain().partition("\ncache:")[2])
    print(f"auto runs at {ratio:.0%} of {found.best.name}")
    return ratio >= 1 - AUTO_TOLERANCE


def estimate(data: fl.Dataset, pipeline: fl.Pipeline) -> bool:
    found = fl.profile(data, pipeline, samples=[0.2, "all"], runs=7, seconds=0.15)
    whole = {result.name: result for result in found if result.samples == len(data)}
    sample = {result.name: result for result in found if result.samples < len(data)}
    errors = []
    print(f"{'strategy':14}{'size':>8}{'error':>8}{'speed':>9}{'error':>8}{'by CPU':>8}")
    for part in sample.values():
        true = whole[part.name]
        size = part.stored_bytes / true.stored_bytes - 1
        fast = found.speedup(part) / found.speedup(true) - 1
        # The same error in CPU time, which other work on the machine disturbs less.
        saved = [
            of[ONLINE].cpu_us_per_image / of[part.name].cpu_us_per_image for of in (sample, whole)
        ]
        errors += [abs(size), abs(fast)]
        print(
            f"{part.name:14}{true.relative_size:7.2f}x{size:+8.1%}"
            f"{found.speedup(true):8.2f}x{fast:+8.1%}{saved[0] / saved[1] - 1:+8.1%}"
        )
    print(f"the largest error is {max(errors):.0%}")
    return max(errors) <= ESTIMATE_TOLERANCE


def default(data: fl.Dataset, pipeline: fl.Pipeline) -> bool:
    started = time.perf_counter()
    print(fl.profile(data, pipeline))
    seconds = time.perf_counter() - started
    print(f"it took {seconds:.0f} s")
    return seconds < 60


def table(data: fl.Dataset, pipeline: fl.Pipeline) -> bool:
    found = fl.profile(data, pipeline, samples="all", reading=["warm", "cold"])
    print(found, "\n\npublished:")
    for name, (size, fast) in PUBLISHED.items():
        print(f"  {name:14} size {size}x" + (f", speed {fast:.1f}x" if fast else ""))
    return True


def main() -> None:
    commands = {command.__name__: command for command in (auto, estimate, default, table)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument(
        "case", nargs="?", default="imagenet", choices=["imagenet", "camera", "png"]
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        met = commands[arguments.command](*make_case(arguments.case, Path(folder) / "data"))
    sys.exit(not met)


if __name__ == "__main__":
    main()
