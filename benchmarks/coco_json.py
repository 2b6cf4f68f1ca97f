"""Opens a json file shaped like COCO's train2017, and compares that with pycocotools.

Each measurement is a fresh process. At `--share 1` the file has 118,287 images and 860,001 objects
in about 470 MB. Private memory is what a later process gains in anonymous pages, which ranks do not
share. It reads /proc, so it needs Linux. The images are hard links to one file.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import feedline as fl

IMAGES, OBJECTS, FILE = 118_287, 860_001, "annotations/instances_train2017.json"
MOST_FIRST_SECONDS, MOST_LATER_SECONDS, MOST_MB = 10, 0.5, 1500
_LINKS_TO_A_FILE = 50_000


def build(root: Path, images: int, objects: int) -> None:
    for folder in "train2017", "annotations":
        (root / folder).mkdir(parents=True)
    names = [f"{number:012}.jpg" for number in range(images)]
    for number, name in enumerate(names):
        if number % _LINKS_TO_A_FILE:
            os.link(root / "train2017" / names[number - 1], root / "train2017" / name)
        else:
            Image.new("RGB", (640, 480)).save(root / "train2017" / name)
    rng = np.random.default_rng(0)
    # COCO's polygons have about 25 points, and one object in a hundred is a crowd with runs.
    shapes = [
        f'"segmentation": {[rng.uniform(0, 480, 2 * points).round(2).tolist()]},"iscrowd": 0'
        for points in rng.integers(4, 50, 990)
    ]
    shapes = [shape.replace(", ", ",") for shape in shapes]
    shapes += [f'"segmentation": {{"counts": {[512] * 600},"size": [480,640]}},"iscrowd": 1'] * 10
    entries = [
        {"license": 3, "file_name": name, "coco_url": f"http://images.example/train2017/{name}"}
        | {"height": 480, "width": 640, "date_captured": "2013-11-14 11:18:45", "id": number}
        for number, name in enumerate(names)
    ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 91)]
    with (root / FILE).open("w") as file:
        file.write(f'{{"images": {json.dumps(entries)},"categories": {json.dumps(categories)}')
        for number, image in enumerate(rng.integers(0, images, objects).tolist()):
            file.write(
                ("," if number else ',"annotations": [')
                + f'{{{shapes[number % 1000]},"area": 2765.1486500000005,"image_id": {image},'
                f'"bbox": [199.84,200.46,77.71,70.88],"category_id": {number % 90 + 1},'
                f'"id": {number}}}'
            )
        file.write("]}")


def megabytes(key: str) -> float:
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def probe(root: str, targets: str) -> dict[str, float]:
    open_data = fl.open
    before, started, cpu = megabytes("RssAnon"), time.perf_counter(), time.process_time()
    if targets == "pycocotools":
        from pycocotools.coco import COCO

        with contextlib.redirect_stdout(None):
            data = COCO(Path(root, FILE)).imgs
    else:
        data = open_data(root, "train", targets=targets)
    times = {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    return times | {
        "peak": megabytes("VmHWM"),
        "private": megabytes("RssAnon") - before,
        "images": len(data),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of train2017's size")
    parser.add_argument("--no-peer", action="store_true", help="leave pycocotools out")
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        return print(json.dumps(probe(*args.probe)))

    with tempfile.TemporaryDirectory() as scratch:
        root, missed = Path(scratch, "coco"), []
        build(root, round(IMAGES * args.share), round(OBJECTS * args.share))

        def measure(targets: str) -> dict[str, float]:
            environment = os.environ | {"FEEDLINE_CACHE_DIR": f"{scratch}/cache-{targets}"}
            command = [sys.executable, __file__, "--probe", root, targets]
            return json.loads(subprocess.check_output(command, env=environment))

        print(f"{(root / FILE).stat().st_size / 1e6:,.0f} MB of json\n")
        print("| Open | Seconds | CPU seconds | Peak MB | Private MB | Times pycocotools' speed |")
        print("|---|--:|--:|--:|--:|--:|")
        rows = {} if args.no_peer else {"pycocotools": measure("pycocotools")}
        for targets in "boxes", "masks":
            first = rows[f"{targets}, first"] = measure(targets)
            later = rows[f"{targets}, later"] = measure(targets)
            checks = {
                "first open": first["seconds"] <= MOST_FIRST_SECONDS,
                "later open": later["seconds"] <= MOST_LATER_SECONDS,
                "memory": first["peak"] <= MOST_MB,
            }
            missed += [f"{targets}: {name}" for name, met in checks.items() if not met]
    for name, row in rows.items():
        ratio = "" if args.no_peer else f"{rows['pycocotools']['seconds'] / row['seconds']:.1f}"
        print(
            f"| {name} | {row['seconds']:.2f} | {row['cpu']:.2f} | {row['peak']:,.0f} "
            f"| {row['private']:,.0f} | {ratio} |"
        )
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
